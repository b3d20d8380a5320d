"""Kernels to and from GCTA's files, which hold the lower triangle by rows, in float32."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from distgen.data.gcta import GctaFile, triangle_size
from distgen.errors import DistgenError
from distgen.kernels.operator import Indices
from distgen.kernels.recipe import Recipe
from distgen.kernels.tiled import hold_kernel
from distgen.kernels.tiles import TileGrid, Tiles, span_length
from distgen.ops.tiles import Tile, gather_triangle
from distgen.runtime import current_runtime
from distgen.runtime.outputs import open_large
from distgen.runtime.progress import Advance

SUFFIXES = (".grm.bin", ".grm.N.bin", ".grm.id")

# File rows handled at once: few enough to stay in the processor's cache.
_CHUNK_ROWS = 64


def write_gcta(
    prefix: str, recipe: Recipe, divisors: Recipe | int, samples: pd.MultiIndex, *, purpose: str
) -> dict[str, int]:
    """Compute and write one kernel, each entry's divisor, and the IDs. Returns `TiledKernel.facts`."""
    values, counts, ids = (Path(prefix + suffix) for suffix in SUFFIXES)
    runtime, grid = current_runtime(), recipe.grid

    def constant_rows(rows: slice) -> Tile:
        return np.broadcast_to(np.full(rows.stop, divisors, np.float32), (span_length(rows), rows.stop))

    def write(files: dict[Path, Callable[[slice], Tile]]) -> None:
        # A thread for each file, since writes to one file wait for each other.
        with runtime.stage("writing", total=len(files) * len(samples)) as advance:
            runtime.map(lambda path: _write_triangle(path, files[path], grid, advance), files)

    with runtime.job():
        with hold_kernel(recipe, purpose=purpose, reserved=writing_bytes(grid)) as kernel:
            write(
                {values: kernel.lower_rows} | ({counts: constant_rows} if isinstance(divisors, int) else {})
            )
            facts = kernel.facts
        if isinstance(divisors, Recipe):
            with hold_kernel(divisors, purpose=purpose, reserved=writing_bytes(grid)) as shared:
                write({counts: shared.lower_rows})
    ids.write_text("".join(f"{family}\t{person}\n" for family, person in samples), encoding="utf-8")
    return facts


def writing_bytes(grid: TileGrid) -> int:
    """A row of tiles, as it arrives and as it is put together."""
    return 3 * grid.tile_bytes * len(grid.columns)


class GctaKernel(Recipe):
    """The kernel among a file's `rows`, or between them and `columns`."""

    stage = "reading the kernel"

    def __init__(self, file: GctaFile, rows: Indices, columns: Indices | None = None) -> None:
        self._file, self._rows, self._columns = file, rows, rows if columns is None else columns
        self.lay_out(len(rows), None if columns is None else len(columns))

    @property
    def filled_on(self) -> str:
        return "cpu"

    def describe(self) -> list[object]:
        return [fingerprint(self._file), self._rows, self._columns]

    def work_bytes(self) -> int:
        return 8 * _CHUNK_ROWS * self._file.n_samples * current_runtime().threads

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        file, rows, columns, runtime = self._file, self._rows, self._columns, current_runtime()

        def read_rows(i: int) -> None:
            targets = [(columns[span], tiles[i, k]) for k, span in tiles.columns.items() if (i, k) in tiles]
            _gather(file, rows[tiles.rows[i]], targets)
            advance(len(targets))

        def read_columns(k: int) -> None:
            targets = [(rows[span], tiles[i, k].T) for i, span in tiles.rows.items() if (i, k) in tiles]
            _gather(file, columns[tiles.columns[k]], targets)

        runtime.map(read_rows, reversed(tiles.rows))
        if self.grid.symmetric and (np.diff(rows) > 0).all():
            tiles.mirror()
        else:
            # An entry above the file's diagonal is stored in its column's row.
            runtime.map(read_columns, tiles.columns)
        if not all(tiles.for_each(lambda i, k, tile: np.isfinite(tile).all())):
            raise DistgenError(
                f"{file.prefix}.grm.bin holds NaN or infinite entries, as it does for people with no call in "
                "common. Leave those people out with --remove, or compute the kernel again."
            )
        return {}


@lru_cache(maxsize=256)
def fingerprint(file: GctaFile) -> str:
    """A hash of the kernel's entries."""

    def digest(start: int) -> bytes:
        return xxhash.xxh3_64_digest(file.read_rows(start, min(start + _CHUNK_ROWS, file.n_samples)).data)

    parts = current_runtime().map(digest, range(0, file.n_samples, _CHUNK_ROWS))
    return xxhash.xxh3_128_hexdigest(b"".join(parts))


def _gather(file: GctaFile, rows: Indices, targets: list[tuple[Indices, Tile]]) -> None:
    """Copy the stored part of the file's `rows` into each target, at the columns that it names."""
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows // _CHUNK_ROWS)) + 1):
        wanted = rows[run]
        first = int(wanted.min())
        flat = file.read_rows(first, int(wanted.max()) + 1)
        starts = wanted * (wanted + 1) // 2 - triangle_size(first)
        for columns, tile in targets:
            gather_triangle(flat, starts, wanted + 1, columns, tile[run[0] : run[-1] + 1])


def _write_triangle(path: Path, rows_of: Callable[[slice], Tile], grid: TileGrid, advance: Advance) -> None:
    with open_large(path, 4 * triangle_size(grid.rows[-1].stop)) as file:
        for rows in grid.rows:
            for length, row in enumerate(rows_of(rows), start=rows.start + 1):
                file.write(row[:length].data)
            advance(span_length(rows))
