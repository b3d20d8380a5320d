"""Working memory: arrays that spill to a temporary file, and arrays that each step takes over from the last."""

import ctypes
import gc
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from dask.utils import format_bytes

from distgen.errors import DistgenError
from distgen.ops.lanes import aligned
from distgen.runtime import current_runtime
from distgen.runtime.scratch import default_scratch

_spares: ContextVar[dict[int, list[np.ndarray]] | None] = ContextVar("spares", default=None)
_LEAST_RECYCLED = 1 << 16


@contextmanager
def recycling() -> Iterator[None]:
    """Within the block `step_array` reuses memory. Fresh pages would take a fifth of a large step's time."""
    token = _spares.set({})
    try:
        yield
    finally:
        _spares.reset(token)


def step_array(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Like `aligned`, for an array of which the next step will want another."""
    spares, size = _spares.get(), math.prod(shape)
    if spares is None or size < _LEAST_RECYCLED:
        return aligned(*shape, dtype=dtype)
    free = spares.setdefault(size, [])
    block = free.pop() if free else aligned(size)
    # Every view keeps this array alive, so the block comes back only when the last of them has gone.
    lent = np.frombuffer(block.data, dtype)
    weakref.finalize(lent, free.append, block)
    return lent.reshape(shape)


def release_memory(n_inputs: int) -> None:
    """Return freed memory to the system. After tables of millions of variants, allocators sit on gigabytes."""
    if n_inputs < 2_000_000:
        return
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def scratch_folder() -> Path:
    """`--scratch` if that is on this machine, since files are mapped into memory, and else the default."""
    given = current_runtime().scratch
    folder = Path(given) if given and "://" not in str(given) else default_scratch()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class Spillable:
    """An empty array of 4-byte items. Its file has no name, so nothing stays behind however the job ends.

    Attributes:
        spilled: Whether it was larger than `room`, in bytes.
    """

    def __init__(self, *shape: int, room: float, dtype: Any = np.uint32) -> None:
        size = 4 * math.prod(shape)
        self.spilled = size > max(room, 0)
        if not self.spilled:
            self.array = aligned(*shape, dtype=dtype)
            return
        folder = scratch_folder()
        if size > (free := shutil.disk_usage(folder).free):
            raise DistgenError(
                f"The minibatches do not fit in --memory, and need {format_bytes(size)} in {folder}, which has "
                f"{format_bytes(free)} free. Raise --memory, or give --scratch a folder on a larger disk."
            )
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)
            # Reserved now, because a write to a mapped file on a full disk kills the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            self._mapped = mmap.mmap(file.fileno(), size)
        self.array = np.frombuffer(self._mapped, dtype).reshape(shape)

    def fetch(self, begins: np.ndarray, ends: np.ndarray) -> None:
        """Have the system start reading these stretches of the flat array."""
        if self.spilled:
            for begin, end in zip((4 * begins).tolist(), (4 * ends).tolist(), strict=True):
                if begin < end:
                    page = begin - begin % mmap.PAGESIZE
                    self._mapped.madvise(mmap.MADV_WILLNEED, page, end - page)

    def release(self) -> None:
        """Hand the pages that were touched back to the system, which keeps them only if it has room."""
        if self.spilled:
            self._mapped.madvise(mmap.MADV_DONTNEED)
