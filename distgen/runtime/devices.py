"""Whether there is a GPU, and what to say when it is absent or full."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

from distgen.errors import DistgenError

DEVICES = ("auto", "cpu", "cuda")

# Ampere, the oldest that Triton supports.
_OLDEST_CARD = (8, 0)


@cache
def why_no_card() -> str | None:
    """None where there is a card that distgen can use."""
    try:
        # Asked first, because PyTorch takes seconds to load.
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    import torch

    if torch.version.cuda is None or find_spec("triton") is None:
        return "this PyTorch was installed without CUDA or Triton"
    if not torch.cuda.is_available():
        return "CUDA finds no card"
    if torch.cuda.get_device_capability() < _OLDEST_CARD:
        return f"the {torch.cuda.get_device_name()} is older than Ampere"
    return None


def has_card() -> bool:
    return why_no_card() is None


def is_interpreted() -> bool:
    """Whether Triton's interpreter stands in for a card, as it does in the tests."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def require_card() -> None:
    if not is_interpreted() and (cause := why_no_card()):
        raise DistgenError(f"--device cuda needs an NVIDIA GPU, and {cause}. Use --device cpu.")


def free_card_bytes() -> int:
    from distgen.ops.card import free_bytes

    with explaining_a_full_card():
        return free_bytes()


def card_is_full(cause: str) -> DistgenError:
    return DistgenError(
        f"The GPU has too little memory: {cause}. Stop other programs on it, use a larger one, or use "
        "--device cpu."
    )


@contextmanager
def explaining_a_full_card() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # PyTorch's allocator, the driver and cuBLAS each raise a class of their own.
        text = str(error)
        if ("CUDA" in text and "out of memory" in text) or "CUBLAS_STATUS_ALLOC_FAILED" in text:
            raise card_is_full(". ".join(text.partition("\n")[0].split(". ")[:2]).rstrip(".")) from None
        raise
