"""Hidden local folders in which outputs are written aside, and what killed jobs leave of them."""

import fcntl
import logging
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import xxhash

from distgen.errors import DistgenError, TransientError

PARTIAL = ".distgen-partial"
#: What cuts a job off from outside, so that its finished parts are kept for the next run.
INTERRUPTIONS = (TransientError, SystemExit)
_LOCK = "lock"
_IDLE_SECONDS = 24 * 3600


@contextmanager
def staging(parent: Path, *, resumes: str | None = None) -> Iterator[Path]:
    """A folder in `parent`, since a rename is atomic only within one file system.

    Args:
        parent: It is made if need be, and removed again if it stays empty.
        resumes: The name of an output whose folder outlasts an interruption, and is taken up again.
    """
    created = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    with ExitStack() as exits:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            if resumes is None:
                folder = Path(tempfile.mkdtemp(prefix=_own_prefix(), dir=parent))
            else:
                (folder := parent / f"{PARTIAL}-of-{resumes}").mkdir(exist_ok=True)
            # A new lock gets its name once it is held, so that nobody takes the folder for a leftover.
            lock = exits.enter_context((folder / (_LOCK if resumes else f"{_LOCK}.new")).open("a"))
        except OSError as error:
            raise DistgenError(f"Cannot write in {parent}: {error.strerror}. Choose another --out.") from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(lock.name).rename(folder / _LOCK)
        except BlockingIOError:
            raise DistgenError(
                f"Another job is writing {resumes} in {parent}. Wait for it, or choose another --out."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        _sweep(parent, folder)
        keep = False
        try:
            yield folder
        except INTERRUPTIONS:
            keep = resumes is not None
            raise
        finally:
            exits.close()  # NFS cannot remove a folder that holds an open file.
            if not keep:
                shutil.rmtree(folder, ignore_errors=True)
                with suppress(OSError):  # stops at the first folder that holds something
                    for made in created:
                        made.rmdir()


def _sweep(parent: Path, own: Path) -> None:
    """Remove what this machine's killed jobs left. Name the rest, as a lock may not reach other machines."""
    for folder in parent.glob(f"{PARTIAL}-*"):
        with suppress(OSError):
            # Asked first: a folder that gets its lock a moment later is in use.
            has_lock = (folder / _LOCK).exists()
            if folder == own or folder.lstat().st_uid != os.getuid() or _is_held(folder):
                continue
            if folder.name.startswith(_own_prefix()) and has_lock:
                shutil.rmtree(folder)
            elif time.time() - folder.stat().st_mtime > _IDLE_SECONDS or "-of-" in folder.name:
                logging.getLogger("distgen").warning(
                    "%s holds an unfinished output. If its job is not running and is not to be run again, "
                    "delete it.",
                    folder,
                )


def _is_held(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@cache
def _own_prefix() -> str:
    # With the time of booting, because containers on different machines may share a name.
    machine = xxhash.xxh32_hexdigest(f"{platform.node()} {psutil.boot_time()}".encode())
    return f"{PARTIAL}-{machine}-"
