"""Shared by tests/ and validation/."""

import os

# The references multiply small matrices, where BLAS threads cost more than they give.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest_plugins = ["tests.services"]
