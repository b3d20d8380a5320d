"""The divisors of `--missing pairwise`: how many variants are called in both of two samples."""

import numpy as np

from distgen.kernels.tiles import Tiles, map_spans, span_length
from distgen.ops.missing import Bits, add_called_in_both, missing_bits
from distgen.ops.packed import Packed
from distgen.ops.tiles import Tile


def add_shared_calls(counts: Tiles, row_slab: Packed, column_slab: Packed) -> None:
    """Add the variants of a slab that each pair of samples has both called."""

    def bits_of(slab: Packed, spans: dict[int, slice]) -> dict[int, tuple[Bits, np.ndarray]]:
        def mark(span: slice) -> tuple[Bits, np.ndarray]:
            bits = missing_bits(slab, span.start, span_length(span))
            return bits, np.bitwise_count(bits).sum(axis=0, dtype=np.int64)

        return map_spans(mark, spans)

    if counts.grid.symmetric:
        rows = columns = bits_of(row_slab, counts.rows | counts.columns)
    else:
        rows, columns = bits_of(row_slab, counts.rows), bits_of(column_slab, counts.columns)

    def add(i: int, k: int, tile: Tile) -> None:
        (row_bits, row_gaps), (column_bits, column_gaps) = rows[i], columns[k]
        add_called_in_both(tile, row_bits, column_bits, len(row_slab) - row_gaps, column_gaps)

    counts.for_each(add)
