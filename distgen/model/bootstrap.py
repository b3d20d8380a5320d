"""The metrics of several models on the same bootstrap resamples of the test people.

A resample is a count for each unit, a person or a family. Every metric is a function of sums that are linear in
those counts, so a block of resamples takes a few matrix products, and nothing is sorted twice.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from distgen.kernels.operator import Array
from distgen.runtime import current_runtime

LEVEL = 0.95
_BLOCK = 16
# An interval needs the metric to be defined in this share of the resamples.
_DEFINED = 0.9

Indices = NDArray[np.int64]
#: From counts (units × resamples) to each metric's value in each resample.
Scorer = Callable[[Array], dict[str, Array]]


def bootstrap(
    kind: str, observed: Array, predictions: Sequence[Array], *, units: Indices, resamples: int, seed: int
) -> dict[str, Array]:
    """For each metric of `evaluate`, models × resamples. It is NaN where a resample cannot define it.

    Args:
        kind: Of the trait.
        observed: The test people's values, none missing.
        predictions: Each model's, for the same people.
        units: The number, from 0, of the unit with which each person is drawn.
    """
    runtime, n_units = current_runtime(), int(units.max()) + 1
    make = _moments if kind == "quantitative" else _classes
    scorers = runtime.map(lambda predicted: make(observed, predicted, units), predictions)

    def task(start: int) -> list[dict[str, Array]]:
        numbers = range(start, min(start + _BLOCK, resamples))
        rows = [np.bincount(draw(n_units, seed, number), minlength=n_units) for number in numbers]
        counts = np.ascontiguousarray(np.array(rows, np.int32).T, float)
        with np.errstate(divide="ignore", invalid="ignore"):
            found = [scorer(counts) for scorer in scorers]
        advance(len(numbers))
        return found

    with runtime.stage("bootstrap", resamples) as advance:
        blocks = runtime.map(task, range(0, resamples, _BLOCK))
    return {
        metric: np.hstack([[model[metric] for model in block] for block in blocks]) for metric in blocks[0][0]
    }


def draw(n_units: int, seed: int, number: int) -> Indices:
    """The units of one resample. Each has its own stream, so that the threads do not change the answer."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[number])).integers(
        0, n_units, n_units
    )


def interval(values: Array) -> tuple[float, float] | tuple[None, None]:
    """The percentile interval, if nearly all resamples define the value."""
    defined = values[np.isfinite(values)]
    if len(defined) < _DEFINED * len(values):
        return None, None
    low, high = np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


def _by_unit(units: Indices, *columns: Array) -> Array:
    return np.array([np.bincount(units), *(np.bincount(units, column) for column in columns)], float)


def _moments(observed: Array, predicted: Array, units: Indices) -> Scorer:
    # Centred, so that a large mean costs the variances no digits.
    y, p = observed - observed.mean(), predicted - predicted.mean()
    sums = _by_unit(units, np.square(observed - predicted), y, p, y * y, p * p, y * p)
    least_y, least_p = 1e-12 * y.var(), max(1e-12 * p.var(), (1e-12 * np.abs(predicted).max()) ** 2)

    def score(counts: Array) -> dict[str, Array]:
        totals = sums @ counts
        mse, y, p, yy, pp, yp = totals[1:] / totals[0]
        var_y, var_p = yy - y * y, pp - p * p
        var_y[var_y <= least_y], var_p[var_p <= least_p] = np.nan, np.nan
        return {"mse": mse, "correlation": (yp - y * p) / np.sqrt(var_y * var_p), "r2": 1 - mse / var_y}

    return score


def _classes(observed: Array, predicted: Array, units: Indices) -> Scorer:
    if predicted.ndim == 1:
        chosen, areas = predicted > 0.5, [_area(observed == 1, predicted, units)]
    else:
        chosen = predicted.argmax(axis=1)
        areas = [_area(observed == one, predicted[:, one], units) for one in np.unique(observed).astype(int)]
    sums = _by_unit(units, chosen != observed)

    def score(counts: Array) -> dict[str, Array]:
        people, wrong = sums @ counts
        each = np.array([area(counts) for area in areas])
        return {"auc": np.nansum(each, axis=0) / np.isfinite(each).sum(axis=0), "error": wrong / people}

    return score


def _area(is_case: NDArray[np.bool_], scores: Array, units: Indices) -> Callable[[Array], Array]:
    """The AUC: the share of case-control pairs in which the case scores higher, with half for a tie."""
    steps, step = np.unique(scores[is_case], return_inverse=True)
    shape = len(steps) + 1, int(units.max()) + 1
    cases = csr_array((np.ones(len(step)), (step, units[is_case])), shape)
    # Half of a control counts from the first case score that reaches its own, and half from the first above it.
    passed = np.concatenate([np.searchsorted(steps, scores[~is_case], side) for side in ("left", "right")])
    controls = csr_array((np.full(len(passed), 0.5), (passed, np.tile(units[~is_case], 2))), shape)

    def area(counts: Array) -> Array:
        at, below = cases @ counts, np.cumsum(controls @ counts, axis=0)
        return np.einsum("ij,ij->j", at, below) / (np.einsum("ij->j", at) * below[-1])

    return area
