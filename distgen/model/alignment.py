"""Finding the variants that something was fitted on among any genotypes."""

from dataclasses import dataclass
from typing import Self
from uuid import uuid4
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.builds import common_build
from distgen.data.genotypes import Genotypes
from distgen.data.matching import Match, match_variants
from distgen.errors import require_choice
from distgen.kernels.standardized import Standardized

#: The mark of the training genotypes, and the variants' rows there. It is never saved.
Home = tuple[str, NDArray[np.int64]]

# A mark for each open source of genotypes, by which a model knows the one that it was fitted on.
_MARKS: WeakKeyDictionary[object, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class Aligned:
    """A cohort's genotypes at a model's variants.

    Attributes:
        genotypes: The variants that the cohort has, in the model's order and on its scale.
        present: Their numbers among the model's variants. The rest stand at the training mean.
        counts: How many were matched, swapped, absent and so on.
    """

    genotypes: Standardized
    present: NDArray[np.int64]
    counts: dict[str, int]

    @classmethod
    def of(cls, variants: pd.DataFrame, found: Genotypes, matched: Match) -> Self:
        present = np.flatnonzero(matched.index >= 0)
        genotypes = Standardized(
            found.select(variants=matched.index[present]),
            variants["frequency"].to_numpy()[present],
            matched.swapped[present],
        )
        return cls(genotypes, present, dict(matched.counts))


def home_of(genotypes: Genotypes) -> Home:
    return _MARKS.setdefault(genotypes.source, uuid4().hex), genotypes.source_rows


def mark_as_home(genotypes: Genotypes, home: Home) -> None:
    _MARKS[genotypes.source] = home[0]


def is_home(genotypes: Genotypes, home: Home | None) -> bool:
    return home is not None and home[0] == _MARKS.get(genotypes.source)


def find_variants(
    variants: pd.DataFrame,
    found: Genotypes,
    match: str,
    *,
    home: Home | None,
    builds: tuple[str | None, str | None],
) -> Match:
    """`variants` among `found`, by "position" or "id" and by alleles. `builds` are those of the two."""
    require_choice("--match", match, ("position", "id"))
    if home and is_home(found, home):
        rows = np.full(found.source.n_variants, -1)
        rows[found.source_rows] = np.arange(found.n_variants)
        if (rows := rows[home[1]]).min() >= 0:
            return Match(rows, np.zeros(len(rows), bool), {"matched": len(rows)})
    if match == "position":
        remedy = "Pass --match id, which matches by rsID and alleles."
        common_build(("the model", builds[0]), ("the new cohort", builds[1]), remedy=remedy)
    return match_variants(variants, found.variants, by=match, source=str(found.url or "the cohort"))
