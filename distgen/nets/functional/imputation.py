"""Missing calls, from the calls beside them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distgen.kernels.operator import Array

#: The neighbours on each side.
REACH = 10
_OFFSETS = np.delete(np.arange(-REACH, REACH + 1), REACH)
# A neighbour may be missing too, so each pass starts from the last one's values.
_PASSES = 3


@dataclass(frozen=True)
class Neighbours:
    """A ridge regression of each variant on its neighbours. `slopes` is variants × neighbours."""

    slopes: Array

    @classmethod
    def fit(cls, centred: NDArray[np.float32]) -> Self:
        """Learn from the training people's centred counts (variants × people), with NaN for a missing call."""
        filled = np.nan_to_num(centred)
        m, n = filled.shape
        # Row REACH + j holds variant j's covariance with itself and with each of the following ones.
        band = np.zeros((m + 2 * REACH, 2 * REACH + 1))
        for lag in range(min(2 * REACH + 1, m)):
            band[REACH : REACH + m - lag, lag] = np.einsum("ij,ij->i", filled[: m - lag], filled[lag:]) / n
        own = np.arange(REACH, REACH + m)[:, None]
        among = band[own[..., None] + np.minimum.outer(_OFFSETS, _OFFSETS), abs(_OFFSETS - _OFFSETS[:, None])]
        diagonal = np.arange(len(_OFFSETS))
        among[:, diagonal, diagonal] = among[:, diagonal, diagonal] * (1.02 + len(_OFFSETS) / n) + 1 / n
        with_target = band[own + np.minimum(_OFFSETS, 0), abs(_OFFSETS)]
        return cls(np.linalg.solve(among, with_target[..., None])[..., 0])

    @classmethod
    def ignored(cls, n_variants: int) -> Self:
        """Gives a missing call the mean."""
        return cls(np.zeros((n_variants, len(_OFFSETS))))

    def fill(self, centred: NDArray[np.float32], means: Array) -> NDArray[np.float32]:
        """`centred` without NaN. With its variant's mean added, each value lies between 0 and 2."""
        variant, person = np.nonzero(np.isnan(centred))
        padded = np.pad(np.nan_to_num(centred), ((REACH, REACH), (0, 0)))
        flat, width = padded.reshape(-1), padded.shape[1]
        places, slopes = (variant + REACH) * width + person, self.slopes.T[:, variant]
        for _ in range(_PASSES):
            guess = sum(
                slope * flat[places + lag * width] for lag, slope in zip(_OFFSETS, slopes, strict=True)
            )
            flat[places] = np.clip(guess, -means[variant], 2 - means[variant])
        return padded[REACH:-REACH]
