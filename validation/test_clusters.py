"""From a bucket to a bucket, on Ray and on Dask, against one machine and its disk."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from distgen.data.genotypes import open_genotypes
from distgen.runtime.files import File
from tests.studies import run

# More people than one tile holds, so that both workers get some.
COHORT = ("--samples", 4500, "--variants", 2500, "--family-size", 6, "--seed", 3)
FIT = ("--test", 0.2, "--seed", 1, "--degree", 2)


def results(folder):
    summary = json.loads(File(f"{folder}/summary.json").read())
    predictions = pd.read_csv(io.BytesIO(File(f"{folder}/predictions.tsv").read()), sep="\t")
    return pd.DataFrame(summary["components"]), predictions


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("alone") / "cohort"
    run("simulate", *COHORT, "--out", prefix)
    run("knn", prefix, "--covar", f"{prefix}.covar.tsv", *FIT, "--out", f"{prefix}.run")
    return prefix


@pytest.mark.parametrize("kind", ["ray_cluster", "dask_cluster"])
def test_knn_from_a_bucket_to_a_bucket_is_the_single_machine_result(kind, alone, bucket, s3_server, request):
    where = ("--cluster", request.getfixturevalue(kind), "--workers", 2, "--scratch", f"{bucket}/scratch")
    run("simulate", *COHORT, "--out", f"{bucket}/cohort")
    run("import", f"{bucket}/cohort", "--out", f"{bucket}/cohort.vcz", *where)
    assert open_genotypes(f"{bucket}/cohort.vcz").fingerprint() == open_genotypes(alone).fingerprint()
    run(
        "knn",
        f"{bucket}/cohort.vcz",
        "--covar",
        f"{bucket}/cohort.covar.tsv",
        *FIT,
        "--out",
        f"{bucket}/run",
        *where,
    )

    (components, predictions), (expected, known) = results(f"{bucket}/run"), results(f"{alone}.run")
    assert predictions[["FID", "IID", "set"]].equals(known[["FID", "IID", "set"]])
    assert np.abs(predictions["predicted"] - known["predicted"]).max() < 1e-4 * known["observed"].std()
    assert (np.abs(components["variance"] - expected["variance"]) < 0.01 * expected["se"]).all()
    assert not s3_server.keys(f"{bucket}/scratch")
