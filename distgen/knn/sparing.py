"""The solver for traits that share their passes, where a pass costs only as much as its vectors.

Nearly all vectors are probes, so they are solved to the root of the usual tolerance. If x falls short of Pz by the
residual r = z − Vx, then x'H(z + r) still estimates tr(PH), with a bias of the order of r².
"""

import numpy as np

from distgen.kernels.operator import Array
from distgen.knn.conjugate import ConjugateSolver, column_dots, column_ratios
from distgen.knn.solver import Solver

# The bias is to one side, so it is held to this share of a solve's tolerance.
_BIAS_SHARE = 0.5
_ROUGH_FACTOR = 4


class SparingSolver(ConjugateSolver):
    """Keeps `terms.each` of the solved probes, which gives their residuals at any components without a pass."""

    _solved: Array | None = None
    _without_probes: Array | None = None

    def solve_trait_with_traces(self, *, rough: bool) -> tuple[Array, Array]:
        probes = self._probes
        solved = np.zeros((self.terms.n_terms, len(probes), 0)) if self._solved is None else self._solved
        if added := probes.shape[1] - solved.shape[2]:
            solved = np.pad(solved, ((0, 0), (0, 0), (0, added)))
        allowed = np.sqrt(_BIAS_SHARE * self._tolerance) * (_ROUGH_FACTOR if rough else 1)
        residual = self._rescale(solved)
        error = np.sqrt(np.mean(column_dots(residual, residual) / column_dots(probes, probes)))
        if error > allowed:
            solved = self.terms.each(
                solved[-1] + self._iterate(residual, self.fixed.remove, allowed / error, None)
            )
            residual = self._rescale(solved)
        self._solved = solved
        trait = self.solve(self.trait[:, None], rough=rough, memory="trait")[:, 0]
        return trait, np.einsum("rib,ib->br", solved, probes + residual)

    def trait_and_basis_products(self) -> Array:
        if self._without_probes is None:
            self._without_probes = Solver.trait_and_basis_products(self)
        return self._without_probes

    def _rescale(self, solved: Array) -> Array:
        """Take the best multiple of each solution, since the scale of V may have changed. Returns the residuals."""
        product = self.fixed.remove(np.tensordot(self._theta, solved, axes=1))
        lengths = column_ratios(column_dots(solved[-1], self._probes), column_dots(solved[-1], product))
        solved *= lengths
        return self._probes - lengths * product

    def _trait_start(self) -> Array | None:
        return self._solutions.get("trait")
