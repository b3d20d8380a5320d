"""Recipes that are made of others: functions of a kernel's entries, and stacks of kernels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from distgen.kernels.operator import Array
from distgen.kernels.product import ProductKernel
from distgen.kernels.recipe import Recipe
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiles import Tile, TileGrid, Tiles
from distgen.runtime.progress import Advance


class Polynomial(Recipe):
    """(scale · K + constant)^∘power − shift."""

    def __init__(
        self, inner: Recipe, *, scale: float = 1.0, constant: float = 0.0, power: int = 1, shift: float = 0.0
    ) -> None:
        self._inner, self._numbers = inner, (float(scale), float(constant), int(power), float(shift))
        for name in ("grid", "device", "stage", "entry_cost", "copies", "fast"):
            setattr(self, name, getattr(inner, name))

    @property
    def filled_on(self) -> str:
        return self._inner.filled_on

    def adopt(self, grid: TileGrid, device: str) -> None:
        super().adopt(grid, device)
        self._inner.adopt(grid, device)

    def prepare(self) -> None:
        self._inner.prepare()

    def describe(self) -> list[object]:
        return [*self._inner.describe(), self._numbers]

    def work_bytes(self) -> int:
        return self._inner.work_bytes()

    def card_bytes(self, n_tiles: int) -> int:
        return self._inner.card_bytes(n_tiles)

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        scale, constant, power, shift = self._numbers

        def finish(i: int, k: int, tile: Tile) -> None:
            tile *= scale
            tile += constant
            tile **= power
            tile -= shift

        facts = self._fill_inner(tiles, advance)
        tiles.for_each(finish)
        return facts

    def _fill_inner(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        return self._inner.fill(tiles, advance)


class Gaussian(Polynomial):
    """exp(−(K_ii + K_kk − 2K_ik)/(2 · bandwidth)) − shift.

    Args:
        columns: Those of `inner`, but with the variants that its rows lack.
    """

    def __init__(
        self, inner: ProductKernel, columns: Standardized, *, bandwidth: float, shift: float
    ) -> None:
        super().__init__(inner, shift=shift)
        self._product, self._columns, self._bandwidth = inner, columns, float(bandwidth)

    def prepare(self) -> None:
        super().prepare()
        _ = self._diagonals

    def describe(self) -> list[object]:
        return [*super().describe(), "gaussian", self._bandwidth]

    @cached_property
    def _diagonals(self) -> list[Array]:
        product = self._product
        return [
            side.squared_norms
            / (np.maximum(side.genotypes.sample_call_counts, 1) if product.pairwise else product.divisor)
            for side in (product.rows, self._columns)
        ]

    def _fill_inner(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        facts = super()._fill_inner(tiles, advance)
        rows, columns = (
            tiles.arithmetic.to_device((side / 2).astype(np.float32)) for side in self._diagonals
        )

        def exponentiate(i: int, k: int, tile: Tile) -> None:
            tile -= rows[tiles.rows[i], None] + columns[tiles.columns[k]]
            tile /= self._bandwidth
            tiles.arithmetic.exponentiate(tile)

        tiles.for_each(exponentiate)
        if self.grid.symmetric:
            tiles.mirror(np.ones(self.grid.n_rows))
        return facts


class Identity(Recipe):
    def __init__(self, n_samples: int) -> None:
        self.lay_out(n_samples, None)

    def describe(self) -> list[object]:
        return []

    def work_bytes(self) -> int:
        return 0

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        tiles.mirror(np.ones(self.grid.n_rows))
        advance(len(tiles))
        return {}


class Stack(Recipe):
    """Several matrices of one shape, as the layers of each tile, so that their products can be formed anywhere."""

    def __init__(self, layers: Sequence[Recipe]) -> None:
        self._layers, grid = layers, layers[0].grid
        self.entry_cost = sum(layer.entry_cost for layer in layers)
        self.copies, self.fast = max(layer.copies for layer in layers), any(layer.fast for layer in layers)
        self.stage = max(layers, key=lambda layer: layer.entry_cost).stage
        self.lay_out(grid.n_rows, None if grid.symmetric else grid.n_columns)
        self.grid = self.grid.stacked(len(layers))
        for layer in layers:
            layer.adopt(replace(self.grid, layers=1), self.device)

    @property
    def filled_on(self) -> str:
        return "cpu" if all(layer.filled_on == "cpu" for layer in self._layers) else self.device

    def prepare(self) -> None:
        for layer in self._layers:
            layer.prepare()

    def describe(self) -> list[object]:
        return [layer.fingerprint() for layer in self._layers]

    def work_bytes(self) -> int:
        is_mixed = any(layer.filled_on != self.filled_on for layer in self._layers)
        return (
            max(layer.work_bytes() for layer in self._layers)
            + is_mixed * 4 * self.grid.size * self.grid.n_columns
        )

    def card_bytes(self, n_tiles: int) -> int:
        return max(layer.card_bytes(n_tiles) for layer in self._layers)

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        facts: Counter[str] = Counter()

        def advance_layer(steps: float) -> None:
            advance(steps / len(self._layers))

        for number, layer in enumerate(self._layers):
            targets = tiles.layer(number)
            if layer.filled_on == tiles.device:
                facts.update(layer.fill(targets, advance_layer))
                continue
            # A file is read into the host's memory, a row of tiles at a time.
            for _, row in groupby(targets, key=lambda position: position[0]):
                layer.fill(staged := Tiles(layer.grid, list(row)), advance_layer)
                for position, tile in staged.items():
                    targets[position][...] = tiles.arithmetic.to_device(tile)
        return dict(facts)
