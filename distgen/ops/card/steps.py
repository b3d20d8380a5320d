"""`distgen.ops.steps` on the card. The rates and the count of steps are there too, so that a step can be replayed."""

import math

import triton
import triton.language as tl
from torch import Tensor

from distgen.ops import steps
from distgen.ops.card.compiling import kernel

_MEAN_RATE, _SQUARE_RATE = (tl.constexpr(1 - decay) for decay in steps.ADAM_DECAYS)
_MEAN_LOG, _SQUARE_LOG = (tl.constexpr(math.log(decay)) for decay in steps.ADAM_DECAYS)
_ADADELTA_RATE = tl.constexpr(float(steps.ADADELTA_RATE))
_ADADELTA_FLOOR = tl.constexpr(float(steps.ADADELTA_FLOOR))
_TINY = tl.constexpr(float(steps.TINY))


def step(
    adam: bool,
    weights: Tensor,
    slopes: Tensor,
    firsts: Tensor,
    seconds: Tensor,
    settings: Tensor,
    count: Tensor,
) -> None:
    """Take step number `count`. `settings` has each model's rate, and below that its penalty."""
    grid = triton.cdiv(weights.shape[1], 1024), len(weights)
    _step[grid](weights, slopes, firsts, seconds, settings, count, *weights.shape, adam, 1024)


def step_columns(
    adam: bool,
    weights: Tensor,
    slopes: Tensor,
    firsts: Tensor,
    seconds: Tensor,
    settings: Tensor,
    count: Tensor,
    columns: Tensor,
    visited: Tensor,
) -> None:
    """`step` for `columns` alone, which `slopes` follows. A column of −1 is none."""
    arrays = weights, slopes, firsts, seconds, settings, count, columns, visited
    _step_columns[triton.cdiv(len(columns), 128),](*arrays, *weights.shape, len(columns), adam, 128)


@triton.jit
def _debias(x: tl.tensor) -> tl.tensor:
    """1 / (1 − exp x). Near 0 the difference would lose its digits, so its series is taken."""
    series = -x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))))
    return 1 / tl.where(x > -0.1, series, 1 - tl.exp(x))


@triton.jit
def _update(
    weights: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    inside: tl.tensor,
    slope: tl.tensor,
    rate: tl.tensor,
    l1: tl.tensor,
    count: tl.tensor,
    adam: tl.constexpr,
) -> None:
    weight, first, square = (
        tl.load(weights, inside, 0.0),
        tl.load(firsts, inside, 0.0),
        tl.load(seconds, inside, 0.0),
    )
    if adam:
        first += (slope - first) * _MEAN_RATE
        square += (slope * slope + _TINY - square) * _SQUARE_RATE
        size = tl.rsqrt(square * _debias(count.to(tl.float32) * _SQUARE_LOG) + l1 * l1) * rate
        weight -= size * first * _debias(count.to(tl.float32) * _MEAN_LOG)
        first = tl.where(tl.abs(first) > _TINY, first, 0.0)
    else:
        square += (slope * slope + _TINY - square) * _ADADELTA_RATE
        size = tl.sqrt((first + _ADADELTA_FLOOR) / (square + l1 * l1 + _ADADELTA_FLOOR))
        first += ((size * slope) * (size * slope) + _TINY - first) * _ADADELTA_RATE
        size *= rate
        weight -= size * slope
    tl.store(weights, weight - tl.minimum(tl.maximum(weight, -size * l1), size * l1), inside)
    tl.store(firsts, first, inside)
    tl.store(seconds, square, inside)


@kernel
def _step(
    weights: tl.tensor,
    slopes: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    settings: tl.tensor,
    count: tl.tensor,
    n_models: int,
    size: int,
    adam: tl.constexpr,
    block: tl.constexpr,
) -> None:
    column, model = tl.program_id(0) * block + tl.arange(0, block), tl.program_id(1)
    i, inside = model.to(tl.int64) * size + column, column < size
    rate, l1 = tl.load(settings + model), tl.load(settings + n_models + model)
    slope = tl.load(slopes + i, inside, 0.0)
    _update(weights + i, firsts + i, seconds + i, inside, slope, rate, l1, tl.load(count), adam)


@kernel
def _step_columns(
    weights: tl.tensor,
    slopes: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    settings: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    visited: tl.tensor,
    n_models: int,
    size: int,
    n_columns: int,
    adam: tl.constexpr,
    block: tl.constexpr,
) -> None:
    place = tl.program_id(0) * block + tl.arange(0, block)
    column, now = tl.load(columns + place, place < n_columns, -1), tl.load(count)
    inside = column >= 0
    owed = (now - tl.load(visited + column, inside, 0)).to(tl.float32)
    i, j = column, place.to(tl.int64)
    for model in range(n_models):
        rate, l1 = tl.load(settings + model), tl.load(settings + n_models + model) * owed
        _update(
            weights + i,
            firsts + i,
            seconds + i,
            inside,
            tl.load(slopes + j, inside, 0.0),
            rate,
            l1,
            now,
            adam,
        )
        i, j = i + size, j + n_columns
    tl.debug_barrier()
    tl.store(visited + column, now, inside)
