"""`compare`, against separate runs and scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

import distgen as dg
from distgen.model.bootstrap import draw
from tests.nets import regional
from tests.nets.regional import AGE, FIRST, IDS, POSITIONS, M, N
from tests.studies import refused, run, study

Y = FIRST + 0.08 * AGE + regional.noise(0.7)
TABLE = regional.table(
    y=Y,
    age=AGE,
    ill=np.where(Y > 4.5, "yes", "no"),
    kind=np.array(["low", "mid", "top"])[np.digitize(Y, [3.4, 4.6])],
)
REGION = f"1:{POSITIONS[2]}-{POSITIONS[17]}"
FIT = ["g", "--pheno", "traits.csv", "--trait", "y", "--covar-name", "age"]
NAMES = ["covariates", "knn", "gblup", "gennet", "lasso", "fnn", "nn"]


def read(path, index=("FID", "IID")):
    return pd.read_csv(path, sep="\t", index_col=list(index))


def cohort(trait="y", table=TABLE, **options):
    return regional.cohort(table, trait=trait, **{"covar_name": "age"} | options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("compare"))
        regional.fileset("g")
        TABLE.to_csv("traits.csv", index=False)
        edges = {"source": [f"rs{i}" for i in range(M)], "target": [f"gene{i // 6}" for i in range(M)]}
        pd.DataFrame(edges).to_csv("topology.csv", index=False)
        options = ["--topology", "topology.csv", "--region", REGION, "--epochs", 2, "--resamples", 200]
        return folder, run("compare", *FIT, *options, "--seed", 5, "--out", "all")


@pytest.fixture
def printed(finished, monkeypatch):
    monkeypatch.chdir(finished[0])
    return finished[1]


def test_every_model_sees_the_same_variants_and_test_people(printed):
    table, sets = read("all/comparison.tsv", ["model"]), read("all/split.tsv")["set"]
    assert list(table.index) == NAMES
    assert table["variants"].tolist() == [0, *[16] * 6]
    assert table["train_n"].tolist() == [480] * 3 + [360] * 4
    for name in NAMES:
        assert read(f"all/models/{name}/predictions.tsv")["set"].eq("test").equals(sets.eq("test"))
        assert f"{table.loc[name, 'test_mse']:.4f} (" in printed
    assert table.loc["gblup", "delta_mse_high"] < 0
    for text in (printed, Path("all/summary.json").read_text(), Path("all/report.html").read_text()):
        assert not any(person in text for person in IDS[:10])


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_row_equals_a_separate_run(printed, name):
    Path("region.txt").write_text("\n".join(f"rs{i}" for i in range(2, 18)))
    sets = read("all/split.tsv")
    sets.replace("validation", "train").to_csv("pooled.csv")
    kernel, network = ["knn", "--split", "pooled.csv"], [name, "--epochs", 2]
    command = {
        "knn": kernel,
        "gblup": [*kernel, "--degree", 1],
        "gennet": [*network, "--topology", "topology.csv"],
    }.get(name, network)
    run(*command, *FIT, "--extract", "region.txt", "--seed", 5, "--out", name)
    row = read("all/comparison.tsv", ["model"]).loc[name]
    metrics = json.loads(Path(name, "summary.json").read_text())["metrics"]
    for part in ("train", "test"):
        assert {key: row[f"{part}_{key}"] for key in metrics[part]} == pytest.approx(metrics[part], rel=1e-5)


def test_differences_follow_from_the_written_predictions(printed):
    losses = {
        name: read(f"all/models/{name}/predictions.tsv")
        .query("set == 'test'")
        .eval("(observed - predicted) ** 2")
        for name in NAMES
    }
    found = read("all/differences.tsv", ["metric", "model", "against"]).loc["mse"]
    assert len(found) == 21
    resamples = np.array([draw(120, 5, number) for number in range(200)])
    for (model, against), row in found.iterrows():
        gap = (losses[model] - losses[against]).to_numpy()
        expected = [gap.mean(), *np.percentile(gap[resamples].mean(axis=1), [2.5, 97.5])]
        assert row.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["covariates", "knn", "fnn"])
def test_a_models_folder_predicts(printed, name):
    run("predict", f"all/models/{name}", "g", "--covar", "traits.csv", "--out", f"new-{name}")
    new, old = (
        read(f"{folder}/predictions.tsv")["predicted"] for folder in (f"new-{name}", f"all/models/{name}")
    )
    np.testing.assert_allclose(new, old, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--models", "knn,gennet"], "gennet needs --topology"),
        (["--models", "knn,gennet", "--topology", "absent.csv"], "absent.csv"),
        (["--models", "knn,forest"], "cannot be 'forest'"),
        (["--models", "knn", "--topology", "topology.csv"], "--topology is for none"),
        (["--models", "covariates"], "no model to compare"),
        (["--epochs", 0], "Model lasso: --epochs"),
        (["--batches", 0], "Model knn: --batches"),
        (["--region", f"1:{POSITIONS[0]}-{POSITIONS[0]}"], "Model fnn:"),
        (["--region", "2:1-5"], "chromosome 2"),
        (["--flank", "1kb"], "--flank widens"),
        (["--test", 0], "The test set has 0 people"),
        (["--resamples", 5], "--resamples"),
        (["--resample", "mice"], "--resample"),
        (["--out", "all"], "already exists"),
    ],
)
def test_mistakes_are_refused_before_any_fit(printed, monkeypatch, options, message):
    monkeypatch.setattr(dg.CovariatesOnly, "fit", None)
    before = set(Path().iterdir())
    assert message in refused("compare", *FIT, "--out", "refused", *options)
    assert set(Path().iterdir()) == before


def test_a_late_failure_leaves_the_earlier_result(tmp_path):
    class Failing(dg.KNN):
        def _fit(self, training):
            raise dg.DistgenError("No luck.")

    out, options = tmp_path / "out", {"resamples": 100, "overwrite": True}
    dg.compare({"first try": dg.KNN(1)}, cohort(), out, **options)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(dg.DistgenError, match="Model bad: No luck"):
        dg.compare({"good": dg.KNN(1), "bad": Failing()}, cohort(), out, **options)
    assert sorted(tmp_path.rglob("*")) == before


def test_an_interrupted_comparison_resumes_its_networks(tmp_path):
    class Killed(dg.KNN):
        def _fit(self, training):
            raise KeyboardInterrupt

    out, lasso = tmp_path / "out", dg.Lasso(epochs=3)
    with pytest.raises(KeyboardInterrupt):
        dg.compare({"lasso": lasso, "knn": Killed()}, cohort(), out, resamples=100)
    found = dg.compare({"lasso": lasso, "knn": dg.KNN()}, cohort(), out, resamples=100)
    assert found.models["lasso"].summary_["training"]["resumed_after_epoch"] == 3
    assert list(tmp_path.iterdir()) == [out]


def test_features_go_to_the_models_that_read_them(tmp_path):
    people = dg.Cohort(features=regional.table(first=FIRST, age=AGE), pheno=TABLE, trait="y")
    found = dg.compare(None, people, tmp_path / "out", epochs=5, resamples=100)
    assert found.table["variants"].to_dict() == {"covariates": 0, "lasso": 2}


@pytest.mark.parametrize("name", ["../up", "a/b", "<b>", "", "Covariates", 3])
def test_a_name_must_suit_a_folder(name):
    with pytest.raises(dg.DistgenError, match="name"):
        dg.compare({name: dg.KNN()}, cohort())


@pytest.mark.parametrize("trait", ["y", "ill", "kind"])
def test_the_covariates_row_is_plain_regression(trait):
    found = dg.compare({"ridge": dg.NN(layers=0)}, cohort(trait), resamples=100, same_training=True)
    train, test = (found.sets.to_numpy() == name for name in ("train", "test"))
    x, y, row = AGE[:, None] - 50, TABLE[trait], found.table.loc["covariates"]
    if trait == "y":
        expected = LinearRegression().fit(x[train], y[train]).predict(x[test])
        assert row["test_mse"] == pytest.approx(np.mean((y[test] - expected) ** 2))
    else:
        expected = LogisticRegression(C=1e9, tol=1e-9).fit(x[train], y[train]).predict_proba(x[test])
        expected = expected[:, 1] if trait == "ill" else expected
        assert row["test_auc"] == pytest.approx(roc_auc_score(y[test], expected, multi_class="ovr"), abs=1e-3)
    np.testing.assert_allclose(found.models["covariates"].predict(cohort(trait)[test]), expected, atol=1e-4)


def test_without_covariates_the_row_is_the_mean(tmp_path):
    found = dg.compare("gblup", cohort(covar_name=()), tmp_path / "out", resamples=100)
    test, row = found.sets.to_numpy() == "test", found.table.loc["covariates"]
    assert row["test_mse"] == pytest.approx(np.mean((Y[test] - Y[~test].mean()) ** 2))
    assert row[["test_correlation", "test_correlation_low"]].isna().all()


def test_by_default_the_models_that_can_run_do(tmp_path):
    found = dg.compare(None, cohort("kind", covar_name=()), tmp_path / "out", epochs=1, resamples=100)
    assert list(found.models) == ["covariates", "lasso"]
    assert found.table.loc["covariates", ["test_auc", "test_auc_low", "test_auc_high"]].tolist() == [0.5] * 3
    assert "gennet was not run: it needs --topology." in (tmp_path / "out/report.html").read_text()


def test_no_test_trait_reaches_a_fit():
    split = regional.table(set=np.resize(["train", "train", "validation", "test"], N))
    changed = TABLE.assign(y=np.where(split["set"] == "test", -5 * Y, Y))
    models = {"knn": dg.KNN(), "lasso": dg.Lasso(epochs=2)}
    first, second = (
        dg.compare(models, cohort(table=table, transform="rank-normal"), split=split, resamples=100).models
        for table in (TABLE, changed)
    )
    for name in first:
        pd.testing.assert_series_equal(first[name].predict(cohort()), second[name].predict(cohort()))


def test_families_are_resampled_whole():
    data = study()
    people = data.cohort(data.draw([0.5, 0.5]))
    found = dg.compare("gblup", people, resamples=100)
    test = people[found.sets.to_numpy() == "test"]
    family = pd.factorize(test.samples.get_level_values("FID"))[0]
    losses = (test.trait.values - found.models["gblup"].predict(test).to_numpy()) ** 2
    means = [
        np.concatenate([losses[family == one] for one in draw(family.max() + 1, 0, number)]).mean()
        for number in range(100)
    ]
    assert found.summary["bootstrap"]["unit"] == "families"
    ends = found.table.loc["gblup", ["test_mse_low", "test_mse_high"]].tolist()
    assert ends == pytest.approx(np.percentile(means, [2.5, 97.5]))
    assert (
        dg.compare("gblup", people, resamples=100, resample="people").summary["bootstrap"]["unit"] == "people"
    )
