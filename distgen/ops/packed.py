"""2-bit genotype blocks.

A block is a C-ordered uint8 array with one row per variant and four samples to a byte, the first
in the low bits. The codes are PLINK's, so that a `.bed` needs no recoding. The bits past the last
sample of a row may hold anything.
"""

import numpy as np
from numpy.typing import NDArray

Packed = NDArray[np.uint8]

TWO_ALT, MISSING, ONE_ALT, NO_ALT = range(4)
#: The count of the ALT allele for each code.
DOSAGE_OF_CODE = np.array([2, np.nan, 1, 0])
_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)


def packed_width(n_samples: int) -> int:
    return (n_samples + 3) // 4


def pack(dosages: NDArray[np.integer]) -> Packed:
    """Pack ALT counts (variants × samples), with -1 for a missing call."""
    n_variants, n_samples = dosages.shape
    codes = np.zeros((n_variants, 4 * packed_width(n_samples)), np.uint8)
    codes[:, :n_samples] = np.array([NO_ALT, ONE_ALT, TWO_ALT, MISSING], np.uint8)[dosages]
    return np.bitwise_or.reduce(codes.reshape(n_variants, -1, 4) << _SHIFTS, axis=2)


def unpack(block: Packed, n_samples: int) -> NDArray[np.int8]:
    """ALT counts (variants × samples), with -1 for a missing call."""
    codes = (block[:, :, None] >> _SHIFTS) & 3
    return np.array([2, -1, 1, 0], np.int8)[codes.reshape(len(block), -1)[:, :n_samples]]
