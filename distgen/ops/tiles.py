"""Arithmetic on float32 kernel tiles. `distgen.ops.card.tiles` does the same on the card.

The tile of several kernels is a stack, with a layer for each.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.monomials import factor_table

Array = NDArray[np.float64]
Tile = NDArray[np.float32]
#: A tile, or the part of it that was asked for, after its rows and columns in the matrix.
Piece = tuple[slice, slice, Tile]

#: Whether threads should share out the tiles.
THREADED = True
# So many entries of a few arrays stay in the first cache, and of all monomials in the second.
_RUN, _STRIP_ENTRIES = 1024, 1 << 16


def zeros(shapes: Sequence[tuple[int, ...]]) -> list[Tile]:
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    # One allocation, which the system can back with huge pages and takes back whole.
    return list(map(np.reshape, np.split(np.zeros(ends[-1], np.float32), ends[:-1]), shapes))


def to_device(tile: Tile) -> Tile:
    """A tile from any memory, where the other functions can use it."""
    return tile


def to_host(tile: Tile, *, lasting: bool = False) -> Tile:
    """A tile from any memory, as a NumPy array. A `lasting` one will go to the device again and again."""
    return tile


def release() -> None:
    """Give the memory of dropped tiles back, for other programs."""


def mirror(tile: Tile, diagonal: Array | None) -> None:
    """Make a square tile symmetric from its lower half, with a new diagonal if one is given."""
    np.copyto(tile, tile.T, where=~np.tri(len(tile), dtype=bool))
    if diagonal is not None:
        np.fill_diagonal(tile, diagonal)


def divide(tile: Tile, counts: Tile, divisor: int) -> None:
    """Replace the entries' one `divisor` by `counts`. An entry whose count is 0 becomes 0."""
    tile *= np.divide(divisor, counts, out=np.zeros_like(tile), where=counts > 0)


def exponentiate(tile: Tile) -> None:
    np.exp(tile, out=tile)


def multiply(
    pieces: Iterable[Piece], polynomials: Array, vectors: Tile, n_rows: int, *, symmetric: bool
) -> Tile:
    """The pieces' share of (c₁·H₁ + c₂·H₂ + …) @ `vectors`, for each row c of `polynomials`."""
    coefficients, operand = polynomials.astype(np.float32), _in_blocks(vectors)
    factors = None
    total = np.zeros((len(coefficients), len(operand), n_rows, operand.shape[2]), np.float32)
    work = np.empty(0, np.float32)
    for rows, columns, tile in pieces:
        height, width = tile.shape[-2:]
        work = work if len(work) >= height * width else np.empty(height * width, np.float32)
        term, entries = work[: height * width].reshape(height, width), np.ascontiguousarray(tile)
        for polynomial, product in zip(coefficients, total, strict=True):
            if tile.ndim == 2:
                cubic(entries, as_cubic(polynomial), term)
            else:
                factors = factor_table(len(tile), len(polynomial)) if factors is None else factors
                combine(entries.reshape(len(tile), -1), factors, polynomial, term.ravel())
            product[:, rows] += term @ operand[:, columns]
            if symmetric and rows != columns:
                product[:, columns] += term.T @ operand[:, rows]
    return total.transpose(0, 2, 1, 3).reshape(len(total), n_rows, -1)[:, :, : vectors.shape[1]]


def moments(pieces: Iterable[Piece], n_rows: int) -> tuple[Array, Array]:
    """The pieces' share of a symmetric matrix's `power_sums`, and of its diagonal."""
    total, diagonal = np.zeros(6), np.zeros(n_rows)
    for rows, columns, tile in pieces:
        total += power_sums(np.ascontiguousarray(tile)) * (1 if rows == columns else 2)
        if rows == columns:
            diagonal[rows] = tile.diagonal()
    return total, diagonal


