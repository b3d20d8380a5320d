"""Triton kernels that are compiled once, whatever the sizes of the job."""

from collections.abc import Callable
from typing import Any

import triton


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, which would otherwise compile again when an `int` parameter is 1 or a multiple of 16."""
    sizes = [name for name, kind in function.__annotations__.items() if kind is int]
    return triton.jit(function, do_not_specialize=sizes)
