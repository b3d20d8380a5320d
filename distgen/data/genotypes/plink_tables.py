"""Reading a .fam and a .bim."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distgen.data import delimited
from distgen.data.genotypes.source import Indices, numbered_traits, sample_index
from distgen.data.limits import LIMITS, require_at_most
from distgen.data.tables import InputFile, whole_numbers
from distgen.errors import DistgenError
from distgen.runtime.files import File

_FAM = "A .fam has no header, and a line per sample with FID, IID, father, mother, sex and any traits"
_FAM_WIDTHS = range(5, LIMITS["columns"] + 1)
_BIM = "A .bim has no header, and a line per variant with chromosome, ID, centimorgans, position, A1 and A2"


def read_fam(file: File) -> tuple[pd.MultiIndex, pd.DataFrame]:
    """The samples, and the sixth and later columns as text."""
    table = _Table.read(file, _FAM, _FAM_WIDTHS)
    require_at_most("samples", len(table.lines), file)
    families, people = table.column(0), table.column(1)
    # A header would move everybody on by one, often within the size of the .bed. It has a word for a sex.
    coded = pc.match_substring_regex(
        table.column(4), r"^([^a-z]*|na|n/a|nan|m|f|u|male|female|unknown)$", ignore_case=True
    ).to_numpy()
    if people[0].as_py().upper() == "IID" or (not coded[0] and coded[1:].all()):
        raise table.fault(0, "this is a header")
    if (row := pc.index(families, "#").as_py()) >= 0:
        raise table.fault(row, "this is a comment")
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
    return _Table.read(file, _FAM, _FAM_WIDTHS, columns=[4]).column(4).to_pandas()


def read_bim(file: File) -> pa.Table:
    """The variants, with chromosomes as written."""
    # R puts quotes around text unless told not to, and "X" would pass for an autosome.
    table = _Table.read(file, _BIM, range(6, 7), columns=[0, 1, 3, 4, 5], quoted=True)
    columns = {"chromosome": table.column(0), "position": _positions(table), "id": table.column(1)}
    return pa.table(columns | {"ref": table.column(5), "alt": table.column(4)})


@dataclass
class _Table:
    """Text in columns that tabs or spaces divide, as PLINK reads it."""

    file: File
    layout: str
    cells: pa.Table
    #: The line of the file that each row came from.
    lines: Indices
    width: int
    first_line: str

    @classmethod
    def read(
        cls, file: File, layout: str, widths: range, *, columns: Sequence[int] = (), quoted: bool = False
    ) -> "_Table":
        """Read these columns, or all, of a file that has one of these `widths`."""
        source = InputFile(file, "GENO")
        with source.open() as stream:
            block = next(delimited.blocks(stream), b"")
        start = len(codecs.BOM_UTF8) * block.startswith(codecs.BOM_UTF8)
        head = dict(enumerate(block[start:].splitlines()[: 10 * delimited.HEAD_LINES], 1))
        found = {number: len(line.split()) for number, line in head.items() if line.strip()}
        if not found:
            raise DistgenError(f"{file} is empty. {layout}.")
        not_text = DistgenError(f"{file} is not plain UTF-8 text. Save it as that. {layout}.")
        if b"\0" in block:
            raise not_text
        width = int(np.bincount(list(found.values())).argmax())
        if width not in widths:
            line = next(number for number in found if found[number] == width)
            raise _fault(file, layout, line, f"it has {delimited.in_words(width)}")
        shape = delimited.Layout(str(file), delimited.BLANKS, [[""] * width], start, 1, quoted)
        with source.open() as stream:
            try:
                cells, lines = delimited.read(stream, shape, columns or range(width))
            except pa.ArrowInvalid:
                raise not_text from None
            except delimited.BadLineError as error:
                cause = "it opens a quote"
                if error.columns:
                    cause = f"it has {delimited.in_words(error.columns)}, and most lines have {width}"
                raise _fault(file, layout, error.line, cause) from None
        if not len(lines):
            raise DistgenError(f"{file} is empty. {layout}.")
        return cls(file, layout, cells, lines, width, head[min(found)].decode(errors="replace").strip())

    def column(self, index: int) -> pa.ChunkedArray:
        return self.cells[str(index)]

    def fault(self, row: int, cause: str) -> DistgenError:
        return _fault(self.file, self.layout, self.lines[row], cause)


def _fault(file: File, layout: str, line: int, cause: str) -> DistgenError:
    return DistgenError(
        f"{file}, line {line}: {cause}. {layout}, divided by tabs or spaces. Correct the line, or write the "
        "fileset again with PLINK."
    )


def _positions(table: _Table) -> pa.Array:
    text = table.column(min(3, table.width - 1))
    numbers = whole_numbers(text)
    if numbers.dtype.kind == "f" and np.isnan(numbers).any():
        row = int(np.isnan(numbers).argmax())
        raise table.fault(
            row, f"the position {text[row].as_py()!r} is not a whole number with all its digits"
        )
    return pa.array(numbers.astype(np.int64, copy=False))


def read_map(file: File) -> pa.Table:
    """The variants of a .ped, which have no alleles yet."""
    layout = (
        "A .map has no header, and a line per variant with chromosome, ID, any centimorgans, and position"
    )
    table = _Table.read(file, layout, range(3, 5), quoted=True)
    return pa.table({"chromosome": table.column(0), "position": _positions(table), "id": table.column(1)})
