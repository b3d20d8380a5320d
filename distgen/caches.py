"""Somewhere to keep compiled code and font lists when the home folder cannot be written, as in a container."""

import os
import stat
from pathlib import Path


def redirect_unwritable_caches() -> None:
    """Point Numba, Matplotlib and Triton at a private temporary folder, where their own cannot be written.

    Without one, Numba and Triton fail, and Matplotlib warns and lists the fonts again on every run.
    """
    # Numba turns to the first if the installation is read-only.
    usual = {
        "XDG_CACHE_HOME": "~/.cache",
        "MPLCONFIGDIR": os.environ.get("XDG_CONFIG_HOME") or "~/.config",
        "TRITON_CACHE_DIR": os.environ.get("TRITON_HOME") or "~/.triton",
    }
    lacking = [name for name, folder in usual.items() if not _can_write(os.environ.get(name) or folder)]
    if lacking and (private := _private_folder()):
        os.environ.update({name: str(private / name.partition("_")[0].lower()) for name in lacking})


def _can_write(folder: str) -> bool:
    # Without a home the tilde stays, where Path.expanduser would raise.
    path = Path(os.path.expanduser(folder))  # noqa: PTH111
    nearest = next(
        (each for each in (path.absolute(), *path.absolute().parents) if os.access(each, os.F_OK)), path
    )
    return not str(path).startswith("~") and os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()


def _private_folder() -> Path | None:
    import tempfile

    try:
        folder = Path(tempfile.gettempdir(), f"distgen-cache-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        # What a cache holds is run, so nobody else may be able to write there.
        is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022
        return folder if is_ours else Path(tempfile.mkdtemp(prefix=f"{folder.name}-"))
    except OSError:
        return None
