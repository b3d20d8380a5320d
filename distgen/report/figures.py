"""The report's plots, as SVG. Each point stands for a group of people, never for one."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distgen.kernels.operator import Array

SMALLEST_GROUP = 10
INK, FAINT, MARK = "#1f5f8b", "#9aa5ad", "#c4502b"

_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # users' names are text, whatever dollar signs they hold
    "text.usetex": False,
    "svg.hashsalt": "distgen",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass
class Plot:
    """An SVG document and its caption."""

    caption: str
    svg: bytes = b""


@contextmanager
def drawing(plot: Plot, width: float, height: float) -> Iterator[Axes]:
    """Axes of this size in inches, which become the plot's SVG when the block ends."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A name in a script that the font lacks is still right in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((width, height), layout="constrained")
        yield figure.add_subplot()
        stream = io.BytesIO()
        figure.savefig(stream, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        plot.svg = stream.getvalue()


def shortened(name: str, letters: int) -> str:
    name = " ".join(str(name).split())
    return name if len(name) <= letters else name[: letters - 1] + "…"


def plot_components(components: list[dict[str, Any]]) -> Plot:
    plot = Plot("Each term's share of the variance that the covariates leave, with its 95% interval.")
    with drawing(plot, 6, 0.7 + 0.4 * len(components)) as axes:
        axes.barh(
            [item["name"].replace("∘", "◦") for item in components],
            [item["share"] for item in components],
            xerr=[1.96 * item["share_se"] for item in components],
            color=[INK] * (len(components) - 1) + [FAINT],
            height=0.6,
            capsize=3,
        )
        axes.invert_yaxis()
        axes.set_xlabel("share of variance")
    return plot


def plot_calibration(observed: Array, predicted: Array, *, who: str, label: str) -> Plot | None:
    groups = _groups_by_prediction(predicted, 20)
    if not groups:
        return None
    plot = Plot(
        f"Observed against predicted for {who}: means and 95% intervals in {len(groups)} equal groups."
    )
    centres = np.array([predicted[group].mean() for group in groups])
    with drawing(plot, 4.2, 3.8) as axes:
        axes.plot(centres[[0, -1]], centres[[0, -1]], color=FAINT, linestyle="--")
        axes.errorbar(
            centres,
            [observed[group].mean() for group in groups],
            [1.96 * observed[group].std(ddof=1) / np.sqrt(len(group)) for group in groups],
            fmt="o",
            color=INK,
            markersize=4,
            elinewidth=1,
        )
        axes.set(xlabel=f"predicted {label}", ylabel=f"observed {label}")
    return plot


def plot_roc(
    is_case: Array,
    predicted: Array,
    *,
    who: str,
    concordance: float | None = None,
    prevalence: float | None = None,
) -> Plot | None:
    """With the `concordance` of identical twins, also the most that genotypes could predict."""
    if (curve := _roc_curve(is_case, predicted)) is None:
        return None
    plot = Plot(f"The ROC curve for {who}, through {len(curve[0]) - 1} equal groups.")
    with drawing(plot, 4.2, 3.8) as axes:
        axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--")
        axes.plot(*curve, color=INK)
        axes.set(xlabel="1 − specificity", ylabel="sensitivity")
        if concordance is not None:
            corner = prevalence or 0.0
            axes.plot(
                [corner, corner, 0], [0, concordance, concordance], color=MARK, linewidth=1, linestyle=":"
            )
            axes.plot(corner, concordance, "o", color=MARK)
            axes.annotate(
                "twin ceiling", (corner, concordance), (4, 6), textcoords="offset points", color=MARK
            )
            plot.caption += (
                f" In red, the ceiling that twins suggest: a sensitivity of {concordance:g}, their concordance, at "
                f"a specificity of {1 - corner:g}."
            )
    return plot


def plot_class_rocs(observed: Array, probabilities: Array, classes: list[str], *, who: str) -> Plot | None:
    """A curve for each of the ten largest classes. `probabilities` has a row for each class."""
    sizes = np.bincount(observed.astype(int), minlength=len(classes))
    curves = {
        classes[one]: curve
        for one in np.sort(np.argsort(-sizes, kind="stable")[:10])
        if sizes[one] >= SMALLEST_GROUP and (curve := _roc_curve(1.0 * (observed == one), probabilities[one]))
    }
    if not curves:
        return None
    plot = Plot(f"The ROC curve of each class against the rest, for {who}.")
    with drawing(plot, 4.2, 3.8) as axes:
        axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--")
        lines = [axes.plot(*curve)[0] for curve in curves.values()]
        axes.legend(lines, [shortened(name, 24) for name in curves], frameon=False, loc="lower right")
        axes.set(xlabel="1 − specificity", ylabel="sensitivity")
    return plot


def _roc_curve(is_case: Array, predicted: Array) -> tuple[Array, Array] | None:
    groups = _groups_by_prediction(-predicted, 100)
    if not groups or np.ptp(is_case) == 0:
        return None
    cases = np.cumsum([0, *(is_case[group].sum() for group in groups)])
    controls = np.cumsum([0, *map(len, groups)]) - cases
    return controls / controls[-1], cases / cases[-1]


def _groups_by_prediction(predicted: Array, most: int) -> list[np.ndarray]:
    count = min(most, len(predicted) // SMALLEST_GROUP)
    # Ties fall at random: in file order, cases that are listed first would seem to be predicted.
    order = np.lexsort([np.random.default_rng(0).random(len(predicted)), predicted])
    return np.array_split(order, count) if count > 1 else []
