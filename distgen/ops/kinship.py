"""KING-robust kinship (Manichaikul et al. 2010), by counting bits.

A person's calls are two planes of bits: whether each is homozygous, and its code's high bit. Variants are dealt
in turn to chunks of 4,096, so that every chunk is an even sample of the genome.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.counting import popcount
from distgen.ops.packed import Packed

#: People × chunks × the two planes × `WORDS`. All zeros are missing calls.
Planes = NDArray[np.uint64]
WORDS = 64
# A pair is given up once the chunks so far put it this many standard errors below the threshold.
_SURE = 5.5


@njit(nogil=True, cache=True)
def fill_planes(block: Packed, word: int, planes: Planes) -> None:
    """Set one word of each chunk from a block of at most 64 variants a chunk."""
    n_samples, n_chunks = planes.shape[:2]
    homozygous, high = np.empty((4, block.shape[1]), np.uint64), np.empty((4, block.shape[1]), np.uint64)
    for chunk in range(n_chunks):
        homozygous[:], high[:] = 0, 0
        for variant in range(chunk, len(block), n_chunks):
            row, bit = block[variant], np.uint64(variant // n_chunks)
            for slot in range(4):
                for i in range(len(row)):
                    code = row[i] >> 2 * slot
                    homozygous[slot, i] |= np.uint64(~(code ^ code >> 1) & 1) << bit
                    high[slot, i] |= np.uint64(code >> 1 & 1) << bit
        for i in range(n_samples):
            planes[i, chunk, 0, word], planes[i, chunk, 1, word] = (
                homozygous[i & 3, i >> 2],
                high[i & 3, i >> 2],
            )


@njit(nogil=True, cache=True)
def kinship_tile(left: Planes, right: Planes, threshold: float, out: NDArray[np.float64]) -> None:
    """Fill `out` with each pair's kinship, or -inf where it is undefined or surely below `threshold`.

    Over the variants called in both, kinship is ½ − Σ(g − h)² / 4H, with H the heterozygous calls of whoever has
    fewer. It exceeds the threshold if Σ(g − h)² − cH, a sum over variants, is negative for c = 2 − 4·threshold.
    """
    c = 2 - 4 * threshold
    for i in range(len(left)):
        for k in range(len(right)):
            opposite = only_left = only_right = both = np.int64(0)
            out[i, k] = -np.inf
            for chunk in range(left.shape[1]):
                for w in range(WORDS):
                    hom_i, high_i = left[i, chunk, 0, w], left[i, chunk, 1, w]
                    hom_k, high_k = right[k, chunk, 0, w], right[k, chunk, 1, w]
                    het_i, het_k = high_i & ~hom_i, high_k & ~hom_k
                    opposite += np.int64(popcount(hom_i & hom_k & (high_i ^ high_k)))
                    only_left += np.int64(popcount(het_i & hom_k))
                    only_right += np.int64(popcount(hom_i & het_k))
                    both += np.int64(popcount(het_i & het_k))
                fewer, more = min(only_left, only_right), max(only_left, only_right)
                distance = 4 * opposite + fewer + more
                excess = distance - c * (fewer + both)
                squares = 16 * opposite + more + (1 - c) ** 2 * fewer + c**2 * both
                if excess > 0 and excess**2 > _SURE**2 * squares:
                    break
                if chunk == left.shape[1] - 1 and fewer + both:
                    out[i, k] = 0.5 - distance / (4 * (fewer + both))
