"""`distgen set-test`: the score test of every gene, or of every set of genes."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri
from scipy.stats import false_discovery_control

from distgen.data.cohort import Cohort, Names, Tables
from distgen.data.filters import sources_in
from distgen.data.tables import TableSource, without_credentials, write_table
from distgen.errors import DistgenError, require_whole
from distgen.kernels.operator import Indices
from distgen.kernels.standardized import Standardized
from distgen.knn.estimator import KNN
from distgen.knn.significance.background import Background
from distgen.knn.significance.sets import COLUMNS, score_sets
from distgen.knn.solver import FixedEffects
from distgen.model.inputs import Inputs
from distgen.report.page import write_page
from distgen.report.set_tests import LEVEL, set_test_plots, set_test_sections
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_folder
from distgen.workflows.records import Record
from distgen.workflows.results import describe_source, describe_trait
from distgen.workflows.wiring import build_topology

_FILES = ("summary.json", "tests.tsv", "excluded.tsv", "report.html")
_TOP = 20


@dataclass(frozen=True)
class SetTests:
    """What `set_test` found.

    Attributes:
        table: A row for each gene or set, as in tests.tsv.
        summary: What `summary.json` holds.
    """

    table: pd.DataFrame
    summary: dict[str, Any]


def set_test(
    cohort: Cohort,
    out: Location | None = None,
    *,
    genes: TableSource,
    sets: Tables = (),
    flank: int | str | None = None,
    gene_column: str | None = None,
    biotype: Names = (),
    unrelated: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    command: str | None = None,
) -> SetTests:
    """Test whether the variants of each gene, or of each set of genes, explain any of the trait.

    It is the variance-component score test of the set's product kernel. The null model has the covariates, and a
    polygenic effect of the other chromosomes, which takes up relatedness.

    Args:
        cohort: The people, with their trait and covariates.
        out: A folder for the table, the summary and the report.
        genes: GTF, GFF3, BED, a PLINK gene list, a table with a header, or ANNOVAR's or VEP's output.
        sets: Test these sets of genes instead: GMT files, or tables with the columns set and gene.
        flank: Bases on either side of a gene that belong to it, such as 10000 or "10kb".
        gene_column: The column or attribute that names genes. By default the symbol.
        biotype: Use only genes of these biotypes, such as "protein_coding".
        unrelated: Leave out the polygenic effect. It is faster, and right only if nobody has a relative.
        seed: For random probes.

    Example:
        >>> import distgen as dg
        >>> dg.set_test(dg.Cohort("cohort", pheno="traits.tsv"), genes="genes.gtf").table  # doctest: +SKIP
    """
    runtime = current_runtime()
    require_whole("seed", seed, 0)
    people = _people(cohort)
    with ExitStack() as exits:
        folder = None
        if out is not None:
            folder = exits.enter_context(staged_folder(out, owns=_FILES, overwrite=overwrite))
        record = Record(exits.enter_context(runtime.timing()), command)
        exits.enter_context(runtime.job())
        choice = {"flank": flank, "gene_column": gene_column, "biotype": biotype}
        table, members, wiring = _read_sets(people, genes, sets, choice)
        inputs, genotypes = Inputs.fit(people), Standardized.of(people)
        background, null = _null_model(people, inputs, genotypes, unrelated=unrelated, seed=seed)
        table[list(COLUMNS)] = score_sets(genotypes, members, background, seed)
        table = _adjusted(table.dropna().astype({"variants": int}), wiring["unit"])

        excluded, provenance = pd.concat([cohort.excluded, cohort.incomplete]), cohort.provenance()
        files = {"genes": _named(genes), "sets": [_named(file) for file in sources_in(sets)] or None}
        summary = {
            "trait": describe_trait(inputs),
            "samples": len(people),
            "variants": len(np.unique(np.concatenate(members))),
            "set_tests": _describe(table, wiring["unit"], wiring["offered"]),
            "null_model": null,
            "covariates": inputs.design.names[1:],
            "covariates_dropped": inputs.design.dropped,
            **provenance,
            "notes": [*provenance.get("notes", []), *wiring["notes"]],
            "samples_left_out": excluded["reason"].value_counts(sort=False).to_dict(),
            "inputs": [describe_source(cohort), *provenance["inputs"]],
            "options": files | choice | {"biotype": biotype or None, "unrelated": unrelated},
            "seed": seed,
            **record.software(),
        }
        if folder:
            write_table(table, folder / "tests.tsv")
            write_table(excluded, folder / "excluded.tsv")
            with runtime.stage("report"):
                shown, plots = set_test_sections(summary), set_test_plots(summary, table)
                write_page(folder / "report.html", f"Tests of {wiring['unit']}s", summary, shown, plots)
        record.close(summary, folder)
    return SetTests(table, summary)


def _people(cohort: Cohort) -> Cohort:
    trait = cohort.require_trait()
    if cohort.listed_genotypes is None:
        raise DistgenError("set-test reads genotypes, not --grm or --features. Give genotypes.")
    if trait.kind not in ("quantitative", "binary"):
        raise DistgenError(
            f"set-test takes one quantitative or binary trait, and {trait.name} is {trait.kind}. Choose one with "
            "--trait, or recode it."
        )
    return cohort[cohort.complete]


def _read_sets(
    people: Cohort, genes: TableSource, sets: Tables, choice: dict[str, Any]
) -> tuple[pd.DataFrame, list[Indices], dict[str, Any]]:
    """Those that hold a usable variant, each one's rows of `people.genotypes`, and how the files were read."""
    unit = "set" if sources_in(sets) else "gene"
    topology = build_topology(
        people.genotypes,
        genes=genes,
        sets=sets,
        layers="pathway" if unit == "set" else "gene",
        unassigned="drop",
        build=people.build,
        **choice,
    )
    assert people.genotypes is not None
    (layer,), rows = topology.layers, pd.Index(people.genotypes.source_rows)
    variants = rows.get_indexer(topology.inputs["column"])[layer.source]
    members = np.split(variants, np.searchsorted(layer.target, np.arange(1, len(layer.nodes))))
    offered = topology.summary["layers"][-1]["offered"]
    return layer.nodes.copy(), members, {"unit": unit, "offered": offered, "notes": topology.summary["notes"]}


