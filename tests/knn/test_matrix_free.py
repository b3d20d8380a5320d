"""Linear fits that multiply with the genotypes, against tiles and float64."""

import numpy as np
import pytest

from distgen import KNN, Cohort, DistgenError, Runtime, plan_run
from distgen.data.genotypes import genotypes_from_array
from distgen.kernels.linear import LinearKernel, SlabHolder, hold_linear
from distgen.kernels.linear_costs import calls_bytes, kept_slabs, slab_variants
from distgen.kernels.standardized import Standardized
from distgen.knn.costs import matrix_free_is_cheaper
from tests import reference
from tests.studies import study

STUDIES = {
    "families": lambda: study(800, 2000),
    "structured": lambda: study(800, 2000, populations=4, fst=0.2),
    "rare": lambda: study(1101, 4500, missing=0.05, rare=0.2),
    "more people than variants": lambda: study(900, 200),
}


@pytest.fixture
def fit(monkeypatch):
    def fit(cohort, *, free=True, **options):
        monkeypatch.setattr("distgen.knn.fitting.matrix_free_is_cheaper", lambda *_: free)
        model = KNN(1, precision="fast", **options).fit(cohort)
        assert model.summary_["solver"]["kernel"] == ("matrix-free" if free else "tiles")
        return model

    return fit


@pytest.mark.parametrize(
    "design",
    [{"missing": 0.0}, {"missing": 0.005}, {"missing": 0.05, "rare": 0.99}, {"missing": 0.05, "rare": 0.5}],
    ids=str,
)
def test_entries_keep_the_error_contract(design):
    data = study(803, 12_000, **design)
    with hold_linear(Standardized.of(Cohort(data.genotypes))) as kernel:
        largest, rms = reference.relative_errors(kernel.to_dense(), data.kernel)
    assert largest <= 5e-4
    assert rms <= 2e-5


@pytest.mark.parametrize("variants", [1, 7, 300])
def test_the_contract_holds_with_few_variants_and_a_person_with_few_calls(variants):
    random = np.random.default_rng(variants)
    calls = random.choice([0, 1, 2, -1], (variants, 200), p=[0.17, 0.3, 0.5, 0.03])
    calls[random.random(variants) < 0.95, 5] = -1
    calls[0] = np.abs(calls[0])
    genotypes = genotypes_from_array(calls)
    with hold_linear(Standardized.of(Cohort(genotypes))) as kernel:
        found = kernel.to_dense()
    largest, rms = reference.relative_errors(found, reference.kernel(reference.dosages_of(genotypes))[0])
    assert largest <= 5e-4
    assert rms <= 2e-5


@pytest.mark.parametrize("options", [{}, {"method": "minque1"}, {"batches": 3}], ids=str)
@pytest.mark.parametrize("name", STUDIES)
def test_it_is_the_tiled_fit_at_the_same_seed(fit, name, options):
    data = STUDIES[name]()
    trait = data.draw([0.6, 0.4])
    cohort = data.cohort(trait, covariates=True)
    free, tiled = (fit(cohort[100:], free=choice, **options) for choice in (True, False))
    difference = (free.components_["variance"] - tiled.components_["variance"]).abs()
    assert (difference < 0.01 * tiled.components_["se"]).all()
    np.testing.assert_allclose(free.components_["se"], tiled.components_["se"], rtol=0.01)
    np.testing.assert_allclose(free.cross_validated_, tiled.cross_validated_, atol=5e-3 * trait.std())
    # Nearly all of this is the rounding of the int8 tiles.
    assert (free.predict(cohort) - tiled.predict(cohort)).std() < 2e-4 * trait.std()


@pytest.mark.parametrize("truth", [[0.0, 1.0], [0.5, 0.5], [1.0, 0.002]], ids=str)
@pytest.mark.parametrize("name", STUDIES)
def test_it_finds_reml_and_its_predictions(fit, name, truth):
    data = STUDIES[name]()
    trait = data.draw(truth)
    cohort = data.cohort(trait)
    model, exact = fit(cohort[100:]), KNN(1, precision="full").fit(cohort[100:]).components_
    found = model.components_
    limit = 4 * found["monte_carlo_error"] + 0.02 * exact["se"] + 1e-5
    assert ((found["variance"] - exact["variance"]).abs() <= limit).all()
    theta, rows = found["variance"].to_numpy() + np.array([0, 1e-6]), np.arange(len(trait))
    expected = reference.blup(theta, data.kernel, np.ones((len(rows), 1)), trait, rows[100:], rows[:100])[0]
    np.testing.assert_allclose(model.predict(cohort[:100]), expected, atol=1e-4 * trait.std())


