import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from distgen import Cohort, write_split
from tests.data.small_cohorts import NAN, iids, people, refusal, write

NUMBERED = [str(number) for number in range(1, 9)]


def trait(tmp_path, ids, text, **options):
    return Cohort(people(ids), pheno=write(tmp_path, text), **options).trait.values


def test_rows_in_another_order_with_extra_and_absent_people(tmp_path):
    cohort = Cohort(people(["a", "b", "c"]), pheno=write(tmp_path, "IID y\nc 3.5\nx 9\ny 8\na 1.5\n"))
    assert_array_equal(cohort.trait.values, [1.5, NAN, 3.5])
    (record,) = cohort.provenance()["inputs"]
    assert (record["role"], record["rows"], record["matched"]) == ("pheno", 4, 2)
    assert cohort.incomplete.to_numpy().tolist() == [["b", "b", "no trait value"]]


@pytest.mark.parametrize("seed", range(10))
def test_join_agrees_with_a_dictionary(tmp_path, seed):
    random = np.random.default_rng(seed)
    everyone = [f"F{family} {member}" for family in range(12) for member in range(1, 5)]
    genotyped, listed = (random.permutation(everyone)[:30].tolist() for _ in range(2))
    values = dict(zip(listed, random.normal(size=30).tolist(), strict=True))
    text = "".join(f"{ids} {value}\n" for ids, value in values.items())
    assert_array_equal(trait(tmp_path, genotyped, text), [values.get(ids, NAN) for ids in genotyped])


def test_ids_are_text_and_are_written_back_unchanged(tmp_path):
    ids = ["007", "7", "1e3", "NA", "1000"]
    cohort = Cohort(people(ids), pheno=write(tmp_path, "IID,y\nNA,4\n1000,5\n1e3,3\n7,2\n007,1\n"))
    assert_array_equal(cohort.trait.values, [1, 2, 3, 4, 5])
    write_split(cohort, tmp_path / "split.tsv")
    lines = (tmp_path / "split.tsv").read_text().splitlines()[1:]
    assert [line.split("\t")[:2] for line in lines] == [[each, each] for each in ids]
    assert iids(Cohort(people(ids), remove=write(tmp_path, "7\nNA\n"))) == ["007", "1e3", "1000"]


def test_one_iid_in_two_families(tmp_path):
    ids = ["A 1", "B 1", "B 2"]
    assert_array_equal(trait(tmp_path, ids, "B 1 5\nA 1 6\nC 2 7\n"), [6, 5, NAN])
    message = refusal(trait, tmp_path, ids, "IID y\n2 5\n1 6\n")
    assert "line 3, is ambiguous" in message
    assert "ambiguous" in refusal(Cohort, people(ids), remove=write(tmp_path, "1\n"))
    assert iids(Cohort(people(ids), remove=write(tmp_path, "B 1\nC 2\n"))) == ["1", "2"]


@pytest.mark.parametrize(
    "header", ["FID IID y", "#FID IID y", "fid iid y", "family_id sample_id y", "family mouse y", ""]
)
def test_headers_over_two_id_columns(tmp_path, header):
    assert_array_equal(trait(tmp_path, ["F a", "G b"], f"{header}\nG b 5\nF a 6\n"), [6, 5])


@pytest.mark.parametrize("header", ["#IID y", "IID y", "eid y", "f.eid y", "Sample_ID y", "mouse y", ""])
def test_headers_over_one_id_column(tmp_path, header):
    assert_array_equal(trait(tmp_path, ["F a", "G b"], f"{header}\nb 5\na 6\n"), [6, 5])


def test_ids_and_values_that_look_like_a_header(tmp_path):
    assert_array_equal(trait(tmp_path, ["ID1", "ID2"], "ID2 5\nID1 6\n"), [6, 5])
    cohort = Cohort(people(["a", "b"]), covar=write(tmp_path, "IID state\na OR\nb ID\n"))
    assert cohort.covariates["state"].tolist() == ["OR", "ID"]


def test_named_id_columns_can_be_anywhere(tmp_path):
    assert_array_equal(trait(tmp_path, ["F a", "G a"], "y IID FID\n5 a G\n6 a F\n"), [6, 5])
    assert "could be the ID" in refusal(trait, tmp_path, ["a"], "eid sample_id y\na b 1\n")


@pytest.mark.parametrize("ours", ["0 {}", "{0} {0}", "F{0} {0}"])
@pytest.mark.parametrize("theirs", ["0 {}", "{0} {0}", "F{0} {0}", "{}"])
@pytest.mark.parametrize("has_header", [False, True])
def test_a_filler_fid_on_either_side(tmp_path, ours, theirs, has_header):
    ids = [ours.format(each) for each in NUMBERED]
    header = ("FID IID" if " " in theirs else "IID") * has_header
    rows = "".join(f"{theirs.format(each)} {each}.5\n" for each in NUMBERED[::-1])
    assert_array_equal(trait(tmp_path, ids, f"{header}{' y' * has_header}\n{rows}"), np.arange(1.5, 9))
    withdrawn = write(tmp_path, f"{header}\n{theirs.format(3)}\n{theirs.format(99)}\n")
    assert iids(Cohort(people(ids), remove=withdrawn)) == [each for each in NUMBERED if each != "3"]


