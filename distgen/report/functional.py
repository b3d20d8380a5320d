"""What a report shows of a functional network: its effect functions, its curves, and a scan."""

import numpy as np
import pandas as pd

from distgen.kernels.operator import Array
from distgen.model.layout import Layout
from distgen.report.figures import FAINT, INK, MARK, SMALLEST_GROUP, Plot, drawing, shortened
from distgen.report.manhattan import plot_manhattan
from distgen.report.tables import Summary

_COLOURS = (INK, "#5b8c3a", MARK, "#7b5aa6", "#b8860b", "#3a9c9c")
_THIRDS = ("lowest third", "middle third", "highest third")
_MOST_REGIONS, _STRETCHES = 6, 10


def functional_plots(summary: Summary, tables: dict[str, pd.DataFrame]) -> dict[str, list[Plot]]:
    """The plots, by the name of the section that they go under."""
    plots = {}
    if "region" in tables.get("effects", ()):
        regions = list(tables["effects"].groupby(["region", "chromosome"], sort=False))[:_MOST_REGIONS]
        plots["regions"] = [plot_effects(rows, tables["importance"]) for _, rows in regions]
    if len(groups := tables.get("groups", pd.DataFrame())) and summary["trait"]["kind"] != "vector":
        is_curve = summary["trait"]["kind"] == "curve"
        plots["accuracy"] = [plot_curves(groups, summary)] if is_curve else plot_matrices(groups, summary)
    if "scan" in tables:
        genes = tables["scan"]
        nodes = genes.assign(name=genes["gene"], position=(genes["start"] + genes["end"]) // 2)
        plot = plot_manhattan(
            nodes.assign(importance=nodes["gain"].clip(lower=0)), "gene", label="held-out gain"
        )
        plot.caption += " A loss is drawn at 0."
        plots["scan"] = [plot]
    return plots


def group_means(layout: Layout, observed: Array, predicted: Array, times: Array | None) -> pd.DataFrame:
    """In each cell of a matrix or stretch of time, the mean of each third of the people, by their prediction."""
    if layout.kind == "vector":
        return pd.DataFrame()
    if times is None:
        # Some thousands of people draw the picture.
        observed, predicted = observed[:3000], predicted[:3000]
    person, slot = np.nonzero(~np.isnan(observed + predicted))
    if not len(person):
        return pd.DataFrame()
    rows = pd.DataFrame({"person": person, "cell": slot, "observed": observed[person, slot]})
    rows["predicted"] = predicted[person, slot]
    rows["departure"] = (predicted - layout.expected(times))[person, slot]
    if times is not None:
        rows["time"] = times[person, slot]
        count = int(np.clip(len(np.unique(person)) // (3 * SMALLEST_GROUP), 1, _STRETCHES))
        rows["cell"] = (count * rows["time"].rank(pct=True) - 1e-9).astype(int)
        rows = rows.groupby(["cell", "person"], as_index=False).mean()
    rows["third"] = (3 * rows.groupby("cell")["departure"].rank(method="first", pct=True) - 1e-9).astype(int)
    groups = rows.drop(columns=["person", "departure"]).groupby(["third", "cell"])
    found = groups.mean().assign(se=groups["observed"].sem())
    return found[groups.size() >= SMALLEST_GROUP].reset_index()


def plot_effects(effects: pd.DataFrame, variants: pd.DataFrame) -> Plot:
    name, chromosome, position = effects["region"].iloc[0], effects["chromosome"].iloc[0], effects["position"]
    curves = list(effects.groupby("on", sort=False))
    plot = Plot(
        f"The effect function along {name}: how the prediction moves with the minor-allele count, averaged over people."
        + " The band is its SD between people, which a linear model lacks; it is no confidence interval."
        * (len(curves) == 1)
        + f" The first {len(_COLOURS)} of {len(curves)} are shown." * (len(curves) > len(_COLOURS))
        + " Ticks mark the variants."
    )
    marks = variants["position"][
        variants["position"].between(position.min(), position.max()) & (variants["chromosome"] == chromosome)
    ]
    with drawing(plot, 9, 3.2) as axes:
        axes.axhline(0, color=FAINT, linewidth=0.8)
        lines = []
        for (_, curve), colour in zip(curves, _COLOURS, strict=False):
            x, y = curve["position"], curve["effect"]
            lines += axes.plot(x, y, color=colour)
            if len(curves) == 1:
                axes.fill_between(x, y - curve["sd"], y + curve["sd"], color=colour, alpha=0.15, linewidth=0)
        if len(curves) > 1:
            axes.legend(lines, [shortened(str(on), 30) for on, _ in curves[: len(lines)]], frameon=False)
        axes.plot(marks, np.zeros(len(marks)), "|", color=FAINT, transform=axes.get_xaxis_transform(), ms=12)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params(axis="x", nbins=6)
        label = f"effect on {shortened(str(curves[0][0]), 30)}" if len(curves) == 1 else "effect"
        axes.set(xlabel=f"position on chromosome {shortened(chromosome, 30)}", ylabel=label)
    return plot


def plot_curves(groups: pd.DataFrame, summary: Summary) -> Plot:
    plot = Plot(
        f"Predicted (lines) against observed (points, with 95% intervals) in the {summary['measured']['set']} set. "
        "In each stretch of time, people fall into thirds by their prediction."
    )
    with drawing(plot, 6.5, 4) as axes:
        for third, rows in list(groups.groupby("third"))[::-1]:
            colour = _COLOURS[third]
            axes.plot(rows["time"], rows["predicted"], color=colour, label=_THIRDS[third])
            axes.errorbar(
                rows["time"], rows["observed"], 1.96 * rows["se"], fmt="o", color=colour, ms=4, lw=1
            )
        axes.set(
            xlabel=shortened(summary["measured"]["names"][0], 40),
            ylabel=shortened(summary["trait"]["name"], 40),
        )
        axes.legend(frameon=False)
    return plot


def plot_matrices(groups: pd.DataFrame, summary: Summary) -> list[Plot]:
    shape, plots = summary["measured"]["shape"], []
    thirds = [
        groups[groups["third"] == third].set_index("cell").reindex(range(np.prod(shape))) for third in (0, 2)
    ]
    gaps = (thirds[1] - thirds[0])[["predicted", "observed"]]
    limit = np.nan_to_num(gaps.abs().to_numpy()).max() or 1
    for name, gap in gaps.items():
        plot = Plot(
            f"The {name} difference in each cell between the highest and the lowest third of the "
            f"{summary['measured']['set']} set, by their prediction there."
        )
        with drawing(plot, 4.2, 3.6) as axes:
            image = axes.imshow(
                gap.to_numpy().reshape(shape), cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto"
            )
            axes.figure.colorbar(image)
            axes.set(xlabel="column", ylabel="row", title=name)
        plots.append(plot)
    return plots
