"""Any of a held kernel's samples, in any order, so that folds and traits need no kernel of their own."""

import numpy as np

from distgen.kernels.dense import DenseKernel
from distgen.kernels.operator import Array, Indices, KernelOperator, Mask, Moments
from distgen.ops.monomials import MAX_DEGREE
from distgen.runtime import current_runtime

# A product with any samples costs as much as one with all, so a block of under this share is copied out.
_COPIED_SHARE = 0.25


def select(kernel: KernelOperator, rows: Indices, *, has_entries: bool) -> KernelOperator:
    """The operator of these distinct samples."""
    is_all = np.array_equal(rows, np.arange(kernel.n_samples))
    return kernel if is_all else Selected(kernel, rows, has_entries)


class Selected:
    """The `KernelOperator` that gives the other samples a weight of zero."""

    def __init__(self, kernel: KernelOperator, rows: Indices, has_entries: bool) -> None:
        self._kernel, self._rows, self._has_entries = kernel, rows, has_entries
        self.n_samples, self.n_kernels = len(rows), kernel.n_kernels

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        spread = np.zeros(
            (self._kernel.n_samples, vectors.shape[1]), np.float32 if self._has_entries else float
        )
        spread[self._rows] = vectors
        return self._kernel.multiply(polynomials, spread).take(self._rows, axis=1)

    def moments(self, degree: int, kept: Mask | None = None) -> Moments:
        mask, places = self._among_all(kept)
        found = self._kernel.moments(degree, mask)
        return Moments(found.diagonals[:, places], found.totals, found.products)

    def subset(self, samples: slice) -> KernelOperator:
        part = Selected(self._kernel, self._rows[samples], self._has_entries)
        # What all the parts of this size would take.
        size = 8 * MAX_DEGREE * self.n_kernels * part.n_samples * self.n_samples
        is_small = part.n_samples < _COPIED_SHARE * self._kernel.n_samples
        if self._has_entries and is_small and size < current_runtime().spare_memory():
            return DenseKernel(part.to_dense())
        return part

    def to_dense(self, kept: Mask | None = None) -> Array:
        mask, places = self._among_all(kept)
        return self._kernel.to_dense(mask).take(places, axis=-2).take(places, axis=-1)

    def _among_all(self, kept: Mask | None) -> tuple[Mask, Indices]:
        """Which of all samples these are, and the place of each among those."""
        rows = self._rows if kept is None else self._rows[kept]
        mask = np.zeros(self._kernel.n_samples, bool)
        mask[rows] = True
        return mask, np.cumsum(mask)[rows] - 1
