"""Solves with V = θ₁ZZ'/m + θ₂I as ridge regressions on the variants.

With many people, it is linkage disequilibrium that makes V ill-conditioned. Among samples nothing cheap
undoes it, but among variants it is banded, and conjugate gradients take half the passes.
"""

import numpy as np

from distgen.kernels.linear import LinearKernel
from distgen.kernels.linkage import Linkage
from distgen.kernels.operator import Array
from distgen.knn.conjugate import Projection, column_dots, column_ratios

# The residual is only estimated here. The caller checks it, and goes on among samples if need be.
_MARGIN, _MOST_STEPS = 0.7, 40


class Ridge:
    """V⁻¹y = (y − Zβ)/θ₂, where (Z'Z + λI)β = Z'y and λ = mθ₂/θ₁."""

    def __init__(self, kernel: LinearKernel, theta: Array) -> None:
        self._kernel, self._residual = kernel, theta[1]
        self._penalty = kernel.genotypes.n_variants * theta[1] / theta[0]
        linkage = Linkage.of(kernel.genotypes)
        self._linkage, self._inverse = linkage.banded(), linkage.inverse(self._penalty)

    def solve(self, targets: Array, project: Projection, allowed: float) -> Array:
        """V⁻¹ @ `targets` within the space that `project` keeps, with a residual of about the length `allowed`."""
        return self._descend(targets, targets, project, allowed)

    def leave_out(self, solved: Array, project: Projection, allowed: float) -> Array:
        """Columns that were solved for everybody, solved again within the smaller spaces of `project`."""
        kept = project(solved)
        return self._descend(self._residual * kept, self._residual * (kept - solved), project, allowed)

    def _descend(self, left: Array, pull: Array, project: Projection, allowed: float) -> Array:
        """Conjugate gradients from the β at which y − Zβ is `left`, and the equations lack Z' @ `pull`."""
        # In units of what is allowed, so that no trait is too large or small for float32.
        left, residual = left / allowed, self._kernel.to_variants(pull / allowed)
        direction, last_alignment = np.zeros_like(residual), np.zeros(left.shape[1])
        for _ in range(_MOST_STEPS):
            # Among samples the residual is Zr/λ.
            lengths = np.sqrt(np.abs(column_dots(residual, self._linkage @ residual))) / self._penalty
            if lengths.max() <= _MARGIN:
                break
            guess = self._inverse @ residual
            alignment = column_dots(residual, guess)
            direction = guess + column_ratios(alignment, last_alignment) * direction
            scores = project(self._kernel.to_samples(direction))
            product = self._kernel.to_variants(scores) + self._penalty * direction
            length = column_ratios(alignment, column_dots(direction, product))
            left -= length * scores
            residual -= length * product
            last_alignment = alignment
        return left * (allowed / self._residual)