def stack_moments(pieces: Iterable[Piece], n_rows: int, n_kernels: int, count: int) -> tuple[Array, Array]:
    """The pieces' share of tr(H_r H_s) among the first monomials and, last, a matrix of ones; and of the diagonals."""
    table = factor_table(n_kernels, count)
    total, diagonals = np.zeros((count + 1, count + 1)), np.zeros((n_kernels, n_rows))
    strip = np.ones((count + 1, max(_RUN, _STRIP_ENTRIES // count)))
    for rows, columns, tile in pieces:
        layers = tile.reshape(n_kernels, -1)
        for start in range(0, layers.shape[1], strip.shape[1]):
            terms = strip[:, : layers.shape[1] - start]
            terms[:n_kernels] = layers[:, start : start + strip.shape[1]]
            terms[n_kernels:-1] = terms[table[n_kernels:]].prod(axis=1)
            total += terms @ terms.T * (1 if rows == columns else 2)
        if rows == columns:
            diagonals[:, rows] = tile.diagonal(0, 1, 2)
    return total, diagonals


def _in_blocks(vectors: Tile) -> Tile:
    """The vectors as the stack that BLAS multiplies fastest: a few one by one, and more in whole registers."""
    width = vectors.shape[1]
    if width <= 3:
        return np.ascontiguousarray(vectors.T[:, :, None])
    return (np.pad(vectors, ((0, 0), (0, -width % 16))) if width % 16 else np.ascontiguousarray(vectors))[
        None
    ]


@njit(nogil=True, cache=True)
def add_centred(
    tile: Tile,
    product: NDArray[np.int32],
    scale: np.float32,
    row_offsets: NDArray[np.int32],
    column_offsets: NDArray[np.int32],
) -> None:
    """Add `scale · (product − row_offsets − column_offsets)`. Subtracting integers loses nothing."""
    for i in range(len(tile)):
        target, source, offset = tile[i], product[i], row_offsets[i]
        for k in range(len(target)):
            target[k] += scale * np.float32(np.int32(source[k] - offset - column_offsets[k]))


def as_cubic(polynomial: NDArray[np.floating]) -> NDArray[np.float32]:
    """The three coefficients that `cubic` takes, from those of K and of as many higher powers as there are."""
    return np.array([*polynomial, 0, 0][:3], np.float32)


@njit(nogil=True, cache=True, fastmath={"contract"})
def cubic(tile: Tile, coefficients: NDArray[np.float32], out: Tile) -> None:
    """Write c₁·K + c₂·K∘K + c₃·K∘K∘K into `out`."""
    first, second, third = coefficients[0], coefficients[1], coefficients[2]
    source, target = tile.ravel(), out.ravel()
    for i in range(len(source)):
        target[i] = source[i] * (first + source[i] * (second + source[i] * third))


@njit(nogil=True, cache=True, fastmath={"contract"})
def combine(layers: Tile, factors: NDArray[np.int64], coefficients: NDArray[np.float32], out: Tile) -> None:
    """Write Σ c_r·H_r into `out`. Row r of `factors` names the flat layers whose product H_r is."""
    for start in range(0, len(out), _RUN):
        target = out[start : start + _RUN]
        target[:] = 0
        for r in range(len(factors)):
            weight = coefficients[r]
            if weight == 0:
                continue
            first, second = layers[factors[r, 0], start:], layers[factors[r, 1], start:]
            if factors[r, 1] < 0:
                for i in range(len(target)):
                    target[i] += weight * first[i]
            elif factors[r, 2] < 0:
                for i in range(len(target)):
                    target[i] += weight * first[i] * second[i]
            else:
                third = layers[factors[r, 2], start:]
                for i in range(len(target)):
                    target[i] += weight * first[i] * second[i] * third[i]


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def power_sums(tile: Tile) -> NDArray[np.float64]:
    """The sums of the entries' first to sixth powers."""
    first = second = third = fourth = fifth = sixth = 0.0
    entries = tile.ravel()
    for i in range(len(entries)):
        entry = np.float64(entries[i])
        square = entry * entry
        cube = square * entry
        first += entry
        second += square
        third += cube
        fourth += square * square
        fifth += square * cube
        sixth += cube * cube
    return np.array([first, second, third, fourth, fifth, sixth])


@njit(nogil=True, cache=True)
def gather_triangle(
    flat: NDArray[np.float32],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    columns: NDArray[np.int64],
    out: Tile,
) -> None:
    """Copy `columns` of ragged rows, which lie in `flat`, into `out`. Entries past a row's end are skipped."""
    for i in range(len(out)):
        source, target = flat[starts[i] :], out[i]
        for k in range(len(columns)):
            if columns[k] < lengths[i]:
                target[k] = source[np.uint64(columns[k])]
