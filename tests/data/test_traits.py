import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from distgen import Cohort
from tests.data.small_cohorts import NAN, fileset, people, refusal, table, write, write_column


@pytest.fixture
def read(tmp_path):
    def read(cells, **options):
        cells = cells.split() if isinstance(cells, str) else cells
        return Cohort(people(len(cells)), pheno=write_column(tmp_path, cells), **options).require_trait()

    return read


@pytest.mark.parametrize("mark", ["NA", "nan", "NaN", ".", "", "-9", "-9.0", "#N/A"])
def test_missing_marks(read, mark):
    assert_array_equal(read(["+1.5", mark, "-.25", "2E0"]).values, [1.5, NAN, -0.25, 2])
    assert_array_equal(read(["case", mark, "control"]).values, [1, NAN, 0])


@pytest.mark.parametrize("cells", ["-9 -8.5 2 4", "-9 -30 -20 -25", "-9 -4 20 35"])
def test_minus_nine_among_real_values(read, cells):
    message = refusal(read, cells)
    assert "line 2, column 'y', holds -9" in message
    assert "--na -9" in message
    assert "--na NA" in message
    assert_array_equal(read(cells, na=-9).values[0], NAN)
    assert read(cells, na="NA").values[0] == -9


def test_declared_missing_values(read):
    assert_array_equal(
        read("-1 -3.0 -9 4 unknown 7", na=["-1,-3", "unknown"]).values, [NAN] * 3 + [4, NAN, 7]
    )
    assert_array_equal(read("4 5 6", na="y=5").values, [4, NAN, 6])
    assert "'z'" in refusal(read, "4 5 6", na="z=5")
    assert "--na -999" in refusal(read, "-0.5 -999 1.5")
    assert_array_equal(read("-0.5 -999 1.5", na=-999).values, [-0.5, NAN, 1.5])


@pytest.mark.parametrize(
    ("control", "case"),
    [("0", "1"), ("1", "2"), ("control", "case"), ("No", "Yes"), ("FALSE", "TRUE"), ("Control", "T2D")],
)
def test_binary_codings(read, control, case):
    trait = read([case, control, "NA", case])
    assert (trait.kind, trait.levels) == ("binary", (control, case))
    assert_array_equal(trait.values, [1, 0, NAN, 1])
    assert_array_equal(read([case, control, "NA", case], case=control).values, [0, 1, NAN, 0])


def test_binary_columns_of_a_frame():
    for column in ([True, False, True], [2.0, 1.0, 2.0], pd.Categorical(["yes", "no", "yes"])):
        assert_array_equal(Cohort(people(3), pheno=table(y=column)).trait.values, [1, 0, 1])


def test_the_case_is_never_guessed(read):
    assert "--case" in refusal(read, "red blue red")
    assert read("red blue red", case="RED").levels == ("blue", "red")
    assert "not 'green'" in refusal(read, "red blue red", case="green")
    assert "more than two" in refusal(read, "case control unknown", case="case")
    assert read("3 5 3").kind == "quantitative"
    assert read("3 5 3", case=3.0).levels == ("5", "3")


def test_zero_one_two(read, tmp_path):
    message = refusal(read, "0 1 2 2")
    assert "--case 2" in message
    assert "--quantitative" in message
    assert_array_equal(read("0 1 2 2", case=2).values, [NAN, 0, 1, 1])
    assert_array_equal(read("0 1 2 2", na=0).values, [NAN, 0, 1, 1])
    assert_array_equal(read("0 1 2 2", na="y=2").values, [0, 1, NAN, NAN])
    assert_array_equal(read("0 1 2 2", quantitative=True).values, [0, 1, 2, 2])
    assert read("0 1 2 2", categorical="y").kind == "multiclass"
    assert "--na y=0" in refusal(read, "0 1 2 2", case=1)
    in_fam = Cohort(fileset(tmp_path, y=[0, 1, 2, -9])).trait
    assert in_fam.levels == ("1", "2")
    assert_array_equal(in_fam.values, [NAN, 0, 1, NAN])


