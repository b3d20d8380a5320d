"""`distgen.ops.shards` on the card, where words are int32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from distgen.ops.card import DEVICE
from distgen.ops.card.compiling import kernel
from distgen.ops.lanes import LANES, padded
from distgen.ops.shards import PER_LINE

_SAMPLES = 128


def write_words(words: Tensor, block: Tensor, samples: Tensor, recodings: Tensor, edge: int) -> None:
    """Write these `samples` of a block (variants × bytes) into `words` (samples × words), from `edge` on."""
    grid = triton.cdiv(len(block), PER_LINE), triton.cdiv(len(samples), _SAMPLES)
    _write_words[grid](block, samples, recodings, words, *block.shape, *words.shape, edge, _SAMPLES)


class Carriers:
    """Collects up to `size` carriers from blocks of rare variants, in any order."""

    def __init__(self, size: int) -> None:
        self._found = torch.empty(size, dtype=torch.int64, device=DEVICE)
        self._count = torch.zeros(1, dtype=torch.int64, device=DEVICE)

    def add(self, block: Tensor, samples: Tensor, recodings: Tensor, edge: int) -> None:
        grid = triton.cdiv(len(block), PER_LINE), triton.cdiv(len(samples), _SAMPLES)
        sizes = *block.shape, len(samples), len(self._found), edge
        _find_carriers[grid](block, samples, recodings, self._found, self._count, *sizes, _SAMPLES)

    def lists(self, n_samples: int) -> tuple[Tensor, Tensor] | None:
        """The entries of `distgen.ops.carriers`, and where each sample's start. None if there were too many."""
        if (count := int(self._count)) > len(self._found):
            return None
        found = self._found[:count].sort().values
        return found.int(), torch.searchsorted(found, torch.arange(n_samples + 1, device=DEVICE) << 32)


def gather_words(words: Tensor, rows: Tensor) -> Tensor:
    """A batch (words × padded samples) of these rows of `words`."""
    batch = torch.empty((words.shape[1], padded(len(rows))), dtype=words.dtype, device=words.device)
    grid = triton.cdiv(len(batch), LANES), batch.shape[1] // LANES
    _gather_words[grid](words, rows, batch, len(rows), *batch.shape, side=LANES)
    return batch


@triton.jit
def _counts(
    block: tl.tensor,
    recodings: tl.tensor,
    variant: tl.tensor,
    place: tl.tensor,
    n_variants: tl.tensor,
    n_bytes: tl.tensor,
) -> tl.tensor:
    """Of the samples at `place`, and 0 beyond the block."""
    inside = variant < n_variants
    code = tl.load(block + variant * n_bytes + (place >> 2), inside, 0).to(tl.int32) >> 2 * (place & 3) & 3
    return tl.load(recodings + variant, inside, 0).to(tl.int32) >> 2 * code & 3


@kernel
def _write_words(
    block: tl.tensor,
    places: tl.tensor,
    recodings: tl.tensor,
    words: tl.tensor,
    n_variants: int,
    n_bytes: int,
    n_samples: int,
    n_words: int,
    edge: int,
    samples: tl.constexpr,
) -> None:
    word = (tl.program_id(0) * 16 + tl.arange(0, 16))[:, None]
    sample = (tl.program_id(1) * samples + tl.arange(0, samples))[None, :]
    place, line = tl.load(places + sample, sample < n_samples, 0), tl.zeros([16, samples], tl.int32)
    for slot in range(16):
        line |= _counts(block, recodings, 16 * word + slot, place, n_variants, n_bytes) << 2 * slot
    tl.store(words + sample.to(tl.int64) * n_words + edge // 16 + word, line, sample < n_samples)


@kernel
def _find_carriers(
    block: tl.tensor,
    places: tl.tensor,
    recodings: tl.tensor,
    found: tl.tensor,
    count: tl.tensor,
    n_variants: int,
    n_bytes: int,
    n_samples: int,
    size: int,
    edge: int,
    samples: tl.constexpr,
) -> None:
    sample = (tl.program_id(1) * samples + tl.arange(0, samples))[None, :]
    place = tl.load(places + sample, sample < n_samples, 0)
    for turn in range(16):
        variant = (tl.program_id(0) * 256 + 16 * turn + tl.arange(0, 16))[:, None]
        copies = _counts(block, recodings, variant, place, n_variants, n_bytes)
        carries = (copies > 0) & (copies < 3) & (sample < n_samples)
        if tl.max(carries.to(tl.int32)) > 0:
            slot = tl.atomic_add(count + 0 * copies, 1, carries, sem="relaxed")
            entry = sample.to(tl.int64) << 32 | 2 * (edge + variant) + copies - 1
            tl.store(found + slot, entry, carries & (slot < size))


@kernel
def _gather_words(
    words: tl.tensor,
    rows: tl.tensor,
    batch: tl.tensor,
    n_rows: int,
    n_words: tl.tensor,
    width: tl.tensor,
    side: tl.constexpr,
) -> None:
    word = (tl.program_id(0) * side + tl.arange(0, side))[:, None]
    lane = (tl.program_id(1) * side + tl.arange(0, side))[None, :]
    row = tl.load(rows + tl.minimum(lane, n_rows - 1))
    line = tl.load(words + row * n_words + word, word < n_words)
    tl.store(batch + word.to(tl.int64) * width + lane, line, word < n_words)
