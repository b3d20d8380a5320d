"""Delimited text: which delimiter a file uses, and its cells by way of Arrow's parser."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from distgen.data.limits import LIMITS, require_at_most, require_room
from distgen.errors import DistgenError
from distgen.runtime import current_runtime

BLOCK_BYTES = 4 << 20
HEAD_LINES = 100
#: What may surround a cell and is no part of it.
PADDING = ' \t"\u00a0\u200b\u202f\u3000\ufeff'
#: The delimiter that stands for any run of spaces and tabs.
BLANKS = ""

# Empty rows, comments and Excel's "sep=;" above the table. "#FID IID" is no comment: it is PLINK's header.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:(?:[ \t,;\"]*|#[# ][^\r\n]*|sep=.)(?:\r\n|\r|\n|\Z))*")


@dataclass(frozen=True)
class Layout:
    """How the file `name` is laid out. `head` is its first rows, which begin at byte `start`.

    Unless `quoted`, a quotation mark is a character like any other.
    """

    name: str
    delimiter: str
    head: list[list[str]]
    start: int
    first_line: int
    quoted: bool = True

    @property
    def width(self) -> int:
        return len(self.head[0]) if self.head else 0


class BadLineError(Exception):
    """A fault on a line. `columns` is how many it has, if that is the fault."""

    def __init__(self, line: int, fault: str, columns: int | None = None) -> None:
        self.line, self.fault, self.columns = line, fault, columns


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The stream in pieces that end where a row ends."""
    while block := stream.read(BLOCK_BYTES):
        block += rest_of_line(stream)
        if b'"' in block and block.count(b'"') % 2:
            # A quoted cell may run over a few lines.
            for _ in range(HEAD_LINES):
                block += (line := rest_of_line(stream))
                if line.count(b'"') % 2 or len(block) > 2 * BLOCK_BYTES + (1 << 20):
                    break
        yield block


def rest_of_line(stream: IO[bytes]) -> bytes:
    """`readline`, which gives up at the limit. `InputFile.open` turns that into a message."""
    line = stream.readline(limit := LIMITS["bytes on one line"])
    if len(line) == limit:
        raise ValueError(f"it has a line longer than the limit of {limit:,} bytes")
    return line


def find_layout(name: str, block: bytes) -> Layout:
    """Work out the layout from the file's first block."""
    preamble = _PREAMBLE.match(block)
    start = preamble.end() if preamble else 0
    first_line = len(block[:start].splitlines()) + 1
    lines = [line.decode() for line in block[start:].splitlines(keepends=True)[:HEAD_LINES]]
    if any("\0" in line for line in lines):
        raise UnicodeError
    for line in lines:
        # A cell takes a byte at least, so only a long line can have too many.
        if len(line) > LIMITS["columns"]:
            require_at_most("columns", 1 + max(map(line.count, "\t;, ")), name)
    lines = lines[:1] + [line for line in lines[1:] if not _is_filler(line)]
    splits = {delimiter: _split(lines, delimiter) for delimiter in ("\t", ";", ",", BLANKS, " ")}
    delimiter = _choose_delimiter(splits) if lines else BLANKS
    head = splits[delimiter]
    if head and len(head[0]) != _usual_width(head):
        raise DistgenError(
            f"{name}, line {first_line}, has {in_words(len(head[0]))}, and the lines below have "
            f"{_usual_width(head)}. If it is a title, delete it. If it is the header, give every column one "
            "name without spaces (in R, write with row.names = FALSE)."
        )
    return Layout(name, delimiter, [row for row in head if len(row) == len(head[0])], start, first_line)


def read(
    stream: IO[bytes], layout: Layout, columns: Sequence[int], repeating: Sequence[int] = ()
) -> tuple[pa.Table, NDArray[np.int64]]:
    """The text of `columns`, without padding or empty rows, and each row's line. It may raise `BadLineError`.

    The `repeating` columns are dictionary-encoded.
    """

    def tidied(block: bytes) -> tuple[pa.Table, NDArray[np.int64], int] | BadLineError:
        try:
            cells, lines, n_lines = _parse(block, layout, columns)
        except BadLineError as error:
            return error
        is_bare = not layout.quoted or (layout.delimiter == BLANKS and block.isascii() and b'"' not in block)
        texts = [text if is_bare else pc.utf8_trim(text, PADDING) for text in cells.columns]
        filled = np.any([pc.binary_length(text).to_numpy() > 0 for text in texts], axis=0)
        texts = [
            text.dictionary_encode() if column in repeating else text
            for column, text in zip(columns, texts, strict=True)
        ]
        cells = pa.table(texts, names=cells.column_names)
        return cells if filled.all() else cells.filter(filled), lines[filled], n_lines

    runtime, line, held = current_runtime(), layout.first_line, 0
    parts, lines = [], []
    stream.read(layout.start)
    pieces = blocks(stream)
    while batch := list(islice(pieces, 4 * runtime.threads)):
        for result in runtime.map(tidied, batch) if len(batch) > 1 else map(tidied, batch):
            if isinstance(result, BadLineError):
                raise BadLineError(line + result.line, result.fault, result.columns)
            parts.append(result[0])
            lines.append(line + result[1])
            line += result[2]
            held += result[0].nbytes + result[1].nbytes
        # A small compressed file can hold any amount of text.
        require_at_most("rows", line - 1, layout.name)
        require_room(held, f"{layout.name} up to line {line - 1:,}")
    return pa.concat_tables(parts), np.concatenate(lines)


