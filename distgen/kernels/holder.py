"""The owner of one panel of a symmetric matrix's tiles."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from dask.utils import format_bytes

from distgen.errors import DistgenError
from distgen.kernels.operator import Array, Mask
from distgen.kernels.recipe import Recipe, Room
from distgen.kernels.tiles import Position, Tile, TileGrid, Tiles, arithmetic_on, span_length
from distgen.ops.monomials import count_monomials
from distgen.ops.tiles import Piece
from distgen.runtime import current_runtime
from distgen.runtime.devices import free_card_bytes
from distgen.runtime.progress import Advance
from distgen.runtime.scratch import Scratch

Result = TypeVar("Result")

# Each sweep reads all the genotypes, which is cheap only beside a few whole rows of tiles.
_CHECKPOINTS, _FEWEST_ROWS = 8, 4


class TileHolder:
    """Computes its tiles, keeps them on the card, in memory or in scratch space, and does all work on them.

    Args:
        recipe: The matrix.
        positions: The tiles that are this holder's.
        scratch: Gives the folder for tiles that do not fit in memory. Tiles found there are not computed again.
        durable: Whether to write every tile there, as a checkpoint, if there is space.
        reserved: The memory to leave free.
        advance: Told of each tile.

    Attributes:
        facts: What the recipe said of its work, and the counts of `tiles_spilled`, `tiles_resumed` and
            `tiles_on_card`.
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
        self.grid, self.positions, self._arithmetic = recipe.grid, positions, arithmetic_on(recipe.device)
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
        if recipe.device == "cuda":
            self.facts["tiles_on_card"] = room.on_card
        advance(len(stored))
        # The card's own tiles come last, so that the others have all of it to be computed on.
        in_host, on_card = kept[: len(kept) - room.on_card], kept[len(kept) - room.on_card :]
        to_host = partial(self._arithmetic.to_host, lasting=True)
        for group, keep in ((spilled, None), (in_host, to_host), (on_card, self._arithmetic.to_device)):
            for sweep in in_runs([position for position in group if position not in stored], length):
                tiles = Tiles(self.grid, sweep, recipe.filled_on)
                self.facts |= recipe.fill(tiles, advance)
                if durable or not keep:
                    tiles.for_each(self._store)
                if keep:
                    self._kept |= {position: keep(tile) for position, tile in tiles.items()}
                del tiles
            if keep and (resumed := [position for position in group if position in stored]):
                self._kept |= zip(
                    resumed, current_runtime().map(partial(self._resume, keep), resumed), strict=True
                )

    def close(self) -> None:
        self._kept = {}
        self._arithmetic.release()
        # Nobody else can clear this machine's own folder, and a later job may not run on this machine.
        if self._scratch and self._scratch.root is None and current_runtime().is_worker:
            self._scratch.clear()

    def multiply(self, polynomials: Array, vectors: Tile, window: slice) -> Tile:
        """This panel's share of `KernelOperator.multiply`, for the diagonal block of the samples in `window`."""
        multiply = partial(
            self._arithmetic.multiply,
            polynomials=polynomials,
            vectors=vectors,
            n_rows=len(vectors),
            symmetric=True,
        )
        total, *others = self._compute(multiply, window)
        for other in others:
            total += other
        return total

    def moments(self, degree: int, window: slice, kept: Mask | None) -> list[Array]:
        """This panel's share of a diagonal block's `moments` or `stack_moments`, with zeros for those not kept."""
        arithmetic, layers, n_rows = self._arithmetic, self.grid.layers, span_length(window)

        def add(pieces: Iterator[Piece]) -> tuple[Array, Array]:
            if kept is not None:
                ones = arithmetic.to_device(kept.astype(np.float32))
                pieces = ((i, k, tile * (ones[i, None] * ones[k])) for i, k, tile in pieces)
            if layers == 1:
                return arithmetic.moments(pieces, n_rows)
            return arithmetic.stack_moments(pieces, n_rows, layers, count_monomials(layers, degree))

        shares = self._compute(add, window)
        return [np.sum(parts, axis=0) for parts in zip(*shares, strict=True)]

    def pieces(self, rows: slice, columns: slice) -> list[Piece]:
        """The parts of this panel's tiles that lie in a block, with their places in the block."""

        def collect(pieces: Iterator[Piece]) -> list[Piece]:
            # A tile that was read from scratch lies in a buffer that the next one will use.
            copies = ((down, across, self._arithmetic.to_host(tile)) for down, across, tile in pieces)
            return [(down, across, tile.copy() if self._scratch else tile) for down, across, tile in copies]

        return [piece for share in self._visit(collect, rows, columns) for piece in share]

    def gathered(self, window: slice, kept: Mask) -> list[Piece]:
        """The `pieces` of a diagonal block's samples that are `kept`, with their places among those."""
        ends = np.append(0, np.cumsum(kept))

        def collect(pieces: Iterator[Piece]) -> list[Piece]:
            return [
                (
                    slice(ends[i.start], ends[i.stop]),
                    slice(ends[k.start], ends[k.stop]),
                    self._arithmetic.to_host(tile[..., kept[i], :][..., kept[k]]),
                )
                for i, k, tile in pieces
            ]

        return [piece for share in self._visit(collect, window, window) for piece in share]

    def _compute(self, task: Callable[[Iterator[Piece]], Result], window: slice) -> list[Result]:
        """`_visit` a diagonal block, with each piece on the device."""
        to_device = self._arithmetic.to_device
        return self._visit(
            lambda pieces: task((i, k, to_device(tile)) for i, k, tile in pieces), window, window
        )

    def _visit(self, task: Callable[[Iterator[Piece]], Result], rows: slice, columns: slice) -> list[Result]:
        """Deal the tiles of a block among the threads, and run `task` on each thread's."""
        down, across = _overlaps(self.grid.rows, rows), _overlaps(self.grid.columns, columns)
        chosen = [(i, k) for i, k in self.positions if i in down and k in across]

        def read(share: list[Position]) -> Iterator[Piece]:
            buffer = np.empty(self.grid.tile_bytes // 4 if self._scratch else 0, np.float32)
            for i, k in share:
                if (tile := self._kept.get((i, k))) is None:
                    shape = self.grid.shape((i, k))
                    self._load(i, k, tile := buffer[: np.prod(shape)].reshape(shape))
                yield down[i][0], across[k][0], tile[..., down[i][1], across[k][1]]

        runtime = current_runtime()
        count = max(1, min(runtime.threads, len(chosen))) if self._arithmetic.THREADED else 1
        return runtime.map(lambda share: task(read(share)), [chosen[first::count] for first in range(count)])

    def _store(self, i: int, k: int, tile: Tile) -> None:
        assert self._scratch is not None
        self._scratch.write(f"{i}.{k}", self._arithmetic.to_host(tile))

    def _load(self, i: int, k: int, tile: Tile) -> None:
        assert self._scratch is not None
        self._scratch.read_into(f"{i}.{k}", tile)

    def _resume(self, keep: Callable[[Tile], Tile], position: Position) -> Tile:
        self._load(*position, tile := np.empty(self.grid.shape(position), np.float32))
        return keep(tile)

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
    card = free_card_bytes() if recipe.device == "cuda" else 0  # first, since starting CUDA takes memory
    return Room.of(
        recipe, n_tiles, budget=runtime.memory, spare=runtime.spare_memory(), reserved=reserved, card=card
    )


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
