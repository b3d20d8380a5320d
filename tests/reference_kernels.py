"""Every input kernel, and models of several, in float64 and straight from their definitions."""

from functools import reduce
from itertools import combinations_with_replacement

import numpy as np

from tests import reference


def usable(dosages):
    return np.fmin.reduce(dosages) < np.fmax.reduce(dosages)


def kernel(
    g,
    kind="product",
    *,
    p=None,
    coding="standardized",
    weights=None,
    missing="mean",
    offset=1.0,
    power=2,
    bandwidth=1.0,
    gamma=None,
):
    """Of samples × usable variants, with NaN for a missing call. `p` is by default their own frequencies."""
    p = np.nanmean(g, axis=0) / 2 if p is None else p
    q, called = 1 - p, ~np.isnan(g)
    w = np.ones(len(p)) if weights is None else weights / weights.mean()
    divisors = 1.0 * called @ called.T if missing == "pairwise" else len(p)
    if kind == "identity":
        return np.eye(len(g))
    if kind == "ibs":
        # A missing call is 0, 1 or 2 copies with Hardy-Weinberg's chances, or else it does not count.
        chances = [
            np.where(called, g == a, (missing == "mean") * f) for a, f in enumerate([q**2, 2 * p * q, p**2])
        ]
        pairs = [(a, b) for a in range(3) for b in range(3)]
        return sum((1 - abs(a - b) / 2) * (w * chances[a]) @ chances[b].T for a, b in pairs) / divisors
    if kind == "car":
        similar = kernel(g, "ibs", p=p, weights=weights, missing=missing) * (1 - np.eye(len(g)))
        gamma = mean_correlation(g, p) if gamma is None else gamma
        return np.linalg.inv(np.diag(similar.sum(axis=1)) - gamma * similar)
    if kind == "dominance":
        z = np.select([g == 0, g == 1, g == 2], [-2 * p**2, 2 * p * q, -2 * q**2])
        z = z / (2 * p * q) if coding == "standardized" else z
    elif coding == "raw":
        z = np.where(called, g, 2 * p * (missing == "mean"))
    else:
        z = np.nan_to_num(g - 2 * p) / (np.sqrt(2 * p * q) if coding == "standardized" else 1)
    k = (w * z) @ z.T / divisors
    if kind == "polynomial":
        return (offset + k) ** power
    if kind == "gaussian":
        return np.exp(-(k.diagonal()[:, None] + k.diagonal() - 2 * k) / (2 * bandwidth))
    return k


def mean_correlation(g, p):
    filled = np.where(np.isnan(g), 2 * p, g)
    correlations = np.corrcoef(filled[:, filled.std(axis=0) > 1e-9].T)
    return correlations[np.triu_indices(len(correlations), 1)].mean()


def terms(kernels, degree):
    products = (combinations_with_replacement(kernels, count) for count in range(1, degree + 1))
    return [*(reduce(np.multiply, factors) for each in products for factors in each), np.eye(len(kernels[0]))]


def draw(theta, h, seed=0):
    v = reference.covariance(theta, h)
    return np.linalg.cholesky(v) @ np.random.default_rng(seed).standard_normal(len(v))


def blocks(h, rows):
    return [term[np.ix_(rows, rows)] for term in h]


def blup(theta, h, x, y, train, test):
    genetic = reference.covariance(theta[:-1], h[:-1])
    inverse = np.linalg.inv(genetic[np.ix_(train, train)] + theta[-1] * np.eye(len(train)))
    beta = np.linalg.solve(x[train].T @ inverse @ x[train], x[train].T @ inverse @ y[train])
    return x[test] @ beta + genetic[np.ix_(test, train)] @ inverse @ (y[train] - x[train] @ beta)
