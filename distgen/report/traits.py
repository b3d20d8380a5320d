"""The overview of a run of several traits."""

from pathlib import Path

from distgen.report.rendering import render_page
from distgen.report.significance import p_text
from distgen.report.tables import METRIC_NAMES, SET_NAMES, Section, Summary, number


def describe_traits(summary: Summary) -> str:
    variants = f" and {summary['variants']:,} variants" if summary["variants"] else ""
    return f"{len(summary['traits']):,} traits, on {summary['samples']:,} samples{variants}."


def overview_section(summary: Summary) -> Section:
    traits = summary["traits"]
    columns = {"samples": "samples", "heritability": "heritability", "se": "SE"}
    columns |= {
        key: name for key, name in METRIC_NAMES.items() if any(row.get(key) is not None for row in traits)
    }
    notes = ["Each trait has a run folder of its own under traits/, with its report and its model."]
    if scored := dict.fromkeys(
        SET_NAMES.get(row["scored_on"], row["scored_on"]) for row in traits if row["scored_on"]
    ):
        notes.append(f"Predictions are scored on: {', '.join(scored)}.")
    if any(row["kind"] == "binary" for row in traits):
        notes.append("A binary trait's heritability is on the 0/1 scale.")
    if refused := [row["trait"] for row in traits if not row["scored_on"]]:
        notes.append(
            f"The components of {', '.join(refused)} give no predictions. Fit again with --method iterated."
        )
    if any(row["individual_level"] for row in traits):
        notes.append(
            "Saved models hold values that describe single training people: treat them as individual-level data."
        )
    rows = [[row["trait"], *(number(row[key]) for key in columns)] for row in traits]
    if any(row["p"] for row in traits):
        columns["p"] = "p"
        rows = [[*cells, p_text(row["p"])] for cells, row in zip(rows, traits, strict=True)]
        notes.append(
            "p is that of all genetic terms together, and is not corrected for the number of traits."
        )
    return Section("Traits", ["trait", *columns.values()], rows, notes)


def write_traits_report(path: Path, title: str, summary: Summary) -> None:
    named = summary | {"trait": {"name": f"{len(summary['traits']):,} traits"}}
    render_page(path, title, describe_traits(summary), named, {"traits": overview_section(summary)})
