"""Gene sets, tissues, and the links between pathways."""

import os
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distgen.data.annotations.cells import Cells
from distgen.data.annotations.genes import SYMBOL
from distgen.data.annotations.text import as_typed, ragged_rows
from distgen.data.spreadsheets import TOTAL
from distgen.data.tables import InputFile, Table, TableSource, as_text, examples, plain_name
from distgen.data.values import Column, interpret, is_word
from distgen.errors import DistgenError

_MEMBER = (*SYMBOL, "geneid", "ensgene", "member")
_SET = ("set", "geneset", "pathway", "pathwayname", "term", "gsname", "tissue", "celltype", "pathwayid")
Rows = dict[int, list[str]]


@dataclass(frozen=True)
class GeneSets:
    """The `members` of the file `name`: a row for each `set`, with its `description`, and `gene`."""

    name: str
    members: pd.DataFrame


def read_sets(source: TableSource, option: str = "--sets", *, top: float | None = None) -> GeneSets:
    """Read a GMT, or a table with the columns set and gene.

    With `top`, also a matrix of statistics (genes × tissues), which gives each tissue that share of the genes.
    """
    file = InputFile(source, option) if isinstance(source, str | os.PathLike) else None
    name, rows = _rows(file or source, option)
    first, last = next(iter(rows.values())), next(reversed(rows.values()))
    header = [plain_name(cell) for cell in first]
    if set(header) & set(_MEMBER) and set(header) & set(_SET):
        cells = Cells(Table(file or source, option))
        group, gene = cells.find(*_SET), cells.find(*_MEMBER)
        cells.load(group, gene)
        sets = cells.text(group).map(as_typed)
        return GeneSets(name, pd.DataFrame({"set": sets, "description": "", "gene": cells.text(gene)}))
    numbers = [cell for cell in last[1:] if not is_word(re.sub(r"[,−]", "", cell))]
    is_matrix = len(rows) > 1 and 2 * len(numbers) >= len(last) and all(map(is_word, first[1:]))
    if is_matrix and not re.search(r"\.gmt(\.gz)?$", name.lower()):
        if top is None:
            raise DistgenError(
                f"{name} is a matrix of numbers, and {option} takes a GMT. Give it to --tissues."
            )
        return GeneSets(name, _top_genes(Table(file or source, option), top))
    return GeneSets(name, _gmt(name, rows))


def read_relations(source: TableSource) -> tuple[str, pd.DataFrame]:
    """The file's name, and its `parent` and `child` columns. Without a header the parent is first."""
    name, rows = _rows(source, "--hierarchy")
    header = [plain_name(cell) for cell in next(iter(rows.values()))]
    places = [
        [place for place, cell in enumerate(header) if re.fullmatch(f"{end}(id|name|pathway|term)?", cell)]
        for end in ("parent", "child")
    ]
    if named := all(places):
        del rows[next(iter(rows))]
    parent, child = (found[0] for found in places) if named else (0, 1)
    links = []
    for line, cells in rows.items():
        if len(cells) > max(len(header) * named, 2) or (len(cells) < 2 and not named):
            raise DistgenError(
                f"{name}, line {line}, is no link: it holds {examples(cells, 4)}. Give each line a parent, a tab "
                "and a child, or name those two columns parent and child in the first line."
            )
        cells += [""] * len(header)
        links.append((cells[parent], cells[child]))
    frame = pd.DataFrame(links, columns=["parent", "child"], dtype=str)
    # A table of all terms leaves the parent of a top one empty.
    return name, frame[~frame.isin(["", "NA"]).any(axis=1)]


def read_names(source: TableSource) -> dict[str, str]:
    """The name of each pathway ID, from the first two columns, as in Reactome's ReactomePathways.txt."""
    return {
        cells[0]: cells[1] for cells in _rows(source, "--names")[1].values() if len(cells) > 1 and cells[1]
    }


def _rows(source: TableSource | InputFile, option: str) -> tuple[str, Rows]:
    if isinstance(source, str | os.PathLike | InputFile):
        file = source if isinstance(source, InputFile) else InputFile(source, option)
        name, rows = file.name, ragged_rows(file)
    else:
        table = Table(source, option)
        header, frame = bool(table.has_header), table.read(range(table.width), header=False)
        body = zip(*(as_text(column).to_pylist() for _, column in frame.items()), strict=True)
        name, rows = table.name, dict(enumerate([*table.head[:header], *map(list, body)], 1 - header))
    if not rows:
        raise DistgenError(f"{name} is empty. Check the file given to {option}.")
    return name, rows


def _gmt(name: str, rows: Rows) -> pd.DataFrame:
    remedy = (
        "A GMT has a line for each set: its name, a description and its genes, with tabs between them. A table "
        "begins with its header, with no title above it."
    )
    for line, cells in rows.items():
        if len(cells) < 2 or not cells[0] or (len(cells) == 3 and " " in cells[2]):
            raise DistgenError(
                f"{name}, line {line}, is no gene set: it holds {examples(cells, 4)}. {remedy}"
            )
    # Enrichr follows a gene with its weight.
    members = [
        (*cells[:2], re.sub(r",[\d.]+$", "", gene)) for cells in rows.values() for gene in cells[2:] if gene
    ]
    if not members:
        raise DistgenError(
            f"{name} lists no gene. {remedy} For a table of two columns, name them set and gene."
        )
    return pd.DataFrame(members, columns=["set", "description", "gene"], dtype=str)


def _top_genes(table: Table, top: float) -> pd.DataFrame:
    if not 0 < top <= 1:
        raise DistgenError(f"--top cannot be {top!r}. Give a fraction such as 0.1.")
    cells = table.read(range(table.width), header=True)
    genes, parts = pd.Series(as_text(cells[0]), dtype=str), []
    if (unnamed := (genes == "") | genes.str.fullmatch(TOTAL)).any():
        raise DistgenError(
            f"{table.where(cells.index[unnamed.argmax()])}, names no gene. Fill it in, or delete the line if it "
            "is a total."
        )
    for place, tissue in enumerate(table.head[0][1:], 1):
        if not tissue:
            continue
        # With a mark spelled out, -9 is a statistic like any other.
        values = interpret(Column(cells[place], tissue, table.name, table.where), na=["NA"])
        if isinstance(values, pd.Categorical):
            raise DistgenError(
                f"{table.name}, column {tissue!r}, holds words. Give one column of genes, then only statistics."
            )
        known = np.count_nonzero(~np.isnan(values))
        best = np.argsort(-values, kind="stable")[: min(known, max(1, int(top * known + 1e-9)))]
        parts.append(pd.DataFrame({"set": tissue, "description": "", "gene": genes.take(best)}))
    return pd.concat(parts, ignore_index=True)
