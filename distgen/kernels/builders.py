"""Adding a slab of variants to some tiles, on the processor or on the card."""

import mmap
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgen.kernels.coding import Dominance
from distgen.kernels.operator import Array, Indices
from distgen.kernels.pairwise import add_shared_calls
from distgen.kernels.rounding import (
    BLOCK_VARIANTS,
    HALF_BLOCK_VARIANTS,
    Block,
    HalfRounding,
    Int8Rounding,
    Operand,
    Rounding,
    UnevenRounding,
)
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiles import Tiles, map_spans, span_length
from distgen.ops.expand import expand_float32, expand_int8
from distgen.ops.int8 import int8_is_usable, int8_product
from distgen.ops.packed import MISSING, Packed, packed_width
from distgen.ops.tiles import Tile, add_centred


class Builder(ABC):
    """Adds `factor` · ZZ' to some tiles, for variants of the slab that was loaded last.

    Attributes:
        rounding: Chooses the blocks for `add_rounded`. It is None where every variant takes `add_precise`.
    """

    rounding: Rounding | None
    #: What `add_rounded` multiplies.
    operands: str
    #: The most variants that `add_precise` takes.
    precise_variants: int

    def __init__(self, tiles: Tiles, rows: Standardized, columns: Standardized, factor: float) -> None:
        self._tiles, self._rows, self._columns, self._factor = tiles, rows, columns, factor

    @staticmethod
    def of(
        tiles: Tiles, rows: Standardized, columns: Standardized, factor: float, *, fast: bool
    ) -> "Builder":
        return (CardBuilder if tiles.device == "cuda" else CpuBuilder)(
            tiles, rows, columns, factor, fast=fast
        )

    @abstractmethod
    def load(self, span: slice) -> tuple[Packed, Packed]:
        """Read a run of variants, and give the calls of the rows and of the columns."""

    @abstractmethod
    def add_rounded(self, block: Block) -> None: ...

    @abstractmethod
    def add_precise(self, variants: Indices) -> None: ...

    @abstractmethod
    def add_shared_calls(self, counts: Tiles) -> None:
        """Add to `counts` the slab's variants that each pair of samples has both called."""


class CpuBuilder(Builder):
    operands, precise_variants = "int8", BLOCK_VARIANTS // 4

    def __init__(
        self, tiles: Tiles, rows: Standardized, columns: Standardized, factor: float, *, fast: bool
    ) -> None:
        super().__init__(tiles, rows, columns, factor)
        rounding = UnevenRounding if isinstance(rows, Dominance) else Int8Rounding
        self.rounding = rounding(rows, columns) if fast and int8_is_usable() else None
        self._buffers: dict[tuple[str, int], NDArray[np.int8]] = {}

    def load(self, span: slice) -> tuple[Packed, Packed]:
        self._span = span
        self._row_slab = self._column_slab = np.empty((0, 0), np.uint8)  # frees the last slab first
        self._row_slab = self._rows.read(span)
        self._column_slab = self._row_slab if self._tiles.grid.symmetric else self._columns.read(span)
        return self._row_slab, self._column_slab

    def add_rounded(self, block: Block) -> None:
        # With means α and β, (A − α)'(B − β) = A'B − A'β − α'B + α'β.
        half_constant = block.left.means @ block.right.means / 2

        def expand(
            name: str, slab: Packed, span: slice, own: Operand, other: Operand
        ) -> tuple[NDArray, NDArray]:
            values = self._operand(name, span, len(block.variants), np.int8)
            sums: Array = np.full(values.shape[1], -half_constant)
            expand_int8(slab, block.variants, own.levels, span.start, values, other.means, sums)
            return values, np.rint(sums).astype(np.int32)

        tiles, scale = self._tiles, np.float32(block.scale * self._factor)
        lefts = map_spans(
            lambda span: expand("left", self._row_slab, span, block.left, block.right), tiles.rows
        )
        rights = map_spans(
            lambda span: expand("right", self._column_slab, span, block.right, block.left), tiles.columns
        )

        def add(i: int, k: int, tile: Tile) -> None:
            (left, row_offsets), (right, column_offsets) = lefts[i], rights[k]
            add_centred(tile, int8_product(left, right), scale, row_offsets, column_offsets)

        tiles.for_each(add)

    def add_precise(self, variants: Indices) -> None:
        def expand_side(
            name: str, side: Standardized, slab: Packed, spans: dict[int, slice]
        ) -> dict[int, Tile]:
            levels = (side.levels[self._span][variants] * np.sqrt(self._factor)).astype(np.float32)

            def expand(span: slice) -> Tile:
                values = self._operand(name, span, len(variants), np.float32)
                expand_float32(slab, variants, levels, span.start, values)
                return values[:, : span_length(span)]

            return map_spans(expand, spans)

        tiles = self._tiles
        if tiles.grid.symmetric:
            lefts = rights = expand_side("right", self._rows, self._row_slab, tiles.rows | tiles.columns)
        else:
            lefts = expand_side("left", self._rows, self._row_slab, tiles.rows)
            rights = expand_side("right", self._columns, self._column_slab, tiles.columns)

        def add(i: int, k: int, tile: Tile) -> None:
            tile += lefts[i].T @ rights[k]

        tiles.for_each(add)

    def add_shared_calls(self, counts: Tiles) -> None:
        add_shared_calls(counts, self._row_slab, self._column_slab)

    def _operand(self, name: str, span: slice, n_variants: int, dtype: type) -> NDArray:
        """Room for the expanded calls of a tile's samples. It is reused, since fresh pages are slow."""
        width = 4 * packed_width(span_length(span))
        if (name, span.start) not in self._buffers:
            # Mapped, because the allocator would keep buffers of this size long after they are freed.
            self._buffers[name, span.start] = np.frombuffer(
                mmap.mmap(-1, BLOCK_VARIANTS * width, mmap.MAP_PRIVATE), np.int8
            )
        return self._buffers[name, span.start].view(dtype)[: n_variants * width].reshape(n_variants, width)


