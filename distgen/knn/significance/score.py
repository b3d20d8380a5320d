"""The efficient score test of one combination of terms, given the components of the null model."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain, tee
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from distgen.kernels.operator import Array
from distgen.knn.conjugate import column_dots
from distgen.knn.equations import minimise, unweighted_equations, weighted_equations
from distgen.knn.significance.spectrum import (
    count_probes,
    draw_probes,
    estimated_spectra,
    joined_spectra,
    settled_tail,
)
from distgen.knn.significance.tail import Spectrum
from distgen.knn.solver import Solver

# An error in the projection on the null's terms counts only by its square, so few probes fix it.
_PROJECTION_PROBES = 16
# Probes are added until the statistic's mean is known to this share of its standard deviation.
_CENTRE_ERROR, _CENTRE_PROBES, _MOST_CENTRE_PROBES = 0.04, 48, 480


class ScoreTest:
    """Refers y'PHPy / y'Py to its distribution under the null model, which the trait's scale does not enter.

    Args:
        solvers: One for each independent group of samples. They must stay at `null` while the test is in use.
        form: H, as a weight for each term.
        null: The components of the null model, or None if it has only the residual.
        random: For probes.
    """

    def __init__(
        self, solvers: Sequence[Solver], form: Array, null: Array | None, random: np.random.Generator
    ) -> None:
        self._solvers, self._form, self._null, self._random = solvers, form, null, random
        self._diagonal = np.concatenate([form @ _projected_diagonals(solver) for solver in solvers])
        self._freedom = sum(len(solver.trait) - solver.fixed.basis.shape[1] for solver in solvers)
        if solvers[0].exact:
            spectra = iter([Spectrum.joined([self._eigenvalues(solver) for solver in solvers])])
        else:
            spectra = self._estimates()
        # A copy of this starts from the first estimate again, and computes only those that are new.
        (self._spectra,) = tee(spectra, 1)

    @classmethod
    def together(
        cls, solvers: Sequence[Solver], tested: NDArray[np.bool_], random: np.random.Generator
    ) -> Self:
        """Of the terms marked in `tested`, against noise alone. Each weighs as much variance as any other."""
        traces = np.hstack(list(map(_projected_diagonals, solvers))).sum(axis=1)
        form = np.divide(traces[-1], traces, out=np.zeros(len(tested)), where=tested & (traces > 0))
        form[-1] = -form @ traces / traces[-1]
        return cls(solvers, form, None, random)

    @classmethod
    def alone(cls, solvers: Sequence[Solver], term: int, null: Array, random: np.random.Generator) -> Self:
        """Of one term, less its projection on all the others, whose components are `null`."""
        for solver in solvers:
            solver.set_components(null)
        information = weighted_equations(solvers, rough_probes=_PROJECTION_PROBES)[0].mean(axis=0)
        form, others = np.ones(len(null)), np.arange(len(null)) != term
        form[others] = -minimise(information[np.ix_(others, others)], information[others, term])
        return cls(solvers, form, null, random)

    def p_values(self, traits: Sequence[Array]) -> Array:
        """For each column of `traits`, which has a block for each group."""
        solved, (forms, totals) = [], np.zeros((2, traits[0].shape[1]))
        for solver, block in zip(self._solvers, traits, strict=True):
            solved.append(solver.fixed.remove(block) if self._null is None else solver.solve(block))
            forms += column_dots(solved[-1], solver.terms.combined(self._form, solved[-1]))
            totals += column_dots(solved[-1], block)
        first, scale = next(copy(self._spectra)), totals / self._freedom
        added = _fourth_cumulants(np.vstack(solved)) / scale**2 * self._diagonal.var() * len(self._diagonal)
        shrinkage = np.sqrt(first.variance / np.maximum(first.variance + added, 1e-300))
        ratios = first.mean + (forms / totals - first.mean) * shrinkage
        return np.array([settled_tail(copy(self._spectra), ratio) for ratio in ratios])

    def _eigenvalues(self, solver: Solver) -> Spectrum:
        remove, basis, identity = solver.fixed.remove, solver.fixed.basis, np.eye(len(solver.trait))
        form = remove(remove(solver.terms.combined(self._form, identity)).T)
        if self._null is None:
            values = eigh(form, eigvals_only=True, overwrite_a=True)
        else:
            # P is singular along the design, where the form vanishes anyway.
            inverse = solver.solve(identity)
            inverse += inverse.diagonal().mean() * basis @ basis.T
            values = eigh(form, inverse, type=2, eigvals_only=True, overwrite_a=True, overwrite_b=True)
        values = values[np.argsort(np.abs(values))[basis.shape[1] :]]
        return Spectrum(values, np.ones(len(values)))

    def _estimates(self) -> Iterator[Spectrum]:
        def of_group(solver: Solver) -> Iterator[Spectrum]:
            combined, weighting = solver.terms.combined, None
            if self._null is not None:
                weighting = partial(combined, self._null), partial(solver.solve, rough=True)
            probes = draw_probes(solver.fixed, count_probes(self._freedom), self._random)
            return estimated_spectra(partial(combined, self._form), solver.fixed, probes, weighting)

        spectra = joined_spectra([of_group(solver) for solver in self._solvers])
        first = next(spectra)
        trace = self._diagonal.sum() if self._null is None else self._trace(self._null, first.variance)
        return (spectrum.with_trace(trace) for spectrum in chain([first], spectra))

    def _trace(self, null: Array, variance: float) -> float:
        """tr(PH). P is near a line in V, and tr(H) and tr(VH) are known, so their probes serve as controls."""
        grams = unweighted_equations(self._solvers)[0]
        known = np.array([self._diagonal.sum(), *([null @ grams[0] @ self._form] if len(grams) == 1 else [])])

        def draw(solver: Solver) -> Array:
            probes = draw_probes(solver.fixed, _CENTRE_PROBES, self._random)
            product = solver.fixed.remove(solver.terms.combined(self._form, probes))
            sides = solver.solve(probes), probes, solver.terms.combined(null, probes)
            return np.column_stack([column_dots(side, product) for side in sides[: len(known) + 1]])

        draws = np.empty((0, len(known) + 1))
        while True:
            draws = np.vstack([draws, sum(map(draw, self._solvers))])
            centred = draws - draws.mean(axis=0)
            corrected = (
                draws[:, 0] - (draws[:, 1:] - known) @ np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0]
            )
            if (
                corrected.var() <= _CENTRE_ERROR**2 * variance * len(draws)
                or len(draws) >= _MOST_CENTRE_PROBES
            ):
                return float(corrected.mean())


def _projected_diagonals(solver: Solver) -> Array:
    """The diagonal of ΠH_rΠ for every term, where Π removes the design."""
    basis, products = solver.fixed.basis, solver.trait_and_basis_products()[:, :, 1:]
    return solver.terms.diagonals - np.einsum("ik,rik->ri", basis, products + solver.fixed.remove(products))


def _fourth_cumulants(residuals: Array) -> Array:
    """Each column's, as far as it exceeds what chance gives a normal one.

    It adds to the statistic's variance through the diagonal of H. That matters for a rare disease or a skewed
    trait where the diagonal varies much, as it does with rare variants and in K∘K.
    """
    squares = residuals**2
    normal = 3 + 2 * math.sqrt(24 / len(residuals))
    return np.maximum((squares**2).mean(axis=0) - normal * squares.mean(axis=0) ** 2, 0)
