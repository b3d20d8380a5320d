"""The exact test of Hardy-Weinberg equilibrium (Wigginton et al. 2005)."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.packed import NO_ALT, ONE_ALT, TWO_ALT

_TINY, _NEGLIGIBLE = 1e-290, 1e-12
# Two tables that are equally likely must not be told apart by rounding.
_TIE = 1 + 1e-9


@njit(nogil=True, cache=True, error_model="numpy")
def hardy_weinberg(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each row of counts of the four codes, the chance of a count of heterozygotes that is no likelier.

    Chances are relative to that of the expected count, and follow each from its neighbour's. Only those that
    matter are visited, which are some √n. The result is NaN without a call, and 0 below 1e-290.
    """
    p = np.empty(len(counts))
    for row in range(len(counts)):
        observed = counts[row, ONE_ALT]
        n = counts[row, TWO_ALT] + observed + counts[row, NO_ALT]
        minor = 2 * min(counts[row, TWO_ALT], counts[row, NO_ALT]) + observed
        if n == 0:
            p[row] = np.nan
            continue
        centre = minor * (2 * n - minor) // (2 * n)
        centre += (minor - centre) & 1
        hets, bar, step = centre, 1.0, 2 if observed > centre else -2
        while hets != observed and bar > _TINY:
            bar *= _ratio(hets, step, minor, n)
            hets += step
        if bar <= _TINY:
            p[row] = 0.0
            continue
        bar *= _TIE
        total, tail = 1.0, 1.0 if bar >= 1 else 0.0
        for step in (-2, 2):
            hets, chance = centre, 1.0
            while chance > _NEGLIGIBLE * bar:  # past either end the ratio is 0
                chance *= _ratio(hets, step, minor, n)
                hets += step
                total += chance
                tail += chance if chance <= bar else 0.0
        p[row] = tail / total
    return p


@njit(nogil=True, cache=True, error_model="numpy", inline="always")
def _ratio(hets: int, step: int, minor: int, n: int) -> float:
    """The chance of `hets + step` heterozygotes over that of `hets`."""
    rare = 0.5 * (minor - hets)
    common = n - hets - rare
    if step > 0:
        return 4.0 * rare * common / ((hets + 1.0) * (hets + 2.0))
    return hets * (hets - 1.0) / (4.0 * (rare + 1.0) * (common + 1.0))
