"""One fit of a kernel to a trait: choose the solvers, estimate the components, and solve for prediction."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from distgen.data.splits import stratified_groups
from distgen.errors import ConvergenceError, DistgenError
from distgen.kernels.operator import Array, Indices
from distgen.kernels.precision import factorising_is_cheap
from distgen.kernels.tiles import span_length
from distgen.knn.cholesky import CholeskySolver, cholesky_bytes
from distgen.knn.conjugate import ConjugateSolver, conjugate_bytes
from distgen.knn.costs import matrix_free_is_cheaper
from distgen.knn.lanczos import LanczosSolver
from distgen.knn.minque import RESIDUAL_FLOOR, Estimate, estimate_components, safe_residual, trait_variance
from distgen.knn.solver import FixedEffects, NotPositiveDefinite, Solver
from distgen.knn.terms import Terms
from distgen.runtime import current_runtime

FOLDS = 10

# What an exact fit costs, in products of two n × n matrices.
_EXACT_COST = {"iterated": 5, "minque0": 12, "minque1": 25}
# Below this share of V's diagonal, a ridge leaves V as good as singular.
_SINGULAR_RIDGE = 1e-3
_SPARE_SAMPLES = 2
_MOST_AUTO_BYTES = 400 << 20
_THREADED_SAMPLES = 1500


@dataclass(frozen=True)
class Settings:
    """The options of `KNN` that decide the fit."""

    degree: int
    method: str
    constrained: bool
    batches: int
    precision: str
    max_iterations: int
    seed: int


@dataclass(frozen=True)
class Blup:
    """The solution of the mixed model.

    Attributes:
        beta: The fixed effects, by generalised least squares.
        alpha: V⁻¹(y − Xβ).
        cross_validated: Each sample's score from the other folds' traits, at the same components.
        log_likelihood: The restricted log-likelihood, where V was factorised.
    """

    beta: Array
    alpha: Array
    cross_validated: Array
    log_likelihood: float | None


class Problem:
    """A trait and its design matrix. All that can be refused is refused here, before any kernel is computed.

    Attributes:
        order: The samples as the kernel must have them, so that each batch is a block on its diagonal.
        exact: Whether the components come from exact traces.
        nbytes: The memory that solving needs beside the kernel.
    """

    def __init__(self, design: Array, trait: Array, *, binary: bool, settings: Settings) -> None:
        self._design, self._trait, self._binary, self.settings = design, trait, binary, settings
        n_samples, n_fixed = design.shape
        needed = n_fixed + settings.degree + 1 + _SPARE_SAMPLES
        if n_samples // settings.batches < needed:
            where = "There are" if settings.batches == 1 else f"Each of {settings.batches:,} batches has"
            raise DistgenError(
                f"{where} {n_samples // settings.batches:,} training samples, and {n_fixed} fixed effects with "
                f"{settings.degree + 1} components need at least {needed}. Use more samples, or fewer "
                "covariates or --batches, or lower --degree."
            )
        if np.linalg.norm(FixedEffects(design).remove(trait)) < 1e-6 * np.linalg.norm(trait - trait.mean()):
            raise DistgenError(
                "The covariates explain the trait exactly. Leave the trait out of --covar-name."
            )
        self._seeds = np.random.SeedSequence(settings.seed).spawn(settings.batches + 1)
        batches = self._groups(settings.batches, settings.seed, balanced=binary)
        # Unbalanced, a fold's mean would oppose the others', and a null trait would seem predicted in reverse.
        self._folds = self._groups(min(FOLDS, n_samples), settings.seed + 1, balanced=True)
        self.order = np.concatenate(batches)
        sizes = [len(batch) for batch in batches]
        self._batches = [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]
        exact_bytes = sum(cholesky_bytes(size, settings.degree) for size in sizes)
        self.exact_cost = _EXACT_COST[settings.method] * sum(size**3 for size in sizes)
        cheap = factorising_is_cheap(sizes, _EXACT_COST[settings.method])
        cheap &= exact_bytes <= _MOST_AUTO_BYTES
        self.exact = settings.precision == "full" or (settings.precision == "auto" and cheap)
        self._ends_exact = self.exact and (settings.batches == 1 or factorising_is_cheap([n_samples], 1))
        at_end = cholesky_bytes(n_samples, settings.degree) if self._ends_exact else 0
        self.nbytes = max(exact_bytes * self.exact, at_end) + conjugate_bytes(
            n_samples, settings.degree, n_fixed
        )
        current_runtime().require_memory(
            self.nbytes,
            f"{'An exact' if self.exact else 'A'} fit of {n_samples:,} samples",
            "Use --precision fast, or --batches." if self.exact else "Raise --memory.",
        )

    def is_matrix_free(self, n_variants: int, missing: str) -> bool:
        """Whether to multiply with the genotypes rather than hold the kernel. A finished one has no variants."""
        possible = self.settings.degree == 1 and missing == "mean" and not self.exact and n_variants > 0
        return possible and matrix_free_is_cheaper(len(self._trait), n_variants, self.settings.method)

    def solve(self, terms: Terms) -> tuple[Estimate, Blup | None]:
        """The components, and the solution at them unless they leave V singular or indefinite."""
        settings, runtime = self.settings, current_runtime()
        with runtime.stage("components") as advance, _blas_threads(self.exact, self._batches[0].stop):
            solvers = [
                self._solver(terms, batch, seed, exact=self.exact)
                for batch, seed in zip(self._batches, self._seeds, strict=False)
            ]
            estimate = estimate_components(
                solvers,
                method=settings.method,
                constrained=settings.constrained,
                max_iterations=settings.max_iterations,
                advance=advance,
            )
        if settings.batches > 1:
            solvers.clear()
            solvers.append(
                self._solver(terms, slice(0, terms.n_samples), self._seeds[-1], exact=self._ends_exact)
            )
        with runtime.stage("solution"), _blas_threads(solvers[0].exact, terms.n_samples):
            return estimate, self._blup(solvers[0], estimate.theta)

    def _solver(self, terms: Terms, samples: slice, seed: np.random.SeedSequence, *, exact: bool) -> Solver:
        if span_length(samples) < terms.n_samples:
            terms = terms.subset(samples)
        design, trait = self._design[self.order[samples]], self._trait[self.order[samples]]
        if exact:
            return CholeskySolver(terms, design, trait)
        return (LanczosSolver if terms.degree == 1 else ConjugateSolver)(terms, design, trait, seed=seed)

    def _blup(self, solver: Solver, theta: Array) -> Blup | None:
        terms, iterated = solver.terms, self.settings.method == "iterated"
        if not iterated and terms.ridge(theta) < _SINGULAR_RIDGE * (theta @ terms.mean_diagonals):
            return None
        places, alphas = np.argsort(self.order), None
        variance = trait_variance([solver])
        floors = (RESIDUAL_FLOOR * variance, safe_residual(terms, theta, variance))
        for residual in [max(theta[-1], floor) for floor in floors] if theta[-1] >= 0 else theta[-1:]:
            with suppress(NotPositiveDefinite):
                solver.set_components(theta := np.append(theta[:-1], residual))
                alphas = solver.solve_trait_by_fold([places[fold] for fold in self._folds])
                break
        if alphas is None:
            if not iterated:
                return None
            raise ConvergenceError(
                "The estimated components give a covariance that is not positive definite. Remove duplicate "
                "samples, lower --degree, or use a kernel made with --missing mean."
            )
        # V·α is y − Xβ for those who took part, and the genetic prediction for those who did not.
        random_parts = terms.combined(theta, alphas)[places]
        cross_validated = np.empty(terms.n_samples)
        for fold, random_part in zip(self._folds, random_parts.T[1:], strict=True):
            others = np.delete(np.arange(terms.n_samples), fold)
            beta = FixedEffects(self._design[others]).coefficients((self._trait - random_part)[others])
            cross_validated[fold] = self._design[fold] @ beta + random_part[fold]
        beta = solver.fixed.coefficients((self._trait - random_parts[:, 0])[self.order])
        return Blup(beta, alphas[places, 0], cross_validated, solver.log_likelihood())

    def _groups(self, count: int, seed: int, *, balanced: bool) -> list[Indices]:
        strata = self._trait if balanced else np.zeros(len(self._trait))
        labels = stratified_groups(strata, count, categorical=self._binary or not balanced, seed=seed)
        return [np.flatnonzero(labels == label) for label in range(count)]


def _blas_threads(exact: bool, n_samples: int) -> AbstractContextManager[None]:
    # Beside small matrices, or the threads that conjugate gradients spend on tiles, they would only spin.
    return current_runtime().blas_threads(None if exact and n_samples >= _THREADED_SAMPLES else 1)
