"""Under 2,000 null traits, each test rejects as often as it should. It also finds what is planted.

A test's distribution depends on the trait only through the null model's share of variance. So each trait's REML share
is found on a grid, and the traits of one grid point share a `ScoreTest`.
"""

import os

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.stats import binom

import distgen as dg
from distgen.kernels.dense import DenseKernel
from distgen.kernels.standardized import Standardized
from distgen.knn.cholesky import CholeskySolver
from distgen.knn.conjugate import ConjugateSolver
from distgen.knn.significance.background import Background
from distgen.knn.significance.score import ScoreTest
from distgen.knn.significance.sets import score_sets
from distgen.knn.terms import Terms
from tests import reference
from tests.studies import study

TRAITS, LEVELS = 2000, (0.05, 0.01)
SHARES = np.append(np.arange(0, 1, 0.1), 0.99)
PATHS = ["eigenvalues", "cumulants"]


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    """As many as 10,000 people get. With a small sample's own 64, the estimated spectrum would be all but exact."""
    monkeypatch.setattr("distgen.knn.significance.score.count_probes", lambda n_samples: 16)


@pytest.fixture(scope="module")
def kernels(request):
    """Of every fourth mouse, or of as many unrelated people."""
    if request.param == "unrelated":
        return study(485, 1000, related=0).kernel
    genotypes = dg.Cohort(request.getfixturevalue("mice")).genotypes
    return reference.kernel(reference.dosages_of(genotypes)[::4])[0]


def reml_shares(kernel, design, traits):
    """For each column of `traits`, the place in `SHARES` with the highest restricted likelihood."""
    space = null_space(design.T)
    values, vectors = np.linalg.eigh(space.T @ kernel @ space)
    variances = np.outer(SHARES, values - 1) + 1
    residual_sums = (1 / variances) @ (vectors.T @ space.T @ traits) ** 2
    return (np.log(variances).sum(axis=1)[:, None] + len(values) * np.log(residual_sums)).argmin(axis=0)


def p_values(kernel, path, tested, traits):
    """Of K (0), of K∘K (1), or of both (None), for each column of `traits`."""
    random = np.random.default_rng(1)
    design = np.column_stack([np.ones(len(kernel)), random.normal(size=len(kernel))])
    arguments = Terms(DenseKernel(kernel), 2), design, traits[:, 0]
    solver = CholeskySolver(*arguments) if path == PATHS[0] else ConjugateSolver(*arguments, seed=2)
    if tested is None:
        return ScoreTest.together([solver], np.array([True, True, False]), random).p_values([traits])
    best, found = reml_shares(kernel ** (2 - tested), design, traits), np.empty(traits.shape[1])
    for point in np.unique(best):
        null = np.insert([SHARES[point], 1 - SHARES[point]], tested, 0)
        found[best == point] = ScoreTest.alone([solver], tested, null, random).p_values(
            [traits[:, best == point]]
        )
    return found


def draw(kernel, theta, count):
    factor = np.linalg.cholesky(reference.covariance(theta, reference.terms(kernel, 2)))
    return factor @ np.random.default_rng(0).standard_normal((len(kernel), count))


def require_size(p, *, at_most=False):
    print("size", [float((p < level).mean()) for level in LEVELS], "of", len(p))
    for level in LEVELS:
        low, high = binom.interval(0.999, TRAITS, level)
        assert (0 if at_most else low) <= (p < level).mean() * TRAITS <= high


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("tested", "theta"), [(None, [0, 0, 1]), (0, [0, 0.4, 0.6]), (1, [0.5, 0, 0.5])], ids=["both", "K", "KK"]
)
@pytest.mark.parametrize("kernels", ["mice", "unrelated"], indirect=True)
def test_size(kernels, tested, theta, path):
    require_size(p_values(kernels, path, tested, draw(kernels, theta, TRAITS)))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kernels", ["mice"], indirect=True)
def test_power(kernels, path):
    traits = draw(kernels, [0.3, 0.5, 0.2], 100)
    power = [float((p_values(kernels, path, tested, traits) < 0.05).mean()) for tested in (None, 0, 1)]
    print("power", power)
    assert min(power) > 0.6


