"""Optimiser steps for several models at once, each with its own learning rate and L1 penalty.

Arrays are models × weights. L1 is a proximal step: the weight moves towards zero by the penalty times its
own step size, and stops there.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ADAM_DECAYS = (0.9, 0.999)
_MEAN_RATE, _SQUARE_RATE = (np.float32(1 - decay) for decay in ADAM_DECAYS)
ADADELTA_RATE, ADADELTA_FLOOR = np.float32(0.05), np.float32(1e-7)
# Averages that decay for ever would become denormal numbers, which are slow.
TINY, _ZERO = np.float32(1e-16), np.float32(0)
_OPTIONS: Any = {"nogil": True, "cache": True, "error_model": "numpy"}


@njit(inline="always", **_OPTIONS)
def _adam(weight: Any, slope: Any, mean: Any, square: Any, rate: Any, l1: Any, debias: Any) -> Any:
    mean += _MEAN_RATE * (slope - mean)
    square += _SQUARE_RATE * (slope * slope + TINY - square)
    # The penalty counts as part of the gradient's size, so that no step is longer than the rate.
    size = rate / np.sqrt(square * debias[1] + l1 * l1)
    return _shrink(weight - size * debias[0] * mean, size * l1), mean if abs(mean) > TINY else _ZERO, square


@njit(inline="always", **_OPTIONS)
def _adadelta(weight: Any, slope: Any, moved: Any, square: Any, rate: Any, l1: Any) -> Any:
    square += ADADELTA_RATE * (slope * slope + TINY - square)
    size = np.sqrt((moved + ADADELTA_FLOOR) / (square + l1 * l1 + ADADELTA_FLOOR))
    moved += ADADELTA_RATE * ((size * slope) * (size * slope) + TINY - moved)
    return _shrink(weight - rate * size * slope, rate * size * l1), moved, square


@njit(inline="always", **_OPTIONS)
def _shrink(weight: Any, amount: Any) -> Any:
    return weight - min(max(weight, -amount), amount)


@njit(**_OPTIONS)
def step(
    adam: bool,
    weights: Floats,
    slopes: Floats,
    firsts: Floats,
    seconds: Floats,
    rates: Floats,
    l1: Floats,
    count: int,
    start: int,
    stop: int,
) -> None:
    """Take step number `count` of Adam or Adadelta, whose two averages are `firsts` and `seconds`."""
    debias = np.float32(1 / (1 - ADAM_DECAYS[0] ** count)), np.float32(1 / (1 - ADAM_DECAYS[1] ** count))
    for model in range(len(weights)):
        w, g = weights[model, start:stop], slopes[model, start:stop]
        a, b = firsts[model, start:stop], seconds[model, start:stop]
        rate, penalty = rates[model], l1[model]
        if adam:
            for i in range(len(w)):
                w[i], a[i], b[i] = _adam(w[i], g[i], a[i], b[i], rate, penalty, debias)
        else:
            for i in range(len(w)):
                w[i], a[i], b[i] = _adadelta(w[i], g[i], a[i], b[i], rate, penalty)


@njit(**_OPTIONS)
def step_columns(
    adam: bool,
    weights: Floats,
    slopes: Floats,
    firsts: Floats,
    seconds: Floats,
    rates: Floats,
    l1: Floats,
    count: int,
    columns: NDArray[np.int64],
    visited: NDArray[np.int32],
    start: int,
    stop: int,
) -> None:
    """`step` for `columns` alone, which `slopes` follows.

    A column pays the penalty of all the steps since it was `visited`, so a rare variant's is no lighter.
    """
    debias = np.float32(1 / (1 - ADAM_DECAYS[0] ** count)), np.float32(1 / (1 - ADAM_DECAYS[1] ** count))
    for model in range(len(weights)):
        w, g, a, b, rate = weights[model], slopes[model], firsts[model], seconds[model], rates[model]
        for place in range(np.uint64(start), np.uint64(stop)):
            i = np.uint64(columns[place])
            penalty = l1[model] * np.float32(count - visited[i])
            if adam:
                w[i], a[i], b[i] = _adam(w[i], g[place], a[i], b[i], rate, penalty, debias)
            else:
                w[i], a[i], b[i] = _adadelta(w[i], g[place], a[i], b[i], rate, penalty)
    for i in columns[start:stop]:
        visited[i] = count
