"""MINQUE (Rao 1971): with a fixed prior, or iterated to REML. Written once, for any solver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from distgen.errors import ConvergenceError
from distgen.kernels.operator import Array
from distgen.knn.equations import (
    invert,
    minimise,
    target_covariance,
    unweighted_equations,
    weighted_equations,
)
from distgen.knn.solver import NotPositiveDefinite, Solver
from distgen.knn.terms import Terms

METHODS = ("iterated", "minque0", "minque1")

#: The least residual that V is given, as a share of the trait's variance. It is reported as zero.
RESIDUAL_FLOOR = 1e-6
# Where K∘K stands in for the residual, identical twins leave V singular but for the kernel's rounding.
_TWIN_FLOOR = 1e-3
# The Monte Carlo error is kept under this share of the standard error.
_MONTE_CARLO_SHARE = 0.2
_MOST_HALVINGS = 30
# A test projects out the error of its null model's estimate, which so needs little precision.
_MOST_NULL_ITERATIONS, _NULL_STEP = 100, 0.02


@dataclass(frozen=True)
class Estimate:
    """Variance components.

    Attributes:
        theta: The components, the residual last.
        covariance: Their sampling covariance.
        noise: The covariance that random probes add. It is zero where traces are exact.
        iterations: The steps taken.
        probes: How many random probes each group used.
    """

    theta: Array
    covariance: Array
    noise: Array
    iterations: int
    probes: int

    @property
    def is_precise(self) -> bool:
        return bool((self.noise.diagonal() <= _MONTE_CARLO_SHARE**2 * self.covariance.diagonal()).all())


def estimate_components(
    solvers: Sequence[Solver],
    *,
    method: str,
    constrained: bool,
    max_iterations: int,
    advance: Callable[[int], None],
) -> Estimate:
    """Estimate one set of components from independent groups of samples, by pooling their equations."""
    if method == "iterated":
        return _Iteration(solvers, constrained).run(max_iterations, advance)
    while True:
        estimate = _one_step(solvers, weighted=method == "minque1", constrained=constrained)
        if estimate.is_precise:
            return estimate
        _add_probes(solvers)


def estimate_without(solvers: Sequence[Solver], term: int) -> Array:
    """The REML components of the null model of a test, in which that of `term` is zero."""
    return _Iteration(solvers, True, without=term).run(_MOST_NULL_ITERATIONS, lambda steps: None).theta


def trait_variance(solvers: Sequence[Solver]) -> float:
    """The variance of the trait about its fixed effects."""
    freedom = sum(solver.terms.n_samples - solver.fixed.basis.shape[1] for solver in solvers)
    return float(sum(solver.trait @ solver.trait for solver in solvers) / freedom)


def safe_residual(terms: Terms, theta: Array, variance: float) -> float:
    """The least residual at which V can be solved whoever is in the sample."""
    return RESIDUAL_FLOOR * variance + _TWIN_FLOOR * max(terms.ridge(theta) - theta[-1], 0)


def _one_step(solvers: Sequence[Solver], *, weighted: bool, constrained: bool) -> Estimate:
    zeros = np.zeros(solvers[0].terms.n_terms)
    if weighted:
        try:
            for solver in solvers:
                solver.set_components(zeros + 1)
            matrices, target = weighted_equations(solvers)
        except NotPositiveDefinite:
            raise ConvergenceError(
                "MINQUE(1) cannot start: the kernel is so far from positive definite that adding I does not "
                "mend it. Use --method iterated, or a kernel made with --missing mean."
            ) from None
    else:
        matrices, target = unweighted_equations(solvers)
    matrix = matrices.mean(axis=0)
    bounded = minimise(matrix, target, zeros)
    theta = bounded if constrained else minimise(matrix, target)
    inverse = invert(matrix)
    # The sandwich needs a true covariance matrix, which only the bounded estimate is sure to give.
    covariance = inverse @ target_covariance(solvers, bounded, weighted=weighted) @ inverse
    return Estimate(theta, covariance, _noise(matrices @ theta @ inverse), 1, _count_probes(matrices))


@dataclass(frozen=True)
class _Point:
    """The REML score at `theta`, one row for each probe, and what the information there is made from."""

    theta: Array
    scores: Array
    products: list[Array]
    rough: bool

    @property
    def score(self) -> Array:
        return self.scores.mean(axis=0)


class _Iteration:
    """Reaches iterated MINQUE's fixed point, where the REML score vanishes, by average-information steps."""

    def __init__(self, solvers: Sequence[Solver], constrained: bool, without: int | None = None) -> None:
        self._solvers, self._terms = solvers, solvers[0].terms
        self._noise_only = np.append(np.zeros(self._terms.n_terms - 1), trait_variance(solvers))
        self._free = np.arange(self._terms.n_terms) != without
        self._constrained = constrained
        self._short_step = solvers[0].short_step if without is None else _NULL_STEP
        self._rough = not solvers[0].exact  # the first point only shows the way

    def run(self, max_iterations: int, advance: Callable[[int], None]) -> Estimate:
        # MINQUE(0) is close in large samples, but it can leave no residual, so stop short of it.
        matrices, moments = unweighted_equations(self._solvers)
        moments = self._minimise(matrices.mean(axis=0), moments, np.zeros(self._terms.n_terms))
        point, last = self._walk(self._noise_only, moments - self._noise_only), None
        self._rough, size = False, 0.0
        for iteration in range(1, max_iterations + 1):
            advance(1)
            information = self._information(point)
            curvature = _with_secant(information, last, point)
            pull = point.score + curvature @ point.theta
            target = self._solve_step(curvature, pull)
            step = target - point.theta
            size, last_size = float(np.sqrt(step @ information @ step)), size
            # The last step is taken too. What it leaves is its size times the rate of convergence.
            left = size * np.clip(2 * size / last_size, 0.2, 1) if last_size else size
            if left > self._short_step or point.rough:
                point, last = self._search(point, step, size), point
                continue
            if self._constrained:
                target = self._minimise(curvature, pull, np.zeros(len(pull)))
            noise = _noise(point.scores @ _sensitivity(information, point, target))
            estimate = Estimate(target, invert(information), noise, iteration, _count_probes(point.scores))
            if estimate.is_precise or not self._free.all():
                return estimate
            _add_probes(self._solvers)
            point, last = self._evaluate(point.theta), None
        raise ConvergenceError(
            f"Iterated MINQUE did not converge in {max_iterations} iterations: the last step was {size:.2g} "
            f"standard errors. Raise --max-iterations, or lower --degree"
            f"{', or drop --unconstrained' if not self._constrained else ''}."
        )

    def _solve_step(self, curvature: Array, pull: Array) -> Array:
        if not self._constrained:
            return minimise(curvature, pull)
        lower = np.zeros(len(pull))
        lower[-1] = safe_residual(self._terms, self._minimise(curvature, pull, lower), self._noise_only[-1])
        return self._minimise(curvature, pull, lower)

    def _minimise(self, matrix: Array, target: Array, lower: Array) -> Array:
        theta, free = np.zeros(len(target)), self._free
        theta[free] = minimise(matrix[np.ix_(free, free)], target[free], lower[free])
        return theta

    def _evaluate(self, theta: Array) -> _Point:
        scores, products = [], []
        for solver in self._solvers:
            solver.set_components(theta)
            solved, traces = solver.solve_trait_with_traces(rough=self._rough)
            products.append(solver.terms.each(solved[:, None]))
            scores.append((products[-1][:, :, 0] @ solved - traces) / 2)
        return _Point(theta, np.sum(scores, axis=0), products, self._rough)

    def _information(self, point: _Point) -> Array:
        """½ y'P H_r P H_s P y. The solvers must stand at `point`."""
        total = np.zeros((self._terms.n_terms, self._terms.n_terms))
        for solver, products in zip(self._solvers, point.products, strict=True):
            differences = solver.solve_differences(products, rough=True, memory="information")[:, :, 0]
            # PVPy = Py gives PPy without a solve of its own.
            diagonals = solver.terms.mean_diagonals
            twice_solved = (products[-1, :, 0] - point.theta @ differences) / (point.theta @ diagonals)
            total += products[:, :, 0] @ (differences + np.outer(diagonals, twice_solved)).T
        return (total + total.T) / 4

    def _walk(self, theta: Array, step: Array) -> _Point:
        """Go as much of `step` as keeps V positive definite and well conditioned."""
        ridge, change = self._terms.ridge(theta), self._terms.ridge(step)
        if self._constrained and change < -0.9 * ridge:
            step = step * (-0.9 * ridge / change)
        for _ in range(_MOST_HALVINGS):
            try:
                return self._evaluate(theta + step)
            except NotPositiveDefinite:
                step = step / 2
        raise ConvergenceError(
            "Iterated MINQUE did not converge: every step leads to a covariance that is not positive "
            "definite. Remove duplicate samples, lower --degree, or use a kernel made with --missing mean."
        )

    def _search(self, point: _Point, step: Array, size: float) -> _Point:
        """Take a step of `size` standard errors, and come part of the way back after a long overshoot."""
        share = 1.0
        while True:
            reached = self._walk(point.theta, share * step)
            before, after = point.score @ step, reached.score @ step
            if after > -0.8 * before or share * size < 5 * self._short_step:
                return reached
            share *= float(np.clip(before / (before - after), 0.25, 0.6))


