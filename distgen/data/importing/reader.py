"""What every format's reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from distgen.data.genotypes.source import VARIANT_COLUMNS, Indices
from distgen.data.importing.sifting import SCHEMA, Batch, Sifter
from distgen.ops.packed import Packed
from distgen.runtime.files import File
from distgen.runtime.scratch import default_scratch
from distgen.runtime.staging import staging

#: How many calls are read at once: few enough to stay in the processor's cache.
BATCH_CALLS = 1 << 21
AGAIN = "Copy or write the file again."
_COPY_BYTES = 16 << 20


@dataclass(frozen=True)
class People:
    """A file's samples. Without `has_family_ids` the FID repeats the IID."""

    samples: pd.MultiIndex
    has_family_ids: bool
    traits: pd.DataFrame | None = None


@dataclass(frozen=True)
class Piece:
    """A part of a file, which one task converts on any machine. `span` tells it from the other parts."""

    span: object
    batches: Callable[[Sifter], Iterator[Batch]]


class Part(Protocol):
    """Converted variants that are read together."""

    @property
    def size(self) -> int: ...

    def read(self, rows: Indices) -> tuple[Packed, Indices]: ...


@dataclass(frozen=True)
class Block:
    """A file of `size` rows of 2-bit calls."""

    file: File
    size: int
    width: int

    def read(self, rows: Indices) -> tuple[Packed, Indices]:
        return self.file.read_rows(rows, self.width)


@dataclass(frozen=True)
class Converted:
    """What became of a piece. `details` is what its reader kept in the `Sifter`."""

    table: pa.Table
    blocks: list[Block]
    left_out: dict[str, int]
    counts: dict[str, int]
    details: dict[str, Any]


@dataclass(frozen=True)
class Shard:
    """What became of a file. It has `people` if those were not known before."""

    variants: pa.Table
    parts: Sequence[Part]
    people: People | None = None
    left_out: dict[str, int] | None = None


class Reader(ABC):
    """One file with its companions. Opening it checks its header, and keeps nothing large.

    Attributes:
        files: All that decide the result, the one with the calls first.
        listing: Equal for two files whose samples are surely the same.
        rated: Whether it may hold dosages or imputation quality.
        holds_gil: Whether its library lets only one thread of a process work.
        task_bytes: What a task needs beside its batches.
    """

    files: list[File]
    listing: object = None
    build: str | None = None
    rated, holds_gil, task_bytes = True, False, 0

    @abstractmethod
    def people(self) -> People | None:
        """None if they are known only once the file is converted."""

    @abstractmethod
    def pieces(self, size: int) -> list[Piece]:
        """In order, each of about `size` bytes if the file can be cut."""

    def assemble(self, pieces: list[Converted]) -> Shard:
        tables = [piece.table for piece in pieces if len(piece.table)]
        variants = pa.concat_tables([SCHEMA.empty_table().select(VARIANT_COLUMNS), *tables])
        return Shard(variants, [block for piece in pieces for block in piece.blocks])


@contextmanager
def local_copy(file: File, start: int, stop: int, scratch: str | None, header: bytes = b"") -> Iterator[Path]:
    """These bytes after `header`, for a library that reads only whole files on a disk."""
    parent = Path(scratch) if scratch and File.at(scratch).is_local else default_scratch()
    parent.mkdir(parents=True, exist_ok=True)
    with staging(parent) as folder:
        with (path := folder / "copy").open("wb") as stream:
            stream.write(header)
            for offset in range(start, stop, _COPY_BYTES):
                file.read_into([(offset, part := np.empty(min(_COPY_BYTES, stop - offset), np.uint8))])
                stream.write(part.data)
        yield path


@contextmanager
def on_disk(file: File, scratch: str | None) -> Iterator[Path]:
    if file.is_local:
        yield Path(file)
        return
    with local_copy(file, 0, file.size(), scratch) as path:
        yield path
