"""Linkage disequilibrium among neighbouring variants, as a banded stand-in for Z'Z."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distgen.kernels.operator import Array
from distgen.kernels.standardized import Standardized
from distgen.ops.expand import expand_float32
from distgen.runtime import current_runtime

# A window holds two steps of variants, and shares the first of them with the window before.
_STEP = 48
_SAMPLES = 4096
_WINDOWS_PER_TASK, _MOST_TASKS = 48, 1000


@dataclass(frozen=True)
class Linkage:
    """Z'Z within overlapping windows of variants. The first starts a step before the first variant."""

    windows: NDArray[np.float32]

    @classmethod
    def of(cls, genotypes: Standardized) -> Self:
        """Estimated from evenly spaced samples, in one pass."""
        length = _STEP * max(_WINDOWS_PER_TASK, genotypes.n_variants // _STEP // _MOST_TASKS)
        runs = [
            (genotypes.select(slice(max(0, start - _STEP), start + length)), start == 0)
            for start in range(0, genotypes.n_variants, length)
        ]
        return cls(np.concatenate(current_runtime().distribute(lambda run: _windows(*run), runs)))

    def banded(self) -> "Banded":
        """Z'Z, with zeros outside the windows."""
        windows = self.windows.copy()
        windows[:, :_STEP, :_STEP] = 0
        return Banded(windows)

    def inverse(self, penalty: float) -> "Banded":
        """(Z'Z/`penalty` + I)⁻¹, if variants were independent given those between them."""

        def invert(first: int) -> NDArray[np.float32]:
            windows = self.windows[first : first + _WINDOWS_PER_TASK] / penalty + np.eye(2 * _STEP)
            inverses = np.linalg.inv(windows)
            inverses[:, :_STEP, :_STEP] -= np.linalg.inv(windows[:, :_STEP, :_STEP])
            return inverses.astype(np.float32)

        return Banded(
            np.concatenate(current_runtime().map(invert, range(0, len(self.windows), _WINDOWS_PER_TASK)))
        )


@dataclass(frozen=True)
class Banded:
    """A matrix over the variants that is the sum of its windows."""

    windows: NDArray[np.float32]

    def __matmul__(self, effects: Array) -> Array:
        width = effects.shape[1]
        steps = np.pad(effects.astype(np.float32), ((_STEP, -len(effects) % _STEP), (0, 0))).reshape(
            -1, _STEP, width
        )
        parts = self.windows @ np.concatenate([steps[:-1], steps[1:]], axis=1)
        parts[:-1, _STEP:] += parts[1:, :_STEP]
        return parts[:, _STEP:].reshape(-1, width)[: len(effects)].astype(np.float64)


def _windows(run: Standardized, is_first: bool) -> NDArray[np.float32]:
    chosen = slice(0, run.n_samples // 4, -(-run.n_samples // _SAMPLES))  # whole bytes, of four samples each
    padding = (_STEP * is_first, -run.n_variants % _STEP), (0, 0)
    calls = np.pad(
        np.concatenate([run.genotypes.read(*block)[:, chosen].copy() for block in run.blocks]), padding
    )
    levels = np.pad(run.levels.astype(np.float32), padding)
    piece = np.empty((2 * _STEP, 4 * calls.shape[1]), np.float32)
    windows = np.empty((len(calls) // _STEP - 1, 2 * _STEP, 2 * _STEP), np.float32)
    for number, window in enumerate(windows):
        rows = np.arange(number * _STEP, (number + 2) * _STEP)
        expand_float32(calls, rows, levels[rows], 0, piece)
        means = piece @ piece.T / piece.shape[1]
        # The sample may hold no carrier of a rare allele, or too many. Among everybody z has variance 1.
        shrink = np.maximum(means.diagonal(), 1) ** -0.5
        window[:] = run.n_samples * means * np.outer(shrink, shrink)
        np.fill_diagonal(window, run.n_samples)
    return windows
