"""A choice of samples and variants from a source."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import ArrayLike, NDArray

from distgen.data.genotypes.source import Indices, Source, variants_per_block
from distgen.ops.packed import Packed, clear_padding, packed_width
from distgen.runtime import current_runtime

# The kernels are imported where they are used, because Numba is slow to load.
if TYPE_CHECKING:
    from distgen.ops.subsetting import SampleSubset

Result = TypeVar("Result")
Range = tuple[int, int]

# Equal choices from one source are one view, so that no pass over the calls is made twice.
_views: "WeakValueDictionary[tuple[object, ...], Genotypes]" = WeakValueDictionary()


class Genotypes:
    """Some samples and variants of a source, read as 2-bit blocks.

    A view is cheap to make and to pickle: one of files carries their URL and its indices, and no calls.
    Get one from `open_genotypes` or `genotypes_from_array`.
    """

    def __init__(
        self, source: Source, samples: Indices | None = None, variants: Indices | None = None
    ) -> None:
        # None stands for all, in order.
        self._source, self._samples, self._variants = source, samples, variants
        self.n_samples = source.n_samples if samples is None else len(samples)
        self.n_variants = source.n_variants if variants is None else len(variants)
        self._choice = _SampleChoice(samples, source.n_samples)
        #: For the results of other modules' passes over these calls, by a name that covers all else that decides them.
        self.memo: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Genotypes, (self._source, self._samples, self._variants)

    def __repr__(self) -> str:
        return (
            f"<Genotypes: {self.n_samples:,} samples × {self.n_variants:,} variants, {self.url or 'memory'}>"
        )

    @property
    def url(self) -> str | list[str] | None:
        """What `open_genotypes` takes to open the whole source again, or None if it is in memory."""
        return self._source.url

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the user on how the source was read, such as chromosome 23 as X."""
        return self._source.notes

    @property
    def build(self) -> str | None:
        """The genome build, if the source records it."""
        return self._source.build

    @property
    def source(self) -> Source:
        """All the genotypes at this location."""
        return self._source

    @property
    def source_rows(self) -> Indices:
        """Each variant's row in the `source`."""
        return self._source_variants(0, self.n_variants)

    @property
    def source_samples(self) -> Indices:
        """Each sample's row in the `source`."""
        return np.arange(self.n_samples) if self._samples is None else self._samples

    @property
    def has_family_ids(self) -> bool:
        """False if the source knows people by one ID alone, which `samples` then gives as FID and IID."""
        return self._source.has_family_ids

    @cached_property
    def samples(self) -> pd.MultiIndex:
        """FID and IID, exactly as written."""
        return self._source.samples if self._samples is None else self._source.samples[self._samples]

    @cached_property
    def variants(self) -> pd.DataFrame:
        """The columns chromosome, position, id, ref and alt. ALT is counted, and is a .bim's A1."""
        table = self._source.variants
        return (table if self._variants is None else table.take(self._variants)).reset_index(drop=True)

    def source_traits(self) -> pd.DataFrame:
        """The .fam's sixth and later columns as text, named PHENO1 and so on, indexed by `samples`."""
        table = self._source.traits
        return (table if self._samples is None else table.take(self._samples)).set_axis(self.samples)

    def select(self, *, samples: ArrayLike | None = None, variants: ArrayLike | None = None) -> "Genotypes":
        """A view of these rows of `samples` and `variants`, in any order. Ascending reads fastest."""
        source = self._source
        view = Genotypes(
            source,
            _compose(self._samples, samples, source.n_samples),
            _compose(self._variants, variants, source.n_variants),
        )
        if view._samples is self._samples:
            if view._variants is self._variants:
                return self
            view._choice = self._choice
            if "counts" in vars(self):
                view.counts = self.counts[_as_index(variants)]
        return _views.setdefault((id(source), view._choice.key, _key(view._variants)), view)

    def read(self, start: int, stop: int, out: Packed | None = None) -> Packed:
        """The variants from `start` up to `stop`, in a new block or in `out`. Threads may read at once."""
        wanted = self._source_variants(start, stop)
        if np.all(wanted[1:] > wanted[:-1]):
            return self._read_ascending(wanted, out)
        distinct, order = np.unique(wanted, return_inverse=True)
        return self._read_ascending(distinct).take(order, axis=0, out=out, mode="clip")

    def blocks(self, max_bytes: int | None = None) -> list[Range]:
        """Ranges for `read` that cover the view and end where the source's chunks do.

        A range holds at most `max_bytes`, or one variant. By default it holds a few megabytes, or one
        chunk where those are larger.
        """
        wanted = self._source_variants(0, self.n_variants)
        if max_bytes is None and self._samples is not None:
            # The work follows the samples that are read, not those that are kept.
            size = variants_per_block(max(self.n_samples, self._source.n_samples))
        else:
            size = variants_per_block(self.n_samples, max_bytes)
        if np.all(wanted[1:] >= wanted[:-1]):
            ends = np.unique(np.searchsorted(wanted, self._source.edges))
        else:
            ends = np.append(np.arange(0, self.n_variants, size), self.n_variants)
        cuts = [0]
        while cuts[-1] < self.n_variants:
            following = np.searchsorted(ends, cuts[-1] + size, side="right")
            if ends[following - 1] > cuts[-1]:
                cuts.append(int(ends[following - 1]))
            else:
                cuts.append(cuts[-1] + size if max_bytes else int(ends[following]))
        return list(pairwise(cuts))

    @cached_property
    def counts(self) -> NDArray[np.int32]:
        """How many samples hold each 2-bit code (variants × 4)."""
        from distgen.ops.counting import count_codes

        parts = self._scan(
            "counting alleles", lambda block: count_codes(block, self.n_samples).astype(np.int32)
        )
        return np.concatenate([np.empty((0, 4), np.int32), *parts])

    @cached_property
    def sample_call_counts(self) -> NDArray[np.int64]:
        """How many variants each sample has a call for."""
        return self._count_called(self.blocks())

    def never_called_samples(self) -> NDArray[np.bool_]:
        """Whether each sample has no call at all. Reading stops once everybody has had one."""
        if "sample_call_counts" in vars(self):
            return self.sample_call_counts == 0
        never = np.ones(self.n_samples, bool)
        ranges, done = self.blocks(), 0
        while done < len(ranges) and never.any():
            never &= self._count_called(ranges[done : 2 * done + 1]) == 0
            done = 2 * done + 1
        return never

    def fingerprint(self) -> str:
        """A hash of the calls alone. It is the same for a fileset and its store."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        def hash_variants(block: Packed) -> bytes:
            # One hash per variant, so that it does not matter where blocks end.
            return b"".join(map(xxhash.xxh3_64_digest, clear_padding(block, self.n_samples)))

        total = xxhash.xxh3_128(f"{self.n_variants} {self.n_samples}".encode())
        for part in self._scan("fingerprinting genotypes", hash_variants):
            total.update(part)
        return total.hexdigest()

    def _source_variants(self, start: int, stop: int) -> Indices:
        span = slice(start, stop)
        return np.arange(*span.indices(self.n_variants)) if self._variants is None else self._variants[span]

    def _read_ascending(self, wanted: Indices, given: Packed | None = None) -> Packed:
        out = np.empty((len(wanted), packed_width(self.n_samples)), np.uint8) if given is None else given
        cuts = np.searchsorted(wanted, self._source.edges)
        for chunk in np.flatnonzero(np.diff(cuts)):
            part = slice(cuts[chunk], cuts[chunk + 1])
            block, rows = self._source.read(wanted[part])
            if self._samples is not None:
                self._choice.subset.take(block, rows, out[part])
            elif given is None and len(block) == len(rows) == len(out):
                return block
            else:
                block.take(rows, axis=0, out=out[part], mode="clip")  # The default mode copies twice.
        return out

    def _count_called(self, ranges: Sequence[Range]) -> NDArray[np.int64]:
        from distgen.ops.counting import count_called

        total, lock = np.zeros(self.n_samples, np.int64), Lock()

        def add(span: Range) -> None:
            called = count_called(self.read(*span), self.n_samples)
            with lock:
                total[:] += called

        current_runtime().map(add, ranges)
        return total

    def _scan(self, stage: str, function: Callable[[Packed], Result]) -> list[Result]:
        """Apply `function` to the block of each range, in a few tasks per thread."""
        runtime = current_runtime()
        ranges = self.blocks()
        step = 1 + len(ranges) // runtime.tasks_per_pass
        shares = [ranges[first : first + step] for first in range(0, len(ranges), step)]
        with runtime.stage(stage, len(shares)) as advance:
            parts = runtime.distribute(
                lambda share: [function(self.read(*span)) for span in share], shares, advance
            )
        return [result for part in parts for result in part]


class _SampleChoice:
    """What follows from a view's samples, and is shared by the views of its variants."""

    def __init__(self, samples: Indices | None, n_samples: int) -> None:
        self._samples, self._n_samples = samples, n_samples

    @cached_property
    def key(self) -> bytes | None:
        return _key(self._samples)

    @cached_property
    def subset(self) -> "SampleSubset":
        from distgen.ops.subsetting import SampleSubset

        assert self._samples is not None
        return SampleSubset(self._samples, self._n_samples)


def _key(indices: Indices | None) -> bytes | None:
    return None if indices is None else xxhash.xxh3_128_digest(np.ascontiguousarray(indices, np.int64).data)


def _as_index(chosen: ArrayLike | None) -> NDArray[Any]:
    index = np.asarray(chosen)
    return index if index.size else index.astype(np.int64)


def _compose(current: Indices | None, chosen: ArrayLike | None, size: int) -> Indices | None:
    """The source's indices for the `chosen` rows of a view."""
    if chosen is None:
        return current
    before = np.arange(size) if current is None else current
    after = before[_as_index(chosen)]
    return current if np.array_equal(before, after) else after
