"""Sums of genetic effects, straight from 2-bit genotypes."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.packed import Packed


@njit(nogil=True, cache=True)
def add_products(
    block: Packed,
    rows: NDArray[np.int64],
    values: NDArray[np.float64],
    targets: NDArray[np.int64],
    start: int,
    stop: int,
    totals: NDArray[np.float64],
) -> None:
    """Add terms that each depend on two variants, for the samples in bytes `start` to `stop`.

    Term t is the product over k = 0, 1 of `values[t, k, code]`, with the code of the variant in row
    `rows[t, k]` of `block`. For sample i it is added to `totals[targets[t], i % 4, i // 4]`, a layout
    in which the inner loop vectorises.
    """
    for term in range(len(rows)):
        first, second = block[rows[term, 0], start:stop], block[rows[term, 1], start:stop]
        a0, a1, a2, a3 = values[term, 0]
        b0, b1, b2, b3 = values[term, 1]
        for place in range(4):
            total = totals[targets[term], place, start:stop]
            low, high = 1 << (2 * place), 2 << (2 * place)
            for byte in range(len(total)):
                x, y = first[byte], second[byte]
                a = (a3 if x & low else a2) if x & high else (a1 if x & low else a0)
                b = (b3 if y & low else b2) if y & high else (b1 if y & low else b0)
                total[byte] += a * b
