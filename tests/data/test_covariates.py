import pandas as pd
from numpy.testing import assert_array_equal

from distgen import Cohort
from tests.data.small_cohorts import NAN, people, refusal, table, write, write_column

TABLE = "IID,y,age,PC1,PC2,centre,sex\np0,1.5,40,0.1,0.2,11010,F\np1,2.5,-1,0.3,0.4,11020.0,M\np2,4,60,0.5,0.6,-9,\n"


def test_columns_by_glob_from_the_trait_table(tmp_path):
    options = {"pheno": write(tmp_path, TABLE), "trait": "y"}
    assert Cohort(people(3), **options).covariates.shape == (3, 0)
    assert list(Cohort(people(3), covar_name="PC*, age", **options).covariates) == ["age", "PC1", "PC2"]
    assert "'pc*' matches no column" in refusal(Cohort, people(3), covar_name="pc*", **options)
    assert "--covar or --pheno" in refusal(Cohort, people(3), covar_name="age")


def test_kinds_and_missing_values(tmp_path):
    path = write(tmp_path, TABLE)
    cohort = Cohort(people(4), pheno=path, trait="y", covar=path, categorical="centre", na=[-1])
    covariates = cohort.covariates
    assert list(covariates) == ["age", "PC1", "PC2", "centre", "sex"]
    assert_array_equal(covariates["age"], [40, NAN, 60, NAN])
    assert list(covariates["centre"].cat.categories) == ["11010", "11020"]
    assert covariates["centre"].cat.codes.tolist() == covariates["sex"].cat.codes.tolist() == [0, 1, -1, -1]
    assert cohort.complete.tolist() == [True, False, False, False]
    assert cohort.incomplete["reason"].tolist() == ["a covariate is missing"] * 2 + ["no trait value"]
    assert "'center'" in refusal(Cohort, people(4), covar=path, categorical="center")


def test_several_files(tmp_path):
    files = [
        write(tmp_path, "p1 p1 5 6\np0 p0 7 8\n", "qcovar"),
        write(tmp_path, "p0 p0 a\np1 p1 b\n", "covar"),
    ]
    covariates = Cohort(people(2), covar=files).covariates
    assert covariates.to_dict("list") == {"COVAR1": [7, 5], "COVAR2": [8, 6], "COVAR3": ["a", "b"]}
    assert "an earlier --covar" in refusal(Cohort, people(2), covar=[table(age=[1, 2]), table(age=[3, 4])])


def test_a_stray_word_never_makes_categories(tmp_path):
    path = write_column(tmp_path, ["40", "50", "unknown", "40"], "age")
    assert "line 4, column 'age', holds 'unknown'" in refusal(Cohort, people(4), covar=path)
    assert_array_equal(Cohort(people(4), covar=path, na="unknown").covariates["age"], [40, 50, NAN, 40])
    assert Cohort(people(4), covar=path, categorical="age").covariates["age"].nunique() == 3
    for cells in (["170 cm", "180 cm"], ["2020-01-31", "2020-02-29"]):
        assert "not a plain number" in refusal(Cohort, people(2), covar=write_column(tmp_path, cells))


def test_the_trait_is_never_a_covariate():
    pheno = table(y=[1, 2, 2], age=[40, 50, 60])
    assert list(Cohort(people(3), pheno=pheno, trait="y", covar_name="*").covariates) == ["age"]
    assert "'y' is the trait" in refusal(Cohort, people(3), pheno=pheno, trait="y", covar_name="y,age")
    assert "trait itself" in refusal(Cohort, people(3), pheno=pheno, trait="y", covar=pheno.copy())


def test_zero_as_missing_does_not_spread_to_covariates():
    options = {"pheno": table(y=[0, 1, 2]), "covar": table(sex=[0, 0, 0])}
    assert "--na COLUMN=0" in refusal(Cohort, people(3), na=0, **options)
    assert Cohort(people(3), na="y=0", **options).complete.tolist() == [False, True, True]


def test_a_covariate_that_nobody_has():
    cohort = Cohort(people(2), pheno=table(y=[0.5, 1.5]), covar=table(age=[1, 2], bmi=[NAN, NAN]))
    assert "'bmi'" in refusal(cohort.require_trait)


def test_categories_of_a_frame_stay_categories():
    covariates = Cohort(people(3), covar=table(batch=pd.Categorical([2, None, 1]))).covariates
    assert list(covariates["batch"].cat.categories) == ["1", "2"]
    assert covariates["batch"].cat.codes.tolist() == [1, -1, 0]
