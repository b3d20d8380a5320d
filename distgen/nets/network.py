"""What the trainer asks of a network."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Network(nn.Module):
    """Several models of one shape, which share each batch.

    Every parameter and persistent buffer has the models on its first axis. The trainer shortens that axis as
    models stop, so `forward` must take their number from a parameter. What the models share, such as wiring
    or a basis, is a buffer with `persistent=False` or a plain attribute.
    """

    #: How many threads PyTorch gets. One is fastest unless a step is made of large matrix products.
    torch_threads = 1

    def forward(self, inputs: Any, covariates: Tensor) -> Tensor:
        """Outputs (models × samples × outputs) for a batch and its covariates (samples × terms)."""
        raise TypeError(f"{type(self).__name__} must define forward().")

    def penalty(self) -> Tensor | None:
        """A differentiable penalty for each model, which the trainer multiplies by the model's strength."""
        return None

    def l1(self) -> dict[str, float]:
        """The parameters, by name, that bear an L1 penalty, as a multiple of each model's strength.

        The optimiser shrinks them itself, which costs no extra pass and gives exact zeros.
        """
        return {}

    def settle(self, batches: Iterable[tuple[Any, Tensor]]) -> None:
        """Bring statistics up to date with the weights, before validation, from as many batches as it needs."""


class SparseParameter(nn.Parameter):
    """A parameter of which a batch touches few columns (its last axis), and the optimiser updates only those.

    Attributes:
        touched: In the place of `grad`: the distinct columns, and the gradient at them. On the card
            they are padded with columns of −1, whose gradient is 0.
    """

    touched: tuple[Tensor, Tensor] | None = None


def keep_models(network: nn.Module, models: Sequence[int]) -> None:
    """Leave only these places of the model axis, in place."""
    with torch.no_grad():
        for tensor in network.state_dict(keep_vars=True).values():
            tensor.grad = None
            tensor.set_(tensor[list(models)])


def load_models(network: nn.Module, state: dict[str, Tensor]) -> None:
    """`load_state_dict` for a state with any number of models."""
    keep_models(network, [0] * len(next(iter(state.values()))))
    network.load_state_dict(state)
