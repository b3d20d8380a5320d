"""The HTML report: one file that needs no network, and holds no ID and no single person's value."""

from pathlib import Path

import numpy as np
import pandas as pd

from distgen.kernels.operator import Array
from distgen.report.figures import Plot, plot_calibration, plot_class_rocs, plot_components, plot_roc
from distgen.report.functional import functional_plots
from distgen.report.networks import network_plots
from distgen.report.rendering import render_page
from distgen.report.tables import Section, Summary, cautions, describe_run, number, sections, shown_components

# The first of these sets that a run has is the one plotted: the further from training, the better.
_PLOTTED = {
    "new": "the new people",
    "test": "the test set",
    "validation": "the validation set",
    "cross_validated": "the training set, cross-validated",
}


def write_report(
    path: Path,
    title: str,
    summary: Summary,
    pairs: dict[str, Array],
    tables: dict[str, pd.DataFrame] | None = None,
) -> None:
    """Write the page for a run.

    Args:
        pairs: For each set, a row of observed values, then one of predictions, or one for each class.
        tables: A network's `importance` (layer, name, importance, chromosome, position), and the `edges` above
            its genes (layer, source, target, importance), from the bottom layer up.
    """
    shown, plots = sections(summary), {"accuracy": _accuracy_plots(summary, pairs)}
    plots |= network_plots(summary, tables or {}) | functional_plots(summary, tables or {})
    if "components" in summary:
        plots["components"] = [plot_components(shown_components(summary))]
    if len(effects := summary.get("fixed_effects", {})) > 1:
        rows = [[name, number(value)] for name, value in effects.items()]
        notes = [
            "A dash stands for an estimate that rests on a few people, and would give away their values."
        ]
        shown["fixed_effects"] = Section(
            "Fixed effects", ["covariate", "estimate"], rows, notes * (None in effects.values())
        )
    write_page(path, title, summary, shown, plots)


def write_page(
    path: Path, title: str, summary: Summary, shown: dict[str, Section], plots: dict[str, list[Plot]]
) -> None:
    """Write the sections, each with the plots of its name, and how they were made."""
    render_page(path, title, describe_run(summary), summary, shown, plots=plots, cautions=cautions(summary))


def _accuracy_plots(summary: Summary, pairs: dict[str, Array]) -> list[Plot]:
    name = next((name for name in _PLOTTED if name in pairs), None)
    if name is None:
        return []
    known = pairs[name][:, ~np.isnan(pairs[name]).any(axis=0)]
    observed, predicted = known[:2]
    trait, who = summary["trait"], _PLOTTED[name]
    if trait["kind"] == "multiclass":
        plots = [plot_class_rocs(observed, known[1:], trait["classes"], who=who)]
    elif trait["kind"] == "binary":
        concordance, prevalence = map(summary["options"].get, ("twin_concordance", "prevalence"))
        plots = [
            plot_roc(observed, predicted, who=who, concordance=concordance, prevalence=prevalence),
            plot_calibration(observed, predicted, who=who, label="risk"),
        ]
    else:
        plots = [plot_calibration(observed, predicted, who=who, label=trait["name"][:40])]
    return [plot for plot in plots if plot]
