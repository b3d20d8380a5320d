"""Rare variants as lists of carriers, so that nothing is spent on the zeros.

A sample's entries are sorted numbers: twice the edge, plus 1 for two copies. A batch's keys are sorted too: an
entry in the high 32 bits, and the sample's place in the batch in the low.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.packed import Packed
from distgen.ops.sparse import Floats, Indices, Words

#: Shifting a key right by this gives its edge.
EDGE_SHIFT = 33
_SAMPLE = 0xFFFFFFFF


@njit(nogil=True, cache=True)
def find_carriers(
    block: Packed, recodings: NDArray[np.uint8], n_samples: int, edge: int, found: Words
) -> int:
    """Write (sample, entry) for each count of 1 or 2, while `found` has room, and return how many there are.

    The block's first variant is on `edge`.
    """
    width, count = block.shape[1], 0
    words = np.zeros((width + 7) // 8, np.int64)
    word_bytes, low_bits = words.view(np.uint8), 0x5555555555555555
    for i in range(len(block)):
        row, recoding = block[i], np.int64(recodings[i])
        for j in range(width):
            word_bytes[j] = row[j]
        counts_ref = recoding & 3 == 0
        for j in range(len(words)):
            word = words[j]
            # A carrier has the low bit clear, or for the other allele the high bit set. Missing has neither.
            marks = (word >> 1 if counts_ref else ~word) & low_bits
            while marks:
                bit = np.int64(np.float64(marks & -marks).view(np.int64) >> 52) - 1023
                marks &= marks - 1
                sample, copies = 32 * j + bit // 2, recoding >> 2 * (word >> bit & 3) & 3
                if sample < n_samples and 0 < copies < 3:
                    if count < len(found):
                        found[count, 0], found[count, 1] = sample, 2 * (edge + i) + copies - 1
                    count += 1
    return count


@njit(nogil=True, cache=True)
def file_carriers(found: Words, cursors: Indices, entries: Words) -> None:
    """Append each entry to its sample's list, which has been filled up to its cursor."""
    for i in range(len(found)):
        entries[cursors[found[i, 0]]] = found[i, 1]
        cursors[found[i, 0]] += 1


@njit(nogil=True, cache=True)
def cut_lists(entries: Words, starts: Indices, rows: Indices, bounds: Indices, cuts: Indices) -> None:
    """Set `cuts` (bounds × samples) to where each sample's list reaches each of `bounds`."""
    for lane, row in enumerate(rows):
        for i, bound in enumerate(bounds):
            low, high = starts[row], starts[row + 1]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if entries[middle] < bound else (low, middle)
            cuts[i, lane] = low


@njit(nogil=True, cache=True)
def make_keys(entries: Words, begins: Indices, ends: Indices, keys: Indices) -> None:
    count = 0
    for lane in range(len(begins)):
        part, target = entries[begins[lane] : ends[lane]], keys[count:]
        for i in range(len(part)):
            target[i] = np.int64(part[i]) << 32 | lane
        count += len(part)


@njit(nogil=True, cache=True)
def sum_carriers(
    keys: Indices, targets: NDArray[np.integer], scale: float, weights: Floats, sums: Floats
) -> None:
    """Add to `sums` (models × nodes × samples) each carrier's copies times `scale` times the weight."""
    for model in range(len(sums)):
        for key in keys:
            e, value = np.uint64(key >> EDGE_SHIFT), np.float32(scale) * np.float32(1 + (key >> 32 & 1))
            sums[model, np.uint32(targets[e]), np.uint64(key & _SAMPLE)] += value * weights[model, e]


@njit(nogil=True, cache=True)
def count_edges(keys: Indices) -> int:
    count = min(len(keys), 1)
    for i in range(len(keys) - 1):
        count += keys[i] >> EDGE_SHIFT != keys[i + 1] >> EDGE_SHIFT
    return count


@njit(nogil=True, cache=True)
def slopes_of_carriers(
    keys: Indices,
    targets: NDArray[np.integer],
    scale: float,
    errors: Floats,
    edges: Indices,
    slopes: Floats,
    first: int,
) -> None:
    """List the distinct edges of `keys` from `edges[first]` on, and add their gradients to `slopes` there."""
    for model in range(len(errors)):
        place, previous = first - 1, -1
        for key in keys:
            e, value = key >> EDGE_SHIFT, np.float32(scale) * np.float32(1 + (key >> 32 & 1))
            place, previous = place + (e != previous), e
            edges[np.uint64(place)] = e
            error = errors[model, np.uint32(targets[np.uint64(e)]), np.uint64(key & _SAMPLE)]
            slopes[model, np.uint64(place)] += value * error
