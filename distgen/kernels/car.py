"""The conditional autoregressive kernel. It is an inverse, and so the one kernel that is computed whole."""

from functools import cached_property

import numpy as np
from scipy.linalg import inv

from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.kernels.recipe import Recipe
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import to_matrix
from distgen.kernels.tiles import Tiles
from distgen.runtime import current_runtime
from distgen.runtime.progress import Advance

MOST_SAMPLES = 10_000
# Two rows of the IBS kernel that differ by less than its rounding come from the same genotypes.
_SAME_PERSON = 2e-5


class CarKernel(Recipe):
    """K = (D − γS)⁻¹, where S is the IBS kernel with a zero diagonal, and D = diag(S1).

    In that model a person's value, given everybody else's, is γ times their mean weighted by S. So a new person's
    row is γ·s'K/Σs, where s is their IBS with the others.

    Args:
        among: The IBS kernel of the people who define it.
        between: That between new people and those, for their rows.
    """

    def __init__(self, among: Recipe, between: Recipe | None, gamma: float) -> None:
        if among.grid.n_rows > MOST_SAMPLES:
            raise DistgenError(
                f"The car kernel inverts a matrix of all {among.grid.n_rows:,} people, and is limited to "
                f"{MOST_SAMPLES:,}. Use --kind ibs, or --keep fewer people."
            )
        self._among, self._between, self._gamma = among, between, gamma
        self.entry_cost, self.fast = among.entry_cost, among.fast
        self.lay_out((between or among).grid.n_rows, among.grid.n_rows if between else None)
        current_runtime().require_memory(
            self.work_bytes(), "The car kernel", "Raise --memory, or use --kind ibs."
        )

    @property
    def filled_on(self) -> str:
        return "cpu"

    def prepare(self) -> None:
        _ = self._matrix

    def describe(self) -> list[object]:
        return [(self._between or self._among).fingerprint(), self._gamma]

    def work_bytes(self) -> int:
        return self._among.work_bytes() + 24 * self.grid.n_columns * max(
            self.grid.n_rows, self.grid.n_columns
        )

    def fill(self, tiles: Tiles, advance: Advance) -> dict[str, int]:
        matrix = self._matrix
        tiles.for_each(lambda i, k, tile: np.copyto(tile, matrix[tiles.rows[i], tiles.columns[k]]))
        if self.grid.symmetric:
            tiles.mirror()
        advance(len(tiles))
        return {}

    @cached_property
    def _matrix(self) -> np.ndarray:
        similar = to_matrix(self._among)
        precision = -self._gamma * similar
        np.fill_diagonal(precision, similar.sum(axis=1) - similar.diagonal())
        with current_runtime().blas_threads():
            kernel = inv(precision.T, overwrite_a=True, check_finite=False)
            if self._between is None:
                return kernel.astype(np.float32)
            new = to_matrix(self._between)
            rows = new @ kernel
        rows *= self._gamma / new.sum(axis=1, keepdims=True)
        # Whoever is among the people already keeps their own row.
        for row, closest in enumerate(new.argmax(axis=1)):
            if np.sqrt(np.mean((new[row] - similar[closest]) ** 2)) < _SAME_PERSON:
                rows[row] = kernel[closest]
        return rows.astype(np.float32)


def mean_correlation(genotypes: Standardized) -> float:
    """Between two different variants, among these samples, with the frequency's mean for a missing call."""
    counts, levels, n_samples = genotypes.genotypes.counts, genotypes.levels, genotypes.n_samples
    means = (counts * levels).sum(axis=1) / n_samples
    variances: Array = (counts * (levels - means[:, None]) ** 2).sum(axis=1) / n_samples
    varies = variances > 1e-12
    if (count := np.count_nonzero(varies)) < 2:
        return 0.0
    total = genotypes.multiply(varies / np.sqrt(np.where(varies, variances, 1)))
    return float((total.var() - count) / (count * (count - 1)))
