"""How a matrix is cut into tiles, and a group of them in memory."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from math import isqrt
from typing import Any, Self, TypeVar

import numpy as np

from distgen.kernels.operator import Array
from distgen.runtime import current_runtime

Position = tuple[int, int]
#: A float32 matrix: a NumPy array, or a tensor on the card.
Tile = Any
Result = TypeVar("Result")

#: Large enough for int8 products at full speed; small enough to waste little above the diagonal.
TILE_SIZE = 768
#: A product of this size takes ten times as long as queueing it does.
CARD_TILE_SIZE = 4096
_SMALLEST_TILE = 256
_MOST_WHOLE_LAYERS = 8


@dataclass(frozen=True)
class TileGrid:
    """A symmetric matrix keeps only the tiles on and below its diagonal. Several are `layers` of each tile."""

    n_rows: int
    n_columns: int
    size: int
    symmetric: bool
    layers: int = 1

    @classmethod
    def of(
        cls, n_rows: int, n_columns: int | None = None, size: int | None = None, device: str = "cpu"
    ) -> Self:
        """The grid of a symmetric matrix or, given `n_columns`, of any."""
        width = n_rows if n_columns is None else n_columns
        size = size or min(
            CARD_TILE_SIZE if device == "cuda" else TILE_SIZE, max(_SMALLEST_TILE, width // 8 // 64 * 64)
        )
        if size % 4:
            raise ValueError(f"A tile must start on a whole byte of genotypes, so not every {size}.")
        return cls(n_rows, width, size, symmetric=n_columns is None)

    def stacked(self, layers: int) -> Self:
        """The grid of this many such matrices. Its tiles are smaller, so that a few of them always fit."""
        size = self.size // 2 if layers > _MOST_WHOLE_LAYERS and self.size >= TILE_SIZE else self.size
        return replace(self, size=size, layers=layers)

    @cached_property
    def rows(self) -> list[slice]:
        return self._spans(self.n_rows)

    @cached_property
    def columns(self) -> list[slice]:
        return self._spans(self.n_columns)

    @property
    def n_entries(self) -> int:
        return (
            self.n_rows * (self.n_rows + self.size) // 2 if self.symmetric else self.n_rows * self.n_columns
        )

    @property
    def nbytes(self) -> int:
        return 4 * self.layers * self.n_entries

    @property
    def tile_bytes(self) -> int:
        """Of the largest tile."""
        return 4 * self.layers * min(self.size, self.n_rows) * min(self.size, self.n_columns)

    def most_rows(self, n_tiles: int) -> int:
        """In how many rows a run of this many tiles can lie."""
        return min(
            len(self.rows), 2 + (isqrt(2 * n_tiles) if self.symmetric else n_tiles // len(self.columns))
        )

    def shape(self, position: Position) -> tuple[int, ...]:
        sides = span_length(self.rows[position[0]]), span_length(self.columns[position[1]])
        return (self.layers, *sides) if self.layers > 1 else sides

    def panels(self, count: int) -> list[list[Position]]:
        """All tiles, row by row, in at most `count` runs of nearly equal area."""
        positions = [
            (i, k)
            for i in range(len(self.rows))
            for k in range(i + 1 if self.symmetric else len(self.columns))
        ]
        areas = np.array([self.shape(position) for position in positions]).prod(axis=1)
        owners = (np.cumsum(areas) - areas / 2) * count // areas.sum()
        cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1), len(positions)]
        return [positions[start:stop] for start, stop in pairwise(cuts)]

    def _spans(self, length: int) -> list[slice]:
        return [slice(start, min(start + self.size, length)) for start in range(0, length, self.size)]


class Tiles(dict[Position, Tile]):
    """Some of a grid's tiles, which start as zeros.

    Attributes:
        rows, columns: The samples of each row and column of the grid that has a tile here.
    """

    def __init__(self, grid: TileGrid, positions: Sequence[Position], device: str = "cpu") -> None:
        self.grid, self.device, self.arithmetic = grid, device, arithmetic_on(device)
        self.rows = {i: grid.rows[i] for i, _ in positions}
        self.columns = {k: grid.columns[k] for _, k in positions}
        super().__init__(zip(positions, self.arithmetic.zeros(list(map(grid.shape, positions))), strict=True))

    def layer(self, number: int) -> Self:
        """One matrix of a stack, in the same memory."""
        view = copy(self)
        view.grid = replace(self.grid, layers=1)
        view.update({position: tile[number] for position, tile in self.items()})
        return view

    def for_each(self, task: Callable[[int, int, Tile], Result]) -> list[Result]:
        """Run `task(row, column, tile)` on every tile, in parallel."""
        return current_runtime().map(lambda position: task(*position, self[position]), self)

    def mirror(self, diagonal: Array | None = None) -> None:
        """Make the diagonal tiles symmetric from their lower halves, with a new diagonal if one is given."""
        for index, span in self.rows.items():
            if (tile := self.get((index, index))) is not None:
                self.arithmetic.mirror(tile, None if diagonal is None else diagonal[span])


def arithmetic_on(device: str) -> Any:
    """`distgen.ops.tiles`, or the module with the same functions for the card."""
    return import_module("distgen.ops.card.tiles" if device == "cuda" else "distgen.ops.tiles")


def map_spans(function: Callable[[slice], Result], spans: dict[int, slice]) -> dict[int, Result]:
    """`function` of each of a group's `rows` or `columns`, in parallel."""
    return dict(zip(spans, current_runtime().map(function, spans.values()), strict=True))


def span_length(span: slice) -> int:
    return span.stop - span.start
