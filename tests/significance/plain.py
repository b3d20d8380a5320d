"""The score tests, written slowly and plainly from their definitions."""

import numpy as np
from scipy.integrate import quad
from scipy.linalg import block_diag, null_space

from tests import reference


def imhof(weights):
    """P(Σ w χ²₁ > 0), good to about 1e-10 in absolute terms."""
    weights = weights / np.linalg.norm(weights)

    def integrand(t):
        return np.sin(np.arctan(weights * t).sum() / 2) / t * np.exp(-np.log1p((weights * t) ** 2).sum() / 4)

    return 0.5 + quad(integrand, 0, np.inf, limit=2000, epsabs=1e-11)[0] / np.pi


def ratio_p(form, y):
    """Of y'·form·y / y'y, for white noise."""
    return imhof(np.linalg.eigvalsh(form) - y @ form @ y / (y @ y))


def without_design(groups):
    """The terms and the trait of (terms, X, y) groups, in coordinates orthogonal to each design."""
    spaces = [null_space(x.T) for _, x, _ in groups]
    parts = [[space.T @ term @ space for term in h] for space, (h, _, _) in zip(spaces, groups, strict=True)]
    traits = [space.T @ y for space, (_, _, y) in zip(spaces, groups, strict=True)]
    return [block_diag(*blocks) for blocks in zip(*parts, strict=True)], np.concatenate(traits)


def together_p(groups):
    h, y = without_design(groups)
    return ratio_p(sum(term / np.trace(term) for term in h[:-1]), y)


def alone_p(groups, tested):
    null = reference.reml([([*h[:tested], *h[tested + 1 :]], x, y) for h, x, y in groups])
    h, y = without_design(groups)
    whitener = np.linalg.inv(np.linalg.cholesky(reference.covariance(np.insert(null, tested, 0), h)))
    flat = [(whitener @ term @ whitener.T).ravel() for term in h]
    own = flat.pop(tested)
    others = np.column_stack(flat)
    efficient = own - others @ np.linalg.lstsq(others, own)[0]
    return ratio_p(efficient.reshape(len(y), -1), whitener @ y)
