"""The resources that a job may use."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, partial
from typing import Any, Self, TypeVar

import dask.local
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from threadpoolctl import ThreadpoolController

from distgen.errors import DistgenError
from distgen.runtime.progress import Advance, progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

_active: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)
_inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)


class Runtime:
    """Threads, memory and progress bars for everything inside its `with` block.

    Args:
        threads: How many to compute on. By default, every core that the process may use.
        memory: The budget, such as "8GB". By default, the machine's memory.
        progress: Whether to draw progress bars on standard error.
    """

    def __init__(
        self, *, threads: int | None = None, memory: str | int | None = None, progress: bool = False
    ) -> None:
        if threads is not None and threads < 1:
            raise DistgenError(f"--threads must be at least 1, not {threads}.")
        self.threads = threads or CPU_COUNT
        self.memory = psutil.virtual_memory().total if memory is None else _parse_memory(memory)
        self.progress = progress
        self._timers: list[dict[str, float]] = []
        self._exits: list[ExitStack] = []

    def __enter__(self) -> Self:
        exits = ExitStack()
        exits.callback(_active.reset, _active.set(self))
        self._exits.append(exits)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.pop().close()

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads, thread_name_prefix="distgen")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Call `function` on each item as a Dask task, and return the results in order.

        Each task gets one thread: BLAS is held to one meanwhile, and a nested `map` runs in place.
        """
        if _inside_task.get():
            return [function(item) for item in items]
        tasks = [partial(copy_context().run, _run_task, function, item) for item in items]
        graph = {("task", index): (task,) for index, task in enumerate(tasks)}
        futures: list[Future] = []

        def submit(*call: Any) -> Future:
            futures.append(self._pool.submit(*call))
            return futures[-1]

        with self.blas_threads(1):
            try:
                return list(dask.local.get_async(submit, self.threads, graph, list(graph)))
            finally:
                wait(futures)  # after a failure, no task may still write where the caller cleans up

    @contextmanager
    def blas_threads(self, threads: int | None = None) -> Iterator[None]:
        """Hold BLAS and LAPACK to `threads`, by default this runtime's."""
        with _thread_pools().limit(limits=threads or self.threads, user_api="blas"):
            yield

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        """Time a step of the job and show its progress. Yields a function that advances the bar."""
        start = time.perf_counter()
        with progress_bar(name, total, visible=self.progress) as advance:
            yield advance
        for seconds in self._timers:
            seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start

    @contextmanager
    def timing(self) -> Iterator[dict[str, float]]:
        """Collect the seconds of every stage that ends inside the block."""
        self._timers.append({})
        try:
            yield self._timers[-1]
        finally:
            self._timers.pop()

    def require_memory(self, size: float, job: str, remedy: str) -> None:
        """Refuse a job that needs `size` bytes, if the budget is smaller."""
        if size > self.memory:
            raise DistgenError(
                f"{job} needs {format_bytes(int(size))} of memory, and the budget is "
                f"{format_bytes(self.memory)}. {remedy}"
            )


def current_runtime() -> Runtime:
    """The innermost open `Runtime`, or one with the defaults."""
    return _active.get() or _default_runtime(os.getpid())


@cache
def _default_runtime(process: int) -> Runtime:
    # One per process, because a forked child does not inherit the pool's threads.
    return Runtime()


@cache
def _thread_pools() -> ThreadpoolController:
    # The controller sees only libraries that are loaded, and NumPy and SciPy each bring a BLAS.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


def _run_task(function: Callable[[Item], Result], item: Item) -> Result:
    _inside_task.set(True)
    return function(item)


def _parse_memory(memory: str | int) -> int:
    try:
        return parse_bytes(memory)
    except ValueError:
        raise DistgenError(f"--memory cannot be {memory!r}. Give a size such as 8GB.") from None
