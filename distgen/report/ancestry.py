"""Principal components as text, which the report and the terminal both show."""

from distgen.report.tables import Section, Summary, left_out_section, matching_section, number


def describe_pca(summary: Summary) -> str:
    found = summary["pcs"]
    text = f"{len(found['components'])} components of {found['samples']:,} samples and {found['variants']:,} variants"
    return (
        f"{summary['samples']:,} samples, projected onto {text}."
        if "variant_matching" in summary
        else f"{text}."
    )


def pcs_section(summary: Summary) -> Section:
    found = summary["pcs"]
    rows = [
        [item["name"], number(item["eigenvalue"]), f"{item['share']:.2%}", f"{item['shrinkage']:.3f}"]
        for item in found["components"]
    ]
    notes = [
        "Left as they are, new people's scores would be smaller by the shrinkage. They are divided by it.",
        *local_notes(found, "--extract"),
    ]
    return Section("Components", ["component", "eigenvalue", "share of variance", "shrinkage"], rows, notes)


def local_notes(found: Summary, option: str) -> list[str]:
    """A warning of components that are no ancestry. `option` is the one that chooses their variants."""
    local = [f"{item['name']} (near {item['local']})" for item in found["components"] if item["local"]]
    if not local:
        return []
    return [
        f"Much of {', '.join(local)} lies in one region, which suggests linkage disequilibrium rather than "
        f"ancestry. Give {option} the pruned.txt of `distgen qc --prune`."
    ]


def pca_sections(summary: Summary) -> dict[str, Section]:
    shown = {
        "pcs": pcs_section(summary),
        "matching": matching_section(summary),
        "left_out": left_out_section(summary),
    }
    return {name: section for name, section in shown.items() if section.rows or section.notes}
