"""Simulated genotypes, measured as one would measure real ones."""

import numpy as np
import pandas as pd
import pytest

from distgen.data.simulation import CohortDesign, simulate_cohort
from distgen.errors import DistgenError
from distgen.ops.packed import unpack


def calls(genotypes):
    return unpack(genotypes.read(0, genotypes.n_variants), genotypes.n_samples)


def cohort(samples, variants, seed=0, **design):
    made = simulate_cohort(samples, variants, cohort=CohortDesign(**design), seed=seed)
    return made, calls(made.true_genotypes)


def standardized(dosages):
    p = dosages.mean(axis=1, keepdims=True, dtype=np.float32) / 2
    return (dosages - 2 * p) / np.sqrt(2 * p * (1 - p))


def r2_by_distance(made, dosages, edges):
    """The mean r² of the pairs of variants in each range of distance."""
    variants, distances, squares = made.genotypes.variants, [], []
    for _, part in variants.groupby("chromosome"):
        upper = np.triu_indices(len(part), 1)
        positions = part["position"].to_numpy()
        distances.append((positions - positions[:, None])[upper])
        squares.append(np.corrcoef(dosages[part.index])[upper] ** 2)
    return (
        pd.Series(np.concatenate(squares)).groupby(pd.cut(np.concatenate(distances), edges)).mean().to_numpy()
    )


def test_ld_decays_with_distance():
    edges = [0, 5e3, 25e3, 100e3, 1e6, 1e9]
    r2 = r2_by_distance(*cohort(1000, 4000, related=0, min_frequency=0.1), edges)
    assert np.all(np.diff(r2) < 0)
    assert r2[0] > 0.25
    assert r2[-1] == pytest.approx(1 / 1000, rel=0.05)


def test_correlation_falls_by_e_over_the_stated_distance():
    # At a frequency of one half, variants on one lineage have a correlation of ±1.
    made, dosages = cohort(2000, 20_000, related=0, min_frequency=0.5, ld_kb=80)
    variants, z = made.genotypes.variants, standardized(dosages)
    gaps = variants.groupby("chromosome")["position"].diff().to_numpy()[1:]
    correlation = np.abs((z[1:] * z[:-1]).mean(axis=1))
    for low, high in [(0, 10e3), (10e3, 50e3), (50e3, 120e3)]:
        pairs = (gaps > low) & (gaps <= high)
        assert correlation[pairs].mean() == pytest.approx(np.exp(-gaps[pairs] / 80e3).mean(), abs=0.04)


def test_ld_can_be_switched_off():
    r2 = r2_by_distance(*cohort(1000, 4000, related=0, ld_kb=0, min_frequency=0.1), [0, 25e3, 1e9])
    assert r2 == pytest.approx(1 / 1000, rel=0.06)


def test_siblings_share_half_their_genome_more_or_less():
    made, dosages = cohort(1001, 12_000, related=0.6, family_size=3, ld_kb=0, genic=0, min_frequency=0.1)
    z = standardized(dosages)
    kinship = z.T @ z / len(z)
    family = pd.factorize(made.genotypes.samples.get_level_values("FID"))[0]
    assert np.bincount(np.bincount(family)).tolist() == [0, 401, 0, 200]
    upper = np.triu(np.ones(kinship.shape, bool), 1)
    siblings = kinship[upper & (family == family[:, None])]
    assert siblings.mean() == pytest.approx(0.5, abs=0.01)
    # Human siblings have 0.04. Whole chromosomes would give 0.08, and free recombination 0.01.
    assert 0.033 < siblings.std() < 0.05
    assert np.abs(kinship[upper & (family != family[:, None])]).max() < 0.06
    assert kinship.diagonal() == pytest.approx(1, abs=0.07)


def test_unrelated_people_are_in_equilibrium():
    made, dosages = cohort(500, 5000, related=0, ld_kb=0, min_frequency=0.1)
    z = standardized(dosages)
    assert made.genotypes.samples.get_level_values("FID").is_unique
    assert np.abs(np.triu(z.T @ z / len(z), 1)).max() < 0.09
    p = dosages.mean(axis=1) / 2
    assert (dosages == 1).mean() == pytest.approx(np.mean(2 * p * (1 - p)), rel=0.005)


@pytest.mark.parametrize("fst", [0, 0.02, 0.15])
def test_populations_differ_by_fst(fst):
    made, dosages = cohort(901, 5000, related=0, populations=3, fst=fst, min_frequency=0.05)
    labels = made.covariates["population"]
    assert labels.value_counts().sort_index().tolist() == [300, 300, 301]
    a, b = (dosages[:, (labels == name).to_numpy()].mean(axis=1) / 2 for name in ("pop1", "pop3"))
    # Hudson's estimator, as a ratio of sums.
    between = (a - b) ** 2 - (a * (1 - a) + b * (1 - b)) / 599
    assert between.sum() / (a * (1 - b) + b * (1 - a)).sum() == pytest.approx(fst, rel=0.07, abs=3e-4)


