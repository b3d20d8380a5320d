"""Small kernels held as float64 matrices."""

import numpy as np

from distgen.kernels.operator import Array, Mask, Moments
from distgen.ops.monomials import count_monomials, monomials


class DenseKernel:
    """The `KernelOperator` for exact fits, of one matrix or a stack. It keeps each monomial that it is asked for."""

    def __init__(self, matrices: Array) -> None:
        self._matrices, self.n_samples = matrices, matrices.shape[-1]
        self._monomials: dict[tuple[int, ...], Array] = {
            (number,): one for number, one in enumerate(matrices.reshape(-1, *matrices.shape[-2:]))
        }
        self.n_kernels = len(self._monomials)

    def monomials(self, count: int) -> list[Array]:
        wanted, known = monomials(self.n_kernels, count), self._monomials
        for factors in wanted:
            if factors not in known:
                known[factors] = known[factors[:-1]] * known[factors[-1:]]
        return [known[factors] for factors in wanted]

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        products = [matrix @ vectors for matrix in self.monomials(polynomials.shape[1])]
        return np.tensordot(polynomials, products, axes=1)

    def moments(self, degree: int, kept: Mask | None = None) -> Moments:
        if kept is not None:
            return DenseKernel(self.to_dense(kept)).moments(degree)
        terms = self.monomials(count_monomials(self.n_kernels, degree))
        return Moments(
            np.array([matrix.diagonal() for matrix in terms[: self.n_kernels]]),
            np.array([matrix.sum() for matrix in terms]),
            np.array([[np.vdot(first, second) for second in terms] for first in terms]),
        )

    def subset(self, samples: slice) -> "DenseKernel":
        return DenseKernel(self._matrices[..., samples, samples].copy())

    def to_dense(self, kept: Mask | None = None) -> Array:
        return self._matrices if kept is None else self._matrices.compress(kept, -2).compress(kept, -1)
