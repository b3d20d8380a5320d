"""The product kernel as an operator on the genotypes: K v = Z(Z'v)/m, in O(nm) and with no matrix.

Several product kernels, of groups of variants or with weights, cost about as much as one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import attrgetter, methodcaller

import numpy as np

from distgen.kernels.coding import Coded
from distgen.kernels.linear_costs import kept_slabs, linear_device, slab_variants
from distgen.kernels.operator import Array, Indices, Mask, Moments
from distgen.kernels.slabs import Slab, fastest_slab, panels_of
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiles import arithmetic_on, span_length
from distgen.ops.vnni import PANEL
from distgen.runtime import current_runtime
from distgen.runtime.devices import free_card_bytes
from distgen.runtime.residents import Residents

# A task's scores should stay in the second-level cache while it goes through the slabs.
_SCORES_PER_TASK = 1 << 16
_FEWEST_PANELS = 32


@dataclass(frozen=True)
class Parts:
    """Makes kernel l the sum of `scales`[j] · z_j z_j' over the variants j whose label is l. Labels ascend."""

    labels: Indices
    scales: Array

    @classmethod
    def whole(cls, n_variants: int) -> "Parts":
        return cls(np.zeros(n_variants, np.int64), np.full(n_variants, 1 / n_variants))

    def __getitem__(self, span: slice) -> "Parts":
        return Parts(self.labels[span], self.scales[span])


