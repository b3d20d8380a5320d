"""A matrix as instructions for computing its tiles, and the memory that following them takes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import xxhash
from dask.utils import format_bytes

import distgen
from distgen.errors import DistgenError
from distgen.kernels.tiles import TileGrid, Tiles
from distgen.runtime import current_runtime, plan
from distgen.runtime.devices import card_is_full
from distgen.runtime.progress import Advance

# For threads' own buffers, and what the allocator keeps.
_SLACK_BYTES = 96 << 20
_FEWEST_TILES = 16
# For cuBLAS, the compiled kernels and a tile's terms; and for each sample, its share of the widest vectors.
_CARD_SLACK_BYTES, _CARD_SAMPLE_BYTES = 1 << 30, 4096
# A fit's passes over an entry take as long as this many variants do.
_SOLVING_COST = 10_000


class Recipe(ABC):
    """Computes any tiles of one matrix, on any worker and always alike. It pickles as URLs and indices."""

    grid: TileGrid
    #: Where the tiles are held and used: "cpu" or "cuda".
    device = "cpu"
    #: The stage that computing it is timed as.
    stage = "kernel"
    #: The multiply-adds that one entry takes.
    entry_cost = 0
    #: How many arrays of a tile's size are held while a tile is computed.
    copies = 1
    #: Whether it takes the fast product where it can.
    fast = False

    @property
    def filled_on(self) -> str:
        """The device of the tiles that `fill` takes."""
        return self.device

    def lay_out(self, n_rows: int, n_columns: int | None, tile_size: int | None = None) -> None:
        """Choose the `device`, and the `grid` that suits it, given the `entry_cost`."""
        cost = TileGrid.of(n_rows, n_columns).n_entries * (
            self.entry_cost + (0 if n_columns else _SOLVING_COST)
        )
        self.device = current_runtime().device_for(cost / plan.INT8_MULTIPLY_ADDS)
        self.grid = TileGrid.of(n_rows, n_columns, tile_size, self.device)

    def adopt(self, grid: TileGrid, device: str) -> None:
        """Take the layout of the stack that this is a layer of."""
        self.grid, self.device = grid, device

    @abstractmethod
    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        """Compute `tiles`, with `advance(1)` for each in all, and return facts about the work for a summary."""

    @abstractmethod
    def work_bytes(self) -> int:
        """The memory that `fill` needs beside the tiles."""

    def card_bytes(self, n_tiles: int) -> int:
        """The card's memory that `fill` needs beside this many tiles."""
        return 0

    @abstractmethod
    def describe(self) -> list[object]:
        """All that decides the entries: text, numbers and arrays."""

    def prepare(self) -> None:  # noqa: B027
        """Make the passes over the inputs whose results every worker needs."""

    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128()
        for part in (distgen.__version__, type(self).__name__, self.grid, self.device, *self.describe()):
            digest.update(
                xxhash.xxh3_128_digest(
                    part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
                )
            )
        return digest.hexdigest()


@dataclass(frozen=True)
class Room:
    """How many of a worker's tiles its memory can take.

    Attributes:
        computed: At once, while they are computed.
        kept: Afterwards. The others stay in scratch space.
        on_card: How many of those kept lie on the card.
    """

    computed: int
    kept: int
    on_card: int = 0

    @classmethod
    def of(
        cls, recipe: Recipe, n_tiles: int, *, budget: int, spare: int, reserved: int, card: int = 0
    ) -> "Room":
        """Refuses if even a few tiles do not fit.

        `reserved` is what the tiles' user needs beside them, and `card` is the card's free memory.
        """
        grid = recipe.grid
        free = spare - reserved - recipe.work_bytes() - _SLACK_BYTES
        fewest = min(n_tiles, max(2, _FEWEST_TILES // grid.layers)) * recipe.copies
        if (lack := (fewest if recipe.filled_on == "cpu" else 1) * grid.tile_bytes - free) > 0:
            raise DistgenError(
                f"The kernel of {grid.n_rows:,} × {grid.n_columns:,} samples needs {format_bytes(budget + lack)} "
                f"of memory at the least, and the budget is {format_bytes(budget)}. Raise --memory, free some, or "
                "--keep fewer samples."
            )
        fitting = int(free // grid.tile_bytes)
        if recipe.device == "cpu":
            return cls(*_computed_and_kept(fitting, n_tiles, recipe.copies))
        free = card - _CARD_SLACK_BYTES - _CARD_SAMPLE_BYTES * max(grid.n_rows, grid.n_columns)
        if (lack := fewest * grid.tile_bytes + recipe.card_bytes(fewest) - free) > 0:
            raise card_is_full(
                f"the kernel of {grid.n_rows:,} × {grid.n_columns:,} samples needs {format_bytes(card + lack)} at "
                f"the least, and {format_bytes(card)} is free"
            )
        on_card = max(
            fewest, (free - recipe.card_bytes(min(n_tiles, free // grid.tile_bytes))) // grid.tile_bytes
        )
        if recipe.filled_on == "cpu":
            computed, on_card = max(1, min(n_tiles, fitting // 2)), min(n_tiles, on_card)
            fitting -= computed
        else:
            computed, on_card = _computed_and_kept(on_card, n_tiles, recipe.copies)
        return cls(computed, min(n_tiles, on_card + fitting), on_card)


def _computed_and_kept(fitting: int, n_tiles: int, copies: int) -> tuple[int, int]:
    if copies == 1 or fitting >= copies * n_tiles:
        return min(n_tiles, fitting), min(n_tiles, fitting)
    # The last tiles are computed beside those that are already kept.
    computed = max(1, fitting // (2 * copies))
    return computed, min(n_tiles, fitting - (copies - 1) * computed)
