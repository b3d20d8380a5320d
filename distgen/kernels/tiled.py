"""A matrix held as float32 tiles, by one holder on each worker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter, methodcaller

import numpy as np
import xxhash

from distgen.kernels.holder import TileHolder, in_runs, room_here
from distgen.kernels.operator import Array, Mask, Moments
from distgen.kernels.recipe import Recipe, Room
from distgen.kernels.tiles import Position, Tiles, arithmetic_on, span_length
from distgen.ops.tiles import Tile
from distgen.runtime import current_runtime, plan
from distgen.runtime.progress import Advance
from distgen.runtime.residents import Residents
from distgen.runtime.scratch import Scratch

# Without --scratch, a worker's tiles are checkpointed from this many multiply-adds: minutes of its work.
_WORTH_A_CHECKPOINT = {"cpu": 3e14, "cuda": 300 * plan.CARD_FLOAT16_MULTIPLY_ADDS}
# Tiles that are used once are computed in sweeps of this size, or of enough rows to be worth a pass.
_STREAMED_BYTES, _STREAMED_ROWS = 1 << 29, 8


class TiledKernel:
    """The `KernelOperator` over holders' tiles. Hadamard products are formed tile by tile and never stored."""

    def __init__(self, holders: Residents[TileHolder], window: slice, n_kernels: int) -> None:
        self._holders, self._window = holders, window
        self.n_samples, self.n_kernels = span_length(window), n_kernels

    @property
    def facts(self) -> dict[str, int]:
        """How the tiles were made, for a summary."""
        each = self._holders.call(attrgetter("facts"))
        totals = {name: sum(facts[name] for facts in each) for name in each[0] if name.startswith("tiles_")}
        return {name: value for facts in each for name, value in facts.items()} | totals

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        shares = self._holders.call(
            methodcaller("multiply", polynomials, vectors.astype(np.float32, copy=False), self._window)
        )
        return sum(shares[1:], shares[0].astype(np.float64))

    def moments(self, degree: int, kept: Mask | None = None) -> Moments:
        shares = self._holders.call(methodcaller("moments", degree, self._window, kept))
        sums, diagonals = (np.sum(parts, axis=0) for parts in zip(*shares, strict=True))
        diagonals = np.atleast_2d(diagonals)[:, slice(None) if kept is None else kept]
        if self.n_kernels > 1:
            return Moments(diagonals, sums[-1, :-1], sums[:-1, :-1])
        powers = np.arange(degree)
        return Moments(diagonals, sums[:degree], sums[np.add.outer(powers, powers) + 1])

    def subset(self, samples: slice) -> "TiledKernel":
        return TiledKernel(self._holders, self._shifted(samples), self.n_kernels)

    def to_dense(self, kept: Mask | None = None) -> Array:
        window, size = self._window, self.n_samples if kept is None else np.count_nonzero(kept)
        asked = (
            methodcaller("pieces", window, window) if kept is None else methodcaller("gathered", window, kept)
        )
        dense = np.empty((self.n_kernels, size, size))
        for share in self._holders.call(asked):
            for rows, columns, tile in share:
                dense[:, rows, columns], dense[:, columns, rows] = tile, tile.swapaxes(-1, -2)
        return dense if self.n_kernels > 1 else dense[0]

    def lower_rows(self, rows: slice) -> Tile:
        """Some rows, as far as the last one's diagonal. Entries above the diagonal are arbitrary."""
        block = np.empty((span_length(rows), rows.stop), np.float32)
        asked = methodcaller("pieces", self._shifted(rows), self._shifted(slice(0, rows.stop)))
        for share in self._holders.call(asked):
            for down, across, tile in share:
                block[down, across] = tile
        return block

    def _shifted(self, samples: slice) -> slice:
        return slice(self._window.start + samples.start, self._window.start + samples.stop)


