"""Products of 2-bit calls with real vectors, in both directions, as exact sums of int8 products.

Each code of a row of calls stands for a whole number from 0 to 255, its level. The vectors are rounded to
two or three signed digits of base 256, with a scale for every `DEPTH` entries. Nothing else is rounded.
The calls are held as `words[row // 16, sample // 16, row % 16]`, which both directions read in long runs.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops import vnni
from distgen.ops.lanes import aligned
from distgen.ops.packed import Packed
from distgen.ops.vnni import DEPTH, PANEL

Array = NDArray[np.float64]
Words = NDArray[np.uint32]
Levels = NDArray[np.uint8]


class Digits(NamedTuple):
    """Rounded vectors: `digits` is runs × vectors × digits × `DEPTH`, and `scales` is runs × vectors.

    `totals` holds the weighted sum of each vector as it was rounded, with which a product is centred exactly.
    """

    digits: NDArray[np.int8]
    scales: Array
    totals: Array


def empty_words(n_rows: int, n_samples: int) -> Words:
    """Room for whole panels of rows and of samples. What the padding holds is multiplied by zero."""
    return aligned(4 * -(-n_rows // PANEL), 4 * -(-n_samples // PANEL), 16, dtype=np.uint32)


@njit(nogil=True, cache=True)
def arrange(block: Packed, rows: NDArray[np.int64], places: NDArray[np.int64], words: Words) -> None:
    """Copy `block[rows]` to the rows `places` of `words`."""
    whole = block.shape[1] // 4
    for first in range(0, whole, 256):  # so that the lines being filled stay in the first cache
        count = min(256, whole - first)
        for j in range(len(rows)):
            source = block[rows[j], 4 * first : 4 * (first + count)].view(np.uint32)
            target, lane = words[places[j] >> 4, first:], np.uint64(places[j] & 15)
            for i in range(count):
                target[i, lane] = source[i]
    for j in range(len(rows) if block.shape[1] % 4 else 0):
        word = 0
        for byte in range(block.shape[1] % 4):
            word |= block[rows[j], 4 * whole + byte] << 8 * byte
        words[places[j] >> 4, whole, places[j] & 15] = word


def to_digits(vectors: Array, weights: Array, n_digits: int, *, of_samples: bool, skipped: int = 0) -> Digits:
    """Round the columns of `vectors`, as if `skipped` rows of zeros came first."""
    n_runs, width = -(-(skipped + len(vectors)) // DEPTH), vectors.shape[1]
    rounded = Digits(
        np.zeros((n_runs, width, n_digits, DEPTH), np.int8), np.empty((n_runs, width)), np.zeros(width)
    )
    places = np.arange(DEPTH)
    if of_samples:  # a step takes one slot from each of a word's bytes
        places = places.reshape(-1, 4, 4).transpose(0, 2, 1).ravel()
    _round(np.ascontiguousarray(vectors, np.float64), weights, skipped, places, *rounded)
    return rounded


def sum_over_samples(words: Words, levels: Levels, vectors: Digits, panels: range) -> Array:
    """Levels @ vectors (rows × vectors), over the samples of `panels`."""
    out = np.zeros((len(words) // 4, vectors.scales.shape[1], PANEL))
    _multiply(words, levels, vectors.digits, vectors.scales, panels.start, panels.stop, True, _steps(), out)
    return out.transpose(0, 2, 1).reshape(-1, out.shape[1])


def sum_over_rows(parts: list[tuple[Words, Levels, Digits]], panels: range) -> Array:
    """Σ levels' @ vectors (samples × vectors), for the samples of `panels`."""
    width, steps = parts[0][2].scales.shape[1], _steps()
    out = np.zeros((len(panels), width, PANEL))
    for words, levels, vectors in parts:
        _multiply(words, levels, vectors.digits, vectors.scales, panels.start, panels.stop, False, steps, out)
    return out.reshape(-1, width, 4, 16).transpose(0, 3, 2, 1).reshape(-1, width)


def _steps() -> NDArray[np.uint8]:
    return aligned(DEPTH * PANEL // 4).view(np.uint8)


@njit(nogil=True, cache=True)
def _round(
    vectors: Array,
    weights: Array,
    skipped: int,
    places: NDArray[np.int64],
    digits: NDArray[np.int8],
    scales: Array,
    totals: Array,
) -> None:
    n_digits = digits.shape[2]
    for run in range(len(digits)):
        first, last = max(0, run * DEPTH - skipped), min(len(vectors), (run + 1) * DEPTH - skipped)
        for column in range(vectors.shape[1]):
            largest, total = 1e-290, 0.0
            for i in range(first, last):
                largest = max(largest, abs(vectors[i, column]))
            scales[run, column] = scale = largest / (127 << 8 * (n_digits - 1))
            inverse, target = 1 / scale, digits[run, column]
            for i in range(first, last):
                rounded = np.rint(vectors[i, column] * inverse)
                total += weights[i] * rounded
                whole, place = np.int64(rounded), places[(i + skipped) & (DEPTH - 1)]
                for digit in range(n_digits):
                    target[digit, place] = np.int8(whole)
                    whole = (whole + 128) >> 8
            totals[column] += scale * total


@njit(nogil=True, cache=True)
def _multiply(
    words: Words,
    levels: Levels,
    digits: NDArray[np.int8],
    scales: Array,
    first: int,
    last: int,
    over_samples: bool,
    steps: NDArray[np.uint8],
    out: Array,
) -> None:
    stride, width = 16 * words.shape[1], scales.shape[1]
    for run in range(len(digits)):
        run_digits, run_scales = digits[run], scales[run]
        for panel in range(len(out)):
            if over_samples:
                start = first + run * (DEPTH // PANEL)
                n_units = min(DEPTH // PANEL, last - start)
                count = 16 * n_units
                ahead = 4 * stride if panel + 1 < len(out) else DEPTH - 4 * panel * stride
                for part in range(4):
                    group = 4 * panel + part
                    for i in range(n_units):
                        unit = group * stride + 64 * (start + i)
                        vnni.prefetch(words, unit + ahead)
                        vnni.expand_by_variant(words, unit, levels, 64 * group, steps, 4096 * i + 64 * part)
            else:
                start = run * (DEPTH // 16)
                n_units = min(DEPTH // 16, len(words) - start)
                count = 4 * n_units
                for i in range(n_units):
                    unit = (start + i) * stride + 64 * (first + panel)
                    vnni.prefetch(words, unit + 128)
                    vnni.expand_by_sample(words, unit, levels, 64 * (start + i), steps, 1024 * i)
            vector = 0
            while vector < width:
                to, left = PANEL * (panel * width + vector), width - vector
                if digits.shape[2] == 2 and left >= 3:
                    vnni.three_of_two_digits(steps, count, run_digits, run_scales, vector, out, to)
                    vector += 3
                elif digits.shape[2] == 2:
                    vnni.one_of_two_digits(steps, count, run_digits, run_scales, vector, out, to)
                    vector += 1
                elif left >= 2:
                    vnni.two_of_three_digits(steps, count, run_digits, run_scales, vector, out, to)
                    vector += 2
                else:
                    vnni.one_of_three_digits(steps, count, run_digits, run_scales, vector, out, to)
                    vector += 1
