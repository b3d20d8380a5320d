"""The methods, written slowly and plainly in float64, straight from their definitions."""

from itertools import product

import numpy as np
from scipy.optimize import minimize

from distgen.ops.packed import unpack


def dosages_of(genotypes):
    """Samples × variants, with NaN for a missing call."""
    calls = unpack(genotypes.read(0, genotypes.n_variants), genotypes.n_samples).T
    return np.where(calls < 0, np.nan, calls)


def kernel(dosages, *, pairwise=False):
    """The product kernel of samples × variants, and each entry's divisor."""
    dosages = dosages[:, np.fmin.reduce(dosages) < np.fmax.reduce(dosages)]
    p = np.nanmean(dosages, axis=0) / 2
    z = np.nan_to_num((dosages - 2 * p) / np.sqrt(2 * p * (1 - p)))
    called = (~np.isnan(dosages)).astype(float)
    divisors = called @ called.T if pairwise else np.full((len(z), len(z)), float(len(p)))
    return z @ z.T / divisors, divisors


def relative_errors(found, exact):
    """The largest and the rms error, relative to √(K_ii·K_kk)."""
    errors = (found - exact) / np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    return np.abs(errors).max(), np.sqrt((errors**2).mean())


def read_triangle(path):
    flat = np.fromfile(path, "<f4")
    n = int(np.sqrt(2 * len(flat)))
    matrix = np.zeros((n, n))
    matrix[np.tril_indices(n)] = flat
    return matrix + np.tril(matrix, -1).T


def write_grm(prefix, matrix, samples):
    matrix[np.tril_indices(len(matrix))].astype("<f4").tofile(f"{prefix}.grm.bin")
    samples.to_frame().to_csv(f"{prefix}.grm.id", sep="\t", header=False, index=False)


def terms(k, degree):
    return [*(k**power for power in range(1, degree + 1)), np.eye(len(k))]


def covariance(theta, h):
    return sum(weight * term for weight, term in zip(theta, h, strict=True))


def projection(v, x):
    inverse = np.linalg.inv(v)
    return inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)


def equations(prior, h, x, y):
    p = projection(covariance(prior, h), x)
    ph = [p @ term for term in h]
    return np.array([[np.sum(a * b.T) for b in ph] for a in ph]), np.array([y @ a @ p @ y for a in ph])


def nonnegative_minimum(f, u):
    """The θ ≥ 0 that minimises θ'Fθ − 2u'θ, by trying every set of free components."""
    candidates = []
    for free in map(np.array, product([False, True], repeat=len(u))):
        theta = np.zeros(len(u))
        theta[free] = np.linalg.solve(f[np.ix_(free, free)], u[free])
        if (theta >= 0).all():
            candidates.append(theta)
    return min(candidates, key=lambda theta: theta @ f @ theta - 2 * u @ theta)


def sandwich(prior, theta, h, x):
    p, v = projection(covariance(prior, h), x), covariance(theta, h)
    forms = [p @ term @ p @ v for term in h]
    inverse = np.linalg.inv(equations(prior, h, x, np.zeros(len(x)))[0])
    return inverse @ np.array([[2 * np.sum(a * b.T) for b in forms] for a in forms]) @ inverse


def average_information(theta, h, x, y):
    p = projection(covariance(theta, h), x)
    working = np.column_stack([term @ p @ y for term in h])
    return working.T @ p @ working / 2


def log_likelihood(theta, h, x, y):
    v = covariance(theta, h)
    determinants = np.linalg.slogdet(v)[1] + np.linalg.slogdet(x.T @ np.linalg.solve(v, x))[1]
    return -(determinants + y @ projection(v, x) @ y) / 2


def reml(groups):
    """The non-negative components that maximise the summed likelihood of (terms, X, y) groups."""
    n_terms, scale = len(groups[0][0]), groups[0][2].var()

    def loss(shares):
        theta = shares * scale
        pairs = [equations(theta, *group) for group in groups]
        slope = sum(u - f @ theta for f, u in pairs) / 2
        return -sum(log_likelihood(theta, *group) for group in groups), -slope * scale

    bounds = [(0, None)] * (n_terms - 1) + [(1e-7, None)]
    return scale * minimize(loss, np.full(n_terms, 1 / n_terms), jac=True, bounds=bounds, tol=1e-14).x


def blup(theta, k, x, y, train, test):
    """Predictions for the rows `test` from the rows `train`, and the fixed effects."""
    genetic = covariance(theta[:-1], terms(k, len(theta) - 1)[:-1])
    inverse = np.linalg.inv(genetic[np.ix_(train, train)] + theta[-1] * np.eye(len(train)))
    beta = np.linalg.solve(x[train].T @ inverse @ x[train], x[train].T @ inverse @ y[train])
    return x[test] @ beta + genetic[np.ix_(test, train)] @ inverse @ (y[train] - x[train] @ beta), beta
