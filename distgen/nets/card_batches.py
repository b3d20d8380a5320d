"""Inputs for a network on the card. They stay there if they fit, and otherwise cross a batch at a time."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgen.data.genotypes import Genotypes
from distgen.errors import DistgenError
from distgen.nets.batches import ArrayBatches, Batches, Rows, hash_arrays
from distgen.nets.coding import Coding
from distgen.nets.shards import Calls, Shards, variants_per_block, words_for
from distgen.nets.threads import at_once, parts_for
from distgen.ops import card, carriers
from distgen.ops.card import shards
from distgen.ops.card.carriers import make_keys
from distgen.ops.card.replay import carried, streamed
from distgen.ops.lanes import LANES
from distgen.ops.packed import packed_width
from distgen.runtime import current_runtime
from distgen.runtime.devices import explaining_a_full_card

_BLOCK_BYTES = 16 << 20
# Of a larger share of the source's samples, all cross and the card picks: the host would take longer to.
_SENT_WHOLE = 0.2
# What sorting takes for each carrier, and the most that PyTorch sorts at once.
_SORTING_BYTES, _MOST_SORTED, _SPARE_CARRIERS = 56, 2**31 - 1, 1 << 20
# Of the card's free memory. The rest is for PyTorch's own needs.
_USABLE = 0.9
_READING_SIZE = 256


class CardBatches(Batches):
    """A batch's parts are its rows, and whatever of its inputs is not on the card already."""

    device = "cuda"
    #: Whether some of the inputs cross with each batch.
    streams: bool

    def epoch(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Rows, Any]]:
        batches = self.deal(size, random)
        for rows, parts in zip(batches, self._parts_of(batches), strict=True):
            yield rows, self.assemble(*parts)

    def parts(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Any, ...]]:
        return self._parts_of(self.deal(size, random))

    def _parts_of(self, batches: list[Rows]) -> Iterator[tuple[Tensor, ...]]:
        all_rows = card.upload(np.concatenate(batches)).split(list(map(len, batches)))
        sent = streamed(map(self._sent, batches)) if self.streams else repeat([])
        return ((rows, *others) for rows, others in zip(all_rows, sent, strict=False))

    @abstractmethod
    def _sent(self, rows: Rows) -> list[np.ndarray]:
        """What must cross for these samples, in pinned memory."""


class CardArrays(CardBatches, ArrayBatches):
    """`ArrayBatches` on the card, of which `reserved` bytes must stay free."""

    def __init__(self, batches: ArrayBatches, reserved: float = 0) -> None:
        self.arrays, self.reading_size = batches.arrays, batches.reading_size
        size = sum(array.nbytes for array in self.arrays)
        with explaining_a_full_card():
            self.streams = size > _room(
                reserved, size / max(len(self), 1) * min(self.reading_size, len(self))
            )
            self._held = [] if self.streams else list(map(card.upload, self.arrays))

    def assemble(self, rows: Tensor, *sent: Any) -> Any:
        tensors = sent or tuple(array.index_select(0, rows) for array in self._held)
        return tensors if len(tensors) > 1 else tensors[0]

    def _sent(self, rows: Rows) -> list[np.ndarray]:
        return [_gathered(array, rows) for array in self.arrays]


