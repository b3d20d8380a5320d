"""What earlier versions wrote must still open, and predict the same. Never write these files again to pass."""

import json
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

import distgen as dg
from distgen.data.genotypes import open_genotypes, store_format
from distgen.model import saved
from tests.data.filesets import dosages_of, plain_unpack
from tests.studies import run

HERE = Path(__file__).parent
FOLDERS = sorted(HERE.glob("format*"))
MODELS = sorted(path.parent for path in HERE.glob("format*/models/*/model.json"))


def expected(model):
    return np.loadtxt(f"{model}.predictions.txt")


def cohort_for(model, folder, genotypes):
    if model.inputs_.features is not None:
        inputs = {"features": folder / "features.tsv"}
    else:
        inputs = {"grm": folder / "cohort"} if model.inputs_.variants is None else {"genotypes": genotypes}
    if model.inputs_.kind == "curve":
        inputs["pheno"] = folder / "visits.tsv"
    return dg.cohort_for(model, covar=folder / "people.tsv", **inputs)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_a_stored_store_holds_its_fileset(folder):
    store = open_genotypes(folder / "cohort.vcz")
    fam, bim = (
        pd.read_csv(folder / f"cohort.{end}", sep="\t", header=None, dtype=str) for end in ("fam", "bim")
    )
    bed = np.fromfile(folder / "cohort.bed", np.uint8, offset=3).reshape(len(bim), -1)
    assert np.array_equal(dosages_of(store), plain_unpack(bed, len(fam)))
    assert store.samples.tolist() == list(zip(fam[0], fam[1], strict=True))
    assert store.source_traits()["PHENO1"].tolist() == fam[5].tolist()
    columns = store.variants[["chromosome", "id", "position", "alt", "ref"]]
    assert columns.astype(str).to_numpy().tolist() == bim[[0, 1, 3, 4, 5]].to_numpy().tolist()
    assert store.build == "GRCh37"


@pytest.mark.parametrize("source", ["cohort.vcz", "cohort.bed"])
@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parents[1].name}/{path.name}")
def test_a_stored_model_predicts_what_it_did(path, source):
    folder = path.parents[1]
    model = dg.load(path, training=folder / source)
    found = model.apply(cohort_for(model, folder, folder / source)[:30]).values
    assert np.ptp(expected(path), axis=0).max() > 0.05
    np.testing.assert_allclose(found, expected(path), atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_predict_finds_a_kernel_models_genotypes_where_it_left_them(folder, tmp_path):
    model, store = folder / "models/knn_square", folder / "cohort.vcz"
    fsspec.filesystem("memory").put(f"{store}/", "/stored/cohort.vcz", recursive=True)
    run("predict", model, store, "--covar", folder / "people.tsv", "--out", tmp_path / "new")
    found = pd.read_csv(tmp_path / "new/predictions.tsv", sep="\t")["predicted"]
    np.testing.assert_allclose(found[:30], expected(model), atol=2e-5, rtol=2e-5)


def test_every_kind_and_todays_formats_are_stored():
    manifests = [json.loads((path / "model.json").read_bytes()) for path in MODELS]
    current = [each for each in manifests if each["format_version"] == saved.FORMAT_VERSION]
    assert {each["kind"] for each in current} >= {"knn", "gennet", "lasso", "fnn", "nn", "covariates"}
    assert {each["summary"]["individual_level"] for each in current if each["kind"] == "knn"} == {False, True}
    attributes = [json.loads((folder / "cohort.vcz/.zattrs").read_bytes()) for folder in FOLDERS]
    assert store_format.FORMAT_VERSION in [each[store_format.VERSION_ATTRIBUTE] for each in attributes]
