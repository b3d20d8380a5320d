"""Thousands of people with the LD of a real gene, and traits with smooth effects along it."""

import numpy as np
import pandas as pd

from distgen import Cohort
from distgen.data.genotypes import genotypes_from_array
from distgen.ops.packed import unpack


def calls_of(genotypes, rows):
    """ALT counts, variants × people."""
    return unpack(genotypes.select(variants=rows).read(0, len(rows)), genotypes.n_samples)


def phase(calls, random):
    """Two haplotypes a person (haplotypes × variants).

    Each heterozygous site takes the phase that agrees best with the person's earlier ones, given the sample's LD.
    """
    dosages = np.where(calls < 0, 0, calls).T
    linkage = np.nan_to_num(np.corrcoef(dosages.T)) ** 3
    sides = np.zeros(dosages.shape)
    for site in range(dosages.shape[1]):
        votes = sides[:, :site] @ linkage[site, :site] + 1e-6 * random.normal(size=len(sides))
        sides[:, site] = np.sign(votes) * (dosages[:, site] == 1)
    return np.vstack([dosages + sides, dosages - sides]).astype(np.int8) // 2


def resample(haplotypes, n, random):
    """ALT counts (variants × people). Each of a person's haplotypes is two real ones, joined at a random site."""
    m = haplotypes.shape[1]
    first, second = haplotypes[random.integers(len(haplotypes), size=(2, 2, n))]
    return np.where(np.arange(m) < random.integers(m, size=(2, n, 1)), first, second).sum(axis=0).T


def standardized(values):
    return (values - values.mean()) / values.std()


def smooth_score(calls, positions, random):
    """∫ G(t) β(t) dt for a random wave β, by the trapezoid rule, at unit variance."""
    t = (positions - positions[0]) / np.ptp(positions)
    minor = np.where(calls.mean(axis=1, keepdims=True) > 1, 2 - calls, calls)
    wave = np.sin(2 * np.pi * (random.uniform(0.5, 1.5) * t + random.random()))
    return standardized(np.trapezoid(minor * wave[:, None], t, axis=0))


def smooth_and_nonlinear(calls, positions, random):
    first, second = (smooth_score(calls, positions, random) for _ in range(2))
    return standardized(np.sin(1.5 * first) + 0.7 * np.abs(second) + 0.4 * first * np.tanh(second))


def one_variant(calls, random):
    common = np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.8)
    return standardized(calls[random.choice(common)])


def with_noise(genetic, heritability, random):
    return np.sqrt(heritability) * genetic + np.sqrt(1 - heritability) * random.normal(size=genetic.shape)


def cohort_of(calls, variants, trait, **options):
    """`trait` is a value a person, or a table that has their numbers as IID."""
    ids = np.arange(calls.shape[1]).astype(str)
    table = trait if isinstance(trait, pd.DataFrame) else pd.DataFrame({"IID": ids, "y": trait})
    return Cohort(genotypes_from_array(calls, samples=ids, variants=variants), pheno=table, **options)
