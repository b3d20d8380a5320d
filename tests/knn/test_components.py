"""Estimates and their errors, against the float64 definitions."""

import numpy as np
import pytest

from distgen import KNN, Cohort, DistgenError, Runtime
from distgen.data.genotypes import genotypes_from_array
from distgen.errors import ConvergenceError
from distgen.knn.components import liability_factor
from distgen.knn.fitting import Problem, Settings
from tests import reference
from tests.studies import study

TRUTH = {1: [0.6, 0.4], 2: [0.4, 0.5, 0.3], 3: [0.4, 0.4, 0.3, 0.3]}


def problem(degree, seed=0):
    data = study()
    trait = 3 * data.draw(TRUTH[degree], seed) + data.design @ [-90, 0.05, 1]
    return data.cohort(trait, covariates=True), (reference.terms(data.kernel, degree), data.design, trait)


def assert_within_monte_carlo_error(fast, exact):
    limit = 4 * fast["monte_carlo_error"] + 0.02 * exact["se"]
    assert ((fast["variance"] - exact["variance"]).abs() <= limit).all()
    assert (fast["monte_carlo_error"] <= fast["se"] / 5).all()
    np.testing.assert_allclose(fast["se"], exact["se"], rtol=0.15)


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize("method", ["minque0", "minque1"])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_one_step_estimates_and_their_sandwich(degree, method, constrained):
    cohort, (h, x, y) = problem(degree)
    prior = np.eye(degree + 1)[-1] if method == "minque0" else np.ones(degree + 1)
    f, u = reference.equations(prior, h, x, y)
    bounded = reference.nonnegative_minimum(f, u)
    found = KNN(degree, method=method, constrained=constrained, precision="full").fit(cohort).components_
    np.testing.assert_allclose(
        found["variance"], bounded if constrained else np.linalg.solve(f, u), atol=1e-3
    )
    np.testing.assert_allclose(
        found["se"], np.sqrt(reference.sandwich(prior, bounded, h, x).diagonal()), rtol=1e-3
    )


def test_the_bound_is_a_minimum_and_not_a_clip():
    data = study()
    trait = data.draw([0.7, 0, 0.3], seed=1)
    f, u = reference.equations([1, 1, 1], reference.terms(data.kernel, 2), np.ones((400, 1)), trait)
    found = KNN(method="minque1").fit(data.cohort(trait)).components_["variance"]
    np.testing.assert_allclose(found, reference.nonnegative_minimum(f, u), atol=1e-5)
    assert np.abs(found - np.linalg.solve(f, u).clip(0)).max() > 0.01


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_iterating_reaches_reml(degree, seed):
    cohort, (h, x, y) = problem(degree, seed)
    theta = reference.reml([(h, x, y)])
    model = KNN(degree, precision="full").fit(cohort)
    errors = np.sqrt(np.linalg.inv(reference.average_information(theta, h, x, y)).diagonal())
    np.testing.assert_allclose(model.components_["variance"], theta, atol=1e-3)
    np.testing.assert_allclose(model.components_["se"], errors, rtol=1e-3)
    assert model.summary_["log_likelihood"] == pytest.approx(
        reference.log_likelihood(theta, h, x, y), abs=1e-3
    )


def test_unconstrained_iteration_is_a_fixed_point_of_minque_below_zero():
    data = study()
    trait = data.draw([0.7, 0, 0.3], seed=5)
    theta = KNN(constrained=False).fit(data.cohort(trait)).components_["variance"].to_numpy()
    f, u = reference.equations(theta, reference.terms(data.kernel, 2), np.ones((400, 1)), trait)
    assert theta[1] < 0
    np.testing.assert_allclose(theta, np.linalg.solve(f, u), atol=1e-4)


