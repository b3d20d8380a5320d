"""From calls of one byte each, and from dosages, to 2-bit blocks.

A byte's two low bits are the count of the ALT allele, or 3 if the call is missing. The rest says how it came about.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.packed import Packed, packed_width

Calls = NDArray[np.int8]
Dosages = NDArray[np.float32]

#: As pgenlib writes a missing call.
NO_CALL = -9
#: Added to a haploid call's count, which is 0 or 2.
HAPLOID = 4
HALF_MISSING, UNCERTAIN = 7, 11
#: What ends a haploid call in a BCF.
NO_SECOND_ALLELE = -(2**31) + 1
# PLINK 2 rounds dosages to this many steps an allele. Doing so too gives its calls, whatever the format.
_STEPS = 1 << 14


def pack_calls(calls: Calls) -> tuple[Packed, NDArray[np.int64]]:
    """The block, and how many calls were haploid, half-missing and uncertain."""
    block, tallies = np.empty((len(calls), packed_width(calls.shape[1])), np.uint8), np.zeros(3, np.int64)
    _pack_calls(np.ascontiguousarray(calls), np.zeros(4 * block.shape[1], np.uint8), block, tallies)
    return block, tallies


@njit(nogil=True, cache=True)
def _pack_calls(calls: Calls, codes: NDArray[np.uint8], out: Packed, tallies: NDArray[np.int64]) -> None:
    quads = codes.view(np.uint32)
    for i in range(len(calls)):
        row, target, unusual = calls[i], out[i], np.uint8(0)
        for j in range(len(row)):
            call = np.uint8(row[j])
            # 0, 1, 2 and 3 become 3, 2, 0 and 1.
            codes[j] = np.uint8((call ^ ((call >> 1) & 1) ^ 3) & 3)
            unusual = np.uint8(unusual | np.uint8(np.uint8(call - HAPLOID) < 8))
        for j in range(len(quads)):
            quad = quads[j]
            target[j] = (quad | quad >> 6 | quad >> 12 | quad >> 18) & 0xFF
        for j in range(len(row) if unusual else 0):
            tallies[0] += (row[j] == HAPLOID) | (row[j] == HAPLOID + 2)
            tallies[1] += row[j] == HALF_MISSING
            tallies[2] += row[j] == UNCERTAIN


@njit(nogil=True, cache=True)
def call_dosages(dosages: Dosages, chosen: NDArray[np.bool_], threshold: float, calls: Calls) -> None:
    """In the `chosen` rows, make each call anew from its dosage, unless that is negative or NaN.

    The dosage of a call that is marked haploid runs from 0 to 1.
    """
    limit, half, one = np.int32(threshold * _STEPS), np.float32(0.5), np.float32(1)
    for i in range(len(calls)):
        row, values = calls[i], dosages[i]
        for j in range(len(row) if chosen[i] else 0):
            haploid = (row[j] == HAPLOID) | (row[j] == HAPLOID + 2)
            dosage = values[j] + values[j] if haploid & (values[j] <= one) else values[j]
            steps = np.int32((dosage if dosage >= 0 else half) * np.float32(_STEPS) + half)
            nearest = np.int32(np.int32(steps >= _STEPS // 2) + np.int32(steps >= 3 * _STEPS // 2))
            distance = np.int32(abs(np.int32(steps - nearest * _STEPS)))
            sure = (distance <= limit) & ((nearest != 1) | (not haploid))
            call = nearest + HAPLOID * haploid if sure else UNCERTAIN
            row[j] = call if dosage >= 0 else row[j]


@njit(nogil=True, cache=True)
def dosage_r2(dosages: Dosages, calls: Calls, out: NDArray[np.float64]) -> None:
    """MaCH's r² of each row: the variance of its dosages over that of calls in Hardy-Weinberg proportions.

    A row of whole numbers has nothing uncertain, and gets 1.
    """
    for i in range(len(dosages)):
        count = total = squares = spread = 0.0
        whole = True
        for j in range(dosages.shape[1]):
            dosage = np.float64(dosages[i, j])
            if not dosage >= 0 and calls[i, j] & 3 != 3:  # PLINK 2 writes no dosage beside a certain call.
                dosage = np.float64(calls[i, j] & 3)
            if dosage >= 0:
                haploid = (calls[i, j] == HAPLOID) | (calls[i, j] == HAPLOID + 2)
                dosage = 2 * dosage if haploid & (dosage <= 1) else dosage
                count, total, squares = count + 1, total + dosage, squares + dosage * dosage
                spread += 1 + haploid
                whole &= (dosage == 0) | (dosage == 1) | (dosage == 2)
        expected = spread * total / count * (1 - total / count / 2) if count else 0.0
        out[i] = 1.0 if whole or expected <= 0 else (squares - total * total / count) / expected


@njit(nogil=True, cache=True)
def call_alleles(alleles: NDArray[np.int32], n_alleles: int, out: Calls) -> bool:
    """Count allele 1 in BCF's GT, which holds two values a sample. False if an allele does not exist.

    Each is twice one more than the allele, with the phase in its low bit. Below 2 it is missing.
    """
    highest = np.int32(0)
    for j in range(len(out)):
        one, other = alleles[2 * j], alleles[2 * j + 1]
        highest, haploid = max(highest, one, other), other == NO_SECOND_ALLELE
        call = HAPLOID + 2 * (one >> 1 == 2) if haploid else (one >> 1 == 2) + (other >> 1 == 2)
        lost = NO_CALL if (one < 2) & (other < 2) else HALF_MISSING
        out[j] = lost if (one < 2) | ((other < 2) & (not haploid)) else call
    return int(highest) >> 1 <= n_alleles
