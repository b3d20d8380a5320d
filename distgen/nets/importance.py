"""Importance: products of weights along the paths from the inputs to the output, summed layer by layer."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from distgen.data.topology import Topology
from distgen.kernels.operator import Array
from distgen.nets.batches import Batches
from distgen.nets.layer import SparseLayer, by_node
from distgen.nets.shards import Calls
from distgen.ops.lanes import LANES

# Slopes are averaged over up to this many batches of training people, taken at random.
_BATCHES = 32


def mean_gains(layers: Sequence[SparseLayer], batches: Batches, seed: int) -> list[Array]:
    """For each hidden layer, models × outputs: the activation's mean slope over the normalising SD."""
    totals, count = [torch.zeros_like(layer.mean, dtype=torch.float64) for layer in layers], 0
    for rows, inputs in islice(batches.epoch(LANES, np.random.default_rng(seed)), _BATCHES):
        values, count = inputs if isinstance(inputs, Calls) else by_node(inputs), count + len(rows)
        for layer, total in zip(layers, totals, strict=True):
            # That is the derivative of a node's output by its bias.
            assert layer.bias is not None
            with torch.enable_grad():
                outputs = layer.eval().by_node(values, len(rows))
                total += torch.autograd.grad(outputs.sum(), layer.bias)[0]
            values, layer.rare_weight.touched = outputs.detach(), None
    return [total.cpu().numpy() / count for total in totals]


def path_sums(
    layers: Sequence[SparseLayer], gains: Sequence[Array], spreads: Array, model: int = 0
) -> tuple[list[Array], list[Array], Array]:
    """Sum the absolute products over the paths through each node and edge.

    Args:
        layers: From the bottom up. All the last one's outputs count.
        gains: From `mean_gains`, for all but the last layer.
        spreads: The SD of each of the first layer's inputs.

    Returns:
        The sums for the inputs and for each hidden layer's outputs; those for the edges above the first layer; and
        for each input the signed sum, which is its effect per SD in a network of one output.
    """

    def links(number: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Each channel's outputs, and its edges' weights times their nodes' gains."""
        layer = layers[number]
        for channel, weights in enumerate(layer.edge_weights()[model].detach().numpy()):
            outputs = slice(channel * layer.n_nodes, (channel + 1) * layer.n_nodes)
            yield (
                outputs,
                weights * gains[number][model, outputs][layer.target] if number < len(gains) else weights,
            )

    below = [spreads]
    for number, layer in enumerate(layers):
        flows = (np.abs(weights) * below[number][layer.source] for _, weights in links(number))
        below.append(np.concatenate([np.bincount(layer.target, flow, layer.n_nodes) for flow in flows]))
    above = signed = np.ones(len(below[-1]))
    nodes, edges = [], []
    for number, layer in reversed(list(enumerate(layers))):
        onward, effects = np.zeros((2, len(layer.source)))
        for outputs, weights in links(number):
            onward += np.abs(weights) * above[outputs][layer.target]
            effects += weights * signed[outputs][layer.target]
        above, signed = (sum_by(layer.source, flow, len(below[number])) for flow in (onward, effects))
        nodes.append(below[number] * above)
        edges.append(below[number][layer.source] * onward if number else np.empty(0))
    return nodes[::-1], edges[::-1], signed * spreads


def layer_table(layer: str, nodes: pd.DataFrame, sums: Array, **more: Any) -> pd.DataFrame:
    """One layer's rows of importance.tsv, most important first. A region's position is its middle."""
    order = np.argsort(-sums, kind="stable")

    def ordered(column: Any) -> pd.Series:
        values = pd.Series(column, copy=False).array.take(order)
        return pd.Series(values, dtype=np.float32 if values.dtype.kind == "f" else None, copy=False)

    columns = {"name": nodes["name"], "importance": _shares(sums), "raw_importance": sums}
    if "position" not in nodes and "start" in nodes:
        nodes = nodes.assign(position=(nodes["start"] + nodes["end"]) // 2)
    if "position" in nodes and "chromosome" in nodes and (placed := nodes["position"] > 0).any():
        columns["chromosome"] = nodes["chromosome"] if placed.all() else nodes["chromosome"].where(placed)
        for name in ("position", "start", "end"):
            if name in nodes:
                columns[name] = nodes[name].astype("Int64").where(placed)
    return pd.DataFrame(
        {"layer": layer} | {name: ordered(column) for name, column in (columns | more).items()}, copy=False
    )


def edge_table(topology: Topology, layers: Sequence[SparseLayer], sums: Sequence[Array]) -> pd.DataFrame:
    """The edges above the genes, each with its share of its layer."""
    names, tables = [layer.name for layer in topology.layers], []
    for number in range(names.index("gene") + 1 if "gene" in names else 1, len(names)):
        below, wiring, layer = topology.layers[number - 1].nodes, topology.layers[number], layers[number]
        # Channels multiply the edges. In this order the distinct ones are the topology's.
        _, edge = np.unique(
            layer.target.astype(np.int64) * len(below) + layer.source % len(below), return_inverse=True
        )
        ends = {
            "source": below["name"].array[wiring.source],
            "target": wiring.nodes["name"].array[wiring.target],
        }
        shares = _shares(sum_by(edge, sums[number]))
        tables.append(pd.DataFrame({"layer": wiring.name, **ends, "importance": shares}))
    empty = pd.DataFrame(columns=["layer", "source", "target", "importance"])
    return pd.concat(tables, ignore_index=True) if tables else empty


def sum_by(groups: np.ndarray, values: Array, size: int = 0) -> Array:
    return np.asarray(np.bincount(groups, values, size), np.float64)


def _shares(sums: Array) -> Array:
    return sums / (sums.sum() or 1)
