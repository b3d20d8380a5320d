"""The sparse network with its defaults: on GenNet's example, on real genotypes, and against a tuned LASSO."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import lasso_path

import distgen as dg
from distgen.data.simulation import CohortDesign, TraitDesign
from distgen.ops.packed import unpack
from tests.studies import run

TRAITS = {
    "sparse": TraitDesign(additive=0.5, causal_count=20),
    "polygenic": TraitDesign(additive=0.5, causal=0.5),
    "epistatic": TraitDesign(additive=0, epistatic=0.5, within_genes=True, causal_count=10, causal_genes=5),
}


def best(folder, layer, count):
    importance = pd.read_csv(folder / "importance.tsv", sep="\t", low_memory=False)
    return importance[importance["layer"] == layer].nlargest(count, "importance")["name"].tolist()


def tuned_lasso(train, validation, test):
    """scikit-learn's predictions for `test`, on all variants, at the penalty that does best on `validation`."""

    def standardized(people):
        dosages, p = unpack(people.genotypes.read(0, people.shape[1]), len(people)).T, people.frequencies
        return np.where(dosages < 0, 0, (dosages - 2 * p) / np.sqrt(2 * p * (1 - p))).astype(np.float32)

    x, y = standardized(train), train.trait.values
    alphas = y.std() * np.geomspace(6, 0.3, 14) / np.sqrt(len(y))
    centre = x.mean(axis=0)
    _, effects, _ = lasso_path(
        x - centre, np.float32(y - y.mean()), alphas=alphas, tol=1e-3, precompute=False
    )
    tried, final = ((standardized(people) - centre) @ effects + y.mean() for people in (validation, test))
    return final[:, np.square(tried - validation.trait.values[:, None]).mean(axis=0).argmin()]


def compare(name, cohort, topology):
    """The gain in test R² over the tuned LASSO, and the bootstrap standard error of the LASSO's R²."""
    train, validation, test = cohort.split(test=0.2, validation=0.2)
    y, theirs = test.trait.values, tuned_lasso(train, validation, test)
    draws = np.vstack([np.arange(len(y)), np.random.default_rng(0).integers(len(y), size=(1000, len(y)))])
    scores = 1 - np.square(y - theirs)[draws].mean(axis=1) / y[draws].var(axis=1)
    ours, own_lasso = (
        m.fit(train, validation=validation).score(test) for m in (dg.GenNet(topology), dg.Lasso())
    )
    error = scores[1:].std()
    print(
        f"\n{name}: gennet {ours:.3f}, lasso {own_lasso:.3f}, scikit-learn {scores[0]:.3f} (SE {error:.3f})"
    )
    assert own_lasso > scores[0] - error
    return ours - scores[0], error


@pytest.mark.parametrize("seed", range(5))
def test_gennet_s_own_example(third_party, tmp_path, seed):
    run("gennet", third_party("gennet/classification"), "--seed", seed, "--out", tmp_path / "run")
    auc = json.loads((tmp_path / "run/summary.json").read_text())["metrics"]["test"]["auc"]
    print(f"\nseed {seed}: test AUC {auc:.4f}")
    assert auc >= 0.99
    assert set(best(tmp_path / "run", "gene", 5)) == {"HERC2", "BRCA2", "ApoE", "NRG", "RGS-4"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", TRAITS)
def test_simulated_traits_against_a_tuned_lasso(tmp_path, kind):
    # A product of rare variants is mostly additive, and leaves a network little to gain.
    design = CohortDesign(related=0, genic=1, min_frequency=0.1 if kind == "epistatic" else 0.01)
    prefix = tmp_path / "cohort"
    dg.simulate(prefix, samples=5000, variants=5000, cohort=design, traits=TRAITS[kind], seed=11)
    run("topology", prefix, "--genes", f"{prefix}.genes.tsv", "--out", tmp_path / "topology.csv")
    gain, error = compare(kind, dg.Cohort(prefix), tmp_path / "topology.csv")
    assert gain > (2 * error if kind == "epistatic" else -error)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_mice_against_a_tuned_lasso(mice, third_party, tmp_path):
    genes = third_party("annotation/genes_GRCm38.tsv.gz")
    run("topology", mice, "--genes", genes, "--out", tmp_path / "topology.csv")
    gain, error = compare("mice", dg.Cohort(mice), tmp_path / "topology.csv")
    assert gain > -error


def test_a_planted_gene_comes_first_among_real_genes_and_pathways(eur_subset, third_party, tmp_path):
    folder, topology = third_party("annotation"), tmp_path / "topology.csv"
    run(
        *("topology", eur_subset, "--genes", folder / "genes_GRCh37.tsv.gz", "--biotype", "protein_coding"),
        *("--sets", folder / "Reactome_2025-01_lowest_level_human.gmt"),
        *("--hierarchy", folder / "ReactomePathwaysRelation_2025-01_HSA_MMU.txt", "--out", topology),
    )
    calls = dg.Cohort(eur_subset).genotypes
    variants, dosages = calls.variants, unpack(calls.read(0, calls.n_variants), calls.n_samples)
    # INSR, the insulin receptor.
    inside = (variants["chromosome"] == "19") & variants["position"].between(7_112_266, 7_294_045)
    common = np.flatnonzero(inside & (np.abs(dosages.mean(axis=1) - 1) < 0.8))
    random = np.random.default_rng(0)
    score = dosages[random.choice(common, 3, replace=False)].clip(0).sum(axis=0)
    trait = score / score.std() + random.normal(size=len(score))
    calls.samples.to_frame(index=False).assign(y=trait).to_csv(tmp_path / "y.csv", index=False)
    run(
        "gennet", eur_subset, "--topology", topology, "--pheno", tmp_path / "y.csv", "--out", tmp_path / "run"
    )
    assert best(tmp_path / "run", "gene", 1) == ["INSR"]
    assert "INSR" in (tmp_path / "run/report.html").read_text()
