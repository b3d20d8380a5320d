"""The solver at scale: preconditioned conjugate gradients, with traces from random probes."""

from collections.abc import Callable, Iterator

import numpy as np

from distgen.errors import ConvergenceError
from distgen.kernels.operator import Array, Indices
from distgen.knn.preconditioner import Preconditioner
from distgen.knn.solver import FixedEffects, NotPositiveDefinite, Solver
from distgen.knn.terms import Terms

Projection = Callable[[Array], Array]

# With the trait these make 48 columns, a width that BLAS likes. They add about 2% to the sampling variance.
_FIRST_PROBES = 47
_MOST_PROBES = 1600
_MOST_STEPS = 1000
# The preconditioner costs about this many steps, so it is built once a solve has taken as many.
_STEPS_WITHOUT_PRECONDITIONER = 14
ROUGH_TOLERANCE = 1e-2
FOLD_TOLERANCE = 1e-3
FINAL_TOLERANCE = 1e-5


def conjugate_bytes(n_samples: int, n_terms: int, n_fixed: int, n_folds: int) -> int:
    """The blocks of vectors that a solve holds: about ten, and the probes' products and the folds' designs."""
    blocks = 10 + 2 * n_terms + 2 * max(0, n_terms - 4)
    return 8 * n_samples * ((_FIRST_PROBES + 1) * blocks + (4 + n_folds) * n_fixed)