def test_a_rare_disease_on_rare_variants():
    """The kernel's diagonal then varies so much that a normal trait's variance would be far too small."""
    random = np.random.default_rng(0)
    kernel = reference.kernel(random.binomial(2, random.uniform(0.5, 4, (600, 1)) / 1200, (600, 6000)))[0]
    traits = 1.0 * (random.random((600, TRAITS)).argsort(axis=0) < 30)
    require_size(p_values(kernel, PATHS[0], None, traits), at_most=True)


def test_genes_and_folds_on_a_cluster(dask_cluster, tmp_path):
    dg.simulate(prefix := tmp_path / "cohort", samples=400, variants=1000)

    def results():
        cohort = dg.Cohort(prefix)
        return np.append(
            dg.set_test(cohort, genes=f"{prefix}.genes.tsv").table["p"],
            dg.tune(dg.KNN(), cohort, cv=2, refit=False).table["r2"],
        )

    alone = results()
    with dg.Runtime(cluster=dask_cluster, workers=2):
        np.testing.assert_allclose(results(), alone, rtol=0.01)


@pytest.mark.parametrize("who", ["mice", "unrelated"])
@pytest.mark.parametrize("kind", ["normal", "binary"])
def test_size_of_genes(who, kind, request):
    """Half of the variance comes from the odd chromosomes, and the genes lie on the even ones."""
    if who == "mice":
        genotypes = dg.Cohort(request.getfixturevalue("mice")).genotypes.select(samples=np.arange(0, 1940, 2))
    else:
        genotypes = study(1000, 9000, related=0).genotypes
    variants, random = genotypes.variants, np.random.default_rng(0)
    odd = (variants["chromosome"].astype(int) % 2 == 1).to_numpy()
    dosages = reference.dosages_of(genotypes)[:, odd]
    dosages = np.nan_to_num(dosages - np.nanmean(dosages, axis=0))
    runs = variants[~odd].groupby(["chromosome", variants.groupby("chromosome").cumcount() // 10])["position"]
    genes = runs.agg(start="min", end="max").reset_index(level=0).reset_index(drop=True)
    genes["gene"], found = [f"G{number}" for number in genes.index], []
    for _ in range(5):
        genetic = dosages @ random.normal(size=odd.sum())
        y = genetic / genetic.std() + random.normal(size=len(genetic))
        trait = pd.DataFrame(
            {"y": y if kind == "normal" else 1 * (y > np.quantile(y, 0.9))}, genotypes.samples
        )
        found.append(dg.set_test(dg.Cohort(genotypes, pheno=trait.reset_index()), genes=genes).table["p"])
    require_size(np.concatenate(found))


@pytest.mark.skipif(
    not os.environ.get("DISTGEN_LONG_VALIDATION"), reason="DISTGEN_LONG_VALIDATION is not set"
)
@pytest.mark.parametrize("who", ["mice", "unrelated"])
def test_size_of_genes_over_independent_traits(who, request, monkeypatch):
    """Each trait has half its variance from chromosomes 1 to 3, and is tested at one random gene of chromosome 4."""
    if who == "mice":
        calls = dg.Cohort(request.getfixturevalue("mice")).genotypes.select(samples=np.arange(0, 1940, 4))
    else:
        calls = study(485, 5000, related=0).genotypes
    genotypes = Standardized.of(
        dg.Cohort(calls.select(variants=calls.variants["chromosome"].astype(int) <= 4))
    )
    dosages, random = reference.dosages_of(genotypes.genotypes), np.random.default_rng(0)
    first = int((genotypes.genotypes.variants["chromosome"] == "4").argmax())
    traits, design = draw(reference.kernel(dosages[:, :first])[0], [0.5, 0, 0.5], TRAITS), np.ones((485, 1))
    shares, found = SHARES[reml_shares(reference.kernel(dosages)[0], design, traits)], []
    for seed, (trait, share) in enumerate(zip(traits.T, shares, strict=True)):
        gene = random.integers(first, genotypes.n_variants - 30) + np.arange(30)
        background = Background.of_polygenic(design, trait, genotypes, share, seed)
        exact = score_sets(genotypes, [gene], background, seed)
        with monkeypatch.context() as patch:
            patch.setattr("distgen.knn.significance.sets._MOST_EXACT", 0)
            found.append([exact[0, 2], score_sets(genotypes, [gene], background, seed)[0, 2]])
    for p in np.transpose(found):
        require_size(p)
