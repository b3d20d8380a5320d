"""The product kernel as an operator on the genotypes: K v = Z(Z'v)/m, in O(nm) and with no matrix."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter, methodcaller

import numpy as np

from distgen.kernels.linear_costs import kept_slabs, linear_device, slab_variants
from distgen.kernels.operator import Array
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


class SlabHolder:
    """One worker's run of variants. What does not fit in memory is read again in each pass.

    Args:
        genotypes: Its variants.
        first: The number of the first among all variants.
        reserved: The memory to leave free.
        device: Where the calls are held and multiplied.
    """

    def __init__(self, genotypes: Standardized, first: int, reserved: int, device: str) -> None:
        self._first, self._device = first, device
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

    def multiply(self, vectors: Array, window: slice) -> Array:
        """ZZ' @ `vectors`, for these variants and the samples in `window`, in one pass."""
        prepared = self._kind.prepare(vectors, window)
        return self._scores(lambda slab, _: slab.effects(prepared, window), vectors.shape[1], window)

    def to_variants(self, vectors: Array, window: slice) -> Array:
        """Z' @ `vectors`."""
        find, parts = methodcaller("effects", self._kind.prepare(vectors, window), window), []
        self._visit(lambda slabs: parts.extend(current_runtime().map(find, [slab for slab, _ in slabs])))
        return np.concatenate(parts)

    def to_samples(self, effects: Array, window: slice) -> Array:
        """Z @ `effects`, given those of all workers' variants."""
        effects = effects[self._first :]
        return self._scores(lambda _, span: effects[span], effects.shape[1], window)

    def _scores(self, effects: Callable[[Slab, slice], Array], width: int, window: slice) -> Array:
        """Threads share out the slabs to find their effects, and then the samples, so each sum has one owner."""
        runtime, panels = current_runtime(), panels_of(window)
        total = np.zeros((PANEL * len(panels), width))
        step = min(
            max(_FEWEST_PANELS, _SCORES_PER_TASK // PANEL // width), -(-len(panels) // runtime.threads)
        )
        step = len(panels) if self._device == "cuda" else step

        def add(slabs: Sequence[tuple[Slab, slice]]) -> None:
            parts = runtime.map(lambda pair: (pair[0], pair[0].prepare_effects(effects(*pair))), slabs)

            def add_scores(first: int) -> None:
                scores = self._kind.scores(parts, panels[first : first + step])
                total[PANEL * first : PANEL * (first + step)] += scores

            runtime.map(add_scores, range(0, len(panels), step))

        self._visit(add)
        return total[window.start % PANEL :][: span_length(window)]

    def _visit(self, task: Callable[[Sequence[tuple[Slab, slice]]], None]) -> None:
        """Run `task` on the slabs that are kept, with their spans, and then on the others, a few at a time."""
        if self._kept:
            task(list(zip(self._kept, self._spans, strict=False)))
        for first in range(len(self._kept), len(self._spans), self._at_once):
            spans = self._spans[first : first + self._at_once]
            task(list(zip(current_runtime().map(self._load, spans), spans, strict=True)))


class LinearKernel:
    """The `KernelOperator` of K itself, without its Hadamard powers, for the samples in `window`."""

    def __init__(self, holders: Residents[SlabHolder], genotypes: Standardized, window: slice) -> None:
        self._holders, self.genotypes, self._window = holders, genotypes, window
        self.n_samples = span_length(window)

    @property
    def facts(self) -> dict[str, int]:
        """How the calls are held, for a summary."""
        return {"variants_streamed": sum(self._holders.call(attrgetter("variants_streamed")))}

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        if polynomials[:, 1:].any():
            raise ValueError("Hadamard powers of K need its tiles.")
        total, *others = self._holders.call(methodcaller("multiply", vectors, self._window))
        return (polynomials[:, :1, None] / self.genotypes.n_variants) * sum(others, total)

    def to_variants(self, vectors: Array) -> Array:
        """Z' @ `vectors`: a row for each variant."""
        return np.concatenate(self._holders.call(methodcaller("to_variants", vectors, self._window)))

    def to_samples(self, effects: Array) -> Array:
        """Z @ `effects`: a row for each sample."""
        total, *others = self._holders.call(methodcaller("to_samples", effects, self._window))
        return sum(others, total)

    def diagonal(self) -> Array:
        return self.genotypes.squared_norms[self._window] / self.genotypes.n_variants

    def power_sums(self) -> Array:
        return np.array([self._total])

    def subset(self, samples: slice) -> "LinearKernel":
        start = self._window.start
        return LinearKernel(self._holders, self.genotypes, slice(start + samples.start, start + samples.stop))

    def to_dense(self) -> Array:
        dense = self.multiply(np.ones((1, 1)), np.eye(self.n_samples))[0]
        return (dense + dense.T) / 2

    @cached_property
    def _total(self) -> float:
        calls = self.genotypes.genotypes.select(samples=np.arange(self._window.start, self._window.stop))
        sums = (calls.counts * self.genotypes.levels).sum(axis=1)
        return float(sums @ sums / len(sums))


@contextmanager
def hold_linear(genotypes: Standardized, *, reserved: int = 0) -> Iterator[LinearKernel]:
    """Hold the calls, a run of variants on each worker, until the block ends.

    Args:
        genotypes: Z.
        reserved: The memory that this process needs meanwhile.
    """
    runtime, step = current_runtime(), slab_variants(genotypes.n_samples)
    # Whole slabs, so that the rounding does not depend on the number of workers.
    n_slabs = -(-genotypes.n_variants // step)
    cuts = np.unique(np.arange(runtime.n_workers + 1) * n_slabs // runtime.n_workers) * step
    runs = [(genotypes.select(slice(start, stop)), start) for start, stop in pairwise(cuts)]
    with runtime.stage("loading"):
        options = 0 if runtime.cluster else reserved, linear_device(genotypes.n_samples, genotypes.n_variants)
        holders = Residents([partial(SlabHolder, *run, *options) for run in runs])
    with holders:
        yield LinearKernel(holders, genotypes, slice(0, genotypes.n_samples))
