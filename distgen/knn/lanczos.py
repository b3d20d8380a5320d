"""The solver for V = θ₁K + θ₂I, whose Krylov spaces are the same whatever the components.

So the Lanczos process runs once, on the trait and the probes together, and each step of an iterated fit
is answered from its tridiagonal matrices. Traces are Gauss quadratures,
whose error is the square of a solve's, and which need half the passes for that reason.
"""

import numpy as np

from distgen.kernels.linear import LinearKernel
from distgen.kernels.operator import Array
from distgen.knn.conjugate import (
    FINAL_TOLERANCE,
    FOLD_TOLERANCE,
    ROUGH_TOLERANCE,
    ConjugateSolver,
    Projection,
    column_dots,
    require_steps_left,
)
from distgen.knn.costs import ridge_is_cheaper
from distgen.knn.ridge import Ridge
from distgen.knn.solver import NotPositiveDefinite

# The trait's basis is kept. If it needs more, conjugate gradients go on from there.
_MOST_BASIS = 128
# A quadrature errs to one side, so it is held to this share of a solve's tolerance.
_QUADRATURE_SHARE = 0.03


class _Process:
    """The Lanczos process on K, apart for each column of `starts`."""

    def __init__(self, starts: Array) -> None:
        self.squared_sizes = column_dots(starts, starts)
        self.current, self._last = _normalise(starts.copy())[0], np.zeros(starts.shape[1])
        self.diagonal: list[Array] = []
        self.beside: list[Array] = []

    def advance(self, product: Array) -> None:
        """Take a step, given K @ `current` within the space orthogonal to the design."""
        following = product - self._last * (self.beside[-1] if self.beside else 0)
        self.diagonal.append(column_dots(self.current, following))
        following -= self.diagonal[-1] * self.current
        self._last = self.current
        self.current, norms = _normalise(self._orthogonalise(following))
        self.beside.append(norms)

    def solve(self, theta: Array) -> tuple[Array, float]:
        """(θ₁T + θ₂I)⁻¹e₁ for each column (steps × columns), and the largest relative residual."""
        pivots, beside = theta[0] * np.array(self.diagonal) + theta[1], theta[0] * np.array(self.beside)
        for step in reversed(range(len(pivots))):
            if (pivots[step] <= 0)[self.squared_sizes > 0].any():
                raise NotPositiveDefinite
            if step:
                pivots[step - 1] -= beside[step - 1] ** 2 / pivots[step]
        solution = np.cumprod(np.vstack([np.ones_like(beside[0]), -beside[:-1]]) / pivots, axis=0)
        return solution, float(np.abs(beside[-1] * solution[-1]).max())

    def traces(self, theta: Array) -> Array:
        """z'PKz and z'Pz for each column z."""
        solution = self.solve(theta)[0]
        of_kernel = self.diagonal[0] * solution[0] + (self.beside[0] * solution[1:2]).sum(axis=0)
        return (self.squared_sizes * np.array([of_kernel, solution[0]])).T

    def _orthogonalise(self, following: Array) -> Array:
        return following


class _TraitProcess(_Process):
    """Keeps its basis orthogonal, and so can solve for anything that lies close to it."""

    def __init__(self, trait: Array) -> None:
        super().__init__(trait[:, None])
        self._basis = np.empty((_MOST_BASIS + 1, len(trait)))
        self._basis[0] = self.current[:, 0]

    @property
    def is_full(self) -> bool:
        # A step of nothing but rounding error shows that the basis spans all that it can.
        return len(self.beside) == _MOST_BASIS or self.beside[-1][0] <= 1e-7 * np.abs(self.diagonal).max()

    def advance(self, product: Array) -> None:
        super().advance(product)
        self._basis[len(self.diagonal)] = self.current[:, 0]

    def nearest(self, theta: Array, target: Array) -> tuple[Array, float]:
        """The best solution of V x = `target` within the basis, and its relative residual."""
        steps, beside = len(self.diagonal), np.ravel(self.beside)
        tridiagonal = np.diag(np.append(self.diagonal, 0)) + np.diag(beside, 1) + np.diag(beside, -1)
        within = (theta[0] * tridiagonal + theta[1] * np.eye(steps + 1))[:, :steps]
        weights = np.linalg.solve(within[:steps], self._basis[:steps] @ target)
        residual = target - self._basis[: steps + 1].T @ (within @ weights)
        error = np.linalg.norm(residual) / (np.linalg.norm(target) + 1e-300)
        return self._basis[:steps].T @ weights, float(error)

    def _orthogonalise(self, following: Array) -> Array:
        basis = self._basis[: len(self.diagonal)]
        return following - basis.T @ (basis @ following)


