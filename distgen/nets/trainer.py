"""The one training loop."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

import distgen
from distgen.errors import ClusterError, ConvergenceError
from distgen.nets.batches import Batches, Examples, hash_arrays
from distgen.nets.checkpoints import Checkpoint
from distgen.nets.network import Network, keep_models, load_models
from distgen.nets.optimizer import Optimizer
from distgen.nets.scratch import recycling, release_memory
from distgen.nets.search import Candidate, Record, leaders, reason_to_stop
from distgen.nets.team import current_team
from distgen.nets.threads import torch_threads
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location

#: From outputs and targets, both models × samples × …, to each model's mean loss over the samples.
Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to train.

    Attributes:
        epochs: The most passes over the training samples.
        patience: A candidate stops after this many epochs without a gain in validation loss.
        seed: For the order of the samples.
    """

    epochs: int = 300
    batch_size: int = 64
    patience: int = 10
    optimizer: str = "adam"
    seed: int = 0


@dataclass(frozen=True)
class Training:
    """What happened in `train`.

    Attributes:
        winners: The number of the best candidate of each group, by rising group.
        resumed_after: The epochs that came from a checkpoint.
    """

    candidates: list[Candidate]
    records: list[Record]
    winners: list[int]
    resumed_after: int

    def summary(self, penalty: str) -> dict[str, Any]:
        """For `summary.json`, with the history of the first group's winner. `penalty` names the strength."""
        chosen, record = self.candidates[self.winners[0]], self.records[self.winners[0]]
        return {
            "lr": chosen.lr,
            penalty: chosen.penalty,
            "best_epoch": record.validation_losses.index(record.best()) + 1,
            "validation_loss": record.best(),
            "stopped": record.stopped,
            "resumed_after_epoch": self.resumed_after or None,
            "candidates": [
                {
                    "lr": candidate.lr,
                    penalty: candidate.penalty,
                    "validation_loss": other.best() if np.isfinite(other.best()) else None,
                    "epochs": len(other.validation_losses),
                    "stopped": other.stopped,
                    "chosen": number in self.winners,
                }
                for number, (candidate, other) in enumerate(zip(self.candidates, self.records, strict=True))
            ],
            "history": record.history(),
        }


