"""A kernel fit that loses a worker, or its driver, ends in the result of one that does not."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import distgen as dg
from distgen.kernels.product import ProductKernel
from distgen.runtime.residents import Residents
from tests.studies import refused, run


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("recovery") / "cohort"
    dg.simulate(prefix, samples=4000, variants=6000, cohort=dg.CohortDesign(family_size=6))
    train, test = dg.Cohort(prefix).split(test=0.1)
    model = dg.KNN(precision="fast").fit(train)
    return prefix, train, test, model.components_, model.predict(test)


@pytest.mark.parametrize("shared_scratch", [True, False], ids=["reloaded", "recomputed"])
@pytest.mark.parametrize("moment", ["kernel", "solve"])
@pytest.mark.parametrize("kind", ["ray_cluster", "dask_cluster"])
def test_a_killed_worker_is_replaced(
    kind, moment, shared_scratch, undisturbed, request, tmp_path, monkeypatch
):
    _, train, test, components, predicted = undisturbed
    marker, call, passes = tmp_path / "killed", Residents.call, []

    def dying_recipe(*arguments, **options):
        class Dying(ProductKernel):
            def fill(self, tiles, advance):
                facts = super().fill(tiles, advance)
                if not marker.exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return facts

        return Dying(*arguments, **options)

    def kill_in_the_fifth_pass(self, function, which=None):
        passes.append(None)
        if len(passes) == 5:
            marker.touch()
            os.kill(call(self, lambda holder: os.getpid())[1], signal.SIGKILL)
        return call(self, function, which)

    if moment == "kernel":
        monkeypatch.setattr("distgen.kernels.assembly.ProductKernel", dying_recipe)
    else:
        monkeypatch.setattr(Residents, "call", kill_in_the_fifth_pass)
    scratch = tmp_path / "scratch" if shared_scratch else None
    with dg.Runtime(cluster=request.getfixturevalue(kind), workers=2, scratch=scratch):
        model = dg.KNN(precision="fast").fit(train)
        found = model.predict(test)
    assert marker.exists()
    assert ((model.components_["variance"] - components["variance"]).abs() < 0.01 * components["se"]).all()
    assert np.abs(found - predicted).max() < 1e-4
    if moment == "solve":
        assert (model.summary_["solver"]["tiles_resumed"] > 0) == shared_scratch
    assert not list(tmp_path.glob("scratch/*"))


@pytest.mark.parametrize("kind", ["ray_cluster", "dask_cluster"])
def test_kernel_files_from_a_cluster_are_those_of_one_machine(kind, undisturbed, request, tmp_path):
    options = (undisturbed[0], "--precision", "fast", "--missing", "pairwise")
    run("kernel", *options, "--out", tmp_path / "alone")
    run("kernel", *options, "--cluster", request.getfixturevalue(kind), "--out", tmp_path / "shared")
    for suffix in (".grm.bin", ".grm.N.bin"):
        alone, shared = (np.fromfile(tmp_path / f"{name}{suffix}", "<f4") for name in ("alone", "shared"))
        np.testing.assert_allclose(shared, alone, atol=1e-6)


@pytest.mark.parametrize("kind", ["ray_cluster", "dask_cluster"])
def test_a_cluster_that_is_too_small_is_refused(kind, undisturbed, request, tmp_path):
    where = ("--cluster", request.getfixturevalue(kind), "--workers", 50)
    assert "Lower --workers" in refused("knn", undisturbed[0], *where, "--out", tmp_path / "run")


def test_a_killed_driver_goes_on_from_its_tiles(undisturbed, tmp_path):
    prefix, _, _, components, _ = undisturbed
    options = [
        "--test",
        "0.1",
        "--precision",
        "fast",
        "--scratch",
        tmp_path / "scratch",
        "--out",
        tmp_path / "run",
    ]
    command = [sys.executable, "-m", "distgen", "knn", prefix, *options]
    with subprocess.Popen(command) as driver:
        while driver.poll() is None and not list(tmp_path.glob("scratch/*/0.0")):
            time.sleep(0.005)
        driver.kill()
    assert not (tmp_path / "run").exists()
    subprocess.run(command, check=True, capture_output=True)
    summary = json.loads((tmp_path / "run/summary.json").read_bytes())
    assert summary["solver"]["tiles_resumed"] > 0
    assert [item["variance"] for item in summary["components"]] == list(components["variance"])
    assert [path.name for path in tmp_path.rglob("*") if "run" not in path.parts] == ["scratch"]
