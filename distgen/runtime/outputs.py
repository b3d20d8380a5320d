"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from distgen.errors import DistgenError

Location = str | os.PathLike[str]


@contextmanager
def staged_files(prefix: Location, suffixes: Sequence[str], *, overwrite: bool) -> Iterator[str]:
    """Yield a prefix to write under. If the block succeeds, each file moves to `prefix` + its suffix."""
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

    `owns` gives glob patterns for all that such a result can hold. Overwriting refuses a folder that
    holds anything else, so that a mistyped `path` cannot cost the user a file.
    """
    target = _local(path).resolve()
    if target.is_file():
        raise DistgenError(f"{path} is a file, and a folder is to be written. Choose another --out.")
    for entry in sorted(target.glob("*")):
        if not any(entry.match(pattern) for pattern in (*owns, ".DS_Store")):
            raise DistgenError(
                f"{path} holds {entry.name}, which is not part of such a result, so the folder is never "
                "overwritten. Move that away, or choose another --out."
            )
    if any(target.glob("*")):
        _refuse_existing(Path(path), overwrite)
    with _staging(target.parent) as staging:
        fresh = staging / "new"
        fresh.mkdir()
        yield fresh
        if target.exists():
            target.rename(staging / "old")
        fresh.rename(target)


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
    parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".distgen-partial-", dir=parent))
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
