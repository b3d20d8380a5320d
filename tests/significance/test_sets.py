"""The tests of genes and sets."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, chi2, hypergeom

import distgen as dg
from distgen.data.genotypes import genotypes_from_array
from distgen.knn.significance.skewness import Skewness
from tests import reference
from tests.significance import plain
from tests.studies import refused, run, study


def genes_of(data, size):
    """Runs of `size` variants as genes, and each one's columns of the dosages."""
    variants = data.genotypes.variants
    runs = variants.groupby(["chromosome", variants.groupby("chromosome").cumcount() // size], sort=False)
    table = runs["position"].agg(start="min", end="max").reset_index(level=0).reset_index(drop=True)
    columns = [np.flatnonzero(runs.ngroup() == number) for number in range(len(table))]
    return table.assign(gene=[f"G{number}" for number in range(len(table))]), columns


def plain_p(data, columns, y, design):
    return plain.together_p([(reference.terms(reference.kernel(data.dosages[:, columns])[0], 1), design, y)])


@pytest.fixture
def normal(monkeypatch):
    """Without the correction for skewness."""
    monkeypatch.setattr("distgen.knn.significance.skewness._LEAST_CORRECTED", np.inf)


def test_genes_and_sets_equal_the_definition(normal):
    data = study(200, 600)
    (genes, columns), y = genes_of(data, 14), data.draw([0.3, 0.7]) + data.design @ [3, 0.1, 1]
    cohort = data.cohort(y, covariates=True)
    table = dg.set_test(cohort, genes=genes, unrelated=True).table
    assert len(table) == len(genes)
    for number in range(0, len(genes), 5):
        assert table["p"][f"G{number}"] == pytest.approx(
            plain_p(data, columns[number], y, data.design), rel=1e-3
        )
    ranks = table["p"].rank().to_numpy()
    expected = [(table["p"] * len(table) / ranks)[ranks >= rank].min() for rank in ranks]
    np.testing.assert_allclose(table["q"], expected)
    np.testing.assert_allclose(table["p_bonferroni"], np.minimum(table["p"] * len(table), 1))

    # The second has more variants than there are people.
    members = {"small": [0, 7, 30], "large": list(range(30))}
    sets = pd.DataFrame(
        [(name, f"G{one}") for name in members for one in members[name]], columns=["set", "gene"]
    )
    table = dg.set_test(cohort, genes=genes, sets=sets, unrelated=True).table
    for name, numbers in members.items():
        chosen = np.concatenate([columns[number] for number in numbers])
        assert table["p"][name] == pytest.approx(plain_p(data, chosen, y, data.design), rel=1e-3)


def test_a_large_set_is_estimated(normal, monkeypatch):
    data = study()
    genes, cohort = genes_of(data, 60)[0].head(4), data.cohort(data.draw([0.7, 0.3]), covariates=True)
    exact = dg.set_test(cohort, genes=genes, unrelated=True).table
    monkeypatch.setattr("distgen.knn.significance.sets._MOST_EXACT", 5)
    monkeypatch.setattr("distgen.knn.significance.sets._READ_BYTES", 5000)
    estimated = dg.set_test(cohort, genes=genes, unrelated=True).table
    np.testing.assert_allclose(np.log(estimated["p"]), np.log(exact["p"]), rtol=0.03, atol=0.03)


def test_relatives_do_not_inflate_it_and_a_causal_gene_stands_out():
    data = study(800, 3000, family_size=20)
    (genes, columns), random = genes_of(data, 7), np.random.default_rng(0)
    causal = np.nansum(data.dosages[:, columns[9][:1]], axis=1)
    families = pd.factorize(data.genotypes.samples.get_level_values("FID"))[0]
    y = random.normal(size=40)[families] + random.normal(size=800) + 0.5 * causal / causal.std()
    mixed, naive = (
        dg.set_test(data.cohort(y), genes=genes, unrelated=choice).table for choice in (False, True)
    )
    null = mixed["chromosome"] != mixed["chromosome"]["G9"]
    assert (naive["p"][null] < 0.05).mean() > 0.4
    assert 0.015 < (mixed["p"][null] < 0.05).mean() < 0.09
    assert mixed["p"].idxmin() == "G9"
    assert mixed["p_bonferroni"]["G9"] < 1e-3


def test_principal_components_are_covariates():
    data = study(200, 600)
    genes, table = genes_of(data, 14)[0], data.table(data.draw([0.3, 0.7]))
    scores = dg.PCA(2).fit(cohort := dg.Cohort(data.genotypes)).transform(cohort).reset_index()
    asked, given = (
        dg.set_test(dg.Cohort(data.genotypes, pheno=table, **option), genes=genes).table["p"]
        for option in ({"pcs": 2}, {"covar": scores})
    )
    np.testing.assert_allclose(asked, given, rtol=0.01)


def test_a_rare_variant_in_a_rare_case_is_no_discovery():
    random, n = np.random.default_rng(0), 2000
    calls = (random.random((3000, n)) < 1.5 / n).astype(np.int8)
    variants = pd.DataFrame({"position": np.arange(1, 3001), "id": [f"rs{number}" for number in range(3000)]})
    ids = [f"person{number}" for number in range(n)]
    trait = pd.DataFrame({"IID": ids, "ill": (np.arange(n) < 20).astype(int)})
    genes = pd.DataFrame(
        {"gene": [f"G{k}" for k in range(1000)], "chromosome": "1", "start": range(1, 3001, 3)}
    )
    cohort = dg.Cohort(genotypes_from_array(calls, samples=ids, variants=variants), pheno=trait)
    table = dg.set_test(cohort, genes=genes.assign(end=genes["start"] + 2), unrelated=True).table
    assert calls[:, :20].any(axis=1).sum() > 30
    assert (table["p"] < 0.01).sum() <= binom.isf(0.001, len(table), 0.01)
    assert table["p_bonferroni"].min() > 0.05


@pytest.mark.parametrize(("carriers", "cases"), [(1, 1), (3, 2), (40, 5), (400, 20), (3000, 60)])
def test_a_score_is_lowered_to_its_exact_chance(carriers, cases):
    n, risk = 100_000, 0.01
    skewness, share = Skewness(1.0 * (np.arange(n) < risk * n)), carriers / n
    score = (cases - risk * carriers) / np.sqrt(carriers * (1 - share) * risk * (1 - risk))
    squared = skewness.squared(
        np.array([score]), np.array([[1 - share, -share]]), np.array([[carriers, n - carriers]])
    )
    # A count is discrete, so its chance lies between those with and without the count itself.
    assert (
        hypergeom.sf(cases, n, risk * n, carriers)
        < chi2.sf(squared[0], 1)
        < 1.2 * hypergeom.sf(cases - 1, n, risk * n, carriers)
    )


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = study()
    genes, y = genes_of(data, 14)[0], data.draw([0.4, 0.6])
    genes.loc[0, "gene"] = "<b>$x^$"
    genes.loc[len(genes)] = ["1", 900_000_000, 900_000_100, "EMPTY"]
    genes.to_csv("genes.tsv", sep="\t", index=False)
    y[:3] = np.nan
    data.write("g", y)
    printed = run("set-test", "g", "--genes", "genes.tsv", "--out", "run")
    table, summary = (
        pd.read_csv("run/tests.tsv", sep="\t"),
        json.loads((tmp_path / "run/summary.json").read_bytes()),
    )
    assert list(table) == [
        "name",
        "chromosome",
        "start",
        "end",
        "variants",
        "excess",
        "p",
        "p_bonferroni",
        "q",
    ]
    np.testing.assert_allclose(
        table["p"], dg.set_test(dg.Cohort("g"), genes="genes.tsv").table["p"], rtol=1e-5
    )
    found = summary["set_tests"]
    assert (summary["samples"], found["tested"], found["without_variants"]) == (397, len(genes) - 1, 1)
    assert found["top"][0]["name"] == table["name"][table["p"].idxmin()]
    assert found["top"][0]["name"] in printed
    page = (tmp_path / "run/report.html").read_text()
    assert page.count("<figure>") == 2
    assert "<b>" not in page
    assert len(pd.read_csv("run/excluded.tsv", sep="\t")) == 3

    (tmp_path / "sets.gmt").write_text("first\t.\tG1\tG20\tG40\nsecond\t.\tG2\tG3\n")
    assert "2 sets" in run("set-test", "g", "--genes", "genes.tsv", "--sets", "sets.gmt", "--out", "sets")
    variants = data.genotypes.variants
    variants["id"][variants["chromosome"] == "1"].to_csv("one.txt", index=False, header=False)
    assert "--unrelated" in refused(
        "set-test", "g", "--genes", "genes.tsv", "--extract", "one.txt", "--out", "one"
    )
    assert "--overwrite" in refused("set-test", "g", "--genes", "genes.tsv", "--out", "run")
