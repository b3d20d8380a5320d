"""A summary as tables and notes of plain text, which the report and the terminal both show."""

from dataclasses import dataclass, field
from typing import Any

from distgen.report.significance import p_text, significance_notes

Summary = dict[str, Any]

SET_NAMES = {
    "train": "training (in sample)",
    "cross_validated": "training (cross-validated)",
    "leave_one_out": "training (leave-one-out)",
    "new": "new people",
}
METRIC_NAMES = {"mse": "MSE", "correlation": "correlation", "r2": "R²", "auc": "AUC", "error": "error rate"}

_SETTING_NAMES = {"lr": "learning rate", "l1": "L1", "lambda": "λ"}
_CHANCE = {"auc": 0.5, "r2": 0.0}


@dataclass(frozen=True)
class Section:
    """A titled table, whose first column names the rows, and sentences to go under it."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:#.4g}".rstrip(".")


def describe_run(summary: Summary) -> str:
    trait = summary["trait"]
    kind = trait["kind"] + (f", {trait['transform']}" if trait["transform"] else "")
    if "case" in trait:
        kind += f": {trait['case']} is a case, {trait['control']} a control"
    inputs = "".join(
        f" and {summary[name]:,} {name}" for name in ("variants", "features") if summary.get(name)
    )
    return f"Trait {trait['name']} ({kind}), on {summary['samples']:,} samples{inputs}."


def shown_components(summary: Summary) -> list[dict[str, Any]]:
    """The components for people to see: those that are not determined appear only as their sum."""
    lumped = summary.get("residual_and_undetermined")
    return [item for item in summary["components"] if item["determined"]] + ([lumped] if lumped else [])


def components_section(summary: Summary) -> Section:
    columns = {"variance": "variance", "se": "SE", "share": "share", "share_se": "SE of share"}
    if summary["solver"]["probes"]:
        columns["monte_carlo_error"] = "Monte Carlo error"
    shown = shown_components(summary)
    rows = [[item["name"], *(number(item[key]) for key in columns)] for item in shown]
    if any(item.get("p") for item in shown):
        columns["p"] = "p"
        rows = [[*row, p_text(item.get("p"))] for row, item in zip(rows, shown, strict=True)]
    scale = " on the 0/1 scale" if summary["trait"]["kind"] == "binary" else ""
    kernels = [item["name"] for item in summary["components"] if item["degree"] == 1]
    whose = " and ".join(kernels) if len(kernels) < 3 else f"the {len(kernels)} kernels of degree 1"
    notes = [f"Heritability{scale}, the share of {whose}: {_with_error(summary['heritability'])}."]
    if any("additive_fraction" in item for item in summary["components"]):
        notes.append("Of a Gaussian or polynomial kernel, only the additive part counts as heritability.")
    if "liability_heritability" in summary:
        prevalence, estimate = (
            summary["options"]["prevalence"],
            _with_error(summary["liability_heritability"]),
        )
        notes.append(f"Heritability of the liability, at a prevalence of {prevalence:g}: {estimate}.")
    higher = [item for item in summary["components"] if item["degree"] > 1]
    if names := [item["name"] for item in higher if not item["determined"]]:
        notes.append(
            f"{_products(names)} {'is' if len(names) == 1 else 'are'} not determined: on these samples the "
            "data cannot tell that from noise, so it is shown with the residual and not counted as genetic."
        )
    if names := [item["name"] for item in higher if item["determined"]]:
        notes.append(
            f"{_products(names)}: non-additive or untagged variance. It does not prove epistasis, since "
            "untyped variants, shared environment and a binary scale produce it too."
        )
    notes += significance_notes(summary)
    if summary["log_likelihood"] is not None:
        notes.append(f"Restricted log-likelihood: {summary['log_likelihood']:.2f}.")
    return Section("Variance components", ["term", *columns.values()], rows, notes)


def accuracy_section(summary: Summary) -> Section:
    scored = {name: values for name, values in summary["metrics"].items() if values["n"]}
    keys = list(next(iter(scored.values()), []))
    rows = [
        [SET_NAMES.get(name, name), *(number(values[key]) for key in keys)] for name, values in scored.items()
    ]
    notes = []
    if "cross_validated" in scored:
        notes.append(
            "In sample, each person's own trait is part of the prediction. Cross-validation leaves out a tenth "
            "of the people at a time, at the components fitted to all. "
            + (
                "Relatives share a fold."
                if summary.get("folds_keep_relatives")
                else "Relatives may predict each other."
            )
        )
    if "leave_one_out" in scored and not summary["leave_one_out"]["exact"]:
        notes.append(
            f"At this size, leaving one out leaves out one of {summary['leave_one_out']['folds']} random folds: the "
            "person, and about 0.5% of the others. --precision full makes it exact."
        )
    if summary.get("effects", {}).get("named_by") == "place":
        notes.append(
            "Some variant IDs are missing or repeated, so effects.tsv names variants by place and alleles. Give "
            "PLINK 2 --set-all-var-ids '@:#:$r:$a'."
        )
    if rows and "measured" in summary:
        notes.append(
            "Correlation and R² are of departures from the training people's mean "
            f"{summary['trait']['kind']}, over all measurements."
            + " Each trait is in units of its SD."
            * (summary["trait"]["kind"] == "vector")
        )
    if count := summary.get("measured", {}).get("beyond_span"):
        clock, (first, last) = summary["measured"]["names"][0], summary["measured"]["span"]
        notes.append(
            f"{count:,} measurements are neither fitted nor scored: their {clock} lies well outside {first:.14g} to "
            f"{last:.14g}, the span of the training people."
        )
    if summary.get("scored_against"):
        notes.append(f"Scored against the trait {summary['scored_against']}.")
    if rows and summary.get("covariates"):
        notes.append("Predictions include the covariates.")
    return Section("Prediction", ["set", *(METRIC_NAMES.get(key, key) for key in keys)], rows, notes)


def left_out_section(summary: Summary) -> Section:
    rows = [
        [f"{what}: {reason}", number(count)]
        for what in ("samples", "variants")
        for reason, count in summary[f"{what}_left_out"].items()
        if count
    ]
    notes = [
        f"Covariate {name} was dropped: {why}." for name, why in summary.get("covariates_dropped", {}).items()
    ]
    for record in summary["inputs"]:
        if "matched" in record:
            name = record["path"] or "table"
            notes.append(
                f"--{record['role']} {name}: {record['matched']:,} of {record['rows']:,} rows matched."
            )
    return Section("Left out", ["reason", "count"], rows, notes + summary.get("notes", []))


def matching_section(summary: Summary) -> Section:
    rows = [[reason, number(count)] for reason, count in summary.get("variant_matching", {}).items() if count]
    return Section(
        f"The model's {'features' if summary.get('features') else 'variants'}", ["outcome", "count"], rows
    )


def top_sections(summary: Summary) -> dict[str, Section]:
    """The best nodes of each layer: the genes, then the layers above them, then those below."""
    layers = summary.get("top_nodes", [])
    genes = next((place for place, layer in enumerate(layers) if layer["layer"] == "gene"), 0)
    found: dict[str, Section] = {}
    for layer in layers[genes:] + layers[:genes]:
        name, nodes = layer["layer"], layer["top"]
        placed = any("position" in node for node in nodes)
        rows = [[node["name"], *[_place(node)] * placed, number(node["importance"])] for node in nodes]
        notes = [] if nodes else [f"No {name} has any importance."]
        if layer["pass_through"]:
            notes.append(f"Pass-through nodes carry {layer['pass_through']:.1%} of this layer's importance.")
        if nodes and not any(section.rows for section in found.values()):
            notes.append(
                "Importance sums to 1 in each layer. It varies with the seed and favours large nodes, so it is no "
                "test of association."
            )
            test = summary["metrics"].get("test", {})
            if any(test.get(key) is not None and test[key] <= chance for key, chance in _CHANCE.items()):
                notes.append(
                    "The model predicts the test people no better than chance, so these ranks may be noise."
                )
        title = f"Importance, {name} layer" + f": the top {len(nodes)} of {layer['nodes']:,}" * bool(nodes)
        found[f"top {name}"] = Section(title, [name, *["place"] * placed, "importance"], rows, notes)
    return found


def training_section(summary: Summary) -> Section:
    training = summary.get("training", {})
    candidates = training.get("candidates", [])
    keys = [key for key in next(iter(candidates), {}) if key != "chosen"]
    rows = [
        [f"{place}{' (chosen)' * bool(item['chosen'])}", *(_setting(key, item[key]) for key in keys)]
        for place, item in enumerate(candidates, 1)
    ]
    notes = []
    if training.get("best_epoch") is not None:
        notes.append(
            f"The weights are those of epoch {training['best_epoch']}, which had the lowest validation loss."
        )
    if training.get("stopped") == "epoch limit":
        notes.append("The chosen candidate was stopped by --epochs, and may gain from more.")
    if workers := training.get("workers"):
        notes.append(f"Workers of Ray Train: {workers}.")
    elif "cluster" in training:
        notes.append(
            f"It was trained in this process, not on the {training['cluster']} cluster. Workers train only on Ray, "
            "and not a dense network without a hidden layer."
        )
    return Section(
        "Training",
        ["candidate", *(_SETTING_NAMES.get(key, key.replace("_", " ")) for key in keys)],
        rows,
        notes,
    )


def traits_section(summary: Summary) -> Section:
    measured = summary.get("measured", {})
    rows = [
        [name, *map(number, values.values())]
        for name, values in measured.get("metrics", {}).items()
        if values["n"]
    ]
    return Section(
        f"Each trait, in the {measured.get('set')} set", ["trait", "n", "MSE", "correlation", "R²"], rows
    )


def regions_section(summary: Summary) -> Section:
    keys = "first", "last", "variants"
    rows = [
        [item["name"], item["chromosome"], *(number(item[key]) for key in keys)]
        for item in summary.get("regions", [])
    ]
    notes = []
    if rows and summary["options"].get("spacing") == "position":
        notes.append(
            "A variant weighs as much as the stretch around it, so one beside a gap, such as a centromere, ranks "
            "high in importance for any trait. With --spacing rank all weigh the same."
        )
    header = ["region", "chromosome", "first variant", "last variant", "variants"]
    return Section("Regions", header, rows, notes)


def scan_section(summary: Summary) -> Section:
    if "scan" not in summary:
        return Section("", [], [])
    scan = summary["scan"]
    rows = [
        [
            gene["gene"],
            f"{gene['chromosome']}:{gene['start']:,}",
            *(number(gene[key]) for key in ("variants", "gain", "se")),
            f"{gene['p']:.2g}",
        ]
        for gene in scan["top"]
    ]
    notes = [
        f"Gain is the share of the covariates' {scan['loss']} on the test set that a gene's network removes. p is "
        f"one-sided and not corrected: {scan['significant']:,} of the {scan['fitted']:,} genes are below 0.05 after "
        "Bonferroni's correction. A gene gains from any variant in LD with it."
    ]
    notes += [
        f"{count:,} genes were not fitted: {why}." for why, count in scan["not_fitted"].items() if count
    ]
    return Section(
        f"The top {len(rows)} of {scan['fitted']:,} genes",
        ["gene", "start", "variants", "gain", "SE", "p"],
        rows,
        notes,
    )


def sections(summary: Summary) -> dict[str, Section]:
    """All that the summary has something for, in the order in which it is shown."""
    from distgen.report.tuning import cross_validation_section  # which is made with this module's `Section`

    found = {"components": components_section(summary)} if "components" in summary else {}
    found |= {
        "accuracy": accuracy_section(summary),
        "cross_validation": cross_validation_section(summary),
        "traits": traits_section(summary),
        "regions": regions_section(summary),
        "scan": scan_section(summary),
        **top_sections(summary),
        "training": training_section(summary),
        "matching": matching_section(summary),
        "left_out": left_out_section(summary),
    }
    return {name: section for name, section in found.items() if section.rows or section.notes}


def cautions(summary: Summary) -> list[str]:
    """What the user must know before they use or pass on the model."""
    found = [summary["refusal"]] if summary.get("refusal") else []
    if summary.get("options", {}).get("rewire"):
        found.append(
            "This is the --rewire control: nodes are wired at random, so their names and places do not say "
            "which inputs they read."
        )
    if summary.get("individual_level"):
        found.append(
            "The saved model holds values that describe single training people: treat it as individual-level data."
        )
    return found


def _products(names: list[str]) -> str:
    return " and ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} other products"


def _place(node: dict[str, Any]) -> str:
    return f"{node['chromosome']}:{node['position']:,}" if "position" in node else "–"


def _setting(name: str, value: Any) -> str:
    if value is None or name.endswith("loss"):
        return number(value)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _with_error(estimate: dict[str, float]) -> str:
    return f"{estimate['estimate']:.4f} (SE {estimate['se']:.4f})"
