"""The epochs and steps of one training run."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgen.nets.batches import Examples
from distgen.nets.checkpoints import Checkpoint
from distgen.nets.network import Network, keep_models, load_models
from distgen.nets.optimizer import Optimizer
from distgen.nets.scratch import recycling, release_memory
from distgen.nets.search import Candidate, Record, leaders, reason_to_stop
from distgen.nets.team import current_team
from distgen.nets.threads import torch_threads
from distgen.ops.card.replay import Replays
from distgen.runtime import current_runtime

#: From outputs and targets, both models × samples × …, to each model's mean loss over the samples.
Loss = Callable[[Tensor, Tensor], Tensor]
# On the card an epoch can be shorter than its checkpoint, so the next waits for this many times as long as one took.
_CHECKPOINT_PAUSE = 10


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


class Run:
    """All that changes in training. The network and the optimiser hold the running candidates alone."""

    def __init__(
        self,
        network: Network,
        candidates: list[Candidate],
        training: Examples,
        validation: Examples,
        loss: Loss,
        schedule: Schedule,
    ) -> None:
        if len(next(network.parameters())) == 1:
            keep_models(network, [0] * len(candidates))
        self.network, self.candidates, self.loss, self.schedule = network, candidates, loss, schedule
        self.training, self.validation = training, validation
        self.optimizer = Optimizer(network, schedule.optimizer)
        self.records = [Record() for _ in candidates]
        #: The best weights of each group so far.
        self.best: dict[int, dict[str, Tensor]] = {}
        self.epoch, self.team = 0, current_team()
        self._replays = Replays() if training.inputs.device == "cuda" else None
        self._line_up()

    @property
    def running(self) -> list[int]:
        return [number for number, record in enumerate(self.records) if not record.stopped]

    def finish(self, checkpoint: Checkpoint | None) -> None:
        """Train until every candidate has stopped."""
        n_steps, due = -(-self.team.n_training(len(self.training.inputs)) // self.schedule.batch_size), 0.0
        with torch_threads(self.network.torch_threads), current_runtime().stage("training") as advance:
            while self.running:
                with recycling():
                    losses = self.learn(), self.validate()
                self.judge(*losses, n_steps)
                if checkpoint and (start := time.monotonic()) >= due:
                    checkpoint.write(*self.state())
                    if self._replays:
                        due = (now := time.monotonic()) + _CHECKPOINT_PAUSE * (now - start)
                if not self._replays:
                    release_memory(sum(parameter.numel() for parameter in self.network.parameters()) // 10)
                advance(1)

    def close(self) -> None:
        if self._replays:
            self._replays.forget()

    def learn(self) -> list[float]:
        """One epoch. Returns each model's mean loss, without its penalty."""
        running, network, examples = self.running, self.network.train(), self.training
        rates = [self.candidates[n].lr * self.records[n].slowdown * self.team.boost for n in running]
        self.optimizer.prepare(rates, [self.candidates[number].penalty for number in running])
        # Seeded by the epoch, so that a resumed run needs no generator's state.
        random, size = np.random.default_rng([self.schedule.seed, self.epoch]), self.schedule.batch_size
        total = self._sum(
            self._step, self.team.in_step(examples.inputs.parts(size, random), size, network, self.optimizer)
        )
        # The same people every time, so that chance in the statistics does not pass for progress.
        again = examples.epoch(self.schedule.batch_size, [], np.random.default_rng(self.schedule.seed))
        with torch.no_grad():
            network.settle(batch[:2] for batch in again)
        self.team.share_statistics(network)
        self.epoch += 1
        return self.team.mean(total, len(examples.inputs))

    @torch.no_grad()
    def validate(self) -> list[float]:
        self.network.eval()
        inputs = self.validation.inputs
        return self.team.mean(self._sum(self._score, inputs.parts(inputs.reading_size)), len(inputs))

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
            self._line_up()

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
            parts.setdefault(part, {})[name] = value.to(self._total.device)
        load_models(self.network, parts.pop("network"))
        self.optimizer.state, self.optimizer.count = parts.pop("optimizer"), values["steps"]
        self.best = {int(group): weights for group, weights in parts.items()}
        self.epoch, self.records = values["epoch"], [Record(**record) for record in values["records"]]
        self._line_up()

    def _line_up(self) -> None:
        """Make what a step needs for the running candidates."""
        self.close()
        running, tensor = [self.candidates[number] for number in self.running], self.training.inputs.tensor
        self._labels = tensor(np.array([candidate.labels for candidate in running], np.int64))
        self._strengths = tensor(np.array([candidate.penalty for candidate in running], np.float32))
        self._ones, self._total = torch.ones_like(self._strengths), tensor(np.zeros(len(running)))

    def _sum(self, function: Callable[..., None], batches: Iterable[tuple[Any, ...]]) -> np.ndarray:
        """Each model's loss, summed over the samples. Only here does the host wait for the card."""
        self._total.zero_()
        for parts in batches:
            if self._replays:
                self._replays(function, *parts)
            else:
                function(*parts)
        return self._total.cpu().numpy().copy()

    def _step(self, *parts: Any) -> None:
        losses, penalty = self._losses(self.training, parts), self.network.penalty()
        (losses if penalty is None else losses + self._strengths * penalty).backward(self._ones)
        self.optimizer.step()

    def _score(self, *parts: Any) -> None:
        self._losses(self.validation, parts)

    def _losses(self, examples: Examples, parts: tuple[Any, ...]) -> Tensor:
        inputs, covariates, targets = examples.batch(self._labels, *parts)
        losses = self.loss(self.network(inputs, covariates), targets)
        self._total.add_(losses.detach(), alpha=len(covariates))
        return losses
