"""The trainer on a plain linear network, against PyTorch's optimisers and closed forms."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso

from distgen.errors import DistgenError
from distgen.nets.batches import ArrayBatches, Examples, batch_slices
from distgen.nets.checkpoints import Checkpoint
from distgen.nets.network import Network
from distgen.nets.optimizer import Optimizer
from distgen.nets.outcomes import Outcome
from distgen.nets.search import Candidate
from distgen.nets.trainer import Schedule, outputs_of, train

SLOPES = np.array([1, -0.5, 0.25, 0, 0, 0])


class Linear(Network):
    def __init__(self, models=1, ridge=False):
        super().__init__()
        self.weight, self.ridge = torch.nn.Parameter(torch.zeros(models, len(SLOPES), 1)), ridge

    def forward(self, inputs, covariates):
        return inputs @ self.weight

    def penalty(self):
        return self.weight.square().sum((1, 2)) if self.ridge else None

    def l1(self):
        return {} if self.ridge else {"weight": 1.0}


def examples(seed=0, n=256):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, len(SLOPES)))
    y = x @ SLOPES + 0.3 * random.normal(size=n)
    return Examples(ArrayBatches(x), np.zeros((n, 0), np.float32), np.float32([y, -y])[..., None])


def fit(candidates, network=None, *, training=None, validation=None, checkpoints=None, **schedule):
    network, training = network or Linear(), training or examples()
    result = train(
        network,
        candidates,
        training,
        validation or examples(1),
        Outcome().loss,
        Schedule(**schedule),
        checkpoints=checkpoints,
    )
    return network, result


@pytest.mark.parametrize("method", ["adam", "adadelta"])
def test_each_model_steps_as_pytorch_would_at_its_own_rate(method):
    ours, rates = Linear(2), [0.5, 0.01]
    optimizer = Optimizer(ours, method)
    optimizer.prepare(rates, [0, 0])
    theirs = [torch.zeros(len(SLOPES), 1, requires_grad=True) for _ in rates]
    groups = [{"params": [weight], "lr": rate} for weight, rate in zip(theirs, rates, strict=True)]
    peer = torch.optim.Adam(groups) if method == "adam" else torch.optim.Adadelta(groups, rho=0.95, eps=1e-7)
    for slopes in torch.randn(30, 2, len(SLOPES), 1, generator=torch.Generator().manual_seed(0)):
        ours.weight.grad, theirs[0].grad, theirs[1].grad = slopes, *slopes
        optimizer.step()
        peer.step()
    torch.testing.assert_close(ours.weight, torch.stack(theirs), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("ridge", [False, True])
def test_penalties_have_the_stated_scale(ridge):
    data, network = examples(), Linear(ridge=ridge)
    x, y = data.inputs.arrays[0].astype(float), data.targets[0, :, 0].astype(float)
    if ridge:
        expected = np.linalg.solve(x.T @ x / len(y) + 0.2 * np.eye(len(SLOPES)), x.T @ y / len(y))
    else:
        expected = Lasso(alpha=0.1, fit_intercept=False).fit(x, y).coef_
    # Validation people whose best fit is that solution.
    judges = Examples(data.inputs, data.covariates, np.float32(x @ expected)[None, :, None])
    fit([Candidate(0.003, 0.2)], network, validation=judges, batch_size=16)
    np.testing.assert_allclose(network.weight.detach().ravel(), expected, atol=0.02)


def test_each_group_keeps_its_best_candidate_at_its_best_epoch():
    candidates = [
        Candidate(lr, l1, labels=group, group=group)
        for group in (0, 1)
        for lr, l1 in ((3e-4, 0), (0.03, 0.001), (0.03, 3))
    ]
    network, result = fit(candidates)
    assert result.winners == [1, 4]
    np.testing.assert_allclose(network.weight.detach()[..., 0], [SLOPES, -SLOPES], atol=0.08)
    judges = examples(1)
    losses = Outcome().loss(
        outputs_of(network, judges.inputs, judges.covariates), torch.tensor(judges.targets)
    )
    np.testing.assert_allclose(losses, [result.records[n].best() for n in (1, 4)], rtol=1e-5)
    hopeless = result.summary("l1")["candidates"][0]
    assert hopeless["stopped"] == "behind" and hopeless["epochs"] < 15


def test_a_candidate_that_overflows_stops_alone():
    _, result = fit([Candidate(1e30), Candidate(0.03)])
    assert result.winners == [1] and result.records[0].stopped == "diverged"
    with pytest.raises(DistgenError, match="lower --lr"):
        fit([Candidate(1e30)])


def test_an_interrupted_run_resumes_to_the_same_weights_unless_anything_changed(tmp_path, monkeypatch):
    candidates, write = [Candidate(1e-5), Candidate(0.01), Candidate(0.03, 0.01)], Checkpoint.write
    whole, uninterrupted = fit(candidates)

    def write_and_die(self, tensors, values):
        write(self, tensors, values)
        if values["epoch"] == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "write", write_and_die)
        fit(candidates, checkpoints=tmp_path)
    for change in ({"seed": 1}, {"batch_size": 32}, {"training": examples(2)}, {"validation": examples(2)}):
        assert fit(candidates, checkpoints=tmp_path, **change)[1].resumed_after == 0
    network, resumed = fit(candidates, checkpoints=tmp_path)
    assert resumed.resumed_after == 8 and resumed.records == uninterrupted.records
    assert torch.equal(network.weight, whole.weight)


def test_a_last_batch_of_one_joins_the_one_before():
    sizes = {n: [part.stop - part.start for part in batch_slices(n, 32)] for n in (1, 64, 65, 66)}
    assert sizes == {1: [1], 64: [32, 32], 65: [32, 33], 66: [32, 32, 2]}
