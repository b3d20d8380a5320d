"""GenNet and the LASSO as PyTorch modules."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgen.data.topology import Topology
from distgen.nets.coding import Coding
from distgen.nets.layer import SparseLayer, by_node, by_sample
from distgen.nets.network import Network
from distgen.nets.outcomes import Baseline
from distgen.nets.shards import Calls

# Added to each node's variance. Below it a node is not scaled up, so one with no effect stays quiet.
_EPS = 0.01
# Where tanh bends most, and its slope there.
_BEND, _SLOPE = 0.66, 2 / 3
# What the channels of a top node first weigh in the output, together.
_TO_OUTPUT = 0.2
# How many training people the normalising statistics are measured on.
_SETTLING = 512
# The LASSO's one sum is taken in pieces of this many inputs, so that threads can share it.
_PIECE = 4096


class SparseNetwork(Network):
    """Sparse layers along a topology, then a dense unit for each output, to which the covariates add.

    Attributes:
        layers: One for each of the topology's, then the dense one.
    """

    def __init__(
        self,
        topology: Topology,
        coding: Coding | None,
        baseline: Baseline,
        *,
        channels: int,
        activation: str,
        batch_size: int,
    ) -> None:
        super().__init__()
        layers: list[SparseLayer] = []
        n_inputs, copies = len(topology.inputs), 1
        for wiring in topology.layers:
            # Each channel of a node reads every channel of its children.
            source = (wiring.source + n_inputs * np.arange(copies)[:, None]).ravel()
            layers.append(
                SparseLayer(
                    source,
                    np.tile(wiring.target, copies),
                    copies * n_inputs,
                    len(wiring.nodes),
                    coding=None if layers else coding,
                    channels=channels,
                    activation=activation,
                    eps=_EPS,
                    batch_size=batch_size,
                    lazy=True,
                )
            )
            n_inputs, copies = len(wiring.nodes), channels
        head = _linear(copies * n_inputs, copies * n_inputs, None, baseline)
        _start_linear(layers, head, bent=activation == "tanh")
        self.layers: Any = nn.ModuleList([*layers, head])
        self.baseline, self.batch_size = baseline, batch_size

    def forward(self, inputs: Calls | Tensor, covariates: Tensor) -> Tensor:
        values: Any = inputs if isinstance(inputs, Calls) else by_node(inputs)
        for layer in self.layers:
            values = layer.by_node(values, len(covariates))
        return by_sample(values, len(covariates)) + self.baseline(covariates)

    def l1(self) -> dict[str, float]:
        # With a penalty above them too, a gene whose weights had reached zero could never come back.
        return {"layers.0.weight": 1.0, "layers.0.rare_weight": 1.0}

    def settle(self, batches: Iterable[tuple[Any, Tensor]]) -> None:
        """Running statistics lag behind the weights, so they are measured again."""
        for count, (inputs, covariates) in enumerate(islice(batches, -(-_SETTLING // self.batch_size)), 1):
            for layer in self.layers:
                layer.momentum = 1 / count
            self(inputs, covariates)


@torch.no_grad()
def _start_linear(layers: list[SparseLayer], head: SparseLayer, *, bent: bool) -> None:
    """Start as a linear model with no effects, in which every input's weight reaches the output equally.

    Small steps then follow the LASSO's path. Larger ones find interactions, because each node sits at a bend of
    tanh, and its channels bend opposite ways: a product of two variants is the difference of two squares.
    """
    for layer in layers:
        assert layer.bias is not None
        if bent:
            signs = torch.randn(layer.n_nodes).sign() * (-1) ** torch.arange(layer.channels)[:, None]
            layer.bias.copy_(_BEND * signs.ravel() + 0.03 * torch.randn(layer.bias.shape))
        if layer is layers[0]:
            layer.weight.mul_(0.003)
        else:
            # Shared among its parents, so that a gene in many pathways neither starts nor learns with more weight.
            parents = layer.channels * np.bincount(layer.source)[layer.source]
            layer.edge_scale = torch.tensor(1 / parents, dtype=torch.float32)
            layer.weight.fill_(_EPS**0.5 / _SLOPE)
    head.weight.fill_(_TO_OUTPUT / layers[-1].channels)
    if head.channels > 1:
        # The same weight for every class would cancel in the softmax.
        head.weight.mul_(torch.randn(head.weight.shape))


class LinearNetwork(Network):
    """One weight for each input and output, to which the covariates add."""

    def __init__(self, n_inputs: int, coding: Coding | None, baseline: Baseline) -> None:
        super().__init__()
        self.layer, self.baseline = _linear(n_inputs, _PIECE, coding, baseline), baseline
        nn.init.zeros_(self.layer.weight)

    def forward(self, inputs: Calls | Tensor, covariates: Tensor) -> Tensor:
        pieces = self.layer(inputs).unflatten(2, (self.layer.channels, -1))
        return pieces.sum(3) + self.baseline(covariates)

    def l1(self) -> dict[str, float]:
        return {"layer.weight": 1.0, "layer.rare_weight": 1.0}


def _linear(n_inputs: int, piece: int, coding: Coding | None, baseline: Baseline) -> SparseLayer:
    return SparseLayer(
        np.arange(n_inputs),
        np.arange(n_inputs) // piece,
        n_inputs,
        -(-n_inputs // piece),
        coding=coding,
        channels=baseline.intercept.shape[2],
        activation=None,
        normalize=False,
        bias=False,
        lazy=True,
    )
