"""The trait: which column it is, of what kind, and who is a case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.tables import examples
from distgen.data.values import Column, interpret, is_word
from distgen.errors import DistgenError

_CASE = re.compile(r"cases?|affected|yes|true|pos(itive)?|diseased?|sick|ill|patient|present")
_CONTROL = re.compile(r"controls?|ctrl|unaffected|no|false|neg(ative)?|healthy|well|normal|absent")
_NO_ANSWER = re.compile(
    r"[-–—?]+|unknown|missing|n\.a\.?|(do not|don.t) know|prefer not to (answer|say)|refused"
)


@dataclass(frozen=True, eq=False)
class Measures:
    """Several numbers for each sample.

    Attributes:
        values: Samples × a vector's traits, a matrix's cells, or their measurements in order of time. NaN
            where there is none.
        names: A vector's traits, or a curve's time.
        times: Of a curve, when each value was measured.
        shape: Of a matrix.
    """

    values: NDArray[np.floating]
    names: tuple[str, ...] = ()
    times: NDArray[np.float64] | None = None
    shape: tuple[int, ...] = ()

    def take(self, rows: NDArray[np.integer]) -> "Measures":
        return replace(self, values=self.values[rows], times=None if self.times is None else self.times[rows])


@dataclass(frozen=True, eq=False)
class Trait:
    """One value for each sample.

    Attributes:
        values: NaN where missing. Of a binary trait 1 is a case; of a multiclass one, the level's number.
        levels: The classes as the file spells them. Of a binary trait, (control, case).
        measures: Of a vector, a curve or a matrix. `values` is then their mean, which only stratifies splits.
    """

    name: str
    kind: Literal["quantitative", "binary", "multiclass", "vector", "curve", "matrix"]
    values: NDArray[np.float64]
    levels: tuple[str, ...] = ()
    measures: Measures | None = None

    def take(self, rows: NDArray[np.integer]) -> "Trait":
        """The same trait for the samples at these places."""
        return replace(self, values=self.values[rows], measures=self.measures and self.measures.take(rows))


def choose_trait(
    source: str, columns: Sequence[str], trait: str | int | None, option: str = "--trait"
) -> str:
    """The column that `option` means: a matching name, or else a number from 1 among the columns."""
    if not columns:
        raise DistgenError(f"{source} has no column beside its IDs. Add the trait, after a tab or a comma.")
    if trait is None and len(columns) == 1:
        return columns[0]
    listing = examples(columns, 20)
    if trait is None:
        raise DistgenError(
            f"{source} holds {len(columns)} traits: {listing}. Choose one by name or number with --trait."
        )
    wanted = str(trait).strip()
    if wanted in columns:
        return wanted
    if wanted.isdecimal() and 1 <= int(wanted) <= len(columns):
        return columns[int(wanted) - 1]
    from difflib import get_close_matches

    close = [name for name in columns if name.lower() == wanted.lower()] or get_close_matches(wanted, columns)
    raise DistgenError(
        f"{source} has no {option[2:]} {wanted!r}. Give {option} one of its {len(columns)} by name or number: "
        f"{listing}." + (f" The closest name is {close[0]!r}." if close else "")
    )


def read_trait(
    column: Column,
    *,
    na: Sequence[str] = (),
    case: str | float | None = None,
    categorical: bool = False,
    quantitative: bool = False,
    in_fam: bool = False,
) -> Trait:
    """The trait, with a value for each cell.

    Its coding is judged on the whole column, so that it cannot change with the people who are kept.
    """
    if quantitative and (case is not None or categorical):
        raise DistgenError(
            "--quantitative contradicts --case, or --categorical for the trait. Give only one."
        )
    cells = interpret(column, na=na, categorical=categorical)
    if isinstance(cells, pd.Categorical):
        if quantitative:
            raise DistgenError(f"{column} holds categories, and --quantitative needs numbers. Leave it out.")
        if case is None and not categorical:
            _refuse_no_answer(column, cells)
        codes = np.where(cells.codes < 0, np.nan, cells.codes)
        return _classes(column, codes, list(cells.categories), case)

    seen = np.unique(cells[~np.isnan(cells)])
    if not quantitative:
        _refuse_nearly_binary(column, cells, seen)
    if not quantitative and (seen.tolist() == [0, 1, 2] or (in_fam and seen.tolist() in ([0], [0, 2]))):
        if not in_fam and _spelled(case) not in ("1", "2"):
            raise DistgenError(
                f"{column} holds 0, 1 and 2, which is ambiguous. Pass --case 2 if 2 is a case, 1 a control "
                f"and 0 missing, as in PLINK; --na {column.name}=VALUE if another value is missing; or "
                "--quantitative if they are counts."
            )
        if not in_fam and _spelled(case) == "1":
            raise DistgenError(
                f"{column} holds 0, 1 and 2, so with --case 1 the controls are unclear. Name the value that "
                f"means missing: --na {column.name}=0 or --na {column.name}=2."
            )
        cells, seen = np.where(cells == 0, np.nan, cells), seen[1:]
    if len(seen) < 2 or case is not None or (not quantitative and seen.tolist() in ([0, 1], [1, 2])):
        codes = np.where(np.isnan(cells), np.nan, np.searchsorted(seen, cells))
        return _classes(column, codes, [_spelled(value) for value in seen[:100]], case)
    return Trait(column.name, "quantitative", cells)


def _refuse_nearly_binary(column: Column, cells: NDArray[np.float64], seen: NDArray[np.float64]) -> None:
    """A few codes such as -3 or 9, or a row of totals, would turn a binary trait into a quantitative one."""
    odd = seen[~np.isin(seen, (0, 1, 2))]
    if not 0 < len(odd) <= min(3, len(seen) - 2) or 3 in odd:
        return
    is_odd = np.isin(cells, odd)
    if np.isin(cells, (0, 1, 2)).sum() > max(4, 2 * is_odd.sum()):
        raise DistgenError(
            f"{column.at(int(is_odd.argmax()))} holds {cells[is_odd][0]:g}, and the trait otherwise looks "
            f"binary. Pass --na {','.join(map(_spelled, odd))} for what means missing, or --quantitative if "
            "these are all measurements."
        )


def _refuse_no_answer(column: Column, cells: pd.Categorical) -> None:
    """A dash or "unknown" beside cases and controls would make a third class."""
    odd = [level for level in cells.categories if _NO_ANSWER.fullmatch(level.lower())]
    rest = [level.lower() for level in cells.categories if level not in odd]
    if odd and len(rest) == 2 and any(map(_CASE.fullmatch, rest)) and any(map(_CONTROL.fullmatch, rest)):
        raise DistgenError(
            f"{column.at(int(cells.isin(odd).argmax()))} holds {examples(odd)}, and the trait otherwise looks "
            f"binary. Name what means missing with --na, or pass --categorical {column.name} if these are classes."
        )


def _classes(
    column: Column, codes: NDArray[np.float64], levels: list[str], case: str | float | None
) -> Trait:
    if len(levels) < 2:
        fault = f"is constant: every value is {levels[0]!r}" if levels else "holds only missing values"
        raise DistgenError(f"{column} {fault}. Give a trait that varies, with --pheno and --trait.")
    if len(levels) > 2:
        if case is not None:
            raise DistgenError(
                f"{column} holds more than two values ({examples(levels, 5)}), and --case needs a binary "
                "trait. Name any that mean missing with --na, or leave --case out."
            )
        if len(levels) > max(5, np.count_nonzero(~np.isnan(codes)) / 2):
            raise DistgenError(
                f"{column} has a different word for nearly everyone ({examples(levels)}), so it is no trait. "
                "Choose another column with --trait."
            )
        return Trait(column.name, "multiclass", codes, tuple(levels))
    which = _usual_case(column, levels) if case is None else _named_case(column, levels, _spelled(case))
    return Trait(column.name, "binary", codes if which else 1 - codes, (levels[1 - which], levels[which]))


def _usual_case(column: Column, levels: list[str]) -> int:
    words = [level.lower() for level in levels]
    for pair in (["0", "1"], ["1", "2"], ["n", "y"], ["f", "t"]):
        if sorted(words) == pair:
            return words.index(pair[1])
    votes = [bool(_CASE.fullmatch(word)) - bool(_CONTROL.fullmatch(word)) for word in words]
    if votes[0] == votes[1]:
        raise DistgenError(
            f"{column} holds {levels[0]!r} and {levels[1]!r}. Say which is the case with --case VALUE."
        )
    return int(votes[1] > votes[0])


def _named_case(column: Column, levels: list[str], case: str) -> int:
    for spelling in (str, str.lower):
        if spelling(case) in (spelled := [spelling(level) for level in levels]):
            return spelled.index(spelling(case))
    raise DistgenError(
        f"{column} holds {levels[0]!r} and {levels[1]!r}, not {case!r}. Give --case one of them."
    )


def _spelled(value: object) -> str:
    text = str(value).strip()
    return text if is_word(text) or not re.search(r"\d", text) else f"{float(text):.15g}"
