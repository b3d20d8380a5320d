"""Products of 2-bit genotypes on the card. `levels` has a row for each variant, with the value of each code."""

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from distgen.ops.card import DEVICE, INTERPRETED, pinned, true_float32
from distgen.ops.packed import Packed

# The interpreter pays for each block, and the card for each register.
_EXPANDED_VARIANTS, _EXPANDED_SAMPLES = (2048, 256) if INTERPRETED else (8, 512)
_VARIANTS, _BYTES = (512, 128) if INTERPRETED else (64, 32)
_SCORED_VARIANTS, _SCORED_BYTES = (512, 128) if INTERPRETED else (32, 64)
_BYTES_PER_SUM = 1024


class Ferry:
    """Carries slabs to the card on a stream of its own, while the card works on the slab before."""

    def __init__(self) -> None:
        self._buffer: Packed = np.empty(0, np.uint8)
        self._stream = None if INTERPRETED else torch.cuda.Stream()
        self._queued: torch.cuda.Event | None = None

    def buffer(self, n_variants: int, width: int) -> Packed:
        """Where to read the next slab."""
        if len(self._buffer) < n_variants * width:
            self._buffer = pinned((n_variants * width,), torch.uint8)
        return self._buffer[: n_variants * width].reshape(n_variants, width)

    def carry(self, slab: Packed) -> Tensor:
        if self._stream is None:
            return torch.tensor(slab)
        if self._queued:
            # Or reading would run ahead of the products, and fill the card with slabs.
            self._queued.synchronize()
        self._queued = torch.cuda.current_stream().record_event()
        with torch.cuda.stream(self._stream):
            calls = torch.from_numpy(slab).to(DEVICE)
        calls.record_stream(torch.cuda.current_stream())
        return calls


def expand(calls: Tensor, rows: Tensor, levels: Tensor, samples: slice) -> Tensor:
    """The levels (variants × samples) of `calls[rows]`. The samples start on a whole byte."""
    width = samples.stop - samples.start
    out = levels.new_empty(len(rows), width + -width % 16)
    grid = triton.cdiv(len(rows), _EXPANDED_VARIANTS), triton.cdiv(width, _EXPANDED_SAMPLES)
    sizes = calls.stride(0), samples.start // 4, len(rows), -(-width // 4), out.shape[1]
    _expand[grid](calls, rows, levels, out, *sizes, _EXPANDED_VARIANTS, _EXPANDED_SAMPLES)
    return out[:, :width]


def add_product(tile: Tensor, left: Tensor, right: Tensor, factor: float) -> None:
    """Add `factor · left.T @ right`. Float16 operands go through the tensor cores, with float32 sums."""
    if left.dtype == torch.float16 and not INTERPRETED:
        torch.addmm(tile, left.T, right, alpha=factor, out_dtype=torch.float32, out=tile)
    else:
        with true_float32():
            tile.addmm_(left.T.float(), right.float(), alpha=factor)


def sum_over_samples(calls: Tensor, levels: Tensor, vectors: Tensor, first_byte: int) -> NDArray[np.float64]:
    """Z' @ `vectors`, whose rows are the samples from `first_byte` on, four to a byte."""
    n_bytes, width = len(vectors) // 4, vectors.shape[1]
    # Each run of samples gets a sum of its own, so that a slab of few variants still fills the card.
    sums = vectors.new_empty(triton.cdiv(n_bytes, _BYTES_PER_SUM), len(calls), width)
    grid = triton.cdiv(len(calls), _VARIANTS), len(sums), triton.cdiv(width, _columns(width))
    sizes = calls.stride(0), first_byte, n_bytes, len(calls), width
    _sum_over_samples[grid](
        calls, levels, vectors, sums, *sizes, _VARIANTS, _BYTES, _BYTES_PER_SUM, _columns(width)
    )
    return sums.sum(0, dtype=torch.float64).cpu().numpy()


def add_over_variants(
    calls: Tensor, levels: Tensor, effects: Tensor, first_byte: int, scores: Tensor
) -> None:
    """Add Z @ `effects` to `scores`, whose rows are the samples from `first_byte` on, four to a byte."""
    n_bytes, width = len(scores) // 4, scores.shape[1]
    grid = 4 * triton.cdiv(n_bytes, _SCORED_BYTES), triton.cdiv(width, _columns(width))
    sizes = calls.stride(0), first_byte, n_bytes, len(calls), width
    _add_over_variants[grid](
        calls, levels, effects, scores, *sizes, _SCORED_VARIANTS, _SCORED_BYTES, _columns(width)
    )


def _columns(width: int) -> int:
    return 16 if width <= 16 else 64


