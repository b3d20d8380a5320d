"""Keeping the card busy: a step is launched as one CUDA graph, while the next batch is copied."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgen.ops.card import DEVICE, INTERPRETED, upload

# How many batches the host may be ahead of the card.
_AHEAD = 2
# Threads that train at once share the stream on which graphs are recorded.
_recording = RLock()


class Replays:
    """Calls functions of tensors. For each function and shapes, the second call is recorded and later ones replay it.

    A function must return nothing, never wait for the card, and keep whatever lasts in tensors that stay in place.
    """

    def __init__(self) -> None:
        self._inputs: dict[Any, list[Tensor]] = {}
        self._graphs: dict[Any, torch.cuda.CUDAGraph] = {}

    def __call__(self, function: Callable[..., None], *tensors: Tensor) -> None:
        if INTERPRETED:
            function(*tensors)
            return
        key = function, *(tensor.shape for tensor in tensors)
        if key not in self._inputs:
            # This call loads the kernels, which cannot be done while recording.
            self._inputs[key] = [tensor.clone() for tensor in tensors]
            with _aside():
                function(*self._inputs[key])
            return
        for held, tensor in zip(self._inputs[key], tensors, strict=True):
            held.copy_(tensor)
        if key not in self._graphs:
            self._graphs[key] = self._record(function, self._inputs[key])
        self._graphs[key].replay()

    def forget(self) -> None:
        """Call this when a tensor that the functions use has moved, and at the end."""
        if self._inputs:
            with _recording:
                self._inputs, self._graphs = {}, {}
                torch.cuda.empty_cache()

    def _record(self, function: Callable[..., None], inputs: list[Tensor]) -> torch.cuda.CUDAGraph:
        # The graphs never run at once, so they share their working memory.
        pool = next((other.pool() for other in self._graphs.values()), None)
        with _aside():
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                function(*inputs)
            finally:
                graph.capture_end()
        return graph


def carried(array: np.ndarray) -> Tensor:
    """A `pinned` array on the card. The thread sleeps until it is there, and the array is then free again."""
    tensor = torch.from_numpy(array).to(DEVICE, non_blocking=True)
    if not INTERPRETED:
        (copied := torch.cuda.Event(blocking=True)).record()
        copied.synchronize()
    return tensor


def streamed(batches: Iterable[list[np.ndarray]]) -> Iterator[list[Tensor]]:
    """Each batch's `pinned` arrays on the card. They are made and copied while it works on the batch before."""
    if INTERPRETED:
        yield from (list(map(upload, arrays)) for arrays in batches)
        return
    copying, working = _stream("copying"), torch.cuda.current_stream()
    pending: deque[tuple[torch.cuda.Event, list[np.ndarray]]] = deque()
    try:
        for arrays in batches:
            with torch.cuda.stream(copying):
                tensors = [torch.from_numpy(array).to(DEVICE, non_blocking=True) for array in arrays]
            working.wait_stream(copying)
            for tensor in tensors:
                tensor.record_stream(working)
            # The arrays must outlast the copy.
            pending.append((working.record_event(), arrays))
            if len(pending) > _AHEAD:
                pending[0][0].synchronize()
                pending.popleft()
            yield tensors
    finally:
        copying.synchronize()


@cache
def _stream(purpose: str) -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextmanager
def _aside() -> Iterator[None]:
    """The default stream cannot be recorded."""
    with _recording:
        main, side = torch.cuda.current_stream(), _stream("recording")
        side.wait_stream(main)
        with torch.cuda.stream(side):
            yield
        main.wait_stream(side)
