"""What MINQUE asks of the linear algebra beneath it.

A solver applies P = V⁻¹ − V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹. That is the inverse of V within the space orthogonal to
X, and working there needs no solve for the covariates, and no V that is regular along them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from distgen.errors import DistgenError
from distgen.kernels.operator import Array, Indices, Mask
from distgen.knn.terms import Terms


class NotPositiveDefinite(Exception):
    """The components give a V that is no covariance matrix."""


class FixedEffects:
    """The span of a design matrix whose first column is the intercept. It may lack full rank."""

    def __init__(self, design: Array) -> None:
        # Centred and scaled, so that a year of birth is not mistaken for the intercept.
        self._centres = np.append(0, design[:, 1:].mean(axis=0))
        centred = design - self._centres
        norms = np.linalg.norm(centred, axis=0)
        self._scales = np.where(norms > 1e-12 * np.linalg.norm(design, axis=0), norms, np.inf)
        left, values, right = np.linalg.svd(centred / self._scales, full_matrices=False)
        kept = values > 1e-10 * values[0]
        self.basis: Array = left[:, kept]
        self._from_basis = right[kept].T / values[kept]
        self._values = values[kept]

    def remove(self, vectors: Array) -> Array:
        """The part of `vectors` that is orthogonal to the design."""
        along = self.basis @ (self.basis.T @ vectors)
        return np.subtract(vectors, along, out=along)

    def require_residual(self, trait: Array) -> None:
        if np.linalg.norm(self.remove(trait)) < 1e-6 * np.linalg.norm(trait - trait.mean()):
            raise DistgenError(
                "The covariates explain the trait exactly. Leave the trait out of --covar-name."
            )

    def coefficients(self, target: Array) -> Array:
        """The least-squares coefficients, in the design's own units."""
        beta = self._from_basis @ (self.basis.T @ target) / self._scales
        beta[0] -= self._centres @ beta
        return beta

    def largest_shares(self) -> Array:
        """For each coefficient, the largest share of its sampling variance that comes from one person."""
        weights = self._from_basis @ self.basis.T / self._scales[:, None]
        weights[0] -= self._centres @ weights
        return (weights**2).max(axis=1) / (weights**2).sum(axis=1)

    def is_alone(self) -> Mask:
        """Whether each sample has a fixed effect to itself, so that the others tell nothing of its mean."""
        return np.square(self.basis).sum(axis=1) > 1 - 1e-9

    def log_gram(self) -> float:
        """log |X'X|, for a design of full rank."""
        return float(2 * (np.log(self._values).sum() + np.log(self._scales).sum()))


class Solver(ABC):
    """Applies P for one group of samples, at the components that were set last."""

    #: Whether traces are exact, rather than means over random probes.
    exact: bool
    #: Iteration ends with a step this short, in standard errors.
    short_step: float

    def __init__(self, terms: Terms, design: Array, trait: Array) -> None:
        self.terms, self.design = terms, design
        self.fixed = FixedEffects(design)
        self.trait = self.fixed.remove(trait)

    @abstractmethod
    def set_components(self, theta: Array) -> None:
        """Let V = Σ θ_r H_r. This or a later solve raises `NotPositiveDefinite` if V is not."""

    @abstractmethod
    def solve(self, vectors: Array, *, rough: bool = False, memory: str | None = None) -> Array:
        """P @ vectors. `rough` allows an error of about 1%. Calls with one `memory` solve similar problems."""

    @abstractmethod
    def solve_trait_with_traces(self, *, rough: bool) -> tuple[Array, Array]:
        """Py, and estimates of tr(P H_r): one row for each probe, or the one exact row."""

    @abstractmethod
    def probes(self, most: int | None = None) -> Iterator[Array]:
        """Blocks of vectors z whose zz' add up to I: exactly, or else on average and from `most` vectors."""

    @abstractmethod
    def solve_trait_by_fold(self, folds: list[Indices]) -> Array:
        """Columns of Py: for everybody, and then with each fold left out and its entries zero."""

    def trait_and_basis_products(self) -> Array:
        """`terms.each` of the trait and, after it, the design's basis."""
        return self.terms.each(np.column_stack([self.trait, self.fixed.basis]))

    def projected_probe_products(self) -> Iterator[Array]:
        """ΠH_rΠ times each block of `probes`, where Π removes the design."""
        for probes in self.probes():
            yield self.fixed.remove(self.terms.each(self.fixed.remove(probes)))

    def add_probes(self) -> bool:
        """Make the traces more precise, if that can be done."""
        return False

    def errors_left_out(self) -> Array | None:
        """[Py]_i / P_ii, which is each trait less its prediction from all the others, where it can be had."""
        return None

    def log_likelihood(self) -> float | None:
        """−½(log|V| + log|X'V⁻¹X| + y'Py), where it can be had."""
        return None

    def solve_each(self, products: Array, solved: Array, *, rough: bool) -> Array:
        """P H_r v for every term, from `products`, which is `terms.each(v)`, and `solved`, which is Pv."""
        differences = self.solve_differences(products, rough=rough)
        return differences + self.terms.mean_diagonals[:, None, None] * solved

    def solve_differences(self, products: Array, *, rough: bool, memory: str | None = None) -> Array:
        """P (H_r − d_r I) v for every term, where d_r is its mean diagonal, from `terms.each(v)`.

        K∘K can be so close to I that all it tells lies in the difference. Solving for that difference
        keeps the solver's error in proportion to it.
        """
        differences = products[:-1] - self.terms.mean_diagonals[:-1, None, None] * products[-1]
        solved = self.solve(np.hstack(list(differences)), rough=rough, memory=memory)
        return np.stack([*np.hsplit(solved, len(differences)), np.zeros_like(products[-1])])
