"""What a report shows of a network: its training, and the importance of its nodes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from distgen.data.topology import is_pass_through
from distgen.data.topology.graph import REGIONS
from distgen.report.figures import FAINT, INK, Plot, drawing
from distgen.report.manhattan import plot_manhattan
from distgen.report.sunburst import plot_sunburst
from distgen.report.tables import Summary

TOP_NODES = 10
_INPUTS = ("variant", "feature")


def top_nodes(importance: pd.DataFrame) -> list[dict[str, Any]]:
    """For each layer from the bottom up, its size, its best nodes, and what its pass-through nodes carry."""
    found = []
    for layer, nodes in importance.groupby("layer", sort=False, observed=True):
        carriers = is_pass_through(nodes["name"])
        best = (nodes[~carriers] if carriers.any() else nodes).nlargest(TOP_NODES, "importance")
        # Nodes that the penalty switched off tie at 0, and would be ranked in file order.
        best = best[best["importance"] > 0]
        found.append(
            {
                "layer": layer,
                "nodes": int((~carriers).sum()),
                "pass_through": float(nodes["importance"][carriers].sum()),
                "top": [_describe(node) for node in best.to_dict("records")],
            }
        )
    return found[::-1] if found[-1]["layer"] in _INPUTS else found


def network_plots(summary: Summary, tables: dict[str, pd.DataFrame]) -> dict[str, list[Plot]]:
    """The plots, by the name of the section that they go under."""
    plots: dict[str, list[Plot]] = {}
    if summary.get("training", {}).get("history"):
        plots["training"] = [plot_learning(summary["training"])]
    if "importance" not in tables:
        return plots
    importance = tables["importance"]
    for layer, nodes in importance.groupby("layer", sort=False, observed=True):
        if layer in (*REGIONS, *_INPUTS):
            plots[f"top {layer}"] = [plot_manhattan(nodes, layer)]
    edges = tables.get("edges", pd.DataFrame())
    if len(edges) and (sunburst := plot_sunburst(importance, edges)):
        plots.setdefault(f"top {edges['layer'].iloc[-1]}", []).append(sunburst)
    return plots


def plot_learning(training: dict[str, Any]) -> Plot:
    history = pd.DataFrame(training["history"]).astype(float)
    plot = Plot(
        "The loss of the chosen candidate after each epoch. The dashed line marks the epoch that was kept."
    )
    with drawing(plot, 6, 3) as axes:
        for name, label, colour in (
            ("train_loss", "training", FAINT),
            ("validation_loss", "validation", INK),
        ):
            axes.plot(
                history["epoch"],
                history[name],
                color=colour,
                label=label,
                marker="." if len(history) < 30 else "",
            )
        if training.get("best_epoch") is not None:
            axes.axvline(training["best_epoch"], color=FAINT, linestyle="--", linewidth=1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="epoch", ylabel="loss")
        axes.legend(frameon=False)
    return plot


def _describe(node: dict[Any, Any]) -> dict[str, Any]:
    placed = pd.notna(position := node.get("position", np.nan)) and position > 0
    place = {"chromosome": str(node["chromosome"]), "position": int(position)} if placed else {}
    return {"name": str(node["name"]), "importance": float(node["importance"]), **place}
