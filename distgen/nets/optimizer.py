"""Adam and Adadelta over a model axis."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgen.nets.devices import is_on_card
from distgen.nets.network import Network, SparseParameter
from distgen.nets.threads import at_once, parts_for
from distgen.ops import steps

OPTIMIZERS = ("adam", "adadelta")


class Optimizer:
    """Updates a network's float32 parameters. Unlike PyTorch's optimisers, it takes a rate for each model.

    Attributes:
        state: Its averages, with the models on the first axis, and the step that last visited each sparse column.
    """

    def __init__(self, network: Network, method: str) -> None:
        self._parameters = {name: value for name, value in network.named_parameters() if value.numel()}
        self._adam, self._l1 = method == "adam", network.l1()
        some = next(network.parameters())
        self._on_card, self._count = is_on_card(some), some.new_zeros((), dtype=torch.int32)
        self._settings: dict[str, Tensor] = {}
        self.state: dict[str, Tensor] = {
            f"{name}.{average}": parameter.new_zeros(parameter.shape)
            for name, parameter in self._parameters.items()
            for average in ("first", "second")
        }
        for name, parameter in self._parameters.items():
            if isinstance(parameter, SparseParameter):
                self.state[f"{name}.visited"] = parameter.new_zeros(parameter.shape[-1], dtype=torch.int32)

    @property
    def count(self) -> int:
        """The steps taken. They are counted where the weights are, so that a replayed step counts too."""
        return int(self._count)

    @count.setter
    def count(self, count: int) -> None:
        self._count.fill_(count)

    def keep_models(self, models: Sequence[int]) -> None:
        for name, value in self.state.items():
            self.state[name] = value if name.endswith(".visited") else value[list(models)]
        self._settings = {}

    def prepare(self, rates: Sequence[float], strengths: Sequence[float]) -> None:
        """Set each model's learning rate and penalty. Call it again whenever the models or the state change."""
        self._arrays: dict[str, list[Any]] = {}
        for name, parameter in self._parameters.items():
            # A sparse parameter's columns are its last axis, so each of its channels counts as a model.
            sparse = isinstance(parameter, SparseParameter)
            shape = (-1, parameter.shape[-1]) if sparse else (len(parameter), -1)
            tensors = parameter, self.state[f"{name}.first"], self.state[f"{name}.second"]
            arrays = [tensor.detach().view(shape) for tensor in tensors]
            values = np.array([rates, np.multiply(strengths, self._l1.get(name, 0))], np.float32)
            values = np.repeat(values, len(arrays[0]) // len(parameter), axis=1)
            # In place, because a replayed step reads them where they were.
            settings = self._settings.setdefault(name, parameter.new_empty(values.shape))
            settings.copy_(torch.from_numpy(values))
            self._arrays[name] = (
                [*arrays, settings] if self._on_card else [tensor.numpy() for tensor in (*arrays, *settings)]
            )

    def step(self) -> None:
        """Use the gradients, and clear them."""
        self._count += 1
        update = self._update_on_card if self._on_card else self._update
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                update(name, parameter.grad, None)
                parameter.grad = None
            elif isinstance(parameter, SparseParameter) and parameter.touched:
                update(name, parameter.touched[1], parameter.touched[0])
                parameter.touched = None

    def _update(self, name: str, gradient: Tensor, columns: Tensor | None) -> None:
        weights, *rest = self._arrays[name]
        slopes = gradient.contiguous().numpy().reshape(len(weights), gradient.numel() // len(weights))
        arguments = self._adam, weights, slopes, *rest, self.count
        if columns is None:
            _in_parts(partial(steps.step, *arguments), slopes.shape[1], slopes.size / 2000)
        else:
            sparse = columns.numpy(), self.state[f"{name}.visited"].numpy()
            _in_parts(partial(steps.step_columns, *arguments, *sparse), len(columns), slopes.size / 150)

    def _update_on_card(self, name: str, gradient: Tensor, columns: Tensor | None) -> None:
        from distgen.ops.card.steps import step, step_columns

        weights, firsts, seconds, settings = self._arrays[name]
        arguments = self._adam, weights, gradient.contiguous(), firsts, seconds, settings, self._count
        if columns is None:
            step(*arguments)
        else:
            step_columns(*arguments, columns, self.state[f"{name}.visited"])


def _in_parts(update: partial[None], size: int, microseconds: float) -> None:
    n_parts = parts_for(microseconds)
    at_once(lambda part: update(size * part // n_parts, size * (part + 1) // n_parts), n_parts)
