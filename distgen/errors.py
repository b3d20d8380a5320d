"""Errors that a user can mend. Their messages name the file, the cause and the remedy."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from numbers import Integral
from typing import Any

# A password may hold a slash, and what stands before the @ of an abfs:// URL is its container.
_USER = re.compile(r"(?<!abfs)(?<!abfss)(://)(?:[^/\s:]+:(?!\d+/)[^\s@]*@)?(?:[^/\s]*@)?")
# Off the web, a lone question mark is a glob.
_QUERY = re.compile(r"""(https?://[^?\s]*|://[^?\s]*(?=\?\S*=))\?[^\s'"]*""")


class DistgenError(Exception):
    """A mistake in the inputs or options. The command line prints it alone and exits with 2."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_credentials(message))


class MissingFileError(DistgenError):
    """An input is not there."""


class ConvergenceError(DistgenError):
    """A solver stopped short of an answer."""


class TransientError(DistgenError):
    """A failure that the same command may get past, so what it had finished stays in scratch space."""


class StorageError(TransientError):
    """A file or a bucket could not be read or written."""


class ClusterError(TransientError):
    """A cluster could not be reached, or lost too many workers."""


def without_credentials(text: str) -> str:
    """Strip the user, password and query from each URL in `text`."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


@contextmanager
def blaming(subject: str | None) -> Iterator[None]:
    """Say what an error is about, such as which of several models or traits."""
    try:
        yield
    except DistgenError as error:
        if subject is None:
            raise
        raise type(error)(f"{subject}: {error}") from None


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise DistgenError(f"{option} cannot be {value!r}. Choose one of: {', '.join(map(str, choices))}.")


def require_extra(module: str, extra: str, job: str) -> Any:
    """Import a module that one of distgen's extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise DistgenError(
            f"{job} needs {(error.name or module).partition('.')[0]}. In distgen's folder, run: "
            f"pip install '.[{extra}]'"
        ) from None


def require_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise DistgenError(
            f"--{name.replace('_', '-')} must be a whole number from {least} up, not {value!r}."
        )
