"""Adam and Adadelta over a model axis."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distgen.nets.network import Network
from distgen.nets.threads import at_once, parts_for
from distgen.ops import steps

OPTIMIZERS = ("adam", "adadelta")


class Optimizer:
    """Updates a network's float32 parameters. Unlike PyTorch's optimisers, it takes a rate for each model.

    Attributes:
        state: Its averages, by name, with the models on the first axis.
        count: The steps taken.
    """

    def __init__(self, network: Network, method: str) -> None:
        self._parameters = {name: value for name, value in network.named_parameters() if value.numel()}
        self._adam, self._l1 = method == "adam", network.l1()
        self.count = 0
        self.state: dict[str, Tensor] = {
            f"{name}.{average}": torch.zeros(parameter.shape)
            for name, parameter in self._parameters.items()
            for average in ("first", "second")
        }

    def keep_models(self, models: Sequence[int]) -> None:
        for name, value in self.state.items():
            self.state[name] = value[list(models)]

    def prepare(self, rates: Sequence[float], strengths: Sequence[float]) -> None:
        """Set each model's learning rate and penalty. Call it again whenever the models or the state change."""
        self._rates = np.array(rates, np.float32)
        self._arrays = [
            (
                parameter,
                *(
                    tensor.detach().view(len(parameter), -1).numpy()
                    for tensor in (parameter, self.state[f"{name}.first"], self.state[f"{name}.second"])
                ),
                np.array(strengths, np.float32) * np.float32(self._l1.get(name, 0)),
            )
            for name, parameter in self._parameters.items()
        ]

    def step(self) -> None:
        """Use the gradients, and clear them."""
        self.count += 1
        for parameter, weights, firsts, seconds, l1 in self._arrays:
            if parameter.grad is None:
                continue
            slopes = parameter.grad.contiguous().numpy().reshape(weights.shape)
            update = partial(
                steps.step, self._adam, weights, slopes, firsts, seconds, self._rates, l1, self.count
            )
            _in_parts(update, weights.shape[1], weights.size / 2000)
            parameter.grad = None


def _in_parts(update: partial[None], size: int, microseconds: float) -> None:
    n_parts = parts_for(microseconds)
    at_once(lambda part: update(size * part // n_parts, size * (part + 1) // n_parts), n_parts)
