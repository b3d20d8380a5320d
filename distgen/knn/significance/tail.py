"""Tail probabilities of a ratio of quadratic forms in normal variables, with a small relative error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq

from distgen.kernels.operator import Array

#: A smaller p-value is reported as this.
SMALLEST_P = 1e-300

# Three hyperbolas through the saddle point, in units of its width: bent left, upright and bent right.
_STEP = 0.125
_PLACES = np.arange(104) * _STEP
_BENDS = np.array([[-0.4], [0.0], [0.4]])
_PATHS = _BENDS * (np.cosh(_PLACES) - 1) + 1j * np.sinh(_PLACES)
_SEGMENTS = (_BENDS * np.sinh(_PLACES) + 1j * np.cosh(_PLACES)) * np.where(_PLACES, _STEP, _STEP / 2)


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues of a symmetric matrix S, and how often each occurs.

    Attributes:
        counts: They add up to the size of S. Estimated ones need not be whole.
        noise: The variance that random probes leave in the estimate of tr(S²).
    """

    values: Array
    counts: Array
    noise: float = 0.0

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """That of the block-diagonal matrix."""
        values, counts = zip(*((part.values, part.counts) for part in parts), strict=True)
        return cls(np.concatenate(values), np.concatenate(counts), sum(part.noise for part in parts))

    @property
    def mean(self) -> float:
        return float(self.counts @ self.values / self.counts.sum())

    @property
    def variance(self) -> float:
        """Of x'Sx less its mean times x'x, for a standard normal x."""
        return float(2 * self.counts @ (self.values - self.mean) ** 2)

    def with_trace(self, trace: float) -> Self:
        """Shifted to a trace that is known better than probes can tell it."""
        return type(self)(self.values + (trace / self.counts.sum() - self.mean), self.counts, self.noise)

    def tail(self, ratio: float) -> float:
        """The chance that x'Sx / x'x exceeds `ratio`, for a standard normal x."""
        weights = self.values - ratio
        if not weights.any():
            return 1.0
        if self.counts @ weights > 0:
            return 1 - _chance_positive(-weights, self.counts)
        return max(_chance_positive(weights, self.counts), SMALLEST_P)


def _chance_positive(weights: Array, counts: Array) -> float:
    """P(Σ w χ² > 0), as the integral of M(s)/(2πis) along a path that passes the poles on their left.

    Through the saddle point the integrand hardly oscillates, so nothing cancels however small the result is.
    """
    if weights.max() <= 0:
        return 0.0
    rates = weights / weights.max()
    saddle = brentq(lambda s: counts @ (rates / (1 - rates * s)) - 2 / s, 1e-12, 1 - 1e-12, rtol=1e-7)
    height = math.exp(-counts @ np.log1p(-rates * saddle) / 2) / saddle
    # About the saddle point, 1/s is one more factor of the same form as the others.
    rates, halves = np.append(rates / (1 - rates * saddle), -1 / saddle), np.append(counts / 2, 1)
    width = 1 / math.sqrt(halves @ rates**2)
    rates *= width

    def log_size(points: np.ndarray) -> Array:
        across, up = points.real[..., None] * rates, points.imag[..., None] * rates
        return -np.log((1 - across) ** 2 + up**2) @ halves / 2

    # All three give the same integral. The one along which the integrand is least loses the least.
    best = np.logaddexp.reduce(log_size(_PATHS[:, ::4]) + _PLACES[::4], axis=1).argmin()
    path = _PATHS[best]
    phase = np.arctan2(np.outer(path.imag, rates), 1 - np.outer(path.real, rates)) @ halves
    return float(height * width * (np.exp(log_size(path) + 1j * phase) @ _SEGMENTS[best]).imag / math.pi)
