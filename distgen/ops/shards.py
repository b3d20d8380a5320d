"""From variant-major blocks to sample-major words, and from those to a batch.

A word holds 16 counts of one sample, the first in the low bits: 0, 1, 2, or 3 for missing. A recoding is a byte
that holds the count for each of the four codes of `distgen.ops.packed`, in the same way.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.lanes import PER_WORD, transpose
from distgen.ops.packed import Packed
from distgen.ops.sparse import Indices, Words

#: Rows of words are padded to this many counts, which fill a cache line.
PER_LINE = PER_WORD * PER_WORD
_BYTES = 256


@njit(nogil=True, cache=True)
def write_words(
    block: Packed, recodings: NDArray[np.uint8], words: Words, word: int, first: int, last: int
) -> None:
    """Write the samples `first` (a multiple of 4) to `last` of a block into `words`, from column `word` on."""
    line = np.empty((PER_WORD, 4, _BYTES), np.uint32)
    turned, starts = np.empty((4, _BYTES, PER_WORD), np.uint32), np.arange(PER_WORD) * 4 * _BYTES
    for byte in range(first // 4, (last + 3) // 4, _BYTES):
        size = min(_BYTES, (last + 3) // 4 - byte)
        for low in range(0, len(block), PER_LINE):
            line[:, :, :size] = 0
            for i in range(min(PER_LINE, len(block) - low)):
                calls, recoding = block[low + i, byte : byte + size], np.uint32(recodings[low + i])
                shift = np.uint32(2 * (i % PER_WORD))
                for k in range(4):
                    target = line[i // PER_WORD, k]
                    for j in range(size):
                        code = np.uint32(np.uint32(calls[j]) >> np.uint32(2 * k)) & np.uint32(3)
                        count = np.uint32(recoding >> np.uint32(code + code)) & np.uint32(3)
                        target[j] |= np.uint32(count << shift)
            for k in range(4):
                for j in range(k * _BYTES, k * _BYTES + size, PER_WORD):
                    transpose(line, starts, j, turned, j * PER_WORD, PER_WORD)
            column = np.uint64(word + low // PER_WORD)
            for sample in range(np.uint64(min(4 * size, last - 4 * byte))):
                row = words[4 * byte + np.int64(sample)]
                for w in range(np.uint64(PER_WORD)):
                    row[column + w] = turned[sample & 3, sample >> 2, w]


@njit(nogil=True, cache=True)
def gather_words(words: Words, rows: Indices, batch: Words, first: int, last: int) -> None:
    """Set the rows `first` to `last` of `batch` (words × samples), multiples of 16, from `words[rows]`."""
    starts, width = rows * words.shape[1], batch.shape[1]
    # Sixteen samples at a time, over a stretch long enough for their reads to be fetched ahead.
    for low in range(first, last, 64 * PER_WORD):
        for lane in range(0, width, PER_WORD):
            group = starts[lane:]
            for word in range(low, min(low + 64 * PER_WORD, last), PER_WORD):
                transpose(words, group, word, batch, word * width + lane, width)
