"""The fixed effects: from covariates to a design matrix of full rank."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.tables import as_text, examples
from distgen.data.values import declared_missing
from distgen.errors import DistgenError
from distgen.runtime import current_runtime

# A term is collinear if the earlier ones leave less than this share of its standard deviation.
_COLLINEAR = 1e-6
_BLOCK_ROWS = 4096

#: A source column, and for a categorical one the level that the term indicates.
Term = tuple[str, str | None]


@dataclass(frozen=True)
class Design:
    """The terms of the mean, chosen on the training people.

    Attributes:
        terms: Those after the intercept. A categorical column has one for each level but its first.
        levels: The levels of each categorical column that training saw.
        dropped: Why each other term was left out: "constant", "collinear" or "level emptied".
        missing_codes: What --na made missing in each column. It is missing for new people too.
        pcs: The columns that are principal components, which the model adds to any cohort itself.
    """

    terms: list[Term]
    levels: dict[str, list[str]]
    dropped: dict[str, str]
    missing_codes: dict[str, list[str]] = field(default_factory=dict)
    pcs: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, covariates: pd.DataFrame, na: Sequence[str] = (), pcs: Sequence[str] = ()) -> Self:
        """Choose the terms on the rows that have every covariate."""
        covariates = covariates[covariates.notna().all(axis=1)]
        n = len(covariates)
        terms: list[Term] = []
        levels, dropped = {}, {}
        for name, column in covariates.items():
            if pd.api.types.is_numeric_dtype(column.dtype):
                values = column.to_numpy(np.float64)
                if n and np.ptp(values) > 1e-12 * np.abs(values).max():
                    terms.append((name, None))
                else:
                    dropped[name] = "constant"
                continue
            column = column.astype("category")
            labels = np.array(as_text(column.cat.categories).to_pylist(), object)
            seen = np.bincount(column.cat.codes, minlength=len(labels)) > 0
            if seen.sum() > max(5, n / 2):
                raise DistgenError(
                    f"The covariate {name!r} has {seen.sum():,} levels among {n:,} people, as an ID or "
                    "a date would. Turn it into a number, or choose the other covariates with --covar-name."
                )
            dropped |= {_name((name, level)): "level emptied" for level in labels[~seen]}
            if seen.sum() < 2:
                dropped[name] = "constant"
            levels[name] = labels[seen].tolist()
            terms += [(name, level) for level in levels[name][1:]]
        if n <= len(terms) + 1:
            raise DistgenError(
                f"{n:,} training people are too few for the intercept and {len(terms):,} covariate terms. "
                "Use more people, or fewer covariates (--covar-name)."
            )
        current_runtime().require_memory(
            8 * n * len(terms), f"A design with {len(terms):,} covariate terms", "Use fewer (--covar-name)."
        )
        free = _independent(cls(terms, levels, {}).matrix(covariates)[:, 1:])
        dropped |= {_name(term): "collinear" for term, ok in zip(terms, free, strict=True) if not ok}
        terms = [term for term, ok in zip(terms, free, strict=True) if ok]
        used = {name for name, _ in terms}
        codes = {
            name: declared for name in sorted(used - set(pcs)) if (declared := declared_missing(na, name))
        }
        return cls(
            terms, {name: seen for name, seen in levels.items() if name in used}, dropped, codes, list(pcs)
        )

    @property
    def names(self) -> list[str]:
        """One for each column of `matrix`."""
        return ["intercept", *map(_name, self.terms)]

    @property
    def columns(self) -> list[str]:
        """The covariates that a new cohort must bring."""
        return [name for name in self._sources if name not in self.pcs]

    @property
    def _sources(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.terms))

    @property
    def categorical(self) -> list[str]:
        """Those of `columns` that are categorical."""
        return list(self.levels)

    def matrix(self, covariates: pd.DataFrame) -> NDArray[np.float64]:
        """People × terms, in the covariates' own units. A row is NaN if it lacks one of `columns`."""
        self._require_columns(covariates)
        sources = {name: self._numbers(name, covariates[name]) for name in self._sources}
        transposed = np.ones((len(self.terms) + 1, len(covariates)))
        for row, (name, level) in enumerate(self.terms, 1):
            transposed[row] = (
                sources[name] if level is None else sources[name] == self.levels[name].index(level)
            )
        for values in sources.values():
            transposed[:, np.isnan(values)] = np.nan
        return transposed.T

    def is_complete(self, covariates: pd.DataFrame) -> NDArray[np.bool_]:
        """Whether each person has all of `columns`."""
        return ~np.isnan(self.matrix(covariates.assign(**dict.fromkeys(self.pcs, 0.0)))[:, 0])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"terms": [list(term) for term in self.terms]}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        terms = [(name, level) for name, level in saved["terms"]]
        return cls(terms, saved["levels"], saved["dropped"], saved["missing_codes"], saved.get("pcs", []))

    def _require_columns(self, covariates: pd.DataFrame) -> None:
        if absent := [name for name in self._sources if name not in covariates.columns]:
            raise DistgenError(
                f"The model needs the covariates {examples(absent, 20)}, which were not given. Pass a table "
                "that has them with --covar."
            )

    def _numbers(self, name: str, column: pd.Series) -> NDArray[np.float64]:
        """A numeric covariate's values, or the place of each person's level among the training levels."""
        if declared := self.missing_codes.get(name):
            column = column.mask(column.isin([*declared, *map(_as_number, declared)]))
        if name not in self.levels and pd.api.types.is_numeric_dtype(column.dtype):
            return column.to_numpy(np.float64, na_value=np.nan)
        codes, found = pd.factorize(column)
        labels = as_text(found).to_pylist()
        if name in self.levels:
            # Codes may have been text in training, such as 01, and be numbers now.
            places = {_as_number(level): place for place, level in enumerate(self.levels[name])}
            places |= {level: place for place, level in enumerate(self.levels[name])}
            values = [places.get(label, places.get(_as_number(label), label)) for label in labels]
            fault = f"which training did not see. Recode it as NA or one of {examples(self.levels[name], 20)}"
        else:
            values = [_as_number(label) for label in labels]
            fault = "and held numbers in training. Give numbers"
        if unknown := [value for value in values if isinstance(value, str)]:
            raise DistgenError(f"The covariate {name!r} has the level {examples(unknown)}, {fault}.")
        return np.array([*values, np.nan])[codes]


def _name(term: Term) -> str:
    return term[0] if term[1] is None else f"{term[0]}={term[1]}"


def _as_number(label: str) -> float | str:
    try:
        return float(label)
    except ValueError:
        return label


def _independent(matrix: NDArray[np.float64]) -> list[bool]:
    """Whether each column adds to the intercept and the columns before it."""
    if not matrix.shape[1]:
        return []
    # R keeps the columns' lengths and angles. X'X would square the condition, too much for a year's powers.
    mean = matrix.mean(axis=0)
    factors = [
        np.linalg.qr(matrix[start : start + _BLOCK_ROWS] - mean, mode="r")
        for start in range(0, len(matrix), _BLOCK_ROWS)
    ]
    factor = np.linalg.qr(np.vstack(factors), mode="r")
    basis, free = np.zeros_like(factor), []
    for place, column in enumerate((factor / np.linalg.norm(factor, axis=0)).T):
        for _ in range(2):
            column = column - basis @ (basis.T @ column)
        free.append(bool((length := np.linalg.norm(column)) > _COLLINEAR))
        if free[-1]:
            basis[:, place] = column / length
    return free
