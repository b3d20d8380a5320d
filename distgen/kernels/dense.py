"""A small kernel held as one float64 matrix."""

import numpy as np

from distgen.kernels.operator import MAX_DEGREE, Array


class DenseKernel:
    """The `KernelOperator` for exact fits. It keeps each Hadamard power that it is asked for."""

    def __init__(self, matrix: Array) -> None:
        self._powers = [matrix]
        self.n_samples = len(matrix)

    def power(self, degree: int) -> Array:
        while len(self._powers) < degree:
            self._powers.append(self._powers[-1] * self._powers[0])
        return self._powers[degree - 1]

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        products = [self.power(index + 1) @ vectors for index in range(polynomials.shape[1])]
        return np.tensordot(polynomials, products, axes=1)

    def diagonal(self) -> Array:
        return self._powers[0].diagonal().copy()

    def power_sums(self) -> Array:
        sums = np.zeros(2 * MAX_DEGREE)
        for rows in np.array_split(self._powers[0], self.n_samples // 16 + 1):
            powers = np.ones_like(rows)
            for index in range(len(sums)):
                powers *= rows
                sums[index] += powers.sum()
        return sums

    def subset(self, samples: slice) -> "DenseKernel":
        return DenseKernel(self._powers[0][samples, samples].copy())

    def to_dense(self) -> Array:
        return self._powers[0]