class CardBuilder(Builder):
    """Only queues the products, so that the next slab is read and copied while the card works."""

    operands, precise_variants = "float16", HALF_BLOCK_VARIANTS // 3

    def __init__(
        self, tiles: Tiles, rows: Standardized, columns: Standardized, factor: float, *, fast: bool
    ) -> None:
        from distgen.ops.card.products import Ferry

        super().__init__(tiles, rows, columns, factor)
        self.rounding = HalfRounding(rows, columns) if fast else None
        self._ferries = [(side, Ferry()) for side in ([rows] if tiles.grid.symmetric else [rows, columns])]

    def load(self, span: slice) -> tuple[Packed, Packed]:
        self._span, self._calls, slabs = span, [], []
        for side, ferry in self._ferries:
            slabs.append(side.read(span, ferry.buffer(span_length(span), packed_width(side.n_samples))))
            self._calls.append(ferry.carry(slabs[-1]))
        return slabs[0], slabs[-1]

    def add_rounded(self, block: Block) -> None:
        self._add(
            self._tiles, block.variants, block.left.levels, block.right.levels, block.scale * self._factor
        )

    def add_precise(self, variants: Indices) -> None:
        left, right = (side.levels[self._span][variants] for side in (self._rows, self._columns))
        if self.rounding is None:
            self._add(self._tiles, variants, left.astype(np.float32), right.astype(np.float32), self._factor)
            return
        # A level is its float16 and a remainder. Three such products take a fifth of the time of one in float32.
        left_rest, right_rest = left - left.astype(np.float16), right - right.astype(np.float16)
        tables = np.vstack([left_rest, left, left]), np.vstack([right, right_rest, right])
        lefts, rights = (table.astype(np.float16) for table in tables)
        self._add(self._tiles, np.tile(variants, 3), lefts, rights, self._factor)

    def add_shared_calls(self, counts: Tiles) -> None:
        for first in range(0, span_length(self._span), HALF_BLOCK_VARIANTS):
            variants = np.arange(span_length(self._span))[first : first + HALF_BLOCK_VARIANTS]
            called = np.tile(np.arange(4) != MISSING, (len(variants), 1)).astype(np.float16)
            self._add(counts, variants, called, called, 1.0)

    def _add(
        self, tiles: Tiles, variants: Indices, left: NDArray[Any], right: NDArray[Any], factor: float
    ) -> None:
        from distgen.ops.card import upload
        from distgen.ops.card.products import add_product, expand

        rows, left_levels, right_levels = map(upload, (variants, left, right))
        # A sweep is a run of rows, so few rows and one column at a time take the least memory.
        lefts = {i: expand(self._calls[0], rows, left_levels, span) for i, span in tiles.rows.items()}
        for k, span in tiles.columns.items():
            column = expand(self._calls[-1], rows, right_levels, span)
            for i in lefts:
                if (i, k) in tiles:
                    add_product(tiles[i, k], lefts[i], column, factor)
