"""`distgen compare`: several models on one split."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort, Names, Tables
from distgen.data.relatives import THRESHOLD
from distgen.data.splits import SETS
from distgen.data.tables import TableSource, write_table
from distgen.data.topology import Topology
from distgen.errors import DistgenError, blaming, require_choice
from distgen.kernels.operator import Array
from distgen.model.bootstrap import LEVEL, bootstrap
from distgen.model.estimator import Estimator
from distgen.model.inputs import folder_defaults
from distgen.model.metrics import evaluate
from distgen.model.saved import write_json
from distgen.report.comparison import BASELINE, comparison_plots, comparison_sections
from distgen.report.figures import SMALLEST_GROUP
from distgen.report.page import write_page
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_folder
from distgen.workflows.fitting import assign_sets, checkpoint_folder, fit_and_predict, unused, write_run
from distgen.workflows.intervals import resampling_units, with_intervals
from distgen.workflows.lineup import Models, line_up, shared_variants
from distgen.workflows.records import describe_software, peak_memory
from distgen.workflows.results import (
    Results,
    class_columns,
    describe_sources,
    describe_trait,
)

_FILES = (
    "summary.json",
    "comparison.tsv",
    "differences.tsv",
    "split.tsv",
    "excluded.tsv",
    "report.html",
    "models",
)


@dataclass(frozen=True)
class Comparison:
    """What `compare` found.

    Attributes:
        summary: What `summary.json` holds.
        models: The fitted estimators, by name.
        sets: The set of each person who was used.
    """

    summary: dict[str, Any]
    models: dict[str, Estimator]
    sets: pd.Series

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model, as in comparison.tsv."""
        return _numeric(pd.DataFrame(self.summary["comparison"]).set_index("model"))

    @property
    def differences(self) -> pd.DataFrame:
        """`model` less `against` on the test set, for each pair and metric, as in differences.tsv."""
        return _numeric(pd.DataFrame(self.summary["differences"]).set_index(["model", "against", "metric"]))


def compare(
    models: Models,
    cohort: Cohort,
    out: Location | None = None,
    *,
    topology: Topology | TableSource | None = None,
    region: Names = None,
    gene: Names = None,
    genes: TableSource | None = None,
    flank: int | str | None = None,
    epochs: int | None = None,
    batches: int | None = None,
    same_training: bool = False,
    resamples: int = 2000,
    resample: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    command: str | None = None,
    test: float | None = None,
    validation: float | None = None,
    split: TableSource | None = None,
    relatives: bool | Tables = None,
    kinship: float = THRESHOLD,
    balance: bool = False,
) -> Comparison:
    """Fit several models and the covariates alone on one split, and score them on the same test people.

    The options of the split are those of `run` for a network: 60/20/20 by default.

    Args:
        models: Names from knn, gblup, gennet, lasso, fnn and nn; or estimators by name, of which copies are
            fitted; or None for all that have what they need.
        cohort: The people, with their trait and covariates.
        out: A folder for the tables, the report and each model's run folder.
        topology: For gennet.
        region: CHR:FROM-TO, or several. Every model then sees only these variants.
        gene: Instead or as well, names from the gene file `genes`.
        flank: Widen every region by this many bases on both sides.
        epochs: The most that a network trains.
        batches: For the kernel models.
        same_training: Keep the validation people from the models that tune nothing. By default they train on them.
        resamples: How many bootstrap resamples of the test set.
        resample: "people", or whole "families" by FID. "auto" takes families if the test set has enough.
        seed: For the split, the bootstrap, and the models that are given by name.

    Example:
        >>> import distgen as dg
        >>> dg.compare("knn,gblup", dg.Cohort("cohort", pheno="traits.tsv")).table  # doctest: +SKIP
    """
    start, runtime = time.perf_counter(), current_runtime()
    require_choice("--resample", resample, ("auto", "people", "families"))
    if not isinstance(resamples, Integral) or not 100 <= resamples <= 1_000_000:
        raise DistgenError(f"--resamples must be a whole number from 100 to 1,000,000, not {resamples!r}.")
    if (trait := cohort.require_trait()).measures:
        raise DistgenError(
            f"compare takes one value for each person, and {trait.name!r} is a {trait.kind}. Give --trait one "
            "column, or run fnn and nn with the same --split."
        )
    given = {"topology": topology, "region": region, "gene": gene, "genes": genes, "flank": flank}
    given |= {"epochs": epochs, "batches": batches}
    settings = {name: value for name, value in given.items() if value is not None}
    lineup, skipped = line_up(models, cohort, settings, seed)

    with ExitStack() as exits:
        folder = checkpoints = None
        if out is not None:
            checkpoints = exits.enter_context(checkpoint_folder(out))
            folder = exits.enter_context(staged_folder(out, owns=_FILES, overwrite=overwrite))
        exits.enter_context(runtime.job())
        # Relatives are found on the whole genome, so the split comes before the regions.
        rules = {"relatives": relatives, "kinship": kinship, "balance": balance, "seed": seed}
        sets, options = _deal(lineup, cohort := cohort[...], test, validation, split, rules)
        cohort = shared_variants(cohort, settings)
        units, resampled = resampling_units(cohort.samples.get_level_values(0), sets, resample)
        pooled = sets if same_training else np.where(sets == "validation", "train", sets)
        own_sets = {name: sets if model.default_validation else pooled for name, model in lineup.items()}
        for name, model in lineup.items():
            with blaming(f"Model {name}"):
                model.check(cohort[own_sets[name] == "train"])
        n_variants = cohort.shape[1]  # One pass over the genotypes, which no model's time should bear.

        rows, tested = [], []
        for name, model in lineup.items():
            with blaming(f"Model {name}"), runtime.timing() as seconds:
                results = folder and Results(folder / "models" / name, seconds, command)
                row, predictions = _fit(model, cohort, own_sets[name], checkpoints)
                if results:
                    results.folder.mkdir(parents=True)
                    write_run(results, model, cohort, own_sets[name], predictions, options=options, seed=seed)
            rows.append({"model": name, **row})
            tested.append(_values(model, predictions, "test")[1])

        # A transform is fitted on each model's own training people. One of them sets the scale for all.
        inputs = lineup[BASELINE].inputs_
        observed = inputs.observed(cohort[sets == "test"])
        with runtime.timing() as seconds:
            draws = bootstrap(trait.kind, observed, tested, units=units, resamples=resamples, seed=seed)
        rows, differences = with_intervals(
            rows, [evaluate(trait.kind, observed, values) for values in tested], draws
        )

        excluded = pd.concat([cohort.excluded, unused(cohort, sets)])
        provenance = cohort.provenance()
        plain = {name: value for name, value in settings.items() if name not in ("topology", "genes")}
        summary = {
            "trait": describe_trait(inputs),
            "samples": int(np.count_nonzero(sets != "")),
            "variants": None if cohort.features else n_variants or None,
            "sets": {name: int(np.count_nonzero(sets == name)) for name in SETS if name in sets},
            "comparison": rows,
            "differences": differences,
            "bootstrap": {"resamples": resamples, "level": LEVEL, **resampled},
            "models": {name: {"kind": model.kind, **model.options()} for name, model in lineup.items()},
            "models_left_out": skipped,
            "covariates": inputs.design.names[1:],
            "covariates_dropped": inputs.design.dropped,
            **provenance,
            "samples_left_out": excluded["reason"].value_counts(sort=False).to_dict(),
            "inputs": [*describe_sources(cohort), *provenance["inputs"]],
            "options": options | plain | {"same_training": same_training},
            "seed": seed,
            **describe_software(command),
            "seconds": {
                "bootstrap": round(seconds["bootstrap"], 3),
                "total": round(time.perf_counter() - start, 3),
            },
            "threads": runtime.threads,
            "peak_memory_bytes": peak_memory(),
        }
        found = Comparison(summary, lineup, pd.Series(sets, cohort.samples, name="set")[sets != ""])
        if folder:
            _write(folder, found, excluded)
    return found


