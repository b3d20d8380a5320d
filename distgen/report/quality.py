"""The report of quality control: counts within fixed ranges, and no person's own value."""

from itertools import pairwise

import numpy as np
import pandas as pd

from distgen.report.tables import Section, Summary, left_out_section, number

_MISSING = (0, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 1)
# KING's bounds for the third, second and first degree, and for duplicates.
_KINSHIP = (0, 0.0884, 0.177, 0.354, 0.5)
_SHOWN = {
    "sample_missing_rate": ("Missing calls by person", "people", _MISSING),
    "variant_missing_rate": ("Missing calls by variant", "variants", _MISSING),
    "maf": ("Minor allele frequency", "variants", (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)),
    "hwe_p": ("Hardy-Weinberg p-value", "variants", (0, 1e-50, 1e-15, 1e-10, 1e-6, 1e-3, 0.05, 1)),
    "kinship": ("Kinship of relatives", "pairs", _KINSHIP),
}
_DEGREES = ("third degree or beyond", "second degree", "first degree", "duplicates or identical twins")


def distributions(samples: pd.DataFrame, variants: pd.DataFrame, pairs: pd.DataFrame | None) -> Summary:
    """For each statistic, how many lie above `from` and up to `to`, passed or not. The first range holds 0 too."""
    columns = samples["missing_rate"], variants["missing_rate"], variants["maf"], variants["hwe_p"]
    found = {}
    for name, values in zip(_SHOWN, [*columns, *([] if pairs is None else [pairs["kinship"]])], strict=False):
        edges = _SHOWN[name][2]
        counts = np.bincount(np.searchsorted(edges[1:-1], values.dropna()), minlength=len(edges) - 1).tolist()
        found[name] = [
            {"from": low, "to": high, "count": count}
            for (low, high), count in zip(pairwise(edges), counts, strict=True)
        ]
    return found


def describe_quality(summary: Summary) -> str:
    text = f"{summary['samples']:,} samples and {summary['variants']:,} variants passed."
    if summary["pruned_variants"] is not None:
        text += f" Pruning keeps {summary['pruned_variants']:,} of the variants."
    if summary["unrelated_samples"] is not None:
        text += f" {summary['unrelated_samples']:,} of the samples form an unrelated set."
    return text


def quality_sections(summary: Summary) -> dict[str, Section]:
    shown = {"left_out": left_out_section(summary)}
    for name, ranges in summary["distributions"].items():
        title, unit, _ = _SHOWN[name]
        labels = _DEGREES if name == "kinship" else [f"{row['from']:g} to {row['to']:g}" for row in ranges]
        rows = [[label, number(row["count"])] for label, row in zip(labels, ranges, strict=True)]
        shown[name] = Section(title, ["range", unit], rows)
    return {name: section for name, section in shown.items() if section.rows or section.notes}
