"""The functional network against its rivals, on the LD of real genes. Run with -s to see the figures."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

import distgen as dg
from distgen.data.genotypes import open_genotypes
from distgen.data.regions import gene_regions, locate_regions
from validation import haplotypes
from validation.haplotypes import cohort_of, resample, smooth_score, with_noise

TRAINING, VALIDATION, TEST = 1500, 500, 2000
N = TRAINING + VALIDATION + TEST


@pytest.fixture(scope="module")
def replicates(eur_subset, third_party):
    """Runs a function on the first genes of 40 to 150 variants, and tabulates what it returns."""
    genotypes = open_genotypes(eur_subset)
    table = gene_regions(third_party("annotation/glist-hg19"), None, build="GRCh37")
    regions = [
        region for region in locate_regions(table, genotypes.variants) if 40 <= len(region.rows) <= 150
    ]
    random = np.random.default_rng(0)
    genes = [
        (
            haplotypes.phase(haplotypes.calls_of(genotypes, gene.rows), random),
            genotypes.variants.take(gene.rows),
        )
        for gene in regions[:20]
    ]
    with ProcessPoolExecutor(dg.Runtime().threads, get_context("spawn")) as pool:

        def tabulate(function, count):
            found = pd.DataFrame(pool.map(replicate, [function] * count, genes, range(count)))
            print(f"\n{function.__name__}, {count} replicates\n{found.agg(['mean', 'sem']).T.round(4)}")
            return found

        yield tabulate


def replicate(function, gene, seed):
    random = np.random.default_rng(seed)
    with dg.Runtime(threads=1):
        return function(resample(gene[0], N, random), gene[1], random)


def fitted(model, cohort):
    """GBLUP has nothing to choose, so it learns from the validation people too."""
    if isinstance(model, dg.KNN):
        return model.fit(cohort[:-TEST])
    return model.fit(cohort[:TRAINING], validation=cohort[TRAINING:-TEST])


def race(calls, variants, trait):
    cohort, found = cohort_of(calls, variants, trait), {}
    for name, model in (("fnn", dg.FNN()), ("nn", dg.NN()), ("gblup", dg.KNN(degree=1))):
        errors = (fitted(model, cohort).predict(cohort).to_numpy() - trait) ** 2
        found[name], found[f"{name} gap"] = (
            errors[-TEST:].mean(),
            errors[-TEST:].mean() - errors[:TRAINING].mean(),
        )
    return found


def smooth(calls, variants, random):
    genetic = haplotypes.smooth_and_nonlinear(calls, variants["position"].to_numpy(), random)
    return race(calls, variants, with_noise(genetic, 0.3, random))


def one_variant(calls, variants, random):
    return race(calls, variants, with_noise(haplotypes.one_variant(calls, random), 0.1, random))


def curves(calls, variants, random):
    """Eight visits, of which each person makes about half."""
    first, second = (smooth_score(calls, variants["position"].to_numpy(), random)[:, None] for _ in range(2))
    t = np.linspace(0, 1, 8)
    genetic = np.tanh(first) * np.sin(np.pi * t) + np.abs(second) * t
    values = (
        2 * t**2 + 0.6 * genetic + 0.5 * random.normal(size=(N, 1)) + 0.7 * random.normal(size=genetic.shape)
    )
    values[random.random(values.shape) < 0.5] = np.nan
    long = pd.DataFrame({"IID": np.repeat(np.arange(N), 8), "t": np.tile(t, N), "y": values.ravel()}).dropna()
    cohort = cohort_of(calls, variants, long, time="t")
    together = fitted(dg.FNN(), cohort).predict(cohort[-TEST:], at=t).to_numpy()
    visits = [cohort_of(calls, variants, visit) for visit in values.T]
    alone = np.column_stack([fitted(dg.FNN(), visit).predict(visit[-TEST:]) for visit in visits])
    return {
        name: np.nanmean((guess - values[-TEST:]) ** 2)
        for name, guess in (("curve", together), ("alone", alone))
    }


def missing_calls(calls, variants, random):
    trait = with_noise(
        haplotypes.smooth_and_nonlinear(calls, variants["position"].to_numpy(), random), 0.3, random
    )
    holed, found = np.where(random.random(calls.shape) < 0.1, -1, calls), {}
    for name, given, impute in (
        ("complete", calls, "mean"),
        ("neighbours", holed, "neighbours"),
        ("mean", holed, "mean"),
    ):
        cohort = cohort_of(given, variants, trait)
        found[name] = np.mean(
            (fitted(dg.FNN(impute=impute), cohort).predict(cohort[-TEST:]) - trait[-TEST:]) ** 2
        )
    return found


def assert_lower(found, ours, theirs):
    print(f"{ours} is below {theirs} in {(found[ours] < found[theirs]).sum()} of {len(found)}")
    assert ttest_rel(found[ours], found[theirs], alternative="less").pvalue < 0.01


def test_smooth_nonlinear_effects(replicates):
    found = replicates(smooth, 20)
    assert_lower(found, "fnn", "nn")
    assert_lower(found, "fnn", "gblup")
    assert_lower(found, "fnn gap", "nn gap")


def test_one_causal_variant_is_found_by_all_whoever_wins(replicates):
    found = replicates(one_variant, 20)[["fnn", "nn", "gblup"]]
    print(found.idxmin(axis=1).value_counts().to_dict())
    assert (found.mean() < 0.97).all()


def test_a_curve_beats_each_time_alone(replicates):
    assert_lower(replicates(curves, 6), "curve", "alone")


def test_neighbours_lose_less_than_the_mean(replicates):
    assert_lower(replicates(missing_calls, 20), "neighbours", "mean")