@contextmanager
def hold_kernel(recipe: Recipe, *, purpose: str = "", reserved: int = 0) -> Iterator[TiledKernel]:
    """Compute a symmetric matrix, and hold it until the block ends.

    Args:
        recipe: The matrix.
        purpose: What tells this job from others that may need the same matrix at the same time, and would
            otherwise share its scratch folder and clear it under each other.
        reserved: The memory that this process needs meanwhile.
    """
    runtime = current_runtime()
    panels = recipe.grid.panels(runtime.n_workers)

    def scratch() -> Scratch:
        return runtime.scratch_folder(xxhash.xxh3_128_hexdigest((recipe.fingerprint() + purpose).encode()))

    with runtime.job():
        if not runtime.cluster:
            room_here(recipe, len(panels[0]), reserved)  # refuses before the first pass over the inputs
        recipe.prepare()
        with runtime.stage(recipe.stage, None if runtime.cluster else len(panels[0])) as advance:
            # Here the folder's name, which takes a pass over the inputs, is worked out only if it is needed.
            folder = partial(_itself, scratch()) if runtime.cluster else scratch
            build = partial(
                TileHolder,
                durable=is_durable(recipe),
                reserved=0 if runtime.cluster else reserved,
                advance=_for_workers(advance),
            )
            holders = Residents([partial(build, recipe, panel, folder) for panel in panels])
        with holders:
            yield TiledKernel(holders, slice(0, recipe.grid.n_rows), recipe.grid.layers)


def is_durable(recipe: Recipe) -> bool:
    """Whether all of a recipe's tiles are written to scratch space, so that a killed job can go on."""
    runtime = current_runtime()
    cost = recipe.entry_cost * recipe.grid.n_entries / runtime.n_workers
    return cost > (0 if runtime.scratch else _WORTH_A_CHECKPOINT[recipe.device])


def multiply_once(recipe: Recipe, polynomial: Array, vector: Array) -> Array:
    """(c₁·H₁ + c₂·H₂ + …) @ `vector`, for a matrix of any size whose tiles are dropped once they are used."""
    runtime = current_runtime()
    panels = recipe.grid.panels(runtime.n_workers)
    recipe.prepare()
    with runtime.stage(recipe.stage, None if runtime.cluster else len(panels[0])) as advance:
        stream = partial(_Streamed, recipe, polynomial, vector.astype(np.float32), _for_workers(advance))
        with Residents([partial(stream, panel) for panel in panels]) as results:
            return np.sum(results.call(attrgetter("product")), axis=0)


def to_matrix(recipe: Recipe) -> Array:
    """A small matrix, whole. Of a symmetric one, too, both halves."""
    recipe.prepare()
    if recipe.filled_on == "cpu":
        return _Whole(recipe).matrix
    with Residents([partial(_Whole, recipe)]) as worker:  # this process may have no card
        return worker.call(attrgetter("matrix"))[0]


class _Whole:
    def __init__(self, recipe: Recipe) -> None:
        grid = recipe.grid
        tiles, self.matrix = (
            Tiles(grid, grid.panels(1)[0], recipe.filled_on),
            np.empty((grid.n_rows, grid.n_columns)),
        )
        recipe.fill(tiles, lambda steps: None)
        for (i, k), tile in tiles.items():
            self.matrix[grid.rows[i], grid.columns[k]] = entries = tiles.arithmetic.to_host(tile)
            if grid.symmetric:
                self.matrix[grid.columns[k], grid.rows[i]] = entries.T

    def close(self) -> None:
        """It holds nothing but the matrix."""


def streamed_length(recipe: Recipe, room: Room) -> int:
    """How many tiles `multiply_once` computes at a time."""
    grid = recipe.grid
    if recipe.filled_on == "cuda":
        return room.computed  # reading the genotypes again would take as long as their products
    return min(room.computed, max(_STREAMED_BYTES // grid.tile_bytes, _STREAMED_ROWS * len(grid.columns)))


class _Streamed:
    """One worker's share of `multiply_once`."""

    def __init__(
        self, recipe: Recipe, polynomial: Array, vector: Tile, advance: Advance, panel: Sequence[Position]
    ) -> None:
        grid = recipe.grid
        self.product = np.zeros(grid.n_rows)
        for sweep in in_runs(panel, streamed_length(recipe, room_here(recipe, len(panel), 0))):
            tiles = Tiles(grid, sweep, recipe.filled_on)
            recipe.fill(tiles, advance)
            # With one vector the arithmetic is nothing beside computing the tiles.
            pieces = ((grid.rows[i], grid.columns[k], tile) for (i, k), tile in tiles.items())
            product = tiles.arithmetic.multiply(
                pieces, polynomial[None], vector[:, None], grid.n_rows, symmetric=False
            )
            self.product += product.ravel()
            del tiles
        arithmetic_on(recipe.filled_on).release()

    def close(self) -> None:
        """It holds nothing."""


def _itself(folder: Scratch) -> Scratch:
    return folder


def _for_workers(advance: Advance) -> Advance:
    """A progress bar cannot be sent to another process."""
    return (lambda steps: None) if current_runtime().cluster else advance
