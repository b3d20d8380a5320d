"""Standardised genotypes, Z, which are never expanded whole."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from distgen.data.cohort import Cohort
from distgen.data.genotypes import Genotypes
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.ops.expand import sum_by_sample, sum_by_variant
from distgen.ops.packed import DOSAGE_OF_CODE, MISSING, Packed, packed_width
from distgen.runtime import current_runtime


class Standardized:
    """z = (g − 2p)/√(2p(1 − p)), and 0 for a missing call.

    Args:
        genotypes: The calls.
        frequencies: p for each variant, strictly between 0 and 1.
        swapped: True where `genotypes` count the other allele than the one that p is the frequency of.
    """

    def __init__(
        self, genotypes: Genotypes, frequencies: Array, swapped: NDArray[np.bool_] | None = None
    ) -> None:
        self.genotypes = genotypes
        self.frequencies = frequencies
        self.swapped = np.zeros(len(frequencies), bool) if swapped is None else swapped
        self.n_samples, self.n_variants = genotypes.n_samples, genotypes.n_variants
        self.weights = 1 / (2 * frequencies * (1 - frequencies))

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        """A cohort's usable variants, at its own frequencies."""
        if cohort.genotypes is None:
            raise DistgenError("This needs genotypes, and a finished kernel (--grm) holds none.")
        return cls(cohort.genotypes, cohort.frequencies)

    def select(self, span: slice) -> "Standardized":
        """A run of the variants."""
        variants = np.arange(self.n_variants)[span]
        part = Standardized(
            self.genotypes.select(variants=variants), self.frequencies[span], self.swapped[span]
        )
        part.missing_rates = self.missing_rates[span]
        return part

    def __getstate__(self) -> dict[str, Any]:
        # What took a pass over the genotypes travels to workers. Tables that are quick to make do not.
        return {name: value for name, value in vars(self).items() if name not in ("dosages", "levels")}

    @cached_property
    def blocks(self) -> list[tuple[int, int]]:
        return self.genotypes.blocks()

    @cached_property
    def missing_rates(self) -> Array:
        return self.genotypes.counts[:, MISSING] / self.n_samples

    @cached_property
    def dosages(self) -> Array:
        """For each variant, the count that each 2-bit code stands for. A missing call stands for the mean."""
        table = np.where(self.swapped[:, None], 2 - DOSAGE_OF_CODE, DOSAGE_OF_CODE)
        table[:, MISSING] = 2 * self.frequencies
        return table

    @cached_property
    def levels(self) -> Array:
        """For each variant, z of each 2-bit code."""
        return (self.dosages - 2 * self.frequencies[:, None]) * np.sqrt(self.weights)[:, None]

    @cached_property
    def squared_norms(self) -> Array:
        """Σ z² for each sample."""
        squares, memo = self.levels**2, self.genotypes.memo
        if (name := f"sums {xxhash.xxh3_128_hexdigest(squares.tobytes())}") not in memo:
            with current_runtime().stage("diagonal"):
                memo[name] = self._sum_by_sample(squares)
        return memo[name]

    def multiply(self, effects: Array) -> Array:
        """Z @ effects: one number for each sample."""
        return self._sum_by_sample(self.levels * effects[:, None])

    def multiply_transposed(self, weights: Array) -> Array:
        """Z' @ weights: one number for each variant."""

        def weigh(blocks: Iterator[tuple[Packed, Array]]) -> Array:
            return np.concatenate([sum_by_variant(block, levels, weights) for block, levels in blocks])

        return np.concatenate(self._scan(weigh, self.levels))

    def read(self, span: slice, out: Packed | None = None) -> Packed:
        """The packed calls of a long run of variants, read in parallel."""
        slab = (
            np.empty((span.stop - span.start, packed_width(self.n_samples)), np.uint8) if out is None else out
        )

        def copy(block: tuple[int, int]) -> None:
            start, stop = max(block[0], span.start), min(block[1], span.stop)
            slab[start - span.start : stop - span.start] = self.genotypes.read(start, stop)

        current_runtime().map(
            copy, [block for block in self.blocks if block[0] < span.stop and block[1] > span.start]
        )
        return slab

    def _sum_by_sample(self, levels: Array) -> Array:
        n_samples = self.n_samples

        def add(blocks: Iterator[tuple[Packed, Array]]) -> Array:
            return sum((sum_by_sample(*block, n_samples) for block in blocks), np.zeros(n_samples))

        return sum(self._scan(add, levels), np.zeros(n_samples))

    def _scan(self, task: Callable[[Iterator[tuple[Packed, Array]]], Array], levels: Array) -> list[Array]:
        """Run `task` on the blocks of each run of variants, with their rows of `levels`, on any worker."""
        blocks, runtime = self.genotypes.blocks(), current_runtime()
        step = -(-len(blocks) // runtime.tasks_per_pass)
        runs = [
            (blocks[first][0], blocks[first : first + step][-1][1]) for first in range(0, len(blocks), step)
        ]

        def scan(run: tuple[Genotypes, Array]) -> Array:
            part, table = run
            return task((part.read(start, stop), table[start:stop]) for start, stop in part.blocks())

        parts = [(self.genotypes.select(variants=np.arange(*run)), levels[slice(*run)]) for run in runs]
        return runtime.distribute(scan, parts)
