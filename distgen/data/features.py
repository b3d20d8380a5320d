"""Real-valued inputs, such as expression, methylation or dosages."""

import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import ArrayLike, NDArray

from distgen.data.arrays import DAMAGED, open_arrays
from distgen.data.genotypes.source import sample_index
from distgen.data.samples import id_columns
from distgen.data.spreadsheets import TOTAL
from distgen.data.tables import InputFile, Table, TableSource, as_text, examples
from distgen.data.values import Column, interpret, is_word
from distgen.errors import DistgenError


class Features:
    """A matrix of people × features, held in memory.

    Attributes:
        path: Where it was read, or None.
        samples: FID and IID.
        names: One for each feature, all different.
    """

    def __init__(
        self, path: str | None, samples: pd.MultiIndex, names: pd.Index, values: NDArray[np.float32]
    ) -> None:
        self.path, self.samples, self.names = path, samples, names
        self._matrix, self._rows = values, np.arange(len(samples))

    def __repr__(self) -> str:
        return f"<Features: {len(self.samples):,} samples × {len(self.names):,} features>"

    @property
    def name(self) -> str:
        """What messages call them."""
        return self.path or "the --features table"

    @cached_property
    def values(self) -> NDArray[np.float32]:
        """Samples × features, with NaN for a missing value."""
        whole = np.array_equal(self._rows, np.arange(len(self._matrix)))
        return self._matrix if whole else self._matrix[self._rows]

    def take(self, rows: ArrayLike) -> "Features":
        """These people. Their values are copied only when they are asked for."""
        subset = Features(self.path, self.samples[rows], self.names, self._matrix)
        subset._rows = self._rows[np.asarray(rows)]
        return subset

    def fingerprint(self) -> str:
        """A hash of the names and the values."""
        digest = xxhash.xxh3_128("\n".join(self.names).encode())
        digest.update(np.ascontiguousarray(self.values).data)
        return digest.hexdigest()


def read_features(source: TableSource | Features, *, na: Sequence[str] = ()) -> Features:
    """Read a table with IDs and a named column for each feature, or an .npz of `values`, `samples` and `names`."""
    if isinstance(source, Features):
        return source
    if isinstance(source, str | os.PathLike) and os.fspath(source).endswith(".npz"):
        found = _read_arrays(InputFile(source, "--features"))
    else:
        found = _read_table(Table(source, "--features"), na)
    if found.names.has_duplicates or "" in found.names:
        fault = (
            "without a name"
            if "" in found.names
            else f"named {examples(found.names[found.names.duplicated()], 1)} twice"
        )
        raise DistgenError(f"{found.name} has a feature {fault}. Give each a name of its own.")
    if np.isinf(found.values).any():
        name = found.names[np.isinf(found.values).any(axis=0).argmax()]
        raise DistgenError(
            f"{found.name}, feature {name!r}, holds an infinite value. Correct it, or make it NA."
        )
    return found


def _read_table(table: Table, na: Sequence[str]) -> Features:
    header = table.head[0] if table.head else []
    ids = id_columns(table) or [0]
    places = [
        place
        for place, label in enumerate(header)
        if place not in ids and (label or (place and any(row[place] for row in table.head)))
    ]
    named = (
        table.has_header
        or id_columns(table)
        or (
            all(is_word(header[place]) for place in places)
            and len(table.head) > 1
            and not is_word(table.head[1][places[0]] if places else "")
        )
    )
    cells = table.read([*ids, *places], header=True) if places and named else pd.DataFrame()
    if cells.empty:
        raise DistgenError(
            f"{table.name} is no table of features: it begins with {examples(header) or 'nothing'}. Give it a row "
            "for each person, under a header that names IID (or FID and IID) and each feature."
        )
    family, person = (pd.Series(as_text(cells[place]), dtype=str) for place in (ids[0], ids[-1]))
    if (nobody := (person == "") | person.str.fullmatch(TOTAL)).any():
        raise DistgenError(
            f"{table.where(cells.index[nobody.argmax()])}, has no ID. Fill it in, or delete the line if it is a total."
        )
    samples = sample_index(family, person, table.name, cells.index.to_numpy())
    values = np.empty((len(places), len(cells)), np.float32)
    for row, place in zip(values, places, strict=True):
        # With a mark spelled out, -9 among like values is one of them.
        numbers = interpret(Column(cells[place], header[place], table.name, table.where), na=["NA", *na])
        if isinstance(numbers, pd.Categorical):
            raise DistgenError(
                f"{table.name}, column {header[place]!r}, holds words. Keep only IDs and numbers."
            )
        with np.errstate(over="ignore"):
            row[:] = numbers
    return Features(
        table.path, samples, pd.Index([header[place] for place in places]), np.ascontiguousarray(values.T)
    )


def _read_arrays(file: InputFile) -> Features:
    try:
        arrays = np.load(open_arrays(file), allow_pickle=False)
        values, ids, names = arrays["values"].astype(np.float32), arrays["samples"], arrays["names"]
    except DAMAGED:
        values = ids = names = np.empty(0)
    if (
        not values.size
        or names.ndim != 1
        or ids.shape[1:] not in ((), (2,))
        or values.shape != (*ids.shape[:1], len(names))
    ):
        raise DistgenError(
            f"{file.name} needs the arrays `values` (people × features), `samples` (IIDs, or FID and IID in two "
            "columns) and `names`, of sizes that agree. Write it with numpy.savez, with text as dtype=str."
        )
    ids = ids.astype(str).reshape(len(ids), -1)
    return Features(
        file.name, sample_index(ids[:, 0], ids[:, -1], file.name), pd.Index(names.astype(str)), values
    )