class LanczosSolver(ConjugateSolver):
    """For one kernel at degree 1. What does not come from the trait or the probes is left to conjugate gradients."""

    short_step = 0.002  # one more step takes next to no passes
    _trait_process: _TraitProcess | None = None
    _processes: tuple[_Process, ...] = ()
    _ridge: Ridge | None = None

    def solve(self, vectors: Array, *, rough: bool = False, memory: str | None = None) -> Array:
        if self._trait_process is None or vectors.shape[1] > 1:
            return super().solve(vectors, rough=rough, memory=memory)
        start, error = self._trait_process.nearest(self._theta, self.fixed.remove(vectors))
        tolerance = ROUGH_TOLERANCE if rough else self._tolerance
        return start if error <= tolerance else self._iterate(vectors, self.fixed.remove, tolerance, start)

    def solve_trait_with_traces(self, *, rough: bool) -> tuple[Array, Array]:
        trait, theta = self._start_processes(), self._theta
        tolerance = ROUGH_TOLERANCE if rough else self._tolerance
        loose = np.sqrt(_QUADRATURE_SHARE * tolerance)
        while True:
            behind = [process for process in self._processes if process.solve(theta)[1] > loose]
            for process in behind:
                require_steps_left(len(process.diagonal), process.solve(theta)[1], loose)
            if trait.solve(theta)[1] > (0 if behind else tolerance) and not trait.is_full:
                behind.append(trait)  # beside the probes it costs nothing
            if not behind:
                break
            currents = np.hstack([process.current for process in behind])
            product = self.fixed.remove(self.terms.kernel.multiply(np.ones((1, 1)), currents)[0])
            del currents
            ends = np.cumsum([len(process.squared_sizes) for process in behind])
            for process, part in zip(behind, np.hsplit(product, ends[:-1]), strict=True):
                process.advance(part)
        solved = self.solve(self.trait[:, None], rough=rough)[:, 0]
        return solved, np.vstack([process.traces(theta) for process in self._processes])

    def _start_processes(self) -> _TraitProcess:
        """The first step of each comes from the products that MINQUE(0) needs anyway."""

        def start(process: _Process, product: Array) -> None:
            process.advance(self.fixed.remove(product) / np.sqrt(np.maximum(process.squared_sizes, 1e-300)))

        if self._trait_process is None:
            self._trait_process = _TraitProcess(self.trait)
            start(self._trait_process, self.trait_and_basis_products()[0, :, :1])
        if (done := sum(len(process.squared_sizes) for process in self._processes)) < self._probes.shape[1]:
            self._processes += (_Process(self._probes[:, done:]),)
            start(self._processes[-1], self._probe_products()[0, :, done:])
        return self._trait_process

    def _trait_start(self) -> Array | None:
        kernel, theta, trait = self.terms.kernel, self._theta, self.trait[:, None]
        start = self._trait_process.nearest(theta, trait)[0] if self._trait_process else None
        self._ridge = None
        if (
            isinstance(kernel, LinearKernel)
            and kernel.is_plain
            and ridge_is_cheaper(kernel.n_samples, kernel.genotypes.n_variants, *theta)
        ):
            self._ridge = Ridge(kernel, theta)
            left = trait if start is None else trait - self.fixed.remove(self.terms.combined(theta, start))
            allowed = FINAL_TOLERANCE * np.linalg.norm(trait)
            return self._ridge.solve(left, self.fixed.remove, allowed) + (0 if start is None else start)
        return start

    def _fold_starts(self, solved: Array, project: Projection) -> Array:
        if self._ridge is None:
            return project(solved)
        return self._ridge.leave_out(solved, project, FOLD_TOLERANCE * np.linalg.norm(self.trait))

    def _plain_steps(self, width: int) -> int:
        # Matrix-free, a pass costs in proportion to its vectors, and the preconditioner needs hundreds.
        return super()._plain_steps(width) * max(1, 50 // (width + 2))


def _normalise(vectors: Array) -> tuple[Array, Array]:
    norms = np.sqrt(column_dots(vectors, vectors))
    vectors /= np.maximum(norms, 1e-300)
    return vectors, norms