@pytest.mark.parametrize("name", ["families", "structured"])
def test_minque0_is_unbiased_and_reports_its_monte_carlo_error(fit, name):
    data = STUDIES[name]()
    cohort = data.cohort(data.draw([0.5, 0.5]), covariates=True)
    exact = KNN(1, method="minque0", constrained=False, precision="full").fit(cohort).components_
    fits = [fit(cohort, method="minque0", constrained=False, seed=seed).components_ for seed in range(20)]
    estimates, errors, ses = (
        np.array([each[column] for each in fits]) for column in ("variance", "monte_carlo_error", "se")
    )
    np.testing.assert_allclose(estimates.std(axis=0, ddof=1), errors.mean(axis=0), rtol=0.45)
    assert (np.abs(estimates.mean(axis=0) - exact["variance"]) < errors.mean(axis=0)).all()
    assert (errors <= ses / 5).all()
    np.testing.assert_allclose(ses.mean(axis=0), exact["se"], rtol=0.1)


@pytest.mark.parametrize("method", ["iterated", "minque0"])
def test_probes_are_added_until_their_error_is_small(fit, monkeypatch, method):
    monkeypatch.setattr("distgen.knn.conjugate._FIRST_PROBES", 5)
    data = STUDIES["structured"]()
    model = fit(data.cohort(data.draw([0.6, 0.4])), method=method)
    assert model.summary_["solver"]["probes"] > 5
    assert (model.components_["monte_carlo_error"] <= model.components_["se"] / 5).all()


@pytest.mark.parametrize(("method", "most"), [("minque0", 2), ("iterated", 12)])
def test_the_probes_take_few_passes(fit, monkeypatch, method, most):
    widths, multiply = [], LinearKernel.multiply
    monkeypatch.setattr(
        LinearKernel, "multiply", lambda *call: widths.append(call[2].shape[1]) or multiply(*call)
    )
    data = STUDIES["families"]()
    fit(data.cohort(data.draw([0.5, 0.5]), covariates=True), method=method, p_values="none")
    assert 2 <= sum(width > 11 for width in widths) <= most


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_solving_among_variants_gives_the_same_in_fewer_passes(fit, monkeypatch, scale):
    data, passes, fits = study(2400, 600), [], []
    cohort, scores = data.cohort(scale * data.draw([0.5, 0.5]), covariates=True), SlabHolder._scores
    monkeypatch.setattr(SlabHolder, "_scores", lambda *call: passes.append(len(fits)) or scores(*call))
    fits.append(fit(cohort, method="minque0"))
    monkeypatch.setattr("distgen.knn.lanczos.ridge_is_cheaper", lambda *_: False)
    fits.append(fit(cohort, method="minque0"))
    assert passes.count(0) < 0.7 * passes.count(1)
    np.testing.assert_allclose(*(each.predict(cohort) for each in fits), atol=1e-4 * scale)
    np.testing.assert_allclose(*(each.cross_validated_ for each in fits), atol=5e-3 * scale)


def test_neither_memory_nor_threads_change_the_fit(fit, monkeypatch):
    data = STUDIES["rare"]()
    cohort = data.cohort(data.draw([0.6, 0.4]))
    expected = fit(cohort)
    monkeypatch.setattr("distgen.kernels.linear.kept_slabs", lambda *_, **__: (1, 1))
    with Runtime(threads=3):
        model = fit(cohort)
    assert model.summary_["solver"]["variants_streamed"] == cohort.shape[1] - slab_variants(len(cohort))
    np.testing.assert_allclose(model.predict(cohort), expected.predict(cohort), atol=1e-5)


def test_what_is_kept_and_streamed_fits_the_spare_memory():
    shape, step = (1_000_000, 500_000), slab_variants(1_000_000)
    for spare in (3e8, 1e9, 3e10):
        kept, at_once = kept_slabs(*shape, threads=4, budget=int(2 * spare), spare=int(spare))
        assert spare / 3 < calls_bytes(shape[0], (kept + at_once) * step) < spare
    assert kept_slabs(*shape, threads=4, budget=10**12, spare=10**12)[0] * step >= shape[1]
    with pytest.raises(DistgenError, match="Raise --memory"):
        kept_slabs(*shape, threads=4, budget=10**9, spare=10**8)


@pytest.mark.parametrize("method", ["iterated", "minque0", "minque1"])
def test_large_cohorts_go_matrix_free_and_small_ones_do_not(method):
    assert matrix_free_is_cheaper(20_000, 50_000, method)
    assert matrix_free_is_cheaper(1_000_000, 500_000, method)
    assert not matrix_free_is_cheaper(1000, 500_000, method)


@pytest.mark.parametrize(
    ("options", "free"),
    [({}, True), ({"degree": 2}, False), ({"missing": "pairwise"}, False), ({"precision": "full"}, False)],
    ids=str,
)
def test_only_a_fast_linear_fit_can_be_matrix_free_and_the_plan_says_so(options, free):
    data = STUDIES["more people than variants"]()
    model, cohort = KNN(**{"degree": 1, "precision": "fast"} | options), data.cohort(data.draw([0.5, 0.5]))
    assert any("matrix-free" in step.strategy for step in plan_run(model, cohort).steps) == free
    assert (model.fit(cohort).summary_["solver"]["kernel"] == "matrix-free") == free
