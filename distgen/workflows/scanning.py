"""`distgen fnn --scan`: a functional network for each gene, against the covariates alone."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from sklearn.base import clone

from distgen.data.cohort import Cohort
from distgen.data.genotypes.chromosomes import natural_order
from distgen.data.genotypes.source import Indices
from distgen.data.regions import Region, gene_regions, locate_regions
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.nets.functional.estimator import Floats
from distgen.nets.functional.fnn import FEWEST_POSITIONS, FNN
from distgen.nets.threads import torch_threads
from distgen.runtime import Runtime, current_runtime
from distgen.runtime.outputs import Location
from distgen.workflows.fitting import assign_sets
from distgen.workflows.results import run_folder

# Every gene is measured against one baseline, so an unlucky one would raise them all. A mean of fits is steadier.
_BASELINE_FITS = 3
_FEWEST_TESTED, _TOP = 20, 20


class _CovariatesAlone(FNN):
    """The same network, blind to the variants, so that no gene is credited with a covariate's curvature."""

    title = "Functional neural networks, gene by gene"
    written_tables = ("scan",)

    def _coded(self, centred: Floats) -> Floats:
        return np.zeros_like(super()._coded(centred))


@dataclass(frozen=True)
class _Study:
    """What every gene's fit shares. The masks choose among the people of `cohort`."""

    model: FNN
    cohort: Cohort
    masks: tuple[np.ndarray, np.ndarray, np.ndarray]

    def fit(self, model: FNN, rows: Indices) -> tuple[Cohort, Array]:
        """Fit to these variants. Returns the test people, and the predictions for them."""
        cohort = self.cohort.with_variants(rows)
        training, validation, test = (cohort[mask] for mask in self.masks)
        return test, model.fit(training, validation=validation).apply(test).values


