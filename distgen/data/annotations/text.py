"""Annotations that are no plain table: their lines, and rows of free text and of any length."""

import csv
import unicodedata
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data import delimited
from distgen.data.limits import require_room
from distgen.data.tables import InputFile
from distgen.errors import DistgenError

#: How a comment or a genome browser's setting begins. A spreadsheet quotes one that holds a comma.
NO_ROW = r'"?(#|track |browser )'
# What Python's strings and lists take for each byte of a file of short cells.
_BYTES_PER_BYTE = 12


def first_lines(file: InputFile) -> list[str]:
    """Enough of the file to tell its format. Of Parquet, nothing."""
    with file.open() as stream:
        block = next(delimited.blocks(stream), b"")
        return [] if block.startswith(b"PAR1") and not block[4:5].isalnum() else _lines(block)


def tab_fields(file: InputFile, names: list[str], what: str, *, having: str = "") -> Iterator[pd.DataFrame]:
    """The leading fields of each line, in pieces indexed by line. Only lines that match `having` are split."""
    first = 1
    with file.open() as stream:
        while block := stream.read(delimited.BLOCK_BYTES) + delimited.rest_of_line(stream):
            block, sequences, _ = block.partition(b"##FASTA")
            lines = pc.utf8_trim(pa.array(_lines(block), pa.large_string()), delimited.PADDING[:2])
            rows = np.flatnonzero(~matching(lines, f"^($|{NO_ROW})"))
            if (short := pc.count_substring(lines.take(rows), "\t").to_numpy() < len(names) - 1).any():
                raise DistgenError(
                    f"{file.name}, line {first + rows[short.argmax()]}, has fewer than the {len(names)} "
                    f"tab-separated columns of {what}. Correct the line, or fetch the file again if it is cut off."
                )
            rows = rows[matching(lines.take(rows), having)]
            fields = pc.split_pattern(lines.take(rows), "\t", max_splits=len(names))
            columns = [pc.list_element(fields, place) for place in range(len(names))]
            yield pa.table(columns, names=names).to_pandas().set_axis(first + rows)
            first += len(lines)
            if sequences:
                return


def ragged_rows(file: InputFile) -> dict[int, list[str]]:
    """The cells of each line that has any, by line, without the empty ones that pad it."""
    every_line, size = [], 0
    with file.open() as stream:
        for block in delimited.blocks(stream):
            require_room(_BYTES_PER_BYTE * (size := size + len(block)), file.name)
            every_line += _lines(block)
    lines = {
        number: as_typed(line)
        for number, line in enumerate(every_line, 1)
        if line.strip(delimited.PADDING + ",;\x1a") and not line.startswith(("# ", "##", "sep="))
    }
    # Names hold commas and spaces, so those separate only where most lines have nothing better.
    delimiter = next(
        (mark for mark in "\t;," if 2 * sum(mark in line for line in lines.values()) > len(lines)), " "
    )
    rows = {}
    for number, line in lines.items():
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            cells = line.split(delimiter)
        rows[number] = [cell.strip(delimited.PADDING) for cell in cells]
        while len(rows[number]) > 2 and not rows[number][-1]:
            rows[number].pop()
    return {number: cells for number, cells in rows.items() if any(cells)}


def as_typed(text: str) -> str:
    """Without the no-break spaces and separate accents that would make one pasted name two."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def matching(text: pa.Array | pd.Series, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(pa.array(text), pattern).to_numpy(zero_copy_only=False)


def captured(text: pd.Series, pattern: str) -> pd.Series:
    """What the group `found` of `pattern` matches in each cell, or ""."""
    found = pc.struct_field(pc.extract_regex(pa.array(text, pa.large_string()), pattern), "found")
    return pd.Series(found.fill_null(""), dtype=str).set_axis(text.index)


def _lines(block: bytes) -> list[str]:
    if b"\0" in block:
        raise UnicodeError
    return [line.decode() for line in block.removeprefix(b"\xef\xbb\xbf").splitlines()]
