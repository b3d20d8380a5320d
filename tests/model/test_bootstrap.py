"""The bootstrap, against scikit-learn's metrics on explicit resamples and against SciPy's intervals."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import mean_squared_error, r2_score, roc_auc_score

from distgen import Runtime
from distgen.model.bootstrap import bootstrap, draw, interval

N = 150


def example(kind):
    random = np.random.default_rng(0)
    if kind == "quantitative":
        y = 1e6 + random.normal(size=N)
        return y, [y + random.normal(0, sd, N) for sd in (1, 2)]
    y = random.integers(0, 2 if kind == "binary" else 3, N)
    # Rounded, so that scores tie within and between the classes.
    chances = [
        softmax((np.eye(y.max() + 1)[y] + random.normal(0, sd, (N, y.max() + 1))).round(), 1) for sd in (1, 2)
    ]
    return y.astype(float), [p[:, 1] for p in chances] if kind == "binary" else chances


def plain(kind, y, p):
    if kind == "quantitative":
        return {"mse": mean_squared_error(y, p), "correlation": np.corrcoef(y, p)[0, 1], "r2": r2_score(y, p)}
    chosen = p > 0.5 if kind == "binary" else p.argmax(axis=1)
    return {"auc": roc_auc_score(y, p, multi_class="ovr"), "error": np.mean(chosen != y)}


@pytest.mark.parametrize("kind", ["quantitative", "binary", "multiclass"])
@pytest.mark.parametrize("units", [np.arange(N), np.arange(N) % 41], ids=["people", "families"])
def test_each_resample_has_the_metrics_of_its_people(kind, units):
    y, predictions = example(kind)
    found = bootstrap(kind, y, predictions, units=units, resamples=35, seed=4)
    for number in (0, 17, 34):
        rows = np.concatenate([np.flatnonzero(units == unit) for unit in draw(units.max() + 1, 4, number)])
        for model, p in enumerate(predictions):
            values = {metric: draws[model, number] for metric, draws in found.items()}
            assert values == pytest.approx(plain(kind, y[rows], p[rows]), rel=1e-9)


def mse(y, p, axis):
    return np.square(y - p).mean(axis)


def auc(y, p, axis):
    cases = y.sum(axis)
    return ((stats.rankdata(p, axis=axis) * y).sum(axis) - cases * (cases + 1) / 2) / (cases * (N - cases))


@pytest.mark.parametrize(("kind", "metric"), [("quantitative", mse), ("binary", auc)])
def test_intervals_and_paired_differences_match_scipy(kind, metric):
    y, predictions = example(kind)
    draws = bootstrap(kind, y, predictions, units=np.arange(N), resamples=3000, seed=0)[metric.__name__]

    def both(y, first, second, axis):
        return np.array([metric(y, first, axis), metric(y, second, axis) - metric(y, first, axis)])

    expected = stats.bootstrap(
        (y, *predictions), both, paired=True, method="percentile", n_resamples=3000, random_state=1
    ).confidence_interval
    for values, low, high in zip((draws[0], draws[1] - draws[0]), *expected, strict=True):
        assert interval(values) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_copies_of_a_person_do_not_narrow_a_bootstrap_over_families():
    y, (p, _) = example("quantitative")

    def width(copies, units):
        draws = bootstrap(
            "quantitative", y.repeat(copies), [p.repeat(copies)], units=units, resamples=400, seed=0
        )
        return np.ptp(interval(draws["mse"][0]))

    alone = width(1, np.arange(N))
    assert width(4, np.arange(N).repeat(4)) == pytest.approx(alone)
    assert width(4, np.arange(4 * N)) == pytest.approx(alone / 2, rel=0.2)


def test_what_resamples_cannot_define_has_no_interval():
    options = {"units": np.arange(N), "resamples": 100, "seed": 0}
    y, (p, _) = example("quantitative")
    assert interval(bootstrap("quantitative", y, [np.full(N, 0.1)], **options)["correlation"][0]) == (
        None,
        None,
    )
    assert interval(bootstrap("binary", np.eye(N)[0], [p], **options)["auc"][0]) == (None, None)


def test_threads_do_not_change_the_answer():
    found = []
    for threads in (1, 3):
        with Runtime(threads=threads):
            found.append(bootstrap("binary", *example("binary"), units=np.arange(N), resamples=50, seed=0))
    np.testing.assert_equal(*found)
