"""Whole fits on the card, or a few steps of them in Triton's interpreter, against the processor's."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import distgen as dg
from distgen.data.topology import Topology
from distgen.errors import DistgenError
from distgen.nets import card_batches
from distgen.nets.checkpoints import Checkpoint
from distgen.nets.optimizer import Optimizer
from distgen.ops.card import DEVICE, INTERPRETED
from distgen.ops.card.replay import Replays
from tests.card.test_networks import card_only, slow
from tests.nets import regional

N, EPOCHS = (150, 2) if INTERPRETED else (regional.N, 6)
# Five rare variants beside the region's common ones.
CALLS = np.vstack([regional.CALLS, np.arange(regional.N) % 200 == np.arange(5)[:, None]])
NAMES = [f"v{number}" for number in range(29)]
VARIANTS = pd.DataFrame({"position": [*regional.POSITIONS, *range(9000, 9005)], "id": NAMES})
TOPOLOGY = Topology.from_edges(
    NAMES, {"gene": (np.arange(29), np.arange(29) // 10), "pathway": ([0, 1, 1, 2], [0, 0, 1, 1])}
)
STEPS = {"epochs": EPOCHS, "batch_size": 64}
MODELS = {
    "gennet": dg.GenNet(TOPOLOGY, lr=0.003, l1=0.01, **STEPS),
    "lasso": dg.Lasso(lr=0.003, l1=0.01, **STEPS),
    "fnn": dg.FNN(layers=(6,), penalty=[1e-6, 1e-8], **STEPS),
    "nn": dg.NN(layers=(6,), weight_decay=0.01, **STEPS),
    "search": dg.GenNet(TOPOLOGY, epochs=40, batch_size=16),
}


@cache
def people():
    trait = regional.table(y=regional.FIRST + regional.AGE / 10 + regional.noise(0.7))
    return regional.cohort(trait, CALLS, VARIANTS, covar=regional.table(age=regional.AGE))[:N]


def fit(kind, device, **options):
    with dg.Runtime(device=device):
        return clone(MODELS[kind]).fit(people(), **options)


fitted = cache(fit)


def assert_identical(one, other):
    torch.testing.assert_close(one.network_.state_dict(), other.network_.state_dict(), rtol=0, atol=0)
    assert one.summary_["training"]["history"] == other.summary_["training"]["history"]


@pytest.mark.parametrize("kind", ["gennet", "lasso", "fnn", "nn"])
def test_a_fit_is_the_processor_s_and_each_predicts_on_the_other_device(kind, tmp_path):
    models = {device: fitted(kind, device) for device in ("cuda", "cpu")}
    histories = (pd.DataFrame(model.summary_["training"]["history"]) for model in models.values())
    pd.testing.assert_frame_equal(*histories, rtol=1e-3)
    tables = (model.tables()["importance"].set_index("name").sort_index() for model in models.values())
    np.testing.assert_allclose(*(table["importance"] for table in tables), atol=2e-3)
    for (device, model), other in zip(models.items(), ("cpu", "cuda"), strict=True):
        assert model.summary_["training"]["device"] == device
        model.save(tmp_path / device)
        with dg.Runtime(device=device):
            expected = model.predict(people()[:60])
        with dg.Runtime(device=other):
            np.testing.assert_allclose(dg.load(tmp_path / device).predict(people()[:60]), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["lasso", "fnn", slow("gennet"), slow("search")])
def test_a_seed_repeats_also_after_a_checkpoint_and_when_the_inputs_stream(kind, tmp_path, monkeypatch):
    whole, write, stop = fitted(kind, "cuda"), Checkpoint.write, EPOCHS // 2
    if kind == "search":
        epochs = [candidate["epochs"] for candidate in whole.summary_["training"]["candidates"]]
        # By then some candidates have stopped, and others not.
        assert min(epochs) < max(epochs)
        stop = (min(epochs) + max(epochs)) // 2

    def write_and_die(self, tensors, values):
        write(self, tensors, values)
        if values["epoch"] == stop:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("distgen.nets.run._CHECKPOINT_PAUSE", 0)
        patch.setattr(Checkpoint, "write", write_and_die)
        fit(kind, "cuda", checkpoints=tmp_path)
    monkeypatch.setattr(card_batches, "_USABLE", 0)
    resumed = fit(kind, "cuda", checkpoints=tmp_path)
    assert resumed.summary_["training"]["resumed_after_epoch"] == stop
    assert_identical(resumed, whole)


class Operations(TorchDispatchMode):
    """Lists PyTorch's operations, with their arguments but for the values of tensors."""

    def __init__(self):
        super().__init__()
        self.listed = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        shown = tree_map_only(torch.Tensor, torch.Tensor.size, (arguments, options))
        self.listed.append((operation.overloadpacket.__name__, repr(shown)))
        return operation(*arguments, **(options or {}))


