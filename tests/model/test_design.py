import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from distgen import Cohort
from distgen.model.design import Design
from tests.data.small_cohorts import NAN, people, refusal, table


@pytest.fixture
def design():
    training = pd.DataFrame(
        {"age": [40.0, 50, 60, 45, 55, 70], "centre": pd.Categorical(["01", "02", "10"] * 2)}
    )
    return Design.from_dict(json.loads(json.dumps(Design.fit(training).to_dict())))


def test_dummy_coding_in_the_covariates_own_units(design):
    assert design.names == ["intercept", "age", "centre=02", "centre=10"]
    assert (design.columns, design.categorical, design.dropped) == (["age", "centre"], ["centre"], {})
    expected = [[1, 30, 0, 1], [1, 31, 0, 0], [NAN] * 4, [NAN] * 4]
    for centre in (pd.Categorical(["10", "01", "02", None]), [10, 1, 2, NAN]):
        new = pd.DataFrame({"other": NAN, "centre": centre, "age": [30, 31, NAN, 33]})
        assert_array_equal(design.matrix(new), expected)


def test_new_people_must_fit_the_design(design):
    new = pd.DataFrame({"age": [30, 31, NAN], "centre": ["02", "77", "02"]})
    assert "'centre' has the level '77', which training did not see" in refusal(design.matrix, new)
    assert "needs the covariates 'centre'" in refusal(design.matrix, new[["age"]])
    assert "'old'" in refusal(design.matrix, new.assign(age="old"))


def test_no_covariates():
    covariates = Cohort(people(3)).covariates
    assert_array_equal(Design.fit(covariates).matrix(covariates), np.ones((3, 1)))


def test_useless_terms_are_dropped_and_named():
    age = np.random.default_rng(0).integers(40, 70, 30)
    site = ["a", "b"] * 14 + ["a", "c"]
    covar = table(
        age=age, year=2010 - age, array=0.1, site=site, at_b=[s == "b" for s in site], species="mouse"
    )
    covariates = Cohort(people(29), covar=covar).covariates
    design = Design.fit(covariates)
    assert design.names == ["intercept", "age", "site=b"]
    assert design.dropped == {
        "year": "collinear",
        "array": "constant",
        "site=c": "level emptied",
        "at_b=true": "collinear",
        "species": "constant",
    }
    assert np.linalg.matrix_rank(design.matrix(covariates[design.columns])) == 3


def test_rank_does_not_depend_on_units():
    random = np.random.default_rng(0)
    year, pc = random.integers(1937, 1971, 9000).astype(float), random.normal(size=9000)
    columns = {"year": year, "square": year**2, "cube": year**3, "pc": pc * 1e-12, "age2": (2010 - year) ** 2}
    assert Design.fit(pd.DataFrame(columns)).dropped == {"age2": "collinear"}


def test_fewer_samples_than_terms():
    covariates = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 3)), columns=list("abc"))
    assert "4 training people are too few" in refusal(Design.fit, covariates)


def test_a_column_of_ids():
    assert "'tube' has 40 levels" in refusal(Design.fit, pd.DataFrame({"tube": [f"T{i}" for i in range(40)]}))
