"""Cross-validation and grid search."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score

import distgen as dg
from distgen.data.folds import deal_folds
from distgen.kernels.product import ProductKernel
from tests.nets import regional
from tests.studies import refused, run, study


@pytest.fixture(scope="module")
def cohort():
    data = study(200, 600)
    return data.cohort(data.draw([0.4, 0.5, 0.2]), covariates=True)


def by_hand(model, people, folds):
    return [model.fit(people[folds != fold]).score(people[folds == fold]) for fold in range(folds.max() + 1)]


def test_tune_equals_fits_by_hand(cohort):
    model = dg.KNN()
    found = dg.tune(model, cohort, {"degree": np.array([1, 2])}, cv=3)
    scores = np.array([by_hand(dg.KNN(degree), cohort, found.folds.to_numpy()) for degree in (1, 2)])
    np.testing.assert_allclose(found.table["r2"], scores.mean(axis=1), atol=1e-5)
    np.testing.assert_allclose(found.table["r2_se"], scores.std(axis=1, ddof=1) / np.sqrt(3), atol=1e-5)
    assert found.best == {"degree": 1 + scores.mean(axis=1).argmax()}
    np.testing.assert_allclose(
        found.model.predict(cohort), dg.KNN(**found.best).fit(cohort).predict(cohort), atol=1e-4
    )
    assert not hasattr(model, "summary_")


def test_the_kernel_is_computed_once(cohort, monkeypatch):
    filled, fill = [], ProductKernel.fill

    def counting(self, tiles, advance):
        filled.append(self)
        return fill(self, tiles, advance)

    monkeypatch.setattr(ProductKernel, "fill", counting)
    dg.tune(dg.KNN(), cohort, {"degree": [1, 2]}, cv=3)
    assert len(filled) == 1


def test_the_searches_of_dask_ml_and_scikit_learn_work_directly(cohort):
    from dask_ml.model_selection import GridSearchCV

    folds = np.arange(len(cohort)) // 100
    scores = np.array([by_hand(dg.KNN(degree), cohort, folds) for degree in (1, 2)])
    search = GridSearchCV(dg.KNN(), {"degree": [1, 2]}, cv=KFold(2)).fit(cohort)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], scores.mean(axis=1))
    assert search.predict(cohort).index.equals(cohort.samples)
    np.testing.assert_allclose(cross_val_score(dg.KNN(1), cohort, cv=2), scores[0])


def test_folds_are_stratified():
    data = study()
    ill = np.arange(400) < 43
    folds = deal_folds(data.cohort(1 + ill), 5, 0)
    assert np.ptp(np.bincount(folds)) == 0
    assert np.ptp(np.bincount(folds[ill])) == 1


@pytest.mark.parametrize("related", [1, 0.5])
def test_relatives_share_a_fold(related):
    data = study(400, 3000, related=related, family_size=4)
    people = data.cohort(data.draw([0.5, 0.5]))[20:]
    found = dg.tune(dg.CovariatesOnly(), people, relatives="compute", kinship=0.15, cv=4).folds
    assert (found.groupby(level="FID").nunique() == 1).all()
    assert np.ptp(np.bincount(found)) <= 4
    assert (dg.tune(dg.CovariatesOnly(), people, cv=4).folds.groupby(level="FID").nunique() > 1).any()


def test_one_large_family_is_refused(cohort):
    ids = cohort.samples.get_level_values("IID")
    chain = pd.DataFrame({"ID1": ids[:170], "ID2": ids[1:171], "Kinship": 0.25})
    with pytest.raises(dg.DistgenError, match="largest family has 171"):
        dg.tune(dg.KNN(), cohort, relatives=chain)


def test_a_level_of_one_person_stays_in_training():
    data = study(200, 600)
    centres = data.table(np.where(np.arange(200) == 7, "rare", ["a", "b"] * 100)).rename(
        columns={"y": "centre"}
    )
    found = dg.tune(
        dg.KNN(1), dg.Cohort(data.genotypes, pheno=data.table(data.draw([1, 1])), covar=centres), cv=3
    )
    assert np.flatnonzero(found.folds == -1).tolist() == [7]
    assert found.summary["always_training"] == 1


def test_a_persons_measurements_share_a_fold():
    curves = regional.cohort(regional.long_table(), trait="bmi", time="age")
    found = dg.tune(dg.FNN(layers=0), curves, cv=2, refit=False)
    assert found.folds.index.is_unique
    assert sum(found.summary["folds"]) == regional.N
    assert found.table["r2"][0] > 0.3


def test_the_command_never_shows_test_people_to_the_folds(tmp_path):
    data = study(200, 600)
    y, sets = data.draw([0.4, 0.5, 0.2]), np.where(np.arange(200) % 4, "train", "test")
    data.table(sets).rename(columns={"y": "set"}).to_csv(tmp_path / "split.csv", index=False)
    options, summaries = ("--split", tmp_path / "split.csv", "--cv", 3, "--grid", "degree=1,2"), []
    for name, trait in (("true", y), ("spoilt", np.where(sets == "test", -5 * y, y))):
        printed = run("knn", data.write(tmp_path / name, trait), *options, "--out", tmp_path / f"{name}_run")
        summaries.append(json.loads((tmp_path / f"{name}_run/summary.json").read_bytes()))
    found = summaries[0]["cross_validation"]
    assert found == summaries[1]["cross_validation"]
    assert found["folds"] == [50, 50, 50]
    (best,) = (item for item in found["candidates"] if item["chosen"])
    assert best["metrics"]["r2"]["mean"] == max(item["metrics"]["r2"]["mean"] for item in found["candidates"])
    assert summaries[0]["options"]["degree"] == best["settings"]["degree"]
    assert f"degree {best['settings']['degree']} (chosen)" in printed
    assert "(chosen)" in (tmp_path / "true_run/report.html").read_text()
    assert "6 fits" in run("knn", tmp_path / "true", *options, "--out", tmp_path / "plan", "--dry-run")


@pytest.mark.parametrize("command", ["lasso", "gennet", "fnn", "nn"])
def test_every_network_takes_it(command, tmp_path):
    regional.table(ill=(regional.SECOND + regional.noise(0.5) > 0).astype(int)).to_csv(
        tmp_path / "y.csv", index=False
    )
    prefix, options = (
        regional.fileset(tmp_path / "g"),
        ["--pheno", tmp_path / "y.csv", "--epochs", 3, "--lr", 0.02],
    )
    if command == "gennet":
        genes = pd.DataFrame({"gene": ["A", "B"], "chromosome": "1", "start": [1, 2001], "end": [2000, 9000]})
        dg.write_topology(prefix, tmp_path / "topology.csv", genes=genes)
        options += ["--topology", tmp_path / "topology.csv"]
    run(command, prefix, *options, "--cv", 2, "--out", tmp_path / "run")
    found = json.loads((tmp_path / "run/summary.json").read_bytes())["cross_validation"]
    assert found["folds"] == [240, 240]
    assert found["candidates"][0]["metrics"]["auc"]["mean"] > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cv", 1], "--cv must be a whole number from 2"),
        (["--cv", 150], "at least 300 training people"),
        (["--grid", "degree=1,2"], "Add --cv"),
        (["--cv", 2, "--grid", "degree"], "as in degree=1,2"),
        (["--cv", 2, "--grid", "depth=1,2"], "cannot vary 'depth'"),
        (["--cv", 2, "--grid", "degree=1,9"], "--degree"),
        (["--cv", 2, "--grid", "constrained=no"], "true and false"),
    ],
)
def test_mistakes_are_refused(options, message, tmp_path):
    data = study(200, 600)
    prefix = data.write(tmp_path / "g", data.draw([1, 1]))
    assert message in refused("knn", prefix, *options, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
