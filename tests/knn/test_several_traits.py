"""Traits and folds that share a kernel get the results that they would get alone."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from distgen import KNN, Cohort, DistgenError, Runtime, run_traits
from distgen.errors import ConvergenceError
from distgen.kernels.dense import DenseKernel
from distgen.kernels.passes import in_step
from distgen.kernels.product import ProductKernel
from distgen.kernels.tiled import TiledKernel
from tests.studies import refused, run, study


@pytest.fixture(scope="module")
def table():
    """Four traits, each lacking in other people: one in most, and one is binary."""
    data, random = study(), np.random.default_rng(0)
    traits = data.draw([0.4, 0.3, 0.3], count=4) * np.array([[1], [1e4], [1], [1]])
    frame = pd.DataFrame(traits.T, data.genotypes.samples, ["y1", "y2", "y/3", "ill"])
    frame["ill"] = np.where(frame["ill"] > 0.3, "case", "control")
    return frame.mask(random.random(frame.shape) < [0, 0.1, 0.6, 0.2]).join(data.covariates).reset_index()


def cohorts_of(table):
    return Cohort.by_trait(study().genotypes, pheno=table, trait=["y*", "ill"], covar_name="born,dose")


@pytest.fixture
def counted(monkeypatch):
    """The shapes of the kernels that are computed, and the widths of the passes over tiles."""
    kernels, passes, fill, multiply = [], [], ProductKernel.fill, TiledKernel.multiply
    monkeypatch.setattr(
        ProductKernel, "fill", lambda *call: kernels.append(call[0].grid.n_rows) or fill(*call)
    )
    monkeypatch.setattr(
        TiledKernel, "multiply", lambda *call: passes.append(call[2].shape[1]) or multiply(*call)
    )
    return kernels, passes


def assert_same_fit(found, expected, people):
    difference = (found.components_["variance"] - expected.components_["variance"]).abs()
    assert (difference <= 0.05 * expected.components_["se"]).all()
    np.testing.assert_allclose(found.components_["se"], expected.components_["se"], rtol=0.03)
    scale = np.nanstd(people.trait.values)
    np.testing.assert_allclose(found.cross_validated_, expected.cross_validated_, atol=0.03 * scale)
    assert (found.predict(people) - expected.predict(people)).std() < 0.02 * scale


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "full"},
        {},
        {"degree": 1},
        {"degree": 1, "free": True},
        {"degree": 1, "free": True, "groups": "maf"},
        {"method": "minque0"},
        {"method": "minque1"},
        {"batches": 2},
        {"degree": 1, "kernel": "ibs,dominance"},
        {"degree": 1, "kernel": "car", "precision": "full"},
    ],
    ids=str,
)
def test_each_trait_gets_the_fit_that_it_would_get_alone(monkeypatch, table, options):
    options = {"precision": "fast"} | options
    free = options.pop("free", False)
    monkeypatch.setattr("distgen.knn.fitting.matrix_free_is_cheaper", lambda *_: free)
    models = KNN(**options).fit_each(cohorts_of(table))
    assert list(models) == ["y1", "y2", "y/3", "ill"]
    for name, model in models.items():
        alone = Cohort(study().genotypes, pheno=table, trait=name, covar_name="born,dose")
        expected = KNN(**options).fit(alone)
        assert (model.inputs_.kind, model.refusal_) == (expected.inputs_.kind, expected.refusal_)
        if not expected.refusal_:
            assert_same_fit(model, expected, alone)


def test_traits_share_the_kernel_and_its_passes_whatever_the_threads(counted, table):
    (kernels, passes), cohorts, found = counted, cohorts_of(table), []
    for threads in (1, 3):
        with Runtime(threads=threads):
            found.append(KNN(precision="fast").fit_each(cohorts))
    assert kernels == [400, 400]
    together, alone = len(passes) / 2, []
    for name, cohort in cohorts.items():
        np.testing.assert_allclose(*(each[name].components_["variance"] for each in found), rtol=1e-3)
        passes.clear()
        KNN(precision="fast").fit(cohort)
        alone.append(len(passes))
    # The slowest trait sets the pace. It also solves its trait apart from its probes.
    assert together < 2 * max(alone) < sum(alone), alone


def test_a_trait_that_fails_is_named_and_no_thread_is_left(monkeypatch, table):
    def waiting():
        return [thread for thread in threading.enumerate() if thread.name.startswith("distgen-trait")]

    with pytest.raises(ConvergenceError, match=r"Trait \S+: Iterated MINQUE did not converge"):
        KNN(precision="fast", max_iterations=1).fit_each(cohorts_of(table))
    assert not waiting()

    def interrupt(*_):
        assert len(waiting()) == 4
        raise KeyboardInterrupt

    monkeypatch.setattr(TiledKernel, "multiply", interrupt)
    with pytest.raises(KeyboardInterrupt):
        KNN(precision="fast").fit_each(cohorts_of(table))
    assert not waiting()


def test_fits_that_wait_for_each_others_lock_still_finish(monkeypatch):
    monkeypatch.setattr("distgen.kernels.passes._IDLE_SECONDS", 0.05)
    lock = threading.Lock()

    def fit(kernel):
        with lock:
            return kernel.multiply(np.ones((1, 1)), np.ones((3, 1))).sum()

    assert in_step(DenseKernel(np.eye(3)), [fit, fit]) == [3, 3]


def test_the_command_writes_each_traits_own_run_folder(tmp_path, counted, table):
    table.to_csv(tmp_path / "traits.csv", index=False)
    common = (
        "knn",
        study().write(tmp_path / "g"),
        "--pheno",
        tmp_path / "traits.csv",
        "--covar-name",
        "dose",
        "--test",
        0.2,
    )
    several = "--trait", "y*", "--trait", "ill", "--out", tmp_path / "all"
    assert "Plan" in run(*common, *several, "--dry-run")
    assert "4 traits, on 400 samples" in run(*common, *several)
    assert counted[0] == [400]
    overview = pd.read_csv(tmp_path / "all/traits.tsv", sep="\t", index_col="trait")
    assert list(overview["folder"]) == ["traits/y1", "traits/y2", "traits/y_3", "traits/ill"]
    for name in ("y/3", "ill"):
        run(*common, "--trait", name, "--out", tmp_path / "one", "--overwrite")
        folders = tmp_path / "all" / overview["folder"][name], tmp_path / "one"
        assert len({tuple(sorted(path.name for path in folder.rglob("*"))) for folder in folders}) == 1
        pd.testing.assert_frame_equal(
            *(pd.read_csv(f / "predictions.tsv", sep="\t") for f in folders), atol=1e-3
        )
        alone = json.loads((folders[1] / "summary.json").read_text())
        assert overview["heritability"][name] == pytest.approx(alone["heritability"]["estimate"], abs=1e-4)
        assert np.log(overview["p"][name]) == pytest.approx(np.log(alone["tests"]["p"]), abs=1e-2)
    run("predict", folders[0], tmp_path / "g", "--covar", tmp_path / "traits.csv", "--out", tmp_path / "new")
    pd.testing.assert_series_equal(
        *(
            pd.read_csv(f / "predictions.tsv", sep="\t", index_col=[0, 1])["predicted"].loc[
                lambda s: s.index.isin(table.dropna(subset="ill").set_index(["FID", "IID"]).index)
            ]
            for f in (folders[0], tmp_path / "new")
        ),
        atol=1e-4,
    )
    assert "already exists" in refused(*common, *several)
    assert "--prevalence belongs to one disease" in refused(
        *common, *several, "--overwrite", "--prevalence", 0.1
    )
    assert "'dose' is among the traits" in refused(*common, "--trait", "y1,dose", "--out", tmp_path / "x")


def test_a_search_over_several_traits_computes_one_kernel(tmp_path, counted, table):
    summary = run_traits(KNN(), cohorts_of(table), tmp_path / "all", test=0.2, cv=3, grid={"degree": [1, 2]})
    assert counted[0] == [400]
    for row in summary["traits"]:
        own = json.loads((tmp_path / "all" / row["folder"] / "summary.json").read_text())
        assert len(own["cross_validation"]["candidates"]) == 2


def test_cohorts_that_were_read_apart_are_fitted_in_turn(table):
    cohorts = {name: Cohort(study().genotypes, pheno=table, trait=name) for name in ("y1", "y2")}
    assert KNN().fit_each(cohorts)["y2"].components_.equals(KNN().fit(cohorts["y2"]).components_)
    with pytest.raises(DistgenError, match="by_trait"):
        KNN().fit_each(cohorts["y1"])


@pytest.mark.parametrize("precision", ["fast", "full"])
def test_within_sharing_each_distinct_kernel_is_computed_once(monkeypatch, counted, table, precision):
    monkeypatch.setattr("distgen.knn.fitting.matrix_free_is_cheaper", lambda *_: False)
    cohort, rows = cohorts_of(table)["y2"], np.random.default_rng(0).permutation(400)
    model, found = KNN(precision=precision), []
    choices = [
        {"degree": 1},
        {"degree": 3},
        {"method": "minque1"},
        {"batches": 5},
        {"kernel": "ibs", "degree": 1},
    ]

    def fit(options):
        found.append(clone(model).set_params(**options).fit(cohort[rows[80:]]))
        found[-1].predict(cohort[rows[:80]])

    with model.sharing(cohort):
        for options in choices:
            # As a search does, on a thread that knows nothing of the block.
            (thread := threading.Thread(target=fit, args=[options])).start()
            thread.join()
    assert counted[0] == [400, 400]
    for options, shared in zip(choices, found, strict=True):
        assert_same_fit(shared, clone(model).set_params(**options).fit(cohort[rows[80:]]), cohort)


def test_sharing_leaves_other_people_and_other_variants_alone(counted, table):
    cohort = cohorts_of(table)["y1"]
    fewer = cohort.with_variants(np.arange(700))
    with KNN().sharing(cohort[:300]):
        found = [KNN().fit(people) for people in (cohort[100:], fewer[:200])]
    assert counted[0] == [300, 200]
    assert found[1].components_.equals(KNN().fit(fewer[:200]).components_)


def test_no_held_out_trait_reaches_a_fit_that_shares_their_kernel(table):
    found = []
    for values in (table["y1"], table["y1"].mask(table.index < 80, 1e3)):
        cohort = cohorts_of(table.assign(y1=values))["y1"]
        with KNN().sharing(cohort):
            found.append(KNN(precision="fast").fit(cohort[80:]).predict(cohort))
    pd.testing.assert_series_equal(*found, check_exact=True)
