"""The one reader and the one writer of tables."""

import hashlib
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from gzip import BadGzipFile
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.compression import compr
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import infer_compression
from numpy.typing import NDArray

from distgen.data import delimited
from distgen.data.limits import require_at_most, require_room
from distgen.errors import DistgenError, MissingFileError, without_credentials
from distgen.runtime.files import File

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series | pd.Index


class InputFile:
    """A path, URL or pipe that can be read more than once. `name` is its location without credentials."""

    def __init__(self, location: str | os.PathLike[str], option: str) -> None:
        self._location, self.option = os.fspath(location), option
        self.name = without_credentials(self._location)
        self.content: bytes | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes, decompressed. A failure to read or decode them becomes a message."""
        try:
            if self.content is None and Path(self._location).is_fifo():
                # A pipe can be read only once.
                self.content = Path(self._location).read_bytes()
            if self.content is not None:
                yield io.BytesIO(self.content)
                return
            file = File.at(self._location)
            codec = infer_compression(re.sub(r"\.bgz$", ".gz", file.url))
            if codec == "zip":
                raise DistgenError(
                    f"{self.name} is an archive. Unzip it, and give {self.option} one of its files."
                )
            with file.open() as stream:
                # The `readline` of fsspec's own files takes no limit.
                lines = io.BufferedReader(stream) if isinstance(stream, AbstractBufferedFile) else stream
                try:
                    yield compr[codec](lines, mode="r")
                except BadGzipFile as error:  # It is an OSError, and no failure of the store.
                    raise EOFError(error) from None
        except MissingFileError:
            raise DistgenError(
                f"{self.name} does not exist. Check the path given to {self.option}."
            ) from None
        except (UnicodeError, pa.ArrowInvalid):
            raise DistgenError(
                f"{self.name} is neither UTF-8 text nor a whole Parquet file. Save it as tab-separated text "
                "or CSV, in UTF-8. If it is compressed, its name must end in .gz."
            ) from None
        except (
            OSError,
            EOFError,
            ImportError,
            ValueError,
            zlib.error,
            LZMAError,
            pa.ArrowException,
        ) as error:
            cause = without_credentials(getattr(error, "strerror", None) or str(error))
            raise DistgenError(
                f"Cannot read {self.name}: {cause}. Check the file given to {self.option}."
            ) from None


class Table:
    """Delimited text, Parquet or a DataFrame. Opening it reads only the first rows.

    Args:
        source: A path, a URL or a pandas object.
        option: The command-line option that brought it, for messages.

    Attributes:
        name: What messages call it.
        path: Its location without credentials, or None for a DataFrame.
        head: The first rows as text, the header among them. Of Parquet, only the header.
        has_header: None for text, where only the caller can tell.
    """

    def __init__(self, source: TableSource | InputFile, option: str) -> None:
        self.option = option
        self.has_header: bool | None = None
        self._frame: pd.DataFrame | None = None
        self._layout: delimited.Layout | None = None
        if isinstance(source, pd.DataFrame | pd.Series | pd.Index):
            self.path, self.name = None, f"The {option} table"
            self._frame = _plain_frame(source)
            self.has_header = not all(isinstance(label, int) for label in self._frame.columns)
            top = self._frame.head(delimited.HEAD_LINES)
            self.head = [[str(label).strip() for label in top.columns]] if self.has_header else []
            if not self.has_header:
                texts = [as_text(top.iloc[:, column]).to_pylist() for column in range(top.shape[1])]
                self.head = [list(row) for row in zip(*texts, strict=True)]
            return
        if not isinstance(source, str | os.PathLike | InputFile):
            raise DistgenError(f"{option} takes a path or a DataFrame, not a {type(source).__name__}.")
        self._file = source if isinstance(source, InputFile) else InputFile(source, option)
        self.path = self.name = self._file.name
        with self._file.open() as stream:
            block = next(delimited.blocks(stream), b"")
            if block.startswith(b"PAR1") and not block[4:5].isalnum():
                import pyarrow.parquet

                self.has_header, self.head = True, [pyarrow.parquet.read_schema(stream).names]
                require_at_most("columns", self.width, self.name)
                return
            self._layout = delimited.find_layout(self.name, block)
            self.head = self._layout.head
            if len(block) < delimited.BLOCK_BYTES:
                self._file.content = block

    @property
    def width(self) -> int:
        return len(self.head[0]) if self.head else 0

    def read(self, columns: Sequence[int], *, header: bool, repeating: Sequence[int] = ()) -> pd.DataFrame:
        """The columns at these positions, labelled by position and indexed by line (or by row, from 1).

        Text stays text, without its padding; Parquet and DataFrames keep their types. Rows that are empty
        in all these columns are left out, and with `header` so is the first row of a text file. A text file's
        `repeating` columns become categorical, which saves memory in a long one.
        """
        columns = list(dict.fromkeys(columns))
        if not self.head:
            return pd.DataFrame({column: pd.Series(dtype=str) for column in columns})
        if self._layout is not None:
            return self._read_text(self._layout, columns, header, repeating)
        if self._frame is not None:
            frame = self._frame.iloc[:, columns]
        else:
            names = [self.head[0][column] for column in columns]
            if twice := [
                name for name, count in Counter(self.head[0]).items() if count > 1 and name in names
            ]:
                raise DistgenError(f"{self.name} has several columns named {twice[0]!r}. Keep one.")
            with self._file.open() as stream:
                frame = read_parquet(stream, self.name, names).to_pandas(ignore_metadata=True)
        frame = frame.set_axis(columns, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
        return frame[frame.notna().any(axis=1)]

    @property
    def unit(self) -> str:
        """What the index of `read` counts."""
        return "row" if self._layout is None else "line"

    def where(self, line: int) -> str:
        """Names a row of what `read` returned, to begin a message with."""
        return f"{self.name}, {self.unit} {line}"

    def _read_text(
        self, layout: delimited.Layout, columns: list[int], header: bool, repeating: Sequence[int]
    ) -> pd.DataFrame:
        try:
            with self._file.open() as stream:
                cells, numbers = delimited.read(stream, layout, columns, repeating)
        except delimited.BadLineError as error:
            raise DistgenError(f"{self.where(error.line)}, {error.fault}") from None
        skip = int(header and layout.first_line in numbers[:1])
        return cells.slice(skip).to_pandas().set_axis(columns, axis=1).set_axis(numbers[skip:])


def read_parquet(stream: IO[bytes], name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """These columns of the file `name`, or all, unless its metadata says that they cannot be held."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(stream)
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    rows = max(file.metadata.num_rows, sum(group.num_rows for group in groups))
    wanted = None if columns is None else set(columns)
    places = [i for i in range(len(file.schema)) if wanted is None or file.schema.column(i).path in wanted]
    unpacked = sum(group.column(place).total_uncompressed_size for group in groups for place in places)
    require_at_most("rows", rows, name)
    # A run of equal values takes no room in the file.
    require_room(max(unpacked, 8 * rows * len(places)), name)
    return file.read(columns)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str], *, delimiter: str = "\t") -> None:
    """Write delimited text with a header, and NA for a missing value. Named index levels come first.

    FID and IID are written as they are. Other text that a spreadsheet would run as a formula gets a
    leading apostrophe.
    """
    if any(frame.index.names):
        frame = frame.reset_index()
    with Path(path).open("wb") as stream:
        header = _written(pd.Series(frame.columns.map(str)), delimiter)
        stream.write(delimiter.join(header.to_pylist()).encode() + b"\n")
        for start in range(0, len(frame), 1 << 18):
            cells = [
                _written(column, delimiter) for _, column in frame.iloc[start : start + (1 << 18)].items()
            ]
            stream.write(_join(pc.binary_join_element_wise(*cells, _scalar(delimiter)), "\n"))
            stream.write(b"\n")


