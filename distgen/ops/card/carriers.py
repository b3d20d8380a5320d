"""`distgen.ops.carriers` on the card.

A batch's keys are in the order of its samples, and are padded with −1 so that every batch has as many. Where several
keys add to one number, the first of them adds up the run, so that no sum depends on the order in which threads ran.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from distgen.ops import carriers
from distgen.ops.card.compiling import kernel

_EDGE_SHIFT = tl.constexpr(carriers.EDGE_SHIFT)
_KEYS = 128


def make_keys(entries: Tensor, spans: Tensor, size: int) -> Tensor:
    """`size` keys, for the samples whose lists have these `spans`: the first entry, and how many."""
    keys = torch.full((size,), -1, dtype=torch.int64, device=entries.device)
    _make_keys[len(spans),](entries, spans, spans[:, 1].cumsum(0), keys, block=1024)
    return keys


def sum_carriers(keys: Tensor, targets: Tensor, scale: float, weights: Tensor, sums: Tensor) -> None:
    """Add to `sums` (models × nodes × samples) each carrier's copies times `scale` times the weight."""
    grid = triton.cdiv(len(keys), _KEYS), len(sums)
    _sum_carriers[grid](keys, targets, weights, sums, scale, len(keys), len(targets), *sums.shape[1:], _KEYS)


def slopes_of_carriers(keys: Tensor, targets: Tensor, scale: float, errors: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct edges of `keys`, with −1 between them, and their gradients (models × those)."""
    order = (keys >> 32).int().argsort(stable=True)
    edges, slopes = torch.empty_like(keys), errors.new_empty((len(errors), len(keys)))
    arrays = keys[order], targets, errors, edges, slopes
    grid = triton.cdiv(len(keys), _KEYS), len(errors)
    _slopes_of_carriers[grid](*arrays, scale, len(keys), *errors.shape[1:], _KEYS)
    return edges, slopes


@kernel
def _make_keys(
    entries: tl.tensor, spans: tl.tensor, ends: tl.tensor, keys: tl.tensor, block: tl.constexpr
) -> None:
    lane = tl.program_id(0)
    count = tl.load(spans + 2 * lane + 1).to(tl.int32)
    listed, placed = entries + tl.load(spans + 2 * lane), keys + tl.load(ends + lane) - count
    for first in range(0, count, block):
        i = first + tl.arange(0, block)
        tl.store(placed + i, tl.load(listed + i, i < count, 0).to(tl.int64) << 32 | lane, i < count)


@kernel
def _sum_carriers(
    keys: tl.tensor,
    targets: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    scale: float,
    n_keys: int,
    n_edges: int,
    n_nodes: int,
    width: int,
    block: tl.constexpr,
) -> None:
    i, model = tl.program_id(0) * block + tl.arange(0, block), tl.program_id(1).to(tl.int64)
    key, before = tl.load(keys + i, i < n_keys, -1), tl.load(keys + i - 1, (i > 0) & (i < n_keys), -1)
    lane, node = key.to(tl.int32), tl.load(targets + (key >> _EDGE_SHIFT), key >= 0, -1)
    earlier = tl.load(targets + (before >> _EDGE_SHIFT), before >= 0, -1)
    leads = (key >= 0) & ((before.to(tl.int32) != lane) | (earlier != node))
    going, total = leads, tl.zeros([block], tl.float32)
    while tl.max(going.to(tl.int32), 0) > 0:
        weight = tl.load(weights + model * n_edges + (key >> _EDGE_SHIFT), going, 0.0)
        total += weight * (1 + (key >> 32 & 1)).to(tl.float32)
        i += 1
        key = tl.load(keys + i, going & (i < n_keys), -1)
        going &= (key.to(tl.int32) == lane) & (tl.load(targets + (key >> _EDGE_SHIFT), key >= 0, -1) == node)
    place = sums + (model * n_nodes + node) * width + lane
    tl.store(place, tl.load(place, leads, 0.0) + total * scale, leads)


@kernel
def _slopes_of_carriers(
    keys: tl.tensor,
    targets: tl.tensor,
    errors: tl.tensor,
    edges: tl.tensor,
    slopes: tl.tensor,
    scale: float,
    n_keys: int,
    n_nodes: int,
    width: int,
    block: tl.constexpr,
) -> None:
    first, model = tl.program_id(0) * block + tl.arange(0, block), tl.program_id(1).to(tl.int64)
    key = tl.load(keys + first, first < n_keys, -1)
    edge = key >> _EDGE_SHIFT
    before = tl.load(keys + first - 1, (first > 0) & (first < n_keys), -1)
    leads = (key >= 0) & (before >> _EDGE_SHIFT != edge)
    row = errors + (model * n_nodes + tl.load(targets + edge, leads, 0)) * width
    i, going, total = first, leads, tl.zeros([block], tl.float32)
    while tl.max(going.to(tl.int32), 0) > 0:
        total += tl.load(row + key.to(tl.int32), going, 0.0) * (1 + (key >> 32 & 1)).to(tl.float32)
        i += 1
        key = tl.load(keys + i, going & (i < n_keys), -1)
        going &= key >> _EDGE_SHIFT == edge
    tl.store(slopes + model * n_keys + first, total * scale, first < n_keys)
    if model == 0:
        tl.store(edges + first, tl.where(leads, edge, -1), first < n_keys)
