"""Shared by tests/ and validation/."""

import os

import pytest

# The references multiply small matrices, where BLAS threads cost more than they give.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from distgen.runtime import Runtime
from distgen.runtime.devices import has_card

# Where there is no card, Triton's interpreter runs its kernels. `make test-gpu` forbids that.
if not has_card():
    os.environ.setdefault("TRITON_INTERPRET", "1")

pytest_plugins = ["tests.services"]


@pytest.fixture
def on_cpu(monkeypatch):
    """For a test of the processor's own path, which `make test-gpu` must leave there."""
    monkeypatch.setenv("DISTGEN_DEVICE", "cpu")
    with Runtime():
        yield


@pytest.fixture
def on_card(monkeypatch):
    """The card, or else the interpreter, for this process and its children."""
    monkeypatch.setenv("DISTGEN_DEVICE", "cuda")
    with Runtime():
        yield
