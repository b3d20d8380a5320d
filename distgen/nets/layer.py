"""The sparse layer."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from distgen.data.genotypes import Genotypes
from distgen.errors import DistgenError, require_choice
from distgen.nets.coding import Coding
from distgen.nets.devices import is_on_card
from distgen.nets.network import SparseParameter
from distgen.nets.passes import Edges, FusedPass, Nodes
from distgen.nets.shards import Calls, Shards
from distgen.ops.lanes import aligned, padded

ACTIVATIONS = ("tanh", "relu", "prelu")


class SparseLayer(nn.Module):
    """One weight for each edge and a bias for each node, then an activation and batch normalisation per node.

    It maps samples × inputs, or models × samples × inputs, to models × samples × outputs, in float32. Channel c
    of node j is output c × `n_nodes` + j. With a `coding` it reads batches of 2-bit genotypes instead, and never
    expands them. After `.to("cuda")` it runs on the card.

    Args:
        source: Each edge's input, or with a `coding` its variant. An edge listed twice is one edge.
        target: Each edge's node.
        n_inputs: How many inputs or variants there are.
        n_nodes: How many nodes. One without an edge gives its bias alone.
        coding: How genotypes become inputs.
        models: How many independent sets of weights share each batch.
        channels: How many outputs each node has, each with its own weights.
        activation: "tanh", "relu", "prelu" or None.
        normalize: Whether to bring each output to mean 0 and variance 1, with no learned scale or shift.
        eps: Added to each variance.
        batch_size: That of training, in which an outlier's own share of the batch's variance held it in. If it is
            given, evaluation does the same: a normalised value z becomes z / √(1 + z² / `batch_size`).
        bias: Whether the nodes have one.
        lazy: Leave the gradient of `rare_weight` in its `touched`, for distgen's own optimiser.

    Attributes:
        source: Each edge's input, in the order of `edge_weights`.
        target: Each edge's node.
        weight: Models × channels × edges, but for those of rare variants.
        rare_weight: The same for the edges of rare variants.

    Example:
        >>> from distgen.data.genotypes import genotypes_from_array
        >>> calls = genotypes_from_array([[0, 1, 2, -1], [2, 1, 0, 0], [0, 0, 1, 1]])
        >>> layer = SparseLayer([0, 1, 1, 2], [0, 0, 1, 1], 3, 2, coding=Coding.standardized([0.5, 0.4, 0.3]))
        >>> [tuple(layer(batch).shape) for rows, batch in layer.batches(calls).epoch(64)]
        [(1, 4, 2)]
    """

    mean: Tensor
    variance: Tensor
    #: If set, a fixed factor for each edge of `weight`, which scales its steps with it.
    edge_scale: Tensor | None

    def __init__(
        self,
        source: ArrayLike,
        target: ArrayLike,
        n_inputs: int,
        n_nodes: int,
        *,
        coding: Coding | None = None,
        models: int = 1,
        channels: int = 1,
        activation: str | None = "tanh",
        normalize: bool = True,
        eps: float = 1e-3,
        batch_size: int | None = None,
        bias: bool = True,
        lazy: bool = False,
    ) -> None:
        super().__init__()
        require_choice("The activation", activation, (*ACTIVATIONS, None))
        self.n_inputs, self.n_nodes, self.channels, self.lazy = n_inputs, n_nodes, channels, lazy
        self.source, self.target = _sorted_edges(source, target, n_inputs, n_nodes, coding)
        self.coding = coding and coding.take(self.source)
        self.edges = Edges(self.source, self.target, n_inputs, n_nodes, self.coding)
        plain = activation is None and not normalize and not bias
        self.nodes = (
            None if plain else Nodes(activation, normalize, eps, 1 / batch_size if batch_size else 0.0)
        )

        fan_in = np.bincount(self.target, minlength=n_nodes)[self.target[: self.edges.n_common]]
        spread = torch.tensor(fan_in**-0.5, dtype=torch.float32)
        self.weight = nn.Parameter(torch.randn(models, channels, len(spread)) * spread)
        # A variant that no training person carries is never updated, and must have no effect.
        self.rare_weight = SparseParameter(torch.zeros(models, channels, len(self.source) - len(spread)))
        outputs = models, channels * n_nodes
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.leak = nn.Parameter(torch.full(outputs, 0.25)) if activation == "prelu" else None
        self.register_buffer("mean", torch.zeros(outputs) if normalize else None)
        self.register_buffer("variance", torch.ones(outputs) if normalize else None)
        #: The share by which each training batch moves `mean` and `variance`.
        self.momentum = 0.1
        self.register_buffer("edge_scale", None, persistent=False)

    def extra_repr(self) -> str:
        return f"{self.n_inputs:,} inputs, {self.n_nodes:,} nodes, {len(self.source):,} edges"

    def edge_weights(self) -> Tensor:
        """Models × channels × edges."""
        return torch.cat([self._scaled_weight(), self.rare_weight], 2)

    def _scaled_weight(self) -> Tensor:
        return self.weight if self.edge_scale is None else self.weight * self.edge_scale

    def batches(
        self, genotypes: Genotypes, *, device: str | None = None, reserved: float = 0, **options: Any
    ) -> Shards:
        """The genotypes, arranged for this layer. `Shards` has the other options.

        Args:
            device: "cpu" or "cuda". By default, where the layer is.
            reserved: The bytes of the card that they must leave free.
        """
        if self.coding is None:
            raise DistgenError("This layer reads real values. For genotypes, give it a `coding`.")
        if device == "cuda" or (device is None and is_on_card(self.weight)):
            from distgen.nets.card_batches import CardShards

            return CardShards(genotypes, self.coding, reserved=reserved, **options)
        return Shards(genotypes, self.coding, **options)

    def forward(self, inputs: Tensor | Calls) -> Tensor:
        if isinstance(inputs, Calls):
            return by_sample(self.by_node(inputs, inputs.n_samples), inputs.n_samples)
        return by_sample(self.by_node(by_node(inputs), inputs.shape[-2]), inputs.shape[-2])

    def by_node(self, inputs: Tensor | Calls, n_samples: int) -> Tensor:
        """`forward` on models × inputs × padded samples, the form in which layers hand values on."""
        self.edges.check(inputs, self.weight)
        rare = self.rare_weight if self.rare_weight.shape[2] else None
        return FusedPass.apply(self, n_samples, inputs, self._scaled_weight(), rare, self.bias, self.leak)


def by_node(values: Tensor) -> Tensor:
    """From (models ×) samples × inputs to models × inputs × padded samples."""
    values = values if values.dim() == 3 else values[None]
    n_models, n_samples, n_inputs = values.shape
    shape = n_models, n_inputs, padded(n_samples)
    turned = (
        values.new_empty(shape, dtype=torch.float32) if values.is_cuda else torch.from_numpy(aligned(*shape))
    )
    turned[..., n_samples:] = 0
    turned[..., :n_samples] = values.transpose(1, 2)
    return turned


def by_sample(values: Tensor, n_samples: int) -> Tensor:
    """The reverse of `by_node`, as a view."""
    return (values if values.shape[2] == n_samples else values[..., :n_samples]).transpose(1, 2)


def _sorted_edges(
    source: ArrayLike, target: ArrayLike, n_inputs: int, n_nodes: int, coding: Coding | None
) -> tuple[np.ndarray, np.ndarray]:
    """Distinct edges by node, those of rare variants last. A variant's edge is one for each of its inputs."""
    source, target = np.asarray(source, np.int64), np.asarray(target, np.int64)
    inside = [((ends >= 0) & (ends < size)).all() for ends, size in ((source, n_inputs), (target, n_nodes))]
    if source.shape != target.shape or not all(inside):
        raise DistgenError(
            f"A layer needs as many sources as targets, numbered from 0 and below {n_inputs:,} and {n_nodes:,}."
        )
    if coding and len(coding.variant) > n_inputs:
        counts = np.bincount(coding.variant, minlength=n_inputs)
        edge, turn = np.nonzero(np.arange(counts.max()) < counts[source, None])
        source, target = (np.cumsum(counts) - counts)[source[edge]] + turn, target[edge]
    keys = target << 31 | source
    if coding:
        keys |= coding.rare[source].astype(np.int64) << 62
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return (keys & (2**31 - 1)).astype(np.int32), (keys >> 31 & (2**31 - 1)).astype(np.int32)
