import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distgen import Cohort, Runtime, info
from distgen.data.gcta import GctaFile
from distgen.data.genotypes import genotypes_from_array
from distgen.ops.packed import unpack
from tests.data.small_cohorts import NAN, fileset, iids, refusal, table, write

VARIANTS = [
    ("common", "1", 1, [0, 1, 2, 1, -1]),
    ("unplaced", "1", -9, [0, 1, 2, 0, -1]),
    ("on_x", "X", 3, [0, 1, 2, 0, -1]),
    ("uncalled", "2", 4, [-1, -1, -1, -1, -1]),
    ("fixed", "2", 5, [2, 2, -1, 2, -1]),
    ("rare", "2", 6, [0, -1, 0, 1, -1]),
]
CALLS = np.array([calls for *_, calls in VARIANTS])


@pytest.fixture
def genotypes():
    variants = pd.DataFrame([row[:3] for row in VARIANTS], columns=["id", "chromosome", "position"])
    return genotypes_from_array(CALLS, samples=[f"p{i}" for i in range(5)], variants=variants)


def calls(genotypes):
    return unpack(genotypes.read(0, genotypes.n_variants), genotypes.n_samples)


def test_what_cannot_be_used_is_left_out_and_counted(genotypes):
    cohort = Cohort(genotypes, pheno=table(y=[0.5, NAN, 1.5]))
    assert cohort.shape == (4, 2)
    assert_array_equal(calls(cohort.genotypes), CALLS[[0, 5], :4])
    assert_array_equal(calls(cohort.listed_genotypes), CALLS[:, :4])
    assert_allclose(cohort.frequencies, [4 / 8, 1 / 6])
    assert cohort.excluded.to_numpy().tolist() == [["p4", "p4", "never called"]]
    provenance = json.loads(json.dumps(cohort.provenance()))
    assert provenance["samples_left_out"] == {"never called": 1}
    reasons = ["negative position", "on X, Y or MT", "never called", "constant"]
    assert provenance["variants_left_out"] == dict.fromkeys(reasons, 1)
    assert cohort.provenance(listed=True)["variants_left_out"] == {}
    assert "p4" not in str(provenance)


def test_frequencies_come_from_those_kept(genotypes):
    cohort = Cohort(genotypes, remove=pd.Series(["p0", "p3"]))
    assert cohort.genotypes.variants["id"].tolist() == ["common"]
    assert_allclose(cohort.frequencies, [3 / 4])


def test_one_person_can_be_predicted_but_not_fitted(genotypes):
    cohort = Cohort(genotypes, keep=pd.Series(["p2"]))
    assert_array_equal(calls(cohort.listed_genotypes), CALLS[:, [2]])
    assert cohort.provenance()["variants_left_out"]["constant"] == 2
    assert "No usable variant" in refusal(lambda: cohort.genotypes)


@pytest.mark.parametrize(
    "key",
    [[3, 0], np.array([True, False, False, True]), slice(1, None, 2), (np.array([-1, 2, 2]), ...), 2, []],
)
def test_subsets_inherit_variants_and_frequencies(genotypes, key):
    cohort = Cohort(genotypes, pheno=table(y=[0.5, 1.5, 2.5, 3.5]), covar=table(age=[10, 11, 12, 13]))
    assert cohort.genotypes.n_samples == 4
    rows = np.arange(4)[key].reshape(-1)
    subset = pickle.loads(pickle.dumps(cohort[key][:, :]))
    assert subset.shape == (len(rows), 2)
    assert iids(subset) == [f"p{row}" for row in rows]
    assert_array_equal(subset.trait.values, rows + 0.5)
    assert_array_equal(subset.covariates["age"], rows + 10)
    assert_array_equal(subset.frequencies, cohort.frequencies)
    if len(rows):
        assert_array_equal(calls(subset.genotypes), CALLS[[0, 5]][:, rows])


def test_alleles_are_counted_once_and_only_on_need(genotypes, monkeypatch):
    stages, stage = [], Runtime.stage
    monkeypatch.setattr(
        Runtime, "stage", lambda self, name, *rest: stages.append(name) or stage(self, name, *rest)
    )
    cohort = Cohort(genotypes)
    first, second = cohort[:2], cohort[2:]
    assert "counting alleles" not in stages
    assert first.frequencies is second.frequencies
    assert cohort.genotypes.counts.shape == (2, 4)
    assert stages.count("counting alleles") == 1


