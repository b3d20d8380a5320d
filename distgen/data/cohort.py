"""The Cohort: genotypes, a trait and covariates, joined by ID."""

import os
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.filters import UsableVariants, filter_samples, filter_variants, location_of, sources_in
from distgen.data.gcta import GctaFile
from distgen.data.genotypes import Genotypes, open_genotypes
from distgen.data.ids import People
from distgen.data.phenotypes import read_phenotypes
from distgen.data.splits import SETS, random_split, read_split
from distgen.data.tables import TableSource, examples, without_credentials
from distgen.data.traits import Trait
from distgen.errors import DistgenError, require_choice
from distgen.runtime.outputs import Location

Tables: TypeAlias = TableSource | Sequence[TableSource] | None
Names = str | Sequence[str] | None


class Cohort:
    """The people of a study, in the order of the genotypes, also those who lack the trait or a covariate.

    Tables are paths, URLs or DataFrames. An option that takes several also takes one, and names may be
    separated by commas. `cohort[rows]` is a subset, which inherits the variants and their frequencies.

    Args:
        genotypes: A store, a PLINK prefix, a glob of filesets, or `Genotypes`.
        grm: The prefix of a GCTA relationship matrix, in the place of `genotypes`.
        pheno: The table of traits. By default the trait is the .fam's sixth column, if that holds one.
        trait: Its column, by name or by number from 1.
        covar: Tables of covariates.
        covar_name: The columns to use, as names or globs. Without `covar` they come from `pheno`.
        categorical: Columns whose numbers are codes for categories.
        na: More values that mean missing. "COLUMN=VALUE" holds for one column.
        case: The value of a binary trait that marks a case.
        quantitative: Read the trait as numbers even if it looks binary.
        transform: "rank-normal" has models transform the trait, as fitted on their training people.
        keep: Lists of people. Only those in any of them are kept.
        remove: Lists of people to leave out.
        extract: Lists of variant IDs. Only those in any of them are kept.
        exclude: Lists of variant IDs to leave out.

    Attributes:
        samples: FID and IID.
        trait: None if none was asked for and the .fam has none. `require_trait` says why.
        covariates: A row for each sample. Columns are float64 or categorical, with NaN for missing.
        grm: The relationship matrix, if the cohort has one in the place of genotypes.
        grm_rows: Each sample's row in it.
    """

    def __init__(
        self,
        genotypes: Location | Sequence[Location] | Genotypes | None = None,
        *,
        grm: Location | GctaFile | None = None,
        pheno: TableSource | None = None,
        trait: str | int | None = None,
        covar: Tables = None,
        covar_name: Names = (),
        categorical: Names = (),
        na: str | float | Sequence[str | float] | None = (),
        case: str | float | None = None,
        quantitative: bool = False,
        transform: str | None = None,
        keep: Tables = (),
        remove: Tables = (),
        extract: Tables = (),
        exclude: Tables = (),
    ) -> None:
        if (genotypes is None) == (grm is None):
            raise DistgenError("Give either genotypes or a relationship matrix (--grm), and not both.")
        if transform is not None:
            require_choice("--transform", transform, ["rank-normal"])
        self.transform = transform
        self.grm = GctaFile(grm) if isinstance(grm, str | os.PathLike) else grm
        source = None
        if self.grm is None:
            assert genotypes is not None
            source = genotypes if isinstance(genotypes, Genotypes) else open_genotypes(genotypes)
            self._everyone, name = source.samples, location_of(source)
        elif sources_in(extract) or sources_in(exclude):
            raise DistgenError(
                "--extract and --exclude cannot change a finished --grm. Give genotypes instead."
            )
        else:
            self._everyone, name = self.grm.samples, without_credentials(self.grm.prefix)

        self._people = People(self._everyone)
        self._sieve, lists = filter_samples(self._people, keep, remove)
        found = read_phenotypes(
            self._people,
            source,
            pheno=pheno,
            trait=trait,
            covar=covar,
            covar_name=covar_name,
            categorical=categorical,
            na=na,
            case=case,
            quantitative=quantitative,
        )
        self._records, self._why_no_trait = found.records + lists, found.why_no_trait
        if transform and found.trait and found.trait.kind != "quantitative":
            raise DistgenError(
                f"The trait {found.trait.name!r} is {found.trait.kind}, and --transform needs a quantitative "
                "one. Leave it out."
            )

        remedy = "Check --keep and --remove."
        kept = self._sieve.require_some("person", name, remedy)
        self._variants, self._variants_unlisted = None, {}
        if source is not None:
            sieve, lists = filter_variants(source, extract, exclude)
            self._records += lists
            self._variants_unlisted = sieve.counts
            listed = source.select(
                variants=sieve.require_some("variant", name, "Check --extract and --exclude.")
            )
            never = np.zeros(len(self._everyone), bool)
            never[kept] = listed.select(samples=kept).never_called_samples()
            self._sieve.drop(never, "never called")
            kept = self._sieve.require_some("person", name, remedy)
            self._variants = UsableVariants(listed.select(samples=kept))

        # A sample's place among everyone in the files, and among those kept.
        self._rows, self._kept_rows = kept.astype(np.int64), np.arange(len(kept))
        self.samples: pd.MultiIndex = self._everyone[kept]
        self.trait = found.trait and found.trait.take(kept)
        self.covariates = pd.DataFrame(
            {key: values[kept] for key, values in found.covariates.items()}, index=self.samples
        )

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        trait = f"{self.trait.kind} trait {self.trait.name!r}" if self.trait else "no trait"
        return f"<Cohort: {len(self):,} samples, {trait}, {self.covariates.shape[1]} covariates>"

    def __getitem__(self, key: Any) -> Self:
        if isinstance(key, tuple):
            if len(key) != 2 or not (key[1] is ... or (isinstance(key[1], slice) and key[1] == slice(None))):
                raise IndexError("A Cohort is indexed by samples alone. Choose variants with `extract`.")
            key = key[0]
        if not (isinstance(key, slice) or key is ...):
            key = np.asarray(key) if np.size(key) else np.empty(0, int)
        rows = np.arange(len(self))[key].reshape(-1)
        subset = copy(self)
        for cached in ("genotypes", "listed_genotypes"):
            vars(subset).pop(cached, None)
        subset._rows, subset._kept_rows = self._rows[rows], self._kept_rows[rows]
        subset.samples, subset.covariates = self.samples[rows], self.covariates.take(rows)
        subset.trait = self.trait and self.trait.take(rows)
        return subset

    @property
    def shape(self) -> tuple[int, int]:
        """Samples and usable variants, of which a relationship matrix has none."""
        return len(self), self._variants.genotypes.n_variants if self._variants else 0

    @cached_property
    def genotypes(self) -> Genotypes | None:
        """These samples × the usable variants: autosomal, placed, and varying among all kept samples."""
        return self._variants.genotypes.select(samples=self._kept_rows) if self._variants else None

    @cached_property
    def listed_genotypes(self) -> Genotypes | None:
        """These samples × all the variants that `extract` and `exclude` leave."""
        return self._variants.listed.select(samples=self._kept_rows) if self._variants else None

    @property
    def frequencies(self) -> NDArray[np.float64]:
        """The ALT frequency of each usable variant among all kept samples, also in a subset."""
        return self._variants.frequencies if self._variants else np.empty(0)

    @property
    def grm_rows(self) -> NDArray[np.int64]:
        return self._rows

    @property
    def has_covariates(self) -> NDArray[np.bool_]:
        """Whether each sample has every covariate."""
        return self.covariates.notna().to_numpy(bool).all(axis=1)

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Whether each sample has the trait and every covariate."""
        return self._has_trait & self.has_covariates

    @property
    def _has_trait(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.trait.values) if self.trait else np.zeros(len(self), bool)

    def require_trait(self) -> Trait:
        """The trait, if it can be fitted: it must vary among the complete samples."""
        trait = self._observed_trait()
        if np.ptp(trait.values[self.complete]) == 0:
            fault = "has one class only" if trait.levels else "is constant"
            raise DistgenError(
                f"The trait {trait.name!r} {fault} among the {self.complete.sum():,} people who have it and "
                "every covariate. Check --keep, --remove and the split, or choose another --trait."
            )
        return trait

    def _observed_trait(self) -> Trait:
        if self.trait is None:
            raise DistgenError(self._why_no_trait)
        if not self._has_trait.any():
            raise DistgenError(
                f"None of the {len(self):,} people kept has a value of {self.trait.name!r}. Check --keep, "
                "--remove and --na."
            )
        if not self.complete.any():
            emptiest = (
                self.covariates[self._has_trait].isna().sum().sort_values(ascending=False, kind="stable")
            )
            raise DistgenError(
                f"Nobody has both the trait {self.trait.name!r} and every covariate. Missing most often: "
                f"{examples(emptiest.index[emptiest > 0])}. Choose fewer covariates with --covar-name."
            )
        return self.trait

    def assign(
        self, *, test: float = 0.0, validation: float = 0.0, split: TableSource | None = None, seed: int = 0
    ) -> NDArray[np.str_]:
        """The set of each sample: "train", "validation", "test", or "" for none.

        Complete samples are assigned, at random and stratified by the trait, or as the table `split` says
        in its column `set`. In a cohort without a trait, everyone is.
        """
        trait = self.trait and self.require_trait()
        eligible = self.complete if trait else np.ones(len(self), bool)
        values = trait.values if trait else np.zeros(len(self))
        sets = np.full(len(self), "", np.array(SETS).dtype)
        if split is None:
            categorical = trait is None or bool(trait.levels)
            sets[eligible] = random_split(
                values[eligible], test=test, validation=validation, categorical=categorical, seed=seed
            )
            remedy = "Change --test or --validation, or use more people."
        elif test or validation:
            raise DistgenError("--split says who is held out. Leave out --test and --validation.")
        else:
            given, record = read_split(split, self._people)
            given = given[self._rows]
            self._records = [*(other for other in self._records if other["role"] != "split"), record]
            sets[eligible] = given[eligible]
            remedy = f"Correct {record['path'] or 'the --split table'}."
            for name in SETS:
                if (name == "train" or name in given) and name not in sets:
                    raise DistgenError(
                        f"The {name} set has nobody with the trait and every covariate. {remedy}"
                    )
        for name in SETS:
            if trait and trait.levels and len(seen := np.unique(values[sets == name])) == 1:
                raise DistgenError(
                    f"All {np.count_nonzero(sets == name):,} people of the {name} set are of one class of "
                    f"{trait.name!r}: {trait.levels[int(seen[0])]!r}. {remedy}"
                )
        return sets

    def split(self, *, test: float = 0.2, validation: float | None = None, seed: int = 0) -> tuple[Self, ...]:
        """(train, test), or with `validation` (train, validation, test), as `assign` deals them."""
        if test == 0 or validation == 0:
            raise DistgenError("A part of the split would be empty. Give `test` and `validation` above 0.")
        sets = self.assign(test=test, validation=validation or 0.0, seed=seed)
        return tuple(self[sets == name] for name in SETS if validation or name != "validation")

    @property
    def excluded(self) -> pd.DataFrame:
        """FID, IID and reason for each genotyped person whom the filters left out."""
        reasons = np.full(len(self._everyone), "", object)
        for reason, rows in self._sieve.left_out.items():
            reasons[rows] = reason
        return _with_reasons(self._everyone, reasons)

    @property
    def incomplete(self) -> pd.DataFrame:
        """FID, IID and reason for each sample that lacks the trait or a covariate."""
        lacks = [~self._has_trait, ~self.has_covariates]
        return _with_reasons(self.samples, np.select(lacks, ["no trait value", "a covariate is missing"], ""))

    def provenance(self, *, listed: bool = False) -> dict[str, Any]:
        """What the filters left out, and what was read, with no ID and no person's value.

        The inputs include the last table given to `assign`. With `listed`, the variants counted are those
        absent from `listed_genotypes`, which needs no pass over the genotypes.
        """
        unusable = self._variants.sieve.counts if self._variants and not listed else {}
        return {
            "samples_left_out": self._sieve.counts,
            "variants_left_out": self._variants_unlisted | unusable,
            "inputs": [dict(record) for record in self._records],
        }


def _with_reasons(samples: pd.MultiIndex, reasons: np.ndarray) -> pd.DataFrame:
    chosen = reasons != ""
    return samples[chosen].to_frame(index=False).assign(reason=pd.Series(reasons[chosen], dtype=str))
