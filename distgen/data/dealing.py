"""Deals a cohort's people into training, validation and test sets, and refuses sets that cannot be used."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgen.data.filters import sources_in
from distgen.data.genotypes import Genotypes
from distgen.data.ids import People
from distgen.data.relatives import THRESHOLD, read_pairs, related_pairs
from distgen.data.splits import SETS, balanced, random_split, read_split
from distgen.data.tables import TableSource
from distgen.data.traits import Trait
from distgen.errors import DistgenError


class Dealer:
    """The work of `Cohort.assign`, which describes the options.

    Args:
        people: Everybody in the files, to whom tables are joined.
        rows: Each sample's place among them.
        eligible: The samples that may be dealt.
        trait: What to stratify by.

    Attributes:
        pairs: The places (2 × pairs) of the relatives that were found.
        records: The tables that were read.
        notes: Sentences for the user on what relatives changed.
    """

    def __init__(
        self, people: People, rows: NDArray[np.int64], eligible: NDArray[np.bool_], trait: Trait | None
    ) -> None:
        self._people, self._rows, self._eligible, self._trait = people, rows, eligible, trait
        self.pairs = np.empty((2, 0), np.int64)
        self.records: list[dict[str, Any]] = []
        self.notes: list[str] = []

    def find_relatives(
        self, relatives: Any, kinship: float, genotypes: Callable[[], Genotypes | None]
    ) -> None:
        """Mark the eligible samples who have an eligible relative. `genotypes` is called only if it is needed."""
        if not 0 < kinship < 0.5:
            raise DistgenError(
                f"--kinship cannot be {kinship!r}. Give a number between 0 and 0.5, such as 0.0625."
            )
        rows = self._rows[self._eligible]
        sources: list[Any] = [] if relatives is False else sources_in(relatives)
        if not sources and kinship != THRESHOLD:
            raise DistgenError(
                "--kinship does nothing without --relatives. Add --relatives compute, or a table of kinship."
            )
        for source in sources:
            if source is True or (isinstance(source, str) and source == "compute"):
                if (calls := genotypes()) is None:
                    raise DistgenError(
                        "Finding relatives needs genotypes. Give --relatives a table of kinship."
                    )
                found = related_pairs(calls.select(samples=self._eligible), kinship)
                pairs = rows[found[["first", "second"]].to_numpy().T]
            else:
                pairs, record = read_pairs(source, self._people, kinship)
                self.records.append(record)
            self.pairs = np.hstack([self.pairs, pairs[:, np.isin(pairs, rows).all(axis=0)]])

    def deal(
        self, *, test: float, validation: float, split: TableSource | None, balance: bool, seed: int
    ) -> NDArray[np.str_]:
        trait, eligible, related = self._trait, self._eligible, np.isin(self._rows, self.pairs)
        values = trait.values if trait else np.zeros(len(eligible))
        sets = np.full(len(eligible), "", np.array(SETS).dtype)
        if balance and not (trait and trait.levels):
            raise DistgenError("--balance needs a trait of cases and controls, or of classes. Leave it out.")
        if related.any():
            self.notes.append(
                f"{related.sum():,} people have a relative among the others, and are not held out."
            )
        if split is None:
            sets[eligible] = random_split(
                values[eligible],
                test=test,
                validation=validation,
                categorical=trait is None or bool(trait.levels),
                seed=seed,
                related=related[eligible],
            )
            remedy = "Change --test or --validation, or use more people."
        elif test or validation:
            raise DistgenError("--split says who is held out. Leave out --test and --validation.")
        else:
            given, record = read_split(split, self._people)
            given = given[self._rows]
            self.records.append(record)
            sets[eligible] = np.where(related & (given != ""), "train", given)[eligible]
            if moved := np.count_nonzero(eligible & (sets != given)):
                self.notes.append(f"The given split held out {moved:,} of them, who were moved to training.")
            remedy = f"Correct {record['path'] or 'the --split table'}."
            for name in SETS:
                if (name == "train" or name in given) and name not in sets:
                    raise DistgenError(
                        f"The {name} set has nobody with the trait and every covariate"
                        f"{', and without a relative' * bool(related.any())}. {remedy}"
                    )
        for name in SETS:
            if trait and trait.levels and len(seen := np.unique(values[sets == name])) == 1:
                raise DistgenError(
                    f"All {np.count_nonzero(sets == name):,} people of the {name} set are of one class of "
                    f"{trait.name!r}: {trait.levels[int(seen[0])]!r}. {remedy}"
                )
        return balanced(sets, values, seed) if balance else sets
