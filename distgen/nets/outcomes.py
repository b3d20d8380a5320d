"""Between a trait and a network's outputs: scaling, the loss, class weights, and what the covariates explain."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.model.inputs import Inputs


@dataclass(frozen=True)
class Outcome:
    """A quantitative trait is standardised. A binary one has one logit, and a multi-class one a logit each.

    Attributes:
        class_weights: The weight of each class in the loss, which averages 1 over the training people.
    """

    mean: float = 0.0
    sd: float = 1.0
    class_weights: tuple[float, ...] = ()

    @classmethod
    def fit(cls, inputs: Inputs, observed: Array, *, balance: bool) -> Self:
        """Learn from the training people. With `balance`, every class weighs the same in all."""
        if not inputs.levels:
            return cls(float(observed.mean()), float(observed.std()))
        counts = np.bincount(observed.astype(int), minlength=len(inputs.levels))
        if not counts.all():
            raise DistgenError(
                f"No training person is of the class {inputs.levels[counts.argmin()]!r} of {inputs.trait!r}. "
                "Change the split, or make that class missing with --na."
            )
        weights = counts.mean() / counts if balance else np.ones(len(counts))
        return cls(class_weights=tuple(weights.tolist()))

    @property
    def n_outputs(self) -> int:
        return len(self.class_weights) if len(self.class_weights) > 2 else 1

    def targets(self, observed: Array) -> np.ndarray:
        """Samples × what `loss` reads: the standardised value, or the class and its weight."""
        if not self.class_weights:
            return ((observed - self.mean) / self.sd).astype(np.float32)[:, None]
        return np.stack([observed, np.take(self.class_weights, observed.astype(int))], 1).astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each model's mean squared error or weighted cross-entropy."""
        if not self.class_weights:
            return functional.mse_loss(outputs, targets, reduction="none").mean((1, 2))
        classes, weights = targets[..., :1], targets[..., 1:]
        if self.n_outputs == 1:
            losses = functional.binary_cross_entropy_with_logits(outputs, classes, weights, reduction="none")
        else:
            losses = outputs.log_softmax(2).gather(2, classes.long()) * -weights
        return losses.mean((1, 2))

    def predictions(self, outputs: Tensor) -> Array:
        """The models' mean prediction: in the trait's units, or as probabilities with the weighting undone."""
        outputs = outputs.double()
        if not self.class_weights:
            return outputs.mean(0)[:, 0].numpy() * self.sd + self.mean
        shift = torch.tensor(self.class_weights, dtype=torch.float64).log()
        if self.n_outputs == 1:
            return (outputs[..., 0] - shift[1] + shift[0]).sigmoid().mean(0).numpy()
        return (outputs - shift).softmax(2).mean(0).numpy()

    def baseline(self, covariates: np.ndarray, targets: np.ndarray) -> Array:
        """The fit to whitened covariates alone: the intercept and each term × outputs."""
        values = targets[:, 0].astype(float)
        if not self.class_weights:
            return np.append(values.mean(), values @ covariates / len(values))[:, None]
        from sklearn.linear_model import LogisticRegression

        # The column of zeros lets it fit an intercept alone.
        terms = np.column_stack([np.zeros(len(values)), covariates])
        fitted = LogisticRegression(max_iter=1000).fit(terms, values, sample_weight=targets[:, 1])
        return np.vstack([fitted.intercept_, fitted.coef_.T[1:]])


class Baseline(nn.Module):
    """The intercept and the covariates' linear effects, to be added to a network's outputs.

    Args:
        start: The intercept and each term × outputs, as from `Outcome.baseline`.
    """

    def __init__(self, start: Array) -> None:
        super().__init__()
        self.intercept = nn.Parameter(torch.tensor(start[None, :1], dtype=torch.float32).contiguous())
        self.effects = nn.Parameter(torch.tensor(start[None, 1:], dtype=torch.float32).contiguous())

    def forward(self, covariates: Tensor) -> Tensor:
        if not covariates.shape[1]:
            return self.intercept
        return torch.baddbmm(self.intercept, covariates.expand(len(self.effects), -1, -1), self.effects)