def _deal(
    lineup: dict[str, Estimator],
    cohort: Cohort,
    test: float | None,
    validation: float | None,
    split: TableSource | None,
    rules: dict[str, Any],
) -> tuple[np.ndarray, dict[str, Any]]:
    """A network's split, with or without one in the lineup, so that adding a model changes no other row."""
    if split is None and test is None and validation is None:
        split = folder_defaults(cohort).split
    if split is None:
        test, validation = (0.2 if share is None else share for share in (test, validation))
    tuner = max(lineup.values(), key=lambda model: model.default_validation)
    sets, options = assign_sets(tuner, cohort, test=test, validation=validation, split=split, **rules)
    if (count := np.count_nonzero(sets == "test")) < SMALLEST_GROUP:
        raise DistgenError(
            f"The test set has {count} people, and a comparison needs at least {SMALLEST_GROUP}. Raise --test, or "
            "mark more as test in --split."
        )
    return sets, options


def _fit(
    model: Estimator, cohort: Cohort, sets: np.ndarray, checkpoints: Location | None
) -> tuple[dict[str, Any], pd.DataFrame]:
    start = time.perf_counter()
    predictions = fit_and_predict(model, cohort, sets, checkpoints)
    seconds = round(time.perf_counter() - start, 3)
    if predictions is None:
        raise DistgenError(str(model.refusal_))
    trained = evaluate(model.inputs_.kind, *_values(model, predictions, "train"))
    row = {"variants": model.inputs_.size, "seconds": seconds}
    return row | {f"train_{name}": value for name, value in trained.items()}, predictions


def _values(model: Estimator, predictions: pd.DataFrame, name: str) -> tuple[Array, Array]:
    rows = predictions[predictions["set"] == name]
    columns = class_columns(model) if model.inputs_.kind == "multiclass" else "predicted"
    return rows["observed"].to_numpy(float), rows[columns].to_numpy(float)


def _numeric(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], float))


def _write(folder: Path, found: Comparison, excluded: pd.DataFrame) -> None:
    tables = {"comparison": found.table, "differences": found.differences, "split": found.sets.to_frame()}
    for name, table in (tables | {"excluded": excluded}).items():
        write_table(table, folder / f"{name}.tsv")
    summary = found.summary
    write_page(
        folder / "report.html",
        "Comparison of models",
        summary,
        comparison_sections(summary),
        comparison_plots(summary),
    )
    write_json(summary, folder / "summary.json")
