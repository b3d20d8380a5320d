"""The resources that a job may use."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, lru_cache, partial
from sys import modules
from typing import Any, Self, TypeVar

import dask.local
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from threadpoolctl import ThreadpoolController

from distgen.errors import DistgenError, TransientError, require_choice
from distgen.runtime.clusters import connect
from distgen.runtime.clusters.base import Cluster
from distgen.runtime.devices import DEVICES, explaining_a_full_card, has_card, require_card
from distgen.runtime.limits import default_memory, free_memory, parse_memory, used_memory
from distgen.runtime.progress import Advance, progress_bar
from distgen.runtime.scratch import Scratch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_TASKS = 256
# About twice what it takes to start CUDA and load the compiled kernels.
_WORTH_A_CARD_SECONDS = 10

_active: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)
_inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)
_job_scratch: ContextVar[set[Scratch] | None] = ContextVar("job_scratch", default=None)


class Runtime:
    """Where everything inside its `with` block runs.

    Args:
        threads: How many to compute on, here and on each worker. By default, every core.
        memory: The budget of this process and of each worker, such as "8GB". By default nine tenths of the
            machine's memory, or of the container's limit.
        scratch: A folder or URL for what does not fit in memory, and from which a killed job goes on. By
            default a folder under $TMPDIR or /var/tmp.
        device: "cuda" computes on an NVIDIA GPU, and "cpu" does not. "auto" takes one, if there is one, for kernel
            work that is large enough to gain. On a cluster each GPU is then one worker. By default $DISTGEN_DEVICE,
            or "auto".
        cluster: "ray" joins the running Ray cluster, or starts one on this machine. Also "ray://HOST:PORT",
            or "tcp://HOST:PORT" for a Dask scheduler.
        workers: How many of the cluster's to use. By default one for each Ray node, or every Dask worker.
        progress: Whether to draw progress bars on standard error.
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        memory: str | int | None = None,
        scratch: str | os.PathLike[str] | None = None,
        device: str | None = None,
        cluster: str | None = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> None:
        for option, count in (("--threads", threads), ("--workers", workers)):
            if count is not None and count < 1:
                raise DistgenError(f"{option} must be at least 1, not {count}.")
        if workers is not None and cluster is None:
            raise DistgenError("--workers counts a cluster's workers. Add --cluster, or use --threads.")
        device = device or os.environ.get("DISTGEN_DEVICE") or "auto"
        require_choice("--device", device, DEVICES)
        if device == "cuda" and cluster is None:
            require_card()
        self.device = device
        budget = None if memory is None else parse_memory(memory)
        self.threads, self.memory = threads or CPU_COUNT, default_memory() if budget is None else budget
        # Absolute, since workers have folders of their own.
        self.scratch = (
            (str(scratch) if "://" in str(scratch) else os.path.realpath(scratch)) if scratch else None
        )
        self.progress = progress
        #: The connection, while the block is open.
        self.cluster: Cluster | None = None
        #: Whether this is the runtime of a cluster's worker.
        self.is_worker = False
        self._connect = cluster and partial(
            connect, cluster, workers=workers, threads=threads, memory=budget, device=device
        )
        self._timers: list[dict[str, float]] = []
        self._exits: list[ExitStack] = []

    def __enter__(self) -> Self:
        exits = ExitStack()
        if self._connect and self.cluster is None:
            self.cluster = self._connect()
            exits.callback(setattr, self, "cluster", None)
            exits.callback(self.cluster.close)
        exits.callback(_active.reset, _active.set(self))
        self._exits.append(exits)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.pop().close()

    @property
    def n_workers(self) -> int:
        """How many processes hold tiles. Without a cluster, this one does."""
        return len(self.cluster.workers) if self.cluster else 1

    @property
    def total_threads(self) -> int:
        """How many tasks of `distribute` run at once."""
        return sum(worker.threads for worker in self.cluster.workers) if self.cluster else self.threads

    @property
    def tasks_per_pass(self) -> int:
        """Into how many tasks to cut a pass over the genotypes: enough to balance, and few enough to send."""
        return min(4 * self.total_threads, _MOST_TASKS)

    def device_for(self, cpu_seconds: float) -> str:
        """Where to do work that would take one thread this long: on "cpu" or "cuda"."""
        if self.device != "auto":
            return self.device
        if cpu_seconds / self.total_threads < _WORTH_A_CARD_SECONDS:
            return "cpu"
        return "cuda" if (self.cluster.workers[0].has_card if self.cluster else has_card()) else "cpu"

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

    def distribute(
        self, function: Callable[[Item], Result], items: Iterable[Item], advance: Advance = lambda steps: None
    ) -> list[Result]:
        """Like `map`, but on the cluster if there is one, with `advance(1)` for each finished item.

        A task may then run twice, or on another machine: it must carry URLs and indices rather than data,
        and must not change anything in this process.
        """
        if self.cluster and not _inside_task.get():
            calls = [self.on_worker(partial(function, item), None) for item in items]
            return self.cluster.compute(calls, partial(advance, 1))

        def task(item: Item) -> Result:
            result = function(item)
            advance(1)
            return result

        return self.map(task, items)

    def on_worker(self, call: Callable[[], Result], number: int | None) -> Callable[[], Result]:
        """`call`, to be run with the resources of the worker `number`, or else with one thread's share."""
        assert self.cluster is not None
        worker = self.cluster.workers[number or 0]
        threads = worker.threads if number is not None else 1
        device = self.device if number is not None and worker.has_card else "cpu"
        return partial(_run_on_worker, call, threads, worker.memory, self.scratch, device)

    @contextmanager
    def job(self) -> Iterator[None]:
        """Keep scratch folders until the outermost job ends. They outlast one that is cut off from outside."""
        if _job_scratch.get() is not None:
            yield
            return
        folders: set[Scratch] = set()
        token = _job_scratch.set(folders)
        try:
            yield
        except (TransientError, SystemExit):
            folders.clear()
            raise
        finally:
            _job_scratch.reset(token)
            for folder in folders:
                folder.clear()

    def scratch_folder(self, key: str) -> Scratch:
        """The scratch folder of the work that `key` names. The open `job` removes it."""
        folder, folders = Scratch(self.scratch, key), _job_scratch.get()
        if folders is not None:
            folders.add(folder)
        return folder

    def spare_memory(self) -> int:
        """How much of the budget this process has not used, if the machine has as much free."""
        return min(self.memory - used_memory(), free_memory())

    @contextmanager
    def blas_threads(self, threads: int | None = None) -> Iterator[None]:
        """Hold BLAS and LAPACK to `threads`, by default this runtime's."""
        with _thread_pools("scipy.linalg" in modules).limit(limits=threads or self.threads, user_api="blas"):
            yield

    @contextmanager
    def stage(self, name: str, total: float | None = None) -> Iterator[Advance]:
        """Time a step of the job and show its progress. Yields a function that advances the bar."""
        start = time.perf_counter()
        with progress_bar(name, total, visible=self.progress) as advance, explaining_a_full_card():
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
def _thread_pools(with_scipy: bool) -> ThreadpoolController:
    # A controller sees only the libraries loaded before it, and SciPy brings a BLAS of its own.
    return ThreadpoolController()


def _run_task(function: Callable[[Item], Result], item: Item) -> Result:
    _inside_task.set(True)
    return function(item)


@lru_cache(maxsize=8)
def _worker_runtime(threads: int, memory: int, scratch: str | None, device: str) -> Runtime:
    runtime = Runtime(threads=threads, memory=memory, scratch=scratch, device=device)
    runtime.is_worker = True
    return runtime


def _run_on_worker(
    call: Callable[[], Result], threads: int, memory: int, scratch: str | None, device: str
) -> Result:
    def run() -> Result:
        _active.set(runtime := _worker_runtime(threads, memory, scratch, device))
        _inside_task.set(threads == 1)
        with runtime.blas_threads(1), explaining_a_full_card():
            return call()

    return copy_context().run(run)
