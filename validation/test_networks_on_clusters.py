"""Networks on two workers of Ray Train, and the scan on Ray and on Dask, against one machine."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import distgen as dg
from distgen.data.genotypes import open_genotypes
from distgen.errors import ClusterError
from distgen.runtime.files import File
from tests.nets import regional
from tests.nets.teams import mock_cluster
from tests.studies import refused, run


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The folder of a cohort with its topology, and of one region with a smooth effect and three genes."""
    folder = tmp_path_factory.mktemp("networks")
    trait = dg.TraitDesign(additive=0.4, epistatic=0.2, causal_genes=3, causal_count=12, within_genes=True)
    design = dg.CohortDesign(rare=0.2, related=0)
    dg.simulate(folder / "cohort", samples=8000, variants=1000, cohort=design, traits=[trait], seed=1)
    run(
        "topology",
        folder / "cohort",
        "--genes",
        folder / "cohort.genes.tsv",
        "--out",
        folder / "topology.csv",
    )
    regional.fileset(folder / "region")
    trait = regional.FIRST + regional.SECOND + regional.noise(0.7)
    regional.table(y=trait).to_csv(folder / "region.csv", index=False)
    genes = {"gene": ["A", "B", "C"], "chromosome": 1, "start": [1, 2001, 3001], "end": [2000, 3000, 9999]}
    pd.DataFrame(genes).to_csv(folder / "genes.csv", index=False)
    return folder


@pytest.fixture
def uploaded(study, bucket):
    for file in study.iterdir():
        File(f"{bucket}/{file.name}").copy_from(file)
    return bucket


def gennet(root):
    return "gennet", f"{root}/cohort", "--topology", f"{root}/topology.csv"


def fnn(root):
    return "fnn", f"{root}/region", "--pheno", f"{root}/region.csv"


def summary_of(folder):
    return json.loads(File(f"{folder}/summary.json").read())


def test_fnn_from_a_bucket_to_a_bucket_is_as_accurate(study, uploaded, ray_cluster, s3_server, tmp_path):
    run(*fnn(study), "--out", tmp_path / "alone")
    where = ("--cluster", ray_cluster, "--workers", 2, "--scratch", f"{uploaded}/scratch")
    run(*fnn(uploaded), *where, "--out", f"{uploaded}/run")
    alone, shared = summary_of(tmp_path / "alone"), summary_of(f"{uploaded}/run")
    assert shared["training"]["workers"] == 2
    assert shared["metrics"]["test"]["r2"] > alone["metrics"]["test"]["r2"] - 0.02 > 0.6
    assert any("/scratch/" in path for _, path in s3_server.requests)
    assert not s3_server.keys(f"{uploaded}/scratch")


def test_gennet_from_a_bucket_to_a_bucket_is_as_accurate_after_a_killed_driver(
    study, uploaded, ray_cluster, s3_server, tmp_path
):
    job = [*gennet(uploaded), "--cluster", ray_cluster, "--workers", "2", "--out", f"{uploaded}/run"]
    with subprocess.Popen([sys.executable, "-m", "distgen", *job]) as driver:
        # The sign for the workers, and then one checkpoint an epoch.
        while driver.poll() is None and _checkpoints_written(s3_server) < 4:
            time.sleep(0.005)
        driver.kill()
    assert not s3_server.keys(f"{uploaded}/run/")
    run(*job)
    run(*gennet(study), "--out", tmp_path / "alone")
    with mock_cluster(2):
        cohort = dg.Cohort(study / "cohort")
        undisturbed = dg.run(dg.GenNet(study / "topology.csv"), cohort, tmp_path / "undisturbed")
    alone, shared = summary_of(tmp_path / "alone"), summary_of(f"{uploaded}/run")
    assert shared["training"]["resumed_after_epoch"] >= 2
    assert shared["training"]["history"] == undisturbed["training"]["history"]
    assert shared["metrics"] == undisturbed["metrics"]
    # One seed's difference has an SD of 0.02. Threads stand in for Ray, which has just given their result.
    pairs = [(shared["metrics"]["test"]["r2"], alone["metrics"]["test"]["r2"])]
    train, validation, test = cohort.split(test=0.2, validation=0.2)
    for seed in range(1, 6):
        model = dg.GenNet(study / "topology.csv", seed=seed)
        with mock_cluster(2):
            on_two = model.fit(train, validation=validation).score(test)
        pairs.append((on_two, model.fit(train, validation=validation).score(test)))
    on_two, on_one = np.mean(pairs, axis=0)
    assert on_two > on_one - 0.02 > 0.5
    assert not s3_server.keys(f"{uploaded}/.run.checkpoints")


