"""A kernel fit on a Ray worker that owns a GPU. Without one, Ray is told of one and Triton interprets."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd

from distgen.runtime.devices import has_card
from tests.studies import run, study


def test_knn_on_a_gpu_worker_is_the_fit_on_the_processor(tmp_path):
    data = study(600, 1500)
    trait = data.draw([0.3, 0.5, 0.2])
    fit = ["knn", data.write(tmp_path / "g", trait), "--test", "0.2", "--out"]
    run(*fit, tmp_path / "cpu", "--device", "cpu")
    pretence = {} if has_card() else {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    command = [
        sys.executable,
        "-m",
        "distgen",
        *fit,
        tmp_path / "card",
        "--cluster",
        "ray",
        "--device",
        "cuda",
    ]
    subprocess.run(command, env=os.environ | pretence, check=True)
    assert json.loads((tmp_path / "card/summary.json").read_bytes())["solver"]["tiles_on_card"] == 3
    found, expected = (pd.read_csv(tmp_path / name / "predictions.tsv", sep="\t") for name in ("card", "cpu"))
    assert np.abs(found["predicted"] - expected["predicted"]).max() < 1e-4 * trait.std()