def test_coding_does_not_change_with_who_is_kept(read, tmp_path):
    keep = pd.Series(["p0", "p1"])
    assert "ambiguous" in refusal(read, "0 1 2 2", keep=keep)
    assert_array_equal(Cohort(fileset(tmp_path, y=[0, 1, 2]), keep=keep).trait.values, [NAN, 0])


def test_codes_in_a_binary_trait(read):
    assert "--na -3,-1" in refusal(read, "0 1 0 0 1 -1 0 -3")
    assert read("0 1 0 0 1 -1 0 -3", na="-3,-1").kind == "binary"
    assert read("0 1 0 0 1 2 3 7").kind == "quantitative"


def test_multiclass(read):
    trait = read("b a NA c b")
    assert (trait.kind, trait.levels) == ("multiclass", ("a", "b", "c"))
    assert_array_equal(trait.values, [1, 0, NAN, 2, 1])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1.5 2 refused 3", "line 4, column 'y', holds 'refused', which is not a number"),
        ("1.5 2 <0.1 3", "line 4, column 'y', holds '<0.1'"),
        ("1.5 inf 3", "line 3, column 'y', holds inf"),
        ("case control case 1", "line 5, column 'y', holds '1', a number among words"),
        ("12% 15% 12%", "not a plain number"),
        ("Case case control", "letter case"),
        ("case control case.", "typing"),
        ("a b c d e f g", "nearly everyone"),
        ("2.5 2.5 NA", "is constant"),
        ("case case", "is constant"),
        ("NA -9", "only missing"),
    ],
)
def test_columns_that_are_no_trait(read, cells, expected):
    assert expected in refusal(read, cells)


def test_a_trait_that_is_constant_among_those_kept(read):
    assert "is constant among the 2" in refusal(read, "3.5 3.5 4", remove=pd.Series(["p2"]))
    assert "one class" in refusal(read, "0 0 1", remove=pd.Series(["p2"]))
    assert "None of the 1" in refusal(read, "0 1 NA", keep=pd.Series(["p2"]))


def test_choosing_among_several_traits(tmp_path):
    path = write(tmp_path, "FID IID bmi 1 height\np0 p0 20 5 170\np1 p1 25 6 180\n")
    assert "3 traits: 'bmi', '1', 'height'" in refusal(Cohort, people(2), pheno=path)
    for trait, first in (("bmi", 20), (1, 5), ("3", 170)):
        assert Cohort(people(2), pheno=path, trait=trait).trait.values[0] == first
    assert "closest name is 'bmi'" in refusal(Cohort, people(2), pheno=path, trait="BMI")
    assert "no trait '4'" in refusal(Cohort, people(2), pheno=path, trait=4)


def test_traits_of_the_fam(tmp_path):
    prefix = fileset(tmp_path, first=["0.5", "NA", "0"], second=[0, 1, 1])
    assert_array_equal(Cohort(prefix).trait.values, [0.5, NAN, 0])
    assert Cohort(prefix, trait=2).trait.levels == ("0", "1")


@pytest.mark.parametrize(
    ("cells", "why"),
    [([-9, -9], "only missing"), ([0, 0], "only missing"), ([-9, -8], "--na"), ([1, 1], "constant")],
)
def test_a_fam_without_a_usable_trait(tmp_path, cells, why):
    prefix = fileset(tmp_path, y=cells)
    cohort = Cohort(prefix)
    assert cohort.trait is None
    assert why in refusal(cohort.require_trait)
    assert why in refusal(Cohort, prefix, trait=1)


def test_transform_is_checked(read):
    assert "rank-normal" in refusal(read, "1.5 2", transform="log")
    assert "binary" in refusal(read, "0 1", transform="rank-normal")
