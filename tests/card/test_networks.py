"""The networks' kernels on the card, or in Triton's interpreter: against float64, PyTorch, and the processor's."""

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from distgen.data.genotypes import genotypes_from_array
from distgen.errors import DistgenError
from distgen.nets import card_batches
from distgen.nets.coding import Coding
from distgen.nets.devices import placed
from distgen.nets.layer import SparseLayer
from distgen.nets.network import Network, SparseParameter
from distgen.nets.optimizer import Optimizer
from distgen.ops.card import DEVICE, INTERPRETED
from tests.nets.test_layer import (
    N_GENES,
    N_SAMPLES,
    N_VARIANTS,
    assert_matches_dense,
    randomized,
    standardized,
    study,
)

card_only = pytest.mark.skipif(INTERPRETED, reason="it needs a GPU")


def slow(*values):
    """A case that would take the interpreter long."""
    return pytest.param(*values, marks=card_only)


def coded_layer(**options):
    dosages, p, source, target = study()
    layer = SparseLayer(source, target, N_VARIANTS, N_GENES, coding=Coding.standardized(p), **options)
    return randomized(layer), dosages, p


@pytest.mark.parametrize(
    ("activation", "models", "channels", "size"),
    [
        ("tanh", 1, 2, 100),
        ("prelu", 2, 1, 50),
        slow("tanh", 1, 1, 64),
        slow("tanh", 10, 2, 64),
        slow("relu", 11, 3, 65),
        slow(None, 1, 1, 140),
    ],
)
def test_genotypes_give_the_dense_outputs_and_gradients(activation, models, channels, size):
    layer, dosages, p = coded_layer(models=models, channels=channels, activation=activation, batch_size=64)
    values, statistics = (
        torch.tensor(standardized(dosages, p)),
        (layer.mean.double(), layer.variance.double()),
    )
    with placed(layer, "cuda"):
        batches = layer.batches(genotypes_from_array(dosages)).epoch(size, np.random.default_rng(0))
        for training, (rows, batch) in zip((True, False), batches, strict=False):
            assert_matches_dense(layer.train(training), batch, values[rows], activation, statistics)


@pytest.mark.parametrize("shared", [True, False])
def test_real_values_give_the_dense_outputs_and_gradients(shared):
    # The first input feeds 18 nodes, and the first node reads 270 inputs: both are cut into pieces.
    source, target = np.r_[np.zeros(18, int), np.arange(270)], np.r_[np.arange(18), np.zeros(270, int)]
    layer = randomized(SparseLayer(source, target, 272, 19, models=2, channels=1 if INTERPRETED else 2))
    values = torch.randn((70, 272) if shared else (2, 40, 272), generator=torch.Generator().manual_seed(0))
    statistics = layer.mean.double(), layer.variance.double()
    with placed(layer, "cuda"):
        inputs = values.to(DEVICE, copy=True).requires_grad_()
        assert_matches_dense(layer, inputs, values.double().requires_grad_(), "tanh", statistics)


@pytest.mark.parametrize("n_chosen", [25, slow(140), 70])
def test_batches_are_the_processor_s_wherever_they_are_held(n_chosen, monkeypatch):
    layer, dosages, _ = coded_layer()
    random, some = np.random.default_rng(0), np.arange(2, n_chosen)
    genotypes = genotypes_from_array(dosages).select(samples=random.permutation(N_SAMPLES)[:n_chosen])
    swapped, absent = random.random((2, N_VARIANTS)) < 0.1
    options = {"rows": np.where(absent, -1, np.arange(N_VARIANTS)), "swapped": swapped}
    expected = list(layer.batches(genotypes, **options).subset(some).epoch(50, np.random.default_rng(1)))
    monkeypatch.setattr(card_batches, "_BLOCK_BYTES", 1024)
    prints = set()
    # All on the card; the words but not the carriers; and nothing, with the host's copy in a file.
    for most, reserved, room in ((10**6, 0, 1e9), (10, 0, 1e9), (10**6, 1e15, 0)):
        monkeypatch.setattr(card_batches, "_MOST_SORTED", most)
        batches = layer.batches(genotypes, device="cuda", reserved=reserved, room=room, **options).subset(
            some
        )
        assert (batches.streams, batches.spilled) == (most == 10 or not room, not room)
        for (rows, ours), (same, theirs) in zip(
            batches.epoch(50, np.random.default_rng(1)), expected, strict=True
        ):
            keys, words = ours.keys.cpu().numpy(), ours.words.cpu().numpy().view(np.uint32)
            assert np.array_equal(rows, same) and np.array_equal(np.sort(keys[keys >= 0]), theirs.keys)
            assert np.array_equal(words[:, : len(rows)], theirs.words[:, : len(rows)])
        prints.add(batches.fingerprint())
    assert len(prints) == 1 and batches.subset(np.arange(len(some))[::-1]).fingerprint() not in prints


def test_inputs_on_another_device_are_refused():
    layer, dosages, _ = coded_layer()
    batch = layer.batches(genotypes_from_array(dosages)).take(np.arange(4))
    with placed(layer, "cuda"), pytest.raises(DistgenError, match="its inputs are not"):
        layer(batch)


class Weights(Network):
    def __init__(self):
        super().__init__()
        self.common, self.rare = (
            torch.nn.Parameter(torch.zeros(2, 1100)),
            SparseParameter(torch.zeros(2, 3, 50)),
        )

    def l1(self):
        return {"common": 1.0, "rare": 0.5}


@pytest.mark.parametrize("method", ["adam", "adadelta"])
@pytest.mark.parametrize("l1", [0.0, 0.3])
def test_the_optimiser_steps_as_pytorch_s_and_shrinks_as_the_processor_s(method, l1):
    rates, n_steps, generator = [0.5, 0.01], 3 if INTERPRETED else 150, torch.Generator().manual_seed(0)
    common, rare = (torch.randn(n_steps, 2, *shape, generator=generator) for shape in ([1100], [3, 9]))
    visits = torch.rand(n_steps, 50, generator=generator).argsort(1)[:, :9]

    def stepped(device, padding):
        with placed(network := Weights(), device) as place:
            optimizer = Optimizer(network, method)
            optimizer.prepare(rates, [l1, 2 * l1])
            for slopes, columns, touched in zip(
                common.to(place), visits.to(place), rare.to(place), strict=True
            ):
                network.common.grad = slopes
                network.rare.touched = pad(columns, padding, value=-1), pad(touched, padding)
                optimizer.step()
        return network.state_dict()

    ours, tolerance = stepped("cuda", (2, 1)), {"rtol": 1e-4, "atol": 1e-4 if method == "adam" else 1e-7}
    torch.testing.assert_close(ours, stepped("cpu", (0, 0)), **tolerance)
    assert (ours["common"] == 0).any() == bool(l1)
    if not l1:
        theirs = [torch.zeros(1100, dtype=torch.float64, requires_grad=True) for _ in rates]
        groups = [{"params": [weight], "lr": rate} for weight, rate in zip(theirs, rates, strict=True)]
        peer = (
            torch.optim.Adam(groups) if method == "adam" else torch.optim.Adadelta(groups, rho=0.95, eps=1e-7)
        )
        for slopes in common.double():
            theirs[0].grad, theirs[1].grad = slopes
            peer.step()
        torch.testing.assert_close(ours["common"].double(), torch.stack(theirs), **tolerance)
