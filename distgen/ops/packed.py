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
#: The four codes in each of the 256 bytes.
CODES_OF_BYTE = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3
_DOSAGES_OF_BYTE = np.array([2, -1, 1, 0], np.int8)[CODES_OF_BYTE].view(np.uint32).ravel()
_ALLELES_OF_CODE = np.array([[1, 1], [-1, -1], [0, 1], [0, 0]], np.int8)
_ALLELES_OF_BYTE = _ALLELES_OF_CODE[CODES_OF_BYTE].reshape(256, 8).view(np.uint64).ravel()


def packed_width(n_samples: int) -> int:
    return (n_samples + 3) // 4


def last_byte_mask(n_samples: int) -> int:
    """The bits of a row's last byte that belong to samples."""
    return 0xFF >> 2 * (-n_samples % 4)


def clear_padding(block: Packed, n_samples: int) -> Packed:
    """Zero the bits past the last sample, in place."""
    block[:, -1:] &= last_byte_mask(n_samples)
    return block


def pack(dosages: NDArray[np.integer]) -> Packed:
    """Pack ALT counts (variants × samples), with -1 for a missing call."""
    n_variants, n_samples = dosages.shape
    codes = np.zeros((n_variants, 4 * packed_width(n_samples)), np.uint8)
    codes[:, :n_samples] = np.array([NO_ALT, ONE_ALT, TWO_ALT, MISSING], np.uint8)[dosages]
    quads = codes.view(np.uint32)
    return (quads | quads >> 6 | quads >> 12 | quads >> 18).astype(np.uint8)


def unpack(block: Packed, n_samples: int) -> NDArray[np.int8]:
    """ALT counts (variants × samples), with -1 for a missing call."""
    return np.ascontiguousarray(_DOSAGES_OF_BYTE.take(block).view(np.int8)[:, :n_samples])


def unpack_alleles(block: Packed) -> NDArray[np.int8]:
    """Pairs of allele numbers (variants × four samples a byte × 2): 0 for REF, 1 for ALT, -1 if missing."""
    pairs = np.empty(block.shape, np.uint64)
    step = 1 + (1 << 16) // block.shape[1]  # NumPy widens the bytes to 64 bits first: keep those in cache.
    for start in range(0, len(block), step):
        _ALLELES_OF_BYTE.take(block[start : start + step], out=pairs[start : start + step], mode="wrap")
    return pairs.view(np.int8).reshape(len(block), -1, 2)
