"""Kernels to and from GCTA's files, which hold the lower triangle by rows, in float32."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from distgen.data.gcta import GctaFile
from distgen.errors import DistgenError
from distgen.kernels.holder import TileGrid, TileHolder
from distgen.kernels.operator import Indices
from distgen.kernels.product import Product
from distgen.ops.tiles import Tile, gather_triangle
from distgen.runtime import current_runtime
from distgen.runtime.progress import Advance

SUFFIXES = (".grm.bin", ".grm.N.bin", ".grm.id")

# File rows handled at once: few enough to stay in the processor's cache.
_CHUNK_ROWS = 64


def write_gcta(prefix: str, product: Product, samples: pd.MultiIndex, n_variants: int) -> None:
    """Write the kernel, each entry's divisor, and the IDs."""
    values, counts, ids = (Path(prefix + suffix) for suffix in SUFFIXES)
    divisors = (
        _rows_of(product.shared_calls) if product.shared_calls else lambda out, row: out.fill(n_variants)
    )
    runtime = current_runtime()
    with runtime.stage("writing", total=2 * len(samples)) as advance:
        # A thread for each file, since writes to one file wait for each other.
        files = [(values, _rows_of(product.holder)), (counts, divisors)]
        runtime.map(lambda file: _write_triangle(*file, len(samples), advance), files)
        ids.write_text("".join(f"{family}\t{person}\n" for family, person in samples), encoding="utf-8")


def read_gcta(file: GctaFile, rows: Indices, columns: Indices | None = None) -> TileHolder:
    """The kernel among the file's `rows`, or between them and `columns`."""
    symmetric = columns is None
    columns = rows if columns is None else columns
    grid = TileGrid(len(rows), len(columns), TileGrid.square(len(columns)).size, symmetric)
    runtime = current_runtime()
    runtime.require_memory(
        grid.nbytes, f"The kernel in {file.prefix}", "Raise --memory, or --keep fewer samples."
    )
    holder = TileHolder(grid)

    def read_rows(i: int) -> None:
        tiles = {k: tile for (row, k), tile in holder.tiles.items() if row == i}
        _gather(file, rows[holder.rows[i]], [(columns[holder.columns[k]], tile) for k, tile in tiles.items()])

    def read_columns(k: int) -> None:
        tiles = {i: tile for (i, column), tile in holder.tiles.items() if column == k}
        _gather(
            file, columns[holder.columns[k]], [(rows[holder.rows[i]], tile.T) for i, tile in tiles.items()]
        )

    with runtime.stage("reading the kernel"):
        runtime.map(read_rows, reversed(range(len(holder.rows))))
        if symmetric and (np.diff(rows) > 0).all():
            holder.mirror()
        else:
            # An entry above the file's diagonal is stored in its column's row.
            runtime.map(read_columns, range(len(holder.columns)))
        if not all(holder.for_each(lambda i, k, tile: np.isfinite(tile).all())):
            raise DistgenError(
                f"{file.prefix}.grm.bin holds NaN or infinite entries, as it does for people with no call in "
                "common. Leave those people out with --remove, or compute the kernel again."
            )
    return holder


def fingerprint(file: GctaFile) -> str:
    """A hash of the kernel's entries."""

    def digest(start: int) -> bytes:
        return xxhash.xxh3_64_digest(file.read_rows(start, min(start + _CHUNK_ROWS, file.n_samples)))

    parts = current_runtime().map(digest, range(0, file.n_samples, _CHUNK_ROWS))
    return xxhash.xxh3_128_hexdigest(b"".join(parts))


def _triangle_size(n_rows: int) -> int:
    return n_rows * (n_rows + 1) // 2


def _gather(file: GctaFile, rows: Indices, targets: list[tuple[Indices, Tile]]) -> None:
    """Copy the stored part of the file's `rows` into each target, at the columns that it names."""
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows // _CHUNK_ROWS)) + 1):
        wanted = rows[run]
        first = int(wanted.min())
        flat = file.read_rows(first, int(wanted.max()) + 1)
        starts = wanted * (wanted + 1) // 2 - _triangle_size(first)
        for columns, tile in targets:
            gather_triangle(flat, starts, wanted + 1, columns, tile[run[0] : run[-1] + 1])


def _rows_of(holder: TileHolder) -> Callable[[Tile, int], None]:
    def fill(out: Tile, row: int) -> None:
        i, offset = divmod(row, holder.grid.size)
        parts = [holder.tiles[i, k][offset] for k in range(i)]
        np.concatenate([*parts, holder.tiles[i, i][offset, : offset + 1]], out=out)

    return fill


def _write_triangle(path: Path, fill_row: Callable[[Tile, int], None], n_rows: int, advance: Advance) -> None:
    buffer = np.empty(_CHUNK_ROWS * n_rows, "<f4")
    with path.open("wb") as file:
        for start in range(0, n_rows, _CHUNK_ROWS):
            rows, filled = range(start, min(start + _CHUNK_ROWS, n_rows)), 0
            for row in rows:
                fill_row(buffer[filled : filled + row + 1], row)
                filled += row + 1
            file.write(buffer[:filled].data)
            advance(len(rows))
