"""Files as users bring them, through the commands, down to the predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests import reference
from tests.data.filesets import write_fileset
from tests.studies import refused, run, study

IDS = ["007", "7", "1e3", "NA", *(f"p{i}" for i in range(4, 203))]


@pytest.fixture(scope="module")
def data():
    return study(203, 600)


def write(prefix, dosages, variants, fam=None):
    bim = [f"{v.chromosome} {v.id} 0 {v.position} {v.alt} {v.ref}" for v in variants.itertuples()]
    fam = fam or [f"{each}\t{each}\t0\t0\t1\t-9" for each in IDS]
    return write_fileset(prefix, np.nan_to_num(dosages.T, nan=-1).astype(np.int8), fam=fam, bim=bim)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("inputs")
    write(folder / "g", data.dosages, data.genotypes.variants)
    table = pd.DataFrame({"eid": IDS, "y": data.draw([0.6, 0.4]), "centre": np.arange(203) % 3 + 11})
    table.assign(one=1, twice=2 * data.covariates["dose"].array, dose=data.covariates["dose"].array).to_csv(
        folder / "people.csv", index=False
    )
    run(
        "knn",
        folder / "g",
        "--pheno",
        folder / "people.csv",
        "--trait",
        "y",
        "--degree",
        1,
        "--out",
        folder / "fit",
    )
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def summary(run_folder):
    return json.loads(Path(run_folder, "summary.json").read_bytes())


def predicted(run_folder):
    table = pd.read_csv(f"{run_folder}/predictions.tsv", sep="\t", dtype={"IID": str}, keep_default_na=False)
    return table.set_index("IID")["predicted"]


def test_a_shuffled_table_with_strangers_and_gaps_gives_the_blup_of_the_rest(data, tmp_path):
    y, present = data.draw([0.6, 0.4]), np.arange(203) % 10 != 5
    table = pd.DataFrame({"Sample_ID": [*IDS, "x1", "x2"], "y": [*y, 50, 60]})[[*present, True, True]]
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "y.csv.gz", index=False)
    printed = run("knn", "g", "--pheno", tmp_path / "y.csv.gz", "--degree", 1, "--out", tmp_path / "run")
    assert "183 of 185 rows matched" in printed
    rows, ones = np.flatnonzero(present), np.ones((203, 1))
    theta = reference.reml([(reference.terms(data.kernel[np.ix_(rows, rows)], 1), ones[rows], y[rows])])
    assert predicted(tmp_path / "run").index.tolist() == [IDS[row] for row in rows]
    assert_allclose(
        predicted(tmp_path / "run"), reference.blup(theta, data.kernel, ones, y, rows, rows)[0], atol=1e-3
    )


def test_every_coding_of_a_binary_trait_gives_one_fit(data, tmp_path):
    ill, fits = (data.draw([0.6, 0.4]) > 0.3).astype(int), []
    for control, case in [("0", "1"), ("1", "2"), ("healthy", "sick")]:
        pd.DataFrame({"IID": IDS, "y": np.array([control, case])[ill]})[1:].to_csv(
            tmp_path / "y", index=False
        )
        run("knn", "g", "--pheno", tmp_path / "y", "--degree", 1, "--out", tmp_path / case)
        assert f"{case} is a case" in (tmp_path / case / "report.html").read_text()
        fits.append(predicted(tmp_path / case))
    fam = [f"{each} {each} 0 0 1 {value}" for each, value in zip(IDS, [0, *ill[1:] + 1], strict=True)]
    run(
        "knn",
        write(tmp_path / "g", data.dosages, data.genotypes.variants, fam),
        "--degree",
        1,
        "--out",
        tmp_path / "f",
    )
    assert fits[0][ill[1:] == 1].mean() > fits[0][ill[1:] == 0].mean()
    assert all(fit.equals(predicted(tmp_path / "f")) for fit in fits)


def test_useless_covariates_are_named_and_a_new_level_is_refused(tmp_path):
    fit = ["knn", "g", "--pheno", "people.csv", "--trait", "y", "--degree", 1, "--categorical", "centre"]
    (tmp_path / "keep").write_text("\n".join(each for row, each in enumerate(IDS) if row % 3 != 2))
    fit += ["--keep", tmp_path / "keep"]
    printed = run(*fit, "--covar-name", "centre,one,twice,dose", "--out", tmp_path / "all")
    run(*fit, "--covar-name", "centre,twice", "--out", tmp_path / "some")
    assert len(dropped := summary(tmp_path / "all")["covariates_dropped"]) == 3
    assert all(any(word in name for name in dropped) for word in ("13", "one", "dose"))
    assert printed.count("was dropped") == 3
    assert_allclose(predicted(tmp_path / "all"), predicted(tmp_path / "some"), atol=1e-9)
    message = refused("predict", tmp_path / "all", "g", "--covar", "people.csv", "--out", tmp_path / "new")
    assert "centre" in message and "13" in message
    assert not (tmp_path / "new").exists()


def test_what_was_never_called_is_counted_and_changes_nothing(data, tmp_path):
    dosages = np.pad(data.dosages, [(0, 1), (0, 2)], constant_values=np.nan)
    dosages[:-1, -1] = 2
    variants = data.genotypes.variants
    variants = pd.concat([variants, variants[-2:].assign(position=[10**9, 10**9 + 1])]).assign(id=".")
    prefix = write(tmp_path / "g", dosages, variants, [f"{each} {each} 0 0 1 -9" for each in [*IDS, "blank"]])
    run("knn", prefix, "--pheno", "people.csv", "--trait", "y", "--degree", 1, "--out", tmp_path / "run")
    found, clean = summary(tmp_path / "run"), summary("fit")["variants_left_out"]
    assert found["samples_left_out"] == {"never called": 1}
    assert found["variants_left_out"] == {"never called": 1, "constant": clean.get("constant", 0) + 1}
    assert_allclose(predicted(tmp_path / "run"), predicted("fit"), atol=1e-6)


def test_a_new_cohort_on_another_build_matches_by_id(data, tmp_path):
    variants = data.genotypes.variants
    moved = variants.assign(position=variants["position"] + 1234, ref=variants["alt"], alt=variants["ref"])
    new = write(tmp_path / "new", 2 - data.dosages[:, ::-1], moved[::-1])
    assert "--match id" in refused("predict", "fit", new, "--out", tmp_path / "run")
    run("predict", "fit", new, "--match", "id", "--out", tmp_path / "run")
    assert_allclose(predicted(tmp_path / "run"), predicted("fit"), atol=1e-5)


def test_absent_variants_stand_at_the_training_mean(data, tmp_path):
    variants, lacking = data.genotypes.variants, np.arange(600) % 10 == 0
    run(
        "predict",
        "fit",
        write(tmp_path / "new", data.dosages[:, ~lacking], variants[~lacking]),
        "--out",
        tmp_path / "a",
    )
    run(
        "predict",
        "fit",
        write(tmp_path / "gaps", np.where(lacking, np.nan, data.dosages), variants),
        "--out",
        tmp_path / "b",
    )
    varying = np.nanmin(data.dosages, axis=0) < np.nanmax(data.dosages, axis=0)
    assert summary(tmp_path / "a")["variant_matching"]["absent"] == np.count_nonzero(lacking & varying)
    assert_allclose(predicted(tmp_path / "a"), predicted(tmp_path / "b"), atol=1e-6)
    few = write(tmp_path / "few", data.dosages[:, :400], variants[:400])
    assert "at most 20% may be lacking" in refused("predict", "fit", few, "--out", tmp_path / "c")
