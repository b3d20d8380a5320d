"""Turns the scores of a binary trait, fitted as 0/1, into probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from distgen.kernels.operator import Array

# A higher score never means a lower risk, however badly a small sample turns out.
_LEAST_SLOPE = 0.01


@dataclass(frozen=True)
class Calibration:
    """A logistic curve through the scores."""

    intercept: float
    slope: float

    @classmethod
    def fit(cls, scores: Array, is_case: Array) -> Self:
        """Fit to scores that were predicted without the person's own trait.

        A weak prior centres the slope where a probability moves as the score does. It decides only where
        the scores hardly vary, or separate the classes.
        """
        fraction = is_case.mean()
        unit = fraction * (1 - fraction)
        scaled = (scores - fraction) / unit

        def loss(parameters: Array) -> tuple[float, Array]:
            log_odds, pull = parameters[0] + parameters[1] * scaled, parameters[1] - 1
            excess = expit(log_odds) - is_case
            value = (np.logaddexp(0, log_odds) - is_case * log_odds).sum() + pull**2 / 2
            return value, np.array([excess.sum(), excess @ scaled + pull])

        bounds = [(None, None), (_LEAST_SLOPE, None)]
        level, slope = minimize(loss, [logit(fraction), 1], jac=True, bounds=bounds, tol=1e-13).x
        return cls(float(level - slope * fraction / unit), float(slope / unit))

    def apply(self, scores: Array) -> Array:
        return expit(self.intercept + self.slope * scores)
