"""From calls as pairs of allele numbers, as VCF Zarr holds them, to 2-bit blocks."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT, Packed, packed_width

# What stands in for the second allele of a haploid call.
_NO_ALLELE = -2


def pack_alleles(calls: NDArray[np.integer], out: Packed, first_sample: int = 0) -> None:
    """Put `calls` (variants × samples × ploidy 1 or 2) into zeroed `out`, from `first_sample` on.

    Allele 1 is counted. A haploid call counts as homozygous, and a half-missing one as missing.
    """
    if calls.dtype != np.int8:
        calls = np.minimum(calls, 2)
    if calls.shape[2] == 1:
        calls = calls.repeat(2, axis=2)
    start, slot = divmod(first_sample, 4)
    codes = np.zeros(4 * packed_width(slot + calls.shape[1]), np.uint8)
    rows = np.ascontiguousarray(calls, np.int8).reshape(len(calls), -1)
    rows.flags.writeable = False  # As decoded chunks are, so that one signature is compiled.
    _pack_alleles(rows, codes, slot, out, start)


@njit(nogil=True, cache=True)
def _pack_alleles(
    calls: NDArray[np.int8], codes: NDArray[np.uint8], slot: int, out: Packed, start: int
) -> None:
    filled, quads = codes[slot:], codes.view(np.uint32)
    for i in range(len(calls)):
        row, target = calls[i], out[i, start:]
        for j in range(len(row) // 2):
            one, other = row[2 * j], row[2 * j + 1]
            other = one if other == _NO_ALLELE else other
            code = ONE_ALT if (one == 1) != (other == 1) else TWO_ALT if one == 1 else NO_ALT
            filled[j] = MISSING if (one < 0) | (other < 0) else code
        for j in range(len(quads)):
            quad = quads[j]
            target[j] |= (quad | quad >> 6 | quad >> 12 | quad >> 18) & 0xFF
