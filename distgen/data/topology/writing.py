"""A topology as GenNet's topology.csv, or as an edge list."""

import numpy as np
import pandas as pd

from distgen.data.topology.graph import Topology
from distgen.data.topology.regions import ranges

_PLACE = {"chromosome": "chr", "position": "position", "ref": "ref", "alt": "alt"}


def count_paths(topology: Topology) -> int:
    """How many rows topology.csv would have."""
    paths: np.ndarray = np.ones(len(topology.inputs))
    for layer in topology.layers:
        paths = np.bincount(layer.target, paths[layer.source])
    return int(paths.sum())


def path_table(topology: Topology) -> pd.DataFrame:
    """A row for each path from an input to the last layer.

    GenNet reads the columns with "node" in their name, and `chr`. The others are there to find the variants
    again. What holds for the whole file is written on the first row.
    """
    nodes = [np.arange(len(topology.inputs))]
    for layer in topology.layers:
        order = np.argsort(layer.source, kind="stable")
        sizes = np.bincount(layer.source, minlength=nodes[-1].max() + 1)
        first, counts = (np.cumsum(sizes) - sizes)[nodes[-1]], sizes[nodes[-1]]
        nodes = [*(np.repeat(each, counts) for each in nodes), layer.target[order[ranges(first, counts)]]]
    inputs = topology.inputs.take(nodes[0]).reset_index(drop=True)
    columns = {"chr": inputs.get("chromosome", "0"), "layer0_node": inputs.get("column", nodes[0])}
    columns["layer0_name"] = inputs["name"]
    stated = {}
    for level, layer in enumerate(topology.layers, 1):
        columns[f"layer{level}_node"] = nodes[level]
        columns[f"layer{level}_name"] = pd.Categorical.from_codes(nodes[level], layer.nodes["name"])
        stated[f"layer{level}_kind"] = layer.name
    columns |= {label: inputs[name] for name, label in _PLACE.items() if name in inputs}
    stated["build"] = topology.build or ""
    return pd.DataFrame(columns | {name: _once(value, len(inputs)) for name, value in stated.items()})


def edge_table(topology: Topology) -> pd.DataFrame:
    """A row for each edge. Those of the first layer also say which variant their source is."""
    parts, below = [], topology.inputs
    for level, layer in enumerate(topology.layers, 1):
        part = {
            "layer": level,
            "kind": layer.name,
            "source": below["name"].array.take(layer.source),
            "target": layer.nodes["name"].array.take(layer.target),
        }
        for name, label in ({"column": "column"} | _PLACE).items():
            if name in topology.inputs:
                values = topology.inputs[name].convert_dtypes().array
                part[label] = values.take(
                    layer.source if level == 1 else np.full(len(layer.source), -1), allow_fill=True
                )
        parts.append(pd.DataFrame(part))
        below = layer.nodes
    edges = pd.concat(parts, ignore_index=True)
    return edges.assign(build=_once(topology.build or "", len(edges)))


def _once(value: str, rows: int) -> pd.Categorical:
    codes = np.zeros(rows, np.int8)
    codes[0] = bool(value)
    return pd.Categorical.from_codes(codes, ["", value] if value else [""])
