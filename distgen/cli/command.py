"""What every command does around its own work: option groups, the runtime, and errors."""

import inspect
import shlex
import signal
import sys
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import typer

import distgen
from distgen.cli.options import Group, Resources
from distgen.errors import DistgenError

_USER_ERROR = 2


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Spread the function's option groups into options, add those of `Resources`, and run it in a `Runtime`."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: item.annotation for name, item in own.items() if _is_group(item.annotation)
    }
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, item in own.items()
        for parameter in (inspect.signature(groups[name]).parameters.values() if name in groups else [item])
    ]
    parameters += [
        item.replace(kind=item.KEYWORD_ONLY) for item in inspect.signature(Resources).parameters.values()
    ]

    def command(**values: Any) -> None:
        def gather(group: Any) -> Any:
            return group(**{field.name: values.pop(field.name) for field in fields(group)})

        resources = gather(Resources)
        gathered = {name: gather(group) for name, group in groups.items()}
        try:
            with distgen.Runtime(**vars(resources), progress=sys.stderr.isatty()):
                function(**values, **gathered)
        except BrokenPipeError:
            raise  # Typer leaves quietly when the reader of its output has gone.
        except (DistgenError, OSError, MemoryError) as error:
            typer.echo(f"Error: {str(error) or 'out of memory'}", err=True)
            raise typer.Exit(_USER_ERROR) from None

    command.__doc__ = function.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def command_line() -> str:
    return shlex.join(["distgen", *sys.argv[1:]])


def exit_cleanly_when_terminated() -> None:
    """Unwind on a scheduler's SIGTERM or a lost terminal, so that half-written outputs are removed."""
    for cause in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(cause) != signal.SIG_IGN:  # as under nohup
            signal.signal(cause, lambda number, frame: sys.exit(128 + number))


def _is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Group)
