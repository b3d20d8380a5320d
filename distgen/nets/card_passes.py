"""`Edges` and `Nodes` for a layer on the card: the same passes, through the kernels of `distgen.ops.card`."""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from distgen.nets.coding import RARE_SCALE
from distgen.nets.passes import Edges, Nodes
from distgen.ops.card import activations, carriers, sparse, upload
from distgen.ops.card.pieces import Pieces

# Not in the layer, which must stay free to be copied and pickled.
_wirings: WeakKeyDictionary[Edges, "CardEdges"] = WeakKeyDictionary()


def on_card(edges: Edges, nodes: Nodes | None) -> tuple["CardEdges", "CardNodes | None"]:
    if edges not in _wirings:
        _wirings[edges] = CardEdges(edges)
    return _wirings[edges], CardNodes(nodes) if nodes else None


class CardEdges:
    def __init__(self, edges: Edges) -> None:
        self._pieces = Pieces(edges.starts, sparse.NODE_PIECE)
        if coding := edges.coding:
            self._coding = [upload(values[: edges.n_common]) for values in (coding.centre, coding.scale)]
            self._rare_target = upload(edges.rare_target)
        else:
            self._source, self._by_source, self._target = upload(edges.source), edges.by_source, edges.target

    @staticmethod
    def array(tensor: Tensor) -> Tensor:
        return tensor.detach().contiguous()

    def sums(self, inputs: Any, weights: Tensor, rare_weights: Tensor | None) -> Tensor:
        if isinstance(inputs, Tensor):
            return sparse.sum_values(inputs, self._pieces, self._source, weights)
        sums = sparse.sum_calls(inputs.words, self._pieces, self._coding[0], self._coding[1], weights)
        if rare_weights is not None:
            carriers.sum_carriers(inputs.keys, self._rare_target, RARE_SCALE, rare_weights, sums)
        return sums

    def slopes(
        self, inputs: Any, weights: Tensor, errors: Tensor, of_inputs: bool
    ) -> tuple[Tensor, Tensor | None]:
        if isinstance(inputs, Tensor):
            return sparse.slopes_of_values(inputs, *self._backward, weights, errors)
        return sparse.slopes_of_calls(
            inputs.words, self._pieces, self._coding[0], self._coding[1], errors
        ), None

    def rare_slopes(self, inputs: Any, errors: Tensor) -> tuple[Tensor, Tensor]:
        return carriers.slopes_of_carriers(inputs.keys, self._rare_target, RARE_SCALE, errors)

    @cached_property
    def _backward(self) -> tuple[Pieces, Tensor, Tensor]:
        starts, order = self._by_source
        return Pieces(starts, sparse.INPUT_PIECE), upload(order.astype(np.int32)), upload(self._target[order])


class CardNodes:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    def forward(self, layer: Any, sums: Tensor, n_samples: int) -> tuple[Tensor, tuple[Any, ...]]:
        nodes = self._nodes
        biases, leaks, means, variances = (
            torch.full_like(sums[:, 0], fill) if tensor is None else tensor.detach().view(-1)
            for tensor, fill in nodes.values_of(layer)
        )
        common = sums, n_samples, biases, leaks, *nodes.settings(layer.training)
        outputs, used = activations.activate(*common, nodes.eps, layer.momentum, means, variances)
        return outputs, (*common, used)

    def backward(self, kept: tuple[Any, ...], errors: Tensor) -> tuple[Tensor, Tensor]:
        return activations.pass_back(*kept, errors=errors)  # type: ignore[misc]
