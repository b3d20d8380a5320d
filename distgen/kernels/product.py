"""The product kernel, K = ZZ'/m, computed block by block into tiles."""

import sys

import numpy as np

from distgen.data.genotypes.source import block_bytes
from distgen.errors import require_choice
from distgen.kernels.builders import Builder
from distgen.kernels.precision import PRECISIONS, float32_is_cheap
from distgen.kernels.recipe import Recipe
from distgen.kernels.rounding import BLOCK_VARIANTS, HALF_BLOCK_VARIANTS, split_evenly
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiles import Tiles, span_length
from distgen.ops.packed import packed_width
from distgen.runtime import current_runtime
from distgen.runtime.progress import Advance

MISSING_RULES = ("mean", "pairwise")

# Variants are regrouped by weight within a slab, so a slab must hold many blocks' worth.
_SLAB_BYTES = 1 << 27
_SMALLEST_SLAB = 4 * BLOCK_VARIANTS
_TORCH_BYTES = 250 << 20
# A tile's product, beside a block of the source and its subset.
_THREAD_BYTES = 16 << 20


class ProductKernel(Recipe):
    """The kernel among the samples of `rows`, or between them and those of `columns`.

    Args:
        rows: Standardised genotypes.
        columns: Other samples, at the same variants and frequencies.
        missing: "mean" divides every entry by m. "pairwise" divides by the variants called in both samples.
        precision: "fast" takes int8 products, or float16 on a card, where they keep the error contract.
            "full" takes float32.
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
        self.divisor, self.entry_cost = divisor or rows.n_variants, rows.n_variants
        self.lay_out(rows.n_samples, columns.n_samples if columns else None, tile_size)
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
            _ = self.columns.squared_norms
        if self.fast and self.device == "cpu":
            _ = self.rows.missing_rates, self.columns.missing_rates

    def describe(self) -> list[object]:
        calls = [side.genotypes.fingerprint() for side in (self.rows, self.columns)]
        return [*calls, self.rows.levels, self.columns.levels, self.pairwise, self.divisor, self.fast]

    def work_bytes(self) -> int:
        grid = self.grid
        read = grid.n_rows if grid.symmetric else grid.n_rows + grid.n_columns
        slab = packed_width(read) * self._slab_length * (3 if self.pairwise else 2) // 2
        threads = (_THREAD_BYTES + 2 * block_bytes()) * current_runtime().threads
        if self.device == "cuda":
            # Pinned memory comes in powers of two.
            return 2 * slab + threads
        # Every column is expanded, and the rows too unless so few are held that they hardly count.
        rows = min(grid.n_rows, current_runtime().memory // (4 * grid.n_columns) + 2 * grid.size)
        operands = (grid.n_columns + rows) * min(BLOCK_VARIANTS, 4 * self.rows.n_variants)
        library = _TORCH_BYTES if self.fast and "torch" not in sys.modules else 0
        return slab + operands + library + threads

    def card_bytes(self, n_tiles: int) -> int:
        grid = self.grid
        read = grid.n_rows if grid.symmetric else grid.n_rows + grid.n_columns
        operand = 2 * grid.size * min(HALF_BLOCK_VARIANTS, 3 * self.rows.n_variants)
        return 3 * packed_width(read) * self._slab_length + operand * (grid.most_rows(n_tiles) + 2)

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        builder = Builder.of(tiles, self.rows, self.columns, 1 / self.divisor, fast=self.fast)
        shared = Tiles(self.grid, list(tiles), tiles.device) if self.pairwise else None
        rounding, rounded, per_variant = builder.rounding, 0, len(tiles) / self.rows.n_variants
        for span in self.slabs():
            slabs = builder.load(span)
            blocks, others = rounding.plan(span, *slabs) if rounding else ([], np.arange(span_length(span)))
            del slabs
            for block in blocks:
                builder.add_rounded(block)
                rounded += len(block.variants)
                advance(per_variant * len(block.variants))
            for variants in split_evenly(others, builder.precise_variants):
                builder.add_precise(variants)
                advance(per_variant * len(variants))
            if shared:
                builder.add_shared_calls(shared)
        if self.grid.symmetric:
            tiles.mirror(self.rows.squared_norms / self.divisor)
        if shared:
            tiles.for_each(lambda i, k, tile: tiles.arithmetic.divide(tile, shared[i, k], self.divisor))
        return {f"{builder.operands}_variants": rounded}

    def slabs(self) -> list[slice]:
        """The runs of variants that are read at once."""
        n_variants, length = self.rows.n_variants, self._slab_length
        return [slice(start, min(start + length, n_variants)) for start in range(0, n_variants, length)]


class SharedCalls(Recipe):
    """The divisors of a symmetric pairwise kernel."""

    stage = "calls in common"

    def __init__(self, kernel: ProductKernel) -> None:
        self._kernel, self.grid, self.device = kernel, kernel.grid, kernel.device

    def describe(self) -> list[object]:
        return self._kernel.describe()

    def work_bytes(self) -> int:
        return self._kernel.work_bytes()

    def card_bytes(self, n_tiles: int) -> int:
        return self._kernel.card_bytes(n_tiles)

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        builder = Builder.of(tiles, self._kernel.rows, self._kernel.rows, 1.0, fast=False)
        for span in self._kernel.slabs():
            builder.load(span)
            builder.add_shared_calls(tiles)
        advance(len(tiles))
        return {}
