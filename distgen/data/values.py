"""The cells of a trait or a covariate: what is missing, and whether the rest are numbers or words."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.spreadsheets import ERROR
from distgen.data.tables import as_text, examples
from distgen.errors import DistgenError

#: Always missing, in any letter case.
MISSING = ("", ".", "na", "nan", "n/a", "#n/a", "<na>", "null")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DECIMAL_COMMA = r"[-+]?[\d.]*\d,\d+([eE][-+]?\d+)?"
# Numbers with a unit, a sign of currency or separators, and dates.
_DRESSED_NUMBER = r"[(<>$€£'~]?\s*[-+−]?\.?\d[\d.,' \xa0]*\s*[%$€£)a-zA-Zµ/²]*|\d+[-/.]\w+[-/.]\d+.*"


@dataclass(frozen=True)
class Column:
    """The cells of one column, with what a message needs to point at one."""

    cells: pd.Series
    name: str
    source: str
    where: Callable[[int], str]

    def __str__(self) -> str:
        return f"{self.source}, column {self.name!r},"

    def at(self, row: int) -> str:
        return f"{self.where(self.cells.index[row])}, column {self.name!r},"


def names_in(option: Any) -> list[str]:
    """An option that takes several names, given as one, as a comma-separated string or as a sequence."""
    if option is None:
        return []
    items = option if isinstance(option, Iterable) and not isinstance(option, str) else [option]
    return [name.strip() for item in items for name in str(item).split(",") if name.strip()]


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not re.fullmatch(_NUMBER, cell)


def typed_alike(labels: pd.Index) -> pd.Index:
    """The first of these distinct labels that differ only in letter case or typing, if any do."""
    folded = labels.str.normalize("NFKC").str.lower().str.rstrip(".").str.replace(r"\s+", " ", regex=True)
    return labels[folded.isin(folded[folded.duplicated()][:1])]


def declared_missing(na: Sequence[str], column: str) -> list[str]:
    """The values of --na that hold for this column: the plain ones, and those written COLUMN=VALUE."""
    return [value for scope, _, value in (item.rpartition("=") for item in na) if scope in ("", column)]


def interpret(
    column: Column, *, na: Sequence[str], categorical: bool = False
) -> NDArray[np.float64] | pd.Categorical:
    """Numbers with NaN for missing, or categories of text if the column holds words or is declared so."""
    declared = declared_missing(na, column.name)
    categorical = categorical or isinstance(column.cells.dtype, pd.CategoricalDtype)
    if column.cells.dtype.kind in "iuf" and not categorical:
        return _without_codes(column, column.cells.to_numpy(np.float64, na_value=np.nan), declared)
    text = as_text(column.cells)
    missing = pa.array([*MISSING, *(value.lower() for value in declared)], text.type)
    text = pc.if_else(pc.is_in(pc.utf8_lower(text), missing), None, text)
    if not categorical:
        try:
            numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
        else:
            return _without_codes(column, numbers, declared)

    encoded = pc.replace_substring_regex(text, r"^(-?\d+)\.0*$", r"\1").dictionary_encode()
    labels = pd.Index(encoded.dictionary.to_pylist(), dtype=str)
    words = pd.Categorical.from_codes(encoded.indices.fill_null(-1).to_numpy(), labels)
    words = words.set_categories(
        labels[~pd.to_numeric(labels, errors="coerce").isin(_codes(declared))].sort_values()
    )
    if (errors := np.append(words.categories.str.fullmatch(ERROR), False)[words.codes]).any():
        raise DistgenError(
            f"{column.at(int(errors.argmax()))} holds {words[errors.argmax()]!r}, which is a spreadsheet's error. "
            "Correct it, or write NA."
        )
    if not categorical:
        _require_only_words(column, words)
    return words


def _codes(declared: Sequence[str]) -> list[float]:
    return [-9.0, *(float(value) for value in declared if re.fullmatch(_NUMBER, value))]


def _without_codes(column: Column, numbers: NDArray[np.float64], declared: list[str]) -> NDArray[np.float64]:
    codes = _codes(declared)
    real = np.where(np.isin(numbers, codes), np.nan, numbers)
    if (absurd := np.abs(real) > 1e100).any():
        raise DistgenError(
            f"{column.at(int(absurd.argmax()))} holds {real[absurd][0]:g}, which cannot be fitted. "
            "Correct it, or write NA."
        )
    if not (real < 0).any():
        return real
    # Spelling out a usual mark, as in --na NA, says that the file uses no numeric one of its own.
    only_marks = any(value.lower() in MISSING for value in declared)
    lowest, nines = np.nanmin(real), numbers == -9
    if lowest in (-99, -999, -9999) and not only_marks and not (real[real > lowest] < lowest / 2).any():
        raise DistgenError(
            f"{column.at(int((real == lowest).argmax()))} holds {lowest:g}, far below the other values. "
            f"Pass --na {lowest:g} if it means missing, or --na NA if it is a real value."
        )
    if -9 in codes[1:] or not nines.any() or lowest + 9 >= max(3, np.nanstd(real)):
        return real
    if only_marks:
        return np.where(nines, -9.0, real)
    raise DistgenError(
        f"{column.at(int(nines.argmax()))} holds -9, which usually means missing, but other values go down "
        f"to {lowest:g}. Pass --na -9 if it is missing, or --na NA if it is a real value."
    )


def _require_only_words(column: Column, words: pd.Categorical) -> None:
    """Refuse a column that is text only by accident, since it would become categories unnoticed."""
    labels = words.categories

    def matching(pattern: str) -> NDArray[np.bool_]:
        return np.append(labels.str.fullmatch(f"(?:{pattern})"), False)[words.codes]

    def first(rows: NDArray[np.bool_]) -> str:
        return f"{column.at(int(rows.argmax()))} holds {examples([words[rows.argmax()]])}"

    declare = f"If the column holds categories, pass --categorical {column.name}."
    if (commas := matching(_DECIMAL_COMMA)).any():
        raise DistgenError(
            f"{first(commas)}, a number with a decimal comma or a thousands separator. Save numbers with a "
            "decimal point and no separators."
        )
    numbers, present = matching(_NUMBER), words.codes >= 0
    if numbers.any() and numbers.sum() < present.sum() / 2:
        raise DistgenError(f"{first(numbers)}, a number among words. Correct it. {declare}")
    if numbers.any():
        raise DistgenError(
            f"{first(present & ~numbers)}, which is not a number. Correct it, or name it with --na if it "
            f"means missing. {declare}"
        )
    if (dressed := matching(_DRESSED_NUMBER)).sum() > present.sum() / 2:
        raise DistgenError(f"{first(dressed)}, which is not a plain number. Write bare numbers. {declare}")
    if len(alike := typed_alike(labels)):
        raise DistgenError(
            f"{column} holds {examples(alike)}, which differ only "
            f"in letter case or typing. Spell them alike, or pass --categorical {column.name} to keep both."
        )
