"""The product kernel, K = ZZ'/m, computed block by block into tiles."""

import mmap
import sys

import numpy as np
from numpy.typing import NDArray

from distgen.errors import require_choice
from distgen.kernels.operator import Array, Indices
from distgen.kernels.pairwise import add_shared_calls, divide_by_shared_calls
from distgen.kernels.precision import PRECISIONS, float32_is_cheap
from distgen.kernels.recipe import Recipe
from distgen.kernels.rounding import BLOCK_VARIANTS, IntegerBlock, Operand, Rounding, split_evenly
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiles import TileGrid, Tiles, map_spans, span_length
from distgen.ops.expand import expand_float32, expand_int8
from distgen.ops.int8 import int8_is_usable, int8_product
from distgen.ops.packed import Packed, packed_width
from distgen.ops.tiles import Tile, add_centred
from distgen.runtime import current_runtime
from distgen.runtime.progress import Advance

MISSING_RULES = ("mean", "pairwise")

# Variants are regrouped by weight within a slab, so a slab must hold many blocks' worth.
_SLAB_BYTES = 1 << 27
_SMALLEST_SLAB = 4 * BLOCK_VARIANTS
_FLOAT_BLOCK_VARIANTS = BLOCK_VARIANTS // 4
_TORCH_BYTES = 250 << 20
# A block of the source, its subset, and a tile's product.
_THREAD_BYTES = 24 << 20


class ProductKernel(Recipe):
    """The kernel among the samples of `rows`, or between them and those of `columns`.

    Args:
        rows: Standardised genotypes.
        columns: Other samples, at the same variants and frequencies.
        missing: "mean" divides every entry by m. "pairwise" divides by the variants called in both samples.
        precision: "fast" takes int8 products where they keep the error contract, and "full" takes float32.
        divisor: m, where it is more than the variants given, because the rest are missing in every row.
        tile_size: The side of a tile, a multiple of four.
    """

    def __init__(
        self,
        rows: Standardized,
        columns: Standardized | None = None,
        *,
        missing: str = "mean",
        precision: str = "auto",
        divisor: int | None = None,
        tile_size: int | None = None,
    ) -> None:
        require_choice("--missing", missing, MISSING_RULES)
        require_choice("--precision", precision, PRECISIONS)
        self.rows, self.columns, self.pairwise = rows, columns or rows, missing == "pairwise"
        self.grid = TileGrid.of(rows.n_samples, columns.n_samples if columns else None, tile_size)
        self.divisor, self.entry_cost = divisor or rows.n_variants, rows.n_variants
        self.copies = 2 if self.pairwise else 1
        cheap = float32_is_cheap(self.grid.n_entries, rows.n_variants)
        self.fast = precision == "fast" or (precision == "auto" and not cheap)
        # The slabs decide the rounding, so they depend on the shape alone and not on the memory.
        longest = max(_SMALLEST_SLAB, _SLAB_BYTES // packed_width(max(self.grid.n_rows, self.grid.n_columns)))
        self._slab_length = -(-rows.n_variants // -(-rows.n_variants // longest))

    def prepare(self) -> None:
        if self.fast or self.grid.symmetric:
            _ = self.rows.squared_norms
        if self.fast:
            _ = self.columns.squared_norms, self.rows.missing_rates, self.columns.missing_rates

    def describe(self) -> list[object]:
        calls = [side.genotypes.fingerprint() for side in (self.rows, self.columns)]
        return [*calls, self.rows.frequencies, self.rows.swapped, self.pairwise, self.divisor, self.fast]

    def work_bytes(self) -> int:
        grid = self.grid
        read = grid.n_rows if grid.symmetric else grid.n_rows + grid.n_columns
        slab = packed_width(read) * self._slab_length * (3 if self.pairwise else 2) // 2
        # Every column is expanded, and the rows too unless so few are held that they hardly count.
        rows = min(grid.n_rows, current_runtime().memory // (4 * grid.n_columns) + 2 * grid.size)
        operands = (grid.n_columns + rows) * min(BLOCK_VARIANTS, 4 * self.rows.n_variants)
        library = _TORCH_BYTES if self.fast and "torch" not in sys.modules else 0
        return slab + operands + library + _THREAD_BYTES * current_runtime().threads

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        rounding = Rounding(self.rows, self.columns) if self.fast and int8_is_usable() else None
        builder = _Builder(tiles, self.rows, self.columns, 1 / self.divisor)
        shared = Tiles(self.grid, list(tiles)) if self.pairwise else None
        int8_variants, per_variant = 0, len(tiles) / self.rows.n_variants
        for span in self.slabs():
            slabs = builder.load(span)
            blocks, others = rounding.plan(span, *slabs) if rounding else ([], np.arange(span_length(span)))
            for block in blocks:
                builder.add_int8(block)
                int8_variants += len(block.variants)
                advance(per_variant * len(block.variants))
            for variants in split_evenly(others, _FLOAT_BLOCK_VARIANTS):
                builder.add_float32(variants)
                advance(per_variant * len(variants))
            if shared:
                add_shared_calls(shared, *slabs)
            del slabs
        if self.grid.symmetric:
            tiles.mirror(self.rows.squared_norms / self.divisor)
        if shared:
            divide_by_shared_calls(tiles, shared, self.divisor)
        return {"int8_variants": int8_variants}

    def slabs(self) -> list[slice]:
        """The runs of variants that are read at once."""
        n_variants, length = self.rows.n_variants, self._slab_length
        return [slice(start, min(start + length, n_variants)) for start in range(0, n_variants, length)]


class SharedCalls(Recipe):
    """The divisors of a symmetric pairwise kernel."""

    stage = "calls in common"

    def __init__(self, kernel: ProductKernel) -> None:
        self._kernel, self.grid = kernel, kernel.grid

    def describe(self) -> list[object]:
        return self._kernel.describe()

    def work_bytes(self) -> int:
        return self._kernel.work_bytes()

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        for span in self._kernel.slabs():
            slab = self._kernel.rows.read(span)
            add_shared_calls(tiles, slab, slab)
            del slab
        advance(len(tiles))
        return {}


class _Builder:
    """Adds `factor` · ZZ' to some tiles, for variants of the slab that was loaded last."""

    def __init__(self, tiles: Tiles, rows: Standardized, columns: Standardized, factor: float) -> None:
        self._tiles, self._rows, self._columns, self._factor = tiles, rows, columns, factor
        self._buffers: dict[tuple[str, int], NDArray[np.int8]] = {}

    def load(self, span: slice) -> tuple[Packed, Packed]:
        self._span = span
        self._row_slab = self._column_slab = np.empty((0, 0), np.uint8)  # frees the last slab first
        self._row_slab = self._rows.read(span)
        self._column_slab = self._row_slab if self._tiles.grid.symmetric else self._columns.read(span)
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

    def add_float32(self, variants: Indices) -> None:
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

    def _operand(self, name: str, span: slice, n_variants: int, dtype: type) -> NDArray:
        """Room for the expanded calls of a tile's samples. It is reused, since fresh pages are slow."""
        width = 4 * packed_width(span_length(span))
        if (name, span.start) not in self._buffers:
            # Mapped, because the allocator would keep buffers of this size long after they are freed.
            self._buffers[name, span.start] = np.frombuffer(
                mmap.mmap(-1, BLOCK_VARIANTS * width, mmap.MAP_PRIVATE), np.int8
            )
        return self._buffers[name, span.start].view(dtype)[: n_variants * width].reshape(n_variants, width)