def _null_model(
    people: Cohort, inputs: Inputs, genotypes: Standardized, *, unrelated: bool, seed: int
) -> tuple[Background, dict[str, Any]]:
    design, trait = inputs.design.matrix(inputs.with_pcs(people)[0].covariates), inputs.observed(people)
    FixedEffects(design).require_residual(trait)
    if not unrelated and genotypes.genotypes.variants["chromosome"].nunique() < 2:
        raise DistgenError(
            "set-test takes up relatedness with the other chromosomes, and these genotypes have only one. Give all "
            "of them, or pass --unrelated if nobody has a relative among the others."
        )
    null: dict[str, Any] = {"polygenic": not unrelated}
    if not unrelated:
        model = KNN(1, p_values="none", seed=seed).fit(people)
        null["heritability"], variances = model.heritability_, model.components_["variance"]
        if share := variances.iloc[0] / variances.sum():
            return Background.of_polygenic(design, trait, genotypes, share, seed), null
    return Background.of_unrelated(design, trait, genotypes.n_variants), null


def _adjusted(table: pd.DataFrame, unit: str) -> pd.DataFrame:
    if table.empty:
        raise DistgenError(
            f"No {unit} has a variant that varies among the people with the trait, beside the covariates. Check "
            "--keep, --extract and the covariates."
        )
    p = table["p"].to_numpy()
    return table.assign(p_bonferroni=np.minimum(p * len(p), 1), q=false_discovery_control(p)).set_index(
        "name"
    )


def _describe(table: pd.DataFrame, unit: str, offered: int) -> dict[str, Any]:
    return {
        "unit": unit,
        "tested": len(table),
        "without_variants": offered - len(table),
        "significant": {name: int((table[name] < LEVEL).sum()) for name in ("p_bonferroni", "q")},
        "inflation": float(chdtri(1, table["p"].median()) / chdtri(1, 0.5)),
        "top": table.nsmallest(_TOP, "p").reset_index().to_dict("records"),
    }


def _named(source: TableSource) -> str:
    return "in memory" if isinstance(source, pd.DataFrame) else without_credentials(str(source))
