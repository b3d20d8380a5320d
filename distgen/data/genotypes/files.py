"""Files at any URL."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from distgen.data.genotypes.source import Indices
from distgen.errors import DistgenError
from distgen.ops.packed import Packed

# Reading through a gap of this many bytes costs less than a new request.
_LOCAL_GAP, _REMOTE_GAP = 32 << 10, 4 << 20


@dataclass(frozen=True)
class File:
    """An absolute path or URL. It pickles as that text alone, without credentials."""

    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "File":
        file = cls(os.fspath(location))
        system, path = file.locate()
        return cls(path if isinstance(system, LocalFileSystem) else file.url.rstrip("/"))

    def __str__(self) -> str:
        return self.url

    def __add__(self, suffix: str) -> "File":
        return File(self.url + suffix)

    def locate(self) -> tuple[fsspec.AbstractFileSystem, str]:
        try:
            return fsspec.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise DistgenError(f"Cannot open {self}: {error}. Check the URL and its fsspec driver.") from None

    def exists(self) -> bool:
        system, path = self.locate()
        with self._explained():
            return system.isfile(path)

    def size(self) -> int:
        system, path = self.locate()
        with self._explained():
            return system.size(path)

    def glob(self) -> list["File"]:
        system, path = self.locate()
        with self._explained():
            return [File.at(system.unstrip_protocol(match)) for match in system.glob(path)]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        system, path = self.locate()
        with self._explained(), system.open(path, "rb", cache_type="none") as stream:
            yield stream

    def read(self) -> bytes:
        system, path = self.locate()
        with self._explained():
            return system.cat_file(path)

    def read_rows(self, rows: Indices, width: int, offset: int = 0) -> tuple[Packed, Indices]:
        """A block with these ascending `rows` of a matrix that starts at `offset`, and their rows in it."""
        gap = _REMOTE_GAP if "://" in self.url else _LOCAL_GAP
        breaks = np.flatnonzero((np.diff(rows) - 1) * width > gap) + 1
        firsts, ends = np.append(0, breaks), np.append(breaks, len(rows))
        lengths = rows[ends - 1] + 1 - rows[firsts]
        places = np.cumsum(lengths) - lengths
        block = np.empty((lengths.sum(), width), np.uint8)
        with self.open() as stream:
            for row, place, length in zip(
                rows[firsts].tolist(), places.tolist(), lengths.tolist(), strict=True
            ):
                stream.seek(offset + row * width)
                if stream.readinto(block[place : place + length].data.cast("B")) != length * width:  # type: ignore[attr-defined]
                    raise DistgenError(
                        f"{self} is shorter than when it was opened. Restore it, and run again."
                    )
        return block, rows + np.repeat(places - rows[firsts], ends - firsts)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = "it does not exist" if isinstance(error, FileNotFoundError) else error.strerror or error
            raise DistgenError(f"Cannot read {self}: {cause}. Check the path and its permissions.") from None
