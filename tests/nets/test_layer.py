"""The fused layer against a dense masked layer in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from distgen import Runtime
from distgen.data.genotypes import genotypes_from_array
from distgen.errors import DistgenError
from distgen.nets import passes, shards
from distgen.nets.coding import Coding
from distgen.nets.layer import SparseLayer

N_SAMPLES, N_VARIANTS, N_GENES = 151, 700, 12


def study(seed=0):
    """Common and rare variants of either allele, with missing calls, in overlapping and empty genes."""
    random = np.random.default_rng(seed)
    p = random.choice([0.3, 0.6, 0.02, 0.009, 0.993], N_VARIANTS)
    dosages = random.binomial(2, p[:, None], (N_VARIANTS, N_SAMPLES))
    dosages[p == 0.009, 3] = 2
    dosages[random.random(dosages.shape) < 0.05] = -1
    sizes = [0, 1, 3, 16, 0, 17, 64, 65, 300, 500, 40, 0]
    source = np.concatenate([random.choice(N_VARIANTS, size, replace=False) for size in sizes])
    target = np.repeat(np.arange(N_GENES), sizes)
    shuffled = random.permutation(np.append(np.arange(len(source)), [5, 9]))  # two edges are listed twice
    return dosages, p, source[shuffled], target[shuffled]


def standardized(dosages, p):
    """Samples × variants. A rare variant counts its minor allele, on the scale of a frequency of 1%."""
    rare = np.minimum(p, 1 - p) < 0.01
    values = np.where(rare, np.where(p > 0.5, 2 - dosages.T, dosages.T), dosages.T - 2 * p)
    return np.where(dosages.T < 0, 0, values / np.sqrt(np.where(rare, 2 * 0.01 * 0.99, 2 * p * (1 - p))))


def randomized(layer):
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.copy_(0.1 * torch.randn(parameter.shape, generator=generator))
    return layer


def assert_matches_dense(layer, inputs, values, activation, statistics):
    """Compare outputs, gradients and running statistics. `values` is the float64 form of `inputs`."""
    twins = {name: value.detach().cpu().double().requires_grad_() for name, value in layer.named_parameters()}
    weights = torch.cat([twins["weight"], twins["rare_weight"]], 2)
    dense = torch.zeros(*weights.shape[:2], layer.n_nodes, values.shape[-1], dtype=torch.float64)
    dense[:, :, layer.target, layer.source] = weights
    sums = values @ dense.flatten(1, 2).transpose(1, 2) + twins["bias"][:, None]
    leak = twins["leak"][:, None] if activation == "prelu" else float(activation is None)
    active = sums.tanh() if activation == "tanh" else torch.where(sums > 0, sums, leak * sums)
    expected = torch.stack(
        [
            functional.batch_norm(one, mean, variance, training=layer.training, eps=1e-3)
            for one, mean, variance in zip(active, *statistics, strict=True)
        ]
    )
    if not layer.training and layer.nodes.restraint:
        expected = expected / (1 + expected**2 / 64).sqrt()
    layer.zero_grad()
    found = layer(inputs)
    errors = torch.randn(found.shape, generator=torch.Generator().manual_seed(2))
    found.backward(errors.to(found.device))
    expected.backward(errors.double())
    pairs = [(found, expected), (layer.mean, statistics[0]), (layer.variance, statistics[1])]
    pairs += [(value.grad, twins[name].grad) for name, value in layer.named_parameters() if value.numel()]
    if values.requires_grad:
        pairs.append((inputs.grad, values.grad))
    for ours, theirs in pairs:
        torch.testing.assert_close(
            ours.cpu().double(), theirs, rtol=0, atol=2e-5 * max(5, theirs.abs().max().item())
        )


@pytest.fixture
def every_thread(monkeypatch):
    """Cut even the smallest work into three parts."""
    for module in (passes, shards):
        monkeypatch.setattr(module, "parts_for", lambda microseconds: 3)


@pytest.mark.parametrize(
    ("activation", "models", "channels", "size"),
    [("tanh", 1, 1, 64), ("tanh", 7, 1, 100), ("relu", 2, 2, 50), ("prelu", 2, 1, 64), (None, 1, 1, 140)],
)
def test_genotypes_give_the_dense_outputs_and_gradients(activation, models, channels, size, every_thread):
    dosages, p, source, target = study()
    options = {
        "models": models,
        "channels": channels,
        "activation": activation,
        "batch_size": 64 if models > 1 else None,
    }
    layer = randomized(
        SparseLayer(source, target, N_VARIANTS, N_GENES, coding=Coding.standardized(p), **options)
    )
    assert sorted(zip(layer.source, layer.target, strict=True)) == sorted(
        set(zip(source, target, strict=True))
    )
    values, batches = torch.tensor(standardized(dosages, p)), layer.batches(genotypes_from_array(dosages))
    statistics = layer.mean.double(), layer.variance.double()
    for training in (True, False):
        seen = []
        for rows, batch in batches.epoch(size, np.random.default_rng(0)):
            assert_matches_dense(layer.train(training), batch, values[rows], activation, statistics)
            seen.extend(rows)
        assert sorted(seen) == list(range(N_SAMPLES)) != seen


@pytest.mark.parametrize("shared", [True, False])
def test_real_values_give_the_dense_outputs_and_gradients(shared, every_thread):
    _, _, source, target = study()
    layer = randomized(SparseLayer(source, target, N_VARIANTS, N_GENES, models=2, channels=2))
    shape = (70, N_VARIANTS) if shared else (2, 70, N_VARIANTS)
    inputs = (3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).requires_grad_()
    statistics = layer.mean.double(), layer.variance.double()
    assert_matches_dense(layer, inputs, inputs.detach().double().requires_grad_(), "tanh", statistics)


def test_one_hot_inputs_are_standardised_indicators():
    dosages, p, source, target = study()
    shares = np.column_stack([(1 - p) ** 2, 2 * p * (1 - p), p**2])
    layer = randomized(SparseLayer(source, target, N_VARIANTS, N_GENES, coding=Coding.one_hot(p, shares)))
    columns, counts = [], standardized(dosages, p)
    for j, calls in enumerate(dosages):
        if min(p[j], 1 - p[j]) < 0.01:
            columns.append(counts[:, j])
            continue
        for genotype, share in enumerate(shares[j]):
            sd = np.sqrt(max(share * (1 - share), 2 * 0.01 * 0.99))
            columns.append(np.where(calls < 0, 0, ((calls == genotype) - share) / sd))
    batch = layer.batches(genotypes_from_array(dosages)).take(np.arange(N_SAMPLES))
    statistics = layer.mean.double(), layer.variance.double()
    assert_matches_dense(layer, batch, torch.tensor(np.column_stack(columns)), "tanh", statistics)


def test_swapped_and_absent_variants_and_scratch_files_change_nothing(monkeypatch):
    dosages, p, source, target = study()
    layer = randomized(SparseLayer(source, target, N_VARIANTS, N_GENES, coding=Coding.standardized(p))).eval()
    random, everyone = np.random.default_rng(0), np.arange(N_SAMPLES)
    order, swapped, absent = random.permutation(N_VARIANTS), *(random.random((2, N_VARIANTS)) < 0.3)
    expected = layer(
        layer.batches(genotypes_from_array(np.where(absent[:, None], -1, dosages))).take(everyone)
    )
    other = genotypes_from_array(np.where(swapped[:, None] & (dosages >= 0), 2 - dosages, dosages)[order])
    monkeypatch.setattr(shards, "_BLOCK_BYTES", 1024)
    prints = set()
    for memory in ("100GB", "4kB"):
        with Runtime(memory=memory):
            batches = layer.batches(other, rows=np.where(absent, -1, np.argsort(order)), swapped=swapped)
        assert batches.spilled == (memory == "4kB")
        assert torch.equal(torch.cat([layer(batch) for _, batch in batches.epoch(64)], 1), expected)
        prints.add(batches.fingerprint())
    assert len(prints) == 1


def test_inputs_that_do_not_fit_are_refused():
    dosages, p, source, target = study()
    with pytest.raises(DistgenError, match="numbered from 0"):
        SparseLayer(source, target, 10, N_GENES)
    real = SparseLayer(source, target, N_VARIANTS, N_GENES)
    coded = SparseLayer(source, target, N_VARIANTS, N_GENES, coding=Coding.standardized(p))
    small = SparseLayer([0], [0], N_VARIANTS, 1, coding=Coding.standardized(p))
    batch = small.batches(genotypes_from_array(dosages)).take(np.arange(4))
    for layer, inputs in (
        (real, torch.zeros(4, 5)),
        (real, batch),
        (coded, torch.zeros(4, 700)),
        (coded, batch),
    ):
        with pytest.raises(DistgenError, match="This layer reads"):
            layer(inputs)
