"""What a solver may ask of a kernel."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Moments:
    """Sums over the entries of the monomials up to some degree.

    Attributes:
        diagonals: A row for each kernel.
        totals: Each monomial's sum.
        products: tr(H_r H_s) for each two. An operator that holds no entries cannot tell.
    """

    diagonals: Array
    totals: Array
    products: Array | None


class KernelOperator(Protocol):
    """Symmetric kernels of the same samples, known through products with their Hadamard monomials.

    The monomials are in the order of `distgen.ops.monomials`. Those of one kernel are K, K∘K and K∘K∘K. Where a
    method takes `kept`, it describes the block of those samples alone.
    """

    n_samples: int
    n_kernels: int

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        """For each row c of `polynomials`, (c₁·H₁ + c₂·H₂ + …) @ `vectors`, stacked.

        An operator that holds no entries multiplies by no monomial above degree 1.
        """

    def moments(self, degree: int, kept: Mask | None = None) -> Moments: ...

    def subset(self, samples: slice) -> "KernelOperator":
        """The kernels of a run of the samples."""

    def to_dense(self, kept: Mask | None = None) -> Array:
        """The kernel as one matrix, or several as a stack of them."""