def as_text(column: pd.Series | pd.Index) -> pa.Array:
    """Any column as text without padding: "7" for 7.0, and "" for a missing value."""
    return pc.utf8_trim(_cast_to_text(column).fill_null(""), delimited.PADDING)


def whole_numbers(text: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """7, 7.0, 1,250,000 and R's 1e+05 as numbers. NaN where digits may be lost: 12.000, or a spreadsheet's 1.23E+08."""
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.int64()).to_numpy()
    grouped = pc.match_substring_regex(text, r"^\d{1,3}(,\d{3})+$")
    text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
    every_digit = "|".join(rf"\d\.\d{{{power},}}E\+0{power}" for power in range(10))
    exact = pc.match_substring_regex(text, rf"^[-+]?(\d+(\.00?|(\.\d+)?e\+\d\d)?|{every_digit})$")
    numbers = pc.if_else(exact, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53), numbers, np.nan)


def fingerprint(frame: pd.DataFrame) -> str:
    """A digest of the cells, which changes when any of them does."""
    digest = hashlib.sha256()
    for _, column in frame.items():
        digest.update(column.to_numpy().tobytes() if column.dtype == float else _join(as_text(column), "\n"))
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def plain_name(label: str) -> str:
    """A column's name in lower case and without punctuation, to recognise it by."""
    return re.sub(r"[\W_]", "", label.lower())


