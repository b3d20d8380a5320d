"""One fit of a kernel to a trait: choose the solvers, estimate the components, and solve for prediction."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import xxhash

from distgen.data.splits import stratified_groups
from distgen.errors import ConvergenceError, DistgenError
from distgen.kernels.definitions import Definitions
from distgen.kernels.operator import Array, Indices
from distgen.kernels.precision import factorising_is_cheap
from distgen.kernels.tiles import span_length
from distgen.knn.cholesky import CholeskySolver, cholesky_bytes
from distgen.knn.conjugate import ConjugateSolver, conjugate_bytes
from distgen.knn.costs import matrix_free_is_cheaper
from distgen.knn.equations import unweighted_equations
from distgen.knn.identifiable import require_distinct, require_few_terms
from distgen.knn.lanczos import LanczosSolver
from distgen.knn.minque import RESIDUAL_FLOOR, Estimate, estimate_components, safe_residual, trait_variance
from distgen.knn.significance.components import Significance, eigenvalue_bytes, find_significance
from distgen.knn.solver import FixedEffects, NotPositiveDefinite, Solver
from distgen.knn.sparing import SparingSolver
from distgen.knn.terms import Terms
from distgen.ops.monomials import count_monomials
from distgen.runtime import current_runtime

FOLDS = 10
#: Where V is not factorised, leaving one out is leaving out one of this many folds.
SMALL_FOLDS = 192
_FOLDS_AT_ONCE = 48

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
    leave_one_out: bool = False
    p_values: str = "none"


@dataclass(frozen=True)
class Blup:
    """The solution of the mixed model.

    Attributes:
        beta: The fixed effects, by generalised least squares.
        alpha: V⁻¹(y − Xβ).
        cross_validated: Each sample's score from the other folds' traits, at the same components.
        left_out: Each sample's score from all the others' traits, if that was asked for.
        levelled: Those scores with everybody's mean in the place of the others', for a correlation or an AUC.
        log_likelihood: The restricted log-likelihood, where V was factorised.
    """

    beta: Array
    alpha: Array
    cross_validated: Array
    left_out: Array | None
    levelled: Array | None
    log_likelihood: float | None


class Problem:
    """A trait and its design matrix. All that can be refused is refused here, before any kernel is computed.

    Attributes:
        order: The samples as the kernel must have them, so that each batch is a block on its diagonal.
        exact: Whether the components come from exact traces.
        n_genetic: How many terms there are beside I.
        n_left_out_folds: Into how many folds leaving one out deals the samples.
        nbytes: The memory that solving needs beside the kernel.
        significance: The p-values that `solve` found, if any were asked for.
    """

    significance: Significance | None = None

    def __init__(
        self,
        design: Array,
        trait: Array,
        *,
        binary: bool,
        settings: Settings,
        kernel_names: Sequence[str] = ("K",),
        folds: list[Indices] | None = None,
    ) -> None:
        self._design, self._trait, self._binary, self.settings = design, trait, binary, settings
        self._in_step, self.has_given_folds = False, folds is not None
        n_samples, n_fixed = design.shape
        require_few_terms(kernel_names, settings.degree, max(0, n_samples - settings.batches * n_fixed))
        self.n_genetic = count_monomials(len(kernel_names), settings.degree)
        n_terms = self.n_genetic + 1
        needed = n_fixed + n_terms + _SPARE_SAMPLES
        if n_samples // settings.batches < needed:
            where = "There are" if settings.batches == 1 else f"Each of {settings.batches:,} batches has"
            raise DistgenError(
                f"{where} {n_samples // settings.batches:,} training samples, and {n_fixed} fixed effects with "
                f"{n_terms} components need at least {needed}. Use more samples, or fewer "
                "covariates or --batches, or lower --degree."
            )
        FixedEffects(design).require_residual(trait)
        self._seeds = np.random.SeedSequence(settings.seed).spawn(settings.batches + 1)
        batches = self._groups(settings.batches, settings.seed, balanced=binary)
        # Unbalanced, a fold's mean would oppose the others', and a null trait would seem predicted in reverse.
        self._folds = folds or self._groups(min(FOLDS, n_samples), settings.seed + 1, balanced=True)
        self.order = np.concatenate(batches)
        sizes = [len(batch) for batch in batches]
        self._batches = [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]
        exact_bytes = sum(cholesky_bytes(size, n_terms) for size in sizes)
        # A step of an iterated fit is one factorisation. The others multiply each term with each.
        products = _EXACT_COST[settings.method] * (
            1 if settings.method == "iterated" else max(1, n_terms / 4) ** 2
        )
        self.exact_cost = products * sum(size**3 for size in sizes)
        cheap = factorising_is_cheap(sizes, products)
        cheap &= exact_bytes <= _MOST_AUTO_BYTES
        self.exact = settings.precision == "full" or (settings.precision == "auto" and cheap)
        self._ends_exact = self.exact and (settings.batches == 1 or factorising_is_cheap([n_samples], 1))
        exact_bytes += eigenvalue_bytes(sizes, settings.precision) * (settings.p_values != "none")
        at_end = cholesky_bytes(n_samples, n_terms) if self._ends_exact else 0
        self.n_left_out_folds = n_samples if self._ends_exact else min(SMALL_FOLDS, n_samples)
        n_folds = _FOLDS_AT_ONCE if settings.leave_one_out else FOLDS
        self.nbytes = max(exact_bytes * self.exact, at_end) + conjugate_bytes(
            n_samples, n_terms, n_fixed, n_folds
        )
        current_runtime().require_memory(
            self.nbytes,
            f"{'An exact' if self.exact else 'A'} fit of {n_samples:,} samples",
            "Use --precision fast, or --batches." if self.exact else "Raise --memory.",
        )

    def digest(self) -> str:
        numbers = np.column_stack([self._trait, self._design]).tobytes()
        return repr(self.settings) + xxhash.xxh3_128_hexdigest(numbers)

    def is_matrix_free(self, definitions: Definitions, n_samples: int, n_traits: int) -> bool:
        """Whether to multiply with the genotypes rather than hold the kernels of this many samples."""
        if self.settings.degree > 1 or self.exact or not all(definitions.additive):
            return False
        return matrix_free_is_cheaper(
            n_samples, definitions.size, self.settings.method, len(definitions), n_traits
        )

    def solve(self, terms: Terms, *, in_step: bool = False) -> tuple[Estimate, Blup | None]:
        """The components, and the solution at them unless they leave V singular or indefinite.

        `in_step` says that other traits share the passes.
        """
        settings, runtime, self._in_step = self.settings, current_runtime(), in_step
        with runtime.stage("components") as advance, _blas_threads(self.exact, self._batches[0].stop):
            solvers = [
                self._solver(terms, batch, seed, exact=self.exact)
                for batch, seed in zip(self._batches, self._seeds, strict=False)
            ]
            if terms.n_terms > 2 or terms.has_gram:
                require_distinct(terms, unweighted_equations(solvers)[0].mean(axis=0))
            estimate = estimate_components(
                solvers,
                method=settings.method,
                constrained=settings.constrained,
                max_iterations=settings.max_iterations,
                advance=advance,
            )
        if settings.p_values != "none":
            self.significance = self._test(terms, solvers)
        if settings.batches > 1:
            solvers.clear()
            solvers.append(
                self._solver(terms, slice(0, terms.n_samples), self._seeds[-1], exact=self._ends_exact)
            )
        with runtime.stage("solution"), _blas_threads(solvers[0].exact, terms.n_samples):
            return estimate, self._blup(solvers[0], estimate.theta)

    def _test(self, terms: Terms, solvers: list[Solver]) -> Significance:
        settings, sizes = self.settings, list(map(span_length, self._batches))
        if self.exact and not eigenvalue_bytes(sizes, settings.precision):
            groups = zip(self._batches, self._seeds, strict=False)
            solvers = [self._solver(terms, *group, exact=False) for group in groups]
        testable = terms.powers == 1 if self._binary else terms.powers > 0
        with _blas_threads(solvers[0].exact, sizes[0]):
            return find_significance(solvers, testable, p_values=settings.p_values, seed=settings.seed)

    def _solver(self, terms: Terms, samples: slice, seed: np.random.SeedSequence, *, exact: bool) -> Solver:
        if span_length(samples) < terms.n_samples:
            terms = terms.subset(samples)
        design, trait = self._design[self.order[samples]], self._trait[self.order[samples]]
        if exact:
            return CholeskySolver(terms, design, trait)
        kind = LanczosSolver if terms.n_terms == 2 else SparingSolver if self._in_step else ConjugateSolver
        return kind(terms, design, trait, seed=seed)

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
        cross_validated = np.empty(terms.n_samples)
        beta = self._score_folds(solver, theta, self._folds, alphas, cross_validated)
        left_out, levelled = (
            self._leave_one_out(solver, theta) if self.settings.leave_one_out else (None, None)
        )
        return Blup(beta, alphas[places, 0], cross_validated, left_out, levelled, solver.log_likelihood())

    def _score_folds(
        self, solver: Solver, theta: Array, folds: list[Indices], alphas: Array, scores: Array
    ) -> Array:
        """Fill in the folds' `scores` from `solve_trait_by_fold`, and return everybody's fixed effects."""
        # V·α is y − Xβ for those who took part, and the genetic prediction for those who did not.
        random_parts = solver.terms.combined(theta, alphas)[np.argsort(self.order)]
        for fold, random_part in zip(folds, random_parts.T[1:], strict=True):
            others = np.delete(np.arange(len(scores)), fold)
            beta = FixedEffects(self._design[others]).coefficients((self._trait - random_part)[others])
            scores[fold] = self._design[fold] @ beta + random_part[fold]
        return solver.fixed.coefficients((self._trait - random_parts[:, 0])[self.order])

    def _leave_one_out(self, solver: Solver, theta: Array) -> tuple[Array, Array]:
        """The scores, and the same levelled.

        The others' mean is low where one's own trait is high, so a null trait would correlate at −1 with its scores.
        """
        places = np.argsort(self.order)
        if (errors := solver.errors_left_out()) is not None:
            scores = self._trait - errors[places]
            return scores, scores + errors[places] / len(places)
        # Estimating P's diagonal with probes would cost as much, and let some of each trait into its prediction.
        folds = self._groups(self.n_left_out_folds, self.settings.seed + 2, balanced=True)
        scores = np.empty(len(places))
        for first in range(0, len(folds), _FOLDS_AT_ONCE):
            chosen = folds[first : first + _FOLDS_AT_ONCE]
            alphas = solver.solve_trait_by_fold([places[fold] for fold in chosen])
            self._score_folds(solver, theta, chosen, alphas, scores)
        scores[solver.fixed.is_alone()[places]] = np.nan
        levelled = scores.copy()
        for fold in folds:
            levelled[fold] += np.nansum(self._trait[fold] - scores[fold]) / len(places)
        return scores, levelled

    def _groups(self, count: int, seed: int, *, balanced: bool) -> list[Indices]:
        strata = self._trait if balanced else np.zeros(len(self._trait))
        labels = stratified_groups(strata, count, categorical=self._binary or not balanced, seed=seed)
        return [np.flatnonzero(labels == label) for label in range(count)]


def _blas_threads(exact: bool, n_samples: int) -> AbstractContextManager[None]:
    # Beside small matrices, or the threads that conjugate gradients spend on tiles, they would only spin.
    return current_runtime().blas_threads(None if exact and n_samples >= _THREADED_SAMPLES else 1)
