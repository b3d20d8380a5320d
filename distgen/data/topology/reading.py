"""Reading GenNet's topology.csv and .npz masks, and edge lists."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from distgen.data.annotations.cells import Cells, first_rows, spelled
from distgen.data.builds import spell_build
from distgen.data.genotypes.chromosomes import respell
from distgen.data.genotypes.source import Indices
from distgen.data.limits import require_at_most
from distgen.data.tables import Table, TableSource, examples
from distgen.data.topology.graph import Layer, Topology
from distgen.data.topology.hierarchy import Hierarchy
from distgen.data.topology.locating import column_names
from distgen.data.topology.masks import read_masks
from distgen.errors import DistgenError

_SOURCE, _TARGET = ("source", "child", "from"), ("target", "parent", "to")
_REPEATING = r"layer([1-9]\d*[a-z]+)?|kind|target|parent|to|chr|ref|alt|build"


def read_topology(source: TableSource | Topology | Sequence[str | os.PathLike[str]]) -> Topology:
    """Read GenNet's topology.csv, an edge list, or GenNet's .npz masks (a path, a glob or several paths).

    topology.csv has a row for each path, in the columns layer0_node, layer0_name, layer1_node and so on. An
    edge list has the columns source and target, and may have a column layer.
    """
    if isinstance(source, Topology):
        return source
    if isinstance(source, list | tuple):
        return read_masks(source)
    if isinstance(source, str | os.PathLike) and os.fspath(source).endswith(".npz"):
        return read_masks([source])
    cells = Cells(Table(source, "--topology"))
    if cells.find("layer0node", "layer0name"):
        read = _read_paths
    elif cells.find(*_SOURCE) and cells.find(*_TARGET):
        read = _read_edges
    else:
        raise DistgenError(
            f"{cells.name} is no topology: it begins with {examples(cells.labels, 5) or 'nothing'}. Give it "
            "GenNet's header (layer0_node, layer0_name, layer1_node, layer1_name and so on), or that of an "
            "edge list (source, target). Delete any title above it."
        )
    cells.load(repeating=[name for name in cells.header if re.fullmatch(_REPEATING, name)])
    topology = Topology(*read(cells), spell_build(_stated(cells, "build")), cells.name)
    # The text of millions of rows would otherwise stay with the process while it trains.
    del cells
    pa.default_memory_pool().release_unused()
    return topology.placed()


def _read_paths(cells: Cells) -> tuple[pd.DataFrame, list[Layer]]:
    found = [re.fullmatch(r"layer(\d+)(node|name)", name) for name in cells.header]
    depth = max(int(match[1]) for match in found if match)
    require_at_most("layers", depth, cells.name)
    for level in range(max(depth, 1) + 1):
        if not cells.find(f"layer{level}node", f"layer{level}name"):
            raise DistgenError(
                f"{cells.name} has no column layer{level}_node. Add it, or renumber the layers."
            )
    below, inputs = _inputs(cells, cells.find("layer0node"), cells.find("layer0name"))
    layers = []
    for level in range(1, depth + 1):
        number, name = cells.find(f"layer{level}node"), cells.find(f"layer{level}name")
        kind = _stated(cells, f"layer{level}kind") or _default_name(level)
        codes, firsts = _number(cells, number, name)
        names = cells.take(firsts).text(name) if name else kind + "_" + cells.take(firsts).text(number)
        if name and kind == "gene":
            cells.take(firsts).require_symbols(names, name)
        layers.append(Layer.of(kind, pd.DataFrame({"name": unique_names(names)}), below, codes))
        below = codes
    return inputs, _named_apart(layers)


def _read_edges(cells: Cells) -> tuple[pd.DataFrame, list[Layer]]:
    source, target = cells.find(*_SOURCE), cells.find(*_TARGET)
    if not cells.find("layer"):
        return _read_graph(cells, source, target)
    codes, labels = cells.codes("layer")
    require_at_most("layers", len(labels), cells.name)
    numbered = labels.str.fullmatch(r"\d+").all()
    layers: list[Layer] = []
    for code in np.argsort(labels.map(int)) if numbered else range(len(labels)):
        rows = cells.take(codes == code)
        if layers:
            below = pd.Index(layers[-1].nodes["name"]).get_indexer(rows.text(source))
            rows.require(
                below >= 0, source, f"which is no node of the layer below ({layers[-1].name}). Wire it there"
            )
        else:
            below, inputs = _inputs(rows, rows.find("column"), source)
        above, names = rows.codes(target)
        kind = _stated(rows, "kind") or (_default_name(len(layers) + 1) if numbered else labels[code])
        if kind == "gene":
            _require_symbols(rows, target, above)
        layers.append(Layer.of(kind, pd.DataFrame({"name": names}), below, above))
    return inputs, _named_apart(layers)


def _read_graph(cells: Cells, source: str, target: str) -> tuple[pd.DataFrame, list[Layer]]:
    """Edges without layers: whatever is never a target is an input."""
    inner = cells.text(source).isin(cells.codes(target)[1]).to_numpy()
    upper, lowest = cells.take(inner), cells.take(~inner)
    hierarchy = Hierarchy(upper.text(source), upper.text(target), cells.name)
    below, inputs = _inputs(lowest, lowest.find("column"), source)
    above, names = lowest.codes(target)
    _require_symbols(lowest, target, above)
    genes = Layer.of("gene", pd.DataFrame({"name": names}), below, above)
    return inputs, [genes, *hierarchy.layers(list(names), "layer")]


def _require_symbols(cells: Cells, column: str, codes: Indices) -> None:
    firsts = cells.take(first_rows(codes))
    firsts.require_symbols(firsts.text(column), column)


def _inputs(cells: Cells, number: str, name: str) -> tuple[Indices, pd.DataFrame]:
    """Each row's input, and the table of inputs."""
    chromosome, position = cells.find("chr", "chromosome", "chrom"), cells.find("position", "pos", "bp")
    alleles = ["ref", "alt"] if cells.find("ref") and cells.find("alt") else []
    placed = bool(chromosome and position)
    if placed and not number:
        columns = [cells.text(key, blank=True) for key in (name, chromosome, position, *alleles)]
        codes = pd.MultiIndex.from_arrays(columns).factorize()[0]
        firsts = first_rows(codes)
    else:
        codes, firsts = _number(cells, number, name)
    rows = cells.take(firsts)
    inputs = {"name": rows.text(name) if name else column_names(rows.integers(number))}
    if placed:
        inputs["chromosome"] = spelled(rows.text(chromosome, blank=True))
        inputs["position"] = pd.Series(rows.integers(position, least=None))
        inputs |= {allele: rows.text(allele, blank=True) for allele in alleles}
    elif inputs["name"].str.fullmatch(r"chr\w+:\d{1,12}").all():
        # GenNet names a variant by its place, and numbers X as 23.
        inputs["chromosome"] = inputs["name"].str.replace(r":.*", "", regex=True)
        inputs["position"] = inputs["name"].str.replace(r".*:", "", regex=True).astype(np.int64)
        inputs["chromosome"] = respell(inputs["chromosome"], inputs["position"])[0]
    if number:
        inputs["column"] = pd.Series(rows.integers(number))
    return codes, pd.DataFrame(inputs, copy=False)