def _checkpoints_written(server):
    return sum(method == "PUT" and ".run.checkpoints/" in path for method, path in server.requests)


def test_a_killed_worker_is_replaced(study, ray_cluster, tmp_path):
    marker = tmp_path / "killed"

    class Dying(dg.GenNet):
        def _build(self, baseline):
            import torch

            network, steps = super()._build(baseline), []

            def count(module, inputs):
                steps.append(None)
                on_second = torch.distributed.is_initialized() and torch.distributed.get_rank() == 1
                if on_second and len(steps) == 150 and not marker.exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)

            network.register_forward_pre_hook(count)
            return network

    train, test = dg.Cohort(study / "cohort").split(test=0.2)
    with dg.Runtime(cluster=ray_cluster, workers=2, scratch=tmp_path / "scratch"):
        model = Dying(study / "topology.csv", epochs=8).fit(train)
    with mock_cluster(2):
        undisturbed = dg.GenNet(study / "topology.csv", epochs=8).fit(train)
    assert marker.exists() and model.summary_["training"]["resumed_after_epoch"] >= 1
    assert model.predict(test).equals(undisturbed.predict(test))
    assert not list(tmp_path.glob("scratch/*"))


@pytest.mark.parametrize("kind", ["gennet", "fnn"])
def test_65_samples_in_batches_of_32_with_no_case_on_the_second_worker(kind, study, ray_cluster):
    is_case = np.quantile(regional.SECOND, 0.7) < regional.SECOND
    cohort = dg.Cohort(study / "region", pheno=regional.table(y=is_case.astype(int)))
    cases, controls = np.flatnonzero(is_case)[:20], np.flatnonzero(~is_case)[:45]
    # Workers take every second person.
    rows = np.append(np.column_stack([cases, controls[:20]]), controls[20:])
    others = np.setdiff1d(np.arange(len(cohort)), rows)
    assert len(rows) == 65 and not is_case[rows[1::2]].any()

    def score():
        topology = dg.build_topology(open_genotypes(study / "region"), genes=study / "genes.csv")
        options = {"batch_size": 32, "epochs": 60}
        model = dg.GenNet(topology, **options) if kind == "gennet" else dg.FNN(**options)
        return model.fit(cohort[rows], validation=cohort[others[:100]]).score(cohort[others[100:]])

    with dg.Runtime(cluster=ray_cluster, workers=2) as runtime:
        if kind == "fnn":
            # As in a comparison, where a kernel's holders keep the cores.
            holders = runtime.cluster.hosts()
            holders.call({0: bool, 1: bool})
        shared = score()
    assert shared > score() - 0.02 > 0.85


def test_workers_that_cannot_be_placed_are_not_waited_on(study, ray_cluster, tmp_path, monkeypatch):
    import ray

    where = ("--cluster", ray_cluster, "--workers", 3, "--out", tmp_path / "run")
    assert "Lower --workers" in refused(*fnn(study), *where)
    cohort = dg.Cohort(study / "region", pheno=study / "region.csv")
    assert cohort.shape == (regional.N, regional.M)
    monkeypatch.setattr("distgen.runtime.clusters.ray_train.PLACEMENT_SECONDS", 1)
    with dg.Runtime(cluster=ray_cluster, workers=2):
        ray.get(ray.util.placement_group([{"CPU": 1}]).ready())  # Another job takes a core.
        with pytest.raises(ClusterError, match="could not start 2 workers"):
            dg.FNN().fit(cohort)


@pytest.mark.parametrize("kind", ["ray_cluster", "dask_cluster"])
def test_a_scan_on_a_cluster_is_that_of_one_machine(kind, study, uploaded, s3_server, request, tmp_path):
    options = ("--scan", "--genes", study / "genes.csv", *regional.QUICK)
    where = ("--cluster", request.getfixturevalue(kind), "--workers", 2, "--scratch", f"{uploaded}/scratch")
    run(*fnn(study), *options, "--out", tmp_path / "alone")
    run(*fnn(uploaded), *options, *where, "--out", f"{uploaded}/run")
    assert File(f"{uploaded}/run/scan.tsv").read() == (tmp_path / "alone/scan.tsv").read_bytes()
    assert not s3_server.keys(f"{uploaded}/scratch")
