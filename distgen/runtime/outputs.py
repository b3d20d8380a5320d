"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from distgen.errors import DistgenError

Location = str | os.PathLike[str]


@contextmanager
def staged_files(prefix: Location, suffixes: Sequence[str], *, overwrite: bool) -> Iterator[str]:
    """Yield a prefix to write under. If the block succeeds, each file moves to `prefix` + its suffix."""
    if str(prefix).endswith(os.sep) or Path(prefix).name in ("", ".."):
        raise DistgenError(
            f"--out {prefix} names a folder. Add a name for the files, as in {Path(prefix) / 'result'}."
        )
    prefix = _local(prefix)
    targets = [Path(f"{prefix}{suffix}") for suffix in suffixes]
    for target in targets:
        if target.is_dir():
            raise DistgenError(f"{target} is a folder, and a file is to be written. Choose another --out.")
        _refuse_existing(target, overwrite)
    with _staging(prefix.parent) as staging:
        yield str(staging / prefix.name)
        for target in targets:
            (staging / target.name).replace(target)


@contextmanager
def staged_folder(path: Location, *, owns: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder to fill. If the block succeeds, it becomes `path`.

    `owns` gives glob patterns for all that such a result can hold. Nothing else is ever removed, and a
    folder that holds anything else is not overwritten, so that a mistyped `path` costs no file.
    """
    target = _local(path).resolve()
    if target.is_file():
        raise DistgenError(f"{path} is a file, and a folder is to be written. Choose another --out.")

    def earlier_result() -> list[Path]:
        return [entry for entry in target.glob("*") if any(entry.match(pattern) for pattern in owns)]

    if earlier_result():
        _refuse_existing(Path(path), overwrite)
        if foreign := sorted(set(target.glob("[!.]*")) - set(earlier_result())):
            raise DistgenError(
                f"{path} holds {foreign[0].name}, which is not part of such a result, so the folder is never "
                "overwritten. Move that away, or choose another --out."
            )
    # An existing folder may be a mounted volume, so it is filled from within.
    with _staging(target if target.exists() else target.parent) as staging:
        fresh, old = staging / "new", staging / "old"
        fresh.mkdir()
        yield fresh
        if not target.exists():
            fresh.rename(target)
            return
        # Another job may have finished first. Whatever else has appeared, such as a log, stays.
        old.mkdir()
        for entry in earlier_result():
            _refuse_existing(Path(path), overwrite)
            entry.rename(old / entry.name)
        for entry in list(fresh.iterdir()):
            entry.rename(target / entry.name)


def _local(path: Location) -> Path:
    if "://" in str(path):
        raise DistgenError(f"Cannot write to {path}: outputs go to local paths. Choose another --out.")
    return Path(path)


def _refuse_existing(target: Path, overwrite: bool) -> None:
    if target.exists() and not overwrite:
        raise DistgenError(
            f"{target} already exists. Pass --overwrite to replace it, or choose another --out."
        )


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    # Beside the target, because a rename is atomic only within one file system.
    created = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    try:
        parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".distgen-partial-", dir=parent))
    except OSError as error:
        raise DistgenError(f"Cannot write in {parent}: {error.strerror}. Choose another --out.") from None
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):  # stops at the first folder that holds something
            for folder in created:
                folder.rmdir()