def _with_secant(information: Array, last: _Point | None, point: _Point) -> Array:
    """The information, with the curvature that the last step really met (a BFGS update).

    Average information misjudges weakly determined directions, along which it would converge slowly.
    """
    if last is None or last.rough:
        return information
    step, change = point.theta - last.theta, last.score - point.score
    expected = information @ step
    if step @ expected > 1 or not 0.05 < step @ change / (step @ expected) < 20:
        return information
    return (
        information
        - np.outer(expected, expected) / (step @ expected)
        + np.outer(change, change) / (step @ change)
    )


def _sensitivity(information: Array, point: _Point, target: Array) -> Array:
    """How the estimate follows the score. A component that no likely draw would lift off its bound does not."""
    covariance = invert(information)
    draws = point.theta + point.scores @ covariance
    free = (target != 0) | (draws.mean(axis=0) > -4 * np.sqrt(_noise(draws).diagonal()))
    sensitivity = np.zeros_like(covariance)
    sensitivity[np.ix_(free, free)] = invert(information[np.ix_(free, free)])
    return sensitivity


def _noise(draws: Array) -> Array:
    """The covariance of the mean of independent draws. A lone draw is exact."""
    return np.cov(draws.T) / len(draws) if len(draws) > 1 else np.zeros((draws.shape[1], draws.shape[1]))


def _count_probes(draws: Array) -> int:
    return len(draws) if len(draws) > 1 else 0


def _add_probes(solvers: Sequence[Solver]) -> None:
    added = [solver.add_probes() for solver in solvers]
    if not all(added):
        raise ConvergenceError(
            "Random probes did not bring the Monte Carlo error under a fifth of the standard error. "
            "Use --precision full."
        )
