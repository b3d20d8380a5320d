"""Scratch space: what does not fit in memory, and what a killed job goes on from."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from distgen.errors import DistgenError, StorageError
from distgen.runtime.files import File


def default_scratch() -> Path:
    """A folder that only this user can read. It is not under /tmp by default, which often lives in memory."""
    folder = Path(os.environ.get("TMPDIR") or "/var/tmp") / f"distgen-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise DistgenError(f"{folder} belongs to another user. Choose a folder of your own with --scratch.")
    return folder


@dataclass(frozen=True)
class Scratch:
    """A folder of raw arrays, each of which is there whole or not at all.

    Attributes:
        root: `--scratch`, or None for each machine's own default.
        key: A hash of all that decides the arrays, so that a job with other inputs never finds them.
    """

    root: str | None
    key: str

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def folder(self) -> File:
        return File.at(self.root or default_scratch()) + f"/distgen-{self.key}"

    def sizes(self) -> dict[str, int]:
        """The bytes of each array that is there."""
        with self._opened() as folder:
            return {name: details["size"] for name, details in folder.contents().items()}

    def free_bytes(self) -> float:
        with self._opened() as folder:
            if not folder.is_local:
                return np.inf
            return shutil.disk_usage(next(path for path in Path(folder).parents if path.exists())).free

    def write(self, name: str, array: np.ndarray) -> None:
        with self._opened() as folder:
            if not folder.is_local:
                (folder + f"/{name}").write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                return
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            partial = Path(folder, f"partial-{uuid.uuid4().hex}")
            partial.write_bytes(array.data)
            partial.replace(Path(folder, name))

    def read_into(self, name: str, array: np.ndarray) -> None:
        with self._opened() as folder:
            (folder + f"/{name}").read_into([(0, array)])

    def clear(self) -> None:
        with suppress(DistgenError):
            self.folder.remove()
        if self.root is None:
            with suppress(OSError):
                default_scratch().rmdir()

    @contextmanager
    def _opened(self) -> Iterator[File]:
        try:
            yield self.folder
        except OSError as error:
            raise StorageError(
                f"Cannot use the scratch folder {self}: {error.strerror or error}. Check --scratch and its free "
                "space, and run the same command again."
            ) from None
        except DistgenError as error:
            raise StorageError(f"--scratch failed. {error}") from None
