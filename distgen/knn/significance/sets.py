"""The score test of each set's own product kernel, worked among its variants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.kernels.operator import Array, Indices
from distgen.kernels.standardized import Standardized
from distgen.knn.significance.background import Background
from distgen.knn.significance.skewness import Skewness
from distgen.knn.significance.spectrum import count_probes, draw_probes, estimated_spectra, settled_tail
from distgen.knn.significance.tail import Spectrum
from distgen.ops.counting import count_codes
from distgen.ops.expand import expand_float32
from distgen.ops.packed import Packed, packed_width
from distgen.runtime import current_runtime

#: What is found for each set. `excess` is the statistic over its mean under the null model.
COLUMNS = ("variants", "excess", "p")

# A larger set's spectrum is estimated.
_MOST_EXACT = 1000
_READ_BYTES, _PIECE_VALUES, _FEWEST_PEOPLE = 32 << 20, 1 << 18, 512
_WORK_BYTES = 64 << 20
# A variant of which the covariates leave less than this share has nothing to test.
_LEAST_LEFT = 1e-4


@dataclass(frozen=True)
class _Share:
    """One task's sets, as rows of its variants."""

    genotypes: Genotypes
    levels: Array
    groups: Indices
    sets: list[Indices]


def score_sets(genotypes: Standardized, sets: Sequence[Indices], background: Background, seed: int) -> Array:
    """Sets × `COLUMNS`. A set in which nothing varies has no variants, and NaN.

    Args:
        sets: Each one's rows of `genotypes`. Neighbours in the genome read fastest one after another.
    """
    runtime, sizes = current_runtime(), np.array([len(rows) for rows in sets])
    at_once = runtime.total_threads // runtime.n_workers
    each = max(_READ_BYTES, sizes.max() * (packed_width(genotypes.n_samples) + 4 * _FEWEST_PEOPLE))
    runtime.require_memory(
        at_once * (each + _WORK_BYTES),
        f"Testing sets of up to {sizes.max():,} variants on {at_once} threads",
        "Lower --threads, or raise --memory.",
    )
    shares = []
    for run in _runs(sets, sizes.sum() / runtime.tasks_per_pass):
        rows, local = _renumbered(run)
        view = genotypes.genotypes.select(variants=rows)
        shares.append(_Share(view, genotypes.levels[rows], background.groups[rows], local))
    skewness = Skewness(background.residuals.mean(axis=0, dtype=float))
    task = partial(_score_share, replace(background, groups=background.groups[:0]), skewness, seed)
    with runtime.stage("testing sets", len(shares)) as advance:
        return np.concatenate(runtime.distribute(task, shares, advance))


def _runs(sets: Sequence[Indices], most: float) -> Iterator[Sequence[Indices]]:
    """Consecutive sets with at most this many variants in all, or else single ones."""
    first, size = 0, 0
    for number, rows in enumerate(sets):
        if size and size + len(rows) > most:
            yield sets[first:number]
            first, size = number, 0
        size += len(rows)
    yield sets[first:]


def _renumbered(sets: Sequence[Indices]) -> tuple[Indices, list[Indices]]:
    """All their rows, and each set as places among those."""
    rows = np.unique(np.concatenate(sets))
    return rows, [np.searchsorted(rows, members) for members in sets]


def _score_share(background: Background, skewness: Skewness, seed: int, share: _Share) -> Array:
    n_samples, found = share.genotypes.n_samples, []
    basis = np.ascontiguousarray(background.fixed.basis, np.float32)
    for run in _runs(share.sets, _READ_BYTES / packed_width(n_samples)):
        rows, local = _renumbered(run)
        block = share.genotypes.select(variants=rows).read(0, len(rows))
        counts, levels, groups = count_codes(block, n_samples), share.levels[rows], share.groups[rows]
        # Centred on these people, so that float32 loses nothing to the intercept.
        levels -= (counts * levels).sum(axis=1, keepdims=True) / n_samples
        for members in local:
            members = members[counts[members].max(axis=1) < n_samples]
            calls = _Calls(block, members, levels[members], counts[members], groups[members], n_samples)
            found.append(_score_set(calls, basis, background, skewness, seed))
    return np.array(found, float)


@dataclass(frozen=True)
class _Calls:
    """One set's Z, as `rows` of a block."""

    block: Packed
    rows: Indices
    levels: Array
    counts: Array
    groups: Indices
    n_samples: int

    def pieces(self) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """Z' for a run of people at a time, in a buffer that the next piece will use."""
        step = max(_FEWEST_PEOPLE, _PIECE_VALUES // max(len(self.rows), 1) // 64 * 64)
        levels, piece = self.levels.astype(np.float32), np.empty((0, 0), np.float32)
        for start in range(0, self.n_samples, step):
            count = min(step, self.n_samples - start)
            if piece.shape[1] != count + -count % 4:
                piece = np.empty((len(self.rows), count + -count % 4), np.float32)
            expand_float32(self.block, self.rows, levels, start, piece)
            yield slice(start, start + count), piece[:, :count]

    def multiply(self, vectors: Array) -> Array:
        """ZZ' @ `vectors`."""
        single = vectors.astype(np.float32)
        effects = sum(piece @ single[people] for people, piece in self.pieces())
        return np.vstack([piece.T @ effects for _, piece in self.pieces()], dtype=float)


def _score_set(
    calls: _Calls, basis: NDArray[np.float32], background: Background, skewness: Skewness, seed: int
) -> tuple[int, float, float]:
    size, freedom = len(calls.rows), background.freedom
    if not size:
        return 0, np.nan, np.nan
    first = calls.groups.min()
    residuals, exact = background.residuals[first : calls.groups.max() + 1], size <= _MOST_EXACT
    along, scores = np.zeros((size, basis.shape[1])), np.zeros((size, len(residuals)))
    gram = np.zeros((size, size) if exact else 0)
    for people, piece in calls.pieces():
        along += piece @ basis[people]
        scores += piece @ residuals[:, people].T
        if exact:
            gram += piece @ piece.T
    whole = (calls.counts * calls.levels**2).sum(axis=1)
    variances = whole - (along**2).sum(axis=1)
    if not (left := variances > _LEAST_LEFT * whole).any():
        return 0, np.nan, np.nan
    variances, scores = variances[left], scores[left, calls.groups[left] - first]
    statistic = variances @ skewness.squared(
        scores / np.sqrt(variances), calls.levels[left], calls.counts[left]
    )
    if exact:
        values = np.linalg.eigvalsh((gram - along @ along.T)[np.ix_(left, left)])[-freedom:]
        counts = np.append(np.ones(len(values)), freedom - len(values))
        p = Spectrum(np.append(values, 0)[counts > 0], counts[counts > 0]).tail(statistic / freedom)
    else:
        probes = draw_probes(background.fixed, count_probes(freedom), np.random.default_rng(seed))
        spectra = estimated_spectra(calls.multiply, background.fixed, probes)
        p = settled_tail((spectrum.with_trace(variances.sum()) for spectrum in spectra), statistic / freedom)
    return len(variances), statistic / variances.sum(), p
