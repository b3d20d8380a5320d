"""The Cohort: genotypes, a trait and covariates, joined by ID."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.ancestry import Ancestry
from distgen.data.builds import common_build
from distgen.data.dealing import Dealer
from distgen.data.features import Features, read_features
from distgen.data.filters import UsableVariants, filter_samples, filter_variants, location_of, sources_in
from distgen.data.gcta import GctaFile, read_list
from distgen.data.gennet_folder import GenNetFolder
from distgen.data.genotypes import Genotypes, genotypes_from_array, open_genotypes
from distgen.data.genotypes.datasets import dataset_of
from distgen.data.ids import People
from distgen.data.phenotypes import read_phenotypes
from distgen.data.relatives import THRESHOLD
from distgen.data.splits import SETS
from distgen.data.tables import TableSource, as_text, examples, without_credentials
from distgen.data.topology import Topology
from distgen.data.traits import Trait
from distgen.data.values import names_in
from distgen.errors import DistgenError, require_choice
from distgen.runtime.outputs import Location

Tables: TypeAlias = TableSource | Sequence[TableSource] | None
Names = str | Sequence[str] | None


class Cohort:
    """The people of a study, in the order of the genotypes, also those who lack the trait or a covariate.

    Tables are paths, URLs or DataFrames. An option that takes several also takes one, and names may be
    separated by commas. `cohort[rows]` is a subset, which inherits the variants and their frequencies.

    Args:
        genotypes: A store, a PLINK prefix, a glob of filesets, or `Genotypes`. Or a GenNet folder, whose
            subjects.csv gives the trait and the covariates unless others are named. Or an sgkit Dataset, or a
            NumPy or Dask array of ALT counts (variants × samples, with -1 or NaN for a missing call).
        samples: For an array, its people: IDs, or a table of FID and IID.
        variants: For an array, a table with any of the columns chromosome, position, id, ref and alt.
        grm: Prefixes of GCTA relationship matrices, beside or in the place of `genotypes`. Only people who are in
            all of them are kept.
        mgrm: Files that list more such prefixes.
        features: Real values in the place of `genotypes`: a table with IDs and a column for each feature, or
            an .npz file with the arrays `values`, `samples` and `names`.
        build: The genotypes' genome build, such as "GRCh37". By default, the one that the store records.
        pheno: The table of traits. By default the trait is the .fam's sixth column, if that holds one.
            For matrices, an .npz file or a dict with the arrays `values` and `samples`.
        trait: Its column, by name or by number from 1. Several, or a glob, make a vector.
        time: The column of times, if `pheno` has a row for each measurement of a curve.
        covar: Tables of covariates.
        covar_name: The columns to use, as names or globs. Without `covar` they come from `pheno`.
        categorical: Columns whose numbers are codes for categories.
        na: More values that mean missing. "COLUMN=VALUE" holds for one column.
        case: The value of a binary trait that marks a case.
        quantitative: Read the trait as numbers even if it looks binary.
        transform: "rank-normal" has models transform the trait, as fitted on their training people.
        pcs: Models take this many principal components of their training people as covariates.
        pc_extract: Lists of the variants for those, in the place of `extract` and `exclude`.
        keep: Lists of people. Only those in any of them are kept.
        remove: Lists of people to leave out.
        extract: Lists of variant IDs. Only those in any of them are kept.
        exclude: Lists of variant IDs to leave out.

    Attributes:
        samples: FID and IID.
        trait: None if none was asked for and the .fam has none. `require_trait` says why.
        covariates: A row for each sample. Columns are float64 or categorical, with NaN for missing.
        grm: The first relationship matrix, if the cohort has such in the place of genotypes.
        features: These samples' real-valued inputs, if the cohort has them in the place of genotypes.
        build: The genome build, if known.
        notes: Sentences for the user on how the files were read.
        grm_rows: Each sample's row in `grm`.
    """

    # The variants as they were before `with_variants`.
    _unnarrowed: UsableVariants | None = None

    def __init__(
        self,
        genotypes: Location | Sequence[Location] | Genotypes | Any = None,
        *,
        samples: Any = None,
        variants: pd.DataFrame | None = None,
        grm: Location | GctaFile | Sequence[Location | GctaFile] | None = None,
        mgrm: Location | Sequence[Location] | None = None,
        features: TableSource | Features | None = None,
        build: str | None = None,
        pheno: TableSource | dict[str, Any] | None = None,
        trait: Any = None,
        time: str | int | None = None,
        covar: Tables = None,
        covar_name: Names = (),
        categorical: Names = (),
        na: str | float | Sequence[str | float] | None = (),
        case: str | float | None = None,
        quantitative: bool = False,
        transform: str | None = None,
        pcs: int = 0,
        pc_extract: Tables = (),
        keep: Tables = (),
        remove: Tables = (),
        extract: Tables = (),
        exclude: Tables = (),
        _apart: bool = False,
    ) -> None:
        prefixes: list[Any] = [
            *sources_in(grm),
            *(one for file in sources_in(mgrm) for one in read_list(file)),
        ]
        if (features is None) == (genotypes is None and not prefixes):
            raise DistgenError(
                "Give either genotypes or relationship matrices (--grm), or else --features, and not both."
            )
        if transform is not None:
            require_choice("--transform", transform, ["rank-normal"])
        self.transform, self.na, self.case = transform, names_in(na), case
        files = [one if isinstance(one, GctaFile) else GctaFile(one) for one in prefixes]
        self.grm = files[0] if files and genotypes is None else None
        source = _opened(genotypes, samples, variants)
        self.notes = source.notes if source else ()
        self._split_notes: list[str] = []
        self._pairs = np.empty((2, 0), np.int64)
        tables: dict[str, Any] = {"pheno": pheno, "trait": trait, "covar": covar, "covar_name": covar_name}
        if source and isinstance(folder := source.source, GenNetFolder):
            tables = folder.phenotypes(pheno, trait, sources_in(covar), names_in(covar_name))
            if features := folder.features():
                features, source = features.take(folder.samples.get_indexer(source.samples)), None
        real = None if features is None else read_features(features, na=names_in(na))
        if source:
            self._everyone, name = source.samples, location_of(source)
        elif sources_in(extract) or sources_in(exclude):
            given = "--features" if real else "a finished --grm"
            raise DistgenError(f"--extract and --exclude cannot change {given}. Give genotypes instead.")
        elif real:
            self._everyone, name = real.samples, real.name
        else:
            assert self.grm is not None
            self._everyone, name = self.grm.samples, without_credentials(self.grm.prefix)
        self.build = common_build((name, source.build if source else None), ("--build", build))
        self._source = source

        self._people = People(self._everyone)
        self._sieve, lists = filter_samples(self._people, keep, remove)
        self._grms = [
            (file, np.arange(file.n_samples) if file is self.grm else file.rows_of(self._everyone))
            for file in files
        ]
        for file, rows in self._grms:
            if (rows < 0).all():
                raise DistgenError(
                    f"{file.prefix}.grm.id names nobody of {name}. It has {examples(map(' '.join, file.samples))}, "
                    f"against {examples(map(' '.join, self._everyone))}. Give kernels of the same people."
                )
            self._sieve.drop(rows < 0, f"not in {file.prefix}.grm.id")
        found = read_phenotypes(
            self._people,
            source,
            **tables,
            time=time,
            categorical=categorical,
            na=na,
            case=case,
            quantitative=quantitative,
            apart=_apart,
        )
        self._records, self._why_no_trait = found.records + lists, found.why_no_trait
        self.notes = (*self.notes, *found.notes)
        for each in found.traits or ([found.trait] if found.trait else []):
            if transform and each.kind != "quantitative":
                raise DistgenError(
                    f"The trait {each.name!r} is {each.kind}, and --transform needs a quantitative one. Leave it out."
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
        self.features = real.take(kept) if real else None
        self.trait = found.trait and found.trait.take(kept)
        self._others = [each.take(kept) for each in found.traits[1:]]
        self.covariates = pd.DataFrame(
            {key: values[kept] for key, values in found.covariates.items()}, index=self.samples
        )
        genome = source and source.select(samples=kept), self._variants.listed if self._variants else None
        self.ancestry = Ancestry.of(pcs, pc_extract, *genome, self.covariates.columns)
        self._records += self.ancestry.records

    @classmethod
    def by_trait(cls, genotypes: Any = None, **options: Any) -> dict[str, Self]:
        """A cohort for each trait that `trait` names, as a list or a glob, from one reading of the files.

        Each is read as it would be alone, but that none of the traits is a covariate of another.
        """
        first = cls(genotypes, **options, _apart=True)
        traits, first._others = [first.trait or first.require_trait(), *first._others], []
        cohorts = {trait.name: copy(first) for trait in traits}
        for trait in traits:
            cohorts[trait.name].trait = trait
        return cohorts

    @staticmethod
    def union(cohorts: Sequence["Cohort"]) -> "Cohort":
        """Everybody who is in any of these subsets of one cohort, without a trait or covariates."""
        if not all(cohort.is_kin(cohorts[0]) for cohort in cohorts):
            raise DistgenError(
                "These cohorts were read apart. Read them together, with Cohort.by_trait(...)."
            )
        union = cohorts[0][[]]
        union._rows, union._kept_rows = (
            np.unique(np.concatenate([getattr(cohort, name) for cohort in cohorts]))
            for name in ("_rows", "_kept_rows")
        )
        union.samples, union.trait = union._everyone[union._rows], None
        union.covariates = pd.DataFrame(index=union.samples)
        return union

    def is_kin(self, other: "Cohort") -> bool:
        """Whether both are subsets of one cohort, with the same variants and frequencies."""
        return self._sieve is other._sieve and self._variants is other._variants

    def places_in(self, other: "Cohort") -> NDArray[np.int64] | None:
        """Each sample's place in `other`, if that is kin and has them all."""
        if not self.is_kin(other):
            return None
        places = np.full(len(self._everyone), -1)
        places[other._rows] = np.arange(len(other))
        return None if (places[self._rows] < 0).any() else places[self._rows]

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
        subset.features = self.features.take(rows) if self.features else None
        subset.trait = self.trait and self.trait.take(rows)
        return subset

    def with_variants(self, rows: NDArray[np.integer]) -> Self:
        """The same people with only these rows of `listed_genotypes.variants`, so that no others are read."""
        assert self._variants is not None
        subset, listed, rows = self[...], self._variants.listed, np.unique(rows)
        subset._variants = UsableVariants(listed.select(variants=rows))
        subset._unnarrowed = self._unnarrowed or self._variants
        before = self._variants_unlisted.get("outside the regions", 0)
        if outside := before + listed.n_variants - len(rows):
            subset._variants_unlisted = self._variants_unlisted | {"outside the regions": outside}
        return subset

    @property
    def shape(self) -> tuple[int, int]:
        """Samples, and usable variants or features, of which a relationship matrix has none."""
        if self.features:
            return len(self), len(self.features.names)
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
    def pc_genotypes(self) -> Genotypes | None:
        """These samples × the variants for principal components, which `with_variants` does not narrow."""
        listed = self.ancestry.listed
        if self._variants and listed is self._variants.listed:
            return self.listed_genotypes
        return listed and listed.select(samples=self._kept_rows)

    def to_dataset(self) -> Any:
        """These samples × the usable variants, as an xarray Dataset that sgkit's functions take.

        The calls are read when Dask computes them. The trait is `sample_trait`, and each covariate is
        `sample_covariate_NAME`.
        """
        if self.genotypes is None or not len(self):
            raise DistgenError("A Dataset holds genotypes, and this cohort has none.")
        columns = {f"covariate_{name}": column for name, column in self.covariates.items()}
        more: dict[str, Any] = {
            f"sample_{name}": (("samples",), np.array(column if column.dtype == float else as_text(column)))
            for name, column in columns.items()
        }
        if self.trait and not self.trait.measures:
            more["sample_trait"] = ("samples",), self.trait.values.copy()
        return dataset_of(self.genotypes, more, self.build)

    def locate(self, topology: Topology) -> NDArray[np.int64]:
        """Each input's row in `genotypes.variants` or `features.names`, or -1 for a variant that is left out.

        An input that the files lack is refused, and so is a topology of another genome build.
        """
        if self.features:
            return topology.locate(self.features.names)
        if self._source is None or self.genotypes is None:
            raise DistgenError(
                "A topology wires genotypes or --features, and a --grm has neither. Give those."
            )
        common_build((location_of(self._source), self.build), (topology.origin, topology.build))
        rows = np.full(self._source.source.n_variants, -1)
        rows[self.genotypes.source_rows] = np.arange(self.genotypes.n_variants)
        return rows[topology.locate(self._source.source.variants)]

    @property
    def frequencies(self) -> NDArray[np.float64]:
        """The ALT frequency of each usable variant among all kept samples, also in a subset."""
        return self._variants.frequencies if self._variants else np.empty(0)

    @property
    def grm_rows(self) -> NDArray[np.int64]:
        return self._rows

    @property
    def grms(self) -> list[tuple[GctaFile, NDArray[np.int64]]]:
        """Every relationship matrix, with each sample's row in it."""
        return [(file, rows[self._rows]) for file, rows in self._grms]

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
        self,
        *,
        test: float = 0.0,
        validation: float = 0.0,
        split: TableSource | None = None,
        relatives: bool | Tables = None,
        kinship: float = THRESHOLD,
        balance: bool = False,
        seed: int = 0,
    ) -> NDArray[np.str_]:
        """The set of each sample: "train", "validation", "test", or "" for none.

        Complete samples are assigned, at random and stratified by the trait, or as the table `split` says
        in its column `set`. In a cohort without a trait, everyone is.

        Args:
            relatives: Keep everyone who has a relative in the training set, also against `split`. True or
                "compute" finds them from the genotypes. Or give the kinship tables of KING or PLINK.
            kinship: People are relatives above this.
            balance: Leave out random people of the larger classes, so that each set has as many of each.
        """
        trait = self.trait and self.require_trait()
        eligible = self.complete if trait else np.ones(len(self), bool)
        dealer = Dealer(self._people, self._rows, eligible, trait)
        # The few variants of a region would make relatives of strangers, and miss real ones.
        genome = self._unnarrowed or self._variants
        dealer.find_relatives(
            relatives, kinship, lambda: genome.genotypes.select(samples=self._kept_rows) if genome else None
        )
        sets = dealer.deal(test=test, validation=validation, split=split, balance=balance, seed=seed)
        # A table that is read again is recorded once, and only the last split counts.
        roles = {"split"} if split is not None else set()
        earlier = [
            record for record in self._records if record["role"] not in roles and record not in dealer.records
        ]
        self._records = earlier + dealer.records
        self._split_notes, self._pairs = dealer.notes, dealer.pairs
        return sets

    @property
    def related_pairs(self) -> NDArray[np.int64]:
        """The rows (2 × pairs) of the relatives that the last `assign` found, also in a subset."""
        rows = np.full(len(self._everyone), -1)
        rows[self._rows] = np.arange(len(self))
        return rows[self._pairs][:, (rows[self._pairs] >= 0).all(axis=0)]

    def split(
        self, *, test: float = 0.2, validation: float | None = None, seed: int = 0, **options: Any
    ) -> tuple[Self, ...]:
        """(train, test), or with `validation` (train, validation, test), as `assign` deals them.

        `options` are its `relatives`, `kinship` and `balance`.
        """
        if test == 0 or validation == 0:
            raise DistgenError("A part of the split would be empty. Give `test` and `validation` above 0.")
        sets = self.assign(test=test, validation=validation or 0.0, seed=seed, **options)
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
            **({"notes": notes} if (notes := [*self.notes, *self._split_notes]) else {}),
        }


def _opened(genotypes: Any, samples: Any, variants: pd.DataFrame | None) -> Genotypes | None:
    if hasattr(genotypes, "dtype") and genotypes.dtype.kind in "biuf":
        # Tables are joined by ID, and the count of IDs shows an array that is the wrong way round.
        if samples is None:
            raise DistgenError(
                "An array of genotypes (variants × samples) needs its people's IDs as `samples`."
            )
        return genotypes_from_array(genotypes, samples=samples, variants=variants)
    if samples is not None or variants is not None:
        raise DistgenError(
            "`samples` and `variants` describe an array. Choose among files with `keep` and `extract`."
        )
    return genotypes if isinstance(genotypes, Genotypes | None) else open_genotypes(genotypes)


def _with_reasons(samples: pd.MultiIndex, reasons: np.ndarray) -> pd.DataFrame:
    chosen = reasons != ""
    return samples[chosen].to_frame(index=False).assign(reason=pd.Series(reasons[chosen], dtype=str))
