"""Threads for the kernels of one training step, which take less time than a Dask graph takes to start."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import torch

from distgen.runtime import current_runtime


def parts_for(microseconds: float) -> int:
    """Into how many parts to cut work that takes about this long on one core."""
    # Waking a thread takes some tens of microseconds.
    return max(1, min(current_runtime().threads, int(microseconds / 120)))


def at_once(function: Callable[[int], object], n_parts: int) -> None:
    """Call `function` on 0 to `n_parts` − 1, each on a thread of its own."""
    if n_parts == 1:
        function(0)
        return
    pool = _pool(os.getpid(), current_runtime().threads)
    others = [pool.submit(function, part) for part in range(1, n_parts)]
    try:
        function(0)
    finally:
        wait(others)
    for other in others:
        other.result()


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    """Hold PyTorch to `threads`. Its idle threads spin, and would take the cores from our kernels."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    # One per process, because a forked child does not inherit the threads.
    return ThreadPoolExecutor(max(1, threads - 1), thread_name_prefix="distgen-step")