def test_shares_and_heritability_follow_the_delta_method():
    cohort, (h, x, y) = problem(2)
    model = KNN().fit(cohort)
    theta, spreads = (
        model.components_["variance"].to_numpy(),
        np.array([m.diagonal().mean() - m.mean() for m in h]),
    )

    def shares(theta):
        return theta * spreads / (theta @ spreads)

    slope = np.array(
        [(shares(theta + step)[0] - shares(theta - step)[0]) / 2e-6 for step in 1e-6 * np.eye(3)]
    )
    error = np.sqrt(slope @ np.linalg.solve(reference.average_information(theta, h, x, y), slope))
    np.testing.assert_allclose(model.components_["share"], shares(theta), atol=1e-6)
    assert model.heritability_ == pytest.approx({"estimate": shares(theta)[0], "se": error}, rel=1e-3)


@pytest.mark.parametrize("method", ["iterated", "minque0", "minque1"])
@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("design", [{}, {"populations": 4, "fst": 0.2}], ids=["families", "structured"])
def test_conjugate_gradients_agree_with_the_exact_fit(design, degree, method):
    data = study(800, 2000, **design)
    cohort = data.cohort(data.draw(TRUTH[degree]), covariates=True)
    fits = [KNN(degree, method=method, precision=precision).fit(cohort) for precision in ("fast", "full")]
    assert_within_monte_carlo_error(fits[0].components_, fits[1].components_)


def test_the_monte_carlo_error_is_the_spread_over_seeds():
    cohort, _ = problem(2)
    fits = [KNN(precision="fast", seed=seed).fit(cohort).components_ for seed in range(30)]
    spread = np.std([fit["variance"] for fit in fits], axis=0, ddof=1)
    np.testing.assert_allclose(spread, np.mean([fit["monte_carlo_error"] for fit in fits], axis=0), rtol=0.4)


@pytest.mark.parametrize("method", ["iterated", "minque1"])
def test_probes_are_added_until_their_error_is_small(monkeypatch, method):
    monkeypatch.setattr("distgen.knn.conjugate._FIRST_PROBES", 7)
    cohort, _ = problem(2)
    model = KNN(method=method, precision="fast").fit(cohort)
    assert model.summary_["solver"]["probes"] > 7
    assert_within_monte_carlo_error(model.components_, KNN(method=method).fit(cohort).components_)


def test_thread_count_does_not_change_a_fast_fit():
    data, fits = study(800, 2000), []
    for threads in (1, 3):
        with Runtime(threads=threads):
            fits.append(KNN(precision="fast").fit(data.cohort(data.draw(TRUTH[2]))).components_["variance"])
    np.testing.assert_allclose(*fits, atol=1e-5)


@pytest.mark.parametrize("method", ["iterated", "minque1"])
def test_batches_pool_their_equations(method):
    cohort, (h, x, y) = problem(2)
    order = Problem(x, y, binary=False, settings=Settings(2, method, True, 3, "full", 100, 0))
    batches = [order.order[span] for span in order._batches]
    assert sorted(np.concatenate(batches)) == list(range(400))
    groups = [([term[np.ix_(rows, rows)] for term in h], x[rows], y[rows]) for rows in batches]
    if method == "iterated":
        expected = reference.reml(groups)
    else:
        expected = reference.nonnegative_minimum(
            *map(sum, zip(*(reference.equations([1, 1, 1], *group) for group in groups), strict=True))
        )
    exact = KNN(method=method, batches=3).fit(cohort).components_
    np.testing.assert_allclose(exact["variance"], expected, atol=2e-3)
    assert (exact["se"] > KNN(method=method).fit(cohort).components_["se"]).all()
    assert_within_monte_carlo_error(
        KNN(method=method, batches=3, precision="fast").fit(cohort).components_, exact
    )


@pytest.mark.parametrize("precision", ["fast", "full"])
@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_the_units_of_the_trait_do_not_matter(scale, precision):
    data = study()
    trait = data.draw(TRUTH[2])
    plain, scaled = (KNN(precision=precision).fit(data.cohort(y)) for y in (trait, scale * (trait + 1000)))
    np.testing.assert_allclose(
        scaled.components_["variance"] / scale**2, plain.components_["variance"], rtol=1e-4
    )


