"""Importance along the genome."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from distgen.data.genotypes.chromosomes import natural_order
from distgen.data.topology import is_pass_through
from distgen.report.figures import FAINT, INK, MARK, Plot, drawing, shortened

_LIGHT = "#6fa8cc"
# Points that share a cell of this grid would be drawn on one another, so one stands for all.
_GRID = (1200, 250)
_LABELS, _LABEL_GAP = 10, 0.03


def plot_manhattan(nodes: pd.DataFrame, layer: str, label: str = "importance", line: float = 0) -> Plot:
    """The `importance` of a layer's nodes by `chromosome` and `position`, or by rank if none is placed.

    `line` is the height of a threshold to draw.
    """
    placed = np.zeros(len(nodes), bool)
    if {"chromosome", "position"} <= set(nodes):
        placed = (nodes["position"].fillna(0) > 0).to_numpy(bool) & nodes["chromosome"].notna().to_numpy()
    shown = nodes[placed] if placed.any() else nodes.sort_values("importance", ascending=False)
    importance, carriers = shown["importance"].fillna(0).to_numpy(float), is_pass_through(shown["name"])
    plot = Plot(
        f"{label.capitalize()} of each {layer}, "
        f"{'along the genome' if placed.any() else 'by rank'}."
        + " Grey points are pass-through nodes." * bool(carriers.any())
        + f" {len(nodes) - len(shown):,} without a single place are not shown." * (len(shown) < len(nodes))
    )
    with drawing(plot, 9, 3.5) as axes:
        if placed.any():
            x, odd = _along_genome(axes, shown)
        else:
            x, odd = (np.arange(len(shown)) + 0.5) / len(shown), np.zeros(len(shown), bool)
            axes.set(xticks=[], xlabel=layer)
        top = max(importance.max(), line) or 1.0
        if line:
            axes.axhline(line, color=MARK, lw=0.8, linestyle="--")
        cells = (x * (_GRID[0] - 1)).astype(int) * _GRID[1] + (importance / top * (_GRID[1] - 1)).astype(int)
        drawn = np.full(_GRID[0] * _GRID[1], -1)
        drawn[cells] = np.arange(len(cells))
        drawn = drawn[drawn >= 0]
        for colour, chosen in ((FAINT, carriers), (INK, ~carriers & ~odd), (_LIGHT, ~carriers & odd)):
            rows = drawn[chosen[drawn]]
            size = 5 if len(shown) < 500 else 3
            axes.plot(
                x[rows], importance[rows], "o", ms=size, mew=0, color=colour, rasterized=len(drawn) > 500
            )
        axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.06 * top), ylabel=label)
        best = np.flatnonzero(~carriers & (importance > max(top / 20, line)))
        best = best[np.argsort(-importance[best], kind="stable")[:_LABELS]]
        best = best[np.argsort(x[best], kind="stable")]
        _label(axes, list(shown["name"].take(best)), x[best], importance[best])
    return plot


def _along_genome(axes: Axes, nodes: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Mark the axis, and return each node's place on it from 0 to 1, and whether its chromosome is an odd one."""
    codes, found = pd.factorize(nodes["chromosome"])
    names = sorted(map(str, found), key=natural_order)
    codes = pd.Index(names).get_indexer(found.map(str))[codes]
    positions = nodes["position"].to_numpy(float)
    low, high = np.full(len(names), np.inf), np.zeros(len(names))
    np.minimum.at(low, codes, positions)
    np.maximum.at(high, codes, positions)
    widths = high - low + max((high - low).sum() / 200, 1)
    edges = np.append(0, np.cumsum(widths))
    starts = (edges[:-1] + edges[1:] - low - high) / 2
    if len(names) == 1:
        from matplotlib.ticker import MaxNLocator

        ticks = np.asarray(MaxNLocator(6, integer=True).tick_values(low[0], high[0] + 1))
        ticks = ticks[(ticks >= low[0]) & (ticks <= high[0])]
        axes.set_xticks((ticks + starts[0]) / edges[-1], [f"{tick:,.0f}" for tick in ticks])
        axes.set_xlabel(f"position on chromosome {shortened(names[0], 30)}")
    else:
        marks: dict[float, str] = {}
        free = -1.0
        for centre, name in zip((edges[:-1] + edges[1:]) / 2 / edges[-1], names, strict=True):
            half = 0.002 + 0.0045 * len(name[:12])
            if centre - half >= free:
                marks[centre], free = shortened(name, 12), centre + half
        axes.set_xticks(list(marks), list(marks.values()), fontsize=8)
        axes.set_xlabel("chromosome")
    return (positions + starts[codes]) / edges[-1], codes % 2 == 1


def _label(axes: Axes, names: list[str], x: np.ndarray, y: np.ndarray) -> None:
    """Slanted names in a row above the plot, pushed apart as far as they need, with a line to each point."""
    steps = _LABEL_GAP * np.arange(len(x))
    slack = x - steps
    middle = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    places = np.clip(middle, 0, 0.96 - steps.max(initial=0)) + steps
    top = axes.get_ylim()[1]
    for name, across, up, place in zip(names, x, y, places, strict=True):
        axes.plot(
            [across, across, place], [up, top, 1.08 * top], color=FAINT, lw=0.6, clip_on=False, zorder=1
        )
        axes.text(place, 1.1 * top, shortened(name, 18), rotation=45, rotation_mode="anchor", fontsize=8)
    axes.plot(x, y, "o", ms=5, mew=0, color=MARK)
