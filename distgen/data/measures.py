"""Traits of several numbers a person: vectors, curves from a long table, and matrices."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from distgen.data.arrays import DAMAGED, open_arrays
from distgen.data.covariates import matches
from distgen.data.ids import People
from distgen.data.samples import Rows, SampleTable
from distgen.data.tables import InputFile, TableSource, as_text, examples
from distgen.data.traits import Measures, Trait, choose_trait
from distgen.data.values import MISSING, Column, interpret, names_in
from distgen.errors import DistgenError
from distgen.runtime import current_runtime

Record = dict[str, Any]


class LongTable(SampleTable):
    """A row for each measurement. What `read` gives, such as a covariate, must not vary within a person."""

    repeats = True

    def read(self, columns: list[str], *, must_match: bool = True) -> Rows:
        rows = super().read(columns, must_match=must_match)
        cells = rows.cells.copy()
        for name in columns:
            text = pd.Series(as_text(cells[name]), dtype=str)
            given = np.flatnonzero(~text.str.lower().isin(MISSING) & (rows.person >= 0))
            # Such a value is often typed on a person's first row alone.
            first = np.full(rows.n_people + 1, -1)
            first[rows.person[given[::-1]]] = given[::-1]
            source = np.where(first[rows.person] < 0, np.arange(len(cells)), first[rows.person])
            if (differs := text.array[given] != text.array[source[given]]).any():
                row = given[np.argmax(differs)]
                raise DistgenError(
                    f"{self.table.where(cells.index[row])}, column {name!r}, holds {text[row]!r}, and the same person "
                    f"has {text[source[row]]!r} on {self.table.unit} {cells.index[source[row]]}. A covariate has one "
                    "value a person: give its first value, or take it out of --covar-name."
                )
            cells[name] = cells[name].array[source]
        return replace(rows, cells=cells)


def several_traits(source: str, columns: Sequence[str], trait: Any) -> list[str]:
    """The columns that --trait lists, by name, glob or number. A matching name wins."""
    items = trait if isinstance(trait, list | tuple) else [] if trait is None else [trait]
    chosen, texts = [], [str(item).strip() for item in items]
    for item in (
        part for text in texts for part in ([text] if text in columns else names_in(text) or [text])
    ):
        found = [item] if item in columns else [name for name in columns if matches(name, [item])]
        chosen += found or [choose_trait(source, columns, item)]
    return list(dict.fromkeys(chosen))


def read_vector(table: SampleTable, names: list[str], na: Sequence[str]) -> tuple[Trait, Record]:
    rows = table.read(names)
    values = np.column_stack([rows.spread(_numbers(table, rows, name, na), np.nan) for name in names])
    table.withhold(names)
    # The mean of the scores serves only to stratify.
    scores = (frame := pd.DataFrame(values)).sub(frame.mean()).div(frame.std().where(frame.std() > 0, 1))
    name = ", ".join(names) if len(names) <= 4 else f"{names[0]} and {len(names) - 1} more"
    return Trait(
        name, "vector", scores.mean(axis=1).to_numpy(), measures=Measures(values, tuple(names))
    ), rows.record


def read_curves(
    table: SampleTable, chosen: list[str], time: str | int, na: Sequence[str]
) -> tuple[Trait, Record, tuple[str, ...]]:
    """The trait, what was read, and notes. A time without a value is one at which to predict."""
    clock = choose_trait(table.name, table.columns, time, option="--time")
    others = [name for name in table.columns if name != clock]
    if len(chosen) > 1:
        raise DistgenError(
            f"--time makes a curve of one trait, and --trait names {len(chosen)}. Fit each on its own."
        )
    name = chosen[0] if chosen else choose_trait(table.name, others, None) if others else None
    if name == clock:
        raise DistgenError(f"--time and --trait both name the column {clock!r} of {table.name}. Change one.")
    rows = SampleTable.read(table, [clock, name] if name else [clock])
    times = _numbers(table, rows, clock, na)
    values = _numbers(table, rows, name, na) if name else np.full(len(times), np.nan)
    table.withhold(list(rows.cells))
    kept = np.flatnonzero((rows.person >= 0) & ~np.isnan(times))
    if not len(kept):
        raise DistgenError(
            f"{table.name}, column {clock!r}, has no time for any genotyped person. Check --time."
        )
    kept = kept[np.lexsort([values[kept], times[kept], rows.person[kept]])]
    person = rows.person[kept]
    slot = np.arange(len(kept)) - np.searchsorted(person, person)
    current_runtime().require_memory(
        80 * rows.n_people * (slot.max() + 1),
        f"Holding up to {slot.max() + 1:,} measurements a person, from {table.name},",
        "Thin out the longest series.",
    )
    padded = np.full((2, rows.n_people, slot.max() + 1), np.nan)
    padded[:, person, slot] = values[kept], times[kept]
    counts = {
        f"lack their {clock}, and are left out": np.sum(
            (rows.person >= 0) & np.isnan(times) & ~np.isnan(values)
        ),
        f"repeat a person's {clock}, and are all used": np.sum(np.diff(padded[1]) == 0),
    }
    notes = tuple(
        f"{table.name}: {count:,} of its measurements {what}." for what, count in counts.items() if count
    )
    measures = Measures(padded[0], (clock,), times=padded[1])
    return Trait(name or "", "curve", _means(padded[0]), measures=measures), rows.record, notes


def at_times(n_people: int, clock: str, times: NDArray[np.float64]) -> Trait:
    """A curve that nobody has a value of, with these times for everybody."""
    unknown, times = (np.broadcast_to(row, (n_people, len(times))) for row in (np.nan, times))
    return Trait("", "curve", unknown[:, 0], measures=Measures(unknown, (clock,), times=times))


def is_array(source: Any) -> bool:
    return isinstance(source, dict) or (
        isinstance(source, str | os.PathLike) and str(source).lower().endswith((".npz", ".npy"))
    )


def read_matrices(
    source: TableSource | dict[str, Any], people: People, na: Sequence[str]
) -> tuple[Trait, Record]:
    """From an .npz file, or a dict, of `values` (people × rows × columns) and `samples`."""
    file = None if isinstance(source, dict) else InputFile(str(source), "--pheno")
    name = file.name if file else "The --pheno arrays"
    try:
        arrays: Any = np.load(open_arrays(file), allow_pickle=False) if file else source
        values, ids = np.asarray(arrays["values"]).astype(np.float32), np.asarray(arrays["samples"])
    except DAMAGED:
        values = ids = np.empty(0, np.float32)
    if values.ndim != 3 or min(values.shape) < 2 or ids.shape not in ((len(values),), (len(values), 2)):
        raise DistgenError(
            f"{name} needs the arrays `values` (people × rows × columns, at least 2 of each) and `samples` (IIDs, or "
            "FID and IID in two columns), of sizes that agree. Write it with numpy.savez, with text as dtype=str."
        )
    values[np.isin(values, pd.to_numeric(pd.Series(na, dtype=object), errors="coerce"))] = np.nan
    if np.isinf(values).any():
        row = np.isinf(values).any(axis=(1, 2)).argmax()
        raise DistgenError(f"{name}, matrix {row + 1}, holds an infinite value. Correct it, or make it NaN.")
    ids = (ids.astype(str) if ids.dtype.kind == "S" else ids).reshape(len(ids), -1)
    table = SampleTable(pd.DataFrame(ids, columns=["FID", "IID"][-ids.shape[1] :]), "--pheno", people)
    table.name = table.table.name = name
    rows, flat = table.read([]), values.reshape(len(values), -1)
    digest = xxhash.xxh3_128_hexdigest(rows.record["fingerprint"].encode() + flat.tobytes())
    flat = np.vstack([flat, np.full_like(flat[:1], np.nan)])[rows.spread(np.arange(len(flat)), -1)]
    label = name.rpartition("/")[2].removesuffix(".npz") if file else "matrix"
    trait = Trait(label, "matrix", _means(flat), measures=Measures(flat, shape=values.shape[1:]))
    return trait, rows.record | {"path": file and file.name, "fingerprint": digest}


def _numbers(table: SampleTable, rows: Rows, name: str, na: Sequence[str]) -> NDArray[np.float64]:
    column = Column(rows.cells[name], name, table.name, table.table.where)
    values = interpret(column, na=na)
    if isinstance(values, pd.Categorical):
        raise DistgenError(
            f"{column} holds words ({examples(values.categories)}). Times, curves and vectors are numbers: recode it."
        )
    return values


def _means(values: np.ndarray) -> NDArray[np.float64]:
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1, dtype=float) / np.where(counts, counts, np.nan)
