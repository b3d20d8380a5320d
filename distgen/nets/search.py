"""The race among candidates: who leads, who slows down and who stops. It sees losses and no weights."""

import math
from dataclasses import dataclass, field
from typing import Any

# A loss that falls by less than this share of itself, or this much in all, has not improved.
_RELATIVE_GAIN, _LEAST_GAIN = 2e-4, 1e-4
# The learning rate halves after each run of this many epochs without a gain.
_PLATEAU = 3
_TRIAL_STEPS = 300


@dataclass(frozen=True)
class Candidate:
    """One place on a network's model axis.

    Attributes:
        lr: Its learning rate.
        penalty: The strength of the network's penalties.
        labels: Which of the label sets it is fitted to.
        group: Candidates of one group compete, and each group has one winner.
    """

    lr: float
    penalty: float = 0.0
    labels: int = 0
    group: int = 0


@dataclass
class Record:
    """How one candidate fared. A validation loss is None where the weights overflowed."""

    train_losses: list[float | None] = field(default_factory=list)
    validation_losses: list[float | None] = field(default_factory=list)
    #: The epochs since its last gain.
    stale: int = 0
    #: What is left of its learning rate.
    slowdown: float = 1.0
    #: Why it stopped: "converged", "behind", "diverged" or "epoch limit". None while it runs.
    stopped: str | None = None

    def best(self, before: int | None = None) -> float:
        """The lowest validation loss, of all epochs or of those in `[:before]`."""
        return min((loss for loss in self.validation_losses[:before] if loss is not None), default=math.inf)

    def add(self, train_loss: float, validation_loss: float) -> None:
        gained = validation_loss + max(_RELATIVE_GAIN * abs(validation_loss), _LEAST_GAIN) < self.best()
        self.stale = 0 if gained else self.stale + 1
        if self.stale and self.stale % _PLATEAU == 0:
            self.slowdown /= 2
        self.train_losses.append(train_loss if math.isfinite(train_loss) else None)
        self.validation_losses.append(validation_loss if math.isfinite(validation_loss) else None)

    def history(self) -> list[dict[str, Any]]:
        return [
            {"epoch": epoch, "train_loss": train, "validation_loss": validation}
            for epoch, (train, validation) in enumerate(
                zip(self.train_losses, self.validation_losses, strict=True), 1
            )
        ]


def leaders(candidates: list[Candidate], records: list[Record]) -> dict[int, int]:
    """The number of the best candidate so far in each group."""
    found: dict[int, int] = {}
    for number in sorted(range(len(candidates)), key=lambda number: records[number].best()):
        found.setdefault(candidates[number].group, number)
    return dict(sorted(found.items()))


def reason_to_stop(record: Record, leader: Record, *, epochs: int, patience: int, n_steps: int) -> str | None:
    """A candidate is behind if, at the pace of its last few epochs, it would not catch the leader.

    The more steps an epoch has (`n_steps`), the fewer epochs it takes to tell.
    """
    done, window = (
        len(record.validation_losses),
        max(2, min(patience, math.ceil(_TRIAL_STEPS / n_steps))),
    )
    if record.validation_losses[-1] is None:
        return "diverged"
    if record.stale >= patience:
        return "converged"
    if done >= epochs:
        return "epoch limit"
    if done > window:
        pace = (record.best(-window) - record.best()) / window
        if record.best() - pace * 4 * window > leader.best():
            return "behind"
    return None
