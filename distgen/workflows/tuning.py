"""`--cv` and `distgen.tune`: cross-validation and grid search of any estimator, through dask-ml."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from distgen.data.cohort import Cohort, Tables
from distgen.data.folds import NO_FOLD, Labels, deal_folds
from distgen.data.relatives import THRESHOLD
from distgen.errors import DistgenError, without_credentials
from distgen.model.estimator import Estimator
from distgen.model.metrics import evaluate
from distgen.runtime import current_runtime
from distgen.runtime.plan import Step

Grid = Mapping[str, Sequence[Any]] | None
Settings = dict[str, Any]


@dataclass(frozen=True)
class Tuning:
    """What `tune` found.

    Attributes:
        model: A copy of the model with the best settings, fitted to everybody unless `refit` was False.
        best: Those settings.
        folds: Each person's fold, from 0. It is -1 for those who trained in every fold.
        summary: What a run's `summary.json` holds as `cross_validation`.
    """

    model: Estimator
    best: Settings
    folds: pd.Series
    summary: dict[str, Any]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each candidate: its settings, each metric's mean over the folds, and that mean's `…_se`."""
        return pd.DataFrame(
            item["settings"]
            | {
                name + suffix: math.nan if values[key] is None else values[key]
                for name, values in item["metrics"].items()
                for key, suffix in (("mean", ""), ("se", "_se"))
            }
            for item in self.summary["candidates"]
        )


def tune(
    model: Estimator,
    cohort: Cohort,
    grid: Grid = None,
    *,
    cv: int = 5,
    relatives: bool | Tables = None,
    kinship: float = THRESHOLD,
    refit: bool = True,
    seed: int = 0,
) -> Tuning:
    """Cross-validate a model, at each combination of settings, and fit the best one.

    The best has the highest mean R², or for classes AUC. The search runs in this process, and each fit uses the
    whole `Runtime`. A kernel is computed once for all folds.

    Args:
        model: Any estimator. It is not changed.
        cohort: The training people. Split off the test people first.
        grid: The values to try for each parameter, such as {"degree": [1, 2]}. By default, the model as it is.
        cv: How many folds, stratified by the trait.
        relatives: Keep relatives in one fold: "compute", or tables of kinship. By default, those that the
            `split` which gave `cohort` was told of.
        kinship: People are relatives above this.
        refit: Whether to fit the best candidate to everybody.
        seed: For the folds.

    Example:
        >>> import distgen as dg
        >>> train, test = dg.Cohort("cohort", pheno="traits.tsv").split(test=0.2)  # doctest: +SKIP
        >>> dg.tune(dg.KNN(), train, {"degree": [1, 2]}).model.score(test)  # doctest: +SKIP
    """
    if not isinstance(model, Estimator) or not isinstance(cohort, Cohort):
        raise DistgenError("tune takes an estimator and then a Cohort, as in tune(KNN(), train).")
    cohort.require_trait()
    people = cohort[cohort.complete]
    if relatives is not None or kinship != THRESHOLD:
        people.assign(relatives=relatives, kinship=kinship)
    folds, candidates = deal_folds(people, cv, seed), _candidates(model, people, grid)
    with current_runtime().job(), model.sharing(people):
        best, summary = _search(model, people, candidates, folds)
        chosen = clone(model).set_params(**best)
        if refit:
            chosen.fit(people)
    return Tuning(chosen, best, pd.Series(folds, people.samples, name="fold"), summary)


@contextmanager
def cross_validating(
    model: Estimator, cohort: Cohort, sets: np.ndarray, *, cv: int | None, grid: Grid, seed: int
) -> Iterator[None]:
    """With `cv`, give `model` the best settings, and add the folds' results to its summary once the block fits it."""
    if cv is None:
        _refuse_grid(grid)
        yield
        return
    people = cohort[_takes_part(model, sets)]
    folds, candidates = deal_folds(people, cv, seed), _candidates(model, people, grid)
    with model.sharing(cohort[sets != ""]):
        best, summary = _search(model, people, candidates, folds)
        model.set_params(**best)
        yield
    model.summary_["cross_validation"] = summary


def plan_folds(
    model: Estimator, cohort: Cohort, sets: np.ndarray, *, cv: int | None, grid: Grid
) -> list[Step]:
    """What `cross_validating` would add to a run, at the most: it counts no work as shared."""
    if cv is None:
        _refuse_grid(grid)
        return []
    people = cohort[_takes_part(model, sets)]
    held_out, candidates = deal_folds(people, cv, 0) == 0, _combinations(model, grid)
    plans = [clone(model).set_params(**each).plan(people[~held_out], people[held_out]) for each in candidates]
    steps = [step for plan in plans for step in plan]
    return [
        replace(
            max(steps, key=lambda step: step.memory),
            name="cross-validation",
            strategy=f"{cv * len(candidates):,} fits, at the most",
            tasks=cv * sum(step.tasks for step in steps),
            seconds=cv * sum(step.seconds for step in steps),
        )
    ]


