import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from distgen import KNN, Cohort, DistgenError
from distgen.data.genotypes import genotypes_from_array
from distgen.kernels.recipe import Room
from distgen.knn.fitting import Problem, Settings
from distgen.model.calibration import Calibration
from tests import reference
from tests.studies import study

TEST = np.arange(0, 400, 5)
TRAIN = np.delete(np.arange(400), TEST)


@pytest.fixture(scope="module")
def data():
    return study()


@pytest.fixture(scope="module")
def trait(data):
    return data.draw([0.4, 0.5, 0.3]) + data.design @ [-90, 0.05, 1]


def theta_of(model):
    return model.components_["variance"].to_numpy()


@pytest.mark.parametrize(("precision", "tolerance"), [("full", 1e-5), ("fast", 2e-3)])
@pytest.mark.parametrize(
    "options",
    [{"degree": 1}, {}, {"degree": 3}, {"missing": "pairwise"}, {"batches": 2}, {"method": "minque1"}],
    ids=str,
)
def test_predictions_are_the_blup(data, trait, options, precision, tolerance):
    cohort = data.cohort(trait, covariates=True)
    model = KNN(precision=precision, **options).fit(cohort[TRAIN])
    kernel = reference.kernel(data.dosages, pairwise="missing" in options)[0]
    expected, beta = reference.blup(theta_of(model), kernel, data.design, trait, TRAIN, np.arange(400))
    for rows in (TEST, TRAIN, np.arange(400), TEST[:1]):
        predicted = model.predict(cohort[rows])
        assert predicted.index.equals(cohort.samples[rows])
        np.testing.assert_allclose(predicted, expected[rows], atol=tolerance)
    np.testing.assert_allclose(model.fixed_effects_, beta, rtol=tolerance)


def test_many_new_people_are_taken_in_sweeps(monkeypatch, data, trait):
    cohort = data.cohort(trait)
    model = KNN().fit(cohort[TRAIN])
    whole = model.predict(cohort)
    monkeypatch.setattr(Room, "of", lambda *_, **__: Room(computed=1, kept=1))
    np.testing.assert_allclose(model.predict(cohort), whole, atol=1e-6)


@pytest.mark.parametrize(("precision", "tolerance"), [("full", 1e-5), ("fast", 1e-2)])
def test_cross_validation_equals_solving_without_each_fold(data, trait, precision, tolerance):
    model = KNN(precision=precision).fit(data.cohort(trait, covariates=True))
    settings = Settings(2, "iterated", True, 1, precision, 100, 0)
    for fold in Problem(data.design, trait, binary=False, settings=settings)._folds:
        others = np.delete(np.arange(400), fold)
        expected, _ = reference.blup(theta_of(model), data.kernel, data.design, trait, others, fold)
        np.testing.assert_allclose(model.cross_validated_.iloc[fold], expected, atol=tolerance)


@pytest.mark.parametrize("transform", [None, "rank-normal"])
def test_held_out_traits_never_reach_the_fit(data, trait, transform):
    altered = trait.copy()
    altered[TEST] = 50 - 7 * altered[TEST]
    cohorts = [data.cohort(values, transform=transform) for values in (trait, altered)]
    first, second = (KNN().fit(cohort[TRAIN]).predict(cohort[TEST]) for cohort in cohorts)
    pd.testing.assert_series_equal(first, second, check_exact=True)


def test_people_without_the_trait_are_skipped_in_a_fit_and_still_predicted(data, trait):
    gapped = trait.copy()
    gapped[TEST] = np.nan
    expected = KNN().fit(data.cohort(trait)[TRAIN]).predict(data.cohort(trait))
    np.testing.assert_allclose(KNN().fit(data.cohort(gapped)).predict(data.cohort(gapped)), expected)


def new_cohort(data, dosages, variants):
    calls = np.nan_to_num(dosages.T, nan=-1).astype(np.int8)
    return Cohort(genotypes_from_array(calls, samples=data.genotypes.samples[TEST], variants=variants))


@pytest.mark.parametrize("degree", [1, 2])
def test_swapped_reordered_and_flipped_variants_predict_the_same(data, trait, degree):
    cohort, random = data.cohort(trait), np.random.default_rng(0)
    model = KNN(degree).fit(cohort[TRAIN])
    variants, dosages = data.genotypes.variants.copy(), data.dosages[TEST]
    swapped, order = random.random(len(variants)) < 0.5, random.permutation(len(variants))
    variants.loc[swapped, ["ref", "alt"]] = variants.loc[swapped, ["alt", "ref"]].to_numpy()
    dosages[:, swapped] = 2 - dosages[:, swapped]
    flipped = variants.assign(
        **{side: variants[side].map(dict(zip("ACGT", "TGCA", strict=True))) for side in ("ref", "alt")}
    )
    for table in (variants, flipped):
        other = new_cohort(data, dosages[:, order], table.iloc[order].reset_index(drop=True))
        np.testing.assert_allclose(model.predict(other), model.predict(cohort[TEST]), atol=1e-6)


