"""Objects that stay where they were built: in this process, or one on each worker of a cluster."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any, Generic, Self, TypeVar

from distgen.errors import DistgenError
from distgen.runtime.clusters.base import RETRIES, lost_workers
from distgen.runtime.context import current_runtime

Resident = TypeVar("Resident")
Result = TypeVar("Result")

# In each process: what has been built there, by name.
_built: dict[str, Any] = {}


class _State(Enum):
    LOST = "lost"


class Residents(Generic[Resident]):
    """Builds an object on each worker, and calls them together. Only arguments and results travel.

    One that is lost with its worker is built again on the replacement, so a builder must give the same
    object each time. An object's `close` method is called at the end.

    Args:
        builders: One for each of `Runtime.n_workers`, or fewer.
    """

    def __init__(self, builders: Sequence[Callable[[], Resident]]) -> None:
        self._runtime, self._builders = current_runtime(), builders
        self._names = [uuid.uuid4().hex for _ in builders]
        self._hosts = self._runtime.cluster.hosts() if self._runtime.cluster else None
        try:
            self._build(range(len(builders)))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._names)

    def call(
        self, function: Callable[[Resident], Result], which: Sequence[int] | None = None
    ) -> list[Result]:
        """`function(object)` for each of the objects, or for those numbered in `which`, in order."""
        numbers = list(range(len(self)) if which is None else which)
        results: dict[int, Any] = {}
        lost = numbers
        for _ in range(RETRIES + 1):
            results |= self._run({number: partial(_use, self._names[number], function) for number in lost})
            lost = [number for number in lost if results[number] is _State.LOST]
            if not lost:
                return [results[number] for number in numbers]
            self._build(lost)
        raise lost_workers("a worker keeps restarting")

    def close(self) -> None:
        # A cluster that has failed must not hide the error that is on its way.
        with suppress(DistgenError):
            self._run({number: partial(_drop, name) for number, name in enumerate(self._names)})
        if self._hosts:
            self._hosts.close()
        self._names, self._hosts = [], None

    def _build(self, numbers: Sequence[int]) -> None:
        self._run(
            {number: partial(_build, self._names[number], self._builders[number]) for number in numbers}
        )

    def _run(self, calls: dict[int, Callable[[], Any]]) -> dict[int, Any]:
        if self._hosts is None:
            return {number: call() for number, call in calls.items()}
        return self._hosts.call(
            {number: self._runtime.on_worker(call, number) for number, call in calls.items()}
        )


def _build(name: str, builder: Callable[[], Any]) -> None:
    _built[name] = builder()


def _use(name: str, function: Callable[[Any], Any]) -> Any:
    return function(_built[name]) if name in _built else _State.LOST


def _drop(name: str) -> None:
    if name in _built:
        _built.pop(name).close()
