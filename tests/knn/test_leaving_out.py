"""Leave-one-out predictions, and the effects of a linear model."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from distgen import KNN, Cohort
from distgen.data.genotypes import genotypes_from_array
from distgen.knn.fitting import Problem, Settings
from tests import reference
from tests.studies import run, study


@pytest.fixture(scope="module")
def trait():
    return study().draw([0.4, 0.5, 0.3]) + study().design @ [-90, 0.05, 1]


def without(model, trait, rows):
    data, theta = study(), model.components_["variance"].to_numpy()
    return reference.blup(theta, data.kernel, data.design, trait, np.delete(np.arange(400), rows), rows)[0]


@pytest.mark.parametrize("options", [{}, {"degree": 1}, {"batches": 2}], ids=str)
def test_it_equals_solving_without_each_person(trait, options):
    model = KNN(leave_one_out=True, **options).fit(study().cohort(trait, covariates=True))
    assert model.summary_["leave_one_out"] == {"exact": True, "folds": 400}
    for person in range(0, 400, 23):
        assert model.leave_one_out_.iloc[person] == pytest.approx(
            without(model, trait, [person])[0], abs=1e-4
        )


@pytest.mark.parametrize("degree", [1, 2])
def test_at_scale_it_equals_solving_without_each_small_fold(trait, degree):
    data = study()
    model = KNN(degree, leave_one_out=True, precision="fast").fit(data.cohort(trait, covariates=True))
    assert model.summary_["leave_one_out"] == {"exact": False, "folds": 192}
    problem = Problem(
        data.design, trait, binary=False, settings=Settings(degree, "iterated", True, 1, "fast", 100, 0)
    )
    for fold in problem._groups(192, 2, balanced=True)[::13]:
        np.testing.assert_allclose(model.leave_one_out_.iloc[fold], without(model, trait, fold), atol=3e-3)


@pytest.mark.parametrize("precision", ["fast", "full"])
def test_a_person_with_a_level_to_themselves_gets_no_prediction(trait, precision):
    data = study()
    covar = data.covariates.assign(site=["far", *["near"] * 399]).reset_index()
    model = KNN(leave_one_out=True, precision=precision).fit(
        Cohort(data.genotypes, pheno=data.table(trait), covar=covar)
    )
    assert list(np.flatnonzero(model.leave_one_out_.isna())) == [0]


def test_the_run_folder_holds_them_for_the_training_people(tmp_path, trait):
    printed = run(
        "knn",
        study().write(tmp_path / "g", trait),
        "--leave-one-out",
        "--test",
        0.2,
        "--out",
        tmp_path / "run",
    )
    table, summary = (
        pd.read_csv(tmp_path / "run/leave_one_out.tsv", sep="\t"),
        json.loads((tmp_path / "run/summary.json").read_text()),
    )
    assert (list(table), len(table)) == (["FID", "IID", "observed", "predicted"], 320)
    assert summary["metrics"]["leave_one_out"]["correlation"] == pytest.approx(
        table["observed"].corr(table["predicted"] + (table["observed"] - table["predicted"]) / 320)
    )
    assert "training (leave-one-out)" in printed
    assert not (tmp_path / "run/effects.tsv").exists()


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_a_null_trait_is_not_predicted_in_reverse(precision):
    data, random, areas = study(), np.random.default_rng(0), []
    for _ in range(6):
        cohort = data.cohort(1.0 * (random.random(400) < 0.3))
        model = KNN(1, leave_one_out=True, precision=precision).fit(cohort)
        areas.append(model.metrics_["leave_one_out"]["auc"])
    assert min(areas) > 0.4
    assert 0.5 in areas


@pytest.mark.parametrize("options", [[], ["--groups", "maf", "--coding", "centered"]], ids=str)
@pytest.mark.parametrize("binary", [False, True])
def test_effects_score_the_predictions_up_to_a_constant(tmp_path, trait, binary, options):
    data = study()
    data.write(tmp_path / "g", 1 + (trait > np.median(trait)) if binary else trait)
    run("knn", tmp_path / "g", "--degree", 1, "--test", 0.2, *options, "--out", tmp_path / "run")
    effects = pd.read_csv(tmp_path / "run/effects.tsv", sep="\t", index_col="#ID")
    predicted = pd.read_csv(tmp_path / "run/predictions.tsv", sep="\t")["predicted"]
    variants = data.genotypes.variants.set_index("id")
    assert effects["ALT"].equals(variants["alt"][effects.index].set_axis(effects.index).rename("ALT"))
    dosages = pd.DataFrame(data.dosages, columns=variants.index)[effects.index].fillna(
        2 * effects["ALT_FREQS"]
    )
    assert predicted.std() > 0.01
    assert np.ptp(dosages @ effects["EFFECT"] - (logit(predicted) if binary else predicted)) < 1e-9


def test_variants_without_ids_are_named_by_place(trait):
    data = study()
    calls = np.nan_to_num(data.dosages.T, nan=-1).astype(np.int8)
    genotypes = genotypes_from_array(
        calls, samples=data.genotypes.samples, variants=data.genotypes.variants.assign(id=".")
    )
    model = KNN(1).fit(Cohort(genotypes, pheno=data.table(trait)))
    first = model.effects_.iloc[0]
    assert first["#ID"] == f"{first['CHROM']}:{first['POS']}:{first['REF']}:{first['ALT']}"
    assert model.summary_["effects"] == {"named_by": "place"}
