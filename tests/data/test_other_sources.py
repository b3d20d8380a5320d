"""GenNet's folders, and real-valued features."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from distgen import Cohort, DistgenError, read_topology
from distgen.data import gennet_folder
from distgen.data.genotypes import open_genotypes
from tests.data.annotations import write
from tests.data.filesets import dosages_of
from tests.studies import run

RANDOM = np.random.default_rng(0)
CALLS = RANDOM.choice([0, 1, 2, 9], (70, 6), p=[0.4, 0.3, 0.25, 0.05])
SUBJECTS = pd.DataFrame(
    {
        "patient_id": [f"p{i}" for i in range(61)],
        "labels": RANDOM.normal(size=61),
        "genotype_row": RANDOM.permutation(70)[:61],
        "set": np.arange(61) % 3 + 1,
        "cov_age": RANDOM.normal(size=61),
    }
)
IN_ORDER = SUBJECTS.sort_values("genotype_row")
TOPOLOGY = "chr,layer0_node,layer0_name,layer1_node,layer1_name\n1,4,chr1:50,0,A\n2,1,chr2:9,1,B\n"


def folder(path, matrix=CALLS, subjects=SUBJECTS):
    with h5py.File(path / "genotype.h5", "w") as file:
        file.create_dataset("data", data=matrix, compression="gzip", shuffle=True)
    subjects.to_csv(path / "subjects.csv")
    write(path, "topology.csv", TOPOLOGY)
    return path


@pytest.mark.parametrize("ids", [SUBJECTS["patient_id"], "7"])
def test_a_gennet_folder(tmp_path, monkeypatch, ids):
    monkeypatch.setattr(gennet_folder, "_SLAB_CELLS", 50)
    cohort = Cohort(folder(tmp_path, subjects=SUBJECTS.assign(patient_id=ids)))
    expected = np.where(CALLS == 9, -1, CALLS)[IN_ORDER["genotype_row"]].T
    assert np.array_equal(dosages_of(pickle.loads(pickle.dumps(cohort.genotypes))), expected)
    assert cohort.trait.values == pytest.approx(IN_ORDER["labels"])
    assert cohort.covariates["cov_age"].tolist() == pytest.approx(IN_ORDER["cov_age"].tolist())
    found = gennet_folder.defaults([tmp_path])
    assert cohort.assign(split=found.split).tolist() == [
        ("train", "validation", "test")[i - 1] for i in IN_ORDER["set"]
    ]
    assert cohort.locate(read_topology(found.topology)).tolist() == [1, 4]
    assert cohort.genotypes.variants["position"].tolist() == [0, 9, 0, 0, 50, 0]
    assert bool(cohort.notes) == isinstance(ids, str)


def test_masks_and_real_values_in_a_folder(tmp_path):
    (folder(tmp_path, CALLS + 0.5) / "topology.csv").unlink()
    assert gennet_folder.defaults(tmp_path).topology is None
    scipy.sparse.save_npz(tmp_path / "mask", scipy.sparse.coo_matrix(np.eye(6, 2, -3)))
    cohort = Cohort(tmp_path)
    assert np.array_equal(cohort.features.values, CALLS[IN_ORDER["genotype_row"]] + 0.5)
    assert cohort.locate(read_topology(gennet_folder.defaults(tmp_path).topology)).tolist() == [3, 4]
    assert gennet_folder.defaults(tmp_path / "other") is None


def test_knn_and_predict_on_folders(tmp_path):
    (new := tmp_path / "new").mkdir()
    run("knn", folder(tmp_path), "--degree", 1, "--out", tmp_path / "run")
    run(
        "predict",
        tmp_path / "run",
        folder(new, subjects=SUBJECTS.drop(columns=["labels", "set"])),
        "--out",
        new / "run",
    )
    fitted, again = (
        pd.read_csv(path / "run/predictions.tsv", sep="\t")["predicted"] for path in (tmp_path, new)
    )
    assert fitted.std() > 0
    assert again.tolist() == pytest.approx(fitted.tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subjects": SUBJECTS.assign(genotype_row=70)}, "line 2, column 'genotype_row'.*rows 0 to 69"),
        ({"subjects": SUBJECTS.assign(genotype_row=3)}, "line 3, column 'genotype_row'.*as an earlier line"),
        ({"matrix": CALLS[:, :3]}, r"topology\.csv must give.*from 0 to 2"),
        ({"matrix": CALLS[0]}, "no matrix `data`"),
    ],
)
def test_faulty_folders(tmp_path, change, message):
    with pytest.raises(DistgenError, match=message):
        _ = Cohort(folder(tmp_path, **change)).shape


def test_a_cut_off_h5(tmp_path):
    file = folder(tmp_path) / "genotype.h5"
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(DistgenError, match="whole HDF5 file"):
        open_genotypes(tmp_path)


@pytest.mark.parametrize("name", ["named.tsv", "unnamed.csv", "arrays.npz"])
def test_features_follow_their_people(tmp_path, name):
    values = [[0.5, -9], [np.nan, -8.5], [2, 1]]
    write(tmp_path, "named.tsv", "A\tIID\tB\n0.5\t007\t-9\nNA\t7\t-8.5\n2\tx\t1\n")
    write(tmp_path, "unnamed.csv", ",A,B\n007,0.5,-9\n7,,-8.5\nx,2,1\n")
    np.savez(tmp_path / "arrays.npz", values=values, samples=["007", "7", "x"], names=["A", "B"])
    pheno = pd.DataFrame({"IID": ["x", "7", "007"], "y": [3.5, 2.5, 1.5]})
    cohort = Cohort(features=tmp_path / name, pheno=pheno, remove=pd.DataFrame({"IID": ["x"]}))[::-1]
    assert (cohort.shape, list(cohort.features.names), cohort.trait.values.tolist()) == (
        (2, 2),
        ["A", "B"],
        [2.5, 1.5],
    )
    assert cohort.features.values.dtype == np.float32
    assert np.array_equal(cohort.features.values, values[1::-1], equal_nan=True)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.txt", "p1 0.5 2\np2 1 3\n", "no table of features"),
        ("f.txt", "IID A A\np1 0.5 2\n", "named 'A' twice"),
        ("f.txt", "IID A\np1 0.5\np1 2\n", "lines 2 and 3"),
        ("f.txt", "IID A\np1 0.5\np2 low\np3 1\n", "line 3, column 'A'"),
        ("f.npz", "text", "needs the arrays"),
    ],
)
def test_faulty_features(tmp_path, name, text, message):
    with pytest.raises(DistgenError, match=f"{name}.*{message}"):
        Cohort(features=write(tmp_path, name, text))