@pytest.mark.parametrize("missing", ["mean", "pairwise"])
def test_absent_variants_are_missing_calls(data, trait, missing):
    model = KNN(missing=missing).fit(data.cohort(trait)[TRAIN])
    variants, present = data.genotypes.variants, np.arange(data.genotypes.n_variants) % 10 > 0
    lacking = new_cohort(data, data.dosages[TEST][:, present], variants[present].reset_index(drop=True))
    uncalled = new_cohort(data, np.where(present, data.dosages[TEST], np.nan), variants)
    np.testing.assert_allclose(model.predict(lacking), model.predict(uncalled), atol=1e-6)


def test_a_gcta_kernel_gives_the_fit_of_its_genotypes(tmp_path, data, trait):
    reference.write_grm(tmp_path / "k", data.kernel, data.genotypes.samples)
    cohorts = [Cohort(grm=tmp_path / "k", pheno=data.table(trait)), data.cohort(trait)]
    models = [KNN().fit(cohort[TRAIN[::-1]]) for cohort in cohorts]
    np.testing.assert_allclose(theta_of(models[0]), theta_of(models[1]), atol=1e-5)
    np.testing.assert_allclose(models[0].predict(cohorts[0]), models[1].predict(cohorts[1]), atol=1e-4)
    with pytest.raises(DistgenError, match="fitted on a GCTA kernel"):
        models[0].predict(cohorts[1])


@pytest.mark.parametrize("precision", ["fast", "full"])
@pytest.mark.parametrize("degree", [1, 2])
def test_a_residual_of_zero_still_predicts(data, degree, precision):
    trait = data.kernel @ data.draw([1.0, 0.0])  # smoother than any residual allows
    model = KNN(degree, precision=precision).fit(data.cohort(trait)[TRAIN])
    expected, _ = reference.blup(theta_of(model), data.kernel, np.ones((400, 1)), trait, TRAIN, TEST)
    assert theta_of(model)[-1] == 0
    np.testing.assert_allclose(model.predict(data.cohort(trait)[TEST]), expected, atol=5e-3 * trait.std())


@pytest.mark.parametrize("precision", ["fast", "full"])
@pytest.mark.parametrize("constrained", [True, False])
def test_moment_estimates_without_a_residual_are_reported_but_do_not_predict(data, constrained, precision):
    cohort = data.cohort(data.kernel @ data.draw([1.0, 0.0]))
    model = KNN(1, method="minque0", constrained=constrained, precision=precision).fit(cohort)
    assert theta_of(model)[0] > 0 >= theta_of(model)[1]
    with pytest.raises(DistgenError, match="--method iterated"):
        model.predict(cohort)


def test_binary_traits_get_calibrated_probabilities():
    data = study(2000, 1000)
    cohort = data.cohort((data.draw([0.8, 0.2]) > 0.8).astype(int))
    train, test = cohort.split(test=0.4, seed=0)
    model = KNN().fit(train)
    risk, is_case = model.predict(test).to_numpy(), test.trait.values
    assert ((risk > 0) & (risk < 1)).all()
    assert model.score(test) > 0.7
    for group in np.array_split(np.argsort(risk), 4):
        expected = risk[group].mean()
        assert abs(is_case[group].mean() - expected) < 3 * np.sqrt(expected * (1 - expected) / len(group))


def test_calibration_recovers_a_logistic_curve_and_never_reverses_the_scores():
    random = np.random.default_rng(0)
    scores = random.normal(0.3, 0.15, 50_000)
    is_case = (random.random(50_000) < 1 / (1 + np.exp(3 - 7 * scores))).astype(float)
    curve = Calibration.fit(scores, is_case)
    assert (curve.intercept, curve.slope) == pytest.approx((-3, 7), rel=0.04)
    assert Calibration.fit(-scores, is_case).slope > 0


def test_it_is_a_scikit_learn_estimator(data, trait):
    cohort = data.cohort(trait)
    scores = cross_val_score(clone(KNN(1)), cohort, cv=[(TRAIN, TEST)])
    predicted = KNN(1).fit(cohort[TRAIN]).predict(cohort[TEST])
    assert scores[0] == pytest.approx(1 - ((predicted - trait[TEST]) ** 2).mean() / trait[TEST].var())
    with pytest.raises(DistgenError, match="not fitted"):
        KNN().predict(cohort)
    with pytest.raises(DistgenError, match="y must be None"):
        KNN().fit(cohort, trait)
