"""Arithmetic on an NVIDIA card, in PyTorch and Triton. Importing it loads PyTorch.

With TRITON_INTERPRET=1 the same code runs on the processor, slowly, which is how it is tested without a card.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")

_INTERPRETED_BYTES = 8 << 30
# PyTorch keeps the memory that it has pinned, so larger arrays are copied directly.
_MOST_STAGED_BYTES = 64 << 20


def free_bytes() -> int:
    """The card's memory that this process can still take."""
    if INTERPRETED:
        return _INTERPRETED_BYTES
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def upload(array: np.ndarray) -> Tensor:
    """The array on the card. Unless it is large, this does not wait for work that is queued there."""
    tensor = torch.from_numpy(np.require(array, requirements=("C", "W")))
    if INTERPRETED or tensor.nbytes > _MOST_STAGED_BYTES:
        return tensor.to(DEVICE, copy=True)
    return tensor.pin_memory().to(DEVICE, non_blocking=True)


def pinned(shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    """An empty array in host memory that the card reads and writes directly."""
    return torch.empty(shape, dtype=dtype, pin_memory=not INTERPRETED).numpy()


@contextmanager
def true_float32() -> Iterator[None]:
    """A program may have told PyTorch to multiply float32 with ten bits of precision, for its own networks."""
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before
