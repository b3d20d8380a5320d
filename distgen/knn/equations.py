"""MINQUE's equations, F θ = u, pooled over groups of samples, and their solution within bounds."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import nnls

from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.knn.solver import Solver

# Below this, the smallest pivot of the scaled equations is rounding noise.
_SMALLEST_PIVOT = 1e-6
# A prior that holds the kernel spreads a trace over many directions, so few probes fix its size.
_SANDWICH_PROBES = 8


def unweighted_equations(solvers: Sequence[Solver]) -> tuple[Array, Array]:
    """F, exact or else one estimate for each probe, and u of MINQUE(0), where V = I."""
    matrices, targets = [], []
    for solver in solvers:
        basis = solver.fixed.basis
        products = solver.trait_and_basis_products()
        outer, inner = products[:, :, 1:], basis.T @ products[:, :, 1:]
        if solver.terms.has_gram:
            matrices.append(solver.terms.gram()[None] - 2 * _inner(outer, outer) + _inner(inner, inner))
        else:
            traces = solver.terms.n_samples * solver.terms.mean_diagonals - inner.trace(axis1=1, axis2=2)
            matrices.append(_probed_gram(solver, traces[:-1], traces[-1]))
        targets.append(products[:, :, 0] @ solver.trait)
    return np.sum(matrices, axis=0), np.sum(targets, axis=0)


def _probed_gram(solver: Solver, traces: Array, freedom: float) -> Array:
    """tr(ΠH_rΠH_s) once for each probe. Only tr(E_r E_s) is left to them, with E a kernel less its multiple of I."""
    (products,) = solver.projected_probe_products()
    probes, count = products[-1], products.shape[2]
    excess = products[:-1] - (traces / freedom)[:, None, None] * probes
    by_probe = np.ascontiguousarray(excess.transpose(2, 0, 1))
    squares = count * (by_probe @ by_probe.transpose(0, 2, 1))
    if len(traces) == 1:
        # z'Ez averages zero, and for a product kernel z'E²z follows it with about this slope.
        zeros = count * np.einsum("ib,ib->b", excess[0], probes)
        squares[:, 0, 0] -= squares.mean() / max(traces[0], 1e-300) * zeros
    whole = np.append(traces, freedom)
    return np.outer(whole, whole) / freedom + np.pad(squares, ((0, 0), (0, 1), (0, 1)))


def weighted_equations(solvers: Sequence[Solver], *, rough_probes: int | None = None) -> tuple[Array, Array]:
    """Estimates of F, one for each probe or the one that is exact, and u, at the solvers' components.

    With `rough_probes`, an estimate of F comes from only that many, and from rough solves.
    """
    matrices, targets = [], []
    for solver in solvers:
        solved = solver.solve(solver.trait[:, None])
        targets.append(solver.terms.each(solved)[:, :, 0] @ solved[:, 0])
        parts = []
        for probes in solver.probes(rough_probes):
            solved = solver.solve(probes, rough=bool(rough_probes))
            left = solver.solve_each(solver.terms.each(probes), solved, rough=bool(rough_probes))
            parts.append(np.einsum("rib,sib->brs", left, solver.terms.each(solved)))
        shares = np.concatenate(parts)
        matrices.append(shares.sum(axis=0, keepdims=True) if solver.exact else shares * len(shares))
    estimates = np.sum(matrices, axis=0)
    return (estimates + estimates.transpose(0, 2, 1)) / 2, np.sum(targets, axis=0)


def target_covariance(solvers: Sequence[Solver], theta: Array, *, weighted: bool) -> Array:
    """The covariance of u when the trait's components are `theta`: 2 tr(A_r V A_s V), with A_r = P H_r P."""
    covariance = _weighted_covariance if weighted else _unweighted_covariance
    total = np.sum([covariance(solver, theta) for solver in solvers], axis=0)
    return total + total.T


def _unweighted_covariance(solver: Solver, theta: Array) -> Array:
    total = np.zeros((len(theta), len(theta)))
    for once in solver.projected_probe_products():
        # Every A_s A_r z, which gives both V A_r z and A_s V z. The last term's A is only the projection.
        left, right = [], theta[-1] * once
        for weight, form in zip(theta[:-1], once, strict=False):
            twice = solver.fixed.remove(solver.terms.each(form))
            left.append(np.tensordot(theta, twice, axes=1))
            twice *= weight
            right += twice
        left.append(np.tensordot(theta, once, axes=1))
        total += [_inner(side[None], right)[0] for side in left]
    return total


def _weighted_covariance(solver: Solver, theta: Array) -> Array:
    def quadratic_forms(vectors: Array) -> Array:
        solved = solver.solve(vectors, rough=True)
        return solver.solve_each(solver.terms.each(solved), solver.solve(solved, rough=True), rough=True)

    total = np.zeros((len(theta), len(theta)))
    for probes in solver.probes(_SANDWICH_PROBES):
        left = [solver.terms.combined(theta, form) for form in quadratic_forms(probes)]
        total += _inner(np.stack(left), quadratic_forms(solver.terms.combined(theta, probes)))
    return total


def minimise(matrix: Array, target: Array, lower: Array | None = None) -> Array:
    """The θ ≥ `lower` that minimises θ'Fθ − 2u'θ."""
    scales, factor = _factorise(matrix)
    if lower is None:
        return cho_solve((factor, True), target / scales) / scales
    # With F = LL', that is the least-squares problem |L'θ − L⁻¹u|².
    reduced = solve_triangular(factor, (target - matrix @ lower) / scales, lower=True)
    size = np.linalg.norm(reduced) or 1.0
    return lower + nnls(factor.T, reduced / size)[0] * size / scales


def invert(matrix: Array) -> Array:
    scales, factor = _factorise(matrix)
    return cho_solve((factor, True), np.diag(1 / scales)) / scales[:, None]


def _factorise(matrix: Array) -> tuple[Array, Array]:
    if (matrix.diagonal() > 0).all():
        scales = np.sqrt(matrix.diagonal())
        scaled = matrix / np.outer(scales, scales)
        if np.linalg.eigvalsh(scaled)[0] > _SMALLEST_PIVOT**2:
            return scales, np.linalg.cholesky(scaled)
    remedy = (
        "Lower --degree, use fewer kernels, do without --unconstrained, or"
        if len(matrix) > 2
        else "Check the kernel, or"
    )
    raise DistgenError(
        "The variance components cannot be told apart: on these samples one term of the covariance is a "
        f"combination of the others. {remedy} use more samples and variants."
    )


def _inner(first: Array, second: Array) -> Array:
    return first.reshape(len(first), -1) @ second.reshape(len(second), -1).T