def examples(items: Iterable[Any], limit: int = 3) -> str:
    """The first few items, quoted, for a message."""
    shown = [repr(str(item)[:60]) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (", …" if len(shown) > limit else "")


def _plain_frame(source: pd.DataFrame | pd.Series | pd.Index) -> pd.DataFrame:
    """A DataFrame with its IDs in columns, also where the index held them."""
    if isinstance(source, pd.Index):
        return source.to_frame(index=False)
    frame = source.to_frame() if isinstance(source, pd.Series) else source
    index = frame.index
    if not any(index.names):
        if pd.api.types.is_numeric_dtype(index.dtype) or index.nlevels > 2 or "IID" in frame.columns:
            return frame
        index = index.set_names(["FID", "IID"][-index.nlevels :])
    ids = index.to_frame(index=False).drop(columns=frame.columns, errors="ignore")
    return pd.concat([ids, frame.reset_index(drop=True)], axis=1)


def _cast_to_text(column: pd.Series | pd.Index) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _cast_to_text(column.dtype.categories).take(
            pa.array(column.array.codes, mask=np.asarray(column.isna()))
        )
    try:
        cells = pa.array(column, from_pandas=True)
        if pa.types.is_float64(cells.type) and pc.all(pc.equal(cells, pc.floor(cells))).as_py():
            # Whole numbers keep their digits, so that an ID never comes out as 1e+10.
            cells = cells.cast(pa.int64())
        cells = cells.cast(pa.large_string())
    except (pa.ArrowException, OverflowError):
        cells = pa.array([str(cell) for cell in column], pa.large_string(), mask=np.asarray(column.isna()))
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _written(column: pd.Series, delimiter: str) -> pa.Array:
    text = _cast_to_text(column)
    # Searching all the bytes at once is far quicker than a pattern on each cell, and seldom finds any.
    content = (
        b"" if pd.api.types.is_numeric_dtype(column.dtype) else _join(text.fill_null(""), "").to_pybytes()
    )
    if column.name not in ("FID", "IID") and any(mark in content for mark in b"=@+-"):
        text = pc.replace_substring_regex(text, r"^([=@].|[-+].*[^\d.eE+-])", r"'\1")
    if any(mark in content for mark in f'"{delimiter}\r\n'.encode()):
        awkward = pc.match_substring_regex(text, rf'^"|[{delimiter}\r\n]')
        quote = _scalar('"')
        quoted = pc.binary_join_element_wise(quote, pc.replace_substring(text, '"', '""'), quote, _scalar(""))
        text = pc.if_else(awkward, quoted, text)
    return text.fill_null("NA")


def _scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _join(text: pa.Array, separator: str) -> pa.Buffer:
    whole = pa.LargeListArray.from_arrays([0, len(text)], text)
    return pc.binary_join(whole, _scalar(separator))[0].as_buffer()