@triton.jit
def _level(codes: tl.tensor, levels: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """`levels` points at each variant's row, and has the shape that broadcasts along the variants of `codes`."""
    is_odd = (codes & 1) != 0
    low = tl.where(
        is_odd, tl.load(levels + 1, mask=inside, other=0.0), tl.load(levels, mask=inside, other=0.0)
    )
    high = tl.where(
        is_odd, tl.load(levels + 3, mask=inside, other=0.0), tl.load(levels + 2, mask=inside, other=0.0)
    )
    return tl.where((codes & 2) != 0, high, low)


@triton.jit(do_not_specialize=["pitch", "first_byte", "n_rows", "n_bytes"])
def _expand(
    calls: tl.tensor,
    rows: tl.tensor,
    levels: tl.tensor,
    out: tl.tensor,
    pitch: int,
    first_byte: int,
    n_rows: int,
    n_bytes: int,
    width: int,
    VARIANTS: tl.constexpr,
    SAMPLES: tl.constexpr,
) -> None:
    variants = tl.program_id(0) * VARIANTS + tl.arange(0, VARIANTS)[:, None]
    samples = tl.program_id(1) * SAMPLES + tl.arange(0, SAMPLES)[None, :]
    inside = variants < n_rows
    starts = calls + tl.load(rows + variants, mask=inside, other=0) * pitch + first_byte
    packed = tl.load(starts + (samples >> 2), mask=inside & ((samples >> 2) < n_bytes), other=0)
    values = _level(packed.to(tl.int32) >> (2 * (samples & 3)), levels + 4 * variants, inside)
    tl.store(out + variants * width + samples, values, mask=inside & (samples < width))


@triton.jit(do_not_specialize=["n_variants", "width"])
def _sum_over_samples(
    calls: tl.tensor,
    levels: tl.tensor,
    vectors: tl.tensor,
    sums: tl.tensor,
    pitch: int,
    first_byte: int,
    n_bytes: int,
    n_variants: int,
    width: int,
    VARIANTS: tl.constexpr,
    BYTES: tl.constexpr,
    RUN: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    variants = tl.program_id(0) * VARIANTS + tl.arange(0, VARIANTS)[:, None]
    columns = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside, total = variants < n_variants, tl.zeros((VARIANTS, COLUMNS), tl.float32)
    starts = calls + variants.to(tl.int64) * pitch + first_byte
    for start in range(0, RUN, BYTES):
        places = tl.program_id(1) * RUN + start + tl.arange(0, BYTES)
        packed = tl.load(starts + places[None, :], mask=inside & (places[None, :] < n_bytes), other=0).to(
            tl.int32
        )
        known = (places[:, None] < n_bytes) & (columns < width)
        for slot in tl.static_range(4):
            block = tl.load(
                vectors + (4 * places[:, None] + slot).to(tl.int64) * width + columns, mask=known, other=0.0
            )
            values = _level(packed >> (2 * slot), levels + 4 * variants, inside)
            # Three products on the tensor cores are as exact as one in float32, and faster.
            total += tl.dot(values, block, input_precision="tf32x3")
    row = tl.program_id(1).to(tl.int64) * n_variants + variants
    tl.store(sums + row * width + columns, total, mask=inside & (columns < width))


@triton.jit(do_not_specialize=["n_variants", "width"])
def _add_over_variants(
    calls: tl.tensor,
    levels: tl.tensor,
    effects: tl.tensor,
    scores: tl.tensor,
    pitch: int,
    first_byte: int,
    n_bytes: int,
    n_variants: int,
    width: int,
    VARIANTS: tl.constexpr,
    BYTES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    slot, places = tl.program_id(0) % 4, tl.program_id(0) // 4 * BYTES + tl.arange(0, BYTES)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((BYTES, COLUMNS), tl.float32)
    for start in range(0, n_variants, VARIANTS):
        variants = start + tl.arange(0, VARIANTS)
        inside = variants[None, :] < n_variants
        starts = calls + variants[None, :].to(tl.int64) * pitch + first_byte
        packed = tl.load(starts + places, mask=inside & (places < n_bytes), other=0).to(tl.int32)
        known = (variants[:, None] < n_variants) & (columns < width)
        block = tl.load(effects + variants[:, None] * width + columns, mask=known, other=0.0)
        values = _level(packed >> (2 * slot), levels + 4 * variants[None, :], inside)
        total += tl.dot(values, block, input_precision="tf32x3")
    targets, kept = (
        scores + (4 * places + slot).to(tl.int64) * width + columns,
        (places < n_bytes) & (columns < width),
    )
    tl.store(targets, tl.load(targets, mask=kept, other=0.0) + total, mask=kept)