def test_headerless_numbers_that_are_also_ids(tmp_path):
    status = [1, 2, 2, 1, 1, 2, 1, 2]
    rows = [f"{each} {value}" for each, value in zip(NUMBERED, status, strict=True)]
    assert_array_equal(trait(tmp_path, NUMBERED, "\n".join(rows)), np.array(status) - 1)
    cohort = Cohort(people(NUMBERED), covar=write(tmp_path, "".join(f"{row} 0.5\n" for row in rows)))
    assert cohort.covariates.to_dict("list") == {"COVAR1": status, "COVAR2": [0.5] * 8}
    # GCTA's example: the FID of one person is the IID of another.
    ids = [f"{family} {family}1" for family in range(1, 30)]
    assert_array_equal(
        trait(tmp_path, ids, "".join(f"{each} {i}\n" for i, each in enumerate(ids))), range(29)
    )


def test_headerless_ids_that_read_both_ways_are_refused(tmp_path):
    text = "".join(f"{each} {9 - int(each)} 0.{each}\n" for each in NUMBERED)
    assert "first column or the first two" in refusal(trait, tmp_path, NUMBERED, text, trait=1)


def test_numeric_ids_in_a_frame():
    frame = pd.DataFrame({"eid": [12345678901.0, 7.0], "y": [0.5, 1.5]})
    for source in (frame, frame.set_index("eid")["y"], frame.set_axis([0, 1], axis=1)):
        assert_array_equal(Cohort(people(["7", "12345678901"]), pheno=source).trait.values, [1.5, 0.5])


def test_a_person_twice(tmp_path):
    message = refusal(trait, tmp_path, ["a", "b"], "IID y\na 1\nb 2\n\na 3\n")
    assert "line 5, has 'a' a second time, after line 2" in message


def test_a_row_without_an_id(tmp_path):
    assert "line 3, has no ID" in refusal(trait, tmp_path, ["a", "b"], "IID,y\na,1\n,2\n")


@pytest.mark.parametrize("option", ["pheno", "covar", "keep"])
def test_no_id_in_common(tmp_path, option):
    message = refusal(Cohort, people(["F a", "F b"]), **{option: write(tmp_path, "IID y\nx1 1\nx2 2\n")})
    assert "no ID in common" in message
    assert "'x1', 'x2'" in message
    assert "'F a', 'F b'" in message


def test_several_lists_are_each_reported(tmp_path):
    lists = ["a\nb\nb\n", "FID IID\nb b\nc c\n", "nobody\n", ""]
    remove = [write(tmp_path, text, f"{i}.txt") for i, text in enumerate(lists)]
    keep = [pd.Series(["a", "d"]), people(["e"]).samples]
    cohort = Cohort(people(list("abcdef")), remove=remove, keep=keep)
    assert iids(cohort) == ["d", "e"]
    provenance = cohort.provenance()
    assert [(each["role"], each["rows"], each["matched"]) for each in provenance["inputs"]] == [
        *[("remove", 3, 2), ("remove", 2, 2), ("remove", 1, 0), ("remove", 0, 0)],
        *[("keep", 2, 2), ("keep", 1, 1)],
    ]
    assert provenance["samples_left_out"] == {"in --remove": 3, "not in --keep": 1}
    assert cohort.excluded["IID"].tolist() == list("abcf")
    assert cohort.excluded["reason"].tolist() == ["in --remove"] * 3 + ["not in --keep"]


@pytest.mark.parametrize("text", ["2 2 1 3 1 -9\n", "eid,date\n2,2024-01-31\n", "2,\n", "withdrawn\n2\n"])
def test_lists_with_more_than_ids(tmp_path, text):
    assert iids(Cohort(people(["1", "2", "3"]), remove=write(tmp_path, text))) == ["1", "3"]


def test_negative_ids_join_nothing(tmp_path):
    pheno = write(tmp_path, "eid y\n-1 5\n-1 6\n10 7\n11 8\n")
    cohort = Cohort(people(["10", "-1", "11", "-2"]), pheno=pheno, remove=write(tmp_path, "-2\n", "gone"))
    assert iids(cohort) == ["10", "11"]
    assert [each["matched"] for each in cohort.provenance()["inputs"]] == [2, 0]
    assert cohort.provenance()["samples_left_out"] == {"withdrawn (negative ID)": 2}


@pytest.mark.parametrize(
    ("person", "text"),
    [
        ("007", "7\n"),
        ("100000", "1e+05\n"),
        ("100001", "100001.0\n"),
        ("123456789012", "1.23457E+11\n"),
        ("AB12", "ab12\n"),
        ("12_12", "12\n"),
        ("0_12", "12\n"),
        ("12", "'12\n"),
        ("F 12", "G 12\n"),
        ("F 12", "12 F\n"),
        ("12", "12,2024-01-31\n13,2024-02-29\n"),
        ("12", "10,11,12\n"),
        ("12", "10 11 12 13\n"),
        ("12", "9\n10\n11,12\n"),
        ("12", "9\n10\n11 12\n"),
        ("12", "id,array_name\nX1,12\n"),
        ("12", 'eid,why\n11,"moved\n12,asked\n'),
    ],
)
def test_a_withdrawn_person_never_stays_unnoticed(tmp_path, person, text):
    assert "table.txt" in refusal(Cohort, people([person, "H other"]), remove=write(tmp_path, text))


def test_ids_that_lost_their_zeros_are_refused(tmp_path):
    assert "line 2, has '99'" in refusal(trait, tmp_path, ["099", "100"], "IID y\n99 1.5\n100 2.5\n")
    assert "leading zeros" in refusal(trait, tmp_path, ["01 a", "10 b"], "1 a 1.5\n10 b 2.5\n")


def test_removing_everyone(tmp_path):
    assert "in --remove: 2" in refusal(Cohort, people(["a", "b"]), remove=write(tmp_path, "a\nb\n"))
