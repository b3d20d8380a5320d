"""The commands, end to end."""

import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import distgen as dg
from tests import reference
from tests.studies import refused, run, study


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = study()
    trait = data.draw([0.4, 0.5, 0.3]) + data.design @ [-90, 0.05, 1]
    data.write("g", trait)
    table = data.table(trait).assign(ill=np.where(trait > np.quantile(trait, 0.7), "yes", "no"))
    table.loc[:4, "y"] = np.nan
    table.to_csv("traits.tsv", sep="\t", index=False)
    data.covariates.assign(centre=np.arange(400) % 3 + 11).to_csv("covariates.csv")


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_bytes())


def table(path):
    return pd.read_csv(path, sep="\t", index_col=["FID", "IID"])


FIT = ["--pheno", "traits.tsv", "--trait", "y", "--covar", "covariates.csv", "--categorical", "centre"]


@pytest.mark.parametrize("precision", ["fast", "full"])
def test_the_command_line_and_the_api_give_the_same_numbers(precision):
    run("import", "g", "--out", "g.vcz")
    run("knn", "g.vcz", *FIT, "--test", 0.2, "--seed", 3, "--precision", precision, "--out", "run")
    cohort = dg.Cohort("g", pheno="traits.tsv", trait="y", covar="covariates.csv", categorical="centre")
    train, test = cohort.split(test=0.2, seed=3)
    model = dg.KNN(precision=precision, seed=3).fit(train)
    found, predictions = summary("run"), table("run/predictions.tsv")
    assert pd.DataFrame(found["components"]).equals(model.components_.reset_index())
    assert found["metrics"]["test"]["r2"] == model.score(test)
    for name, part in (("train", train), ("test", test)):
        pd.testing.assert_series_equal(
            predictions[predictions["set"] == name]["predicted"], model.predict(part)
        )


def test_a_run_folder_accounts_for_everybody(tmp_path):
    (tmp_path / "withdrawn.txt").write_text("I100\nI101\nI9999\n")
    printed = run("knn", "g", *FIT, "--remove", "withdrawn.txt", "--test", 0.25, "--out", "run")
    found, predictions, excluded = summary("run"), table("run/predictions.tsv"), table("run/excluded.tsv")
    assert list(predictions.columns) == ["set", "observed", "predicted"]
    assert sorted([*predictions.index, *excluded.index]) == sorted(study().genotypes.samples)
    assert (found["samples"], sorted(found["samples_left_out"].values())) == (393, [2, 5])
    assert found["variants"] + sum(found["variants_left_out"].values()) == 1500
    assert [item["name"] for item in found["components"]] == ["K", "K∘K", "residual"]
    test = predictions[predictions["set"] == "test"]
    assert found["metrics"]["test"]["mse"] == pytest.approx(
        ((test["observed"] - test["predicted"]) ** 2).mean()
    )
    assert found["metrics"]["test"]["correlation"] == pytest.approx(test["observed"].corr(test["predicted"]))
    assert [record["role"] for record in found["inputs"]] == ["genotypes", "pheno", "covar", "remove"]
    assert "2 of 3 rows matched" in printed
    assert printed.endswith("run/report.html\n")


def test_the_report_and_summary_name_nobody_and_keep_text_as_text(tmp_path):
    name = "<script>$x^2_{$"
    pd.read_csv("traits.tsv", sep="\t").rename(columns={"y": name}).to_csv("odd.tsv", sep="\t", index=False)
    run("knn", "g", "--pheno", "odd.tsv", "--trait", name, "--test", 0.3, "--out", "run")
    page = (tmp_path / "run/report.html").read_text()
    images = [base64.b64decode(image).decode() for image in re.findall(r"base64,([^\"]+)", page)]
    assert len(images) == 2
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|https?://", page)
    prose = re.sub(r"base64,[^\"]+", "", page) + (tmp_path / "run/summary.json").read_text()
    assert not re.search(r"\b[FI]\d+\b", prose)


def test_an_undetermined_term_is_shown_only_with_the_residual():
    data = study(800, 2000, related=0.0, ld_kb=0.0, min_frequency=0.1)
    printed = run("knn", data.write("unrelated", data.draw([0.5, 0.5])), "--out", "run")
    assert "K∘K is not determined" in printed
    assert re.findall(r"^  (K\S*(?: \+ residual)?|residual) +[\d.]+ ", printed, re.MULTILINE) == [
        "K",
        "K∘K + residual",
    ]


def test_a_binary_trait_reports_its_case_and_auc(tmp_path):
    printed = run(
        "knn",
        "g",
        "--pheno",
        "traits.tsv",
        "--trait",
        "ill",
        "--prevalence",
        0.05,
        "--test",
        0.3,
        "--out",
        "run",
    )
    test = table("run/predictions.tsv").query("set == 'test'")
    assert "yes is a case" in printed
    assert "Heritability of the liability" in printed
    assert summary("run")["metrics"]["test"]["auc"] == roc_auc_score(test["observed"], test["predicted"])
    assert "ROC curve" in (tmp_path / "run/report.html").read_text()


def test_a_written_split_gives_the_run_of_its_seed():
    run("split", "g", *FIT, "--test", 0.2, "--seed", 5, "--out", "split.tsv")
    run("knn", "g", *FIT, "--split", "split.tsv", "--out", "given")
    run("knn", "g", *FIT, "--test", 0.2, "--seed", 5, "--out", "drawn")
    pd.testing.assert_frame_equal(table("given/predictions.tsv"), table("drawn/predictions.tsv"))


