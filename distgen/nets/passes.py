"""A sparse layer's forward and backward pass: which kernels run, and on which threads."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgen.errors import DistgenError
from distgen.nets.coding import RARE_SCALE, Coding
from distgen.nets.devices import is_on_card
from distgen.nets.scratch import step_array
from distgen.nets.shards import Calls, words_for
from distgen.nets.threads import at_once, parts_for
from distgen.ops import activations, carriers, sparse
from distgen.ops.lanes import LANES, aligned, padded
from distgen.ops.sparse import Floats, Indices

# How many edges, nodes or carriers one core gets through in a microsecond, for 64 samples and one model.
_EDGES, _NODES, _CARRIERS = 500, 60, 300


class Edges:
    """The weighted sums. Weights are (models and channels) × edges, and sums those × nodes × samples."""

    def __init__(
        self, source: Indices, target: Indices, n_inputs: int, n_nodes: int, coding: Coding | None
    ) -> None:
        self.n_inputs, self.n_nodes, self.coding = n_inputs, n_nodes, coding
        self.n_common = len(source) - (int(np.count_nonzero(coding.rare)) if coding else 0)
        self.source, self.target = source[: self.n_common], target[: self.n_common]
        self.starts = np.searchsorted(self.target, np.arange(n_nodes + 1))
        self.rare_target = target[self.n_common :]
        self.rare_starts = np.searchsorted(self.rare_target, np.arange(n_nodes + 1))

    @staticmethod
    def array(tensor: Tensor) -> Floats:
        return tensor.detach().contiguous().numpy()

    def check(self, inputs: Tensor | Calls, weight: Tensor) -> None:
        """The kernels check no bounds, so this does."""
        if isinstance(inputs, Calls):
            fits = bool(self.coding) and len(inputs.words) == words_for(self.n_common)
            fits &= inputs.n_rare == len(self.rare_target)
            beside = isinstance(inputs.words, Tensor) == is_on_card(weight)
        else:
            fits = not self.coding and inputs.shape[1] == self.n_inputs and len(inputs) in (1, len(weight))
            beside = inputs.device == weight.device
        for tensor in (weight, inputs):
            if isinstance(tensor, Tensor) and tensor.dtype != torch.float32:
                raise DistgenError(f"A sparse layer computes in float32, not {tensor.dtype}.")
        if not beside:
            raise DistgenError(f"This layer is on {weight.device}, and its inputs are not.")
        if not fits:
            wanted = (
                "batches from its own batches()" if self.coding else f"samples × {self.n_inputs:,} values"
            )
            raise DistgenError(f"This layer reads {wanted}.")

    def sums(self, inputs: Floats | Calls, weights: Floats, rare_weights: Floats | None) -> Floats:
        width = inputs.words.shape[1] if isinstance(inputs, Calls) else inputs.shape[2]
        sums = step_array(len(weights), self.n_nodes, width)
        cuts = self._cuts(self.starts, len(weights) * width // LANES)
        if not isinstance(inputs, Calls):
            arrays: Any = inputs, self.starts, self.source, weights, sums
            at_once(lambda part: sparse.sum_values(*arrays, *cuts[part : part + 2]), len(cuts) - 1)
            return sums
        self._on_calls(sparse.sum_calls, inputs, weights, sums, cuts)
        if rare_weights is not None:
            keys = self._split(inputs.keys, len(weights))
            rare: Any = self.rare_target, RARE_SCALE, rare_weights, sums
            at_once(lambda part: carriers.sum_carriers(keys[part], *rare), len(keys))
        return sums

    def slopes(
        self, inputs: Floats | Calls, weights: Floats, errors: Floats, of_inputs: bool
    ) -> tuple[Floats, Floats | None]:
        """The gradient of the weights, and if asked that of real inputs."""
        slopes, copies = step_array(*weights.shape), len(weights) * errors.shape[2] // LANES
        if isinstance(inputs, Calls):
            self._on_calls(sparse.slopes_of_calls, inputs, errors, slopes, self._cuts(self.starts, copies))
            return slopes, None
        (starts, order), passed = self.by_source, step_array(*inputs.shape) if of_inputs else _NOTHING
        arrays: Any
        arrays, cuts = (
            (inputs, starts, order, self.target, weights, errors, slopes, passed),
            self._cuts(starts, copies),
        )
        at_once(lambda part: sparse.slopes_of_values(*arrays, *cuts[part : part + 2]), len(cuts) - 1)
        return slopes, passed

    def rare_slopes(self, inputs: Calls, errors: Floats) -> tuple[Indices, Floats]:
        """The rare edges that the batch carries, and their gradients."""
        keys = self._split(inputs.keys, len(errors))
        firsts = np.cumsum([0, *map(carriers.count_edges, keys)])
        edges, slopes = np.empty(firsts[-1], np.int64), np.zeros((len(errors), firsts[-1]), np.float32)

        def find(part: int) -> None:
            first = int(firsts[part])
            carriers.slopes_of_carriers(
                keys[part], self.rare_target, RARE_SCALE, errors, edges, slopes, first
            )

        at_once(find, len(keys))
        return edges, slopes

    def _on_calls(self, kernel: Any, inputs: Calls, given: Floats, result: Floats, cuts: list[int]) -> None:
        assert self.coding
        arrays = inputs.words, self.starts, self.coding.centre, self.coding.scale, given, result

        def run(part: int) -> None:
            for group in sparse.groups_of(len(given)):
                kernel(*arrays, group, *cuts[part : part + 2])

        at_once(run, len(cuts) - 1)

    @cached_property
    def by_source(self) -> tuple[Indices, Indices]:
        """Where each input's edges start, in a list of the edges by input, and that list."""
        order = np.argsort(self.source, kind="stable")
        return np.searchsorted(self.source[order], np.arange(self.n_inputs + 1)), order

    def _cuts(self, starts: Indices, copies: int) -> list[int]:
        """Ranges of nodes with about equal numbers of edges."""
        n_parts = parts_for(copies * (self.n_common + 4 * len(starts)) / _EDGES)
        inner = (int(starts.searchsorted(self.n_common * part // n_parts)) for part in range(1, n_parts))
        return [0, *inner, len(starts) - 1]

    def _split(self, keys: Indices, copies: int) -> list[Indices]:
        """About equal runs of keys, cut between nodes."""
        n_parts = parts_for(copies * len(keys) / _CARRIERS)
        edges = keys[np.arange(1, n_parts) * len(keys) // n_parts] >> carriers.EDGE_SHIFT
        return np.split(
            keys, keys.searchsorted(self.rare_starts[self.rare_target[edges]] << carriers.EDGE_SHIFT)
        )


class Nodes:
    """What follows the sums: bias, activation and normalisation."""

    def __init__(self, activation: str | None, normalize: bool, eps: float, restraint: float) -> None:
        self.tanh, self.normalize, self.eps = activation == "tanh", normalize, eps
        self.leak, self.restraint = 1.0 if activation is None else 0.0, restraint

    def settings(self, training: bool) -> tuple[bool, int, float]:
        """The kernels' `tanh`, `mode` and `restraint`."""
        if not self.normalize:
            return self.tanh, activations.NEVER, 0.0
        return (
            (self.tanh, activations.BATCH, 0.0)
            if training
            else (self.tanh, activations.RUNNING, self.restraint)
        )

    def values_of(self, layer: Any) -> list[tuple[Tensor | None, float]]:
        """The biases, leaks, means and variances, each with the value that stands for it if it is None."""
        return [(layer.bias, 0), (layer.leak, self.leak), (layer.mean, 0), (layer.variance, 1)]

    def forward(self, layer: Any, sums: Floats, n_samples: int) -> tuple[Floats, tuple[Any, ...]]:
        """The outputs for `sums` (rows × samples), and what `backward` needs."""
        rows = len(sums)
        biases, leaks, means, variances = (
            np.full(rows, fill, np.float32) if tensor is None else tensor.detach().numpy().reshape(-1)
            for tensor, fill in self.values_of(layer)
        )
        outputs, used = sums if self.tanh else step_array(*sums.shape), np.empty((rows, 2), np.float32)
        common = sums, _mask(n_samples), biases, leaks, *self.settings(layer.training)
        _by_rows(activations.activate, *common, self.eps, layer.momentum, means, variances, outputs, used)
        return outputs, (*common, outputs, used)

    def backward(self, kept: tuple[Any, ...], errors: Floats) -> tuple[Floats, Floats]:
        """The gradient of the sums, and (2 × rows) of the biases and leaks."""
        passed, slopes = step_array(*errors.shape), np.empty((2, len(errors)), np.float32)
        _by_rows(activations.pass_back, *kept, errors, passed, slopes)
        return passed, slopes


class FusedPass(torch.autograd.Function):
    """A whole layer as one node of PyTorch's graph, since each node costs as much as a small layer does."""

    @staticmethod
    def forward(
        ctx: Any, layer: Any, n_samples: int, inputs: Any, weight: Tensor, rare: Tensor | None, *_: Any
    ) -> Tensor:
        edges, nodes = ctx.passes = layer.edges, layer.nodes
        if is_on_card(weight):
            from distgen.nets.card_passes import on_card

            edges, nodes = ctx.passes = on_card(edges, nodes)
        values = inputs if isinstance(inputs, Calls) else edges.array(inputs)
        n_models, channels, n_edges = weight.shape
        weights = edges.array(weight).reshape(n_models * channels, n_edges)
        outputs = edges.sums(
            values, weights, None if rare is None else edges.array(rare).reshape(len(weights), -1)
        )
        ctx.layer, ctx.values, ctx.weights = layer, values, weights
        if nodes:
            outputs, ctx.kept = nodes.forward(layer, outputs.reshape(-1, outputs.shape[2]), n_samples)
        result = _tensor(outputs.reshape(n_models, -1, outputs.shape[-1]))
        # So that PyTorch notices a change in place to what the backward pass reads.
        ctx.save_for_backward(weight, result)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        layer, values, weights, (edges, nodes) = ctx.layer, ctx.values, ctx.weights, ctx.passes
        errors = edges.array(gradient)
        _, _, of_inputs, of_weight, of_rare, *of_nodes = ctx.needs_input_grad
        shape, (n_models, _, width) = ctx.saved_tensors[0].shape, errors.shape
        node_slopes: list[Tensor | None] = [None, None]
        if nodes:
            errors, both = nodes.backward(ctx.kept, errors.reshape(-1, width))
            node_slopes = [
                _tensor(slopes.reshape(n_models, -1)) if needed else None
                for slopes, needed in zip(both, of_nodes, strict=True)
            ]
        errors = errors.reshape(len(weights), -1, width)
        slopes, passed = edges.slopes(values, weights, errors, of_inputs)
        rare = None
        if of_rare:
            columns, touched = map(_tensor, edges.rare_slopes(values, errors))
            touched = touched.view(*shape[:2], len(columns))
            if layer.lazy:
                layer.rare_weight.touched = columns, touched
            else:
                rare = torch.zeros_like(layer.rare_weight).index_add_(2, columns.clamp(0), touched)
        return (
            None,
            None,
            _tensor(passed) if of_inputs else None,
            _tensor(slopes.reshape(shape)) if of_weight else None,
            rare,
            *node_slopes,
        )


_NOTHING = np.empty((0, 0, 0), np.float32)


def _tensor(array: np.ndarray | Tensor) -> Tensor:
    return array.detach() if isinstance(array, Tensor) else torch.from_numpy(array)


@cache
def _mask(n_samples: int) -> Floats:
    mask = aligned(padded(n_samples))
    mask[:] = np.arange(len(mask)) < n_samples
    return mask


def _by_rows(kernel: Any, sums: Floats, *arguments: Any) -> None:
    rows, n_parts = len(sums), parts_for(sums.size / LANES / _NODES)
    at_once(
        lambda part: kernel(sums, *arguments, rows * part // n_parts, rows * (part + 1) // n_parts), n_parts
    )
