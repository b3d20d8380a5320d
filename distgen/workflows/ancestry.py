"""`distgen pca`: principal components as a folder, and what a fit with `--pcs` adds to its own."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.tables import write_table
from distgen.model.pca import PCA, SCORES
from distgen.report.ancestry import describe_pca, local_notes, pca_sections
from distgen.report.ancestry_plots import plot_loadings, plot_scores
from distgen.report.rendering import render_page
from distgen.report.tables import cautions
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_folder
from distgen.workflows.records import Record

_PROJECTION = ("summary.json", SCORES, "excluded.tsv", "report.html")
_COMPONENTS = (*_PROJECTION, "eigenvalues.tsv", "loadings.tsv", "model")


def write_pca(
    model: PCA, cohort: Cohort, out: Location, *, overwrite: bool = False, command: str | None = None
) -> dict[str, Any]:
    """Fit `model`, in place, and write its scores, eigenvalues, loadings and report.

    Args:
        model: Such as `PCA(10)`.
        cohort: The people and variants. It needs no trait.
        out: The folder to write. `--covar` reads its scores.tsv.
        overwrite: Whether to replace an earlier folder.
        command: How the run was started, for the summary.

    Returns:
        What `summary.json` holds.
    """
    with (
        staged_folder(out, owns=_COMPONENTS, overwrite=overwrite) as folder,
        current_runtime().timing() as seconds,
    ):
        record, found = Record(seconds, command), model.fit(cohort).summary_
        model.save(folder / "model")
        write_table(model.eigenvalues_.rename_axis("component"), folder / "eigenvalues.tsv")
        write_table(model.loadings_, folder / "loadings.tsv")
        provenance = cohort.provenance(listed=True)
        provenance["variants_left_out"] |= found["variants_left_out"]
        details = {
            "variants": found["variants"],
            "individual_level": found["individual_level"],
            "options": {"pcs": model.pcs, "maf": model.maf, "seed": model.seed},
        }
        return _finish(folder, record, model, cohort, model.transform(cohort), details | provenance)


def write_projection(
    model: PCA,
    cohort: Cohort,
    out: Location,
    *,
    match: str = "position",
    overwrite: bool = False,
    command: str | None = None,
) -> dict[str, Any]:
    """Write the scores of any people on the components of a fitted `model`, as from `PCA.load`.

    `match` says whether to find its variants by "position" or by "id". The rest is as for `write_pca`.
    """
    with (
        staged_folder(out, owns=_PROJECTION, overwrite=overwrite) as folder,
        current_runtime().timing() as seconds,
    ):
        record = Record(seconds, command)
        scores, counts = model.project(cohort, match=match)
        details = {"variants": counts["matched"], "variant_matching": counts, "options": {"match": match}}
        return _finish(folder, record, model, cohort, scores, details | cohort.provenance(listed=True))


def record_pcs(model: PCA | None, folder: Path, details: dict[str, Any]) -> dict[str, Any]:
    """Write the training people's scores to a run folder, and return `details` with their components."""
    if model is None or model.scores_ is None:
        return details
    _write_scores(model.scores_, folder)
    found = model.summary_
    source = f"The principal components are those of the training people, at {found['variants']:,} variants."
    return details | {
        "pcs": found,
        "individual_level": bool(details.get("individual_level") or found["individual_level"]),
        "notes": [*details.get("notes", []), source, *local_notes(found, "--pc-extract")],
    }


def _write_scores(scores: pd.DataFrame, folder: Path) -> None:
    write_table(scores.astype(np.float32), folder / SCORES)


def _finish(
    folder: Path, record: Record, model: PCA, cohort: Cohort, scores: pd.DataFrame, details: dict[str, Any]
) -> dict[str, Any]:
    _write_scores(scores, folder)
    write_table(cohort.excluded, folder / "excluded.tsv")
    assert cohort.pc_genotypes is not None
    summary = {
        "samples": len(cohort),
        "pcs": model.summary_,
        **details,
        "inputs": [record.source(cohort.pc_genotypes), *details["inputs"]],
        **record.software(),
    }
    with current_runtime().stage("report"):
        render_page(
            folder / "report.html",
            "Principal components",
            describe_pca(summary),
            summary,
            pca_sections(summary),
            plots={"pcs": [*plot_scores(scores), plot_loadings(model.loadings_, model.names)]},
            cautions=cautions(summary),
        )
    record.close(summary, folder)
    return summary
