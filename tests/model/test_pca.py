"""Principal components, their projection, and `pcs` in a fit, against plain float64 and simulated truth."""

import json

import numpy as np
import pandas as pd
import pytest

import distgen as dg
from distgen.data.genotypes import genotypes_from_array
from distgen.kernels.dense import DenseKernel
from distgen.kernels.eigen import TOLERANCE, largest_eigen
from distgen.model.saved import SavedModel
from distgen.report.ancestry_plots import crowded_cells
from tests import reference
from tests.studies import refused, run, study


def mixed(samples=500, variants=1500):
    return study(samples, variants, related=0.0, populations=3, fst=0.03)


def plain_pca(dosages, count):
    """The eigenvalues, the scores, and a function that projects dosages without any correction."""
    p = np.nanmean(dosages, axis=0) / 2
    common = np.minimum(p, 1 - p).round(12) >= 0.01

    def standardized(values):
        return np.nan_to_num((values[:, common] - 2 * p[common]) / np.sqrt(2 * p * (1 - p))[common])

    z = standardized(dosages)
    values, vectors = (part[..., ::-1][..., :count] for part in np.linalg.eigh(z @ z.T / z.shape[1]))
    scores = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(count)]) * np.sqrt(len(z))
    return values, scores, lambda new: standardized(new) @ z.T @ scores / values / z.shape[1]


def two_populations(n_samples, n_variants, fst, seed=0):
    """Genotypes of people who alternate between two populations, and which they are of, as ±1."""
    random = np.random.default_rng(seed)
    p, side = random.uniform(0.2, 0.8, (n_variants, 1)), np.arange(n_samples) % 2 * 2 - 1
    drift = random.normal(size=p.shape) * np.sqrt(fst * p * (1 - p))
    return genotypes_from_array(random.binomial(2, p + drift * side)), side


@pytest.mark.parametrize("spectrum", ["repeated", "crowded", "low rank"])
def test_the_solver_converges_on_awkward_spectra(spectrum):
    values = {
        "repeated": np.append(np.full(8, 500.0), np.linspace(2, 0, 392)),
        "crowded": 2 - np.linspace(0, 1, 400) ** 1.5,
        "low rank": np.append(np.arange(14.0, 0, -1), np.zeros(386)),
    }[spectrum]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(400, 400)))[0]
    matrix = rotation * values @ rotation.T
    found = largest_eigen(DenseKernel(matrix), 10, seed=0)
    np.testing.assert_allclose(found.values, values[:10], rtol=TOLERANCE)
    np.testing.assert_allclose(found.vectors.T @ found.vectors, np.eye(10), atol=1e-10)
    residuals = np.linalg.norm(matrix @ found.vectors - found.vectors * found.values, axis=0) / found.values
    np.testing.assert_allclose(found.residuals, residuals, atol=1e-9)
    assert residuals.max() <= TOLERANCE


@pytest.mark.parametrize("shape", [(500, 1500), (101, 1500), (500, 40)])
def test_components_equal_their_definition(shape):
    data = mixed(*shape)
    model = dg.PCA(6).fit(dg.Cohort(data.genotypes))
    values, scores, _ = plain_pca(data.dosages, 6)
    np.testing.assert_allclose(model.eigenvalues_["eigenvalue"], values, rtol=1e-4)
    assert np.sqrt(np.square(model.scores_ - scores).mean()).max() < 0.01
    columns = data.genotypes.variants["id"].isin(model.loadings_["id"]).to_numpy()
    p = model.loadings_["frequency"].to_numpy()
    z = np.nan_to_num((data.dosages[:, columns] - 2 * p) / np.sqrt(2 * p * (1 - p)))
    np.testing.assert_allclose(z @ model.loadings_[model.names].to_numpy(), model.scores_, atol=3e-3)
    np.testing.assert_allclose(
        model.eigenvalues_["share"], values * z.shape[1] / np.square(z).sum(), rtol=1e-4
    )


def test_genotypes_that_do_not_fit_in_memory_give_the_same_components(monkeypatch):
    cohort = dg.Cohort(mixed(500, 5000).genotypes)
    held = dg.PCA(2).fit(cohort)
    monkeypatch.setattr("distgen.kernels.linear.kept_slabs", lambda *_, **__: (1, 1))
    streamed = dg.PCA(2).fit(cohort)
    assert streamed.summary_["solver"]["variants_streamed"] > 0
    np.testing.assert_allclose(streamed.scores_, held.scores_, atol=1e-3)


