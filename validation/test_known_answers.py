"""Published and independently computed answers on real data, from the command line."""

import json

import numpy as np
import pandas as pd
import pytest

from tests import reference
from tests.studies import refused, run

PRECISIONS = ["full", "fast"]


@pytest.fixture
def fit(tmp_path):
    def call(*arguments):
        run("knn", *arguments, "--out", tmp_path / "run", "--overwrite")
        return json.loads((tmp_path / "run/summary.json").read_bytes())

    return call


def assert_components(summary, expected):
    for found, value in zip(summary["components"], expected, strict=True):
        exact = summary["options"]["precision"] == "full"
        limit = 1e-4 if exact else 4 * found["monte_carlo_error"] + 0.02 * found["se"]
        assert abs(found["variance"] - value) <= limit, found
        assert found["monte_carlo_error"] <= found["se"] / 5


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("through_files", [False, True], ids=["genotypes", "grm"])
def test_gctas_example(third_party, fit, tmp_path, precision, through_files):
    """GCTA 1.94.1, --make-grm and then --reml."""
    folder = third_party("gcta")
    source = [folder / "test", "--missing", "pairwise"]
    if through_files:
        run("kernel", *source, "--precision", precision, "--out", tmp_path / "k")
        source = ["--grm", tmp_path / "k"]
    summary = fit(*source, "--pheno", folder / "test.phen", "--degree", 1, "--precision", precision)
    assert_components(summary, [0.022152, 0.969117])
    errors = [component["se"] for component in summary["components"]]
    if precision == "full":
        assert errors == pytest.approx([0.008751, 0.022896], abs=2e-6)
        assert summary["log_likelihood"] == pytest.approx(-1943.24, abs=0.005)
    else:
        assert errors == pytest.approx([0.008751, 0.022896], rel=0.03)


@pytest.mark.parametrize(("precision", "limit"), [("full", 1e-6), ("fast", 5e-5)])
def test_the_kernel_of_the_mice(mice, tmp_path, precision, limit):
    printed = run("kernel", mice, "--precision", precision, "--out", tmp_path / "k")
    kernel = reference.read_triangle(tmp_path / "k.grm.bin")
    assert "1,940 samples and 9,286 variants" in printed
    assert kernel[:2, 0] == pytest.approx([0.989771, -0.061498], abs=limit)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--method", "minque0", "--unconstrained"], [1.266646, -0.119293, -0.160845]),
        (["--method", "minque1"], [0.370229, 0.264251, 0.172884]),
        ([], [0.374858, 0.244433, 0.186148]),
        (["--degree", 1], [0.501455, 0.346383]),
    ],
    ids=["minque0", "minque1", "iterated", "degree1"],
)
def test_the_components_of_the_mice(mice, fit, options, expected, precision):
    summary = fit(mice, *options, "--precision", precision)
    assert (summary["samples"], summary["variants"]) == (1410, 9286)
    assert summary["variants_left_out"] == {"negative position": 1926, "constant": 1014}
    assert_components(summary, expected)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("options", [[], ["--unconstrained"]], ids=["constrained", "unconstrained"])
def test_minque0_cannot_predict_the_mice(mice, fit, tmp_path, options, precision):
    fit(mice, "--method", "minque0", *options, "--precision", precision)
    assert "--method iterated" in refused("predict", tmp_path / "run", mice, "--out", tmp_path / "new")


@pytest.mark.parametrize(("precision", "limit"), [("full", 1e-4), ("fast", 1e-3)])
@pytest.mark.parametrize(("degree", "correlation", "mse"), [(2, 0.7570, 0.4439), (1, 0.7472, 0.4554)])
def test_every_fifth_mouse_is_predicted(mice, fit, tmp_path, degree, correlation, mse, precision, limit):
    fam = pd.read_csv(mice.with_suffix(".fam"), sep=r"\s+", header=None, dtype={0: str, 1: str})
    split = fam[fam[5].notna()][[0, 1]].set_axis(["FID", "IID"], axis=1)
    split["set"] = np.where(np.arange(len(split)) % 5, "train", "test")
    split.to_csv(tmp_path / "split.tsv", sep="\t", index=False)
    test = fit(mice, "--degree", degree, "--split", tmp_path / "split.tsv", "--precision", precision)[
        "metrics"
    ]["test"]
    assert test["n"] == 282
    assert (test["correlation"], test["mse"]) == pytest.approx((correlation, mse), abs=limit)
