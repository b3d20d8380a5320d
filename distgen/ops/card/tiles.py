"""Arithmetic on float32 kernel tiles that lie on the card. `distgen.ops.tiles` describes each function."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from distgen.ops.card import DEVICE, pinned, true_float32, upload
from distgen.ops.monomials import factor_table, monomials
from distgen.ops.tiles import Array, as_cubic

Piece = tuple[slice, slice, Tensor]

#: One thread queues the card's work.
THREADED = False
# cuBLAS takes its fast path only for rows that start on whole 16 bytes.
_ALIGNMENT = 8
_BLOCK = 1024
# Of all monomials together, in float64.
_STRIP_ENTRIES = 1 << 23


def zeros(shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    # Allocated apart and nearly all alike, so that freed tiles leave no gaps of the wrong size.
    return [
        torch.zeros(*others, width + -width % _ALIGNMENT, dtype=torch.float32, device=DEVICE)[..., :width]
        for *others, width in shapes
    ]


def to_device(tile: Tensor | NDArray[np.float32]) -> Tensor:
    return tile if isinstance(tile, Tensor) else torch.from_numpy(tile).to(DEVICE, copy=True)


def to_host(tile: Tensor | NDArray[np.float32], *, lasting: bool = False) -> NDArray[np.float32]:
    if not isinstance(tile, Tensor):
        return tile
    copy = pinned(tuple(tile.shape), tile.dtype) if lasting else np.empty(tuple(tile.shape), np.float32)
    torch.from_numpy(copy).copy_(tile)
    return copy


def release() -> None:
    torch.cuda.empty_cache()


def mirror(tile: Tensor, diagonal: Array | None) -> None:
    tile.add_(tile.tril_().tril(-1).T)
    if diagonal is not None:
        tile.diagonal().copy_(upload(diagonal))


def divide(tile: Tensor, counts: Tensor, divisor: int) -> None:
    tile.mul_(torch.where(counts > 0, divisor / counts, 0))


def exponentiate(tile: Tensor) -> None:
    tile.exp_()


def multiply(
    pieces: Iterable[Piece], polynomials: Array, vectors: NDArray[np.float32], n_rows: int, *, symmetric: bool
) -> NDArray[np.float32]:
    operand = upload(vectors)
    total = operand.new_zeros(len(polynomials), n_rows, vectors.shape[1])
    with true_float32():
        for rows, columns, tile in pieces:
            for polynomial, product in zip(polynomials, total, strict=True):
                term, factor = (_of_powers if tile.ndim == 2 else _of_layers)(tile, polynomial)
                product[rows].addmm_(term, operand[columns], alpha=factor)
                if symmetric and rows != columns:
                    product[columns].addmm_(term.T, operand[rows], alpha=factor)
    return to_host(total, lasting=True)


def moments(pieces: Iterable[Piece], n_rows: int) -> tuple[Array, Array]:
    total, diagonal = (torch.zeros(size, dtype=torch.float64, device=DEVICE) for size in (6, n_rows))
    for rows, columns, tile in pieces:
        sums = total.new_empty(len(tile), triton.cdiv(tile.shape[1], _BLOCK), 6)
        _power_sums[tuple(sums.shape[:2])](tile, sums, tile.stride(0), tile.shape[1], _BLOCK)
        total.add_(sums.sum((0, 1)), alpha=1 if rows == columns else 2)
        if rows == columns:
            diagonal[rows] = tile.diagonal()
    return total.cpu().numpy(), diagonal.cpu().numpy()


def stack_moments(pieces: Iterable[Piece], n_rows: int, n_kernels: int, count: int) -> tuple[Array, Array]:
    table = upload(factor_table(n_kernels, count)[n_kernels:])
    total = torch.zeros(count + 1, count + 1, dtype=torch.float64, device=DEVICE)
    diagonals = total.new_zeros(n_kernels, n_rows)
    for rows, columns, tile in pieces:
        for strip in tile.split(max(1, _STRIP_ENTRIES // count // tile.shape[2]), dim=1):
            # A product for each row, since a single one of so few sums would leave most of the card idle.
            terms = total.new_ones(strip.shape[1], count + 1, strip.shape[2])
            terms[:, :n_kernels] = strip.transpose(0, 1)
            terms[:, n_kernels:-1] = terms[:, table].prod(2)
            total.add_((terms @ terms.mT).sum(0), alpha=1 if rows == columns else 2)
        if rows == columns:
            diagonals[:, rows] = tile.diagonal(0, 1, 2)
    return total.cpu().numpy(), diagonals.cpu().numpy()


def _of_powers(tile: Tensor, polynomial: Array) -> tuple[Tensor, float]:
    """A polynomial in one kernel, as a tile and a factor."""
    first, second, third = as_cubic(polynomial).tolist()
    if not (second or third):
        return tile, first
    term, grid = tile.new_empty(tile.shape), (len(tile), triton.cdiv(tile.shape[1], _BLOCK))
    _cubic[grid](tile, term, tile.stride(0), tile.shape[1], first, second, third, _BLOCK)
    return term, 1.0


def _of_layers(tile: Tensor, polynomial: Array) -> tuple[Tensor, float]:
    """The same for a stack."""
    weighted = zip(monomials(len(tile), len(polynomial)), polynomial.tolist(), strict=True)
    used = [([tile[layer] for layer in factors], weight) for factors, weight in weighted if weight]
    if len(used) == 1 and len(used[0][0]) == 1:
        return used[0][0][0], used[0][1]
    term = tile.new_zeros(tile.shape[1:])
    for (first, *others), weight in used:
        if others:
            term.addcmul_(first, others[0] * others[1] if others[1:] else others[0], value=weight)
        else:
            term.add_(first, alpha=weight)
    return term, 1.0


@triton.jit
def _cubic(
    tile: tl.tensor,
    out: tl.tensor,
    pitch: int,
    width: int,
    first: float,
    second: float,
    third: float,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    entries = tl.load(tile + row * pitch + columns, mask=columns < width, other=0.0)
    values = entries * (first + entries * (second + entries * third))
    tl.store(out + row * width + columns, values, mask=columns < width)


@triton.jit(do_not_specialize=["pitch", "width"])
def _power_sums(tile: tl.tensor, sums: tl.tensor, pitch: int, width: int, BLOCK: tl.constexpr) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    entries = tl.load(tile + row * pitch + columns, mask=columns < width, other=0.0).to(tl.float64)
    powers = entries
    for index in tl.static_range(6):
        tl.store(sums + 6 * (row * tl.num_programs(1) + tl.program_id(1)) + index, tl.sum(powers))
        powers *= entries
