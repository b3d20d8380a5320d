"""The exact solver, for groups small enough to factorise."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, lapack, lstsq

from distgen.kernels.dense import DenseKernel
from distgen.kernels.operator import Array, Indices
from distgen.knn.solver import NotPositiveDefinite, Solver
from distgen.knn.terms import Terms

_PROBE_BLOCK = 256


def cholesky_bytes(n_samples: int, n_terms: int) -> int:
    return 8 * n_samples * n_terms * (n_samples + 6 * _PROBE_BLOCK)


class CholeskySolver(Solver):
    """Holds the terms and P in float64."""

    exact = True
    short_step = 1e-5

    def __init__(self, terms: Terms, design: Array, trait: Array) -> None:
        kernel = DenseKernel(terms.kernel.to_dense())
        super().__init__(terms.on(kernel), design, trait)
        self._monomials = kernel.monomials(terms.n_terms - 1)
        self._basis_products = self.terms.each(self.fixed.basis)
        # LAPACK fills one triangle, in Fortran order. The other stays zero.
        self._triangle = np.empty((terms.n_samples, terms.n_samples), order="F")

    def set_components(self, theta: Array) -> None:
        work, basis = self._triangle, self.fixed.basis
        weights = theta[:-1] @ self.terms.expansion
        np.multiply(self._monomials[0], weights[0], out=work.T)
        for weight, matrix in zip(weights[1:], self._monomials[1:], strict=True):
            blas.daxpy(matrix.ravel(), work.T.ravel(), a=weight)
        work[np.diag_indices_from(work)] += theta[-1]
        # Replace V along the design by a multiple of I: with Π = I − QQ', this is ΠVΠ + level·QQ'.
        level = abs(theta @ self.terms.mean_diagonals)
        along = np.tensordot(theta, self._basis_products, axes=1)
        update = basis @ (basis.T @ along + level * np.eye(basis.shape[1])) / 2 - along
        blas.dsyr2k(1.0, basis, update, beta=1.0, c=work, lower=True, overwrite_c=True)
        if lapack.dpotrf(work, lower=True, overwrite_a=True)[1]:
            raise NotPositiveDefinite
        self._log_determinant = 2 * np.log(work.diagonal()).sum() - basis.shape[1] * np.log(level)
        lapack.dpotri(work, lower=True, overwrite_c=True)
        blas.dsyrk(-1 / level, basis, beta=1.0, c=work, lower=True, overwrite_c=True)

    def solve(self, vectors: Array, *, rough: bool = False, memory: str | None = None) -> Array:
        return blas.dsymm(1.0, self._triangle, vectors, lower=True)

    def solve_trait_with_traces(self, *, rough: bool) -> tuple[Array, Array]:
        diagonal = self._triangle.diagonal()
        traces = [
            2 * np.vdot(self._triangle.T, each) - diagonal @ each.diagonal() for each in self._monomials
        ]
        return self.solve(self.trait[:, None])[:, 0], np.array(
            [[*self.terms.expansion @ traces, diagonal.sum()]]
        )

    def probes(self, most: int | None = None) -> Iterator[Array]:
        n_samples = self.terms.n_samples
        for start in range(0, n_samples, _PROBE_BLOCK):
            yield np.eye(n_samples, min(_PROBE_BLOCK, n_samples - start), -start)

    def solve_trait_by_fold(self, folds: list[Indices]) -> Array:
        # Leaving a fold out is giving each of its samples a fixed effect of their own.
        solved = self.solve(self.trait[:, None])[:, 0]
        traits = np.tile(self.trait[:, None], len(folds) + 1)
        for column, fold in enumerate(folds, start=1):
            block = self._triangle[np.ix_(fold, fold)]
            block += block.T - np.diag(block.diagonal())
            traits[fold, column] -= lstsq(block, solved[fold], cond=1e-11, lapack_driver="gelsy")[0]
        return self.solve(traits)

    def errors_left_out(self) -> Array:
        diagonal = np.where(self.fixed.is_alone(), np.nan, self._triangle.diagonal())
        return self.solve(self.trait[:, None])[:, 0] / diagonal

    def log_likelihood(self) -> float:
        quadratic = self.trait @ self.solve(self.trait[:, None])[:, 0]
        return float(-(self._log_determinant + self.fixed.log_gram() + quadratic) / 2)
