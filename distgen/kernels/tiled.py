"""A kernel held as float32 tiles of its lower triangle."""

import numpy as np

from distgen.kernels.holder import TileGrid, TileHolder
from distgen.kernels.operator import Array, Indices
from distgen.ops.tiles import Tile


class TiledKernel:
    """The `KernelOperator` over a holder's tiles. Hadamard powers are formed tile by tile and never stored."""

    def __init__(self, holder: TileHolder) -> None:
        self.holder = holder
        self.n_samples = holder.grid.n_rows

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        return self.holder.multiply(polynomials, vectors)

    def diagonal(self) -> Array:
        parts = [self.holder.tiles[index, index].diagonal() for index in range(len(self.holder.rows))]
        return np.concatenate(parts, dtype=np.float64)

    def power_sums(self) -> Array:
        return self.holder.power_sums()

    def subset(self, samples: Indices) -> "TiledKernel":
        part = TileHolder(TileGrid.square(len(samples)))

        def copy(i: int, k: int, tile: Tile) -> None:
            tile[:] = self.holder.take(samples[part.rows[i]], samples[part.columns[k]])

        part.for_each(copy)
        return TiledKernel(part)

    def to_dense(self) -> Array:
        dense = np.empty((self.n_samples, self.n_samples))
        for (i, k), tile in self.holder.tiles.items():
            dense[self.holder.rows[i], self.holder.columns[k]] = tile
            dense[self.holder.columns[k], self.holder.rows[i]] = tile.T
        return dense
