"""Reading a .fam and a .bim."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from distgen.data.genotypes.source import Indices, numbered_traits, sample_index
from distgen.errors import DistgenError
from distgen.runtime.files import File

_FAM = "A .fam has no header, and a line per sample with FID, IID, father, mother, sex and any traits"
_BIM = "A .bim has no header, and a line per variant with chromosome, ID, centimorgans, position, A1 and A2"


def read_fam(file: File) -> tuple[pd.MultiIndex, pd.DataFrame]:
    """The samples, and the sixth and later columns as text."""
    table = _Table.read(file, _FAM, range(5, 1 << 20))
    families, people = table.column(0), table.column(1)
    # A header would move everybody on by one, often within the size of the .bed. It has a word for a sex.
    coded = pc.match_substring_regex(
        table.column(4), r"^([^a-z]*|na|n/a|nan|m|f|u|male|female|unknown)$", ignore_case=True
    ).to_numpy()
    if people[0].as_py().upper() == "IID" or (not coded[0] and coded[1:].all()):
        raise table.fault(0, "this is a header")
    # A space in every ID of a tabbed file would turn the sex into the trait.
    cells = table.first_line.split("\t")
    spaced = [cell for cell in cells[:4] if " " in cell.strip()]
    if spaced and len(cells) >= 6:
        raise table.fault(0, f"{spaced[0]!r} holds a space")
    samples = sample_index(families.to_pandas(), people.to_pandas(), str(file), table.lines)
    traits = [table.column(index).to_pandas() for index in range(5, table.width)]
    return samples, numbered_traits(traits, len(samples))


def read_sexes(file: File) -> pd.Series:
    """A .fam's fifth column, as text."""
    return _Table.read(file, _FAM, range(5, 1 << 20)).column(4).to_pandas()


def read_bim(file: File) -> pa.Table:
    """The variants, with chromosomes as written."""
    table = _Table.read(file, _BIM, range(6, 7))
    columns = {"chromosome": table.column(0), "position": _positions(table), "id": table.column(1)}
    return pa.table(columns | {"ref": table.column(5), "alt": table.column(4)})


@dataclass
class _Table:
    """Text in columns that tabs or spaces divide, as PLINK reads it."""

    file: File
    layout: str
    rows: pa.ChunkedArray
    #: The line of the file that each row came from.
    lines: Indices
    width: int
    first_line: str

    @classmethod
    def read(cls, file: File, layout: str, widths: range) -> "_Table":
        text = pc.ascii_trim_whitespace(_read_lines(file, layout))
        filled = pc.binary_length(text).to_numpy() > 0
        if not filled.any():
            raise DistgenError(f"{file} is empty. {layout}.")
        rows = pc.ascii_split_whitespace(text if filled.all() else text.filter(filled))
        found = pc.list_value_length(rows).to_numpy()
        lines, width = np.flatnonzero(filled) + 1, int(np.bincount(found).argmax())
        table = cls(file, layout, rows, lines, width, text[int(lines[0]) - 1].as_py())
        if table.width not in widths:
            raise table.fault(int((found == table.width).argmax()), f"it has {_columns(table.width)}")
        if (found != table.width).any():
            row = int((found != table.width).argmax())
            raise table.fault(row, f"it has {_columns(found[row])}, and most lines have {table.width}")
        return table

    def column(self, index: int) -> pa.ChunkedArray:
        return pc.list_element(self.rows, index)

    def fault(self, row: int, cause: str) -> DistgenError:
        return DistgenError(
            f"{self.file}, line {self.lines[row]}: {cause}. {self.layout}, divided by tabs or spaces. "
            "Correct the line, or write the fileset again with PLINK."
        )


def _columns(count: int) -> str:
    return "1 column" if count == 1 else f"{count} columns"


def _read_lines(file: File, layout: str) -> pa.ChunkedArray:
    if file.size() == 0:
        return pa.chunked_array([], pa.string())
    try:
        with file.open() as stream:
            return csv.read_csv(
                stream,
                csv.ReadOptions(column_names=["line"], block_size=8 << 20, use_threads=False),
                csv.ParseOptions(delimiter="\x1f", quote_char=False, ignore_empty_lines=False),
                csv.ConvertOptions(column_types={"line": pa.string()}),
            )["line"]
    except pa.ArrowInvalid:
        raise DistgenError(f"{file} is not plain UTF-8 text. Save it as that. {layout}.") from None


def _positions(table: _Table) -> pa.ChunkedArray:
    text = table.column(3)
    try:
        return text.cast(pa.int64())
    except pa.ArrowInvalid:
        # R writes 100000 as 1e+05.
        numbers = pd.to_numeric(text.to_pandas(), errors="coerce").astype(float)
    whole = ((numbers == numbers.round()) & (numbers.abs() < 2**53)).to_numpy()
    if not whole.all():
        row = int(whole.argmin())
        raise table.fault(row, f"the position {text[row].as_py()!r} is not a whole number")
    return pa.chunked_array([numbers.to_numpy(np.int64)])
