"""Plots of principal components. People appear only as counts in the cells of a fixed grid."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from distgen.report.figures import SMALLEST_GROUP, Plot, drawing, shortened

# Cells are as small as leaves this share of the people in cells that may be shown.
_SIDES, _SHOWN_SHARE = (0.0625, 0.125, 0.25, 0.5, 1.0), 0.75
_PLANES, _STRETCHES, _MOST_LABELS = 2, 200, 30


def plot_scores(scores: pd.DataFrame) -> list[Plot]:
    """PC1 against PC2, and PC3 against PC4."""
    planes = [
        scores.iloc[:, first : first + 2] for first in range(0, min(2 * _PLANES, scores.shape[1] - 1), 2)
    ]
    return [plot for plane in planes if (plot := _plot_plane(plane))]


def crowded_cells(points: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The side of the cells, and the place and count of each that holds enough people to be shown."""
    for side in _SIDES:
        counts = pd.DataFrame(np.floor(points / side).astype(int)).value_counts()
        counts = counts[counts >= SMALLEST_GROUP]
        if counts.sum() >= _SHOWN_SHARE * len(points):
            break
    return side, counts.index.to_frame().to_numpy(), counts.to_numpy()


def _plot_plane(plane: pd.DataFrame) -> Plot | None:
    side, cells, counts = crowded_cells(plane.to_numpy())
    if not len(counts):
        return None
    low, high = cells.min(axis=0), cells.max(axis=0) + 1
    grid = np.full(high - low, np.nan)
    grid[tuple((cells - low).T)] = counts
    plot = Plot(
        f"People in each cell. Cells of under {SMALLEST_GROUP} are left blank, and hold "
        f"{1 - counts.sum() / len(plane):.0%} of the people."
    )
    with drawing(plot, 4.4, 3.6) as axes:
        extent = side * low[0], side * high[0], side * low[1], side * high[1]
        norm = LogNorm(SMALLEST_GROUP, max(counts.max(), 10 * SMALLEST_GROUP))
        image = axes.imshow(
            grid.T, norm=norm, origin="lower", extent=extent, aspect="auto", interpolation="none"
        )
        axes.figure.colorbar(image, format="%d").minorticks_off()
        axes.set(xlabel=plane.columns[0], ylabel=plane.columns[1])
    return plot


def plot_loadings(loadings: pd.DataFrame, names: list[str]) -> Plot:
    starts = np.unique(np.arange(_STRETCHES) * len(loadings) // _STRETCHES)
    squares = np.square(loadings[names].to_numpy(float))
    means = np.add.reduceat(squares, starts) / np.diff(starts, append=len(squares))[:, None]
    plot = Plot(
        "Squared loadings along the genome, over their mean. Ancestry is spread evenly, and LD is not."
    )
    with drawing(plot, 9, 1.2 + 0.18 * min(len(names), _MOST_LABELS)) as axes:
        extent = 0, len(squares), len(names) + 0.5, 0.5
        relative = (means / squares.mean(axis=0)).T
        image = axes.imshow(
            relative, "Blues", vmin=0, vmax=10, extent=extent, aspect="auto", interpolation="none"
        )
        axes.figure.colorbar(image, extend="max")
        middles = pd.Series(np.arange(len(squares))).groupby(loadings["chromosome"].to_numpy()).median()
        if len(middles) <= _MOST_LABELS:
            axes.set_xticks(middles, [shortened(name, 6) for name in middles.index])
        if len(names) <= _MOST_LABELS:
            axes.set_yticks(np.arange(len(names)) + 1, names)
        axes.set_xlabel("chromosome" if len(middles) <= _MOST_LABELS else "variant")
    return plot