def train(
    network: Network,
    candidates: Sequence[Candidate],
    training: Examples,
    validation: Examples,
    loss: Loss,
    schedule: Schedule,
    *,
    checkpoints: Location | None = None,
    key: str = "",
) -> Training:
    """Train all candidates on shared batches, and leave in `network` each group's best, at its best epoch.

    In a `Team`, every worker calls this with its share of the examples, and all end with the same network.

    Args:
        network: With a model for each candidate, or with one, from which they all start.
        checkpoints: A folder in which to keep the state after each epoch. A later call goes on from there,
            to the same result, if the examples, candidates, schedule, starting weights and `key` are equal.
        key: Whatever else decides the result, such as the network's wiring and activation.
    """
    checkpoint, team = None, current_team()
    if checkpoints is not None:
        weights = hash_arrays(value.numpy() for value in network.state_dict().values())
        examples = team.gather((training.fingerprint(), validation.fingerprint()))
        described = repr((distgen.__version__, key, list(candidates), schedule, weights, examples))
        checkpoint = Checkpoint(checkpoints, xxhash.xxh3_128_hexdigest(described.encode()))
    run = _Run(network, list(candidates), loss, schedule)
    if checkpoint and (saved := checkpoint.read()):
        run.restore(*saved)
        del saved
    if len(set(team.gather(run.epoch))) > 1:
        raise ClusterError(
            f"The workers found different checkpoints in {checkpoints}. Run the command again."
        )
    resumed_after, n_steps = run.epoch, -(-team.n_training(len(training.inputs)) // schedule.batch_size)
    with torch_threads(network.torch_threads), current_runtime().stage("training") as advance:
        while run.running:
            with recycling():
                losses = run.learn(training), run.validate(validation)
            run.judge(*losses, n_steps)
            if checkpoint and team.rank == 0:
                checkpoint.write(*run.state())
            release_memory(sum(parameter.numel() for parameter in network.parameters()) // 10)
            advance(1)
    winners = leaders(run.candidates, run.records)
    if len(run.best) < len(winners):
        raise ConvergenceError("Training diverged in its first epoch. Give a lower --lr.")
    names = list(network.state_dict())
    load_models(network, {name: torch.cat([run.best[group][name] for group in winners]) for name in names})
    network.eval()
    return Training(run.candidates, run.records, list(winners.values()), resumed_after)


def outputs_of(network: Network, inputs: Batches, covariates: np.ndarray) -> Tensor:
    """A trained network's outputs for all samples, in order: models × samples × outputs."""
    network.eval()
    with torch.no_grad(), torch_threads(network.torch_threads), recycling():
        batches = inputs.epoch(inputs.reading_size)
        return torch.cat([network(batch, torch.from_numpy(covariates[rows])) for rows, batch in batches], 1)


class _Run:
    """All that changes in training. The network and the optimiser hold the running candidates alone."""

    def __init__(self, network: Network, candidates: list[Candidate], loss: Loss, schedule: Schedule) -> None:
        if len(next(network.parameters())) == 1:
            keep_models(network, [0] * len(candidates))
        self.network, self.candidates, self.loss, self.schedule = network, candidates, loss, schedule
        self.optimizer = Optimizer(network, schedule.optimizer)
        self.records = [Record() for _ in candidates]
        #: The best weights of each group so far.
        self.best: dict[int, dict[str, Tensor]] = {}
        self.epoch, self.team = 0, current_team()

    @property
    def running(self) -> list[int]:
        return [number for number, record in enumerate(self.records) if not record.stopped]

    def learn(self, examples: Examples) -> list[float]:
        """One epoch. Returns each model's mean loss, without its penalty."""
        running, network = self.running, self.network.train()
        strengths = [self.candidates[number].penalty for number in running]
        rates = [self.candidates[n].lr * self.records[n].slowdown * self.team.boost for n in running]
        self.optimizer.prepare(rates, strengths)
        strength, ones, total = torch.tensor(strengths), torch.ones(len(running)), np.zeros(len(running))
        # Seeded by the epoch, so that a resumed run needs no generator's state.
        random, size = np.random.default_rng([self.schedule.seed, self.epoch]), self.schedule.batch_size
        batches = self.team.in_step(examples.epoch(size, self._labels, random), size, network, self.optimizer)
        for inputs, covariates, targets in batches:
            losses = self.loss(network(inputs, covariates), targets)
            total += losses.detach().numpy() * len(covariates)
            penalty = network.penalty()
            (losses if penalty is None else losses + strength * penalty).backward(ones)
            self.optimizer.step()
        # The same people every time, so that chance in the statistics does not pass for progress.
        again = examples.epoch(self.schedule.batch_size, [], np.random.default_rng(self.schedule.seed))
        with torch.no_grad():
            network.settle(batch[:2] for batch in again)
        self.team.share_statistics(network)
        self.epoch += 1
        return self.team.mean(total, len(examples.inputs))

    @torch.no_grad()
    def validate(self, examples: Examples) -> list[float]:
        network, total = self.network.eval(), np.zeros(len(self.running))
        for inputs, covariates, targets in examples.epoch(examples.inputs.reading_size, self._labels):
            total += self.loss(network(inputs, covariates), targets).double().numpy() * len(covariates)
        return self.team.mean(total, len(examples.inputs))

    def judge(self, train_losses: list[float], validation_losses: list[float], n_steps: int) -> None:
        """Record an epoch, keep any new best weights, and drop the candidates that stop."""
        running, records, schedule = self.running, self.records, self.schedule
        for number, *losses in zip(running, train_losses, validation_losses, strict=True):
            records[number].add(*losses)
        ahead = leaders(self.candidates, records)
        for place, number in enumerate(running):
            record, group = records[number], self.candidates[number].group
            if ahead[group] == number and record.best() < record.best(-1):
                weights = self.network.state_dict()
                self.best[group] = {name: value[place : place + 1].clone() for name, value in weights.items()}
            record.stopped = reason_to_stop(
                record,
                records[ahead[group]],
                epochs=schedule.epochs,
                patience=schedule.patience,
                n_steps=n_steps,
            )
        if self.running != running:
            # With none left, one model stays, so that the network keeps its shape.
            kept = [running.index(number) for number in self.running] or [0]
            keep_models(self.network, kept)
            self.optimizer.keep_models(kept)

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        parts = {"network": self.network.state_dict(), "optimizer": self.optimizer.state}
        parts |= {str(group): weights for group, weights in self.best.items()}
        tensors = {f"{part}/{name}": value for part, held in parts.items() for name, value in held.items()}
        records = [asdict(record) for record in self.records]
        return tensors, {"epoch": self.epoch, "steps": self.optimizer.count, "records": records}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for path, value in tensors.items():
            part, name = path.split("/", 1)
            parts.setdefault(part, {})[name] = value
        load_models(self.network, parts.pop("network"))
        self.optimizer.state, self.optimizer.count = parts.pop("optimizer"), values["steps"]
        self.best = {int(group): weights for group, weights in parts.items()}
        self.epoch, self.records = values["epoch"], [Record(**record) for record in values["records"]]

    @property
    def _labels(self) -> list[int]:
        return [self.candidates[number].labels for number in self.running]
