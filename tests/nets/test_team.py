"""Training on several workers, with threads in their place. validation/ runs the same on Ray."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import distgen as dg
from distgen.errors import DistgenError, StorageError
from distgen.nets.batches import ArrayBatches, Examples
from distgen.nets.checkpoints import Checkpoint
from distgen.nets.shards import Shards
from distgen.runtime.files import File
from distgen.workflows import scanning
from tests.nets import regional
from tests.nets.teams import mock_cluster, together
from tests.nets.test_trainer import SLOPES, Candidate, examples, fit
from tests.studies import refused, run

TRAIT = regional.FIRST + regional.SECOND + regional.noise(0.7)
# Five rare variants beside the region's common ones.
CALLS = np.vstack([regional.CALLS, np.arange(regional.N) % 150 == np.arange(5)[:, None]])
VARIANTS = pd.DataFrame({"position": [*regional.POSITIONS, *range(9000, 9005)]})
GENES = pd.DataFrame(
    {"gene": ["A", "B", "C"], "chromosome": "1", "start": [1, 2001, 3001], "end": [2000, 3000, 9999]}
)
MODELS = {
    "gennet": lambda people: dg.GenNet(
        dg.build_topology(people.genotypes, genes=GENES), epochs=15, batch_size=32
    ),
    "lasso": lambda people: dg.Lasso(epochs=15, batch_size=32),
    "fnn": lambda people: dg.FNN("1:1-8000", **regional.SMALL),
    "nn": lambda people: dg.NN(**regional.SMALL),
}


@pytest.fixture(scope="module")
def people():
    return regional.cohort(regional.table(y=TRAIT), CALLS, VARIANTS).split(test=0.3)


def share_of(data, team):
    inputs = ArrayBatches(data.inputs.arrays[0][team.share])
    return Examples(inputs, data.covariates[team.share], data.targets[:, team.share])


# With 67, one worker has two batches and the other one. With 4,162 they also average within an epoch.
@pytest.mark.parametrize(("size", "n"), [(2, 65), (2, 67), (3, 100), (2, 4162)])
def test_workers_end_alike_and_judge_on_everybody(size, n, monkeypatch):
    if n > 1000:
        monkeypatch.setattr("distgen.nets.team._SENT_ALONE", 1)

    def work(team):
        with team.joined():
            shares = {
                "training": share_of(examples(n=n), team),
                "validation": share_of(examples(1, 51), team),
            }
            return fit([Candidate(1e-5), Candidate(0.03)], **shares, batch_size=32, epochs=60)

    (network, result), *others = together(size, n, work)
    assert all(torch.equal(network.weight, other.weight) and result == found for other, found in others)
    weights, judges = network.weight.detach().numpy().ravel(), examples(1, 51)
    np.testing.assert_allclose(weights, SLOPES, atol=0.15)
    errors = judges.inputs.arrays[0] @ weights - judges.targets[0, :, 0]
    assert result.records[1].best() == pytest.approx(np.mean(errors**2), rel=1e-5)


@pytest.mark.parametrize("kind", MODELS)
def test_one_worker_changes_nothing_and_three_are_as_accurate(kind, people):
    train, test = people
    alone = MODELS[kind](train).fit(train)
    with mock_cluster(1):
        one = MODELS[kind](train).fit(train)
    with mock_cluster(3):
        three = MODELS[kind](train).fit(train)
    assert one.predict(test).equals(alone.predict(test))
    assert one.tables()["importance"].equals(alone.tables()["importance"])
    assert three.summary_["training"]["workers"] == 3
    assert three.score(test) > alone.score(test) - 0.03 > 0.6


def test_a_worker_reads_only_its_share(people, monkeypatch):
    read, start = [], Shards.__init__

    def note(self, genotypes, *arguments, **options):
        read.append(list(genotypes.samples))
        start(self, genotypes, *arguments, **options)

    monkeypatch.setattr(Shards, "__init__", note)
    with mock_cluster(2):
        dg.Lasso(epochs=1).fit(people[0])
    assert sorted(map(len, read)) == [210, 210]
    assert sorted(person for share in read for person in share) == sorted(people[0].samples)


@pytest.mark.parametrize("size", [1, 4])
def test_a_rare_variant_on_one_worker_bears_the_whole_penalty(size):
    # Four carriers, who all fall to the first worker. The LASSO's weight is then a soft threshold.
    n, l1 = 400, 0.1
    calls = np.isin(np.arange(2 * n) % n, [0, 100, 200, 300]).astype(int)
    trait = calls * 3.0 + np.tile([0.3, -0.3, -0.3, 0.3, -0.3, 0.3, 0.3, -0.3], n // 4)
    genotypes = dg.data.genotypes.genotypes_from_array(calls[None])
    cohort = dg.Cohort(
        genotypes, pheno=pd.DataFrame({"IID": genotypes.samples.get_level_values(1), "y": trait})
    )
    with mock_cluster(size):
        model = dg.Lasso(lr=0.01, l1=l1, batch_size=20, epochs=150, patience=150)
        model.fit(cohort[:n], validation=cohort[n:])
    x, y = calls[:n] / np.sqrt(2 * 0.01 * 0.99), trait[:n] / trait[:n].std()
    covariance = np.cov(x, y, ddof=0)
    found = model.network_.layer.rare_weight.item()
    assert found == pytest.approx((covariance[0, 1] - l1 / 2) / covariance[0, 0], abs=0.04)


@pytest.mark.parametrize("place", ["beside", "scratch", "bucket"])
def test_workers_resume_to_the_same_result_and_leave_nothing(
    place, people, tmp_path, monkeypatch, request, on_cpu
):
    root = request.getfixturevalue("bucket") if place == "bucket" else str(tmp_path)
    options, write = {"scratch": tmp_path / "scratch"} if place == "scratch" else {}, Checkpoint.write

    def write_and_fail(self, tensors, values):
        write(self, tensors, values)
        if values["epoch"] == 3:
            raise StorageError("The store is gone.")

    def fit_into(name):
        with mock_cluster(2, **options):
            return dg.run(MODELS["gennet"](people[0]), people[0], f"{root}/{name}")["training"]

    whole = fit_into("whole")
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Checkpoint, "write", write_and_fail)
        fit_into("run")
    (kept,) = (name for name in File(root).contents() if not name.startswith("whole/"))
    assert kept.startswith("scratch/" if options else ".run.checkpoints/")
    assert fit_into("run") == whole | {"resumed_after_epoch": 3}
    assert File(f"{root}/run/predictions.tsv").read() == File(f"{root}/whole/predictions.tsv").read()
    assert {name.partition("/")[0] for name in File(root).contents()} == {"whole", "run"}


def test_a_refusal_on_one_worker_ends_them_all(people, tmp_path, monkeypatch):
    seen = iter([True, False])
    monkeypatch.setattr(File, "exists", lambda self: next(seen))
    with mock_cluster(2), pytest.raises(DistgenError, match="--scratch that every worker sees"):
        dg.Lasso().fit(people[0], checkpoints=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cluster", "options", "message"),
    [
        ({"size": 2, "address": "ray://head:10001"}, {}, "ray job submit"),
        ({"size": 100}, {}, "too few for 100 workers"),
        ({"size": 2}, {"lr": 1e30}, "lower --lr"),
    ],
)
def test_refusals(cluster, options, message, people):
    with mock_cluster(**cluster), pytest.raises(DistgenError, match=message):
        dg.NN(**regional.SMALL | options).fit(people[0])


def test_on_dask_the_report_says_that_this_process_trained(people, tmp_path):
    with mock_cluster(2, name="Dask"):
        summary = dg.run(dg.Lasso(epochs=2), people[0], tmp_path / "run")
    assert summary["training"]["workers"] == 0
    assert "not on the Dask cluster" in (tmp_path / "run/report.html").read_text()


def test_a_killed_scan_goes_on_unless_the_trait_changed(people, tmp_path, monkeypatch):
    model, fit_genes = dg.FNN(genes=GENES, layers=0), scanning._fit_genes

    def fail_at_the_last(study, baseline, genes):
        if genes[0].name == "C":
            raise StorageError("The store is gone.")
        return fit_genes(study, baseline, genes)

    with mock_cluster(2, scratch=tmp_path / "scratch"):
        with monkeypatch.context() as patch, pytest.raises(StorageError):
            patch.setattr(scanning, "_fit_genes", fail_at_the_last)
            dg.scan(model, people[0], tmp_path / "run")
        other = regional.cohort(regional.table(y=TRAIT + regional.AGE / 1e3), CALLS, VARIANTS).split(test=0.3)
        assert dg.scan(model, other[0], tmp_path / "other")["scan"]["resumed"] == 0
        assert dg.scan(model, people[0], tmp_path / "run")["scan"]["resumed"] == 2
    dg.scan(model, people[0], tmp_path / "whole")
    assert (tmp_path / "run/scan.tsv").read_text() == (tmp_path / "whole/scan.tsv").read_text()
    assert not list((tmp_path / "scratch").iterdir())


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    regional.fileset("cohort", CALLS, VARIANTS)
    regional.table(y=TRAIT).to_csv("traits.csv", index=False)
    GENES.to_csv("genes.csv", index=False)
    run("topology", "cohort", "--genes", "genes.csv", "--out", "topology.csv")
    return "cohort", "--pheno", "traits.csv", "--out", "run"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (("gennet", "--topology", "topology.csv"), "10 x 64 weights"),
        (("lasso", "--lr", 0.01, "--l1", 0.01), "1 x 30 weights"),
        (("fnn", "--layers", 5, "--knots", 10), "8 x 61 weights"),
        (("nn", "--layers", 5), "x 156 weights"),
        (("fnn", "--scan", "--genes", "genes.csv"), "3 networks"),
    ],
)
def test_a_dry_run_counts_no_allele_and_writes_nothing(command, expected, files, tmp_path, monkeypatch):
    before = set(tmp_path.iterdir())
    monkeypatch.setattr("distgen.data.genotypes.Genotypes._scan", None)
    assert expected in run(*command, *files, "--dry-run")
    assert set(tmp_path.iterdir()) == before


def test_a_dry_run_refuses_what_the_fit_would(files):
    assert "Raise --memory" in refused("nn", *files, "--layers", "4096,4096", "--memory", "1GB", "--dry-run")


def test_minibatches_that_do_not_fit_go_to_scratch(files, tmp_path, monkeypatch, on_cpu):
    run("lasso", *files, "--epochs", 3)
    expected, start = (tmp_path / "run/predictions.tsv").read_text(), Shards.__init__
    monkeypatch.setattr(
        Shards, "__init__", lambda *arguments, **options: start(*arguments, **options | {"room": 0})
    )
    monkeypatch.setattr("distgen.nets.scratch.default_scratch", None)
    run("lasso", *files, "--epochs", 3, "--scratch", "spill", "--overwrite")
    assert (tmp_path / "run/predictions.tsv").read_text() == expected
    assert not list((tmp_path / "spill").iterdir())
    assert "workers" not in json.loads((tmp_path / "run/summary.json").read_bytes())["training"]