def test_frequencies_follow_the_neutral_spectrum():
    _, dosages = cohort(4000, 5000, min_frequency=0.02)
    p, quantiles = dosages.mean(axis=1) / 2, np.array([0.02, 0.25, 0.5, 0.75, 0.98])
    assert np.quantile(p, quantiles) == pytest.approx(0.02 * 49**quantiles, rel=0.08)
    assert np.minimum(p, 1 - p).min() > 0.012


@pytest.mark.parametrize("frequency", [0.001, 0.006])
def test_low_frequencies_are_not_rounded(frequency):
    # With so few people, "rare" leaves no room below the minimum.
    _, dosages = cohort(int(0.5 / frequency), 20_000, related=0, rare=1, min_frequency=frequency)
    carriers = dosages.sum(axis=1)
    # One copy is expected, and a variant that drew none is given one.
    assert carriers.mean() == pytest.approx(1 + np.exp(-1), rel=0.02)


def test_an_exome_is_mostly_singletons_and_all_in_genes():
    made, dosages = cohort(2000, 10_000, related=0, rare=0.99, genic=1, gene_count=100)
    carriers = dosages.sum(axis=1)
    assert np.mean(carriers < 40) == pytest.approx(0.99, abs=0.005)
    assert 0.35 < np.mean(carriers == 1) < 0.55
    assert carriers.min() == 1
    assert gene_sizes(made).sum() == 10_000


@pytest.mark.parametrize("missing", [0, 0.005, 0.3])
def test_missing_calls_hide_the_true_ones(missing):
    made, true = cohort(1003, 2000, missing=missing)
    observed = calls(made.genotypes)
    lost = observed == -1
    assert true.min() == 0
    assert np.array_equal(observed[~lost], true[~lost])
    assert lost.mean() == pytest.approx(missing, rel=0.04)
    for axis in (0, 1):
        assert lost.sum(axis).var() == pytest.approx(lost.shape[axis] * missing * (1 - missing), rel=0.2)
    assert np.array_equal(true, cohort(1003, 2000, missing=0.1)[1])


def gene_sizes(made):
    pairs = made.genes.merge(made.genotypes.variants, on="chromosome")
    inside = pairs["position"].between(pairs["start"], pairs["end"])
    return inside.groupby(pairs["gene"]).sum().reindex(made.genes["gene"], fill_value=0)


def test_the_genome_looks_human():
    made = simulate_cohort(2, 10_000)
    variants = made.genotypes.variants
    assert variants["chromosome"].unique().tolist() == [str(number) for number in range(1, 23)]
    assert variants.groupby("chromosome")["position"].diff().min() >= 1
    assert variants["position"].between(1, 250e6).all()
    assert variants["id"].is_unique
    changes = variants["ref"] + variants["alt"]
    assert changes.nunique() == 12
    assert changes.isin(["AG", "GA", "CT", "TC"]).mean() == pytest.approx(2 / 3, abs=0.02)
    sizes = gene_sizes(made)
    assert (len(sizes), sizes.sum(), sizes.min()) == (500, 5000, 1)
    assert sizes.max() > 15 * sizes.median()
    assert (made.genes["end"] - made.genes["start"]).median() == pytest.approx(25_000, rel=0.2)


def test_crowded_genes_keep_positions_apart():
    made = simulate_cohort(2, 300_000, cohort=CohortDesign(gene_count=2, genic=1))
    assert not made.genotypes.variants.duplicated(["chromosome", "position"]).any()
    assert gene_sizes(made).sum() == 300_000


@pytest.mark.parametrize("samples", [6, 31, 32, 33, 64, 127, 258])
def test_any_variants_read_alone_are_the_same(samples):
    made, _ = cohort(samples, 1500, related=0.8, populations=2, missing=0.05, ld_kb=2000, rare=0.3)
    whole, rng = calls(made.genotypes), np.random.default_rng(samples)
    for size in (1, 7, 400):
        chosen = rng.choice(1500, size)
        assert np.array_equal(calls(made.genotypes.select(variants=chosen)), whole[chosen])
    assert np.ptp(calls(made.true_genotypes), axis=1).min() > 0


def test_seeds_differ():
    first, second = (standardized(cohort(200, 500, seed=seed)[1]) for seed in (1, 2))
    assert abs(np.mean(first * second)) < 0.02


@pytest.mark.parametrize(
    ("samples", "variants", "design", "message"),
    [
        (1, 10, {}, "--samples must be a whole number of at least 2, not 1"),
        (10, 0, {}, "--variants must be"),
        (10, 2.5, {}, "--variants must be a whole number"),
        (10, 10, {"missing": 5}, "--missing must lie between 0 and 0.9, not 5"),
        (10, 10, {"fst": float("nan")}, "--fst must lie"),
        (10, 10, {"min_frequency": 0}, "--min-frequency must lie"),
        (10, 10, {"family_size": 1}, "--family-size"),
        (10, 10, {"family_size": 11}, "less than one family of 11"),
        (10, 10, {"populations": 11}, "--populations is 11, for 10 people"),
        (10, 10, {"gene_count": 11}, "every gene needs one"),
        (10, 10**9, {"populations": 10_000}, "of memory"),
    ],
)
def test_impossible_cohorts_are_refused(samples, variants, design, message):
    with pytest.raises(DistgenError, match=message):
        cohort(samples, variants, **design)
