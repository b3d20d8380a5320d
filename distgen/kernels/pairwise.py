"""The divisors of `--missing pairwise`: how many variants are called in both of two samples."""

import numpy as np

from distgen.kernels.holder import TileGrid, TileHolder, span_length
from distgen.ops.missing import add_called_in_both, missing_bits
from distgen.ops.packed import Packed
from distgen.ops.tiles import Tile
from distgen.runtime import current_runtime


class SharedCalls:
    """Counts, slab by slab, the variants that each pair of samples has both called."""

    def __init__(self, grid: TileGrid) -> None:
        self.holder = TileHolder(grid)

    def add(self, row_slab: Packed, column_slab: Packed) -> None:
        def bits_of(slab: Packed, spans: list[slice]) -> list[np.ndarray]:
            return current_runtime().map(
                lambda span: missing_bits(slab, span.start, span_length(span)), spans
            )

        holder = self.holder
        rows = bits_of(row_slab, holder.rows)
        columns = rows if holder.grid.symmetric else bits_of(column_slab, holder.columns)
        row_calls = [len(row_slab) - np.bitwise_count(bits).sum(axis=0, dtype=np.int64) for bits in rows]
        column_gaps = [np.bitwise_count(bits).sum(axis=0, dtype=np.int64) for bits in columns]
        holder.for_each(
            lambda i, k, tile: add_called_in_both(tile, rows[i], columns[k], row_calls[i], column_gaps[k])
        )

    def divide(self, kernel: TileHolder, divisor: int) -> None:
        """Replace the kernel's one `divisor` by the counts. A pair with no call in common gets 0."""

        def rescale(i: int, k: int, tile: Tile) -> None:
            counts = self.holder.tiles[i, k]
            tile *= np.divide(divisor, counts, out=np.zeros_like(counts), where=counts > 0)

        kernel.for_each(rescale)