@pytest.mark.skipif(not INTERPRETED, reason="on a card, recording a step tests this")
@pytest.mark.parametrize("kind", ["gennet", "fnn"])
def test_a_step_could_be_replayed(kind, monkeypatch):
    """From the second on, each step does the same, and nothing in it reads a value or brings one from the host."""
    steps, launched = {}, []

    def launch(kernel, *arguments, **options):
        launched.append(repr(tree_map_only(torch.Tensor, torch.Tensor.size, (arguments, options))))

    def note(self, function, *tensors):
        launched.clear()
        with monkeypatch.context() as patch, Operations() as operations:
            patch.setattr("triton.runtime.interpreter.InterpretedFunction.run", launch)
            function(*tensors)
        steps.setdefault((function.__name__, len(tensors[0])), []).append((operations.listed, launched[:]))
        if function.__name__ == "_score" and len(steps["_score", len(tensors[0])]) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Replays, "__call__", note)
    # The kernels are not run, so losses mean nothing.
    monkeypatch.setattr("distgen.nets.run.Run.judge", lambda *_: None)
    monkeypatch.setattr("distgen.nets.models.SparseNetwork.settle", lambda *_: None)
    with np.errstate(all="ignore"), pytest.raises(KeyboardInterrupt):
        fit(kind, "cuda")
    assert len(steps) == 3
    for _, second, third in steps.values():
        assert second == third and second[0]
        waiting = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal", "is_nonzero"}
        assert not waiting & {name for name, _ in second[0]}


@card_only
def test_steps_are_replayed(monkeypatch):
    calls, step = [], Optimizer.step
    monkeypatch.setattr(Optimizer, "step", lambda self: calls.append(step(self)))
    fit("gennet", "cuda")
    # Of 48 steps, those that load and record the whole batches and the last one.
    assert len(calls) == 4


@card_only
def test_a_full_card_gives_a_message_and_leaves_the_next_fit_unharmed():
    model, expected = dg.NN(layers=(4096, 4096), weight_decay=0.01, **STEPS), fitted("nn", "cuda")
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(DEVICE).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (300 << 20)) / total)
    try:
        with dg.Runtime(device="cuda"), pytest.raises(DistgenError, match="The GPU has too little memory"):
            model.fit(people())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_identical(fit("nn", "cuda"), expected)


@card_only
def test_a_ray_train_worker_trains_on_the_card_in_a_group_with_nccl(tmp_path):
    pytest.importorskip("ray")

    class Noting(dg.GenNet):
        def _describe(self, training):
            import torch

            torch.distributed.all_reduce(ones := torch.ones(3, device="cuda"))
            group = {"backend": torch.distributed.get_backend_config(), "sum": ones.tolist()}
            return super()._describe(training) | {"group": group}

    with dg.Runtime(cluster="ray", device="cuda", workers=1, threads=2):
        model = Noting(**MODELS["gennet"].get_params()).fit(people(), checkpoints=tmp_path)
    assert model.summary_["group"] == {"backend": "cpu:gloo,cuda:nccl", "sum": [1, 1, 1]}
    assert (model.summary_["training"]["device"], model.summary_["training"]["workers"]) == ("cuda", 1)
    assert_identical(model, fitted("gennet", "cuda"))
