"""Errors that a user can mend. Their messages name the file, the cause and the remedy."""

from collections.abc import Collection


class DistgenError(Exception):
    """A mistake in the inputs or options. The command line prints it alone and exits with 2."""


class ConvergenceError(DistgenError):
    """A solver stopped short of an answer."""


class TransientError(DistgenError):
    """A failure that the same command may get past, so what it had finished stays in scratch space."""


class StorageError(TransientError):
    """A file or a bucket could not be read or written."""


class ClusterError(TransientError):
    """A cluster could not be reached, or lost too many workers."""


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise DistgenError(f"{option} cannot be {value!r}. Choose one of: {', '.join(map(str, choices))}.")
