"""The null model of a test of sets: the covariates, and the polygenic effect of the other chromosomes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from distgen.errors import ConvergenceError
from distgen.kernels.linear import LinearKernel, hold_linear
from distgen.kernels.operator import Array, Indices
from distgen.kernels.standardized import Standardized
from distgen.knn.conjugate import column_dots
from distgen.knn.solver import FixedEffects
from distgen.runtime import current_runtime

# Beyond this many, as with the scaffolds of a draft genome, chromosomes are left out in groups.
_MOST_GROUPS = 40
_COLUMNS, _TOLERANCE, _MOST_STEPS = 64, 1e-3, 2000
# Without some noise, the covariance of people who outnumber the variants is singular.
_LEAST_RESIDUAL = 0.01


@dataclass(frozen=True)
class Background:
    """What is left of the trait under the null model.

    Attributes:
        fixed: The design, which Π removes.
        residuals: A row r for each group of chromosomes, scaled so that its variants' scores Z'r have the
            covariance Z'ΠZ.
        groups: Each variant's row.
    """

    fixed: FixedEffects
    residuals: NDArray[np.float32]
    groups: Indices

    @property
    def freedom(self) -> int:
        return len(self.fixed.basis) - self.fixed.basis.shape[1]

    @classmethod
    def of_unrelated(cls, design: Array, trait: Array, n_variants: int) -> Self:
        """With the covariates alone."""
        fixed = FixedEffects(design)
        residual = fixed.remove(trait)
        residual *= np.sqrt(len(trait) - fixed.basis.shape[1]) / np.linalg.norm(residual)
        return cls(fixed, residual[None].astype(np.float32), np.zeros(n_variants, np.int64))

    @classmethod
    def of_polygenic(
        cls, design: Array, trait: Array, genotypes: Standardized, heritability: float, seed: int
    ) -> Self:
        """With V = h²K + (1 − h²)I, where K is that of all chromosomes but the one that is tested.

        Z'PZ would take a solve for every variant. It is taken as a multiple of Z'ΠZ, which is measured on random
        combinations of each chromosome's variants.
        """
        groups = pd.factorize(genotypes.genotypes.variants["chromosome"])[0] % _MOST_GROUPS
        fixed, random, runtime = FixedEffects(design), np.random.default_rng(seed), current_runtime()
        n_groups, width = groups.max() + 1, 1 + int(np.clip(40_000 // len(trait), 1, 15))
        share, freedom = min(heritability, 1 - _LEAST_RESIDUAL), len(trait) - fixed.basis.shape[1]
        residuals = np.empty((n_groups, len(trait)), np.float32)
        reserved = 8 * _COLUMNS * (10 * len(trait) + 3 * len(groups))
        runtime.require_memory(reserved, "Leaving out each chromosome", "Raise --memory.")
        with (
            hold_linear(genotypes, reserved=reserved) as kernel,
            runtime.stage("leaving out chromosomes", n_groups) as advance,
            runtime.blas_threads(1),
        ):
            for some in np.array_split(np.arange(n_groups), -(-n_groups // (_COLUMNS // width))):
                own = groups[:, None] == np.repeat(some, width)
                targets = kernel.to_samples(own * random.choice([-1.0, 1.0], own.shape))
                targets[:, ::width] = trait[:, None]
                targets = fixed.remove(targets)
                lengths = np.maximum(np.linalg.norm(targets, axis=0), 1e-150)
                solved = _solve(kernel, fixed, ~own, share, targets / lengths) * lengths
                forms = column_dots(targets, solved).reshape(-1, width)
                ratios = forms[:, 1:].sum(axis=1) / (lengths**2).reshape(-1, width)[:, 1:].sum(axis=1)
                scales = np.sqrt(ratios * forms[:, 0] / freedom)
                residuals[some] = (solved[:, ::width] / np.where(scales > 0, scales, 1)).T
                advance(len(some))
        return cls(fixed, residuals, groups)


def _solve(
    kernel: LinearKernel, fixed: FixedEffects, used: NDArray[np.bool_], share: float, targets: Array
) -> Array:
    """P @ `targets`, where each column has the kernel of the variants that `used` marks for it."""
    weights = share / used.sum(axis=0)

    def multiply(flat: Array) -> Array:
        vectors = flat.reshape(targets.shape)
        genetic = kernel.to_samples(kernel.to_variants(vectors) * used) * weights
        return (fixed.remove(genetic) + (1 - share) * vectors).ravel()

    operator = LinearOperator((targets.size, targets.size), multiply, dtype=float)
    solved, failed = cg(operator, targets.ravel(), rtol=_TOLERANCE, maxiter=_MOST_STEPS)
    if failed:
        raise ConvergenceError(
            f"The polygenic model was not solved in {_MOST_STEPS} steps: its covariance is close to singular. "
            "Remove duplicate samples, or add --pcs 10."
        )
    return solved.reshape(targets.shape)
