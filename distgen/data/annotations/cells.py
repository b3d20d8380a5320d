"""The columns of an annotation by name, as names or whole numbers, with refusals that give the line."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from distgen.data.genotypes.chromosomes import spell
from distgen.data.spreadsheets import ERROR, spoiled_symbols
from distgen.data.tables import Table, as_text, examples, plain_name, whole_numbers
from distgen.errors import DistgenError

# NCBI's files name the human chromosomes by accession.
_REFSEQ = {f"NC_{n:06}": str(n) for n in range(1, 23)} | {
    "NC_000023": "X",
    "NC_000024": "Y",
    "NC_012920": "MT",
}


class Cells:
    """A table whose columns are asked for by their `plain_name`.

    Args:
        table: The table.
        labels: Names for the first columns of a table that has no header.
    """

    def __init__(self, table: Table, labels: Sequence[str] | None = None) -> None:
        self._table, self._has_header = table, labels is None
        self.name, self._unit = table.name, table.unit
        self.labels = list((table.head[0] if table.head else []) if labels is None else labels)
        self.header = [plain_name(label) for label in self.labels]
        self._frame = pd.DataFrame()
        # None stands for all.
        self._rows: NDArray[np.intp] | None = None

    @classmethod
    def of_lines(cls, name: str, frame: pd.DataFrame) -> Self:
        """Cells that were taken from a file which is no table. `frame` is indexed by line."""
        cells = cls(Table(frame.head(0).reset_index(drop=True), ""))
        cells.name, cells._unit, cells._frame = name, "line", frame.set_axis(range(frame.shape[1]), axis=1)
        return cells

    def find(self, *names: str) -> str:
        """The first of these that is a column, or ""."""
        return next((name for name in names if name in self.header), "")

    def label(self, column: str) -> str:
        return self.labels[self.header.index(column)]

    def require_columns(self, *names: str) -> None:
        if absent := [name for name in names if name not in self.header]:
            raise DistgenError(
                f"{self.name} has no column {absent[0]}: it has {examples(self.labels, 8) or 'none'}. Give the "
                "file as the program wrote it, with no title above its header."
            )

    def load(self, *columns: str, repeating: Sequence[str] = ()) -> Self:
        """Read these columns, or all. Those that are `repeating` are kept compactly."""
        for column in columns or self.header:
            if column and self.header.count(column) > 1:
                raise DistgenError(f"{self.name} has two columns named {self.label(column)!r}. Keep one.")
        places = [self.header.index(name) for name in columns if name] or range(len(self.header))
        self._frame = self._table.read(
            list(places), header=self._has_header, repeating=list(map(self.header.index, repeating))
        )
        if self._frame.empty:
            raise DistgenError(f"{self.name} has no rows. Check the file given to {self._table.option}.")
        return self

    def take(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        chosen = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
        subset = copy(self)
        subset._rows = chosen if self._rows is None else self._rows[chosen]
        return subset

    def text(self, column: str, *, blank: bool = False) -> pd.Series:
        """A column of names. Only with `blank` may a cell be empty."""
        text = as_text(self._column(column))
        if pc.any(pc.starts_with(text, "'")).as_py():
            # The apostrophe that keeps a spreadsheet from running a name as a formula.
            text = pc.replace_substring_regex(text, r"^'([=@+-])", r"\1")
        names = pd.Series(text, dtype=str)
        if not blank:
            self.require_names(names, column)
        return names

    def require_names(self, names: pd.Series, column: str) -> None:
        """Refuse what stands in the place of a name. All such cells would otherwise be one gene or set."""
        self.require(names != "", column, "where a name is needed. Fill it in, or delete the line")
        if names.str.startswith("#").any():
            fault = "which is a spreadsheet's error. Restore the name, or delete the line"
            self.require(~names.str.fullmatch(ERROR), column, fault)

    def require_symbols(self, names: pd.Series, column: str) -> None:
        """`require_names` for genes."""
        self.require_names(names.mask(names.isin([".", "NA"]), ""), column)
        fault = "a name that a spreadsheet has made a date or a number. Restore the symbol"
        self.require(~spoiled_symbols(names), column, fault)

    def codes(self, column: str, *, blank: bool = False) -> tuple[NDArray[np.intp], pd.Index]:
        """`pandas.factorize` of `text`, without spelling out every row."""
        codes = pd.factorize(self._column(column), use_na_sentinel=False)[0]
        merged, names = pd.factorize(self.take(first_rows(codes)).text(column, blank=blank))
        return merged[codes], names

    def integers(self, column: str, *, least: int | None = 0) -> NDArray[np.int64]:
        numbers = whole_numbers(as_text(self._column(column)))
        whole = (numbers > -(2**39)) & (numbers < 2**39)
        self.require(whole, column, "which is no whole number. Write all its digits and nothing else")
        if least is not None:
            self.require(numbers >= least, column, f"which is below {least}. Correct it")
        return numbers.astype(np.int64)

    def require(self, sound: ArrayLike, column: str, fault: str) -> None:
        """Refuse the first row that is not `sound`. `fault` follows the cell, and ends with the remedy."""
        sound = np.asarray(sound, bool)
        if not sound.all():
            row = int(sound.argmin())
            cell = self.take(np.array([row]))._column(column)
            raise DistgenError(
                f"{self.name}, {self._unit} {cell.index[0]}, column {self.label(column)!r}, holds "
                f"{examples(filter(None, as_text(cell).to_pylist())) or 'nothing'}, {fault}."
            )

    def _column(self, column: str) -> pd.Series:
        cells, rows = self._frame[self.header.index(column)], self._rows
        if rows is None:
            return cells
        is_run = len(rows) and (np.diff(rows) == 1).all()
        return cells.iloc[rows[0] : rows[-1] + 1] if is_run else cells.take(rows)


def first_rows(codes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where each code first appears, of codes that were dealt in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def spelled(chromosomes: pd.Series) -> pd.Series:
    """Chromosomes in the one spelling."""
    codes, names = pd.factorize(chromosomes)
    names = names.astype(str).str.normalize("NFKC")
    return pd.Series(
        pd.Index([_REFSEQ.get(name[:9]) or spell(name) for name in names], dtype=str).take(codes)
    )
