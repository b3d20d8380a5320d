"""Flattens the largest eigenvalues of V, which come from ancestry and large families."""

import numpy as np

from distgen.kernels.operator import Array
from distgen.knn.solver import FixedEffects
from distgen.knn.terms import Terms

_RANK = 128
_POWER_STEPS = 2


class Preconditioner:
    """Approximate leading eigenvectors of the kernels' sum, found once by subspace iteration, for any components."""

    def __init__(self, terms: Terms, fixed: FixedEffects, random: np.random.Generator) -> None:
        rank = max(1, min(_RANK, (terms.n_samples - fixed.basis.shape[1]) // 4))
        basis = fixed.remove(random.standard_normal((terms.n_samples, rank)))
        alike = 1 / terms.mean_diagonals[None, : terms.kernel.n_kernels]
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(fixed.remove(terms.kernel.multiply(alike, basis)[0]))[0]
        self._basis = basis
        self._terms_within = basis.T @ terms.each(basis)
        self._theta: Array | None = None

    def apply(self, theta: Array, vectors: Array) -> Array:
        """Scale each leading direction down to the weakest of them, and leave the rest alone."""
        if theta is not self._theta:
            values, rotation = np.linalg.eigh(np.tensordot(theta, self._terms_within, axes=1))
            # An indefinite V is for the solver to report. Here it only must not flip a sign.
            values = np.maximum(np.abs(values), 1e-6 * np.abs(values).max())
            self._shrinkage = (rotation * (values.min() / values - 1)) @ rotation.T
            self._theta = theta
        return vectors + self._basis @ (self._shrinkage @ (self._basis.T @ vectors))
