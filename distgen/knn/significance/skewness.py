"""Takes back what the normal approximation overstates in the score of a rare variant.

One carrier who is a case of a disease of 1% has a score of ten standard deviations, and a chance of 1%.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from distgen.kernels.operator import Array

_TILTS = 0.1 * np.sinh(np.linspace(-7, 7, 160))
# The saddle point is sought among these multiples of a normal score's.
_MULTIPLES = 2 ** (np.arange(-64, 17) / 8)
# Within two standard deviations the normal approximation serves.
_LEAST_CORRECTED = 4.0


class Skewness:
    """The cumulant generating function K of the residuals, as if they were dealt to people at random."""

    def __init__(self, residuals: Array) -> None:
        standard = (residuals - residuals.mean()) / residuals.std()
        # K as a multiple of the normal one, and log K'', which are smooth enough to interpolate.
        self._relative, self._log_curvature = np.empty((2, len(_TILTS)))
        for place, tilt in enumerate(_TILTS):
            weights = np.exp(tilt * standard - (top := (tilt * standard).max()))
            self._relative[place] = (top + np.log(weights.mean())) / (tilt**2 / 2)
            weights /= weights.sum()
            self._log_curvature[place] = np.log(weights @ (standard - weights @ standard) ** 2 + 1e-300)

    def squared(self, scores: Array, levels: Array, counts: Array) -> Array:
        """The squares of standardised scores, each lowered to the χ² that is as unlikely as it really is.

        Args:
            levels: For each variant, the centred value of each 2-bit code.
            counts: How many people have it.
        """
        squares = scores**2
        if (far := squares > _LEAST_CORRECTED).any():
            levels, counts, sizes = levels[far], counts[far], np.abs(scores[far])
            levels = levels / np.sqrt((counts * levels**2).sum(axis=1, keepdims=True))
            both = np.logaddexp(*(self._log_tail(sizes, side * levels, counts) for side in (1, -1)))
            squares[far] = np.clip(ndtri_exp(both - np.log(2)) ** 2, _LEAST_CORRECTED, squares[far])
        return squares

    def _log_tail(self, sizes: Array, levels: Array, counts: Array) -> Array:
        """Of the chance that each score exceeds its size, by Barndorff-Nielsen's saddle-point formula."""
        tilts = (sizes[:, None] * _MULTIPLES)[:, :, None] * levels[:, None]
        generating = (counts[:, None] * tilts**2 * np.interp(tilts, _TILTS, self._relative)).sum(axis=2) / 2
        gains = sizes[:, None] ** 2 * _MULTIPLES - generating
        gain, tilts = np.maximum(gains.max(axis=1), 1e-9), tilts[np.arange(len(sizes)), gains.argmax(axis=1)]
        curvature = (counts * tilts**2 * np.exp(np.interp(tilts, _TILTS, self._log_curvature))).sum(axis=1)
        root = np.sqrt(2 * gain)
        # The formula fails at the largest score that is possible. There Chernoff's bound is exact.
        return np.minimum(log_ndtr(-root - np.log(curvature / root**2) / (2 * root)), -gain)
