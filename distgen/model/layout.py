"""What a model freezes about a trait of several numbers a person."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.tables import examples
from distgen.data.traits import Trait
from distgen.data.values import names_in
from distgen.errors import DistgenError
from distgen.kernels.operator import Array

#: Where on [0, 1] the mean curve is kept.
GRID = np.linspace(0, 1, 201)
# A curve keeps its end value for this share of its span beyond each end. Further out nothing is known.
_REACH = 0.1
# A mean over fewer people would give their values away.
_FEWEST = 5


@dataclass(frozen=True)
class Layout:
    """The cells of a vector or a matrix, or the span of a curve, with the training people's mean there.

    Attributes:
        names: A vector's traits, or a curve's time.
        shape: A matrix's rows and columns.
        span: From the first to the last time that several training people reach, rounded outwards.
        mean: Of each cell, or of a curve on `GRID`.
        sd: About that mean: of each of a vector's traits, and otherwise one for all.
    """

    kind: str
    names: list[str]
    shape: list[int]
    span: list[float]
    mean: list[float]
    sd: list[float]

    @classmethod
    def fit(cls, trait: Trait, smooth: Callable[[Array, Array], Array]) -> Self:
        """Learn from the training people. `smooth` takes times on [0, 1] and values to the mean on `GRID`."""
        assert trait.measures is not None
        values, names, span = trait.measures.values, list(trait.measures.names), []
        known = ~np.isnan(values)
        if trait.measures.times is not None:
            span = _span(trait, np.where(known, trait.measures.times, np.nan))
            t = (trait.measures.times - span[0]) / (span[1] - span[0])
            known &= np.abs(t - 0.5) <= 0.5 + _REACH
            t, values = t[known], values[known]
            mean = smooth(t, values)
            sd = np.std(values - np.interp(t, GRID, mean), keepdims=True)
        else:
            counts, totals = known.sum(axis=0), np.nansum(values, axis=0, dtype=float)
            mean = np.where(counts >= _FEWEST, totals / counts.clip(1), totals.sum() / counts.sum())
            squares = np.nansum(np.square(values - mean), axis=0)
            sd = np.sqrt(squares / counts.clip(1) if names else squares.sum(keepdims=True) / counts.sum())
            if names and (poor := (counts < _FEWEST) | (sd <= 1e-12 * np.abs(mean))).any():
                raise DistgenError(
                    f"The trait {names[poor.argmax()]!r} is constant, or under {_FEWEST} training people have it. "
                    "Take it out of --trait."
                )
        return cls(trait.kind, names, list(trait.measures.shape), span, mean.tolist(), sd.tolist())

    def observed(self, trait: Trait) -> np.ndarray:
        """People × cells, or × their measurements in order of time, with NaN where there is none."""
        assert trait.measures is not None
        values, names, shape = trait.measures.values, trait.measures.names, trait.measures.shape
        if list(shape) != self.shape:
            raise DistgenError(
                f"The model predicts matrices of {self.shape}, and these are {list(shape)}. Check --pheno."
            )
        if self.kind != "vector":
            return values
        if unknown := [name for name in names if name not in self.names]:
            raise DistgenError(
                f"The model predicts {examples(self.names, 20)}, not {examples(unknown)}. Check --trait."
            )
        return pd.DataFrame(values, columns=names).reindex(columns=self.names).to_numpy()

    def times_of(self, people: Cohort) -> Array | None:
        """Of a curve, people × times: their own, or without any, eleven across the span."""
        measures = people.trait and people.trait.measures
        if measures and measures.times is not None:
            return measures.times if self.span else None
        return np.tile(self.asked(None), (len(people), 1)) if self.span else None

    def asked(self, times: Any) -> Array:
        """The times that an option lists."""
        if times is None:
            return np.linspace(self.span[0], self.span[1], 11).round(12)
        numbers = pd.to_numeric(pd.Series(names_in(times), dtype=object), errors="coerce").to_numpy(float)
        if not len(numbers) or not self.reaches(numbers).all():
            raise DistgenError(
                f"--at cannot be {examples(names_in(times), 20)}. The model was fitted on {self.names[0]} from "
                f"{self.span[0]:.14g} to {self.span[1]:.14g}: give numbers in that range, separated by commas."
            )
        return numbers

    def reaches(self, times: Array) -> np.ndarray:
        return np.abs((times - self.span[0]) / np.ptp(self.span) - 0.5) <= 0.5 + _REACH

    def on_unit_interval(self, times: Array) -> Array:
        return np.nan_to_num((times - self.span[0]) / np.ptp(self.span)).clip(0, 1)

    def expected(self, times: Array | None) -> Array:
        """The training mean of each cell, or at these times."""
        return (
            np.array(self.mean) if times is None else np.interp(self.on_unit_interval(times), GRID, self.mean)
        )

    def evaluate(self, observed: Array, predicted: Array, times: Array | None) -> dict[str, float | None]:
        """Metrics over all measurements, as departures from the training mean, so that its course is no gain.

        A vector's traits are each in units of their SD.
        """
        scale = np.array(self.sd) if self.kind == "vector" else 1.0
        known, mean = ~np.isnan(observed + predicted), self.expected(times)
        truth, guess = (((values - mean) / scale)[known] for values in (observed, predicted))
        n = int(known.any(axis=1).sum())
        mse = float(np.mean((truth - guess) ** 2)) if n > 1 else None
        varies = mse is not None and np.ptp(truth) > 0
        return {
            "n": n,
            "measurements": len(truth),
            "mse": mse,
            "correlation": float(np.corrcoef(truth, guess)[0, 1]) if varies and np.ptp(guess) > 0 else None,
            "r2": float(1 - mse / np.mean(truth**2)) if varies else None,
        }


def _span(trait: Trait, times: Array) -> list[float]:
    """A stray time, such as an age of 999, must not squeeze everybody else's into one piece of the spline."""
    assert trait.measures is not None
    clock, times = trait.measures.names[0], times[~np.isnan(times).all(axis=1)]
    firsts, lasts = np.sort(np.nanmin(times, axis=1)), np.sort(np.nanmax(times, axis=1))
    if firsts[0] == lasts[-1]:
        raise DistgenError(
            f"Every training measurement of {trait.name!r} has the same {clock}, so there is no curve. "
            "Check --time, or give one row a person and leave it out."
        )
    if len(times) < _FEWEST or (first := firsts[_FEWEST - 1]) >= (last := lasts[-_FEWEST]):
        raise DistgenError(
            f"A curve of {trait.name!r} needs {_FEWEST} training people at each end of a stretch of {clock}, and "
            "there are fewer. Check --time, or give one row a person and leave it out."
        )
    digits = 1 - int(np.floor(np.log10(last - first)))
    ends = np.floor(first * 10.0**digits + 1e-9), np.ceil(last * 10.0**digits - 1e-9)
    return [round(float(end) / 10.0**digits, digits) for end in ends]
