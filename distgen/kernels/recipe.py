"""A matrix as instructions for computing its tiles, and the memory that following them takes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import xxhash
from dask.utils import format_bytes

import distgen
from distgen.errors import DistgenError
from distgen.kernels.tiles import TileGrid, Tiles
from distgen.runtime.progress import Advance

# For threads' own buffers, and what the allocator keeps.
_SLACK_BYTES = 96 << 20
_FEWEST_TILES = 16


class Recipe(ABC):
    """Computes any tiles of one matrix, on any worker and always alike. It pickles as URLs and indices."""

    grid: TileGrid
    #: The stage that computing it is timed as.
    stage = "kernel"
    #: The multiply-adds that one entry takes.
    entry_cost = 0
    #: How many arrays of a tile's size are held while a tile is computed.
    copies = 1

    @abstractmethod
    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        """Compute `tiles`, with `advance(1)` for each in all, and return facts about the work for a summary."""

    @abstractmethod
    def work_bytes(self) -> int:
        """The memory that `fill` needs beside the tiles."""

    @abstractmethod
    def describe(self) -> list[object]:
        """All that decides the entries: text, numbers and arrays."""

    def prepare(self) -> None:  # noqa: B027
        """Make the passes over the inputs whose results every worker needs."""

    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128()
        for part in (distgen.__version__, type(self).__name__, self.grid, *self.describe()):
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
    """

    computed: int
    kept: int

    @classmethod
    def of(cls, recipe: Recipe, n_tiles: int, *, budget: int, spare: int, reserved: int) -> "Room":
        """Refuses if even a few tiles do not fit. `reserved` is what the tiles' user needs beside them."""
        grid = recipe.grid
        free = spare - reserved - recipe.work_bytes() - _SLACK_BYTES
        if (lack := min(n_tiles, _FEWEST_TILES) * grid.tile_bytes * recipe.copies - free) > 0:
            raise DistgenError(
                f"The kernel of {grid.n_rows:,} × {grid.n_columns:,} samples needs {format_bytes(budget + lack)} "
                f"of memory at the least, and the budget is {format_bytes(budget)}. Raise --memory, free some, or "
                "--keep fewer samples."
            )
        fitting = int(free // grid.tile_bytes)
        if recipe.copies == 1:
            return cls(min(n_tiles, fitting), min(n_tiles, fitting))
        # The last tiles are computed beside those that are already kept.
        if fitting >= recipe.copies * n_tiles:
            return cls(n_tiles, n_tiles)
        computed = max(1, fitting // (2 * recipe.copies))
        return cls(computed, min(n_tiles, fitting - (recipe.copies - 1) * computed))
