"""The functional and the plain network on one number or class a person."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import distgen as dg
from distgen.data.regions import parse_regions
from distgen.nets.functional.bases import Basis
from tests.nets.regional import (
    AGE,
    CALLS,
    FIRST,
    IDS,
    POSITIONS,
    QUICK,
    SECOND,
    SMALL,
    VARIANTS,
    M,
    N,
    T,
    cohort,
    fileset,
    noise,
    table,
)
from tests.studies import refused, run

BENT = np.abs(FIRST) + 0.5 * SECOND
CENTRED = CALLS.T - CALLS.mean(axis=1)


def fitted(model, people):
    return model.fit(people[:400], validation=people[400:500])


@pytest.mark.parametrize("kind", ["bspline", "haar", "fourier"])
def test_without_hidden_layers_it_is_the_penalised_functional_linear_model(kind):
    y, strength, ridge = 10 + 3 * FIRST + 0.2 * AGE + noise(2), 1e-4 if kind == "haar" else 1e-7, 1e-5
    people = cohort(table(y=y), covar=table(age=AGE))
    model = fitted(dg.FNN(layers=0, basis=kind, knots=16, penalty=strength, ridge=ridge), people)
    basis = Basis(kind, 16)
    x = np.column_stack([np.ones(N), AGE, CENTRED @ basis.integrals(T)])
    penalty = np.pad(strength * basis.roughness() + ridge * basis.gram(), (2, 0))
    solution = np.linalg.solve(x[:400].T @ x[:400] / 400 + penalty, x[:400].T @ y[:400] / 400)
    np.testing.assert_allclose(model.predict(people), x @ solution, atol=1e-3 * y.std())
    tables = model.tables()
    along = basis.at(np.linspace(0, 1, 201)) @ solution[2:]
    np.testing.assert_allclose(tables["effects"]["effect"], along, atol=5e-3 * np.abs(along).max())
    np.testing.assert_allclose(tables["importance"]["effect"], basis.integrals(T) @ solution[2:], atol=5e-3)


def test_the_linear_plain_network_is_ridge_logistic_regression():
    y = (FIRST + noise(1) > 0.5).astype(int)
    people = cohort(table(y=y))
    peer = LogisticRegression(C=1 / (2 * 400 * 0.01), tol=1e-9).fit(CENTRED[:400], y[:400])
    model = fitted(dg.NN(layers=0, weight_decay=0.01), people)
    np.testing.assert_allclose(model.predict(people), peer.predict_proba(CENTRED)[:, 1], atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        dg.FNN(**SMALL),
        dg.FNN(basis="haar", **SMALL),
        dg.FNN(basis="fourier", **SMALL | {"layers": "9,7,5"}),
        dg.NN(**SMALL),
    ],
    ids=["bspline", "haar", "fourier", "plain"],
)
def test_it_learns_what_no_linear_model_can_and_is_saved_whole(model, tmp_path):
    people = cohort(table(y=BENT + noise(0.3)))
    predicted = fitted(model, people).predict(people)
    linear = np.column_stack([np.ones(N), CENTRED])
    floor = np.var(BENT - linear @ np.linalg.lstsq(linear, BENT)[0])
    assert np.mean((predicted - BENT)[500:] ** 2) < floor / 3
    assert len(model.summary_["training"]["candidates"]) == 8
    model.save(tmp_path / "model")
    loaded = dg.load(tmp_path / "model")
    # The other allele is counted, and the variants come backwards.
    other = cohort(calls=2 - CALLS[::-1], variants=VARIANTS[::-1].assign(ref="A", alt="G"))
    np.testing.assert_allclose(loaded.predict(other), predicted, atol=1e-5)
    pd.testing.assert_frame_equal(loaded.tables()["importance"], model.tables()["importance"])


def test_neither_the_counted_allele_nor_the_length_of_the_region_matters():
    model, y = dg.FNN(**SMALL | {"epochs": 3}), table(y=BENT)
    flipped = np.where(np.arange(M)[:, None] % 2, 2 - CALLS, CALLS)
    plain, other = cohort(y), cohort(y, flipped, VARIANTS.assign(position=7 + 1000 * POSITIONS))
    first, second = fitted(model, plain), fitted(clone(model), other)
    np.testing.assert_allclose(first.predict(plain), second.predict(other), atol=1e-4)
    effects = [each.tables()["importance"]["effect"] for each in (first, second)]
    np.testing.assert_allclose(effects[0] * (-1) ** np.arange(M), effects[1], atol=1e-4)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_effects_are_in_the_traits_units_however_large(unit):
    plain, scaled = (
        fitted(dg.FNN(**SMALL | {"epochs": 2}), cohort(table(y=(FIRST + noise(1)) * size))).tables()
        for size in (1, unit)
    )
    for name, column, factor in (
        ("importance", "importance", 1),
        ("importance", "effect", unit),
        ("effects", "effect", unit),
    ):
        np.testing.assert_allclose(scaled[name][column] / factor, plain[name][column], atol=1e-4)


@pytest.mark.parametrize("kind", [dg.FNN, dg.NN])
def test_variants_that_no_training_person_carries_hardly_move_a_prediction(kind):
    calls = np.zeros((3, len(IDS)), int)
    calls[[0, 1, 2], [510, 520, 530]] = 1
    people = cohort(table(y=noise(1)), calls, VARIANTS[:3])
    assert np.ptp(fitted(kind(epochs=5), people).predict(people)) < 0.5


def test_classes():
    classes = np.array(["low", "mid", "high"])[np.digitize(FIRST + noise(0.2), [-0.5, 0.5])]
    people = cohort(table(y=classes))
    chances = fitted(dg.FNN(**SMALL), people).predict(people[500:])
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert np.mean(chances.idxmax(axis=1) == classes[500:]) > 0.75


def test_missing_calls_cost_less_with_their_neighbours_than_with_the_mean():
    whole = cohort(table(y=FIRST + noise(0.1)))
    holed = cohort(calls=np.where(np.random.default_rng(3).random(CALLS.shape) < 0.1, -1, CALLS))
    errors = [
        np.mean((fitted(dg.FNN(layers=0, penalty=1e-8, impute=way), whole).predict(holed) - FIRST) ** 2)
        for way in ("neighbours", "mean")
    ]
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize(
    "text", ["15:1000-2000000", "chr15:1,000-2,000,000", " 15 : 1000 – 2000000", "15:1000-15:2000000"]
)
def test_a_region_as_people_type_it(text):
    assert parse_regions(text).to_numpy().tolist() == [["15:1000-2000000", "15", 1000, 2000000]]
    assert parse_regions(f"{text},2:5-9")["end"].tolist() == [2000000, 9]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions")
    # A second chromosome repeats the variants among other people, and its last three share a position.
    positions = np.append(POSITIONS, np.minimum(POSITIONS, POSITIONS[-3]))
    variants = pd.DataFrame({"chromosome": np.repeat(["1", "2"], M), "position": positions})
    fileset(folder / "geno", np.vstack([CALLS, np.roll(CALLS, 7, axis=1)]), variants)
    table(y=FIRST + ((AGE - 50) / 8) ** 2 + noise(0.5), age=AGE).to_csv(folder / "y.csv", index=False)
    genes = {
        "<b>$x^2$": (1, 1, 9000),
        "NULL": (2, 1, 2000),
        "TIED": (2, POSITIONS[-3], 9000),
        "ONE": (1, 1, POSITIONS[0]),
        "FAR": (7, 1, 9),
    }
    rows = [(name, *place) for name, place in genes.items()]
    pd.DataFrame(rows, columns=["gene", "chromosome", "start", "end"]).to_csv(
        folder / "genes.csv", index=False
    )
    return folder


def study(files, out):
    return files / "geno", "--pheno", files / "y.csv", "--trait", "y", "--covar-name", "age", "--out", out


@pytest.mark.parametrize("command", ["fnn", "nn"])
def test_two_genes_from_the_command_line_to_new_predictions(command, files, tmp_path):
    run(
        command,
        *study(files, tmp_path / "run"),
        "--genes",
        files / "genes.csv",
        "--gene",
        "<b>$x^2$,NULL",
        *QUICK,
    )
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    inside = int((POSITIONS <= 2000).sum())
    assert [region["variants"] for region in summary["regions"]] == [M, inside]
    assert summary["variants_left_out"] == {"outside the regions": M - inside}
    assert summary["metrics"]["test"]["r2"] > 0.75
    importance = (
        pd.read_csv(tmp_path / "run/importance.tsv", sep="\t").groupby("chromosome")["importance"].mean()
    )
    assert importance[1] > importance[2]
    page = (tmp_path / "run/report.html").read_text()
    assert ("The effect function along &lt;b&gt;$x^2$" in page) == (command == "fnn")
    assert ("beside a gap" in page) == (command == "fnn")
    assert "<b>" not in page and IDS[17] not in page + json.dumps(summary)
    run("predict", tmp_path / "run", files / "geno", "--covar", files / "y.csv", "--out", tmp_path / "new")
    old, new = (pd.read_csv(tmp_path / name / "predictions.tsv", sep="\t") for name in ("run", "new"))
    np.testing.assert_allclose(new["predicted"], old["predicted"], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--region", "1:1000-2:2000"), "spans two chromosomes"),
        (("--region", "1:2000-1000"), "ends before it starts"),
        (("--region", "1:1000"), "Give CHR:FROM-TO"),
        (("--region", "1:1-5"), "1:1-5 holds no variant"),
        (("--gene", "FAR"), "no chromosome 7"),
        (("--gene", "ONE"), "ONE has one usable variant"),
        (("--gene", "TIED"), "TIED has 3 variants, all at one position"),
        (("--gene", "tied"), "no gene 'tied'. Give --gene one of its names, such as 'TIED'"),
        (("--scan",), "Give --genes"),
        (("--layers", "100,x"), "--layers cannot be"),
        (("--penalty", "0"), "--penalty cannot be"),
        (("--basis", "wavelet"), "bspline, haar, fourier"),
    ],
)
def test_refusals(options, message, files, tmp_path):
    genes = ("--genes", files / "genes.csv") * ("--gene" in options)
    assert message in refused("fnn", *study(files, tmp_path / "run"), *options, *genes)
    assert not list(tmp_path.iterdir())


def test_what_those_refusals_advise_works(files):
    people = dg.Cohort(files / "geno", pheno=files / "y.csv", trait="y")
    where = {"genes": files / "genes.csv", "layers": 0}
    models = (
        dg.FNN(gene="TIED", spacing="rank", **where),
        dg.NN(gene="ONE", **where),
        dg.FNN(layers=0, penalty=1e-7),
    )
    sizes = [[len(region.rows) for region in fitted(model, people).regions_] for model in models]
    assert sizes == [[3], [1], [M, M]]


def test_a_scan_finds_the_gene_and_credits_no_other_with_a_covariates_curvature(files, tmp_path):
    printed = run("fnn", *study(files, tmp_path / "scan"), "--scan", "--genes", files / "genes.csv", *QUICK)
    found = pd.read_csv(tmp_path / "scan/scan.tsv", sep="\t", keep_default_na=False).set_index("gene")
    assert list(found.index) == ["<b>$x^2$", "NULL"]
    assert 0.6 < found["gain"].iloc[0] < 0.9 and found["p"].iloc[0] < 1e-4
    assert found["gain"]["NULL"] < 0.05
    assert "2 genes were not fitted: variants at only one position" in printed
    assert "Held-out gain of each gene" in (tmp_path / "scan/report.html").read_text()


def test_a_genes_gain_does_not_depend_on_which_gene_comes_first(files, tmp_path):
    people = dg.Cohort(files / "geno", pheno=files / "y.csv", trait="y", covar_name="age")
    genes = pd.DataFrame({"gene": ["TINY", "NULL"], "chromosome": ["1", "2"], "start": 1})
    genes["end"], gains = [POSITIONS[1], 2000], []
    for name, chosen in (("both", genes), ("alone", genes[1:])):
        found = dg.scan(dg.FNN(genes=chosen, **SMALL | {"epochs": 4}), people, tmp_path / name)["scan"]
        gains += [gene["gain"] for gene in found["top"] if gene["gene"] == "NULL"]
    assert gains[0] == pytest.approx(gains[1], abs=1e-6)
