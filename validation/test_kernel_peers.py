"""PLINK's identity by state and its scores, on real genotypes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import distgen as dg
from tests import reference
from tests.studies import run


@pytest.fixture(params=["mice", "eur_subset", "simulated"])
def fileset(request, tmp_path):
    if request.param != "simulated":
        return request.getfixturevalue(request.param)
    run("simulate", "--samples", 501, "--variants", 5000, "--missing", 0.05, "--out", tmp_path / "g")
    return tmp_path / "g"


def test_plink_gives_the_same_identity_by_state(peer, fileset, tmp_path):
    # PLINK would count the constant variants too.
    dg.Cohort(fileset).genotypes.variants["id"].to_csv(tmp_path / "used", header=False, index=False)
    options = "--extract", tmp_path / "used", "--distance", "square", "bin", "ibs", "flat-missing"
    peer("plink1.9", "--bfile", fileset, "--allow-no-sex", *options, "--out", tmp_path / "plink")
    for precision, limit in (("full", 1e-6), ("fast", 5e-4)):
        options = "--kind", "ibs", "--missing", "pairwise", "--precision", precision
        run("kernel", fileset, *options, "--out", tmp_path / precision)
        ours = reference.read_triangle(tmp_path / f"{precision}.grm.bin")
        error = np.abs(ours.ravel() - np.fromfile(tmp_path / "plink.mibs.bin")).max()
        print(f"{precision}: the largest difference is {error:.1e}")
        assert error < limit


@pytest.mark.parametrize("case", ["plain", "chromosomes", "binary"])
def test_plink2_scores_the_linear_predictions_up_to_a_constant(peer, fileset, tmp_path, case):
    options = ["--groups", "chromosome"] * (case == "chromosomes")
    prevalence = ["--prevalence", 0.4] * (case == "binary")
    run("simulate", "--genotypes", fileset, "--additive", 0.9, *prevalence, "--out", tmp_path / "y")
    run(
        "knn",
        fileset,
        "--pheno",
        tmp_path / "y.pheno.tsv",
        "--degree",
        1,
        "--test",
        0.2,
        *options,
        "--out",
        tmp_path / "run",
    )
    effects = tmp_path / "run/effects.tsv"
    scoring = "--score", effects, 1, 2, 3, "header", "cols=+scoresums", "--read-freq", effects
    peer("plink2", "--bfile", fileset, *scoring, "--out", tmp_path / "plink")
    theirs = pd.read_csv(tmp_path / "plink.sscore", sep="\t")["SCORE1_SUM"]
    ours = pd.read_csv(tmp_path / "run/predictions.tsv", sep="\t")["predicted"]
    ours = logit(ours) if case == "binary" else ours
    error = np.ptp((ours - theirs).to_numpy()) / ours.std()
    print(f"the difference spans {error:.1e} of the predictions' standard deviation")
    assert error < 5e-4  # PLINK prints six digits