def _takes_part(model: Estimator, sets: np.ndarray) -> np.ndarray:
    """Those on whom the model is fitted or makes choices. To any other model, validation people are held out."""
    return (sets == "train") | ((sets == "validation") & bool(model.default_validation))


def _refuse_grid(grid: Grid) -> None:
    if grid:
        raise DistgenError("--grid chooses by cross-validation. Add --cv 5, or leave it out.")


def _combinations(model: Estimator, grid: Grid) -> list[Settings]:
    known, grid = model.get_params(deep=False), {} if grid is None else grid
    if not isinstance(grid, Mapping):
        raise DistgenError('The grid must map parameters to their values, as in {"degree": [1, 2]}.')
    for name, values in grid.items():
        if name not in known:
            raise DistgenError(f"--grid cannot vary {name!r}. Those of {model.kind} are: {', '.join(known)}.")
        if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
            raise DistgenError(f"--grid needs a list of values for {name}, not {values!r}.")
        if isinstance(known[name], bool) and not all(value in (True, False) for value in values):
            raise DistgenError(f"--grid {name} takes true and false, not {values!r}.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _candidates(model: Estimator, people: Cohort, grid: Grid) -> list[Settings]:
    """Every combination, once it is known that none would be refused after others were fitted."""
    for settings in (candidates := _combinations(model, grid)):
        try:
            clone(model).set_params(**settings).check(people)
        except TypeError:
            if not settings:
                raise
            raise DistgenError(f"--grid has a value of the wrong kind in {settings}. Correct it.") from None
    return candidates


def _search(
    model: Estimator, people: Cohort, candidates: list[Settings], folds: Labels
) -> tuple[Settings, dict[str, Any]]:
    from dask_ml.model_selection import GridSearchCV
    from sklearn.model_selection import PredefinedSplit

    count = int(folds.max()) + 1
    names = ["auc", "error"] if people.require_trait().levels else ["r2", "correlation", "mse"]
    plain = clone(model)
    if "p_values" in plain.get_params(deep=False):
        plain.set_params(p_values="none")
    with current_runtime().stage("cross-validation", count * len(candidates)) as advance:
        # dask-ml asks for each metric in turn, and one prediction serves them all.
        @lru_cache(maxsize=1)
        def judge(fitted: Estimator, held_out: Cohort) -> dict[str, float | None]:
            advance(1)
            return _metrics(fitted, held_out)

        def score(name: str, fitted: Estimator, held_out: Cohort, y: None = None) -> float:
            return math.nan if (value := judge(fitted, held_out)[name]) is None else value

        search = GridSearchCV(
            plain,
            [{name: [value] for name, value in settings.items()} for settings in candidates],
            scoring={name: partial(score, name) for name in names},
            cv=PredefinedSplit(folds),
            refit=False,
            cache_cv=False,
            scheduler="synchronous",
        )
        with np.errstate(
            invalid="ignore"
        ):  # it ranks the correlations of constant predictions, which are NaN
            results = search.fit(people).cv_results_
    scores = {
        name: np.array([results[f"split{fold}_test_{name}"] for fold in range(count)]).T for name in names
    }
    chosen = int(np.nan_to_num(scores[names[0]].mean(axis=1), nan=-np.inf).argmax())
    return candidates[chosen], {
        "folds": np.bincount(folds[folds != NO_FOLD]).tolist(),
        "always_training": int(np.count_nonzero(folds == NO_FOLD)),
        "chosen_by": names[0],
        "candidates": [
            {
                "settings": {name: _plain(value) for name, value in settings.items()},
                "chosen": number == chosen,
                "metrics": {name: _over_folds(values[number]) for name, values in scores.items()},
            }
            for number, settings in enumerate(candidates)
        ],
    }


def _metrics(model: Estimator, people: Cohort) -> dict[str, float | None]:
    inputs = model.inputs_
    observed, predicted = inputs.observed(people), model.apply(people).values
    if inputs.layout:
        return inputs.layout.evaluate(observed, predicted, inputs.layout.times_of(people))
    return evaluate(inputs.kind, observed, predicted)


def _over_folds(values: np.ndarray) -> dict[str, Any]:
    mean, se, *each = (
        None if math.isnan(value) else float(value)
        for value in (values.mean(), values.std(ddof=1) / math.sqrt(len(values)), *values)
    )
    return {"mean": mean, "se": se, "folds": each}


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, pd.DataFrame):
        return "a table"
    return value if isinstance(value, int | float | None) else without_credentials(str(value))
