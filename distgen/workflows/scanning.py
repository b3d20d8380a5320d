"""`distgen fnn --scan`: a functional network for each gene, against the covariates alone."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from sklearn.base import clone

import distgen
from distgen.data.cohort import Cohort
from distgen.data.genotypes.chromosomes import natural_order
from distgen.data.genotypes.source import Indices
from distgen.data.regions import Region, gene_regions, locate_regions
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.model.ancestry import with_settled_pcs
from distgen.nets.batches import hash_arrays
from distgen.nets.functional.estimator import Floats
from distgen.nets.functional.fnn import FEWEST_POSITIONS, FNN, MOST_KNOTS
from distgen.nets.threads import torch_threads
from distgen.runtime import Runtime, current_runtime
from distgen.runtime.outputs import Location
from distgen.runtime.plan import Plan, Step, pass_over_genotypes
from distgen.runtime.scratch import Scratch
from distgen.workflows.fitting import assign_sets, unused
from distgen.workflows.results import run_folder

# Every gene is measured against one baseline, so an unlucky one would raise them all. A mean of fits is steadier.
_BASELINE_FITS = 3
_FEWEST_TESTED, _TOP = 20, 20
_TASKS_PER_THREAD = 32
_FOUND = ("gain", "se", "p", "lambda")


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
    runtime = current_runtime()
    with runtime.job(), run_folder(out, extra=("scan.tsv",), overwrite=overwrite, command=command) as results:
        genes, not_fitted = _genes_to_fit(model, cohort, biotypes)
        sets, options = _assign(model, cohort, splitting)
        plain = clone(model).set_params(gene=None, genes=None, flank=None)
        study = _Study(
            plain,
            with_settled_pcs(cohort, sets == "train"),
            (sets == "train", sets == "validation", sets == "test"),
        )
        # A runtime without the cluster, whose workers would take longer to start than these fits do.
        with (
            runtime.stage("covariates alone"),
            Runtime(threads=runtime.threads, memory=runtime.memory, device="cpu"),
        ):
            baseline, losses = _baseline(study, genes[0].rows)
        n_tasks = min(len(genes), _TASKS_PER_THREAD * runtime.total_threads)
        shares = [(str(first), genes[first::n_tasks]) for first in range(n_tasks)]
        kept = (
            runtime.scratch_folder(_scan_name(study, baseline, genes, n_tasks)) if runtime.scratch else None
        )
        task = partial(_fit_share, study, losses, kept, done := set(kept.sizes() if kept else ()))
        with torch_threads(1), runtime.stage("genes", n_tasks) as advance:
            found = runtime.distribute(task, shares, advance)
        table = pd.DataFrame(
            {"gene": gene.name, "chromosome": gene.chromosome, "start": gene.start, "end": gene.end}
            | {"variants": len(gene.rows)}
            | dict(zip(_FOUND, found[number % n_tasks][number // n_tasks].tolist(), strict=True))
            for number, gene in enumerate(genes)
        )

        design = baseline.inputs_.design
        details = {
            "samples": int(np.count_nonzero(sets != "")),
            "variants": len(np.unique(np.concatenate([gene.rows for gene in genes]))),
            "sets": {name: int(np.count_nonzero(sets == name)) for name in ("train", "validation", "test")},
            "scan": {
                "fitted": len(table),
                "not_fitted": not_fitted,
                "resumed": sum(len(share) for name, share in shares if name in done),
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
        return results.write(
            baseline,
            cohort,
            predictions=None,
            excluded=unused(cohort, sets),
            details=details,
            tables={"scan": table},
        )


def plan_scan(model: FNN, cohort: Cohort, *, biotypes: tuple[str, ...] = (), **splitting: Any) -> Plan:
    """What `scan` would do and take with the same options. No genotypes are read, and nothing is written."""
    genes, _ = _genes_to_fit(model, cohort, biotypes, sieved=False)
    sets, _ = _assign(model, cohort, splitting)
    # Each fit runs in one task, so what a cluster asks of a fit on all its workers does not apply.
    with Runtime(device="cpu"):
        model._check_options()
    n_samples, n_training = int(np.count_nonzero(sets != "")), int(np.count_nonzero(sets == "train"))
    sketches, threads = (
        [model._sketch_of([len(gene.rows)]) for gene in genes],
        current_runtime().total_threads,
    )
    seconds = sum(
        sketch.seconds(n_training, model._batch_size(n_training), model.epochs) for sketch in sketches
    )
    largest = max(
        n_samples * sketch.sample_bytes + 16 * sketch.candidates * sketch.weights for sketch in sketches
    )
    fits = Step(
        "genes",
        f"{len(genes):,} networks, one on each thread",
        memory=largest * threads / current_runtime().n_workers,
        tasks=min(len(genes), _TASKS_PER_THREAD * threads),
        seconds=seconds / min(threads, len(genes)),
    )
    assert cohort.listed_genotypes is not None
    n_variants = cohort.listed_genotypes.n_variants
    return Plan(n_samples, n_variants, [pass_over_genotypes("statistics", n_samples, n_variants, 2), fits])


def _assign(model: FNN, cohort: Cohort, splitting: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
    sets, options = assign_sets(model, cohort, **splitting)
    if np.count_nonzero(sets == "test") < _FEWEST_TESTED:
        raise DistgenError(f"A scan measures gain on at least {_FEWEST_TESTED} test people. Raise --test.")
    return sets, options


def _genes_to_fit(
    model: FNN, cohort: Cohort, biotypes: tuple[str, ...], *, sieved: bool = True
) -> tuple[list[Region], dict[str, int]]:
    """In the genome's order, with their rows of `listed_genotypes`. Also how many others there are, and why.

    Unless `sieved`, which takes a pass over the genotypes, every variant counts as usable.
    """
    if not isinstance(model, FNN) or model.genes is None or model.region:
        raise DistgenError("--scan fits an FNN to each gene of a gene file. Give --genes, and no --region.")
    table = gene_regions(model.genes, model.gene, build=cohort.build, biotypes=biotypes)
    genotypes = cohort.genotypes if sieved else cohort.listed_genotypes
    if genotypes is None or cohort.listed_genotypes is None:
        raise DistgenError("A scan reads genotypes, not --grm or --features. Give genotypes.")
    listed = pd.Index(cohort.listed_genotypes.source_rows).get_indexer(genotypes.source_rows)
    positions = genotypes.variants["position"].to_numpy()
    regions = locate_regions(table, genotypes.variants, model.flank)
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
    # λ smooths the hidden layers too, and its range follows the knots. No gene may have a freer network than this.
    model = _CovariatesAlone(**study.model.get_params() | {"knots": study.model.knots or MOST_KNOTS})
    if study.cohort.covariates.columns.empty:
        model.set_params(layers=0)
    validation, fits = study.cohort.with_variants(rows)[study.masks[1]], []
    for number in range(1 if model.layers == 0 else _BASELINE_FITS):
        test, predicted = study.fit(model.set_params(seed=study.model.seed + number), rows)
        fits.append((model.apply(validation).values, predicted))

    def loss(some: list[tuple[Array, Array]]) -> float:
        return model.losses(validation, np.mean([fit[0] for fit in some], axis=0)).mean()

    # A fit that stalled would spoil the mean, so the validation people say how many of the best to take.
    fits.sort(key=lambda fit: loss([fit]))
    best = min((fits[:count] for count in range(1, len(fits) + 1)), key=loss)
    return model, model.losses(test, np.mean([fit[1] for fit in best], axis=0))


def _scan_name(study: _Study, baseline: FNN, genes: list[Region], n_tasks: int) -> str:
    """A hash of all that decides each task's result."""
    genotypes, people = study.cohort.genotypes, study.cohort[np.any(study.masks, axis=0)]
    assert genotypes is not None
    described = repr((distgen.__version__, study.model.options(), n_tasks, genotypes.fingerprint())).encode()
    variants = genotypes.source_rows, genotypes.variants["position"].to_numpy(), study.cohort.frequencies
    traits = *study.masks, baseline._targets(people), baseline._covariates(people)
    return hash_arrays(
        [np.frombuffer(described, np.uint8), *variants, *traits, *(gene.rows for gene in genes)]
    )


def _fit_share(
    study: _Study, baseline: Array, kept: Scratch | None, done: set[str], share: tuple[str, list[Region]]
) -> Array:
    """Genes × `_FOUND`. With `kept`, a killed scan does not fit again the shares that are `done`."""
    name, genes = share
    if kept and name in done:
        kept.read_into(name, found := np.empty((len(genes), len(_FOUND))))
        return found
    found = _fit_genes(study, baseline, genes)
    if kept:
        kept.write(name, found)
    return found


def _fit_genes(study: _Study, baseline: Array, genes: list[Region]) -> Array:
    rows = []
    # A runtime of its own keeps each fit's progress bars and timers out of the scan's.
    with Runtime(threads=1, memory=current_runtime().memory // current_runtime().threads, device="cpu"):
        for gene in genes:
            model = clone(study.model)
            gains = (baseline - model.losses(*study.fit(model, gene.rows))) / baseline.mean()
            gain, se = gains.mean(), gains.std(ddof=1) / np.sqrt(len(gains))
            rows.append([gain, se, ndtr(-gain / se) if se else 1.0, model.summary_["training"]["lambda"]])
    return np.array(rows, float)
