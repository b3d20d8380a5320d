"""Genotypes by sample, in the order of a layer's edges, from which shuffled batches are cut."""

import mmap
import tempfile
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.nets.batches import Batches, Rows, hash_arrays
from distgen.nets.coding import ABSENT, Coding, swap_alleles
from distgen.nets.scratch import Spillable, scratch_folder, step_array
from distgen.nets.threads import at_once, parts_for
from distgen.ops import carriers, shards
from distgen.ops.lanes import LANES, PER_WORD, padded
from distgen.ops.packed import Packed, packed_width
from distgen.runtime import current_runtime
from distgen.runtime.limits import used_memory

_BLOCK_BYTES, _LARGEST_BLOCK = 2 << 20, 256 << 20


@dataclass(frozen=True)
class Calls:
    """The genotypes of one batch, as `distgen.ops.sparse` reads them. On the card they are tensors."""

    n_samples: int
    words: Any
    keys: Any
    #: How many rare edges the keys are numbered for.
    n_rare: int


class Shards(Batches):
    """Each sample's 2-bit counts on the common edges, and list of the rare edges that it carries.

    They are read once, and held in memory up to `room` bytes or else in temporary files. Either way an epoch is
    one random order of all samples, so the result does not depend on the memory.

    Args:
        genotypes: The samples.
        edges: The input on each edge, the common ones first.
        rows: The row in `genotypes` of each of the coding's variants, or -1 for one that is absent.
        swapped: Whether that row counts the other allele.
        room: By default half of what is left of the memory budget.
    """

    def __init__(
        self,
        genotypes: Genotypes,
        edges: Coding,
        *,
        rows: NDArray[np.int64] | None = None,
        swapped: NDArray[np.bool_] | None = None,
        room: float | None = None,
    ) -> None:
        #: Where each sample is held. A `subset` has some of these.
        self._places, runtime = np.arange(genotypes.n_samples), current_runtime()
        self._hashed: list[str] = []
        self._room = (runtime.memory - used_memory()) / 2 if room is None else room
        wanted, recodings = edges.variant if rows is None else rows[edges.variant], edges.recoding
        if swapped is not None:
            recodings = np.where(swapped[edges.variant], swap_alleles(recodings), recodings)
        if (wanted < 0).any():
            recodings = np.where(wanted < 0, ABSENT, recodings)
            # An absent variant reads its neighbour's calls, and ignores them.
            wanted = wanted.clip(0)[np.maximum.accumulate(np.where(wanted < 0, 0, np.arange(len(wanted))))]
        common = len(wanted) - np.count_nonzero(edges.rare)
        self._n_rare = int(len(wanted) - common)
        # Large batches are cheaper to handle, until their genotypes no longer fit in the cache.
        self.reading_size = LANES * int(np.clip(2**16 // max(len(wanted), 1), 1, 16))
        with runtime.stage("arranging genotypes", len(wanted)) as self._advance:
            self._write_words(genotypes, wanted[:common], recodings[:common])
            self._write_carriers(genotypes, wanted[common:], recodings[common:])

    def __len__(self) -> int:
        return len(self._places)

    def subset(self, rows: Rows) -> Self:
        """Some of the samples, which share these shards."""
        subset = copy(self)
        subset._places = self._places[rows]
        return subset

    @property
    def spilled(self) -> bool:
        return self._words.spilled or self._entries.spilled

    def epoch(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Rows, Calls]]:
        width = self._words.array.shape[1]
        for rows, following in pairwise([*self.deal(size, random), np.empty(0, np.int64)]):
            if self.spilled:
                places = self._places[following]
                self._words.fetch(places * width, (places + 1) * width)
                self._entries.fetch(self._starts[places], self._starts[places + 1])
            yield rows, self.take(rows)

    def take(self, rows: Rows) -> Calls:
        """A batch of these samples."""
        words, lines = self._words.array, self._words.array.shape[1] // PER_WORD
        filled = np.resize(self._places[rows], padded(len(rows))) if len(rows) % LANES else self._places[rows]
        batch = step_array(words.shape[1], len(filled), dtype=np.uint32)
        n_parts = parts_for(batch.size / 3000)
        cuts = [lines * part // n_parts * PER_WORD for part in range(n_parts + 1)]
        at_once(lambda part: shards.gather_words(words, filled, batch, *cuts[part : part + 2]), n_parts)
        self._words.release()
        return Calls(len(rows), batch, self._keys(filled[: len(rows)]), self._n_rare)

    def fingerprint(self) -> str:
        def pieces() -> Iterator[np.ndarray]:
            yield self._starts
            for held in (self._words, self._entries):
                for start in range(0, held.array.size, _BLOCK_BYTES):
                    yield held.array.reshape(-1)[start : start + _BLOCK_BYTES]
                    held.release()

        self._hashed[:] = self._hashed or [hash_arrays(pieces())]
        return self._hashed[0] + hash_arrays([self._places])

    def _keys(self, rows: Rows) -> NDArray[np.int64]:
        entries = self._entries.array
        if not len(entries):
            return np.empty(0, np.int64)
        n_parts = parts_for(len(rows) * len(entries) / len(self._starts) / 200)
        cuts = np.empty((n_parts + 1, len(rows)), np.int64)
        carriers.cut_lists(
            entries, self._starts, rows, np.arange(n_parts + 1) * 2 * self._n_rare // n_parts, cuts
        )
        ends = (cuts - cuts[0]).sum(axis=1)
        keys = np.empty(ends[-1], np.int64)

        def merge(part: int) -> None:
            carriers.make_keys(entries, cuts[part], cuts[part + 1], keys[ends[part] :])
            keys[ends[part] : ends[part + 1]].sort()

        at_once(merge, n_parts)
        self._entries.release()
        return keys

    def _write_words(self, genotypes: Genotypes, wanted: Rows, recodings: NDArray[np.uint8]) -> None:
        n, runtime = len(self), current_runtime()
        words = self._words = Spillable(n, words_for(len(wanted)), room=self._room)
        self._room -= 0 if words.spilled else words.array.nbytes
        # A file is written a page at a time, so its blocks are wider, and its samples come in groups.
        spare = min(runtime.memory / 16 / runtime.threads, _LARGEST_BLOCK)
        size = variants_per_block(n, spare / 2 if words.spilled else _BLOCK_BYTES)
        group = 4 * max(1, int(spare / 4 / max(words.array.strides[0], 1))) if words.spilled else n
        read = self._reader(genotypes, wanted, size)
        if not words.spilled:
            # Each block writes to every page, so threads that met fresh pages together would each clear them all.
            pages = words.array.reshape(-1)[:: mmap.PAGESIZE // 4]
            runtime.map(lambda share: np.copyto(share, 0), np.array_split(pages, 4 * runtime.threads))

        def write(start: int) -> None:
            block, part = read(start), recodings[start : start + size]
            for first in range(0, n, group):
                shards.write_words(block, part, words.array, start // PER_WORD, first, min(first + group, n))
                words.release()
            self._advance(len(block))

        runtime.map(write, range(0, len(wanted), size))

    def _write_carriers(self, genotypes: Genotypes, wanted: Rows, recodings: NDArray[np.uint8]) -> None:
        n, runtime = len(self), current_runtime()
        size = variants_per_block(n, _BLOCK_BYTES)
        read, counts = self._reader(genotypes, wanted, size), np.zeros(n, np.int64)

        def find(start: int) -> NDArray[np.uint32]:
            block, part = read(start), recodings[start : start + size]
            found = np.empty((block.size // 16, 2), np.uint32)
            while (count := carriers.find_carriers(block, part, n, start, found)) > len(found):
                found = np.empty((count, 2), np.uint32)
            self._advance(len(block))
            return found[:count]

        # Where a sample's list begins is known only when all are counted, so the finds wait in a spool.
        held = max(1, min(int(self._room / 2), _LARGEST_BLOCK))
        with tempfile.SpooledTemporaryFile(held, dir=str(scratch_folder()) if len(wanted) else None) as spool:
            starts, wave = range(0, len(wanted), size), 8 * runtime.threads
            for first in range(0, len(starts), wave):
                found = np.concatenate(runtime.map(find, starts[first : first + wave]))
                counts += np.bincount(found[:, 0], minlength=n)
                spool.write(found.tobytes())
            self._starts = np.concatenate([[0], np.cumsum(counts)])
            self._entries, cursors = Spillable(self._starts[-1], room=self._room), self._starts[:-1].copy()
            spool.seek(0)
            while chunk := spool.read(4 * _BLOCK_BYTES):
                carriers.file_carriers(
                    np.frombuffer(chunk, np.uint32).reshape(-1, 2), cursors, self._entries.array
                )
                self._entries.release()

    def _reader(self, genotypes: Genotypes, wanted: Rows, size: int) -> Callable[..., Packed]:
        """A function from `start`, and any `out`, to the block of the variants `wanted[start : start + size]`."""
        starts = np.arange(0, len(wanted), size)
        if len(starts) < 3 or np.median(np.abs(np.diff(wanted))) < size / 4:
            view = genotypes.select(variants=wanted)
            return lambda start, out=None: view.read(start, start + size, out)
        # Edges in no order, as after rewiring, would have every block read every chunk of a store.
        distinct, places = np.unique(wanted, return_inverse=True)
        view, width = genotypes.select(variants=distinct), packed_width(genotypes.n_samples)
        staged = Spillable(len(distinct), -(-width // 4), room=self._room)
        calls = staged.array.view(np.uint8)[:, :width]

        def stage(span: tuple[int, int]) -> None:
            calls[span[0] : span[1]] = view.read(*span)
            staged.release()

        def read(start: int, out: Packed | None = None) -> Packed:
            block = calls[places[start : start + size]]
            staged.release()
            if out is not None:
                out[:] = block
            return block

        current_runtime().map(stage, view.blocks())
        return read


def words_for(n_edges: int) -> int:
    """The words of one sample, in whole lines."""
    return -(-n_edges // shards.PER_LINE) * PER_WORD


def variants_per_block(n_samples: int, size: float) -> int:
    return shards.PER_LINE * max(1, int(size / packed_width(n_samples) / shards.PER_LINE))
