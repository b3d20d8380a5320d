"""The correlation of pairs of variants by counting bits, and pruning on it."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.counting import popcount
from distgen.ops.packed import Packed, last_byte_mask

#: Variants × the low and the high bits of the codes × words.
Planes = NDArray[np.uint64]
Indices = NDArray[np.int64]

_ALL_MISSING, _LOW_BITS = 0x55, np.uint64(0x5555555555555555)
# An r² that equals the limit but for rounding is not above it.
_TIE = 1 + 1e-13


def bit_planes(block: Packed, n_samples: int) -> Planes:
    """Each variant's low and high bits apart, in one order of the samples, padded with missing calls."""
    width, mask = block.shape[1], last_byte_mask(n_samples)
    padded = np.full((len(block), width + -width % 16), _ALL_MISSING, np.uint8)
    padded[:, :width] = block
    padded[:, width - 1] = block[:, -1] & mask | _ALL_MISSING & ~mask
    planes = padded.view(np.uint64).reshape(len(block), 2, -1)
    # The first half's high bits trade places with the second half's low bits.
    traded = (planes[:, 0] >> 1 ^ planes[:, 1]) & _LOW_BITS
    planes[:, 0] ^= traded << 1
    planes[:, 1] ^= traded
    return planes


@njit(nogil=True, cache=True)
def prune_windows(
    planes: Planes,
    first: int,
    windows: Indices,
    minor: NDArray[np.float64],
    limit: float,
    kept: NDArray[np.bool_],
    partners: Indices,
) -> None:
    """In each window (start, stop), drop the rarer of any two kept variants whose r² is above `limit`.

    Variants take turns, each up to its next such partner, which is the order in which PLINK 1.9 drops them.

    Args:
        planes: Of the variants from `first` on.
        minor: Each variant's minor allele frequency. Of two that are equal the later goes.
        partners: For each variant, the first that it has not been compared with. Updated, as is `kept`.
    """
    for window in range(len(windows)):
        start, stop, unsettled = windows[window, 0], windows[window, 1], True
        while unsettled:
            unsettled = False
            for i in range(start, stop):
                while kept[i] and partners[i] < stop:
                    k = partners[i]
                    partners[i] += 1
                    if kept[k] and _exceeds(planes[i - first], planes[k - first], limit):
                        kept[i if minor[i] * _TIE < minor[k] else k] = False
                        unsettled = True
                        break


@njit(nogil=True, cache=True)
def _exceeds(one: Planes, other: Planes, limit: float) -> bool:
    """Whether r² is above `limit` among the people called at both. Calls count as −1, 0 and 1."""
    n = squares_i = squares_k = ups_i = ups_k = both = opposite = np.int64(0)
    for w in range(one.shape[1]):
        low_i, high_i, low_k, high_k = one[0, w], one[1, w], other[0, w], other[1, w]
        called = (high_i | ~low_i) & (high_k | ~low_k)
        hom_i, hom_k = called & ~(low_i ^ high_i), called & ~(low_k ^ high_k)
        n += np.int64(popcount(called))
        squares_i += np.int64(popcount(hom_i))
        squares_k += np.int64(popcount(hom_k))
        ups_i += np.int64(popcount(hom_i & high_i))
        ups_k += np.int64(popcount(hom_k & high_k))
        both += np.int64(popcount(hom_i & hom_k))
        opposite += np.int64(popcount(hom_i & hom_k & (high_i ^ high_k)))
    sum_i, sum_k = 2 * ups_i - squares_i, 2 * ups_k - squares_k
    covariance = float(n * (both - 2 * opposite) - sum_i * sum_k)
    return covariance**2 > limit * _TIE * float(n * squares_i - sum_i**2) * float(n * squares_k - sum_k**2)
