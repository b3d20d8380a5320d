"""Genotypes that are made when they are read."""

from copy import copy

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.genotypes.source import Indices, Source, chunk_edges, numbered_traits, variants_per_block
from distgen.data.simulation.design import CohortDesign, Stream
from distgen.data.simulation.genome import draw_frequencies
from distgen.data.simulation.people import Pedigree, words_for
from distgen.ops import haplotypes
from distgen.ops.packed import Packed, packed_width

# The human average, which gives about 35 crossovers in a meiosis.
_CROSSOVERS_PER_BASE = 1.2e-8
# The share of hotspots that nothing survives. A read need only look back as far as the last of them.
_COMPLETE_SHARE = 1 / 16
# Past this many hotspots, so little survives that the break counts as complete.
_MOST_HOTSPOTS = 8


class SimulatedSource(Source):
    """The true calls of a simulated cohort. It holds a few numbers per variant, and no genotype."""

    def __init__(self, pedigree: Pedigree, variants: pd.DataFrame, design: CohortDesign, seed: int) -> None:
        self.url, self.n_samples, self.n_variants = None, len(pedigree.samples), len(variants)
        self.edges = chunk_edges([self.n_variants], variants_per_block(self.n_samples))
        self._pedigree, self._variants = pedigree, variants
        self._keys = Stream.HAPLOTYPES.generator(seed).integers(2**64, size=haplotypes.KEYS, dtype=np.uint64)
        self._frequencies = draw_frequencies(
            self.n_variants, self.n_samples, design, Stream.FREQUENCIES.generator(seed)
        )
        starts = np.diff(pd.factorize(variants["chromosome"])[0], prepend=-1) != 0
        gaps = np.where(starts, 0, np.diff(variants["position"], prepend=0))
        self._chromosome_start = _last_true(starts)
        self._hotspots = _draw_hotspots(gaps, starts, design.ld_kb, Stream.HOTSPOTS.generator(seed))
        self._last_break = _last_true(self._hotspots == haplotypes.COMPLETE_BREAK)
        meioses = 2 * haplotypes.PEOPLE_PER_WORD * len(pedigree.meiotic) if design.related else 0
        crossovers = Stream.CROSSOVERS.generator(seed).poisson(gaps * _CROSSOVERS_PER_BASE * meioses)
        self._crossovers = np.cumsum(crossovers)
        self._lost = np.zeros(self.n_variants, np.int64)

    def with_missing_calls(self, share: float, rng: np.random.Generator) -> "SimulatedSource":
        """The same cohort, with each call missing by chance."""
        observed = copy(self)
        # A Poisson number of draws with replacement hits each call independently, with chance `share`.
        observed._lost = rng.poisson(-np.log1p(-share) * self.n_samples, self.n_variants)
        return observed

    @property
    def samples(self) -> pd.MultiIndex:
        return self._pedigree.samples

    @property
    def variants(self) -> pd.DataFrame:
        return self._variants

    @property
    def traits(self) -> pd.DataFrame:
        return numbered_traits([], self.n_samples)

    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        keys, pedigree = self._keys, self._pedigree
        variants = np.array(variants, np.int64)
        founders = np.empty((len(variants), pedigree.population_words[-1]), np.uint64)
        haplotypes.founder_alleles(
            keys,
            variants,
            self._last_break,
            self._hotspots,
            self._frequencies,
            pedigree.population_words,
            founders,
        )
        codes = np.zeros((len(variants), words_for(self.n_samples) + 1), np.uint64)
        haplotypes.inherit(
            keys,
            variants,
            self._chromosome_start,
            self._crossovers,
            founders,
            pedigree.broods,
            pedigree.meiotic,
            codes,
        )
        haplotypes.lose_calls(keys, variants, self._lost, self.n_samples, codes)
        return codes.view(np.uint8)[:, : packed_width(self.n_samples)].copy(), np.arange(len(variants))


def _draw_hotspots(
    gaps: Indices, starts: NDArray[np.bool_], ld_kb: float, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """The recombination hotspots in the gap before each variant."""
    if ld_kb == 0:
        return np.full(len(gaps), haplotypes.COMPLETE_BREAK, np.uint8)
    # A haplotype loses its lineage at this share of hotspots, and is to lose it once in `ld_kb`.
    loss = (1 + _COMPLETE_SHARE) / 2
    expected = gaps / (1000 * max(ld_kb, 1e-6) * loss)
    partial = rng.poisson(expected * (1 - _COMPLETE_SHARE))
    complete = starts | (partial > _MOST_HOTSPOTS) | (rng.poisson(expected * _COMPLETE_SHARE) > 0)
    return np.where(complete, haplotypes.COMPLETE_BREAK, partial).astype(np.uint8)


def _last_true(flags: NDArray[np.bool_]) -> Indices:
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), 0))
