"""`distgen.ops.sparse` on the card. Arrays have the same shapes, and work goes by `Pieces`.

A piece's genotypes are decoded once for all models and channels, and multiplied on tensor cores. Each float32 is
split in two for that, which keeps its precision.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from distgen.ops.card.compiling import kernel
from distgen.ops.card.pieces import Pieces, row_of
from distgen.ops.lanes import LANES

#: The most edges in a piece of a node, and in one of an input.
NODE_PIECE, INPUT_PIECE = 256, 16
_SUMS = {"edges": 32, "num_warps": 2, "num_stages": 1}
_SLOPES = {"edges": 32, "num_warps": 2, "num_stages": 1}


def sum_calls(words: Tensor, pieces: Pieces, centres: Tensor, scales: Tensor, weights: Tensor) -> Tensor:
    """The sums (models × nodes × samples) of `weights` (models × edges) times standardised counts."""
    width, group = words.shape[1], _group(len(weights))
    places = pieces.places(len(weights), width)
    arrays = words, pieces.table, centres, scales, weights, places
    grid = len(pieces), width // LANES, triton.cdiv(len(weights), group)
    _sum_calls[grid](*arrays, *weights.shape, pieces.n_nodes, width, LANES, group, **_SUMS)
    return pieces.add(places)


def slopes_of_calls(words: Tensor, pieces: Pieces, centres: Tensor, scales: Tensor, errors: Tensor) -> Tensor:
    """The gradient of `sum_calls`' weights, from `errors`, that of its sums."""
    slopes, group = errors.new_empty((len(errors), len(centres))), _group(len(errors))
    arrays = words, pieces.table, centres, scales, errors, slopes
    grid = len(pieces), triton.cdiv(len(errors), group)
    _slopes_of_calls[grid](*arrays, *slopes.shape, *errors.shape[1:], LANES, group, **_SLOPES)
    return slopes


def sum_values(values: Tensor, pieces: Pieces, sources: Tensor, weights: Tensor) -> Tensor:
    """Like `sum_calls`, on `values` (copies × inputs × samples). Consecutive models share a copy."""
    n_copies, n_inputs, width = values.shape
    places = pieces.places(len(weights), width)
    sizes = *weights.shape, pieces.n_nodes, n_inputs, len(weights) // n_copies, width
    grid = len(pieces), width // LANES, len(weights)
    _sum_values[grid](values, pieces.table, sources, weights, places, *sizes, lanes=LANES, edges=32)
    return pieces.add(places)


