"""From a bucket to a bucket, on Ray and on Dask, against one machine and its disk."""

import io
import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import distgen as dg
from distgen.data.genotypes import open_genotypes
from distgen.runtime.files import File
from tests.studies import run

CLUSTER = Path(__file__).parents[1] / "cluster"
# More people than one tile holds, so that both workers get some.
COHORT = ("--samples", 4500, "--variants", 2500, "--family-size", 6, "--seed", 3)
FIT = ("--test", 0.2, "--seed", 1, "--degree", 2)


def results(folder):
    summary = json.loads(File(f"{folder}/summary.json").read())
    predictions = pd.read_csv(io.BytesIO(File(f"{folder}/predictions.tsv").read()), sep="\t")
    return pd.DataFrame(summary["components"]), predictions


def assert_same_result(folder, reference):
    (components, predictions), (expected, known) = results(folder), results(reference)
    assert predictions[["FID", "IID", "set"]].equals(known[["FID", "IID", "set"]])
    assert np.abs(predictions["predicted"] - known["predicted"]).max() < 1e-4 * known["observed"].std()
    assert (np.abs(components["variance"] - expected["variance"]) < 0.01 * expected["se"]).all()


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
    assert_same_result(f"{bucket}/run", f"{alone}.run")
    assert not s3_server.keys(f"{bucket}/scratch")


@pytest.mark.parametrize("kind", ["ray_cluster", "dask_cluster"])
def test_a_matrix_free_fit_is_the_single_machine_result(kind, alone, tmp_path, request):
    job = ("knn", alone, "--degree", 1, "--test", 0.1, "--batches", 2, "--precision", "fast", "--out")
    run(*job, tmp_path / "alone")
    run(*job, tmp_path / "run", "--cluster", request.getfixturevalue(kind), "--workers", 2)
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["solver"]["kernel"] == "matrix-free"
    assert_same_result(tmp_path / "run", tmp_path / "alone")


def test_the_local_script_submits_a_job_on_loopback_and_leaves_no_process(alone, tmp_path):
    out = tmp_path / "a run"
    job = ["knn", alone, "--covar", f"{alone}.covar.tsv", *FIT, "--out", out]
    script = psutil.Popen([sys.executable, CLUSTER / "local.py", *map(str, job)])
    started, addresses = set(), set()
    while script.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in script.children(recursive=True):
                started.add(process)
                addresses |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
        time.sleep(1)
    assert script.returncode == 0
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    _, alive = psutil.wait_procs(started, timeout=20)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert_same_result(out, f"{alone}.run")


def test_the_scripts_pass_shellcheck(peer):
    assert peer("shellcheck", *CLUSTER.glob("*.sh"), CLUSTER.parent / "validation/installation.sh") == ""


def test_the_dockerfile_passes_hadolint(peer):
    assert peer("hadolint", CLUSTER / "Dockerfile") == ""


@pytest.mark.parametrize(
    "options", [{"kernel": "gaussian,dominance"}, {"degree": 1, "groups": "maf"}], ids=str
)
def test_several_kernels_and_traits_give_the_same_on_two_workers(dask_cluster, tmp_path, options):
    dg.simulate(
        tmp_path / "g",
        samples=1500,
        variants=4500,
        traits=[dg.TraitDesign()] * 2,
        cohort=dg.CohortDesign(family_size=10),
    )
    cohorts = dg.Cohort.by_trait(tmp_path / "g", pheno=tmp_path / "g.pheno.tsv", trait="trait*")
    trainings, found = {"trait1": cohorts["trait1"][100:], "trait2": cohorts["trait2"][300:]}, []
    for cluster in ({}, {"cluster": dask_cluster, "workers": 2}):
        with dg.Runtime(**cluster):
            model = dg.KNN(precision="fast", **options).fit_each(trainings)["trait2"]
            found.append((model.components_, model.predict(cohorts["trait2"][:100])))
    (expected, predicted), (components, predictions) = found
    assert ((components["variance"] - expected["variance"]).abs() < 0.02 * expected["se"]).all()
    assert (predictions - predicted).abs().max() < 5e-3
