"""Dense layers between functions, or between plain units.

A function is held as its coefficients on `Modes`, in which a weight's roughness is one number, d. A layer trains
V, where W = gain · V / √(1 + λd/ridge). The penalty Σ (λd + ridge) W² is then a multiple of Σ V², and
equally stiff in every direction, although d spans eight orders of magnitude.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from distgen.kernels.operator import Array
from distgen.nets.functional.bases import Modes, midpoints
from distgen.nets.network import Network, keep_models
from distgen.nets.outcomes import Baseline

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid, "silu": nn.functional.silu}
# The size of V at which a layer's output has unit variance. It makes the usual learning rates fit.
_UNIT = 0.1


@dataclass(frozen=True)
class Side:
    """What a layer reads or writes: a function's coefficients, or plain units.

    Attributes:
        roughness: Of each coefficient. Units have none.
        energy: The sum of their variances, if the function or each unit has variance 1.
        nodes: A hidden function's modes at its quadrature nodes (modes × nodes), which weigh equally.
    """

    roughness: Array
    energy: float
    nodes: Array | None = None

    @classmethod
    def of_units(cls, count: int) -> Self:
        return cls(np.zeros(count), count)

    @classmethod
    def of_function(cls, modes: Modes) -> Self:
        return cls(modes.roughness, 1, modes.at(midpoints(modes.basis.size)).T)


@dataclass(frozen=True)
class Penalty:
    """One model's strengths. `tuned` is the one that its `Candidate` carries, by which the trainer multiplies."""

    roughness: float
    ridge: float
    tuned: float


class Layer(nn.Module):
    """Weights, and for a hidden layer a bias, with a model for each penalty."""

    scale: Tensor
    bias_scale: Tensor
    cost: Tensor
    into: Tensor | None
    onto: Tensor | None

    def __init__(
        self,
        reads: Side,
        writes: Side,
        variances: Array,
        penalties: Sequence[Penalty],
        random: np.random.Generator | None,
    ) -> None:
        """`variances` (models × inputs) is about what the layer will read. Without `random` it is the last."""
        super().__init__()
        shrink = _shrinkage(penalties, np.add.outer(reads.roughness, writes.roughness))
        passed = np.einsum("mi,mij->mj", variances, shrink**2) + 1e-8
        gain = np.sqrt(writes.energy / passed.sum(axis=1))[:, None, None] / _UNIT
        #: How the variance of what it writes is shared out.
        self.variances = passed * writes.energy / passed.sum(axis=1, keepdims=True)
        self.register_buffer("scale", _tensor(gain * shrink))
        self.register_buffer("cost", _tensor(gain.ravel() ** 2 * [p.ridge / p.tuned for p in penalties]))
        start = np.zeros(shrink.shape[1:]) if random is None else random.normal(0, _UNIT, shrink.shape[1:])
        self.weight = nn.Parameter(_tensor(np.broadcast_to(start, shrink.shape)))
        self.bias = None
        if random is not None:
            self.register_buffer("bias_scale", _tensor(gain * _shrinkage(penalties, writes.roughness[None])))
            sizes = self.bias_scale.square().sum(2, keepdim=True).sqrt() / np.sqrt(writes.energy)
            self.bias = nn.Parameter(0.5 * _tensor(random.normal(size=len(writes.roughness))) / sizes)
        into = None if reads.nodes is None else reads.nodes.T / reads.nodes.shape[1]
        for name, matrix in (("into", into), ("onto", writes.nodes)):
            self.register_buffer(name, None if matrix is None else _tensor(matrix), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        weights = self.scale * self.weight
        # Values go to coefficients and back. Either the batch or the weights take those steps, whichever is smaller.
        few = values.shape[-2] < weights.shape[1]
        if self.into is not None:
            values, weights = (values @ self.into, weights) if few else (values, self.into @ weights)
        values = values.expand(len(weights), -1, -1)
        if self.bias is None:
            return torch.bmm(values, weights)
        bias = self.bias_scale * self.bias
        if self.onto is None:
            return torch.baddbmm(bias, values, weights)
        if few:
            return torch.baddbmm(bias, values, weights) @ self.onto
        return torch.baddbmm(bias @ self.onto, values, weights @ self.onto)

    def penalty(self) -> Tensor:
        squares = self.weight.square().sum((1, 2))
        return self.cost * (squares if self.bias is None else squares + self.bias.square().sum((1, 2)))


class DenseNetwork(Network):
    """Covariates enter the first hidden layer, and add to the outputs linearly, where they bear no ridge.

    It starts as the covariates' fit, with a model for each of `penalties`.

    Args:
        sides: The inputs, each hidden layer, and the outputs.
        variances: Of each input.
    """

    smoothing: Tensor
    baseline_cost: Tensor

    def __init__(
        self,
        sides: Sequence[Side],
        variances: Array,
        baseline: Baseline,
        penalties: Sequence[Penalty],
        *,
        activation: str,
        seed: int,
    ) -> None:
        super().__init__()
        first, *others = sides
        self.activation, self.baseline = ACTIVATIONS[activation], baseline
        keep_models(baseline, [0] * len(penalties))
        # All the covariates together weigh as much as all the variants.
        n_terms = baseline.effects.shape[1] if len(others) > 1 else 0
        self.covariate_scale = float(np.sqrt(first.energy / n_terms)) if n_terms else 0.0
        first = Side(np.append(first.roughness, np.zeros(n_terms)), first.energy)
        variances = np.tile(np.append(variances, [self.covariate_scale**2] * n_terms), (len(penalties), 1))
        # PyTorch's generator is shared by the threads of a scan.
        random, self.layers = np.random.default_rng(seed), nn.ModuleList()
        for place, (reads, writes) in enumerate(zip([first, *others], others, strict=False), 1):
            layer = Layer(reads, writes, variances, penalties, random if place < len(others) else None)
            self.layers.append(layer)
            variances = layer.variances / 2
        roughness = others[-1].roughness[None]
        smoothing = _shrinkage(penalties, roughness)
        strengths = np.array([p.roughness / p.tuned for p in penalties])[:, None, None]
        self.is_curved = bool(roughness.any())
        self.register_buffer("smoothing", _tensor(smoothing))
        self.register_buffer("baseline_cost", _tensor(strengths * roughness * smoothing**2))

    def forward(self, inputs: Tensor, covariates: Tensor) -> Tensor:
        values = torch.cat([inputs, covariates * self.covariate_scale], 1) if self.covariate_scale else inputs
        for place, layer in enumerate(self.layers):
            values = layer(self.activation(values) if place else values)
        linear = self.baseline(covariates)
        return values + (linear * self.smoothing if self.is_curved else linear)

    def penalty(self) -> Tensor:
        parts = [layer.penalty() for layer in self.layers.children()]  # type: ignore[operator]
        if self.is_curved:
            parts += [(self.baseline_cost * part.square()).sum((1, 2)) for part in self.baseline.parameters()]
        return sum(parts[1:], parts[0])


def _shrinkage(penalties: Sequence[Penalty], roughness: Array) -> Array:
    return 1 / np.sqrt(1 + np.multiply.outer([p.roughness / p.ridge for p in penalties], roughness))


def _tensor(values: Array) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))