def slopes_of_values(
    values: Tensor, pieces: Pieces, edges: Tensor, targets: Tensor, weights: Tensor, errors: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `sum_values`' weights and values. `pieces` go by input, as do `edges` and their `targets`."""
    n_copies, n_inputs, width = values.shape
    places = pieces.places(n_copies, width)
    slopes = torch.empty((width // LANES, *weights.shape), dtype=torch.float32, device=weights.device)
    arrays = values, pieces.table, edges, targets, weights, errors, slopes, places
    sizes = len(pieces), *weights.shape, errors.shape[1], n_inputs, n_copies, width
    _slopes_of_values[triton.cdiv(len(pieces), 32), len(slopes), n_copies](*arrays, *sizes, LANES, 32)
    return slopes[0] if len(slopes) == 1 else slopes.sum(0), pieces.add(places)


def _group(n_models: int) -> int:
    """How many models share a decoding. Tensor cores take no fewer than eight."""
    return 8 if n_models <= 8 else 32


@triton.jit
def _decode(
    words: tl.tensor, centres: tl.tensor, edge: tl.tensor, end: tl.tensor, lane: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Counts less their centres, and 0 for a missing call and from the edge `end` on."""
    word = tl.load(words + (edge >> 4).to(tl.int64) * width + lane, edge < end, 0)
    count = word >> 2 * (edge & 15) & 3
    # As the low bits of 2²³, a count is a float with no conversion, which is slow.
    value = (count | 0x4B000000).to(tl.float32, bitcast=True) - 8388608.0
    return tl.where(count == 3, 0.0, value - tl.load(centres + edge, edge < end, 0.0))


@kernel
def _sum_calls(
    words: tl.tensor,
    pieces: tl.tensor,
    centres: tl.tensor,
    scales: tl.tensor,
    weights: tl.tensor,
    places: tl.tensor,
    n_models: int,
    n_edges: int,
    n_nodes: int,
    width: tl.tensor,
    lanes: tl.constexpr,
    group: tl.constexpr,
    edges: tl.constexpr,
) -> None:
    piece = pieces + 4 * tl.program_id(0)
    lane = (tl.program_id(1) * lanes + tl.arange(0, lanes))[:, None]
    model = (tl.program_id(2) * group + tl.arange(0, group))[None, :]
    end, place, total = tl.load(piece + 1), tl.load(piece + 3), tl.zeros([lanes, group], tl.float32)
    for first in range(tl.load(piece), end, edges):
        edge = first + tl.arange(0, edges)
        inside = (edge < end)[:, None] & (model < n_models)
        weight = tl.load(weights + model.to(tl.int64) * n_edges + edge[:, None], inside, 0.0)
        weight *= tl.load(scales + edge, edge < end, 0.0)[:, None]
        inputs = _decode(words, centres, edge[None, :], end, lane, width)
        total = tl.dot(inputs, weight, total, input_precision="tf32x3")
    tl.store(places + row_of(place, model, n_models, n_nodes) * width + lane, total, model < n_models)


@kernel
def _slopes_of_calls(
    words: tl.tensor,
    pieces: tl.tensor,
    centres: tl.tensor,
    scales: tl.tensor,
    errors: tl.tensor,
    slopes: tl.tensor,
    n_models: int,
    n_edges: int,
    n_nodes: int,
    width: tl.tensor,
    lanes: tl.constexpr,
    group: tl.constexpr,
    edges: tl.constexpr,
) -> None:
    piece = pieces + 4 * tl.program_id(0)
    model = (tl.program_id(1) * group + tl.arange(0, group))[None, :].to(tl.int64)
    end, rows = tl.load(piece + 1), errors + (model * n_nodes + tl.load(piece + 2)) * width
    for first in range(tl.load(piece), end, edges):
        edge = (first + tl.arange(0, edges))[:, None]
        total = tl.zeros([edges, group], tl.float32)
        for start in range(0, width, lanes):
            lane = start + tl.arange(0, lanes)
            error = tl.load(rows + lane[:, None], model < n_models, 0.0)
            inputs = _decode(words, centres, edge, end, lane[None, :], width)
            total = tl.dot(inputs, error, total, input_precision="tf32x3")
        total *= tl.load(scales + edge, edge < end, 0.0)
        tl.store(slopes + model * n_edges + edge, total, (edge < end) & (model < n_models))


@kernel
def _sum_values(
    values: tl.tensor,
    pieces: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    places: tl.tensor,
    n_models: int,
    n_edges: int,
    n_nodes: int,
    n_inputs: int,
    share: int,
    width: tl.tensor,
    lanes: tl.constexpr,
    edges: tl.constexpr,
) -> None:
    piece, model = pieces + 4 * tl.program_id(0), tl.program_id(2).to(tl.int64)
    lane = tl.program_id(1) * lanes + tl.arange(0, lanes)
    end, total = tl.load(piece + 1), tl.zeros([edges, lanes], tl.float32)
    for first in range(tl.load(piece), end, edges):
        edge = (first + tl.arange(0, edges))[:, None]
        row = model // share * n_inputs + tl.load(sources + edge, edge < end, 0)
        value = tl.load(values + row * width + lane[None, :], edge < end, 0.0)
        total += value * tl.load(weights + model * n_edges + edge, edge < end, 0.0)
    tl.store(places + row_of(tl.load(piece + 3), model, n_models, n_nodes) * width + lane, tl.sum(total, 0))


@kernel
def _slopes_of_values(
    values: tl.tensor,
    pieces: tl.tensor,
    edges: tl.tensor,
    targets: tl.tensor,
    weights: tl.tensor,
    errors: tl.tensor,
    slopes: tl.tensor,
    places: tl.tensor,
    n_pieces: int,
    n_models: int,
    n_edges: int,
    n_nodes: int,
    n_inputs: int,
    n_copies: int,
    width: tl.tensor,
    lanes: tl.constexpr,
    together: tl.constexpr,
) -> None:
    """An input has few edges, so several pieces go in step."""
    number = tl.program_id(0) * together + tl.arange(0, together)
    piece, real = pieces + 4 * number, number < n_pieces
    part, copy, share = tl.program_id(1), tl.program_id(2), n_models // n_copies
    lane = (part * lanes + tl.arange(0, lanes))[None, :]
    first, end = tl.load(piece, real, 0), tl.load(piece + 1, real, 0)
    source = (copy * n_inputs + tl.load(piece + 2, real, 0)).to(tl.int64)
    value = tl.load(values + source[:, None] * width + lane)
    passed = tl.zeros([together, lanes], tl.float32)
    for turn in range(tl.max(end - first, 0)):
        inside = first + turn < end
        edge, node = tl.load(edges + first + turn, inside, 0), tl.load(targets + first + turn, inside, 0)
        for member in range(share):
            model = (copy * share + member).to(tl.int64)
            error = tl.load(errors + (model * n_nodes + node)[:, None] * width + lane, inside[:, None], 0.0)
            tl.store(slopes + (part * n_models + model) * n_edges + edge, tl.sum(value * error, 1), inside)
            passed += error * tl.load(weights + model * n_edges + edge, inside, 0.0)[:, None]
    row = row_of(tl.load(piece + 3, real, 0), copy, n_copies, n_inputs)
    tl.store(places + row[:, None] * width + lane, passed, real[:, None])
