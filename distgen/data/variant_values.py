"""Tables that give variants a weight or a group, and the groups that need no table."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from distgen.data.filters import VARIANT_ID
from distgen.data.ids import find
from distgen.data.tables import Table, TableSource, as_text, examples, fingerprint, plain_name
from distgen.data.values import MISSING, is_word, typed_alike
from distgen.errors import DistgenError

Groups = dict[str, NDArray[np.int64]]
Record = dict[str, Any]

MAF_EDGES = (0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
#: The group of the variants that a table leaves out.
UNGROUPED = "ungrouped"

_COLUMNS = {"--weights": "weight", "--groups": "group"}
_HEADERS = {
    "--weights": r"w|(snp|variant)?weights?",
    "--groups": r"(group|set|bin|category|annotation)(name|s)?",
}


def by_chromosome(variants: pd.DataFrame) -> Groups:
    codes, names = pd.factorize(variants["chromosome"])
    return {f"chr{name}": np.flatnonzero(codes == code) for code, name in enumerate(names)}


def by_frequency(frequencies: NDArray[np.float64]) -> Groups:
    """Bins of the minor allele's frequency, each with its lower edge."""
    # Rounded, since 1 − 0.9 falls short of 0.1.
    bins = np.digitize(np.minimum(frequencies, 1 - frequencies).round(12), MAF_EDGES[1:-1])
    return {f"maf{MAF_EDGES[i]}-{MAF_EDGES[i + 1]}": np.flatnonzero(bins == i) for i in np.unique(bins)}


def read_weights(source: TableSource, variants: pd.DataFrame) -> tuple[NDArray[np.float64], Record]:
    """Each variant's weight, which is 0 if the table lacks it, and what was read."""
    rows = _read(source, "--weights", variants)
    numbers = pd.to_numeric(rows.values, errors="coerce").astype(float)
    if (bad := ~(np.isfinite(numbers) & (numbers >= 0))).any():
        raise DistgenError(
            f"{rows.table.where(bad.idxmax())}, holds the weight {rows.values[bad].iloc[0]!r}. Give each variant "
            "a number from 0 up, with a decimal point, or leave its line out."
        )
    listed = pd.DataFrame({"id": rows.ids, "weight": numbers}).drop_duplicates()
    if (again := listed["id"].duplicated()).any():
        raise DistgenError(
            f"{rows.table.where(again.idxmax())}, gives {listed['id'][again].iloc[0]!r} a second, different "
            "weight. Keep one."
        )
    places = find(as_text(variants["id"]), as_text(listed["id"]))
    weights = np.append(listed["weight"], 0.0)[places]
    if not weights.any():
        raise DistgenError(f"{rows.table.name} gives every variant of the genotypes the weight 0. Check it.")
    return weights / weights.max(), rows.record


def read_groups(source: TableSource, variants: pd.DataFrame) -> tuple[Groups, Record]:
    """The variants of each group that has any, in the table's order, and what was read. Groups may overlap."""
    rows = _read(source, "--groups", variants)
    if (blank := rows.values.str.lower().isin(MISSING)).any():
        raise DistgenError(
            f"{rows.table.where(blank.idxmax())}, gives {rows.ids[blank].iloc[0]!r} no group. Name one, or leave "
            "the line out."
        )
    if len(alike := typed_alike(pd.Index(rows.values.unique()))):
        raise DistgenError(
            f"{rows.table.name} has the groups {examples(alike)}, which differ only in letter case or typing. Spell "
            "them alike, or name them apart."
        )
    listed = pd.DataFrame({"id": rows.ids, "group": rows.values}).drop_duplicates()
    pairs = listed.merge(pd.DataFrame({"id": _text(variants["id"]).array, "row": range(len(variants))}))
    groups = {str(name): np.sort(part.to_numpy()) for name, part in pairs.groupby("group", sort=False)["row"]}
    if len(others := np.setdiff1d(np.arange(len(variants)), pairs["row"])):
        groups[UNGROUPED] = np.union1d(groups.get(UNGROUPED, others), others)
    return groups, rows.record


@dataclass(frozen=True)
class _Rows:
    """`ids` and `values` are text, indexed by line."""

    table: Table
    ids: pd.Series
    values: pd.Series
    record: Record


def _read(source: TableSource, option: str, variants: pd.DataFrame) -> _Rows:
    table, known = Table(source, option), as_text(variants["id"])
    first = table.head[0] if table.head else []
    named = [
        [place for place, cell in enumerate(first) if re.fullmatch(pattern, plain_name(cell))]
        for pattern in (VARIANT_ID, _HEADERS[option])
    ]
    if len(named[0]) == len(named[1]) == 1:
        columns, header = [named[0][0], named[1][0]], True
    elif table.width == 2:
        columns = [1, 0] if named[0] == [1] else [0, 1]
        is_variant = find(pa.array([first[columns[0]]], known.type), known)[0] >= 0
        header = not is_variant and bool(named[0] or (option == "--weights" and is_word(first[1])))
    else:
        raise DistgenError(
            f"{table.name} has {table.width} columns, and {option} needs two: a variant's ID and its "
            f"{_COLUMNS[option]}. Keep those, or head them ID and {_COLUMNS[option]}."
        )
    cells = table.read(columns, header=header)
    ids, values = (_text(cells[column]) for column in columns)
    ids, values = ids[ids != "."], values[ids != "."]
    matched = int((find(known, as_text(ids)) >= 0).sum())
    if not matched:
        raise DistgenError(
            f"{table.name} names no usable variant of the genotypes. It has {examples(ids) or 'no rows'}; the "
            f"genotypes have {examples(known)}. Put their variant IDs in its first column."
        )
    record = {"role": option[2:], "path": table.path, "fingerprint": fingerprint(cells), "rows": len(cells)}
    return _Rows(table, ids, values, record | {"matched": matched})


def _text(column: pd.Series) -> pd.Series:
    return pd.Series(as_text(column), column.index, dtype=str)
