"""Counting the calls of 2-bit blocks."""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import intrinsic
from numpy.typing import NDArray

from distgen.ops.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT, Packed, last_byte_mask

_LOW_BITS = np.uint64(0x5555555555555555)


def count_codes(block: Packed, n_samples: int) -> NDArray[np.int64]:
    """How many samples hold each code (variants × 4)."""
    counts = np.zeros((len(block), 4), np.int64)
    if n_samples:
        _count_codes(block, n_samples, last_byte_mask(n_samples), counts)
    return counts


def count_called(block: Packed, n_samples: int) -> NDArray[np.int64]:
    """How many variants each sample has a call for."""
    missing = np.zeros((4, block.shape[1]), np.int64)
    for start in range(0, len(block), 255):  # As many as a byte can count.
        partial = np.zeros(missing.shape, np.uint8)
        _count_missing(block[start : start + 255], partial)
        missing += partial
    return len(block) - missing.T.ravel()[:n_samples]


def popcount_instruction(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


popcount: Any = intrinsic(popcount_instruction)


@njit(nogil=True, cache=True)
def _count_codes(block: Packed, n_samples: int, last_mask: int, counts: NDArray[np.int64]) -> None:
    width = block.shape[1]
    words = np.empty((width + 7) // 8, np.uint64)
    words[-1] = 0
    word_bytes = words.view(np.uint8)
    for i in range(len(block)):
        # Rows start at any byte, so they pass through an aligned buffer.
        row = block[i]
        for j in range(width):
            word_bytes[j] = row[j]
        word_bytes[width - 1] &= last_mask
        low = high = both = np.int64(0)
        for j in range(len(words)):
            low_bits, high_bits = words[j] & _LOW_BITS, (words[j] >> np.uint64(1)) & _LOW_BITS
            low += np.int64(popcount(low_bits))
            high += np.int64(popcount(high_bits))
            both += np.int64(popcount(low_bits & high_bits))
        counts[i, TWO_ALT] = n_samples - low - high + both
        counts[i, MISSING] = low - both
        counts[i, ONE_ALT] = high - both
        counts[i, NO_ALT] = both


@njit(nogil=True, cache=True)
def _count_missing(block: Packed, missing: NDArray[np.uint8]) -> None:
    for i in range(len(block)):
        row = block[i]
        for k in range(4):
            total, mask, code = missing[k], np.uint8(3 << 2 * k), np.uint8(MISSING << 2 * k)
            for j in range(len(row)):
                total[j] += np.uint8(row[j] & mask) == code
