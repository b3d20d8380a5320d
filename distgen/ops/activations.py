"""Bias, activation and batch normalisation of each node, and their gradient, in one pass.

Values are nodes × samples, padded to whole `LANES`. `mask` is 1 for a sample and 0 for padding.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.polynomial import Polynomial

from distgen.ops.lanes import LANES, load, root, spread, store, total, where_above
from distgen.ops.sparse import Floats

#: How a node is normalised: not at all, by its running statistics, or by those of the batch.
NEVER, RUNNING, BATCH = range(3)
_OPTIONS: Any = {"nogil": True, "cache": True, "error_model": "numpy"}
_ZERO, _ONE = np.float32(0), np.float32(1)
_NODES = 16


def _lambert(depth: int) -> list[tuple[np.float32, ...]]:
    """tanh(x) = x / (1 + x²/(3 + x²/(5 + …))), as two polynomials in x², highest power first."""
    above, below = Polynomial([1]), Polynomial([2 * depth + 1])
    for level in reversed(range(depth)):
        above, below = below, (2 * level + 1) * below + Polynomial([0, 1]) * above
    return [tuple((part.coef[::-1] / below.coef[0]).astype(np.float32)) for part in (above, below)]


# Within 3e-7 of tanh, which is 1 to that precision from the bound on.
_ABOVE, _BELOW = _lambert(13)
_BOUND = 8.0


@njit(inline="always", **_OPTIONS)
def _activate(x: Any, tanh: bool, leak: Any) -> Any:
    if not tanh:
        return where_above(x, 0, x, x * leak)
    x = where_above(x, _BOUND, _BOUND, where_above(-_BOUND, x, -_BOUND, x))
    square, above, below = x * x, spread(0), spread(_BELOW[0])
    for i in range(len(_ABOVE)):
        above, below = above * square + _ABOVE[i], below * square + _BELOW[i + 1]
    return x * above / below


@njit(**_OPTIONS)
def activate(
    sums: Floats,
    mask: Floats,
    biases: Floats,
    leaks: Floats,
    tanh: bool,
    mode: int,
    restraint: float,
    floor: float,
    momentum: float,
    means: Floats,
    variances: Floats,
    outputs: Floats,
    used: Floats,
    first: int,
    last: int,
) -> None:
    """Set `outputs`, and `used` (nodes × 2) to the mean and inverse SD that each node was normalised by.

    The activation is tanh, or else a rectifier with slope `leaks` below zero. `floor` is added to each variance.
    In `BATCH` mode the running `means` and `variances` move towards the batch's, by the share `momentum`.
    A normalised value z ends as z / √(1 + `restraint` z²). With tanh, `outputs` may be `sums` itself.
    """
    width, count = sums.shape[1], mask.sum()
    # Each step waits for the one before, so each is taken for several nodes in a row, which overlap.
    for low in range(first, last, _NODES):
        nodes = range(np.uint64(low), np.uint64(min(low + _NODES, last)))
        for node in nodes:
            start, value = np.int64(node) * width, spread(0)
            for lane in range(0, width, LANES):
                active = _activate(load(sums, start + lane) + biases[node], tanh, leaks[node])
                store(outputs, start + lane, active)
                value += active * load(mask, lane)
            used[node, 0], used[node, 1] = total(value) / count if mode == BATCH else _ZERO, _ONE
        for node in nodes:
            if mode == BATCH:
                value = spread(0)
                for lane in range(0, width, LANES):
                    deviation = (load(outputs, np.int64(node) * width + lane) - used[node, 0]) * load(
                        mask, lane
                    )
                    value += deviation * deviation
                squares = total(value)
                used[node, 1] = _ONE / np.sqrt(squares / count + np.float32(floor))
                means[node] += np.float32(momentum) * (used[node, 0] - means[node])
                variances[node] += np.float32(momentum) * (
                    squares / max(count - _ONE, _ONE) - variances[node]
                )
            elif mode == RUNNING:
                used[node, 0], used[node, 1] = (
                    means[node],
                    _ONE / np.sqrt(variances[node] + np.float32(floor)),
                )
        for node in nodes:
            for lane in range(0, width, LANES):
                place = np.int64(node) * width + lane
                value = (load(outputs, place) - used[node, 0]) * used[node, 1] * load(mask, lane)
                store(outputs, place, value / root(1 + restraint * value * value) if restraint else value)


@njit(**_OPTIONS)
def pass_back(
    sums: Floats,
    mask: Floats,
    biases: Floats,
    leaks: Floats,
    tanh: bool,
    mode: int,
    restraint: float,
    outputs: Floats,
    used: Floats,
    errors: Floats,
    passed: Floats,
    slopes: Floats,
    first: int,
    last: int,
) -> None:
    """From `errors`, the gradient of the outputs, set that of the sums and (2 × nodes) of biases and leaks."""
    width, count = sums.shape[1], mask.sum()
    for node in range(first, last):
        places = range(node * width, (node + 1) * width, LANES)
        level, along, inverse = spread(0), spread(0), used[node, 1]
        if mode == BATCH:
            for i, place in enumerate(places):
                error = load(errors, place) * load(mask, i * LANES)
                level, along = level + error, along + error * load(outputs, place)
            level, along = spread(total(level) / count), spread(total(along) / count)
        for_bias, for_leak = spread(0), spread(0)
        for i, place in enumerate(places):
            output = load(outputs, place)
            error = (load(errors, place) - level - output * along) * inverse * load(mask, i * LANES)
            if restraint:
                left = where_above(
                    1 - restraint * output * output, 1e-7, 1 - restraint * output * output, 1e-7
                )
                error, output = error * left * root(left), output / root(left)
            if tanh:
                active = output * (_ONE / inverse) + used[node, 0]
                error = error * (1 - active * active)
            else:
                x = load(sums, place) + biases[node]
                for_leak += where_above(x, 0, 0, error * x)
                error = where_above(x, 0, error, error * leaks[node])
            for_bias += error
            store(passed, place, error)
        slopes[0, node], slopes[1, node] = total(for_bias), total(for_leak)