class CardShards(CardBatches, Shards):
    """`Shards` on the card, of which `reserved` bytes must stay free.

    What fits there is never in host memory: blocks cross as they are read, and the card sorts them by sample.
    """

    def __init__(self, genotypes: Genotypes, edges: Coding, *, reserved: float = 0, **options: Any) -> None:
        self._reserved = reserved
        self._held_words: Tensor | None = None
        #: All samples' entries, and each one's first entry and count.
        self._held_lists: tuple[Tensor, Tensor] | None = None
        super().__init__(genotypes, edges, **options)
        self.reading_size = max(self.reading_size, _READING_SIZE)
        self.streams = self._held_words is None or self._held_lists is None
        self._held_places = card.upload(self._places)
        #: For each size of batch, the most keys that it can have.
        self._most_keys: list[int] = [0, *np.sort(np.diff(self._starts))[::-1].cumsum().tolist()]

    @property
    def spilled(self) -> bool:
        return (self._held_words is None and self._words.spilled) or (
            self._held_lists is None and self._entries.spilled
        )

    def subset(self, rows: Rows) -> Self:
        subset = super().subset(rows)
        subset._held_places = card.upload(subset._places)
        return subset

    def assemble(self, rows: Tensor, *sent: Any) -> Calls:
        places = self._held_places.index_select(0, rows)
        if self._held_words is None:
            words = shards.gather_words(sent[0], torch.arange(len(rows), device=rows.device))
        else:
            words = shards.gather_words(self._held_words, places)
        if self._held_lists is None:
            keys = sent[-1]
        elif n_keys := self._most_keys[len(rows)]:
            keys = make_keys(self._held_lists[0], self._held_lists[1].index_select(0, places), n_keys)
        else:
            keys = rows[:0]
        return Calls(len(rows), words, keys, self._n_rare)

    def take(self, rows: Rows) -> Calls:
        rows = np.arange(len(self))[rows]
        if len(np.unique(rows)) < len(rows):
            raise DistgenError("A batch on the card cannot hold a sample twice.")
        return self.assemble(*next(self._parts_of([rows])))

    def fingerprint(self) -> str:
        """Sums with random factors, taken on the card, and the same whether or not the inputs stay there."""
        size, sums = max(self._n_words, self._most_keys[min(LANES + 1, len(self))]), []
        with explaining_a_full_card():
            factors = card.upload(np.random.default_rng(0).integers(1 << 63, size=size))
            for _, batch in self.epoch(LANES):
                sums.append((batch.words * factors[: self._n_words, None]).sum(0))
                sums.append((batch.keys * factors[: len(batch.keys)]).sum()[None])
            return hash_arrays([torch.cat(sums).cpu().numpy()])

    def _sent(self, rows: Rows) -> list[np.ndarray]:
        arrays, places = [], self._places[rows]
        if self._held_words is None:
            self._words.fetch(places * self._n_words, (places + 1) * self._n_words)
            arrays.append(_gathered(self._words.array.view(np.int32), places))
            self._words.release()
        if self._held_lists is None:
            arrays.append(keys := card.pinned((self._most_keys[len(rows)],), torch.int64))
            keys[:] = -1
            carriers.make_keys(self._entries.array, self._starts[places], self._starts[places + 1], keys)
            self._entries.release()
        return arrays

    def _write_words(self, genotypes: Genotypes, wanted: Rows, recodings: NDArray[np.uint8]) -> None:
        self._n_words = words_for(len(wanted))
        if 4 * len(self) * self._n_words > self._room_on_card():
            super()._write_words(genotypes, wanted, recodings)
            return
        self._held_words = torch.empty((len(self), self._n_words), dtype=torch.int32, device=card.DEVICE)
        self._cross(genotypes, wanted, recodings, partial(shards.write_words, self._held_words))

    def _write_carriers(self, genotypes: Genotypes, wanted: Rows, recodings: NDArray[np.uint8]) -> None:
        # How many there are is known only afterwards. Rare variants have few, but for a new cohort's surprises.
        size = min(
            self._room_on_card() / _SORTING_BYTES,
            _MOST_SORTED,
            len(self) * len(wanted) / 16 + _SPARE_CARRIERS,
        )
        found = shards.Carriers(max(int(size), 0))
        if size > 0:
            self._cross(genotypes, wanted, recodings, found.add)
        if (size <= 0 and len(wanted)) or not (lists := found.lists(len(self))):
            del found
            super()._write_carriers(genotypes, wanted, recodings)
            return
        entries, starts = lists
        self._held_lists, self._starts = (
            (entries, torch.stack([starts[:-1], starts.diff()], 1)),
            starts.cpu().numpy(),
        )

    def _cross(
        self, genotypes: Genotypes, wanted: Rows, recodings: NDArray[np.uint8], use: Callable[..., None]
    ) -> None:
        """Call `use` on each block once it is on the card, with its samples' places, its recodings and first edge."""
        samples, source = np.arange(len(self)), genotypes.source
        if len(self) > source.n_samples * _SENT_WHOLE:
            samples, genotypes = (
                genotypes.source_samples,
                Genotypes(source).select(variants=genotypes.source_rows),
            )
        size, width = variants_per_block(genotypes.n_samples, _BLOCK_BYTES), packed_width(genotypes.n_samples)
        read, starts = self._reader(genotypes, wanted, size), range(0, len(wanted), size)
        places, all_recodings = card.upload(samples.astype(np.int32)), card.upload(recodings)

        def send(start: int) -> None:
            block = card.pinned((min(size, len(wanted) - start), width), torch.uint8)
            read(start, block)
            use(carried(block), places, all_recodings[start:], start)
            self._advance(len(block))

        # The first block loads the kernel, once. The interpreter runs on one thread at a time.
        alone = len(starts) if card.INTERPRETED else 1
        for start in starts[:alone]:
            send(start)
        current_runtime().map(send, starts[alone:])
        if not card.INTERPRETED:
            torch.cuda.synchronize()

    def _room_on_card(self) -> float:
        return _room(self._reserved, 4 * self._n_words * _READING_SIZE)


def _room(reserved: float, batch_bytes: float) -> float:
    """A batch is copied on its way, and some batches wait their turn."""
    return _USABLE * card.free_bytes() - reserved - 6 * batch_bytes


def _gathered(array: np.ndarray, rows: Rows) -> np.ndarray:
    size = len(rows) * array[0].nbytes
    batch = card.pinned((size,), torch.uint8).view(array.dtype).reshape(len(rows), *array.shape[1:])
    n_parts = parts_for(size / 5000)

    def copy(part: int) -> None:
        share = slice(len(rows) * part // n_parts, len(rows) * (part + 1) // n_parts)
        array.take(rows[share], axis=0, out=batch[share], mode="clip")

    at_once(copy, n_parts)
    return batch
