"""The results of cross-validation as a table."""

from typing import Any

from distgen.report.tables import METRIC_NAMES, Section, Summary, number


def cross_validation_section(summary: Summary) -> Section:
    if (found := summary.get("cross_validation")) is None:
        return Section("", [], [])
    candidates, sizes = found["candidates"], found["folds"]
    rows = [
        [_name(item, len(candidates)), *map(_with_error, item["metrics"].values())] for item in candidates
    ]
    notes = [
        f"Means over {len(sizes)} folds of {sum(sizes):,} people in all, with their standard errors. Each fold is "
        "predicted by a whole fit to the others, and no test person takes part."
    ]
    if len(candidates) > 1:
        notes.append(
            f"The run has the settings with the best {METRIC_NAMES[found['chosen_by']]}. Being chosen flatters that "
            "figure, so report the one of a test set."
        )
    if count := found["always_training"]:
        notes.append(
            f"{count:,} people train in every fold, since a covariate's level would otherwise be unseen."
        )
    return Section(
        "Cross-validation",
        ["settings", *(METRIC_NAMES[name] for name in candidates[0]["metrics"])],
        rows,
        notes,
    )


def _name(item: dict[str, Any], n_candidates: int) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in item["settings"].items())
    return (settings or "as given") + " (chosen)" * (item["chosen"] and n_candidates > 1)


def _with_error(metric: dict[str, Any]) -> str:
    return "–" if metric["mean"] is None else f"{number(metric['mean'])} ({metric['se']:.2g})"
