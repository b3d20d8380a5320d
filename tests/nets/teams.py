"""A team whose workers are threads, in the place of Ray Train and PyTorch's process group."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from types import SimpleNamespace
from unittest.mock import patch

import torch

from distgen import Runtime
from distgen.nets import on_workers
from distgen.nets.estimator import NetworkEstimator
from distgen.nets.team import Team
from distgen.runtime.clusters.base import Worker


class ThreadTeam(Team):
    """A worker that is left waiting fails, where a real one would hang."""

    def __init__(self, rank, size, n_samples, barrier, posted):
        super().__init__(rank, size, n_samples)
        self._barrier, self._posted = barrier, posted

    def _gather(self, value):
        self._posted[self.rank] = value
        self._barrier.wait()
        values = list(self._posted)
        self._barrier.wait()
        return values

    def _sum(self, tensor):
        tensor.copy_(torch.stack(self._gather(tensor.clone())).sum(0))


def together(size, n_samples, function):
    """What `function(team)` gives on each worker."""
    barrier, posted = threading.Barrier(size, timeout=120), [None] * size

    def work(rank):
        try:
            return function(ThreadTeam(rank, size, n_samples, barrier, posted))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(copy_context().run, work, rank) for rank in range(size)]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    return [future.result() for future in futures]


@contextmanager
def mock_cluster(size, name="Ray", address="ray", **options):
    """A runtime in which networks train on `size` threads. Each gets the job as a real worker does."""
    build, lock = NetworkEstimator._build_seeded, threading.Lock()

    def build_in_turn(self, start):
        with lock:  # Threads share PyTorch's generator.
            return build(self, start)

    def run_on_threads(pickled):
        n_samples = len(pickle.loads(pickled).training)
        with Runtime(threads=1):
            return together(size, n_samples, lambda team: on_workers._work_in(team, pickle.loads(pickled)))[0]

    with (
        Runtime(threads=1, **options) as runtime,
        patch.object(on_workers, "_run_on_ray", run_on_threads),
        patch.object(NetworkEstimator, "_build_seeded", build_in_turn),
    ):
        runtime.cluster = SimpleNamespace(
            name=name,
            address=address,
            workers=[Worker(1, 4 << 30)] * size,
            compute=lambda calls, done: [call() for call in calls],
        )
        yield
