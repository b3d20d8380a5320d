"""Counting the calls that pairs of samples share, from one bit for each missing call."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.counting import popcount
from distgen.ops.packed import MISSING, Packed, packed_width
from distgen.ops.tiles import Tile

Bits = NDArray[np.uint64]


def missing_bits(block: Packed, start: int, n_samples: int) -> Bits:
    """For the samples from `start`, a multiple of four: one word for every 64 variants (words × samples)."""
    planes = np.zeros((-(-len(block) // 64), 4, packed_width(n_samples)), np.uint64)
    _mark_missing(block, start // 4, planes)
    return np.ascontiguousarray(planes.transpose(0, 2, 1).reshape(len(planes), -1)[:, :n_samples])


@njit(nogil=True, cache=True)
def _mark_missing(block: Packed, first_byte: int, planes: Bits) -> None:
    for j in range(len(block)):
        source, bit = block[j, first_byte:], np.uint64(1) << np.uint64(j % 64)
        for slot in range(4):
            words, shift = planes[j // 64, slot], 2 * slot
            for i in range(len(words)):
                words[i] |= bit if source[i] >> shift & 3 == MISSING else np.uint64(0)


@njit(nogil=True, cache=True)
def add_called_in_both(
    tile: Tile, rows: Bits, columns: Bits, row_calls: NDArray[np.int64], column_gaps: NDArray[np.int64]
) -> None:
    """Add the row's calls, less the column's missing calls, plus the calls that both miss."""
    both = np.empty(tile.shape[1], np.int64)
    for i in range(len(tile)):
        for k in range(len(both)):
            both[k] = row_calls[i] - column_gaps[k]
        for word in range(len(rows)):
            own, others = rows[word, i], columns[word]
            if own:  # most words are empty, so the cost follows the missing calls
                for k in range(len(both)):
                    both[k] += np.int64(popcount(own & others[k]))
        target = tile[i]
        for k in range(len(both)):
            target[k] += np.float32(both[k])
