"""Turn 2-bit codes into numbers.

Every function takes `levels`, a table with one row per variant and one value per code. `rows` picks
variants from the block, and `levels[j]` belongs to `block[rows[j]]`. `start` is a multiple of four.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.packed import Packed

Indices = NDArray[np.int64]


@njit(nogil=True, cache=True)
def expand_int8(
    block: Packed,
    rows: Indices,
    levels: NDArray[np.int8],
    start: int,
    out: NDArray[np.int8],
    weights: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None:
    """Fill `out` (variants × samples, padded to whole bytes) and add `weights @ out` to `sums`."""
    words = out.view(np.uint32)
    table = levels.view(np.uint8)
    ones = np.uint32(0x01010101)
    for j in range(len(rows)):
        # Four samples at once, one to each byte of a word: the level is a polynomial in the two bits.
        base = np.uint32(table[j, 0] * ones)
        low_step = np.uint32(table[j, 0] ^ table[j, 1])
        high_step = np.uint32(table[j, 0] ^ table[j, 2])
        both_step = np.uint32(low_step ^ table[j, 2] ^ table[j, 3])
        source, target = block[rows[j], start // 4 :], words[j]
        for i in range(len(target)):
            byte = np.uint32(source[i])
            spread = np.uint32(byte | byte << 6 | byte << 12 | byte << 18)
            low, high = np.uint32(spread & ones), np.uint32(spread >> 1 & ones)
            target[i] = base ^ low * low_step ^ high * high_step ^ (low & high) * both_step
        weight, values = weights[j], out[j]
        for i in range(len(values)):
            sums[i] += weight * values[i]


@njit(nogil=True, cache=True, inline="always")
def _level(code: int, level0: float, level1: float, level2: float, level3: float) -> float:
    # Selects rather than an indexed load, which would not vectorise.
    return (level3 if code & 1 else level2) if code & 2 else (level1 if code & 1 else level0)


@njit(nogil=True, cache=True)
def expand_float32(
    block: Packed, rows: Indices, levels: NDArray[np.float32], start: int, out: NDArray[np.float32]
) -> None:
    """Fill `out` (variants × samples, padded to whole bytes)."""
    for j in range(len(rows)):
        level0, level1, level2, level3 = levels[j, 0], levels[j, 1], levels[j, 2], levels[j, 3]
        source, target = block[rows[j], start // 4 :], out[j]
        for i in range(len(target) // 4):
            for slot in range(4):
                target[4 * i + slot] = _level(source[i] >> 2 * slot, level0, level1, level2, level3)


@njit(nogil=True, cache=True)
def expand_samples(
    block: Packed, rows: Indices, levels: NDArray[np.float64], samples: Indices
) -> NDArray[np.float64]:
    """The levels (variants × samples) of a few scattered samples."""
    out = np.empty((len(rows), len(samples)))
    for j in range(len(rows)):
        source = block[rows[j]]
        for i in range(len(samples)):
            out[j, i] = levels[j, source[samples[i] >> 2] >> 2 * (samples[i] & 3) & 3]
    return out


@njit(nogil=True, cache=True)
def _add_levels(block: Packed, levels: NDArray[np.float64], planes: NDArray[np.float64]) -> None:
    for j in range(len(block)):
        level0, level1, level2, level3 = levels[j, 0], levels[j, 1], levels[j, 2], levels[j, 3]
        source = block[j]
        for slot in range(4):
            plane, shift = planes[slot], 2 * slot
            for i in range(len(source)):
                plane[i] += _level(source[i] >> shift, level0, level1, level2, level3)


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _weigh_levels(
    block: Packed, levels: NDArray[np.float64], planes: NDArray[np.float64], out: NDArray[np.float64]
) -> None:
    for j in range(len(block)):
        level0, level1, level2, level3 = levels[j, 0], levels[j, 1], levels[j, 2], levels[j, 3]
        source, total = block[j], 0.0
        for slot in range(4):
            plane, shift = planes[slot], 2 * slot
            for i in range(len(source)):
                total += plane[i] * _level(source[i] >> shift, level0, level1, level2, level3)
        out[j] = total


def sum_by_sample(block: Packed, levels: NDArray[np.float64], n_samples: int) -> NDArray[np.float64]:
    """Each sample's levels, summed over all the block's variants."""
    planes = np.zeros((4, block.shape[1]))  # one for each position within a byte
    _add_levels(block, np.ascontiguousarray(levels), planes)
    return planes.T.ravel()[:n_samples]


def sum_by_variant(
    block: Packed, levels: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each variant's levels, summed over the samples with the given weights."""
    padded = np.zeros(4 * block.shape[1])
    padded[: len(weights)] = weights
    out = np.empty(len(block))
    _weigh_levels(block, np.ascontiguousarray(levels), padded.reshape(-1, 4).T.copy(), out)
    return out
