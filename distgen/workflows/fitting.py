"""What every fitting command does: split, fit, predict, and write a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_64_hexdigest

from distgen.data.cohort import Cohort, Tables
from distgen.data.relatives import THRESHOLD
from distgen.data.splits import SETS
from distgen.data.tables import TableSource
from distgen.errors import DistgenError
from distgen.model.ancestry import plan_pcs
from distgen.model.design import Design
from distgen.model.estimator import CHECKPOINT_SUFFIX, Estimator
from distgen.model.inputs import folder_defaults
from distgen.model.pca import SCORES
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Location
from distgen.runtime.plan import Plan
from distgen.runtime.scratch import Scratch
from distgen.workflows.ancestry import record_pcs
from distgen.workflows.provenance import with_provenance
from distgen.workflows.results import Results, prediction_table, run_folder
from distgen.workflows.tuning import Grid, cross_validating, plan_folds


def run(
    model: Estimator,
    cohort: Cohort,
    out: Location,
    *,
    test: float | None = None,
    validation: float | None = None,
    split: TableSource | None = None,
    relatives: bool | Tables = None,
    kinship: float = THRESHOLD,
    balance: bool = False,
    cv: int | None = None,
    grid: Grid = None,
    seed: int = 0,
    overwrite: bool = False,
    command: str | None = None,
) -> dict[str, Any]:
    """Fit `model`, in place, and write its run folder.

    While it trains, a network keeps a checkpoint in the runtime's `scratch`, or else beside `out`. If the run
    is killed, the same call resumes it.

    Args:
        model: An estimator, such as `KNN(degree=2)`.
        cohort: The people, with their trait and covariates.
        out: The run folder.
        test: The share of people to hold out, at random and stratified by the trait. By default 0.2 for a
            network, and otherwise none.
        validation: The share on which a network chooses its settings and when to stop. By default 0.2.
        split: Instead, a table of IDs with a column `set`. A network takes a GenNet folder's by default.
        relatives: Keep everyone with a relative in the training set: "compute", or tables of kinship.
        kinship: People are relatives above this.
        balance: Leave out people of the larger classes, so that each set has as many of each.
        cv: Also cross-validate in this many folds, of which no test person is part.
        grid: With `cv`, the values to try for some of the model's parameters. The model is given the best.
        seed: For the random split and the folds. The model has a seed of its own.
        overwrite: Whether to replace an earlier run folder.
        command: How the run was started, for the summary.

    Returns:
        What `summary.json` holds.
    """
    extra = ("model", SCORES, *(f"{name}.tsv" for name in model.written_tables))
    with (
        checkpoint_folder(out) as checkpoints,
        run_folder(out, extra=extra, overwrite=overwrite, command=command) as results,
    ):
        sets, options = assign_sets(
            model,
            cohort,
            test=test,
            validation=validation,
            split=split,
            relatives=relatives,
            kinship=kinship,
            balance=balance,
            seed=seed,
        )
        with cross_validating(model, cohort, sets, cv=cv, grid=grid, seed=seed):
            predictions = fit_and_predict(model, cohort, sets, checkpoints)
        return write_run(results, model, cohort, sets, predictions, options=options, seed=seed)


def fit_and_predict(
    model: Estimator, cohort: Cohort, sets: np.ndarray, checkpoints: Location | None = None
) -> pd.DataFrame | None:
    """Fit `model` in place, and return the rows of predictions.tsv, unless it cannot predict."""
    validation = cohort[sets == "validation"] if "validation" in sets else None
    model.fit(cohort[sets == "train"], validation=validation, checkpoints=checkpoints)
    return predict_sets(model, cohort, sets)


def predict_sets(model: Estimator, cohort: Cohort, sets: np.ndarray) -> pd.DataFrame | None:
    """The rows of predictions.tsv, unless the model cannot predict."""
    parts = {name: cohort[sets == name] for name in SETS if name in sets}
    if model.refusal_:
        return None
    return pd.concat(
        prediction_table(model, part, name, model.inputs_.observed(part), model.apply(part).values)
        for name, part in parts.items()
    ).take(np.argsort(np.concatenate([np.flatnonzero(sets == name) for name in parts])))


def write_run(
    results: Results,
    model: Estimator,
    cohort: Cohort,
    sets: np.ndarray,
    predictions: pd.DataFrame | None,
    *,
    options: dict[str, Any],
    seed: int,
) -> dict[str, Any]:
    """Fill a run folder from what `fit_and_predict` gave, and return the summary."""
    model.save(results.folder / "model")
    tables, out_of_sample = model.tables(), []
    for name in ("cross_validated", "leave_one_out"):
        if predictions is not None and (values := getattr(model, f"{name}_")) is not None:
            training = predictions[predictions["set"] == "train"]
            out_of_sample.append(training.assign(set=name, predicted=values.to_numpy()))
            tables[name] = out_of_sample[-1].drop(columns="set")

    design = model.inputs_.design
    details = {
        "samples": int(np.count_nonzero(sets != "")),
        "variants": cohort.shape[1] or None,
        "sets": {name: int(np.count_nonzero(sets == name)) for name in SETS if name in sets},
        **with_provenance(model.summary_, cohort),
        "refusal": model.refusal_,
        "covariates": design.names[1:],
        "covariates_dropped": design.dropped,
        "options": model.options() | options,
        "seed": seed,
    }
    return results.write(
        model,
        cohort,
        predictions=predictions,
        excluded=unused(cohort, sets),
        details=record_pcs(model.inputs_.pca, results.folder, details),
        out_of_sample=out_of_sample,
        tables=tables,
    )


def unused(cohort: Cohort, sets: np.ndarray) -> pd.DataFrame:
    """FID, IID and reason of each person of `cohort` who is in no set."""
    unassigned = cohort.samples[cohort.complete & (sets == "")].to_frame(index=False)
    return pd.concat([cohort.incomplete, unassigned.assign(reason="in no set of the split")])


def plan_run(
    model: Estimator, cohort: Cohort, *, cv: int | None = None, grid: Grid = None, **split: Any
) -> Plan:
    """What `run` would do and take with the same options of the split. Nothing is fitted or written."""
    sets, _ = assign_sets(model, cohort, **split)
    steps = model.plan(cohort[sets == "train"], cohort[(sets != "train") & (sets != "")])
    steps, listed = [*plan_pcs(cohort[sets == "train"]), *steps], cohort.listed_genotypes
    steps += plan_folds(model, cohort, sets, cv=cv, grid=grid)
    return Plan(int(np.count_nonzero(sets != "")), listed.n_variants if listed else 0, steps)


def assign_sets(
    model: Estimator,
    cohort: Cohort,
    *,
    test: float | None = None,
    validation: float | None = None,
    split: TableSource | None = None,
    relatives: bool | Tables = None,
    kinship: float = THRESHOLD,
    balance: bool = False,
    seed: int = 0,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Each sample's set, as `run` deals them for this model, and the options that a summary records."""
    if model.default_validation and split is None and test is None and validation is None:
        split = folder_defaults(cohort).split
    if split is None:
        test = model.default_test if test is None else test
        validation = model.default_validation if validation is None else validation
    cohort.require_trait()
    rules: dict[str, Any] = {"relatives": relatives, "kinship": kinship, "balance": balance, "seed": seed}
    sets = cohort.assign(test=test or 0.0, validation=validation or 0.0, split=split, **rules)
    if model.default_validation and "validation" not in sets:
        if validation == 0:
            raise DistgenError(
                f"{model.kind} needs validation people to know when to stop. Raise --validation."
            )
        sets[sets == "train"] = cohort[sets == "train"].assign(validation=model.default_validation, **rules)
    # A held-out person's unseen covariate level is refused now, and not after the fit.
    Design.fit(cohort.covariates[sets == "train"]).matrix(cohort.covariates[sets != ""])
    return sets, (
        {"test": test or 0.0}
        | ({"validation": validation} if validation else {})
        | ({"kinship": kinship} if relatives is not None else {})
        | ({"balance": True} if balance else {})
    )


@contextmanager
def checkpoint_folder(out: Location) -> Iterator[File]:
    """A folder in `--scratch` or beside `out`, made by whoever first writes to it, and removed on success."""
    place, scratch = File.at(out), current_runtime().scratch
    place = File.at(Path(place).resolve()) if place.is_local else place
    parent, _, name = place.location.rpartition("/")
    # There is nothing beside a whole bucket.
    if scratch or parent.endswith(":/"):
        folder = Scratch(scratch or None, xxh3_64_hexdigest(place.url.encode())).folder
    else:
        folder = File(f"{parent}/.{name}.checkpoints")
    try:
        yield folder
        # The result stands by now, so a store that fails here does not fail the run.
        with suppress(DistgenError):
            for name in folder.names():
                if name.endswith(CHECKPOINT_SUFFIX):
                    (folder + f"/{name}").unlink()
    finally:
        if folder.is_local:
            with suppress(OSError):
                Path(folder).rmdir()
