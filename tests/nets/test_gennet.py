"""GenNet and the LASSO, from the API and the command line, on simulated truths."""

import json
import signal
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LassoCV
from sklearn.metrics import r2_score

import distgen as dg
from distgen.data.genotypes import genotypes_from_array
from distgen.data.genotypes.plink import write_plink
from distgen.data.topology import Topology
from distgen.nets.importance import path_sums
from tests.studies import refused, run

N, M = 1500, 120
QUICK = {"lr": 0.01, "l1": 0.01, "epochs": 8}
NAMES = [f"v{number + 1}" for number in range(M)]
# Twelve genes of ten variants, v1 in two of them, and three pathways, gene0 in two of them.
GENES = np.append(np.arange(M), 0), np.append(np.arange(M) // 10, 5)
PATHWAYS = np.append(np.arange(12), 0), np.append(np.arange(12) // 4, 2)
SHALLOW = Topology.from_edges(NAMES, {"gene": GENES})
DEEP = Topology.from_edges(NAMES, {"gene": GENES, "pathway": PATHWAYS})


@cache
def calls():
    """Variants × samples. The last gene's variants are rare, and v120 has its REF allele rare."""
    random = np.random.default_rng(0)
    p = np.concatenate([random.uniform(0.2, 0.8, M - 10), [0.005] * 9, [0.995]])
    dosages = random.binomial(2, p[:, None], (M, N))
    return np.where(random.random((M, N)) < 0.01, -1, dosages)


def z(variant):
    values = np.ma.masked_less(calls()[variant], 0)
    return ((values - values.mean()) / values.std()).filled(0)


def noise(seed=1):
    return np.random.default_rng(seed).normal(size=N)


def table(**columns):
    return pd.DataFrame({"IID": [f"s{number + 1}" for number in range(N)], **columns})


def cohort(trait, **options):
    return dg.Cohort(genotypes_from_array(calls()), pheno=table(y=trait), **options)


def additive():
    return 50 + 10 * (z(21) - 0.7 * z(25) + 0.5 * z(72) + noise())


def top(model, layer, count):
    return model.importance_.query("layer == @layer")["name"][:count].tolist()


@pytest.fixture
def files(tmp_path):
    genotypes = genotypes_from_array(calls())
    write_plink(tmp_path / "g", genotypes.samples, genotypes.variants, [genotypes.read(0, M)])
    table(y=additive()).to_csv(tmp_path / "y.csv", index=False)
    edges = {"source": np.take(NAMES, GENES[0]), "target": [f"gene{gene}" for gene in GENES[1]]}
    pd.DataFrame({"layer": "gene", **edges}).to_csv(tmp_path / "t.csv", index=False)
    return [tmp_path / "g", "--pheno", tmp_path / "y.csv", "--topology", tmp_path / "t.csv"]


def test_defaults_match_a_tuned_lasso_and_find_the_genes():
    train, test = cohort(additive()).split(test=0.3)
    x, held_out = np.column_stack([z(j) for j in range(M)]), cohort(additive()).samples.isin(test.samples)
    peer = LassoCV(cv=3, alphas=20).fit(x[~held_out], train.trait.values)
    expected = r2_score(test.trait.values, peer.predict(x[held_out]))
    network, lasso = dg.GenNet(SHALLOW).fit(train), dg.Lasso().fit(train)
    assert min(network.score(test), lasso.score(test)) > expected - 0.02
    assert top(network, "gene", 2) == ["gene2", "gene7"]
    for model in (network, lasso):
        effects = model.importance_.set_index("name")["effect"]
        np.testing.assert_allclose(effects[["v22", "v26", "v73"]], [10, -7, 5], atol=2)


def test_defaults_find_an_interaction_that_rewiring_and_the_lasso_cannot():
    train, test = cohort(z(31) * z(36) + 0.7 * noise()).split(test=0.3)
    model = dg.GenNet(SHALLOW).fit(train)
    assert model.score(test) > 0.2 and sorted(top(model, "variant", 2)) == ["v32", "v37"]
    assert dg.Lasso().fit(train).score(test) < 0.02
    assert dg.GenNet(SHALLOW, rewire=True, **QUICK).fit(train).score(test) < 0.02


def test_rare_variants_are_learned_with_their_sign():
    carried = np.clip(calls()[110:119], 0, None).sum(axis=0) + (calls()[119] == 1)
    model = dg.GenNet(SHALLOW).fit(cohort(3 * carried + noise()))
    effects = model.importance_.set_index("name")["effect"]
    assert top(model, "gene", 1) == ["gene11"] and effects["v120"] < 0 < effects[NAMES[110:119]].min()


def test_a_network_of_rare_variants_alone():
    topology = Topology.from_edges(NAMES[110:], {"gene": (np.arange(10), np.arange(10) // 5)})
    people = cohort(4 * np.clip(calls()[110:115], 0, None).sum(axis=0) + noise())
    model = dg.GenNet(topology).fit(people)
    assert model.score(people) > 0.35 and top(model, "gene", 1) == ["gene0"]


def test_one_hot_inputs_let_the_lasso_fit_dominance():
    train, test = cohort(2.0 * (calls()[3] == 1) + 0.5 * noise()).split(test=0.3)
    model = dg.Lasso(one_hot=True).fit(train)
    assert model.score(test) > 0.7 and top(model, "variant", 1) == ["v4"]


@pytest.mark.parametrize("class_weights", [True, False])
def test_probabilities_are_calibrated_whatever_the_weighting(class_weights):
    risk = 1 / (1 + np.exp(2.5 - 1.2 * z(21)))
    people = cohort((np.random.default_rng(2).random(N) < risk).astype(int))
    predicted = dg.GenNet(SHALLOW, class_weights=class_weights, lr=0.003, l1=0.04).fit(people).predict(people)
    assert abs(predicted.mean() - risk.mean()) < 0.02 and np.corrcoef(predicted, risk)[0, 1] > 0.9


def test_covariates_add_to_the_output():
    age = 1950 + 10 * noise(3)
    people = cohort(z(21) + 0.3 * age + noise(), covar=table(age=age, square=age**2))
    model = dg.GenNet(SHALLOW, **QUICK).fit(people)
    older = cohort(
        noise(), covar=table(age=np.append(age[1:] + 1, np.nan)[np.r_[-1, 0 : N - 1]], square=(age + 1) ** 2)
    )
    change = model.predict(older) - model.predict(people)
    assert np.isnan(change.iloc[0]) and abs(change.mean() - 0.3) < 0.02 and top(model, "gene", 1) == ["gene2"]


def test_classes_get_a_probability_each(tmp_path):
    colour = np.array(["red", "dark", "fair"])[np.argmax([2 * z(1), 2 * z(41), noise()], axis=0)]
    model = dg.GenNet(SHALLOW, **QUICK)
    summary = dg.run(model, cohort(colour), tmp_path / "run")
    written = pd.read_csv(tmp_path / "run/predictions.tsv", sep="\t")
    chances = written[[f"probability_{name}" for name in summary["trait"]["classes"]]]
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(dg.load(tmp_path / "run").predict(cohort(colour)), chances, atol=1e-6)
    assert written["observed"].tolist() == colour.tolist() and summary["metrics"]["test"]["auc"] > 0.85
    wrong = (written["observed"] != written["predicted"])[written["set"] == "test"].mean()
    assert summary["metrics"]["test"]["error"] == pytest.approx(wrong)
    assert sorted(top(model, "gene", 2)) == ["gene0", "gene4"]


def test_real_values_go_through_the_same_network(files, tmp_path):
    values = table(**{name: 100 + 5 * z(j) for j, name in enumerate(NAMES)})
    values.loc[::50, "v22"], values["v3"] = np.nan, 7.0
    values.to_csv(tmp_path / "x.csv", index=False)
    values.iloc[:, [0, *range(M, 1, -1)]].to_csv(tmp_path / "fewer.csv", index=False)
    run(
        "gennet",
        "--features",
        tmp_path / "x.csv",
        *files[1:],
        "--lr",
        0.003,
        "--l1",
        0.1,
        "--out",
        tmp_path / "run",
    )
    run("predict", tmp_path / "run", "--features", tmp_path / "fewer.csv", "--out", tmp_path / "new")
    fitted, new = (pd.read_csv(tmp_path / name / "predictions.tsv", sep="\t") for name in ("run", "new"))
    assert r2_score(fitted["observed"], fitted["predicted"]) > 0.55
    np.testing.assert_allclose(new["predicted"], fitted["predicted"], atol=1)
    assert f"samples and {M} features." in (tmp_path / "run" / "report.html").read_text()
    page = (tmp_path / "new" / "report.html").read_text()
    assert f"samples and {M - 1} features." in page and "variants" not in page
    assert "Give --features" in refused("predict", tmp_path / "run", files[0], "--out", tmp_path / "other")


@pytest.mark.parametrize(
    "options",
    [{}, {"channels": 1, "activation": "prelu", "one_hot": True}, {"channels": 3, "optimizer": "adadelta"}],
)
def test_a_saved_model_predicts_a_reordered_cohort_alike(options, tmp_path):
    people = cohort(additive())
    model = dg.GenNet(DEEP, l1=0.03, epochs=6, **options).fit(people)
    model.save(tmp_path / "model")
    loaded, order = dg.load(tmp_path / "model"), np.random.default_rng(0).permutation(M)
    variants = people.genotypes.variants.take(order).rename(columns={"ref": "alt", "alt": "ref"})
    other = genotypes_from_array(np.where(calls() < 0, -1, 2 - calls())[order], variants=variants)
    np.testing.assert_allclose(loaded.predict(dg.Cohort(other)), model.predict(people), rtol=1e-6)
    np.testing.assert_allclose(loaded.predict(people[[7]]), model.predict(people).iloc[7], rtol=1e-6)
    pd.testing.assert_frame_equal(loaded.importance_, model.importance_)
    assert model.score(people) > 0.5 and top(model, "gene", 1) == ["gene2"]
    assert not any(b"s1499" in file.read_bytes() for file in (tmp_path / "model").iterdir())


def test_importance_is_the_sum_over_listed_paths():
    people = cohort(additive())
    model = dg.GenNet(DEEP, lr=0.01, l1=0, epochs=2).fit(people[:1000], validation=people[1000:])
    layers, spreads = list(model.network_.layers), model._input_spreads()
    # Each node's gain, from the slope of tanh at each training person's sum.
    values = torch.tensor(np.column_stack([np.where(row < 0, np.nan, row) for row in calls()[:, :1000]]))
    coding = model._coding()
    values[:, -1] = 2 - values[:, -1]
    values, steps = ((values - torch.tensor(coding.centre)) * torch.tensor(coding.scale)).nan_to_num(), []
    for layer in layers:
        dense = torch.zeros(layer.channels, layer.n_nodes, layer.n_inputs, dtype=torch.float64)
        dense[:, layer.target, layer.source] = layer.edge_weights()[0].detach().double()
        dense = dense.flatten(0, 1)
        if layer.nodes:
            active, sd = (values @ dense.T + layer.bias[0].detach()).tanh(), (layer.variance[0] + 0.01).sqrt()
            normal = (active - layer.mean[0]) / sd
            held = (1 + normal**2 / 64) ** -0.5
            values, dense = normal * held, dense * (((1 - active**2) * held**3).mean(0) / sd)[:, None]
        steps.append(dense.numpy())
    paths = np.einsum("v,gv,pg,op->vgp", spreads, *steps)
    nodes, _, effects = path_sums(layers, model._gains, spreads)
    for found, others in zip(nodes, [(1, 2), (0, 2), (0, 1)], strict=True):
        np.testing.assert_allclose(found, np.abs(paths).sum(others), rtol=1e-3)
    np.testing.assert_allclose(effects, paths.sum((1, 2)), atol=1e-5)
    by_gene = np.abs(paths).reshape(M, 2, 12, 2, 3).sum((0, 1, 3)) / np.abs(paths).sum()
    genes = model.importance_.query("layer == 'gene'").set_index("name")["importance"]
    np.testing.assert_allclose(genes[[f"gene{gene}" for gene in range(12)]], by_gene.sum(1), rtol=1e-3)
    edges = model.tables()["edges"].set_index(["source", "target"])["importance"]
    assert len(edges) == 13 and edges["gene0", "pathway2"] == pytest.approx(by_gene[0, 2], rel=1e-3)


def test_a_seed_repeats_on_any_threads_and_memory(monkeypatch, on_cpu):
    people, model = cohort(additive()), dg.GenNet(DEEP, **QUICK)
    with dg.Runtime(threads=1):
        first = clone(model).fit(people).predict(people)
    for module in ("passes", "shards", "optimizer"):
        monkeypatch.setattr(f"distgen.nets.{module}.parts_for", lambda microseconds: 2)
    with dg.Runtime(threads=2, memory="10MB"):
        assert model.fit(people)._batches(people, "position", "cpu")[0].spilled
        assert model.predict(people).equals(first)
    assert not model.set_params(seed=1).fit(people).predict(people).equals(first)


def test_the_test_set_s_trait_changes_nothing(tmp_path):
    sets = np.resize(["train", "train", "test"], N)
    for name, trait in (("a", additive()), ("b", np.where(sets == "test", 1000 * noise(5), additive()))):
        summary = dg.run(dg.GenNet(SHALLOW, epochs=3), cohort(trait), tmp_path / name, split=table(set=sets))
    assert summary["sets"] == {"train": 800, "validation": 200, "test": 500}
    for file in (tmp_path / "a/model").iterdir():
        assert file.read_bytes() == (tmp_path / "b/model" / file.name).read_bytes()


def test_a_killed_command_resumes_to_the_same_run(files, tmp_path, on_cpu):
    command = ["gennet", *files, "--epochs", 9, "--out"]
    killer = (
        "import os, signal; from distgen.cli import main; from distgen.nets.checkpoints import Checkpoint\n"
        "write = Checkpoint.write\n"
        "def write_and_die(self, tensors, values):\n"
        "    write(self, tensors, values)\n"
        "    if values['epoch'] == 7: os.kill(os.getpid(), signal.SIGKILL)\n"
        "Checkpoint.write = write_and_die; main()"
    )
    killed = subprocess.run([sys.executable, "-c", killer, *map(str, command), tmp_path / "run"], check=False)
    assert killed.returncode == -signal.SIGKILL and not (tmp_path / "run").exists()
    run(*command, tmp_path / "run")
    run(*command, tmp_path / "whole")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["training"]["resumed_after_epoch"] == 7 and not list(tmp_path.glob("*checkpoints"))
    assert summary["sets"] == {"train": 900, "validation": 300, "test": 300}
    for name in ("predictions.tsv", "importance.tsv"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_variants_outside_the_topology_are_counted(files, tmp_path):
    edges = pd.read_csv(tmp_path / "t.csv")
    edges[edges["target"] != "gene3"].to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "out.txt").write_text("v1\nv2\n")
    run("gennet", *files, "--exclude", tmp_path / "out.txt", "--epochs", 1, "--out", tmp_path / "run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["variants"], summary["variants_left_out"]["not in the topology"]) == (108, 10)
    importance = pd.read_csv(tmp_path / "run/importance.tsv", sep="\t").groupby("layer")["importance"]
    assert importance.size().to_dict() == {"gene": 11, "variant": 108}
    np.testing.assert_allclose(importance.sum(), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lr", 0], "--lr must"),
        (["--l1", -1], "--l1 must"),
        (["--batch-size", 1], "--batch-size must"),
        (["--channels", 0], "--channels must"),
        (["--activation", "gelu"], "tanh, relu, prelu"),
        (["--validation", 0], "needs validation people"),
        (["--twin-concordance", 0.5], "needs both"),
        (["--twin-concordance", 0.5, "--prevalence", 0.01], "for a binary trait"),
        (["--twin-concordance", 0.01, "--prevalence", 0.5], "is below --prevalence"),
        (["--kinship", 0.1], "does nothing without --relatives"),
        (["--memory", "100kB"], "of memory"),
    ],
)
def test_bad_options_are_refused(files, tmp_path, options, message):
    assert message in refused("gennet", *files, *options, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_no_topology_and_shared_validation_people_are_refused():
    people = cohort(additive())
    with pytest.raises(dg.DistgenError, match="needs --topology"):
        dg.GenNet().fit(people)
    with pytest.raises(dg.DistgenError, match="100 validation people are training people"):
        dg.Lasso().fit(people[:1000], validation=people[900:])
