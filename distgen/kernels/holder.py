"""The owner of a kernel's tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from distgen.kernels.operator import MAX_DEGREE, Array, Indices
from distgen.ops.tiles import Tile, cubic, power_sums
from distgen.runtime import current_runtime

Position = tuple[int, int]
Result = TypeVar("Result")

#: Large enough for int8 products at full speed; small enough to waste little above the diagonal.
TILE_SIZE = 768
_SMALLEST_TILE = 256


@dataclass(frozen=True)
class TileGrid:
    """How a matrix is cut. A symmetric one keeps only the tiles on and below its diagonal."""

    n_rows: int
    n_columns: int
    size: int
    symmetric: bool

    @classmethod
    def square(cls, n_samples: int, size: int | None = None) -> Self:
        fitting = min(TILE_SIZE, max(_SMALLEST_TILE, n_samples // 8 // 64 * 64))
        return cls(n_samples, n_samples, size or fitting, symmetric=True)

    def __post_init__(self) -> None:
        if self.size % 4:
            raise ValueError(f"A tile must start on a whole byte of genotypes, so not every {self.size}.")

    @property
    def row_spans(self) -> list[slice]:
        return self._spans(self.n_rows)

    @property
    def column_spans(self) -> list[slice]:
        return self._spans(self.n_columns)

    @property
    def positions(self) -> list[Position]:
        columns = range(len(self.column_spans))
        return [(i, k) for i in range(len(self.row_spans)) for k in columns if k <= i or not self.symmetric]

    @property
    def nbytes(self) -> int:
        return (
            2 * self.n_rows * (self.n_rows + self.size)
            if self.symmetric
            else 4 * self.n_rows * self.n_columns
        )

    def _spans(self, length: int) -> list[slice]:
        return [slice(start, min(start + self.size, length)) for start in range(0, length, self.size)]


class TileHolder:
    """Holds a matrix's tiles in memory, from zero, and does all work on them. Only vectors leave it."""

    def __init__(self, grid: TileGrid) -> None:
        self.grid = grid
        self.rows, self.columns = grid.row_spans, grid.column_spans
        shapes = {
            (i, k): (span_length(self.rows[i]), span_length(self.columns[k])) for i, k in grid.positions
        }
        ends = np.cumsum([height * width for height, width in shapes.values()])
        # One allocation, which the system can back with huge pages and takes back whole.
        pieces = np.split(np.zeros(ends[-1], np.float32), ends[:-1])
        self.tiles: dict[Position, Tile] = {
            position: piece.reshape(shape)
            for (position, shape), piece in zip(shapes.items(), pieces, strict=True)
        }

    def for_each(self, task: Callable[[int, int, Tile], Result]) -> list[Result]:
        """Run `task(row, column, tile)` on every tile, in parallel."""
        return current_runtime().map(lambda position: task(*position, self.tiles[position]), self.tiles)

    def mirror(self, diagonal: Array | None = None) -> None:
        """Make the diagonal tiles symmetric from their lower halves, with a new diagonal if one is given."""
        for index, span in enumerate(self.rows):
            tile = self.tiles[index, index]
            np.copyto(tile, tile.T, where=~np.tri(len(tile), dtype=bool))
            if diagonal is not None:
                np.fill_diagonal(tile, diagonal[span])

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        """For each row c of `polynomials`, (c₁·K + c₂·K∘K + …) @ `vectors`, stacked."""
        coefficients = np.zeros((len(polynomials), MAX_DEGREE), np.float32)
        coefficients[:, : polynomials.shape[1]] = polynomials
        operand, width = _in_blocks(vectors), vectors.shape[1]

        def multiply_share(positions: list[Position]) -> Tile:
            total = np.zeros(
                (len(coefficients), len(operand), self.grid.n_rows, operand.shape[2]), np.float32
            )
            scratch = np.empty(self.grid.size**2, np.float32)
            for i, k in positions:
                tile, rows, columns = self.tiles[i, k], self.rows[i], self.columns[k]
                term = scratch[: tile.size].reshape(tile.shape)
                for polynomial, product in zip(coefficients, total, strict=True):
                    cubic(tile, polynomial, term)
                    product[:, rows] += term @ operand[:, columns]
                    if self.grid.symmetric and i != k:
                        product[:, columns] += term.T @ operand[:, rows]
            return total

        runtime, positions = current_runtime(), list(self.tiles)
        n_shares = min(runtime.threads, len(positions))
        shares = runtime.map(multiply_share, [positions[share::n_shares] for share in range(n_shares)])
        products = sum(shares[1:], shares[0]).transpose(0, 2, 1, 3)
        return products.reshape(*products.shape[:2], -1)[:, :, :width].astype(np.float64)

    def power_sums(self) -> Array:
        """The sums of the entries' powers over the whole matrix."""
        copies = 2 if self.grid.symmetric else 1
        return np.sum(self.for_each(lambda i, k, tile: power_sums(tile) * (1 if i == k else copies)), axis=0)

    def take(self, rows: Indices, columns: Indices) -> Tile:
        """The entries at the crossings of any rows and columns."""
        out = np.empty((len(rows), len(columns)), np.float32)
        column_groups = self._group_by_tile(columns)
        for i, row_places, tile_rows in self._group_by_tile(rows):
            for k, column_places, tile_columns in column_groups:
                tile = self.tiles[i, k] if (i, k) in self.tiles else self.tiles[k, i].T
                out[np.ix_(row_places, column_places)] = tile[np.ix_(tile_rows, tile_columns)]
        return out

    def _group_by_tile(self, indices: Indices) -> list[tuple[int, Indices, Indices]]:
        owners, offsets = np.divmod(indices, self.grid.size)
        return [
            (owner, np.flatnonzero(owners == owner), offsets[owners == owner]) for owner in np.unique(owners)
        ]


def _in_blocks(vectors: Array) -> Tile:
    """The vectors as the stack that BLAS multiplies fastest: a few one by one, and more in whole registers."""
    width = vectors.shape[1]
    if width <= 3:
        return np.ascontiguousarray(vectors.T[:, :, None], np.float32)
    block = np.zeros((1, len(vectors), width + -width % 16), np.float32)
    block[0, :, :width] = vectors
    return block


def span_length(span: slice) -> int:
    return span.stop - span.start