@pytest.mark.parametrize(
    "text",
    ["rare\ncommon\nother\n", "SNP\nrare\ncommon\n", "common rare\n", "1 common 0 1 A G\n2 rare 0 6 A G\n"],
)
def test_variant_lists(genotypes, tmp_path, text):
    path = write(tmp_path, text)
    assert Cohort(genotypes, extract=path).listed_genotypes.variants["id"].tolist() == ["common", "rare"]
    cohort = Cohort(genotypes, extract=[path, pd.Series(["fixed"])], exclude=pd.Series(["rare"]))
    provenance = cohort.provenance()
    assert provenance["variants_left_out"] == {"not in --extract": 3, "in --exclude": 1, "constant": 1}
    assert [each["matched"] for each in provenance["inputs"]] == [2, 1, 1]


def test_variant_lists_that_match_nothing(genotypes, tmp_path):
    assert "'rs1'" in refusal(Cohort, genotypes, extract=write(tmp_path, "rs1\n"))
    assert Cohort(genotypes, exclude=write(tmp_path, "")).provenance()["inputs"][0]["matched"] == 0


def test_info(genotypes, tmp_path):
    described = json.loads(json.dumps(info(genotypes, exclude=pd.Series(["unplaced"]))))
    assert (described["samples"], described["variants"], described["usable_variants"]) == (4, 5, 2)
    assert described["chromosomes"] == {"1": 1, "X": 1, "2": 3}
    assert described["missing_rate"] == 6 / 20
    assert {row["to"]: row["variants"] for row in described["maf_spectrum"] if row["variants"]} == {
        0.2: 1,
        0.4: 1,
        0.5: 1,
    }
    traits = info(fileset(tmp_path, a=[1, 2, 2, 0], b=[-9] * 4), remove=pd.Series(["p1"]))["traits"]
    assert traits[0] == {"name": "PHENO1", "kind": "binary", "n": 2, "cases": 1}
    assert traits[1]["kind"] is None


@pytest.fixture
def grm(tmp_path):
    write(tmp_path, "".join(f"p{i}\tp{i}\n" for i in range(4)), "k.grm.id")
    np.arange(10, dtype="<f4").tofile(tmp_path / "k.grm.bin")
    return tmp_path / "k"


def test_gcta_file(grm, monkeypatch):
    monkeypatch.chdir(grm.parent)
    assert {GctaFile(f"k{suffix}").prefix for suffix in ("", ".grm.bin", ".grm.N.bin", ".grm.id")} == {
        str(grm)
    }
    with ThreadPoolExecutor(2) as pool:
        parts = pool.map(GctaFile(grm).read_rows, [0, 1, 3, 2], [1, 3, 4, 2])
    assert [part.tolist() for part in parts] == [[0], [1, 2, 3, 4, 5], [6, 7, 8, 9], []]
    write(grm.parent, "#IID\na\nb\nc\nNA\n", "k.grm.id")
    assert GctaFile(grm).samples.tolist() == [("0", "a"), ("0", "b"), ("0", "c"), ("0", "NA")]


def test_faulty_gcta_files(grm):
    write(grm.parent, bytes(36), "k.grm.bin")
    assert "has 36 bytes, and the 4 people of its .grm.id need 40" in refusal(GctaFile, grm)
    write(grm.parent, "a a\na a\n", "k.grm.id")
    assert "twice" in refusal(GctaFile, grm)
    assert "other.grm.id does not exist" in refusal(GctaFile, grm.parent / "other")


def test_cohort_of_a_relationship_matrix(grm):
    cohort = Cohort(grm=grm, pheno=table(y=[0.5, 1.5, 2.5, 3.5]), remove=pd.Series(["p1"]))
    assert (cohort.shape, cohort.genotypes, cohort.listed_genotypes) == ((3, 0), None, None)
    assert cohort[::-1].grm_rows.tolist() == [3, 2, 0]
    assert_array_equal(cohort.trait.values, [0.5, 2.5, 3.5])
    assert "--pheno" in refusal(Cohort(grm=grm).require_trait)
    assert "--extract" in refusal(Cohort, grm=grm, extract=pd.Series(["v1"]))
    assert "either" in refusal(Cohort, features=table(x=[1, 2, 3, 4]), grm=grm)
    assert "either" in refusal(Cohort)
