"""Delimited text: which delimiter a file uses, and its cells by way of Arrow's parser."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from distgen.errors import DistgenError

BLOCK_BYTES = 4 << 20
HEAD_LINES = 100
#: What may surround a cell and is no part of it.
PADDING = ' \t"\u00a0\u200b\ufeff'
#: The delimiter that stands for any run of spaces and tabs.
BLANKS = ""

# Empty rows and comments above the table. "#FID IID" is no comment: it is PLINK's header.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:(?:[ \t,;\"]*|#[# ][^\r\n]*)(?:\r\n|\r|\n|\Z))*")


@dataclass(frozen=True)
class Layout:
    """How the file `name` is laid out. `head` is its first rows, which begin at byte `start`."""

    name: str
    delimiter: str
    head: list[list[str]]
    start: int
    first_line: int

    @property
    def width(self) -> int:
        return len(self.head[0]) if self.head else 0


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The stream in pieces that end where a row ends."""
    while block := stream.read(BLOCK_BYTES):
        block += stream.readline()
        if b'"' in block and block.count(b'"') % 2:
            # A quoted cell may run over a few lines.
            for _ in range(HEAD_LINES):
                block += (line := stream.readline())
                if line.count(b'"') % 2:
                    break
        yield block


def find_layout(name: str, block: bytes) -> Layout:
    """Work out the layout from the file's first block."""
    preamble = _PREAMBLE.match(block)
    start = preamble.end() if preamble else 0
    first_line = len(block[:start].splitlines()) + 1
    lines = [line.decode() for line in block[start:].splitlines(keepends=True)[:HEAD_LINES]]
    if any("\0" in line for line in lines):
        raise UnicodeError
    lines = lines[:1] + [line for line in lines[1:] if not _is_filler(line)]
    splits = {delimiter: _split(lines, delimiter) for delimiter in ("\t", ";", ",", BLANKS, " ")}
    delimiter = _choose_delimiter(splits) if lines else BLANKS
    head = splits[delimiter]
    if head and len(head[0]) != _usual_width(head):
        raise DistgenError(
            f"{name}, line {first_line}, has {_columns(len(head[0]))}, and the lines below have "
            f"{_usual_width(head)}. If it is a title, delete it. If it is the header, give every column one "
            "name without spaces (in R, write with row.names = FALSE)."
        )
    return Layout(name, delimiter, [row for row in head if len(row) == len(head[0])], start, first_line)


class BadLineError(Exception):
    """A fault in a block. `line` counts from 0 within it."""

    def __init__(self, line: int, fault: str) -> None:
        self.line, self.fault = line, fault


def parse(block: bytes, layout: Layout, columns: Sequence[int]) -> tuple[pa.Table, np.ndarray, int]:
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
            delimiter=layout.delimiter or " ", ignore_empty_lines=False, invalid_row_handler=judge
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=chosen, column_types=dict.fromkeys(chosen, pa.large_string())
        ),
    )
    n_lines = len(cells) + len(skipped)
    if b'"' in block and n_lines < block.count(b"\n") + (block[-1:] != b"\n") and block.count(b'"') % 2:
        line = next(number for number, text in enumerate(block.splitlines()) if text.count(b'"') % 2)
        raise BadLineError(line, 'opens a quote (") that is never closed. Close it or delete it.')
    if ragged:
        raise BadLineError(
            ragged[0].number - 1,
            f"has {_columns(ragged[0].actual_columns)}, and the first line has {layout.width}. Give every "
            "line the same columns: write NA for a missing value, and put quotes around a cell that holds "
            "the delimiter.",
        )
    return cells, np.delete(np.arange(n_lines), skipped), n_lines


def _columns(count: int) -> str:
    return "1 column" if count == 1 else f"{count} columns"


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
