"""What a solver may ask of a kernel."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]

MAX_DEGREE = 3


class KernelOperator(Protocol):
    """A symmetric kernel K, known through products with its Hadamard powers."""

    n_samples: int

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        """For each row c of `polynomials`, (c₁·K + c₂·K∘K + …) @ `vectors`, stacked."""

    def diagonal(self) -> Array:
        """The diagonal of K."""

    def power_sums(self) -> Array:
        """The sums of K's entries raised to the powers 1 to 2 · `MAX_DEGREE`.

        An operator that holds no entries gives the first alone, and multiplies by no higher power.
        """

    def subset(self, samples: slice) -> "KernelOperator":
        """The kernel of a run of the samples."""

    def to_dense(self) -> Array:
        """K as one matrix."""
