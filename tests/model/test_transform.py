import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from distgen.errors import DistgenError
from distgen.model.transform import RankNormal


def saved(values):
    return RankNormal.from_dict(json.loads(json.dumps(RankNormal.fit(values).to_dict())))


@pytest.mark.parametrize("decimals", [0, 1, 12])
def test_training_values_get_their_exact_scores(decimals):
    values = np.append(np.random.default_rng(0).normal(size=500).round(decimals), np.nan)
    expected = stats.norm.ppf((stats.rankdata(values, nan_policy="omit") - 0.5) / 500)
    assert_allclose(saved(values).apply(values[::-1]), expected[::-1], atol=1e-12)


def test_new_values_go_through_the_training_distribution():
    transform = saved(np.exp(np.random.default_rng(0).normal(size=20_000)))
    truth = np.linspace(-2.5, 2.5, 101)
    scores = transform.apply(np.exp(truth))
    assert_allclose(scores, truth, atol=0.06)
    assert (np.diff(scores) > 0).all()
    assert_array_equal(transform.apply(np.exp(truth[:3])), scores[:3])
    extreme = stats.norm.isf(0.5 / 20_000)
    assert_allclose(transform.apply([-1e9, np.nan, 1e9]), [-extreme, np.nan, extreme])


def test_a_common_value_keeps_its_score():
    values = np.r_[np.zeros(600), np.random.default_rng(0).exponential(size=400)]
    assert_allclose(saved(values).apply([0.0]), stats.norm.ppf(0.3))


@pytest.mark.parametrize("n", [12, 101, 50_000])
def test_nobodys_value_is_kept(n):
    values = np.random.default_rng(n).exponential(size=n)
    knots = RankNormal.fit(values).knots
    assert len(knots) <= min(100, n / 5)
    assert not np.isin(knots, values).any()


def test_too_few_values():
    with pytest.raises(DistgenError, match="at least 5"):
        RankNormal.fit([1.0, 2.0, 3.0])
