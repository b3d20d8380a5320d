"""The product kernel, K = ZZ'/m, computed block by block into tiles."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distgen.errors import require_choice
from distgen.kernels.holder import TileGrid, TileHolder, span_length
from distgen.kernels.operator import Array, Indices
from distgen.kernels.pairwise import SharedCalls
from distgen.kernels.precision import PRECISIONS, float32_is_cheap
from distgen.kernels.rounding import BLOCK_VARIANTS, IntegerBlock, Operand, Rounding, split_evenly
from distgen.kernels.standardized import Standardized
from distgen.ops.expand import expand_float32, expand_int8
from distgen.ops.int8 import int8_is_usable, int8_product
from distgen.ops.packed import Packed, packed_width
from distgen.ops.tiles import Tile, add_centred
from distgen.runtime import current_runtime

MISSING_RULES = ("mean", "pairwise")

# Variants are regrouped by weight within a slab, so a slab must hold many blocks' worth.
_SLAB_BYTES = 1 << 27
_SMALLEST_SLAB = 4 * BLOCK_VARIANTS
_FLOAT_BLOCK_VARIANTS = BLOCK_VARIANTS // 4


@dataclass(frozen=True)
class Product:
    """A computed product kernel.

    Attributes:
        holder: Its tiles.
        shared_calls: For `missing="pairwise"`, tiles of each entry's divisor.
        int8_variants: How many variants took the int8 product. The others took float32.
    """

    holder: TileHolder
    shared_calls: TileHolder | None
    int8_variants: int


def product_kernel(
    rows: Standardized,
    columns: Standardized | None = None,
    *,
    missing: str = "mean",
    precision: str = "auto",
    divisor: int | None = None,
    tile_size: int | None = None,
) -> Product:
    """The kernel among the samples of `rows`, or between them and those of `columns`.

    Args:
        rows: Standardised genotypes.
        columns: Other samples, at the same variants and frequencies.
        missing: "mean" divides every entry by m. "pairwise" divides by the variants called in both samples.
        precision: "fast" takes int8 products where they keep the error contract, and "full" takes float32.
        divisor: m, where it is more than the variants given, because the rest are missing in every row.
        tile_size: The side of a tile, a multiple of four.
    """
    require_choice("--missing", missing, MISSING_RULES)
    require_choice("--precision", precision, PRECISIONS)
    columns = columns or rows
    square = TileGrid.square(columns.n_samples, tile_size)
    grid = TileGrid(rows.n_samples, columns.n_samples, square.size, symmetric=columns is rows)
    runtime = current_runtime()
    runtime.require_memory(
        product_bytes(grid, rows.n_variants, missing),
        f"The kernel of {grid.n_rows:,} × {grid.n_columns:,} samples",
        "Raise --memory, or --keep fewer samples.",
    )
    if precision == "auto":
        precision = "full" if float32_is_cheap(grid.nbytes // 4, rows.n_variants) else "fast"
    with runtime.stage("kernel", total=rows.n_variants) as advance:
        rounding = Rounding(rows, columns) if precision == "fast" and int8_is_usable() else None
        divisor = divisor or rows.n_variants
        builder = _Builder(TileHolder(grid), rows, columns, 1 / divisor)
        shared = SharedCalls(grid) if missing == "pairwise" else None
        int8_variants, length = 0, _slab_length(grid, rows.n_variants)
        for start in range(0, rows.n_variants, length):
            span = slice(start, min(start + length, rows.n_variants))
            slabs = builder.load(span)
            blocks, others = rounding.plan(span, *slabs) if rounding else ([], np.arange(span_length(span)))
            for block in blocks:
                builder.add_int8(block)
                int8_variants += len(block.variants)
                advance(len(block.variants))
            for variants in split_evenly(others, _FLOAT_BLOCK_VARIANTS):
                builder.add_float32(variants)
                advance(len(variants))
            if shared:
                shared.add(*slabs)
            del slabs
        if grid.symmetric:
            builder.holder.mirror(rows.squared_norms / divisor)
        if shared:
            shared.divide(builder.holder, divisor)
    return Product(builder.holder, shared.holder if shared else None, int8_variants)


def product_bytes(grid: TileGrid, n_variants: int, missing: str) -> int:
    """The memory that `product_kernel` needs: tiles, a slab of calls, and one block's operands."""
    n_samples = grid.n_rows if grid.symmetric else grid.n_rows + grid.n_columns
    slab = packed_width(n_samples) * _slab_length(grid, n_variants)
    operands = 2 * n_samples * min(BLOCK_VARIANTS, 4 * n_variants)
    return grid.nbytes * (2 if missing == "pairwise" else 1) + slab + operands