def in_words(count: int) -> str:
    """A number of columns."""
    return "1 column" if count == 1 else f"{count} columns"


def _parse(block: bytes, layout: Layout, columns: Sequence[int]) -> tuple[pa.Table, NDArray[np.int64], int]:
    """The text of `columns` in a block, the line of each row (from 0), and how many lines there were."""
    if layout.delimiter == BLANKS:
        block = _single_spaces(block)
    skipped: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row.number - 1)
        if not ragged and not _is_filler(row.text):
            ragged.append(row)
        return "skip"

    chosen = [str(column) for column in columns]
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(
            column_names=[str(column) for column in range(layout.width)],
            use_threads=False,
            block_size=len(block) + 1,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter or " ",
            quote_char=layout.quoted and '"',
            ignore_empty_lines=False,
            invalid_row_handler=judge,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=chosen, column_types=dict.fromkeys(chosen, pa.large_string())
        ),
    )
    n_lines = len(cells) + len(skipped)
    if b'"' in block and n_lines < block.count(b"\n") + (block[-1:] != b"\n"):
        _refuse_stray_quotes(block, layout)
    if ragged:
        raise BadLineError(
            ragged[0].number - 1,
            f"has {in_words(ragged[0].actual_columns)}, and the first line has {layout.width}. Give every "
            "line the same columns: write NA for a missing value, and put quotes around a cell that holds "
            "the delimiter.",
            ragged[0].actual_columns,
        )
    return cells, np.delete(np.arange(n_lines), skipped), n_lines


def _refuse_stray_quotes(block: bytes, layout: Layout) -> None:
    """A quoted cell may run over lines, but not over lines that are whole rows themselves."""
    lines, delimiter = block.splitlines(), (layout.delimiter or " ").encode()
    odd = [number for number, text in enumerate(lines) if text.count(b'"') % 2]
    for first, last in zip(odd[::2], odd[1::2], strict=False):
        counts = {text.count(delimiter) for text in lines[first : last + 1] if text.strip()}
        if counts == {layout.width - 1}:
            raise BadLineError(
                first,
                f'opens a quote (") that takes the {last - first + 1} lines from there for one row. Delete it.',
            )
    if len(odd) % 2:
        raise BadLineError(odd[-1], 'opens a quote (") that is never closed. Close it or delete it.')


def _is_filler(line: str) -> bool:
    return not line.strip(PADDING + ",;\r\n\x1a") or line.startswith("#")


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    if delimiter == BLANKS:
        lines = [re.sub(r"[ \t]+", " ", line).strip(" \r\n") for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=delimiter or " "))
    except csv.Error:
        # With the wrong delimiter, a line of a wide table is one cell, and too long for the module.
        rows = [[line] for line in lines]
    return [[cell.strip(PADDING) for cell in row] for row in rows]


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, rows))
    # In a tie the first line is believed.
    return widths.most_common(1)[0][0]


def _choose_delimiter(splits: dict[str, list[list[str]]]) -> str:
    even = [key for key, rows in splits.items() if len(rows[0]) > 1 and len(set(map(len, rows))) == 1]
    if not even:
        # Some line is at fault. Take the delimiter that most lines have, so that the right one is named.
        return next((key for key, rows in splits.items() if _usual_width(rows) > 1), BLANKS)
    # In "FID IID<tab>1.5" and in "FID IID 1,5", spaces separate too.
    if BLANKS in even and all(" " in row[0] or not row[0] for row in splits[even[0]]):
        return BLANKS
    return even[0]


def _single_spaces(block: bytes) -> bytes:
    """Turn each run of spaces and tabs into one space, and drop those at either end of a line."""
    text = np.frombuffer(block.replace(b"\t", b" "), np.uint8)
    gap = text <= ord(" ")
    if gap[0] or text[-1] == ord(" ") or (gap[1:] & gap[:-1]).any():
        text = text[(text != ord(" ")) | np.r_[False, ~gap[:-1]]]
        text = text[(text != ord(" ")) | np.r_[text[1:] > ord(" "), False]]
    return text.tobytes() or b"\n"
