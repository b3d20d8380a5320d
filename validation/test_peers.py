"""Live comparisons with PLINK 2 and GEMMA."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed

from tests import reference
from tests.studies import run


@pytest.fixture(params=["mice", "eur_subset", "simulated"])
def fileset(request, tmp_path):
    if request.param != "simulated":
        return request.getfixturevalue(request.param)
    run("simulate", "--samples", 1001, "--variants", 5000, "--missing", 0.05, "--out", tmp_path / "g")
    return tmp_path / "g"


def test_plink2_gives_the_same_kernel_files(peer, fileset, tmp_path):
    # Unless told otherwise, PLINK takes frequencies from founders alone, and counts constant variants.
    with open_bed(fileset.with_suffix(".bed")) as bed:
        calls = bed.read()
        np.savetxt(tmp_path / "constant", bed.sid[np.nanmin(calls, 0) == np.nanmax(calls, 0)], fmt="%s")
    options = ["--nonfounders", "--exclude", tmp_path / "constant", "--make-grm-bin"]
    peer("plink2", "--bfile", fileset, *options, "--out", tmp_path / "plink")
    run("kernel", fileset, "--missing", "pairwise", "--precision", "full", "--out", tmp_path / "ours")
    for suffix, limit in ((".grm.bin", 5e-6), (".grm.N.bin", 0)):
        ours, theirs = (np.fromfile(tmp_path / f"{name}{suffix}", "<f4") for name in ("ours", "plink"))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit)
    assert (tmp_path / "ours.grm.id").read_text() == (tmp_path / "plink.grm.id").read_text()


def components(folder, *arguments):
    run("knn", *arguments, "--precision", "full", "--out", folder / "run")
    return pd.DataFrame(json.loads((folder / "run/summary.json").read_bytes())["components"])


def test_plink2s_kernel_is_read(peer, mice, tmp_path):
    peer(
        "plink2", "--bfile", mice, "--nonfounders", "--mac", 1, "--make-grm-bin", "--out", tmp_path / "plink"
    )
    fam = pd.read_csv(mice.with_suffix(".fam"), sep=r"\s+", header=None, dtype=str, keep_default_na=False)
    fam[[0, 1, 5]].to_csv(tmp_path / "trait.txt", sep=" ", header=False, index=False)
    found = components(tmp_path, "--grm", tmp_path / "plink", "--pheno", tmp_path / "trait.txt")
    np.testing.assert_allclose(found["variance"], [0.374858, 0.244433, 0.186148], atol=1e-4)


@pytest.mark.parametrize("with_covariate", [False, True])
def test_gemma_gives_the_same_reml(peer, mice, tmp_path, with_covariate):
    fam = pd.read_csv(mice.with_suffix(".fam"), sep=r"\s+", header=None, dtype={0: str, 1: str})
    known = fam[5].notna().to_numpy()
    dose = np.random.default_rng(0).normal(size=len(fam)) + fam[5].fillna(0) / 2
    pd.DataFrame({"FID": fam[0], "IID": fam[1], "dose": dose}).to_csv(tmp_path / "covar.csv", index=False)
    ours = components(tmp_path, mice, "--degree", 1, *["--covar", tmp_path / "covar.csv"] * with_covariate)

    run("kernel", mice, "--precision", "full", "--out", tmp_path / "k")
    kernel = reference.read_triangle(tmp_path / "k.grm.bin")[np.ix_(known, known)]
    np.savetxt(tmp_path / "k.txt", kernel, fmt="%.9g", delimiter="\t")
    np.savetxt(tmp_path / "y.txt", fam[5][known])
    np.savetxt(tmp_path / "x.txt", np.column_stack([np.ones(known.sum()), *[dose[known]] * with_covariate]))
    peer("gemma", "-p", "y.txt", "-c", "x.txt", "-k", "k.txt", "-vc", 2, "-o", "fit", cwd=tmp_path)
    theirs = re.search(r"sigma2 estimates =(.*)", (tmp_path / "output/fit.log.txt").read_text())[1].split()
    np.testing.assert_allclose(ours["variance"], np.array(theirs, float), atol=1e-4)