def test_predict_repeats_the_runs_predictions():
    run("knn", "g", *FIT, "--test", 0.2, "--out", "run")
    assert "--covar" in refused("predict", "run", "g", "--out", "new")
    run("predict", "run", "g", "--covar", "covariates.csv", "--out", "new")
    fitted, new = table("run/predictions.tsv"), table("new/predictions.tsv")
    assert len(new) == 400
    np.testing.assert_allclose(new["predicted"][fitted.index], fitted["predicted"], atol=1e-5)


def test_kernel_files_feed_knn_and_predict():
    run("kernel", "g", "--out", "k")
    np.testing.assert_allclose(reference.read_triangle("k.grm.bin"), study().kernel, atol=3e-6)
    run("knn", "--grm", "k", *FIT, "--test", 0.2, "--out", "from_kernel")
    run("knn", "g", *FIT, "--test", 0.2, "--out", "from_genotypes")
    run("predict", "from_kernel", "--grm", "k", "--covar", "covariates.csv", "--out", "new")
    expected = table("from_genotypes/predictions.tsv")["predicted"]
    for folder in ("from_kernel", "new"):
        np.testing.assert_allclose(
            table(f"{folder}/predictions.tsv")["predicted"][expected.index], expected, atol=1e-4
        )


def test_components_that_cannot_predict_are_still_reported(tmp_path):
    data = study()
    data.write("smooth", data.kernel @ data.draw([1.0, 0.0]))
    assert "--method iterated" in run("knn", "smooth", "--method", "minque0", "--degree", 1, "--out", "run")
    assert summary("run")["components"][0]["variance"] > 0
    assert not (tmp_path / "run/predictions.tsv").exists()
    assert "--method iterated" in refused("predict", "run", "g", "--out", "new")


def test_info_counts_what_is_there():
    assert run("info", "g").startswith("400 samples and 1,500 variants")
    assert json.loads(run("info", "g", "--json"))["missing_rate"] == np.isnan(study().dosages).mean()


def truncate_bed(folder):
    (folder / "g.bed").write_bytes((folder / "g.bed").read_bytes()[:-7])


def rename_everybody(folder):
    (folder / "traits.tsv").write_text("IID\ty\n" + "".join(f"stranger{i}\t{i / 7}\n" for i in range(50)))


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (truncate_bed, ["knn", "g"], r"g\.bed has 149,996 bytes.*150,003"),
        (truncate_bed, ["kernel", "g"], r"g\.bed has 149,996 bytes.*150,003"),
        (truncate_bed, ["import", "g"], r"g\.bed has 149,996 bytes.*150,003"),
        (rename_everybody, ["knn", "g", "--pheno", "traits.tsv"], r"traits\.tsv.*stranger0.*I1"),
        (None, ["knn", "g", "--max-iterations", 1], "did not converge"),
        (None, ["knn", "absent"], "absent"),
        (None, ["knn"], "either genotypes"),
        (None, ["knn", "g", "--memory", "1MB"], "of memory"),
        (None, ["predict", "g", "g"], r"no model\.json"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(tmp_path, damage, arguments, message):
    if damage:
        damage(tmp_path)
    before = set(tmp_path.rglob("*"))
    assert re.search(message, refused(*arguments, "--out", "results/out"))
    assert set(tmp_path.rglob("*")) == before


def test_a_result_is_kept_unless_overwriting_is_asked_for():
    run("knn", "g", "--degree", 1, "--out", "run")
    assert "--overwrite" in refused("knn", "g", "--out", "run")
    assert len(summary("run")["components"]) == 2
    run("knn", "g", "--out", "run", "--overwrite")
    assert len(summary("run")["components"]) == 3


def test_help_loads_no_numerical_library():
    code = "import sys, distgen.cli; print(sorted({'numpy', 'pandas', 'torch', 'dask'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_predict_remembers_what_was_missing_in_training():
    covariates = pd.read_csv("covariates.csv")
    covariates.loc[10, "born"] = -3
    covariates.to_csv("covariates.csv", index=False)
    run("knn", "g", *FIT, "--na", -3, "--out", "run")
    run("predict", "run", "g", "--covar", "covariates.csv", "--out", "new")
    assert list(table("new/excluded.tsv").index) == [study().genotypes.samples[10]]
    predicted = dg.load("run").predict(dg.Cohort("g", covar="covariates.csv"))
    assert list(np.flatnonzero(predicted.isna())) == [10]


def test_predict_scores_only_against_the_models_trait_or_one_that_is_asked_for():
    run("knn", "g", "--pheno", "traits.tsv", "--trait", "y", "--degree", 1, "--out", "run")
    for folder, options, expected in [
        ("a", [], None),
        ("b", ["--pheno", "traits.tsv"], "y"),
        ("c", ["--trait", 1], "PHENO1"),
    ]:
        run("predict", "run", "g", *options, "--out", folder)
        assert summary(folder)["scored_against"] == expected


def test_predict_takes_the_case_that_is_named():
    traits = pd.read_csv("traits.tsv", sep="\t")
    traits.assign(ill=traits["ill"].map({"yes": "no", "no": "yes"})).to_csv("reversed.csv", index=False)
    run("knn", "g", "--pheno", "traits.tsv", "--trait", "ill", "--degree", 1, "--out", "run")
    run("predict", "run", "g", "--pheno", "reversed.csv", "--case", "no", "--out", "new")
    assert summary("new")["metrics"]["new"]["auc"] == pytest.approx(summary("run")["metrics"]["train"]["auc"])


def test_the_effect_of_a_level_that_one_person_has_is_withheld():
    covariates = pd.read_csv("covariates.csv")
    covariates.loc[10, "centre"] = 99
    covariates.to_csv("covariates.csv", index=False)
    run("knn", "g", *FIT, "--degree", 1, "--out", "run")
    assert [name for name, value in summary("run")["fixed_effects"].items() if value is None] == ["centre=99"]
    assert summary("run")["individual_level"]
