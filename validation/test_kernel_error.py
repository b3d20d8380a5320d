"""The fast kernel's error contract on real genotypes, against float64 from an independent reader."""

import os
import subprocess
import sys

import numpy as np
import pytest
from bed_reader import open_bed

from tests import reference
from tests.studies import run


@pytest.fixture(scope="module", params=["mice", "eur_subset", "rare"])
def fileset(request, tmp_path_factory):
    if request.param == "rare":
        prefix = tmp_path_factory.mktemp("rare") / "rare"
        run(
            "simulate",
            "--samples",
            2000,
            "--variants",
            50_000,
            "--rare",
            0.9,
            "--missing",
            0.05,
            "--out",
            prefix,
        )
    else:
        prefix = request.getfixturevalue(request.param)
    with open_bed(prefix.with_suffix(".bed")) as bed:
        return prefix, reference.kernel(bed.read(np.s_[:, bed.bp_position >= 0], dtype="float64"))[0]


@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
def test_the_contract(fileset, tmp_path, instructions):
    prefix, exact = fileset
    command = [
        sys.executable,
        "-m",
        "distgen",
        "kernel",
        prefix,
        "--precision",
        "fast",
        "--out",
        tmp_path / "k",
    ]
    subprocess.run(
        command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": instructions}, check=True, capture_output=True
    )
    largest, rms = reference.relative_errors(reference.read_triangle(tmp_path / "k.grm.bin"), exact)
    print(f"{prefix.name}, {instructions}: largest error {largest:.1e}, rms {rms:.1e}")
    assert largest <= 5e-4
    assert rms <= 2e-5