def _slab_length(grid: TileGrid, n_variants: int) -> int:
    longest = max(_SMALLEST_SLAB, _SLAB_BYTES // packed_width(max(grid.n_rows, grid.n_columns)))
    return -(-n_variants // -(-n_variants // longest))


class _Builder:
    """Adds `factor` · ZZ' to a holder's tiles, for variants of the slab that was loaded last."""

    def __init__(self, holder: TileHolder, rows: Standardized, columns: Standardized, factor: float) -> None:
        self.holder, self._rows, self._columns, self._factor = holder, rows, columns, factor
        self._buffers: dict[tuple[str, int], NDArray[np.int8]] = {}

    def load(self, span: slice) -> tuple[Packed, Packed]:
        self._span = span
        self._row_slab = self._column_slab = np.empty((0, 0), np.uint8)  # frees the last slab first
        self._row_slab = self._rows.read(span)
        self._column_slab = self._row_slab if self.holder.grid.symmetric else self._columns.read(span)
        return self._row_slab, self._column_slab

    def add_int8(self, block: IntegerBlock) -> None:
        # With means α and β, (A − α)'(B − β) = A'B − A'β − α'B + α'β.
        half_constant = block.left.means @ block.right.means / 2

        def expand(
            name: str, slab: Packed, span: slice, own: Operand, other: Operand
        ) -> tuple[NDArray, NDArray]:
            values = self._operand(name, span, len(block.variants), np.int8)
            sums: Array = np.full(values.shape[1], -half_constant)
            expand_int8(slab, block.variants, own.levels, span.start, values, other.means, sums)
            return values, np.rint(sums).astype(np.int32)

        runtime, holder = current_runtime(), self.holder
        lefts = runtime.map(
            lambda span: expand("left", self._row_slab, span, block.left, block.right), holder.rows
        )
        rights = runtime.map(
            lambda span: expand("right", self._column_slab, span, block.right, block.left), holder.columns
        )
        scale = np.float32(block.scale * self._factor)

        def add(i: int, k: int, tile: Tile) -> None:
            (left, row_offsets), (right, column_offsets) = lefts[i], rights[k]
            add_centred(tile, int8_product(left, right), scale, row_offsets, column_offsets)

        holder.for_each(add)

    def add_float32(self, variants: Indices) -> None:
        def expand_side(name: str, side: Standardized, slab: Packed, spans: list[slice]) -> list[Tile]:
            levels = (side.levels[self._span][variants] * np.sqrt(self._factor)).astype(np.float32)

            def expand(span: slice) -> Tile:
                values = self._operand(name, span, len(variants), np.float32)
                expand_float32(slab, variants, levels, span.start, values)
                return values[:, : span_length(span)]

            return current_runtime().map(expand, spans)

        holder = self.holder
        lefts = rights = expand_side("left", self._rows, self._row_slab, holder.rows)
        if not holder.grid.symmetric:
            rights = expand_side("right", self._columns, self._column_slab, holder.columns)

        def add(i: int, k: int, tile: Tile) -> None:
            tile += lefts[i].T @ rights[k]

        holder.for_each(add)

    def _operand(self, name: str, span: slice, n_variants: int, dtype: type) -> NDArray:
        """Room for the expanded calls of a tile's samples. It is reused, since fresh pages are slow."""
        width = 4 * packed_width(span_length(span))
        if (name, span.start) not in self._buffers:
            self._buffers[name, span.start] = np.empty(BLOCK_VARIANTS * width, np.int8)
        return self._buffers[name, span.start].view(dtype)[: n_variants * width].reshape(n_variants, width)
