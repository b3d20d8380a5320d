"""What the terminal and the report show of the tests of genes or sets."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from distgen.kernels.operator import Array
from distgen.report.figures import FAINT, INK, Plot, drawing
from distgen.report.manhattan import plot_manhattan
from distgen.report.significance import p_text
from distgen.report.tables import Section, Summary, left_out_section, number

#: What counts as significant, after either correction.
LEVEL = 0.05


def set_test_sections(summary: Summary) -> dict[str, Section]:
    tests, null = summary["set_tests"], summary["null_model"]
    unit, top, passed = tests["unit"], tests["top"], tests["significant"]
    placed = "chromosome" in top[0]
    rows = [
        [
            row["name"],
            *([_place(row)] if placed else []),
            number(row["variants"]),
            f"{row['excess']:.2f}",
            *(p_text(row[key]) for key in ("p", "p_bonferroni", "q")),
        ]
        for row in top
    ]
    notes = [
        f"Below {LEVEL}: {passed['p_bonferroni']:,} after Bonferroni's correction, and {passed['q']:,} by the false "
        f"discovery rate q. The median p gives an inflation λ of {tests['inflation']:.2f}.",
        f"Excess is the statistic over its mean under the null model. A {unit} gains from any causal variant in LD "
        "with it, so for a polygenic trait many are truly associated, and large ones most of all.",
    ]
    if null["polygenic"]:
        notes.append(
            "Relatedness is taken up by a polygenic effect of the other chromosomes, with a heritability of "
            "{estimate:.3f} (SE {se:.3f}).".format(**null["heritability"])
        )
    else:
        notes.append("People are taken as unrelated. Relatives among them make the p-values too small.")
    if tests["without_variants"]:
        notes.append(f"{tests['without_variants']:,} more {unit}s have no variant to test.")
    header = [unit, *["place"] * placed, "variants", "excess", "p", "Bonferroni", "q"]
    found = {
        "tests": Section(f"The top {len(rows)} of {tests['tested']:,} {unit}s", header, rows, notes),
        "left_out": left_out_section(summary),
    }
    return {name: section for name, section in found.items() if section.rows or section.notes}


def set_test_plots(summary: Summary, table: pd.DataFrame) -> dict[str, list[Plot]]:
    unit, nodes = summary["set_tests"]["unit"], table.reset_index()
    nodes["importance"] = -np.log10(nodes["p"])
    if "chromosome" in nodes:
        nodes["position"] = (nodes["start"] + nodes["end"]) // 2
    manhattan = plot_manhattan(nodes, unit, label="−log₁₀ p", line=-np.log10(LEVEL / len(nodes)))
    manhattan.caption += f" The dashed line is {LEVEL} after Bonferroni's correction."
    return {"tests": [manhattan, _plot_quantiles(nodes["p"].to_numpy(), unit)]}


def _plot_quantiles(p: Array, unit: str) -> Plot:
    plot = Plot(
        f"The p-values against those of {unit}s without effect. The band holds 95% of independent ones."
    )
    # Where points lie on one another, a few stand for all.
    ranks = np.unique(np.geomspace(1, len(p), 600).round().astype(int))
    expected = -np.log10(ranks / (len(p) + 1))
    low, high = (-np.log10(betaincinv(ranks, len(p) + 1 - ranks, share)) for share in (0.975, 0.025))
    with drawing(plot, 4.2, 3.8) as axes:
        axes.fill_between(expected, low, high, color=FAINT, alpha=0.3, lw=0)
        axes.plot(expected, expected, color=FAINT, linestyle="--")
        axes.plot(expected, -np.log10(np.sort(p)[ranks - 1]), "o", ms=3, mew=0, color=INK)
        axes.set(xlabel="expected −log₁₀ p", ylabel="observed −log₁₀ p")
    return plot


def _place(row: dict[str, Any]) -> str:
    return f"{row['chromosome']}:{row['start']:,}" if row["chromosome"] else "–"