@pytest.mark.parametrize(
    "n_training, n_variants, fst", [(200, 8000, 0.002), (400, 8000, 0.001), (800, 600, 0.004)]
)
def test_new_people_land_where_the_training_people_of_their_population_do(n_training, n_variants, fst):
    genotypes, side = two_populations(n_training + 800, n_variants, fst)
    cohort = dg.Cohort(genotypes)
    model = dg.PCA(3).fit(cohort[:n_training])
    scores = model.transform(cohort)["PC1"].to_numpy() * side
    assert model.eigenvalues_["shrinkage"]["PC1"] < 0.9
    assert scores[n_training:].mean() / scores[:n_training].mean() == pytest.approx(1, abs=0.07)


def test_projection_matches_alleles_and_makes_up_for_absent_variants():
    data = mixed()
    cohort, calls = dg.Cohort(data.genotypes), np.nan_to_num(data.dosages.T, nan=-1).astype(int)
    model = dg.PCA(2).fit(cohort[::2])
    expected = model.transform(cohort)
    plain = plain_pca(data.dosages[::2], 2)[2](data.dosages[1::2])
    np.testing.assert_allclose(expected[1::2] * model.eigenvalues_["shrinkage"], plain, atol=2e-3)
    variants = data.genotypes.variants.rename(columns={"ref": "alt", "alt": "ref"})

    def project(rows, people=data.genotypes.samples):
        other = genotypes_from_array(
            np.where(calls < 0, -1, 2 - calls)[rows], samples=people, variants=variants.iloc[rows]
        )
        return model.transform(dg.Cohort(other)).to_numpy()

    order = np.random.default_rng(0).permutation(len(calls))
    np.testing.assert_allclose(project(order), expected, atol=1e-3)
    partial, whole = project(order[250:])[1::2], expected.to_numpy()[1::2]
    np.testing.assert_allclose((partial * whole).sum(axis=0) / np.square(whole).sum(axis=0), 1, atol=0.05)
    # New people who bear the IDs of fitted ones are still new.
    renamed = project(order, data.genotypes.samples[np.arange(500) ^ 1])
    assert np.isclose(renamed[1::2], whole, atol=1e-3).all(axis=1).mean() > 0.99
    with pytest.raises(dg.DistgenError, match="at most 20%"):
        project(order[600:])


def test_a_component_of_one_region_or_one_person_is_named():
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.1, (2000, 200))
    calls[700:720] = random.binomial(2, 0.4, 200)
    calls[:, 0] = random.binomial(2, 0.6, 2000)
    found = dg.PCA(3).fit(dg.Cohort(genotypes_from_array(calls))).summary_
    first, second, third = (item["local"] for item in found["components"])
    assert first is None and third is None and 701 <= int(second.removeprefix("1:")) <= 720
    assert found["individual_level"]


def test_plots_show_only_cells_of_ten_people():
    points = np.vstack([np.random.default_rng(0).normal(size=(2000, 2)), [[40, 40]]])
    side, cells, counts = crowded_cells(points)
    assert counts.min() >= 10 and counts.sum() >= 1500 and np.abs(cells * side).max() < 5


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = mixed()
    data.write("g", data.draw([0.4, 0.6]))
    data.covariates.reset_index().to_csv("covariates.csv", index=False)
    sets = pd.DataFrame({"set": np.where(np.arange(500) % 5, "train", "test")}, data.genotypes.samples)
    sets.to_csv("split.csv")
    sets[sets["set"] == "train"].to_csv("training.csv")
    return data


def table(path):
    return pd.read_csv(path, sep="\t", index_col=["FID", "IID"])


def test_pcs_in_a_fit_are_the_training_peoples_components_given_as_covariates(files, tmp_path):
    run("pca", "g", "--keep", "training.csv", "--pcs", 4, "--out", "pca")
    run("pca", "g", "--onto", "pca", "--out", "all")
    own = table("pca/scores.tsv")
    pd.testing.assert_frame_equal(table("all/scores.tsv").loc[own.index], own)
    fit = "knn", "g", "--degree", 1, "--split", "split.csv", "--covar", "covariates.csv", "--na", -1
    run(*fit, "--covar", "all/scores.tsv", "--out", "given")
    run(*fit, "--pcs", 4, "--out", "run")
    expected = table("given/predictions.tsv")["predicted"]
    np.testing.assert_allclose(table("run/predictions.tsv")["predicted"], expected, atol=1e-4)

    for source, rows in (("run", slice(None)), ("run/model", slice(None, None, 5))):
        run("predict", source, "g", "--covar", "covariates.csv", "--out", "new", "--overwrite")
        np.testing.assert_allclose(table("new/predictions.tsv")["predicted"][rows], expected[rows], atol=1e-4)
    for folder in ("run", "pca"):
        saved = SavedModel.read(folder)
        assert all(len(own) not in item.shape for item in (*saved.arrays.values(), *saved.tables.values()))
        text = json.dumps(saved.values) + (tmp_path / folder / "summary.json").read_text()
        text += (tmp_path / folder / "report.html").read_text().split("base64")[0]
        assert not any(person in text for _, person in files.genotypes.samples)
    assert "--onto" in refused("predict", "pca", "g", "--out", "other")
    assert "no principal components" in refused("pca", "g", "--onto", "given", "--out", "other")