@pytest.mark.parametrize("precision", ["fast", "full"])
@pytest.mark.parametrize("degree", [2, 3])
def test_among_unrelated_people_higher_terms_are_not_determined(degree, precision):
    data = study(800, 2000, related=0.0, ld_kb=0.0, min_frequency=0.1)
    model = KNN(degree, precision=precision).fit(data.cohort(data.draw([0.5, 0.5])))
    table, lumped = model.components_, model.summary_["residual_and_undetermined"]
    assert list(table["determined"]) == [True, *[False] * degree]
    assert lumped["variance"] == pytest.approx(table["variance"].iloc[1:].sum())
    assert lumped["se"] < table["se"].iloc[-1] / 2
    assert model.heritability_["estimate"] == table["share"].iloc[0]


def test_in_large_families_the_square_is_determined():
    model = KNN().fit(problem(2)[0])
    assert model.components_["determined"].all()
    assert "residual_and_undetermined" not in model.summary_


def test_the_liability_scale():
    assert liability_factor(0.01, 0.5) == pytest.approx(0.5519, abs=1e-4)
    data = study()
    liability = data.draw([0.6, 0.4])
    model = KNN(1, prevalence=0.01).fit(data.cohort((liability > np.median(liability)).astype(int)))
    expected = {key: 0.5519 * value for key, value in model.heritability_.items()}
    assert model.summary_["liability_heritability"] == pytest.approx(expected, rel=1e-3)


def test_solvers_that_do_not_converge_are_errors(monkeypatch):
    cohort, _ = problem(2)
    with pytest.raises(ConvergenceError, match=r"did not converge in 1 iteration.*--max-iterations"):
        KNN(max_iterations=1).fit(cohort)
    monkeypatch.setattr("distgen.knn.conjugate._MOST_STEPS", 3)
    with pytest.raises(ConvergenceError, match=r"after 3 steps the relative residual is \d"):
        KNN(precision="fast").fit(cohort)


def test_a_kernel_that_is_the_identity_is_refused(tmp_path):
    data = study()
    reference.write_grm(tmp_path / "k", np.eye(400), data.genotypes.samples)
    with pytest.raises(DistgenError, match="cannot be told apart"):
        KNN(1).fit(Cohort(grm=tmp_path / "k", pheno=data.table(data.draw([0.5, 0.5]))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 4}, "--degree cannot be 4. Choose one of: 1, 2, 3"),
        ({"method": "reml"}, "--method cannot be 'reml'"),
        ({"batches": 0}, "--batches must be a whole number"),
        ({"batches": 100}, "Each of 100 batches has 4 training samples"),
        ({"prevalence": 0.1}, "--prevalence is for a binary trait"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(DistgenError, match=message):
        KNN(**options).fit(problem(2)[0])


def test_an_exact_fit_past_the_memory_budget_names_the_fast_one():
    with Runtime(memory="2MB"), pytest.raises(DistgenError, match="--precision fast"):
        KNN(precision="full").fit(problem(2)[0])


@pytest.mark.parametrize("precision", ["fast", "full"])
@pytest.mark.parametrize("seed", range(6))
def test_one_pair_of_identical_twins_does_not_upset_a_binary_trait(seed, precision):
    data = study(800, 2000, related=0.0, ld_kb=0.0, min_frequency=0.1)
    calls, trait = np.nan_to_num(data.dosages.T, nan=-1).astype(np.int8), data.draw([0.5, 0.5], seed) > 1
    calls[:, 1], trait[1] = calls[:, 0], trait[0]
    cohort = Cohort(genotypes_from_array(calls, samples=data.genotypes.samples), pheno=data.table(trait * 1))
    model, linear = KNN(precision=precision).fit(cohort), KNN(1).fit(cohort)
    assert not model.components_["determined"]["K∘K"]
    assert (
        abs(model.heritability_["estimate"] - linear.heritability_["estimate"]) < linear.heritability_["se"]
    )
    errors = [((fit.cross_validated_ - trait) ** 2).mean() for fit in (model, linear)]
    assert errors[0] < 1.005 * errors[1]


def test_rare_variants_and_a_few_cases_do_not_make_noise_look_genetic():
    data = study(500, 3000, related=0.0, rare=0.5)
    for seed in range(12):
        model = KNN().fit(data.cohort((np.random.default_rng(seed).permutation(500) < 10) * 1))
        assert not model.components_["determined"]["K∘K"]