def _number(cells: Cells, number: str, name: str) -> tuple[Indices, Indices]:
    """Each row's node, counted from 0 without gaps, and the first row of each node."""
    if not number:
        codes = cells.codes(name)[0]
        return codes, first_rows(codes)
    _, firsts, codes = np.unique(cells.integers(number), return_index=True, return_inverse=True)
    if name:
        again = np.flatnonzero(firsts[codes] != np.arange(len(codes)))
        cells.take(again).require(
            cells.take(again).text(name) == cells.take(firsts[codes[again]]).text(name),
            name,
            f"and an earlier line gives the same {cells.label(number)} another name. Give each node its own "
            "number",
        )
    return codes, firsts


def _stated(cells: Cells, column: str) -> str | None:
    """The value of a column that holds one for the whole file, on any of its lines."""
    if not cells.find(column):
        return None
    values = [value for value in cells.codes(column, blank=True)[1] if value not in ("", "NA")]
    if len(values) > 1:
        raise DistgenError(
            f"{cells.name}, column {cells.label(column)!r}, holds {examples(values)}. Keep one."
        )
    return values[0] if values else None


def _default_name(level: int) -> str:
    return "gene" if level == 1 else f"layer{level}"


def unique_names(names: pd.Series) -> pd.Series:
    """The second node of one name becomes "NAME (2)", and so on."""
    names = names.reset_index(drop=True)
    while names.duplicated().any():
        turn = names.groupby(names).cumcount() + 1
        names = names.where(turn == 1, names + " (" + turn.astype(str) + ")")
    return names


def _named_apart(layers: list[Layer]) -> list[Layer]:
    names = unique_names(pd.Series([layer.name.lower() for layer in layers]))
    return [replace(layer, name=name) for layer, name in zip(layers, names, strict=True)]
