"""The one training loop."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

import distgen
from distgen.errors import ClusterError, ConvergenceError
from distgen.nets.batches import Batches, Examples, hash_arrays
from distgen.nets.checkpoints import Checkpoint
from distgen.nets.devices import placed
from distgen.nets.network import Network, load_models
from distgen.nets.run import Loss, Run, Schedule
from distgen.nets.scratch import recycling
from distgen.nets.search import Candidate, Record, leaders
from distgen.nets.team import current_team
from distgen.nets.threads import torch_threads
from distgen.runtime.outputs import Location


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

    It runs on the device of the examples' inputs. In a `Team`, every worker calls this with its share of the
    examples, and all end with the same network.

    Args:
        network: With a model for each candidate, or with one, from which they all start.
        checkpoints: A folder in which to keep the state after an epoch. A later call goes on from there,
            to the same result, if the examples, candidates, schedule, starting weights and `key` are equal.
        key: Whatever else decides the result, such as the network's wiring and activation.
    """
    checkpoint, team = None, current_team()
    if checkpoints is not None:
        weights = hash_arrays(value.numpy() for value in network.state_dict().values())
        examples = team.gather((training.fingerprint(), validation.fingerprint()))
        described = repr((distgen.__version__, key, list(candidates), schedule, weights, examples))
        checkpoint = Checkpoint(checkpoints, xxhash.xxh3_128_hexdigest(described.encode()))
    with (
        placed(network, training.inputs.device),
        closing(Run(network, list(candidates), training, validation, loss, schedule)) as run,
    ):
        if checkpoint and (saved := checkpoint.read()):
            run.restore(*saved)
            del saved
        if len(set(team.gather(run.epoch))) > 1:
            raise ClusterError(
                f"The workers found different checkpoints in {checkpoints}. Run the command again."
            )
        resumed_after = run.epoch
        run.finish(checkpoint if team.rank == 0 else None)
        winners = leaders(run.candidates, run.records)
        if len(run.best) < len(winners):
            raise ConvergenceError("Training diverged in its first epoch. Give a lower --lr.")
        names = list(network.state_dict())
        load_models(
            network, {name: torch.cat([run.best[group][name] for group in winners]) for name in names}
        )
    network.eval()
    return Training(run.candidates, run.records, list(winners.values()), resumed_after)


def outputs_of(network: Network, inputs: Batches, covariates: np.ndarray) -> Tensor:
    """A trained network's outputs for all samples, in order and in host memory: models × samples × outputs."""
    with (
        placed(network.eval(), inputs.device),
        torch.no_grad(),
        torch_threads(network.torch_threads),
        recycling(),
    ):
        terms, batches = inputs.tensor(covariates), inputs.parts(inputs.reading_size)
        return torch.cat([network(inputs.assemble(*parts), terms[parts[0]]) for parts in batches], 1).cpu()
