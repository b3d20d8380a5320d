"""Layers of named nodes, and the edges between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from distgen.data.genotypes.source import Indices
from distgen.data.topology.locating import locate
from distgen.errors import DistgenError

#: Layers whose nodes are stretches of a chromosome.
REGIONS = ("exon", "gene")


@dataclass(frozen=True, eq=False)
class Layer:
    """The nodes of one layer, and their edges from the layer below.

    Attributes:
        name: Such as "gene" or "pathway".
        nodes: A unique `name` for each. Exons and genes also have `chromosome`, `start` and `end` where the
            inputs are placed: the span of their inputs, or "" and 0 for a node that has no one place.
        source: Each edge's node in the layer below, or its input.
        target: Each edge's node here. Edges are unique, and sorted by target, then source.
    """

    name: str
    nodes: pd.DataFrame
    source: Indices
    target: Indices

    @classmethod
    def of(cls, name: str, nodes: pd.DataFrame, source: ArrayLike, target: ArrayLike) -> "Layer":
        """A layer from edges in any order. An edge listed twice is one edge."""
        keys = np.sort(np.asarray(target, np.int64) << 32 | np.asarray(source, np.int64), kind="stable")
        keys = keys[np.diff(keys, prepend=-1) > 0]
        return cls(name, nodes.reset_index(drop=True), keys & 0xFFFFFFFF, keys >> 32)


@dataclass(frozen=True, eq=False, repr=False)
class Topology:
    """Inputs and the layers above them. The network's output reads every node of the last layer.

    Attributes:
        inputs: A `name` for each, and where known its `chromosome`, `position`, `ref`, `alt`, and `column`,
            its number from 0 in the genotypes that it was wired for.
        layers: From the bottom up.
        build: The genome build, if known.
        origin: What messages call it.
        summary: If `build_topology` made it, what each layer kept and lost.
    """

    inputs: pd.DataFrame
    layers: list[Layer]
    build: str | None = None
    origin: str = "The topology"
    summary: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        sizes = "".join(f" → {len(layer.nodes):,} {layer.name}" for layer in self.layers)
        return f"<Topology: {len(self.inputs):,} inputs{sizes}>"

    @classmethod
    def from_edges(
        cls,
        inputs: pd.DataFrame | Sequence[str],
        layers: Mapping[str, tuple[ArrayLike, ArrayLike]],
        *,
        build: str | None = None,
    ) -> "Topology":
        """A topology from each layer's name and its (source, target) node numbers, from the bottom up.

        `inputs` are names, or a table like `Genotypes.variants`. Nodes are named gene0, gene1 and so on.

        >>> Topology.from_edges(["rs1", "rs2", "rs3"], {"gene": ([0, 1, 1, 2], [0, 0, 1, 1])})
        <Topology: 3 inputs → 2 gene>
        """
        table = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame({"name": inputs})
        made, below = [], len(table)
        for name, edges in layers.items():
            source, target = (np.asarray(ends, np.int64) for ends in edges)
            if (
                not 0 < len(source) == len(target)
                or min(source.min(), target.min(), below - 1 - source.max()) < 0
            ):
                raise DistgenError(
                    f"The {name} layer needs as many sources as targets, numbered from 0, with sources "
                    f"below {below:,}."
                )
            below = target.max() + 1
            nodes = pd.DataFrame({"name": [f"{name}{node}" for node in range(below)]})
            made.append(Layer.of(name, nodes, source, target))
        return cls(table.rename(columns={"id": "name"}).reset_index(drop=True), made, build).placed()

    def locate(self, variants: pd.DataFrame | Sequence[str] | pd.Index) -> Indices:
        """The row of each input in a table like `Genotypes.variants`, or among the names of features.

        Give all the variants of the genotypes, before any filter: an input that is absent is refused.
        `Cohort.locate` does that, and checks the genome build.
        """
        return locate(self.inputs, variants, self.origin)

    def keep_inputs(self, mask: ArrayLike) -> "Topology":
        """Only these inputs, in the same order, without the nodes that are then left with no edge."""
        kept = np.asarray(mask, bool)
        if not kept[self.layers[0].source].any():
            raise DistgenError(
                f"{self.origin} wires none of the inputs that can be used. Check --extract and --exclude, and "
                "that it was made for these data."
            )
        inputs, layers = self.inputs[kept].reset_index(drop=True), []
        for layer in self.layers:
            edges = kept[layer.source]
            source, target = (np.cumsum(kept) - 1)[layer.source[edges]], layer.target[edges]
            kept = np.bincount(target, minlength=len(layer.nodes)) > 0
            nodes = layer.nodes[kept].reset_index(drop=True)
            layers.append(Layer(layer.name, nodes, source, (np.cumsum(kept) - 1)[target]))
        return replace(self, inputs=inputs, layers=layers)

    def rewire(self, seed: int) -> "Topology":
        """The random control: each layer reads the nodes below it in a shuffled order.

        Every node keeps its number of edges from below, and whatever was wired stays wired.
        """
        random, layers = np.random.default_rng(seed), []
        for layer in self.layers:
            shuffled = np.arange(layer.source.max() + 1)
            wired = np.flatnonzero(np.bincount(layer.source))
            shuffled[wired] = random.permutation(wired)
            layers.append(Layer.of(layer.name, layer.nodes, shuffled[layer.source], layer.target))
        return replace(self, layers=layers)

    def placed(self) -> "Topology":
        """With the span of its inputs as the place of each exon and gene."""
        if not {"chromosome", "position"} <= set(self.inputs):
            return self
        codes, names = pd.factorize(self.inputs["chromosome"])
        positions = self.inputs["position"].to_numpy(np.int64)
        # One axis for the whole genome, so that a span is a least and a greatest value.
        low = np.where(positions > 0, codes << 40 | positions, np.iinfo(np.int64).max)
        high = np.where(positions > 0, low, -1)
        layers = list(self.layers)
        for number, layer in enumerate(self.layers):
            if layer.name not in REGIONS:
                break
            lows, highs = low[layer.source], high[layer.source]
            low, high = np.full(len(layer.nodes), np.iinfo(np.int64).max), np.full(len(layer.nodes), -1)
            np.minimum.at(low, layer.target, lows)
            np.maximum.at(high, layer.target, highs)
            whole = low >> 40 == high >> 40
            nodes = layer.nodes.assign(
                chromosome=np.array([*names, ""], object)[np.where(whole, high >> 40, -1)],
                start=np.where(whole, low % 2**40, 0),
                end=np.where(whole, high % 2**40, 0),
            )
            layers[number] = replace(layer, nodes=nodes)
        return replace(self, layers=layers)

    def to_tables(self) -> dict[str, pd.DataFrame]:
        """The whole topology as tables, for `from_tables`. Their names are fit for file names."""
        names = [layer.name for layer in self.layers]
        tables = {"inputs": self.inputs, "layers": pd.DataFrame({"name": names, "build": self.build or ""})}
        for number, layer in enumerate(self.layers, 1):
            tables[f"nodes{number}"] = layer.nodes
            tables[f"edges{number}"] = pd.DataFrame({"source": layer.source, "target": layer.target})
        return tables

    @classmethod
    def from_tables(cls, tables: Mapping[str, pd.DataFrame]) -> "Topology":
        layers = []
        for number, name in enumerate(tables["layers"]["name"], 1):
            ends = (
                tables[f"edges{number}"][end].to_numpy(np.int64, copy=True) for end in ("source", "target")
            )
            layers.append(Layer(name, tables[f"nodes{number}"], *ends))
        return cls(tables["inputs"], layers, next(iter(tables["layers"]["build"]), "") or None)


def is_pass_through(names: pd.Series) -> NDArray[np.bool_]:
    """Whether each node only carries what reached no parent, as "(no pathway) chr17" does."""
    return names.astype(str).str.startswith("(no ").to_numpy(bool)
