"""Outputs that appear whole or not at all, on a disk or at a URL."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dask.utils import format_bytes

from distgen.errors import DistgenError, StorageError
from distgen.runtime.buckets import Upload
from distgen.runtime.destinations import Folder, Location, RemoteFiles, already_exists, require_writable
from distgen.runtime.files import File
from distgen.runtime.staging import INTERRUPTIONS, PARTIAL, staging

__all__ = ["Location", "Unfinished", "open_large", "resumable_folder", "staged_files", "staged_folder"]


@dataclass
class _Remote:
    target: File
    upload: Upload | None = None

    def finish(self, staged: str) -> None:
        if self.upload is None:
            self.target.copy_from(Path(staged))
            return
        with self.target.located("write"):
            self.upload.finish()


# The staged files that are bound for a URL, by their local path.
_remote: dict[str, _Remote] = {}


@contextmanager
def staged_files(prefix: Location, suffixes: Sequence[str], *, overwrite: bool) -> Iterator[str]:
    """Yield a local prefix to write under. If the block succeeds, each file moves to `prefix` + its suffix.

    The first suffix appears last. Write large files through `open_large`.
    """
    text, place = os.fspath(prefix), File.at(prefix)
    if text.endswith("/") or Path(text).name in ("", "..") or (place.in_bucket and text.count("/") == 2):
        raise DistgenError(
            f"--out {text} names a folder. Add a name for the files, as in {text.rstrip('/')}/result."
        )
    if not place.is_local:
        with _staged_for_url(place, suffixes, overwrite) as staged:
            yield staged
        return
    local = Path(place if "://" in text else text)
    targets = [Path(f"{local}{suffix}") for suffix in suffixes]
    for target in targets:
        if target.is_dir():
            raise DistgenError(f"{target} is a folder, and a file is to be written. Choose another --out.")
        if target.exists() and not overwrite:
            raise already_exists(target)
    with staging(local.parent) as folder:
        (fresh := folder / "new").mkdir()
        yield str(fresh / local.name)
        for target in reversed(targets):
            (fresh / target.name).replace(target)


@contextmanager
def _staged_for_url(place: File, suffixes: Sequence[str], overwrite: bool) -> Iterator[str]:
    files = RemoteFiles([place + suffix for suffix in suffixes], overwrite)
    files.replaceable()
    require_writable(files.flag, place)
    with staging(Path(tempfile.gettempdir())) as folder, ExitStack() as exits:
        (fresh := folder / "new").mkdir()
        staged = str(fresh / Path(place.url).name)
        for suffix in suffixes:
            _remote[staged + suffix] = _Remote(place + suffix)
            exits.callback(_remote.pop, staged + suffix)
        yield staged
        files.publish([partial(_remote[staged + suffix].finish, staged + suffix) for suffix in suffixes])


@contextmanager
def open_large(path: Location, size: int) -> Iterator[Any]:
    """A stream with `write`, for about `size` bytes. If `path` is staged for a bucket, they go straight there."""
    remote = _remote.get(os.fspath(path))
    if remote is None or not remote.target.in_bucket:
        if size > (free := shutil.disk_usage(Path(path).parent).free):
            raise DistgenError(
                f"{Path(path).name} needs {format_bytes(size)}, and its disk has {format_bytes(free)} free. Give "
                "another --out, or make room."
            )
        with Path(path).open("wb", buffering=1 << 20) as stream:
            yield stream
        return
    with remote.target.located("write") as (bucket, key):
        remote.upload = bucket.upload(key, size)
        yield remote.upload


@contextmanager
def staged_folder(
    path: Location, *, owns: Sequence[str], markers: Sequence[str] = (), overwrite: bool
) -> Iterator[Path]:
    """Yield an empty local folder to fill. If the block succeeds, it becomes `path`.

    Args:
        path: A folder or URL.
        owns: Glob patterns for all that such a result can hold. Nothing else is ever removed.
        markers: The files that appear last, in order. By default the first of `owns`.
        overwrite: Whether to replace an earlier result.
    """
    folder = Folder(path, owns, markers or owns[:1], overwrite)
    folder.check()
    if not folder.place.is_local:
        require_writable(folder.flag, folder.place)
    with staging(_beside(folder.place)) as aside:
        (fresh := aside / "new").mkdir()
        yield fresh
        if folder.place.is_local:
            folder.move_in(fresh, aside / "old")
        else:
            folder.upload(fresh)


@dataclass(frozen=True)
class Unfinished:
    """A folder that tasks on any machine fill.

    Attributes:
        folder: Where its files go.
        notes: A folder for what the tasks note of their progress. It is removed in the end.
    """

    folder: File
    notes: File

    @property
    def claim(self) -> File:
        return self.notes + "/started"

    def require_claim(self) -> None:
        """Refuse to write from a machine that does not see the folder, or for a job that was superseded."""
        if not self.claim.exists():
            raise DistgenError(
                f"A worker does not find this job's files in {self.folder}. Give an --out that every worker "
                "sees, in a bucket or on a shared disk, and to which no other job writes."
            )


@contextmanager
def resumable_folder(
    path: Location, *, owns: Sequence[str], marker: str, key: str, overwrite: bool
) -> Iterator[Unfinished]:
    """Like `staged_folder`, but it holds what an interrupted block with the same `key` wrote.

    At a URL the files go straight to `path`, so an earlier result is removed at the start. The block must
    write `marker` last.
    """
    folder = Folder(path, owns, [marker], overwrite)
    folder.check()
    if folder.place.is_local:
        with staging(_beside(folder.place), resumes=Path(folder.place).name) as aside:
            work = Unfinished(File(str(aside / "new")), File(str(aside / "notes" / key)))
            if not (work.claim.exists() and Path(work.folder).exists()):
                for name in ("notes", "new", "old"):
                    File(str(aside / name)).remove()
                Path(work.folder).mkdir()
                work.claim.write(b"")
            yield work
            folder.move_in(Path(work.folder), aside / "old")
        return
    notes = folder.place + f"/{PARTIAL}/notes"
    work = Unfinished(folder.place, notes + f"/{key}")

    def clear() -> None:
        notes.remove()
        folder.vacate()

    if not work.claim.exists() or (folder.place + f"/{marker}").exists():
        require_writable(folder.flag, folder.place)
        clear()
        work.claim.write(b"")
    try:
        yield work
    except INTERRUPTIONS:
        raise
    except BaseException:
        with suppress(StorageError):
            if work.claim.exists():
                clear()
                folder.flag.unlink()
        raise
    notes.remove()
    folder.flag.unlink()


def _beside(place: File) -> Path:
    if not place.is_local:
        return Path(tempfile.gettempdir())
    # An existing folder may be a mounted volume, so it is filled from within.
    return Path(place) if Path(place).exists() else Path(place).parent
