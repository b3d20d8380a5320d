import numpy as np
import pytest
from numpy.testing import assert_array_equal

from distgen import Cohort, write_split
from distgen.data.splits import stratified_groups
from tests.data.small_cohorts import NAN, iids, people, refusal, table, write


def cohort_of(values, **options):
    return Cohort(people(len(values)), pheno=table(y=values), **options)


@pytest.mark.parametrize("seed", range(10))
def test_groups_divide_each_class_evenly(seed):
    random = np.random.default_rng(seed)
    values, n_groups = random.choice(4, 103, p=[0.1, 0.6, 0.05, 0.25]), random.integers(1, 12)
    groups = stratified_groups(values, n_groups, categorical=True, seed=seed)
    for members in (groups, *(groups[values == level] for level in range(4))):
        assert np.ptp(np.bincount(members, minlength=n_groups)) <= 1


def test_groups_share_every_quantile():
    values = np.random.default_rng(0).exponential(size=203)
    groups = stratified_groups(values, 5, categorical=False, seed=1)
    runs = groups[np.argsort(values)][:200].reshape(40, 5)
    assert_array_equal(np.sort(runs), np.tile(np.arange(5), (40, 1)))
    assert set(runs[:, 0]) == set(range(5))
    assert "204 groups" in refusal(stratified_groups, values, 204, categorical=False, seed=1)


def test_split_is_stratified_seeded_and_in_file_order():
    status = np.r_[np.ones(20), np.zeros(180), np.full(5, NAN)]
    cohort = cohort_of(np.r_[status, 1], covar=table(age=[*range(205), NAN]))
    parts = cohort.split(test=0.2, validation=0.1, seed=3)
    assert [(len(part), part.trait.values.sum()) for part in parts] == [(140, 14), (20, 2), (40, 4)]
    rows = [[int(iid[1:]) for iid in iids(part)] for part in parts]
    assert all(each == sorted(each) for each in rows)
    assert_array_equal(np.sort(np.concatenate(rows)), range(200))
    assert iids(cohort.split(seed=3)[1]) == iids(cohort.split(seed=3)[1]) != iids(cohort.split(seed=4)[1])


def test_everyone_has_the_same_chance_of_being_held_out():
    cohort = cohort_of(np.arange(20.0))
    held = np.array([cohort.assign(test=0.25, seed=seed) == "test" for seed in range(400)])
    assert np.abs(held.cumsum(axis=1) - np.arange(1, 21) / 4).max() < 2
    assert np.abs(held.mean(axis=0) - 0.25).max() < 0.08


def test_without_a_trait_everyone_is_split():
    assert [len(part) for part in Cohort(people(10)).split(test=0.3)] == [7, 3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"test": 20}, "--test cannot be 20"),
        ({"test": -0.1}, "--test cannot be"),
        ({"test": NAN}, "--test cannot be"),
        ({"test": 0.5, "validation": 0.5}, "none of the 20"),
        ({"test": 0.01}, "is nobody"),
        ({"test": 0}, "empty"),
        ({"seed": -1}, "--seed"),
    ],
)
def test_bad_splits(options, expected):
    assert expected in refusal(cohort_of(np.arange(20.0)).split, **options)


def test_one_class_in_a_part():
    assert "are of one class" in refusal(cohort_of([1] + [0] * 19).split)


@pytest.mark.parametrize("sets", ["train Validation TEST NA train", "1 2 3 . 1.0"])
def test_split_file(tmp_path, sets):
    path = write(
        tmp_path, "IID age Set\n" + "".join(f"p{i} 40 {name}\n" for i, name in enumerate(sets.split()))
    )
    cohort = cohort_of([0.5, 1.5, 2.5, 3.5, NAN, 4.5])
    assert cohort.assign(split=path).tolist() == ["train", "validation", "test", "", "", ""]
    assert cohort[::-1].assign(split=path).tolist() == ["", "", "", "test", "validation", "train"]
    assert [each["role"] for each in cohort.provenance()["inputs"]] == ["pheno", "split"]
    assert "Leave out --test" in refusal(cohort.assign, split=path, test=0.2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("IID set\np0 train\np1 0\n", "line 3, has the set '0'"),
        ("IID set\np0 train\np0 test\n", "a second time"),
        ("IID set\np0 test\np1 test\n", "train set has nobody"),
        ("IID set\np0 train\np2 test\n", "test set has nobody"),
        ("IID a b\np0 1 2\n", "column named set"),
    ],
)
def test_bad_split_files(tmp_path, text, expected):
    assert expected in refusal(cohort_of([0.5, 1.5, NAN]).assign, split=write(tmp_path, text))


def test_written_split_gives_the_same_sets(tmp_path):
    cohort, out = cohort_of([NAN, *np.arange(50.0)]), tmp_path / "split.tsv"
    counts = write_split(cohort, out, test=0.2, validation=0.1, seed=7)
    assert counts == {"train": 35, "validation": 5, "test": 10, "unassigned": 1}
    assert "--overwrite" in refusal(write_split, cohort, out)
    assert_array_equal(cohort.assign(split=out), cohort.assign(test=0.2, validation=0.1, seed=7))
