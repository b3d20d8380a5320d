"""The owner of one panel of a symmetric matrix's tiles."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from dask.utils import format_bytes

from distgen.errors import DistgenError
from distgen.kernels.operator import MAX_DEGREE, Array
from distgen.kernels.recipe import Recipe, Room
from distgen.kernels.tiles import Position, TileGrid, Tiles
from distgen.ops.tiles import Tile, as_cubic, cubic, power_sums
from distgen.runtime import current_runtime
from distgen.runtime.progress import Advance
from distgen.runtime.scratch import Scratch

Result = TypeVar("Result")
#: A tile, or the part of it that was asked for, with its rows and columns in the matrix.
Piece = tuple[slice, slice, Tile]

# Each sweep reads all the genotypes, which is cheap only beside a few whole rows of tiles.
_CHECKPOINTS, _FEWEST_ROWS = 8, 4


class TileHolder:
    """Computes its tiles, keeps them in memory or scratch space, and does all work on them.

    Args:
        recipe: The matrix.
        positions: The tiles that are this holder's.
        scratch: Gives the folder for tiles that do not fit in memory. Tiles found there are not computed again.
        durable: Whether to write every tile there, as a checkpoint, if there is space.
        reserved: The memory to leave free.
        advance: Told of each tile.

    Attributes:
        facts: What the recipe said of its work, and the counts of `tiles_spilled` and `tiles_resumed`.
    """

    def __init__(
        self,
        recipe: Recipe,
        positions: Sequence[Position],
        scratch: Callable[[], Scratch],
        *,
        durable: bool,
        reserved: int,
        advance: Advance,
    ) -> None:
        self.grid, self.positions = recipe.grid, positions
        room = room_here(recipe, len(positions), reserved)
        self._kept: dict[Position, Tile] = {}
        self._scratch = scratch() if durable or room.kept < len(positions) else None
        stored = self._find_stored()
        spilled, kept = positions[: len(positions) - room.kept], positions[len(positions) - room.kept :]
        durable = self._has_space(positions, stored, required=False) if durable else False
        if spilled:
            self._has_space(spilled, stored, required=True)
        length = sweep_length(self.grid, len(positions), room, durable=durable)
        self.facts = {"tiles_spilled": len(spilled), "tiles_resumed": len(stored)}
        advance(len(stored))
        for group, keep in ((spilled, False), (kept, True)):
            for sweep in in_runs([position for position in group if position not in stored], length):
                tiles = Tiles(self.grid, sweep)
                self.facts |= recipe.fill(tiles, advance)
                if durable or not keep:
                    tiles.for_each(self._store)
                if keep:
                    self._kept |= tiles
                del tiles
        if resumed := [position for position in kept if position in stored]:
            tiles = Tiles(self.grid, resumed)
            tiles.for_each(self._load)
            self._kept |= tiles

    def close(self) -> None:
        self._kept = {}
        # Nobody else can clear this machine's own folder, and a later job may not run on this machine.
        if self._scratch and self._scratch.root is None and current_runtime().is_worker:
            self._scratch.clear()

    def multiply(self, polynomials: Array, vectors: Tile, window: slice) -> Tile:
        """This panel's share of (c₁·K + c₂·K∘K + …) @ `vectors`, for each row c of `polynomials`.

        K is the diagonal block of the samples in `window`.
        """
        coefficients = [as_cubic(polynomial) for polynomial in polynomials]
        operand, width = _in_blocks(vectors), vectors.shape[1]
        height = len(vectors)

        def multiply_share(pieces: Iterator[Piece]) -> Tile:
            total = np.zeros((len(coefficients), len(operand), height, operand.shape[2]), np.float32)
            work = np.empty(self.grid.tile_bytes // 4, np.float32)
            for rows, columns, tile in pieces:
                term = work[: tile.size].reshape(tile.shape)
                for polynomial, product in zip(coefficients, total, strict=True):
                    cubic(np.ascontiguousarray(tile), polynomial, term)
                    product[:, rows] += term @ operand[:, columns]
                    if rows != columns:
                        product[:, columns] += term.T @ operand[:, rows]
            return total

        total, *others = self._visit(multiply_share, window, window)
        for other in others:
            total += other
        return total.transpose(0, 2, 1, 3).reshape(len(total), height, -1)[:, :, :width]

    def moments(self, window: slice) -> tuple[Array, Array]:
        """This panel's share of a diagonal block's `power_sums`, and of its diagonal."""
        diagonal = np.zeros(window.stop - window.start)

        def add_share(pieces: Iterator[Piece]) -> Array:
            total = np.zeros(2 * MAX_DEGREE)
            for rows, columns, tile in pieces:
                total += power_sums(np.ascontiguousarray(tile)) * (1 if rows == columns else 2)
                if rows == columns:
                    diagonal[rows] = tile.diagonal()
            return total

        return np.sum(self._visit(add_share, window, window), axis=0), diagonal

    def pieces(self, rows: slice, columns: slice) -> list[Piece]:
        """The parts of this panel's tiles that lie in a block, with their places in the block."""

        def collect(pieces: Iterator[Piece]) -> list[Piece]:
            # A tile that was read from scratch lies in a buffer that the next one will use.
            return [(down, across, tile.copy() if self._scratch else tile) for down, across, tile in pieces]

        return [piece for share in self._visit(collect, rows, columns) for piece in share]

    def _visit(self, task: Callable[[Iterator[Piece]], Result], rows: slice, columns: slice) -> list[Result]:
        """Deal the tiles of a block among the threads, and run `task` on each thread's."""
        down, across = _overlaps(self.grid.rows, rows), _overlaps(self.grid.columns, columns)
        chosen = [(i, k) for i, k in self.positions if i in down and k in across]

        def read(share: list[Position]) -> Iterator[Piece]:
            buffer = np.empty(self.grid.tile_bytes // 4 if self._scratch else 0, np.float32)
            for i, k in share:
                if (tile := self._kept.get((i, k))) is None:
                    height, width = self.grid.shape((i, k))
                    self._load(i, k, tile := buffer[: height * width].reshape(height, width))
                yield down[i][0], across[k][0], tile[down[i][1], across[k][1]]

        runtime = current_runtime()
        count = max(1, min(runtime.threads, len(chosen)))
        return runtime.map(lambda share: task(read(share)), [chosen[first::count] for first in range(count)])

    def _store(self, i: int, k: int, tile: Tile) -> None:
        assert self._scratch is not None
        self._scratch.write(f"{i}.{k}", tile)

    def _load(self, i: int, k: int, tile: Tile) -> None:
        assert self._scratch is not None
        self._scratch.read_into(f"{i}.{k}", tile)

    def _find_stored(self) -> set[Position]:
        sizes = self._scratch.sizes() if self._scratch else {}
        return (
            {
                (i, k)
                for i, k in self.positions
                if sizes.get(f"{i}.{k}") == 4 * np.prod(self.grid.shape((i, k)))
            }
            if sizes
            else set()
        )

    def _has_space(self, positions: Sequence[Position], stored: set[Position], *, required: bool) -> bool:
        assert self._scratch is not None
        needed, free = len(set(positions) - stored) * self.grid.tile_bytes, self._scratch.free_bytes()
        if required and needed > free:
            raise DistgenError(
                f"The tiles that do not fit in memory need {format_bytes(needed)} in {self._scratch}, which has "
                f"{format_bytes(int(free))} free. Give a larger --scratch, or raise --memory."
            )
        return needed <= free


def room_here(recipe: Recipe, n_tiles: int, reserved: int) -> Room:
    runtime = current_runtime()
    return Room.of(recipe, n_tiles, budget=runtime.memory, spare=runtime.spare_memory(), reserved=reserved)


def sweep_length(grid: TileGrid, n_tiles: int, room: Room, *, durable: bool) -> int:
    """How many of a holder's tiles one pass over the inputs computes."""
    between_checkpoints = max(-(-n_tiles // _CHECKPOINTS), _FEWEST_ROWS * len(grid.columns))
    return min(room.computed, between_checkpoints) if durable else room.computed


def in_runs(positions: Sequence[Position], longest: int) -> list[Sequence[Position]]:
    """As few runs as can be, of nearly equal length."""
    count = -(-len(positions) // longest)
    return [
        positions[len(positions) * run // count : len(positions) * (run + 1) // count] for run in range(count)
    ]


def _overlaps(spans: list[slice], window: slice) -> dict[int, tuple[slice, slice]]:
    """For each span that meets the window: what they share, counted from the window's start and from its own."""
    found = {}
    for index, span in enumerate(spans):
        start, stop = max(span.start, window.start), min(span.stop, window.stop)
        if start < stop:
            found[index] = (
                slice(start - window.start, stop - window.start),
                slice(start - span.start, stop - span.start),
            )
    return found


def _in_blocks(vectors: Tile) -> Tile:
    """The vectors as the stack that BLAS multiplies fastest: a few one by one, and more in whole registers."""
    width = vectors.shape[1]
    if width <= 3:
        return np.ascontiguousarray(vectors.T[:, :, None])
    block = np.zeros((1, len(vectors), width + -width % 16), np.float32)
    block[0, :, :width] = vectors
    return block
