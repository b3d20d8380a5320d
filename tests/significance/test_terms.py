"""The p-values of a kernel model's terms."""

import json

import numpy as np
import pytest

import distgen as dg
from distgen.data.splits import stratified_groups
from tests import reference
from tests.significance import plain
from tests.studies import refused, run, study


def flat_tailed(data, theta, seed):
    """A trait that is too light in its tails for the correction for kurtosis to touch it."""
    v = reference.covariance(theta, reference.terms(data.kernel, len(theta) - 1))
    return np.linalg.cholesky(v) @ np.random.default_rng(seed).uniform(-1, 1, len(v))


def p_values(model):
    return np.append(model.summary_["tests"]["p"], model.components_["p"].iloc[:-1])


@pytest.mark.parametrize(("degree", "batches"), [(1, 1), (2, 1), (3, 1), (2, 2)])
def test_they_equal_the_definition(degree, batches):
    data = study(200, 600)
    y = flat_tailed(data, [0.15, 0.15, 0.7], degree) + data.design @ [3, 0.1, 1]
    model = dg.KNN(degree, batches=batches).fit(data.cohort(y, covariates=True))
    labels = stratified_groups(np.zeros(len(y)), batches, categorical=True, seed=0)
    groups = [
        (reference.terms(data.kernel[np.ix_(rows, rows)], degree), data.design[rows], y[rows])
        for rows in (labels == label for label in range(batches))
    ]
    expected = [plain.together_p(groups), *(plain.alone_p(groups, term) for term in range(degree))]
    np.testing.assert_allclose(p_values(model), expected, rtol=2e-3)
    assert model.summary_["tests"]["distribution"] == "eigenvalues"
    assert np.isnan(model.components_["p"]["residual"])


@pytest.mark.parametrize(
    ("theta", "batches"), [([0.1, 0.1, 0.8], 1), ([0.5, 0.5, 0.1], 1), ([0.3, 0.3, 0.4], 3)]
)
def test_estimated_cumulants_agree_with_eigenvalues(theta, batches):
    data = study(800, 400, family_size=20)
    cohort = data.cohort(data.draw(theta), covariates=True)
    full, fast = (dg.KNN(precision=precision, batches=batches).fit(cohort) for precision in ("full", "fast"))
    assert fast.summary_["tests"]["distribution"] == "estimated cumulants"
    np.testing.assert_allclose(np.log(p_values(fast)), np.log(p_values(full)), rtol=0.08, atol=0.12)


def test_without_a_kernel_matrix():
    data = study(1200, 60, related=0)
    cohort = data.cohort(data.draw([0.5, 0.5]), covariates=True)
    full, fast = (dg.KNN(1, precision=precision).fit(cohort) for precision in ("full", "fast"))
    assert fast.summary_["solver"]["kernel"] == "matrix-free"
    assert p_values(full)[0] < 1e-20
    np.testing.assert_allclose(np.log(p_values(fast)), np.log(p_values(full)), rtol=0.03)


def test_with_several_kernels_and_traits():
    data = study(200, 600)
    traits = {name: flat_tailed(data, [0.3, 0.7], seed) for seed, name in enumerate("ab")}
    groups = data.genotypes.variants[["id"]].assign(group=["odd", "even"] * 300)
    halves = [reference.kernel(data.dosages[:, first::2])[0] for first in (0, 1)]
    cohorts = dg.Cohort.by_trait(data.genotypes, pheno=data.table(0).assign(**traits), trait="a,b")
    for name, model in dg.KNN(1, groups=groups, precision="fast").fit_each(cohorts).items():
        whole = [([*halves, np.eye(200)], np.ones((200, 1)), traits[name])]
        expected = [plain.together_p(whole), plain.alone_p(whole, 0), plain.alone_p(whole, 1)]
        found = [model.summary_["tests"]["p"], *model.components_["p"][["K[odd]", "K[even]"]]]
        np.testing.assert_allclose(np.log(found), np.log(expected), rtol=0.08, atol=0.12)


def test_they_do_not_depend_on_the_method_or_the_units():
    data = study(200, 600)
    y = data.draw([0.2, 0.2, 0.6])
    expected = p_values(dg.KNN().fit(data.cohort(y)))
    np.testing.assert_allclose(
        p_values(dg.KNN(method="minque0").fit(data.cohort(1e4 * y + 7))), expected, rtol=1e-3
    )


def test_a_binary_trait_has_none_for_a_product():
    data = study(200, 600)
    cohort = data.cohort(1 + (data.draw([0.3, 0.3, 0.4]) > 0))
    model = dg.KNN().fit(cohort)
    assert model.components_["p"].notna().tolist() == [True, False, False]
    assert model.summary_["tests"]["untested"] == {"K∘K": "binary"}
    assert model.summary_["tests"]["p"] == pytest.approx(dg.KNN(1).fit(cohort).components_["p"]["K"])


def test_single_terms_are_tested_at_scale_only_on_request(monkeypatch):
    monkeypatch.setattr("distgen.knn.significance.components._MOST_AUTO_WORK", 100)
    data = study(200, 600)
    cohort = data.cohort(data.draw([0.3, 0.3, 0.4]))
    auto, every, none = (dg.KNN(p_values=choice).fit(cohort) for choice in ("auto", "all", "none"))
    assert auto.summary_["tests"]["untested"] == {"K": "cost", "K∘K": "cost"}
    assert auto.summary_["tests"]["p"] == every.summary_["tests"]["p"]
    assert np.isfinite(p_values(every)).all()
    assert "tests" not in none.summary_
    np.testing.assert_allclose(every.predict(cohort), none.predict(cohort), atol=1e-12)


def test_the_command_shows_them(tmp_path):
    data = study()
    prefix = data.write(tmp_path / "g", data.draw([0.4, 0.5, 0.3]))
    printed = run("knn", prefix, "--out", tmp_path / "run")
    summary = json.loads((tmp_path / "run/summary.json").read_bytes())
    for p in (summary["tests"]["p"], *(item["p"] for item in summary["components"][:2])):
        assert f"{p:.3g}" in printed
        assert f"{p:.3g}" in (tmp_path / "run/report.html").read_text()
    assert dg.load(tmp_path / "run").components_["p"]["K"] == summary["components"][0]["p"]
    assert "auto, all, none" in refused("knn", prefix, "--p-values", "some", "--out", tmp_path / "other")
