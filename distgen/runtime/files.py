"""Files at any path or URL. This is the one place that turns a URL into a file system."""

import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem, make_path_posix
from numpy.typing import NDArray

from distgen.errors import DistgenError, MissingFileError, StorageError, without_credentials
from distgen.runtime.buckets import CLOUDS, Bucket, open_bucket

Item = TypeVar("Item")
Result = TypeVar("Result")

#: How many requests one thread has under way at once.
REQUESTS = 8
# Reading through a gap of this many bytes costs less than a new request.
_LOCAL_GAP, _REMOTE_GAP = 32 << 10, 4 << 20
_REQUEST_BYTES = 8 << 20
_WEB = ("http", "https")


@dataclass(frozen=True, repr=False)
class File:
    """A file or folder. As text it shows no password and no signature: only `os.fspath` gives those."""

    location: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "File":
        """With an absolute path, since workers have folders of their own."""
        text = os.fspath(location).removeprefix("file://").removeprefix("local://")
        return cls(text).removesuffix("/") if "://" in text else cls(make_path_posix(text).rstrip("/") or "/")

    @property
    def url(self) -> str:
        return self.location if self.is_local else without_credentials(self.location)

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    @property
    def in_bucket(self) -> bool:
        return self._scheme in CLOUDS

    @property
    def on_web(self) -> bool:
        return self._scheme in _WEB

    def __str__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        return f"File({self.url!r})"

    def __fspath__(self) -> str:
        return self.location

    def __add__(self, suffix: str) -> "File":
        stem, query = self._stem_and_query()
        return File(stem + suffix + query)

    def removesuffix(self, suffix: str) -> "File":
        stem, query = self._stem_and_query()
        return File(stem.removesuffix(suffix) + query)

    def exists(self) -> bool:
        """Whether it is a file. A store that cannot tell raises an error."""
        if self.is_local:
            return os.path.isfile(self.location)  # noqa: PTH113 (Path raises for a name that is too long)
        try:
            return self.details()["type"] == "file"
        except MissingFileError:
            return False

    def details(self) -> dict[str, Any]:
        with self.located() as (system, path):
            return system.info(path)

    def size(self) -> int:
        return self.details()["size"]

    def version(self) -> str | None:
        """Text that changes whenever the content does, if the file system keeps any."""
        details = self.details()
        names = ("ETag", "etag", "mtime", "created", "modified", "Last-Modified")
        marks = [details[name] for name in names if details.get(name)]
        return repr([details["size"], *marks]) if marks else None

    def glob(self) -> list["File"]:
        with self.located() as (system, path):
            root = self.location.removesuffix(path) if self.location.endswith(path) else None
            return [
                File.at(system.unstrip_protocol(match) if root is None else root + match)
                for match in system.glob(path)
            ]

    def contents(self) -> dict[str, dict[str, Any]]:
        """The details of every file under this folder, by its path from here."""
        with self.located() as (system, path):
            system.invalidate_cache(path)
            found = system.everything_under(path) if self.in_bucket else system.find(path, detail=True)
        return {name[len(path) :].lstrip("/"): details for name, details in found.items() if name != path}

    def names(self) -> list[str]:
        """The files and folders directly in this folder."""
        with suppress(MissingFileError), self.located() as (system, path):
            system.invalidate_cache(path)
            found = [name.rstrip("/") for name in system.ls(path, detail=False)]
            return [name.rpartition("/")[2] for name in found if name != path]
        return []

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.located() as (system, path), system.open(path, "rb") as stream:
            yield stream

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        with self.located() as (system, path):
            return system.cat_file(path, start=start, end=end)

    def read_into(self, parts: Iterable[tuple[int, NDArray[Any]]]) -> None:
        """Fill each contiguous array with the bytes from its offset on."""
        views = [(offset, array.data.cast("B")) for offset, array in parts if array.size]
        with self.located() as (system, path):
            if isinstance(system, Bucket):

                def fill(piece: tuple[int, memoryview]) -> int:
                    data = system.fetch(path, piece[0], piece[0] + len(piece[1]))
                    piece[1][: len(data)] = data
                    return len(data)

                pieces = [
                    (offset + start, view[start : start + _REQUEST_BYTES])
                    for offset, view in views
                    for start in range(0, len(view), _REQUEST_BYTES)
                ]
                count = sum(self.each(fill, pieces))
            else:
                with system.open(path, "rb", cache_type="none") as stream:
                    count = 0
                    for offset, view in views:
                        stream.seek(offset)
                        count += stream.readinto(view)
        if count != sum(len(view) for _, view in views):
            raise DistgenError(f"{self} is shorter than when it was opened. Restore it, and run again.")

    def read_rows(
        self, rows: NDArray[np.int64], width: int, offset: int = 0
    ) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """A block with these ascending `rows` of a matrix that starts at `offset`, and their rows in it."""
        gap = _LOCAL_GAP if self.is_local else _REMOTE_GAP
        breaks = np.flatnonzero((np.diff(rows) - 1) * width > gap) + 1
        firsts, ends = np.append(0, breaks), np.append(breaks, len(rows))
        lengths = rows[ends - 1] + 1 - rows[firsts]
        places = np.cumsum(lengths) - lengths
        block = np.empty((lengths.sum(), width), np.uint8)
        runs = zip(rows[firsts].tolist(), places.tolist(), lengths.tolist(), strict=True)
        self.read_into((offset + row * width, block[place : place + length]) for row, place, length in runs)
        return block, rows + np.repeat(places - rows[firsts], ends - firsts)

    def write(self, data: bytes | memoryview) -> None:
        """Write the file, and any folder that it needs. In a bucket it appears whole or not at all."""
        with self.located("write") as (system, path):
            if self.in_bucket:
                system.pipe_file(path, data)
            elif self.is_local:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(data)
            else:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
                system.pipe_file(path, bytes(data))

    def copy_from(self, source: Path) -> None:
        with self.located("write") as (system, path):
            if not isinstance(system, Bucket):
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
                system.put_file(str(source), path)
                return
            upload = system.upload(path, source.stat().st_size)
            with source.open("rb") as stream:
                shutil.copyfileobj(stream, upload, _REQUEST_BYTES)
            upload.finish()

    def remove(self) -> None:
        """Remove the file, or the folder with all that it holds, if it is there."""
        if self.in_bucket:
            list(self.each(File.unlink, [*(self + f"/{name}" for name in self.contents()), self]))
            return
        with self.located("remove") as (system, path), suppress(FileNotFoundError):
            if self.is_local and Path(path).is_dir():
                shutil.rmtree(path)
            elif self.is_local:
                Path(path).unlink()
            else:
                system.rm(path, recursive=True)

    def unlink(self) -> None:
        with self.located("remove") as (system, path), suppress(FileNotFoundError):
            system.rm_file(path)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map`, with several calls under way at once if this is remote. `function` must not call it again."""
        if self.is_local:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(_requests(os.getpid()).submit(function, item))
                if len(pending) == REQUESTS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])

    @contextmanager
    def located(self, verb: str = "read") -> Iterator[tuple[Any, str]]:
        """The file system and the path in it. What fails inside the block becomes a message."""
        try:
            yield self._locate()
        except Exception as error:
            # Drivers have errors of their own, and fsspec calls every failure on the web a missing file.
            cause = error.__cause__ if self.on_web and error.__cause__ else error
            status = getattr(cause, "status", None)
            if isinstance(cause, FileNotFoundError | NotADirectoryError) or status in (403, 404):
                if verb == "read":
                    what = "it does not exist" + (", or is forbidden" if status == 403 else "")
                    raise MissingFileError(f"Cannot read {self}: {what}. Check the path.") from None
            elif not isinstance(error, OSError) and not type(error).__module__.startswith("aiohttp"):
                raise
            text = str(getattr(cause, "strerror", None) or cause) or "no answer in time"
            if self.in_bucket:
                raise StorageError(f"Cannot {verb} {self}: {text}, and run the same command again.") from None
            kind = DistgenError if self.is_local and verb == "read" else StorageError
            space = ", the free space" * (verb == "write")
            raise kind(f"Cannot {verb} {self}: {text}. Check the path{space} and its permissions.") from None

    @contextmanager
    def reported_as(self, named: "File") -> Iterator[None]:
        """Have a failure of the store name what the user named, and not this file, which only tries it."""
        try:
            yield
        except StorageError as error:
            raise StorageError(str(error).replace(self.url, named.url)) from None

    @property
    def _scheme(self) -> str:
        return self.location.partition("://")[0] if "://" in self.location else ""

    def _stem_and_query(self) -> tuple[str, str]:
        stem, mark, query = self.location.partition("?") if self.on_web else (self.location, "", "")
        return stem, mark + query

    def _locate(self) -> tuple[Any, str]:
        if self.is_local:
            return _DISK, make_path_posix(self.location)
        if self.in_bucket and self.url != self.location:
            raise DistgenError(
                f"{self} was given with a password or a signature. A bucket's credentials come from the "
                "environment: take them out of the URL."
            )
        try:
            if self.in_bucket:
                bucket, _, key = self.location.partition("://")[2].partition("/")
                return open_bucket(self._scheme, bucket), re.sub("/+", "/", key).strip("/")
            if self.on_web:
                from aiohttp import ClientTimeout

                timeout = ClientTimeout(sock_connect=10, sock_read=25)
                return fsspec.url_to_fs(self.location, client_kwargs={"timeout": timeout})
            return fsspec.url_to_fs(self.location)
        except (ImportError, ValueError) as error:
            ours = isinstance(error, ImportError) and (self.in_bucket or self.on_web)
            remedy = "In distgen's folder, run: pip install '.[cloud]'" if ours else "Check the URL."
            raise DistgenError(f"Cannot open {self}: {str(error).rstrip('.')}. {remedy}") from None


_DISK = LocalFileSystem()


@cache
def _requests(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(8 * REQUESTS, thread_name_prefix="distgen-storage")
