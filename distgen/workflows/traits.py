"""`distgen knn` with several traits: one kernel, a run folder for each trait, and a table of them all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from distgen.data.cohort import Cohort
from distgen.data.tables import write_table
from distgen.errors import DistgenError, blaming
from distgen.knn.estimator import KNN
from distgen.model.ancestry import plan_pcs
from distgen.report.traits import write_traits_report
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_folder
from distgen.runtime.plan import Plan
from distgen.workflows.fitting import assign_sets, predict_sets, write_run
from distgen.workflows.names import file_names
from distgen.workflows.records import Record
from distgen.workflows.results import Results
from distgen.workflows.tuning import Grid, cross_validating, plan_folds

_FILES = ("summary.json", "traits.tsv", "report.html", "traits")
# The first of these that a trait has is the one in the table.
_JUDGED = ("test", "validation", "leave_one_out", "cross_validated")

_Dealt = dict[str, tuple[np.ndarray, dict[str, Any]]]


def run_traits(
    model: KNN,
    cohorts: Mapping[str, Cohort],
    out: Location,
    *,
    cv: int | None = None,
    grid: Grid = None,
    seed: int = 0,
    overwrite: bool = False,
    command: str | None = None,
    **split: Any,
) -> dict[str, Any]:
    """Fit a copy of `model` to each trait, and write the folder that `run` would under `out`/traits/NAME.

    Args:
        model: It is not changed.
        cohorts: From `Cohort.by_trait`.
        out: Also gets traits.tsv, report.html and summary.json, with a row for each trait.
        cv, grid: As for `run`. The traits then share the kernel, but are fitted in turn.
        split: The options of `run` for holding people out. Each trait is dealt as it would be alone.

    Returns:
        What `summary.json` holds.

    Example:
        >>> import distgen as dg
        >>> cohorts = dg.Cohort.by_trait("cohort", pheno="traits.tsv", trait="lipid_*")  # doctest: +SKIP
        >>> dg.run_traits(dg.KNN(), cohorts, "lipids", test=0.2)  # doctest: +SKIP
    """
    runtime = current_runtime()
    with (
        staged_folder(out, owns=_FILES, overwrite=overwrite) as folder,
        runtime.timing() as seconds,
        runtime.job(),
    ):
        record = Record(seconds, command)
        dealt, trainings, people = _deal(model, cohorts, split | {"seed": seed})
        with model.sharing(people):
            models = model.fit_each(trainings) if cv is None and not grid else {}
            for name in [name for name in cohorts if name not in models]:
                models[name] = own = clone(model)
                with (
                    blaming(f"Trait {name}"),
                    cross_validating(own, cohorts[name], dealt[name][0], cv=cv, grid=grid, seed=seed),
                ):
                    own.fit(trainings[name])
        rows = []
        for (name, cohort), place in zip(cohorts.items(), file_names(cohorts), strict=True):
            (sets, options), results = dealt[name], Results(folder / "traits" / place, seconds, command)
            results.folder.mkdir(parents=True)
            with blaming(f"Trait {name}"):
                fitted = models.pop(name)
                predictions = predict_sets(fitted, cohort, sets)
                last = write_run(results, fitted, cohort, sets, predictions, options=options, seed=seed)
            rows.append(_row(last) | {"folder": f"traits/{place}"})
        summary = {
            "model": model.kind,
            "samples": len(people),
            "traits": rows,
            **{key: last[key] for key in ("variants", "variants_left_out", "inputs", "seed")},
            "options": model.options() | options,
            **record.software(),
        }
        write_table(pd.DataFrame(rows), folder / "traits.tsv")
        write_traits_report(folder / "report.html", model.title, summary)
        record.close(summary, folder)
    return summary


def plan_traits(
    model: KNN, cohorts: Mapping[str, Cohort], *, cv: int | None = None, grid: Grid = None, **split: Any
) -> Plan:
    """What `run_traits` would do and take. Nothing is fitted or written."""
    dealt, trainings, people = _deal(model, cohorts, split)
    listed = people.listed_genotypes
    steps = [step for training in trainings.values() for step in plan_pcs(training)]
    steps += model.plan_each(trainings, people)
    for name, (sets, _) in dealt.items():
        steps += plan_folds(model, cohorts[name], sets, cv=cv, grid=grid)
    return Plan(len(people), listed.n_variants if listed else 0, steps)


def _deal(
    model: KNN, cohorts: Mapping[str, Cohort], split: dict[str, Any]
) -> tuple[_Dealt, dict[str, Cohort], Cohort]:
    """Each trait's sets, its training people, and everybody who is in any set."""
    if not isinstance(model, KNN):
        raise DistgenError(
            f"Only KNN fits several traits apart. Call run for each, with a {type(model).__name__}."
        )
    model.check_several(cohorts)
    dealt = {}
    for name, cohort in cohorts.items():
        with blaming(f"Trait {name}"):
            dealt[name] = assign_sets(model, cohort, **split)
    people = Cohort.union([cohorts[name][sets != ""] for name, (sets, _) in dealt.items()])
    return dealt, {name: cohorts[name][sets == "train"] for name, (sets, _) in dealt.items()}, people


def _row(summary: dict[str, Any]) -> dict[str, Any]:
    judged = next((name for name in _JUDGED if name in summary["metrics"]), None)
    metrics = summary["metrics"].get(judged, {})
    return {
        "trait": summary["trait"]["name"],
        "kind": summary["trait"]["kind"],
        "samples": summary["samples"],
        "heritability": summary["heritability"]["estimate"],
        "se": summary["heritability"]["se"],
        "p": summary.get("tests", {}).get("p"),
        "scored_on": judged,
        **{name: metrics.get(name) for name in ("correlation", "r2", "auc")},
        "individual_level": summary["individual_level"],
    }