def test_an_effect_of_ancestry_is_predicted_at_its_full_size():
    genotypes, side = two_populations(1000, 8000, 0.002)
    trait = pd.DataFrame({"y": 3 * side + np.random.default_rng(0).normal(size=1000)}, genotypes.samples)
    cohort = dg.Cohort(genotypes, pheno=trait, pcs=2)
    model = dg.CovariatesOnly().fit(cohort[:200])
    effects = model.predict(cohort).to_numpy() * side
    assert model.inputs_.pca.eigenvalues_["shrinkage"]["PC1"] < 0.5
    assert effects[200:].mean() / effects[:200].mean() == pytest.approx(1, abs=0.07)


def test_a_network_of_one_region_takes_the_components_of_the_whole_genome(files):
    run("nn", "g", "--region", "1", "--pcs", 2, "--epochs", 2, "--weight-decay", 0.01, "--out", "run")
    predictions = table("run/predictions.tsv")
    scores = plain_pca(files.dosages[predictions["set"] == "train"], 2)[1]
    np.testing.assert_allclose(table("run/scores.tsv"), scores, atol=0.01)
    run("predict", "run", "g", "--out", "new")
    np.testing.assert_allclose(table("new/predictions.tsv")["predicted"], predictions["predicted"], atol=1e-4)


def test_pc_extract_chooses_the_components_variants_apart_from_the_models(files):
    ids = files.genotypes.variants[["id"]]
    cohort = dg.Cohort("g", pcs=2, extract=ids[:100], pc_extract=ids[500:])
    model = dg.KNN(degree=1).fit(cohort)
    assert model.inputs_.size <= 100
    np.testing.assert_allclose(model.inputs_.pca.scores_, plain_pca(files.dosages[:, 500:], 2)[1], atol=0.01)


def test_each_fold_has_components_of_its_own_which_the_candidates_share(files, monkeypatch):
    sizes, fit = [], dg.PCA.fit
    monkeypatch.setattr(dg.PCA, "fit", lambda self, cohort: sizes.append(len(cohort)) or fit(self, cohort))
    dg.tune(dg.KNN(degree=1), dg.Cohort("g", pcs=2), {"precision": ["full", "auto"]}, cv=4)
    assert sizes == [375] * 4 + [500]


def test_a_model_saved_without_a_word_of_components_loads(files, tmp_path):
    model = dg.KNN(degree=1).fit(cohort := dg.Cohort("g", covar="covariates.csv"))
    model.save("old")
    manifest = json.loads((path := tmp_path / "old/model.json").read_text())
    del manifest["inputs"]["design"]["pcs"]
    path.write_text(json.dumps(manifest))
    np.testing.assert_allclose(dg.load("old").predict(cohort), model.predict(cohort))


def test_refusals(files):
    reference.write_grm("k", files.kernel, files.genotypes.samples)
    files.covariates.rename(columns={"dose": "PC2"}).to_csv("pcs.csv")
    for arguments, message in [
        (("pca", "g", "--pcs", 500), "have only 499"),
        (("pca", "g", "--pcs", 0), "--pcs must be a whole number"),
        (("pca", "g", "--maf", 5), "--maf must lie"),
        (("pca", "g", "--onto", "earlier", "--pcs", 3), "Leave out --pcs"),
        (
            ("knn", "--grm", "k", "--pheno", "covariates.csv", "--trait", "dose", "--pcs", 2),
            "--pcs needs genotypes",
        ),
        (("knn", "g", "--covar", "pcs.csv", "--pcs", 2), "has one of that name"),
        (("knn", "g", "--pc-extract", "g.bim"), "Add --pcs"),
    ]:
        assert message in refused(*arguments, "--out", "out")
    with pytest.raises(dg.DistgenError, match="have only 2"):
        dg.PCA(3).fit(dg.Cohort(genotypes_from_array(np.tile([[0, 1, 2, 1], [1, 1, 0, 2]], (5, 100)))))
