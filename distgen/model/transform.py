"""The rank-based inverse normal transform, fitted on the training people."""

import zlib
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distgen.errors import DistgenError

# Each knot is a mean over at least this many people, and over about this stretch of scores.
_FEWEST = 5
_STEP = 0.1


@dataclass(frozen=True)
class RankNormal:
    """Maps the value of rank r among n training values to Φ⁻¹((r − ½)/n), with ties at their mean rank.

    It keeps no person's value, only a grid of under a hundred knots.

    Attributes:
        knots: Rising trait values, each the mean of several people.
        scores: The mean score at each knot.
        limits: The lowest and the highest training score.
        checksum: Recognises the training values when they come back, whose ranks then give exact scores.
    """

    knots: list[float]
    scores: list[float]
    limits: list[float]
    checksum: int

    @classmethod
    def fit(cls, values: ArrayLike) -> Self:
        """Fit to the training values. NaN is ignored."""
        ordered = _ordered(values)
        scores = _scores(ordered)
        starts = [0]
        for edge in np.flatnonzero(np.diff(np.floor(scores / _STEP))) + 1:
            if edge - starts[-1] >= _FEWEST and len(ordered) - edge >= _FEWEST:
                starts.append(int(edge))
        if len(starts) < 2:
            raise DistgenError(
                f"--transform rank-normal needs at least {_FEWEST} lower and {_FEWEST} higher values of the "
                "trait among the training people. Leave it out."
            )
        sizes = np.diff([*starts, len(ordered)])
        knots, means = ((np.add.reduceat(x, starts) / sizes).tolist() for x in (ordered, scores))
        return cls(knots, means, scores[[0, -1]].tolist(), zlib.crc32(ordered.data))

    def apply(self, values: ArrayLike) -> NDArray[np.float64]:
        """The scores of the values, with NaN where they are missing.

        The training values, all together and in any order, get their exact scores. Any others are
        interpolated on the grid, each on its own, and stay within the range of the training scores.
        """
        values = np.asarray(values, np.float64)
        ordered = _ordered(values)
        if len(ordered) and zlib.crc32(ordered.data) == self.checksum:
            exact = np.append(_scores(ordered), np.nan)
            return exact[np.searchsorted(ordered, values)]
        knots, scores = np.array(self.knots), np.array(self.scores)
        # The end stretches run on beyond the outer knots.
        stretch = np.clip(np.searchsorted(knots, values) - 1, 0, len(knots) - 2)
        slopes = np.diff(scores) / np.diff(knots)
        lowest, highest = self.limits
        return np.clip(scores[stretch] + slopes[stretch] * (values - knots[stretch]), lowest, highest)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls(**saved)


def _ordered(values: ArrayLike) -> NDArray[np.float64]:
    # Adding zero turns -0.0 into 0.0, so that the checksum cannot depend on their order.
    values = np.asarray(values, np.float64) + 0.0
    return np.sort(values[~np.isnan(values)])


def _scores(ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    from scipy.special import ndtri

    below, through = (np.searchsorted(ordered, ordered, side) for side in ("left", "right"))
    return ndtri((below + through) / (2 * len(ordered)))
