"""Vectors, curves and matrices, from their files to their predictions."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import distgen as dg
from distgen.nets.functional.bases import Basis
from tests.nets.regional import (
    AGE,
    CALLS,
    FIRST,
    IDS,
    QUICK,
    SECOND,
    SMALL,
    N,
    T,
    cohort,
    fileset,
    long_table,
    noise,
    table,
    true_curves,
)
from tests.studies import refused, run

LONG = long_table()
CURVE = {"trait": "bmi", "time": "age"}


def read(folder):
    return json.loads((folder / "summary.json").read_text()), pd.read_csv(
        folder / "predictions.tsv", sep="\t"
    )


@pytest.fixture(scope="module")
def curves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curves")
    LONG.to_csv(folder / "long.csv", index=False)
    study = fileset(folder / "geno"), "--pheno", folder / "long.csv", "--trait", "bmi"
    run("fnn", *study, "--time", "age", "--out", folder / "run", *QUICK)
    return folder


def test_a_run_on_curves_has_every_measurement_and_each_person_in_one_set(curves):
    summary, rows = read(curves / "run")
    joined = rows.merge(LONG, left_on=["IID", "time", "observed"], right_on=["IID", "age", "bmi"])
    assert len(joined) == len(rows) == len(LONG)
    assert (rows.groupby("IID")["set"].nunique() == 1).all()
    test, metrics = rows[rows["set"] == "test"], summary["metrics"]["test"]
    assert (metrics["n"], metrics["measurements"]) == (N // 5, len(test))
    assert metrics["mse"] == pytest.approx(np.mean((test["observed"] - test["predicted"]) ** 2))
    # The mean curve's own course, which is most of the variance, counts for nothing.
    about_mean = np.mean((test["observed"] - 20 - 8 * ((test["time"] - 40) / 30) ** 2) ** 2)
    assert metrics["r2"] == pytest.approx(1 - metrics["mse"] / about_mean, abs=0.02)
    assert metrics["mse"] < 1.3 * 0.4**2 and summary["measured"]["span"] == [40, 70]
    assert "Predicted (lines) against observed" in (curves / "run/report.html").read_text()


def test_predictions_at_any_time(curves, tmp_path):
    start = "predict", curves / "run", curves / "geno", "--overwrite", "--out", tmp_path
    run(*start, "--at", "45,57.5")
    rows = read(tmp_path)[1]
    assert (
        np.mean((rows["predicted"] - true_curves(np.repeat(np.arange(N), 2), np.tile([45, 57.5], N))) ** 2)
        < 0.03
    )
    model = dg.load(curves / "run")
    np.testing.assert_allclose(model.predict(cohort(), at=[45, 57.5]).stack(), rows["predicted"], atol=1e-5)
    assert list(model.predict(cohort()).columns) == list(range(40, 71, 3))
    own = model.predict(cohort(pd.DataFrame({"IID": IDS[[1, 1, 0]], "age": [200, 45, 57.5]}), time="age"))
    np.testing.assert_allclose(own, [*rows["predicted"][[1, 2]], np.nan], atol=1e-5)

    run(*start, "--pheno", curves / "long.csv", "--trait", "bmi")
    np.testing.assert_allclose(
        read(tmp_path)[1]["predicted"], read(curves / "run")[1]["predicted"], atol=1e-5
    )
    assert "age from 40 to 70" in refused(*start, "--at", "50,90")


def test_a_stray_time_is_counted_and_changes_nobody_elses_curve(tmp_path):
    split = table(set=np.repeat(["train", "validation", "test"], N // 3))
    strays = pd.DataFrame({"IID": IDS[[0, 200, 400]], "age": 999, "bmi": 55.5})
    summaries, curves = [], []
    for name, long in (("clean", LONG), ("typed", pd.concat([LONG, strays]))):
        model = dg.FNN(layers=0, knots=6, penalty=1e-7)
        summaries.append(dg.run(model, cohort(long, **CURVE), tmp_path / name, split=split)["measured"])
        curves.append(model.predict(cohort()))
    pd.testing.assert_frame_equal(*curves, atol=1e-4)
    assert [found["beyond_span"] for found in summaries] == [0, 3]
    assert "3 measurements are neither fitted nor scored" in (tmp_path / "typed/report.html").read_text()


def test_times_far_from_zero_keep_their_digits(tmp_path):
    model = dg.FNN(**SMALL | {"epochs": 1})
    dg.run(model, cohort(LONG.assign(age=LONG["age"] + 2460000000), **CURVE), tmp_path)
    assert model.tables()["effects"]["on"].unique().tolist() == [f"age=24600000{age}" for age in (43, 55, 67)]


def test_the_test_peoples_curves_do_not_reach_the_fit(tmp_path):
    split = table(set=np.repeat(["train", "validation", "test"], N // 3))
    held_out, weights = LONG["IID"].isin(IDS[400:]), []
    for name, long in (
        ("a", LONG),
        ("b", LONG.assign(bmi=LONG["bmi"] + 9 * held_out, age=LONG["age"] + 2 * held_out)),
    ):
        model = dg.FNN(**SMALL | {"epochs": 2})
        dg.run(model, cohort(long, **CURVE), tmp_path / name, split=split)
        weights.append(model.predict(cohort()))
    pd.testing.assert_frame_equal(*weights)


def test_without_hidden_layers_curves_are_a_penalised_regression_on_the_product_basis():
    people, strength, ridge = cohort(LONG, **CURVE), 1e-6, 1e-4
    model = dg.FNN(layers=0, knots=6, output_knots=4, penalty=strength, ridge=ridge)
    model.fit(people[:500], validation=people[500:])
    person, t = pd.Index(IDS).get_indexer(LONG["IID"]), (LONG["age"].to_numpy() - 40) / 30
    across, along = Basis("bspline", 6), Basis("bspline", 4)
    inputs = np.column_stack([np.ones(N), (CALLS.T - CALLS.mean(axis=1)) @ across.integrals(T)])
    x = (inputs[person, :, None] * along.at(t)[:, None]).reshape(len(t), -1)
    gram, rough = np.pad(across.gram(), (1, 0)), np.pad(across.roughness(), (1, 0))
    penalty = np.kron(strength * rough + ridge * gram, along.gram())
    penalty += strength * np.kron(gram + np.diag(np.eye(9)[0]), along.roughness())
    mean, used = model.inputs_.layout.expected(LONG["age"].to_numpy()), person < 500
    solution = np.linalg.solve(
        x[used].T @ x[used] + used.sum() * penalty, x[used].T @ (LONG["bmi"] - mean)[used]
    )
    order = np.lexsort([t, person])
    np.testing.assert_allclose(model.predict(people), (mean + x @ solution)[order], atol=2e-3)


def test_a_long_table_in_any_order_with_a_covariate_on_first_rows_alone():
    clean = cohort(LONG, covar_name="*", **CURVE)
    typed = LONG[::-1].assign(sex=lambda rows: rows["sex"].where(~rows["IID"].duplicated()))
    untimed = pd.DataFrame({"IID": [IDS[0]], "bmi": [99.0]})
    other = cohort(pd.concat([typed, untimed]), covar_name="sex", **CURVE)
    np.testing.assert_array_equal(other.trait.measures.values, clean.trait.measures.values)
    assert other.covariates.equals(clean.covariates) and clean.covariates["sex"].tolist() == [0, 1] * (N // 2)
    assert "1 of its measurements lack their age" in other.notes[0]
    assert f"{LONG.duplicated(['IID', 'age']).sum()} of its measurements repeat" in other.notes[1]


@pytest.mark.parametrize(
    ("pheno", "options", "message"),
    [
        (LONG, {"trait": "bmi"}, "For repeated measures, use fnn with --time"),
        (LONG, {"time": "age"}, "holds 2 traits"),
        (LONG, {"time": "Age", "trait": "bmi"}, "no time 'Age'. Give --time"),
        (LONG, {"time": "age", "trait": "age"}, "both name"),
        (LONG, {"time": "age", "trait": "bmi,sex"}, "a curve of one trait"),
        (LONG.assign(age="baseline"), CURVE, "holds words"),
        (LONG.assign(age=50), CURVE, "has the same age"),
        (LONG.assign(age=50 + LONG["IID"].isin(IDS[:4])), CURVE, "needs 5 training people at each end"),
        (
            LONG.assign(sex=LONG["age"] // 50),
            CURVE | {"covar_name": "sex"},
            "A covariate has one value a person",
        ),
        (table(a=FIRST, b=3.0), {"trait": "a,b"}, "'b' is constant"),
        (table(a=FIRST, b=SECOND), {"trait": "a,b", "covar": table(c=SECOND)}, "'c' is the trait itself"),
        ({"values": noise(1, N, 4), "samples": IDS}, {}, "people × rows × columns"),
        ({"values": noise(1, N, 2, 2), "samples": IDS[[0, *range(N - 1)]]}, {}, "a second time"),
    ],
)
def test_refusals(pheno, options, message):
    with pytest.raises(dg.DistgenError, match=re.escape(message)):
        dg.FNN(**SMALL).fit(cohort(pheno, **options))


def test_other_models_refuse_a_curve():
    with pytest.raises(dg.DistgenError, match="only fnn and nn"):
        dg.KNN().fit(cohort(LONG, **CURVE))


@pytest.mark.parametrize("kind", [dg.FNN, dg.NN])
def test_a_vector_of_unlike_scales_with_gaps(kind, tmp_path):
    truth = pd.DataFrame({"lab_a": 1000 * FIRST + 200 * AGE, "lab_b": 5 + 0.01 * SECOND})
    pheno = table(**(truth + noise(0.3, N, 2) * [1000, 0.01]).mask(noise(1, 2, N).T > 1), age=AGE)
    model = kind(**SMALL)
    summary = dg.run(model, cohort(pheno, trait="lab_*", covar_name="age"), tmp_path)
    assert [values["r2"] > 0.8 for values in summary["measured"]["metrics"].values()] == [True, True]
    rows = (
        read(tmp_path)[1]
        .pivot(index="IID", columns="trait")
        .loc[IDS[pheno[["lab_a", "lab_b"]].notna().any(axis=1)]]
    )
    np.testing.assert_allclose(rows["observed"], pheno.set_index("IID").loc[rows.index, ["lab_a", "lab_b"]])
    backwards = cohort(pheno, trait=["lab_b", "lab_a"], covar_name="age")
    predicted = dg.load(tmp_path).predict(backwards)
    assert (((predicted - truth.to_numpy()) ** 2).mean() < 0.1 * truth.var()).all() and model.score(
        backwards
    ) > 0.8


def test_matrices_joined_by_id(tmp_path):
    down, across = np.meshgrid(np.linspace(0, 1, 7), np.linspace(0, 1, 9), indexing="ij")
    truth = noise(3, 7, 9) + FIRST[:, None, None] * np.sin(3 * down) * across + SECOND[:, None, None] * down
    images = np.where(noise(1, N, 7, 9)[::-1] > 1.5, np.nan, truth + noise(0.5, N, 7, 9))
    np.savez(tmp_path / "scans.npz", values=images[:5:-1], samples=IDS[:5:-1])
    run(
        "fnn",
        fileset(tmp_path / "geno"),
        "--pheno",
        tmp_path / "scans.npz",
        "--output-knots",
        4,
        "--out",
        tmp_path / "run",
        *QUICK,
    )
    arrays, (summary, rows) = np.load(tmp_path / "run/predictions.npz"), read(tmp_path / "run")
    assert arrays["samples"][:, 1].tolist() == IDS[6:].tolist() and summary["samples_left_out"] == {
        "no trait value": 6
    }
    assert np.mean((arrays["values"] - truth[6:])[arrays["sets"] == "test"] ** 2) < 0.02
    np.testing.assert_allclose(rows["observed"], np.nanmean(images[6:], axis=(1, 2)), atol=1e-5)
    run(
        "predict",
        tmp_path / "run",
        tmp_path / "geno",
        "--pheno",
        tmp_path / "scans.npz",
        "--out",
        tmp_path / "new",
    )
    assert read(tmp_path / "new")[0]["metrics"]["new"]["mse"] == pytest.approx(0.25, abs=0.04)
    predicted = dg.load(tmp_path / "run").predict(cohort())
    np.testing.assert_allclose(predicted[2, 5][6:], arrays["values"][:, 2, 5], atol=1e-5)
