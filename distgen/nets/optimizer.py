"""Adam and Adadelta over a model axis."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distgen.nets.network import Network, SparseParameter
from distgen.nets.threads import at_once, parts_for
from distgen.ops import steps

OPTIMIZERS = ("adam", "adadelta")


class Optimizer:
    """Updates a network's float32 parameters. Unlike PyTorch's optimisers, it takes a rate for each model.

    Attributes:
        state: Its averages, with the models on the first axis, and the step that last visited each sparse column.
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
        for name, parameter in self._parameters.items():
            if isinstance(parameter, SparseParameter):
                self.state[f"{name}.visited"] = torch.zeros(parameter.shape[-1], dtype=torch.int32)

    def keep_models(self, models: Sequence[int]) -> None:
        for name, value in self.state.items():
            self.state[name] = value if name.endswith(".visited") else value[list(models)]

    def prepare(self, rates: Sequence[float], strengths: Sequence[float]) -> None:
        """Set each model's learning rate and penalty. Call it again whenever the models or the state change."""
        self._arrays = {}
        for name, parameter in self._parameters.items():
            # A sparse parameter's columns are its last axis, so each of its channels counts as a model.
            sparse = isinstance(parameter, SparseParameter)
            shape = (-1, parameter.shape[-1]) if sparse else (len(parameter), -1)
            tensors = parameter, self.state[f"{name}.first"], self.state[f"{name}.second"]
            arrays = [tensor.detach().view(shape).numpy() for tensor in tensors]
            settings = rates, np.multiply(strengths, self._l1.get(name, 0))
            copies = len(arrays[0]) // len(parameter)
            self._arrays[name] = (
                *arrays,
                *(np.repeat(values, copies).astype(np.float32) for values in settings),
            )

    def step(self) -> None:
        """Use the gradients, and clear them."""
        self.count += 1
        for name, parameter in self._parameters.items():
            weights, *rest = self._arrays[name]
            if parameter.grad is not None:
                slopes = parameter.grad.contiguous().numpy().reshape(weights.shape)
                update = partial(steps.step, self._adam, weights, slopes, *rest, self.count)
                _in_parts(update, slopes.shape[1], slopes.size / 2000)
                parameter.grad = None
            elif isinstance(parameter, SparseParameter) and parameter.touched:
                columns, visited = parameter.touched[0].numpy(), self.state[f"{name}.visited"].numpy()
                slopes = parameter.touched[1].numpy().reshape(len(weights), len(columns))
                update = partial(
                    steps.step_columns, self._adam, weights, slopes, *rest, self.count, columns, visited
                )
                _in_parts(update, len(columns), slopes.size / 150)
                parameter.touched = None


def _in_parts(update: partial[None], size: int, microseconds: float) -> None:
    n_parts = parts_for(microseconds)
    at_once(lambda part: update(size * part // n_parts, size * (part + 1) // n_parts), n_parts)
