"""Choosing samples from 2-bit blocks."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.packed import Packed

_PER_WORD = 32
_STEPS = 5
# Below one sample in this many, fetching each call beats visiting every word.
_SPARSE = 16


class SampleSubset:
    """A plan for taking the same samples, in any order, from many blocks of `n_samples`."""

    def __init__(self, samples: NDArray[np.int64], n_samples: int) -> None:
        self._by_word = len(samples) * _SPARSE > n_samples and bool(np.all(samples[1:] > samples[:-1]))
        self._plan: NDArray[Any] = _word_plan(samples, n_samples) if self._by_word else _call_plan(samples)

    def take(self, block: Packed, rows: NDArray[np.int64], out: Packed) -> None:
        """Fill `out` with the chosen samples of `block[rows]`."""
        (_squeeze if self._by_word else _gather)(block, rows, self._plan, out)


def _call_plan(samples: NDArray[np.int64]) -> NDArray[np.uint32]:
    return np.pad(samples, (0, -len(samples) % 4)).astype(np.uint32)


def _word_plan(samples: NDArray[np.int64], n_samples: int) -> NDArray[np.uint64]:
    """For each 64-bit word: the calls to keep, those that each step moves, and where the word lands.

    A kept call slides down by the number of dropped calls below it. Step k makes the part of that
    move that is 2**k calls long, and taking the short steps first keeps calls from colliding.
    """
    n_words = -(-n_samples // _PER_WORD)
    word, slot = np.divmod(samples, _PER_WORD)
    first = np.searchsorted(word, np.arange(n_words + 1))
    distance = slot - (np.arange(len(samples)) - first[word])
    plan = np.zeros((_STEPS + 3, n_words + 1), np.uint64)
    np.add.at(plan[_STEPS], word, np.uint64(3) << (2 * slot).astype(np.uint64))
    for step in range(_STEPS):
        moves = (distance >> step) & 1
        np.add.at(plan[step], word, (3 * moves).astype(np.uint64) << (2 * slot).astype(np.uint64))
        slot = slot - (moves << step)
    plan[_STEPS + 1] = first // _PER_WORD
    plan[_STEPS + 2] = 2 * (first % _PER_WORD)
    return plan


@njit(nogil=True, cache=True)
def _squeeze(block: Packed, rows: NDArray[np.int64], plan: NDArray[np.uint64], out: Packed) -> None:
    n_words = plan.shape[1] - 1
    words, joined = np.empty(n_words, np.uint64), np.empty(n_words + 1, np.uint64)
    word_bytes, joined_bytes = words.view(np.uint8), joined.view(np.uint8)
    keep, place, shift = plan[_STEPS], plan[_STEPS + 1], plan[_STEPS + 2]
    for i in range(len(rows)):
        # Rows start at any byte, so they pass through aligned buffers.
        row, target = block[rows[i]], out[i]
        for j in range(len(row)):
            word_bytes[j] = row[j]
        for j in range(n_words):
            word = words[j] & keep[j]
            for step in range(_STEPS):
                moved = word & plan[step, j]
                word = (word ^ moved) | (moved >> np.uint64(2 << step))
            words[j] = word
        pending = np.uint64(0)
        for j in range(n_words):
            pending |= words[j] << shift[j]
            joined[place[j]] = pending
            # Two shifts, because one of 64 bits is undefined.
            spill = (words[j] >> np.uint64(1)) >> (np.uint64(63) - shift[j])
            pending = (pending & (place[j + 1] - place[j] - np.uint64(1))) | spill
        joined[place[n_words]] = pending
        for j in range(len(target)):
            target[j] = joined_bytes[j]


@njit(nogil=True, cache=True)
def _gather(block: Packed, rows: NDArray[np.int64], samples: NDArray[np.uint32], out: Packed) -> None:
    for i in range(len(rows)):
        row, target = block[rows[i]], out[i]
        for j in range(len(target)):
            byte = 0
            for k in range(4):
                sample = samples[4 * j + k]
                byte |= ((row[sample >> np.uint32(2)] >> (2 * (sample & 3))) & 3) << (2 * k)
            target[j] = byte