class SlabHolder:
    """One worker's run of variants. What does not fit in memory is read again in each pass.

    Args:
        genotypes: Its variants.
        parts: Their kernels.
        first: The number of the first among all variants.
        reserved: The memory to leave free.
        device: Where the calls are held and multiplied.
    """

    def __init__(self, genotypes: Standardized, parts: Parts, first: int, reserved: int, device: str) -> None:
        self._parts, self._first, self._device = parts, first, device
        runtime, n_variants = current_runtime(), genotypes.n_variants
        self._kind, step = fastest_slab(device), slab_variants(genotypes.n_samples)
        self._load = partial(self._kind, genotypes)
        spans = [slice(start, min(start + step, n_variants)) for start in range(0, n_variants, step)]
        n_kept, self._at_once = kept_slabs(
            genotypes.n_samples,
            n_variants,
            threads=runtime.threads,
            card=free_card_bytes() if device == "cuda" else None,
            budget=runtime.memory,
            spare=runtime.spare_memory() - reserved,
        )
        self._spans, self._kept = spans, runtime.map(self._load, spans[:n_kept])
        self.variants_streamed = sum(map(span_length, spans[n_kept:]))

    def close(self) -> None:
        self._kept = []
        arithmetic_on(self._device).release()

    def multiply(self, polynomials: Array, vectors: Array, window: slice) -> Array:
        """These variants' share of `KernelOperator.multiply`, for the samples in `window`, in one pass."""
        prepared = self._kind.prepare(vectors, window)

        def effects(slab: Slab, span: slice) -> dict[int, Array]:
            found, parts = slab.effects(prepared, window), self._parts[span]
            weights = polynomials[:, parts.labels] * parts.scales
            return {row: found * weight[:, None] for row, weight in enumerate(weights) if weight.any()}

        return self._scores(effects, len(polynomials), vectors.shape[1], window)

    def to_variants(self, vectors: Array, window: slice) -> Array:
        """Z' @ `vectors`."""
        find, parts = methodcaller("effects", self._kind.prepare(vectors, window), window), []
        self._visit(lambda slabs: parts.extend(current_runtime().map(find, [slab for slab, _ in slabs])))
        return np.concatenate(parts)

    def to_samples(self, effects: Array, window: slice) -> Array:
        """Z @ `effects`, given those of all workers' variants."""
        effects = effects[self._first :]
        return self._scores(lambda _, span: {0: effects[span]}, 1, effects.shape[1], window)[0]

    def _scores(
        self, effects: Callable[[Slab, slice], dict[int, Array]], count: int, width: int, window: slice
    ) -> Array:
        """`count` blocks of scores, from each slab's effects for those of them that it adds to.

        Threads share out the slabs to find their effects, and then the samples, so each sum has one owner.
        """
        runtime, panels = current_runtime(), panels_of(window)
        total = np.zeros((count, PANEL * len(panels), width))
        step = min(
            max(_FEWEST_PANELS, _SCORES_PER_TASK // PANEL // width), -(-len(panels) // runtime.threads)
        )
        step = len(panels) if self._device == "cuda" else step

        def prepare(pair: tuple[Slab, slice]) -> dict[int, tuple[Slab, object]]:
            return {row: (pair[0], pair[0].prepare_effects(found)) for row, found in effects(*pair).items()}

        def add(slabs: Sequence[tuple[Slab, slice]]) -> None:
            prepared = runtime.map(prepare, slabs)

            def add_scores(first: int) -> None:
                for row, target in enumerate(total[:, PANEL * first : PANEL * (first + step)]):
                    if parts := [each[row] for each in prepared if row in each]:
                        target += self._kind.scores(parts, panels[first : first + step])

            runtime.map(add_scores, range(0, len(panels), step))

        self._visit(add)
        return total[:, window.start % PANEL :][:, : span_length(window)]

    def _visit(self, task: Callable[[Sequence[tuple[Slab, slice]]], None]) -> None:
        """Run `task` on the slabs that are kept, with their spans, and then on the others, a few at a time."""
        if self._kept:
            task(list(zip(self._kept, self._spans, strict=False)))
        for first in range(len(self._kept), len(self._spans), self._at_once):
            spans = self._spans[first : first + self._at_once]
            task(list(zip(current_runtime().map(self._load, spans), spans, strict=True)))


class LinearKernel:
    """The `KernelOperator` of product kernels without their Hadamard products, for the samples in `window`."""

    def __init__(
        self, holders: Residents[SlabHolder], genotypes: Standardized, parts: Parts, window: slice
    ) -> None:
        self._known_diagonals: list[Array] = []
        self._holders, self.genotypes, self._parts, self._window = holders, genotypes, parts, window
        self.n_samples, self.n_kernels = span_length(window), int(parts.labels[-1]) + 1
        #: Whether it is ZZ'/m.
        self.is_plain = self.n_kernels == 1 and bool((parts.scales == 1 / genotypes.n_variants).all())

    @property
    def facts(self) -> dict[str, int]:
        """How the calls are held, for a summary."""
        return {"variants_streamed": sum(self._holders.call(attrgetter("variants_streamed")))}

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        if polynomials[:, self.n_kernels :].any():
            raise ValueError("Hadamard products of kernels need their tiles.")
        # Coefficients are applied afterwards as far as can be, so that none is too large or small for float32.
        sizes = np.abs(polynomials).max(axis=1, keepdims=True) * self._parts.scales.max()
        scaled = np.divide(polynomials, sizes, out=np.zeros(polynomials.shape), where=sizes > 0)
        total, *others = self._holders.call(methodcaller("multiply", scaled, vectors, self._window))
        total = sum(others, total)
        total *= sizes[:, :, None]
        return total

    def to_variants(self, vectors: Array) -> Array:
        """Z' @ `vectors`: a row for each variant."""
        return np.concatenate(self._holders.call(methodcaller("to_variants", vectors, self._window)))

    def to_samples(self, effects: Array) -> Array:
        """Z @ `effects`: a row for each sample."""
        total, *others = self._holders.call(methodcaller("to_samples", effects, self._window))
        return sum(others, total)

    def moments(self, degree: int, kept: Mask | None = None) -> Moments:
        genotypes, parts = self.genotypes, self._parts
        rows = np.arange(self._window.start, self._window.stop)[slice(None) if kept is None else kept]
        sums = (genotypes.genotypes.select(samples=rows).counts * genotypes.levels).sum(axis=1)
        totals = np.bincount(parts.labels, parts.scales * sums**2).astype(float)
        return Moments(self._diagonals()[:, rows], totals, None)

    def subset(self, samples: slice) -> "LinearKernel":
        window = slice(self._window.start + samples.start, self._window.start + samples.stop)
        part = copy(self)  # which shares the diagonals
        part._window, part.n_samples = window, span_length(window)
        return part

    def to_dense(self, kept: Mask | None = None) -> Array:
        rows = np.arange(self.n_samples)[slice(None) if kept is None else kept]
        dense = self.multiply(np.eye(self.n_kernels), 1.0 * np.equal.outer(np.arange(self.n_samples), rows))[
            :, rows
        ]
        dense = (dense + dense.swapaxes(1, 2)) / 2
        return dense if self.n_kernels > 1 else dense[0]

    def _diagonals(self) -> Array:
        genotypes, parts = self.genotypes, self._parts
        if self.is_plain:
            return genotypes.squared_norms[None] / genotypes.n_variants
        if not self._known_diagonals:
            for ends in pairwise(np.searchsorted(parts.labels, np.arange(self.n_kernels + 1))):
                part = genotypes.select(span := slice(*ends))
                self._known_diagonals.append(
                    Coded.additive(part, parts.scales[span] * part.weights).squared_norms
                )
        return np.array(self._known_diagonals)


@contextmanager
def hold_linear(
    genotypes: Standardized, parts: Parts | None = None, *, reserved: int = 0
) -> Iterator[LinearKernel]:
    """Hold the calls, a run of variants on each worker, until the block ends.

    Args:
        genotypes: Z.
        parts: By default there is one kernel, ZZ'/m.
        reserved: The memory that this process needs meanwhile.
    """
    runtime, step = current_runtime(), slab_variants(genotypes.n_samples)
    parts = parts or Parts.whole(genotypes.n_variants)
    # Whole slabs, so that the rounding does not depend on the number of workers.
    n_slabs = -(-genotypes.n_variants // step)
    cuts = np.unique(np.arange(runtime.n_workers + 1) * n_slabs // runtime.n_workers) * step
    runs = [
        (genotypes.select(slice(start, stop)), parts[start:stop], start) for start, stop in pairwise(cuts)
    ]
    with runtime.stage("loading"):
        options = 0 if runtime.cluster else reserved, linear_device(genotypes.n_samples, genotypes.n_variants)
        holders = Residents([partial(SlabHolder, *run, *options) for run in runs])
    with holders:
        yield LinearKernel(holders, genotypes, parts, slice(0, genotypes.n_samples))