class ConjugateSolver(Solver):
    """Needs only products with the terms. Each pass over the kernel advances a whole block of vectors."""

    exact = False
    short_step = 0.02

    def __init__(self, terms: Terms, design: Array, trait: Array, *, seed: np.random.SeedSequence) -> None:
        super().__init__(terms, design, trait)
        self._random = np.random.default_rng(seed)
        self._probes = self._draw(_FIRST_PROBES)
        # `terms.each` of the trait, the design's basis and the probes, as far as they have been needed.
        self._products = np.empty((terms.n_terms, terms.n_samples, 0))
        self._solutions: dict[str, Array] = {}
        self._preconditioner: Preconditioner | None = None
        # A relative error ε moves an estimate by at most about ε·√n standard errors.
        self._tolerance = min(1e-3, 0.03 / np.sqrt(terms.n_samples))

    def set_components(self, theta: Array) -> None:
        self._theta = theta

    def solve(self, vectors: Array, *, rough: bool = False, memory: str | None = None) -> Array:
        start = self._solutions.get(memory) if memory else None
        tolerance = ROUGH_TOLERANCE if rough else self._tolerance
        solution = self._iterate(vectors, self.fixed.remove, tolerance, start)
        if memory:
            self._solutions[memory] = solution
        return solution

    def solve_trait_with_traces(self, *, rough: bool) -> tuple[Array, Array]:
        solved = self.solve(np.column_stack([self.trait, self._probes]), rough=rough, memory="traces")
        return solved[:, 0], np.einsum("ib,rib->br", solved[:, 1:], self._probe_products())

    def probes(self, most: int | None = None) -> Iterator[Array]:
        probes = self._probes[:, :most]
        yield probes / np.sqrt(probes.shape[1])

    def trait_and_basis_products(self) -> Array:
        return self._first_products()[:, :, : -self._probes.shape[1]]

    def projected_probe_products(self) -> Iterator[Array]:
        products = self.fixed.remove(self._probe_products())
        products /= np.sqrt(products.shape[2])
        yield products

    def add_probes(self) -> bool:
        extra = self._probes.shape[1] + 1
        if 2 * extra > _MOST_PROBES:
            return False
        self._probes = np.hstack([self._probes, self._draw(extra)])
        if "traces" in self._solutions:
            self._solutions["traces"] = np.pad(self._solutions["traces"], ((0, 0), (0, extra)))
        return True

    def solve_trait_by_fold(self, folds: list[Indices]) -> Array:
        kept = [np.delete(np.arange(self.terms.n_samples), fold) for fold in folds]
        spans = [FixedEffects(self.design[rows]) for rows in kept]

        def project(vectors: Array) -> Array:
            projected = np.zeros_like(vectors)
            for column, (rows, span) in enumerate(zip(kept, spans, strict=True)):
                projected[rows, column] = span.remove(vectors[rows, column])
            return projected

        trait = self.trait[:, None]
        solved = self._iterate(trait, self.fixed.remove, FINAL_TOLERANCE, self._trait_start())
        traits, starts = np.tile(trait, len(folds)), self._fold_starts(np.tile(solved, len(folds)), project)
        # The start knows each fold's own traits. The smaller the fold, the less of that shows in the residual.
        tolerance = FOLD_TOLERANCE * min(1, np.sqrt(10 * max(map(len, folds)) / len(trait)))
        return np.hstack([solved, self._iterate(traits, project, tolerance, starts)])

    def _draw(self, count: int) -> Array:
        return self.fixed.remove(self._random.choice([-1.0, 1.0], (self.terms.n_samples, count)))

    def _first_products(self) -> Array:
        """One pass serves the trait, the design and the probes."""
        done = self._products.shape[2]
        if done < 1 + self.fixed.basis.shape[1] + self._probes.shape[1]:
            products = self.terms.each(
                np.column_stack([self.trait, self.fixed.basis, self._probes])[:, done:]
            )
            self._products = np.concatenate([self._products, products], axis=2) if done else products
        return self._products

    def _probe_products(self) -> Array:
        return self._first_products()[:, :, -self._probes.shape[1] :]

    def _trait_start(self) -> Array | None:
        return self._solutions["traces"][:, :1] if "traces" in self._solutions else None

    def _fold_starts(self, solved: Array, project: Projection) -> Array:
        """Given everybody's solution, once for each fold."""
        return project(solved)

    def _plain_steps(self, width: int) -> int:
        """After how many steps a solve for `width` vectors builds the preconditioner."""
        return _STEPS_WITHOUT_PRECONDITIONER

    def _iterate(self, targets: Array, project: Projection, tolerance: float, start: Array | None) -> Array:
        """Solve V x = targets, column by column, within the spaces that `project` keeps."""
        residual = project(targets)
        sizes = np.maximum(column_dots(residual, residual), 1e-300)
        solution = np.zeros_like(residual)
        if start is not None:
            # The best multiple of the start, since the scale of V may have changed.
            product = project(self.terms.combined(self._theta, start))
            length = column_ratios(column_dots(start, residual), column_dots(start, product))
            solution, residual = length * start, residual - length * product
        direction, last_alignment = np.zeros_like(residual), np.zeros(len(sizes))
        step = 0
        while True:
            error = np.sqrt((column_dots(residual, residual) / sizes).max())
            if error <= tolerance:
                return solution
            require_steps_left(step, error, tolerance)
            if step == self._plain_steps(len(sizes)) and self._preconditioner is None:
                self._preconditioner = Preconditioner(self.terms, self.fixed, self._random)
                last_alignment[:] = 0  # restarts the recurrence
            guess = (
                project(self._preconditioner.apply(self._theta, residual))
                if self._preconditioner
                else residual
            )
            alignment = column_dots(residual, guess)
            direction *= column_ratios(alignment, last_alignment)
            direction += guess
            product = project(self.terms.combined(self._theta, direction))
            curvature = column_dots(direction, product)
            if (curvature[alignment > 0] <= 0).any():
                raise NotPositiveDefinite
            length = column_ratios(alignment, curvature)
            solution += length * direction
            residual -= length * product
            last_alignment, step = alignment, step + 1


def require_steps_left(steps: int, error: float, tolerance: float) -> None:
    if steps >= _MOST_STEPS:
        raise ConvergenceError(
            f"Conjugate gradients did not converge: after {_MOST_STEPS} steps the relative residual is "
            f"{error:.1e}, and {tolerance:.0e} is needed. The covariance is close to singular. Remove "
            "duplicate samples, lower --degree, or use --precision full."
        )


def column_dots(first: Array, second: Array) -> Array:
    return np.einsum("ik,ik->k", first, second)


def column_ratios(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