def scan(
    model: FNN,
    cohort: Cohort,
    out: Location,
    *,
    biotypes: tuple[str, ...] = (),
    overwrite: bool = False,
    command: str | None = None,
    **splitting: Any,
) -> dict[str, Any]:
    """Fit `model` to each gene of its gene file on one split, and write `scan.tsv`, a report and a summary.

    Args:
        model: Such as `FNN(genes="genes.gtf", flank="10kb")`. With `gene`, only those are scanned.
        cohort: The people, with their trait and covariates.
        out: The folder to write.
        biotypes: Scan only such genes, as in ("protein_coding",).
        overwrite: Whether to replace an earlier scan.
        command: How the run was started, for the summary.
        splitting: `test`, `validation`, `split`, `relatives`, `kinship`, `balance` and `seed`, as for `run`.

    Returns:
        What `summary.json` holds.
    """
    with run_folder(out, extra=("scan.tsv",), overwrite=overwrite, command=command) as results:
        genes, not_fitted = _genes_to_fit(model, cohort, biotypes)
        sets, options = assign_sets(model, cohort, **splitting)
        if np.count_nonzero(sets == "test") < _FEWEST_TESTED:
            raise DistgenError(
                f"A scan measures gain on at least {_FEWEST_TESTED} test people. Raise --test."
            )
        plain = clone(model).set_params(gene=None, genes=None, flank=None)
        study = _Study(plain, cohort, (sets == "train", sets == "validation", sets == "test"))
        runtime = current_runtime()
        with runtime.stage("covariates alone"):
            baseline, losses = _baseline(study, genes[0].rows)
        n_tasks = min(len(genes), 32 * runtime.total_threads)
        with torch_threads(1), runtime.stage("genes", n_tasks) as advance:
            shares = [genes[first::n_tasks] for first in range(n_tasks)]
            found = runtime.distribute(partial(_fit_genes, study, losses), shares, advance)
        table = pd.DataFrame([found[number % n_tasks][number // n_tasks] for number in range(len(genes))])

        design = baseline.inputs_.design
        details = {
            "samples": int(np.count_nonzero(sets != "")),
            "variants": len(np.unique(np.concatenate([gene.rows for gene in genes]))),
            "sets": {name: int(np.count_nonzero(sets == name)) for name in ("train", "validation", "test")},
            "scan": {
                "fitted": len(table),
                "not_fitted": not_fitted,
                "loss": "cross-entropy" if baseline.inputs_.levels else "squared error",
                "significant": int((table["p"] < 0.05 / len(table)).sum()),
                "top": table.nlargest(_TOP, "gain").to_dict("records"),
            },
            "covariates": design.names[1:],
            "covariates_dropped": design.dropped,
            **cohort.provenance(),
            "options": model.options() | {"scan": True} | options,
            "seed": splitting.get("seed", 0),
        }
        unassigned = cohort.samples[cohort.complete & (sets == "")].to_frame(index=False)
        excluded = pd.concat([cohort.incomplete, unassigned.assign(reason="in no set of the split")])
        return results.write(
            baseline, cohort, predictions=None, excluded=excluded, details=details, tables={"scan": table}
        )


def _genes_to_fit(
    model: FNN, cohort: Cohort, biotypes: tuple[str, ...]
) -> tuple[list[Region], dict[str, int]]:
    """In the genome's order, with their rows of `listed_genotypes`. Also how many others there are, and why."""
    if not isinstance(model, FNN) or model.genes is None or model.region:
        raise DistgenError("--scan fits an FNN to each gene of a gene file. Give --genes, and no --region.")
    table = gene_regions(model.genes, model.gene, build=cohort.build, biotypes=biotypes)
    if cohort.genotypes is None or cohort.listed_genotypes is None:
        raise DistgenError("A scan reads genotypes, not --grm or --features. Give genotypes.")
    listed = pd.Index(cohort.listed_genotypes.source_rows).get_indexer(cohort.genotypes.source_rows)
    positions = cohort.genotypes.variants["position"].to_numpy()
    regions = locate_regions(table, cohort.genotypes.variants, model.flank)
    genes = [
        Region(region.name, region.chromosome, region.start, region.end, listed[region.rows])
        for region in regions
        if len(region.rows if model.spacing == "rank" else set(positions[region.rows])) >= FEWEST_POSITIONS
    ]
    if not genes:
        raise DistgenError(
            f"None of the {len(regions):,} genes of --genes has usable variants at two positions. Check the genome "
            "build and the chromosomes' names, or widen the genes with --flank."
        )
    empty = sum(not len(region.rows) for region in regions)
    counts = {"no usable variant": empty, "variants at only one position": len(regions) - len(genes) - empty}
    return sorted(genes, key=lambda gene: (natural_order(gene.chromosome), gene.start)), counts


def _baseline(study: _Study, rows: Indices) -> tuple[FNN, Array]:
    """A fit to the covariates alone, and each test person's loss without a gene."""
    model, predictions = _CovariatesAlone(**study.model.get_params()), []
    if study.cohort.covariates.columns.empty:
        model.set_params(layers=0)
    for number in range(1 if model.layers == 0 else _BASELINE_FITS):
        test, predicted = study.fit(model.set_params(seed=study.model.seed + number), rows)
        predictions.append(predicted)
    return model, model.losses(test, np.mean(predictions, axis=0))


def _fit_genes(study: _Study, baseline: Array, genes: list[Region]) -> list[dict[str, Any]]:
    rows = []
    # A runtime of its own keeps each fit's progress bars and timers out of the scan's.
    with Runtime(threads=1, memory=current_runtime().memory // current_runtime().threads):
        for gene in genes:
            model = clone(study.model)
            gains = (baseline - model.losses(*study.fit(model, gene.rows))) / baseline.mean()
            gain, se = gains.mean(), gains.std(ddof=1) / np.sqrt(len(gains))
            place = {"chromosome": gene.chromosome, "start": gene.start, "end": gene.end}
            fit = {"gain": gain, "se": se, "p": ndtr(-gain / se) if se else 1.0}
            chosen = {"lambda": model.summary_["training"]["lambda"]}
            rows.append({"gene": gene.name, **place, "variants": len(gene.rows), **fit, **chosen})
    return rows
