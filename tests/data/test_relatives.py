import numpy as np
import pandas as pd
import pytest

from distgen import Cohort, DistgenError, Runtime
from distgen.data import relatives
from distgen.data.genotypes import genotypes_from_array
from distgen.data.relatives import related_pairs
from tests.data.annotations import write
from tests.data.filesets import write_fileset
from tests.studies import run


def people(n_variants=9000, n_samples=301):
    """Two distant populations. 0 and 1 are twins, 2 is a child of 3 and 4, and the last a grandchild of those."""
    random = np.random.default_rng(0)
    frequencies = random.uniform(0.1, 0.9, (n_variants, 1)) + [-0.1, 0.1] * random.choice(
        [-1, 1], (n_variants, 1)
    )
    calls = random.binomial(2, frequencies[:, (np.arange(n_samples) // 100) % 2])
    calls[:, 1] = calls[:, 0]
    calls[:, 2] = random.binomial(1, calls[:, 3:5] / 2).sum(axis=1)
    calls[:, -1] = random.binomial(1, calls[:, [2, -1]] / 2).sum(axis=1)
    return np.where(random.random(calls.shape) < 0.03, -1, calls)


CALLS = people()
RELATED = [0, 1, 2, 3, 4, 300]


def king(calls):
    called, het, counts = 1.0 * (calls >= 0), 1.0 * (calls == 1), np.maximum(calls, 0.0)
    squares, hets = (counts**2).T @ called, het.T @ called
    return 0.5 - (squares + squares.T - 2 * counts.T @ counts) / (4 * np.minimum(hets, hets.T))


@pytest.mark.parametrize(("threshold", "memory"), [(0.0625, None), (0.001, None), (0.001, "1MB")])
def test_kinship_equals_its_definition(threshold, memory):
    with Runtime(memory=memory):
        found = related_pairs(genotypes_from_array(CALLS), threshold)
    expected = np.triu(king(CALLS), 1)
    assert found[["first", "second"]].to_numpy().tolist() == np.argwhere(expected > threshold).tolist()
    assert found["kinship"].to_numpy() == pytest.approx(expected[expected > threshold], abs=1e-12)


def test_among_many_variants_the_common_ones_are_used(monkeypatch):
    monkeypatch.setattr(relatives, "MOST_VARIANTS", 4000)
    singletons = np.eye(301, dtype=int)[np.arange(20_000) % 301]
    found = related_pairs(genotypes_from_array(np.vstack([singletons, CALLS])))
    assert np.unique(found[["first", "second"]]).tolist() == RELATED


def cohort():
    pheno = pd.DataFrame({"IID": [f"s{i + 1}" for i in range(301)], "y": np.arange(301) % 4 // 3})
    return Cohort(genotypes_from_array(CALLS), pheno=pheno)


def test_relatives_train():
    everyone = cohort()
    sets = everyone.assign(test=0.58, validation=0.4, relatives=True)
    assert np.flatnonzero(sets == "train").tolist() == RELATED
    given = everyone.samples.to_frame(index=False).assign(set=["test"] * 200 + ["train"] * 101)
    assert (everyone.assign(split=given, relatives="compute")[:6] == ["train"] * 5 + ["test"]).all()
    assert everyone.provenance()["notes"] == [
        "6 people have a relative among the others, and are not held out.",
        "The given split held out 5 of them, who were moved to training.",
    ]
    everyone.assign(test=0.2)
    assert "notes" not in everyone.provenance()
    with pytest.raises(DistgenError, match="Only 295 of the 301 people have no relative"):
        everyone.split(test=0.99, relatives=True)


@pytest.mark.parametrize(
    "text",
    [
        "#FID1\tIID1\tFID2\tIID2\tNSNP\tKINSHIP\ns9\ts9\ts8\ts8\t9\t0.25\ns6\ts6\ts7\ts7\t9\t0.0625\ns6\ts6\ts1\ts1\t9\t-inf\n",
        "FID ID1 ID2 N_SNP Kinship\n0 s9 s8 9 0.25\n0 s6 s7 9 -0.01\n",
        "ID1 ID2 HetHet IBS0 Kinship\ns8 s9 0.1 0.1 0.07\ns6 -3 0.1 0.1 0.3\ns7 stranger 0.1 0.1 0.3\n",
        " FID1 IID1 FID2 IID2 PI_HAT\n s8 s8 s9 s9 0.13\n s6 s6 s7 s7 0.12\n",
    ],
)
def test_tables_of_kinship(tmp_path, text):
    sets = cohort().assign(test=299 / 301, relatives=write(tmp_path, "king.kin0", text))
    assert np.flatnonzero(sets == "train").tolist() == [7, 8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s1 s2 0.3\n", "no table of relatives"),
        ("ID1 ID2 Kinship\na b 0.3\n", "no ID in common"),
        ("ID1 ID2 Kinship\ns1 s2 25\n", "above 1"),
    ],
)
def test_faulty_tables_of_kinship(tmp_path, text, message):
    with pytest.raises(DistgenError, match=f"king.kin0.*{message}"):
        cohort().assign(test=0.2, relatives=write(tmp_path, "king.kin0", text))


def test_balance():
    parts = cohort().split(test=0.2, validation=0.2, balance=True)
    assert [np.bincount(part.trait.values.astype(int)).tolist() for part in parts] == [
        [45, 45],
        [15, 15],
        [15, 15],
    ]


def test_the_commands(tmp_path):
    prefix = write_fileset(tmp_path / "c", CALLS)
    run("split", prefix, "--test", 0.9, "--relatives", "compute", "--out", tmp_path / "split.tsv")
    run("knn", prefix, "--degree", 1, "--test", 0.9, "--relatives", "compute", "--out", tmp_path / "run")
    for table in (tmp_path / "split.tsv", tmp_path / "run/predictions.tsv"):
        sets = pd.read_csv(table, sep="\t")["set"]
        assert (set(sets[RELATED]), (sets == "test").sum()) == ({"train"}, 271)
