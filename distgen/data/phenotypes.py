"""The trait and the covariates of every genotyped person, from the options that name them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.covariates import matches, read_covariates
from distgen.data.filters import location_of, same_source, sources_in
from distgen.data.genotypes import Genotypes
from distgen.data.ids import People
from distgen.data.measures import LongTable, is_array, read_curves, read_matrices, read_vector, several_traits
from distgen.data.samples import SampleTable
from distgen.data.tables import examples
from distgen.data.traits import Trait, choose_trait, read_trait
from distgen.data.values import Column, names_in
from distgen.errors import DistgenError


@dataclass
class Phenotypes:
    """What is known of the people beside their genotypes.

    Attributes:
        traits: Each of those that were read apart. The first is `trait`.
        why_no_trait: The message for whoever needs a trait, if there is none.
        records: A description of each table that was read.
    """

    trait: Trait | None = None
    traits: list[Trait] = field(default_factory=list)
    why_no_trait: str = ""
    covariates: dict[str, Any] = field(default_factory=dict)
    records: list[dict[str, Any]] = field(default_factory=list)
    notes: tuple[str, ...] = ()


def read_phenotypes(
    people: People,
    genotypes: Genotypes | None,
    *,
    pheno: Any,
    trait: Any,
    time: str | int | None,
    covar: Any,
    covar_name: Any,
    categorical: Any,
    na: Any,
    case: str | float | None,
    quantitative: bool,
    apart: bool = False,
) -> Phenotypes:
    """Read the trait and the covariates. `Cohort` describes the options. Several traits `apart` are no vector."""
    patterns, categorical, na = names_in(covar_name), names_in(categorical), names_in(na)
    coding: dict[str, Any] = {"na": na, "case": case, "quantitative": quantitative}
    found, origin, names = Phenotypes(), None, []
    if time is not None and (pheno is None or is_array(pheno)):
        raise DistgenError(
            "--time names a column of a long table, with a row for each measurement. Give one as --pheno."
        )
    reader = SampleTable if time is None else LongTable
    if is_array(pheno):
        if trait is not None:
            raise DistgenError("--trait chooses a column of a table, and --pheno is an array. Leave it out.")
        found.trait, record = read_matrices(pheno, people, na)
        found.records.append(record)
    elif pheno is not None:
        table = reader(pheno, "--pheno", people, unnamed="PHENO")
        names, chosen = list(table.columns), several_traits(table.name, table.columns, trait)
        if time is not None:
            found.trait, record, found.notes = read_curves(table, chosen, time, na)
        elif len(chosen) > 1 and not apart:
            found.trait, record = read_vector(table, chosen, na)
        else:
            rows = table.read(chosen := chosen or [choose_trait(table.name, table.columns, None)])
            for name in chosen:
                column = Column(rows.cells[name], name, table.name, table.table.where)
                by_row = read_trait(column, categorical=matches(name, categorical), **coding)
                found.traits.append(replace(by_row, values=rows.spread(by_row.values, np.nan)))
            found.trait, record = found.traits[0], rows.record
            if len(chosen) > 1:
                if not sources_in(covar) and (both := [name for name in chosen if name in patterns]):
                    raise DistgenError(
                        f"{both[0]!r} is among the traits. Take it out of --trait or --covar-name."
                    )
                table.withhold(chosen)
        found.records.append(record)
        origin = table, found.trait.name
    else:
        try:
            listed = _fam_columns(genotypes, trait) if apart else [trait]
            found.traits = [fam_trait(genotypes, each, categorical, **coding) for each in listed]
            found.trait, names = found.traits[0], [each.name for each in found.traits]
        except DistgenError as error:
            if trait is not None or case is not None or quantitative:
                raise
            found.why_no_trait = str(error)

    tables: list[SampleTable] = []
    for source in sources_in(covar):
        if origin and pheno is not None and same_source(source, pheno):
            tables.append(origin[0])
        else:
            number = 1 + sum(len(table.columns) for table in tables)
            tables.append(reader(source, "--covar", people, unnamed="COVAR", first_number=number))
    if patterns and not tables:
        if origin is None:
            raise DistgenError("--covar-name chooses columns of a table. Give one with --covar or --pheno.")
        tables = [origin[0]]
    found.covariates, records = read_covariates(
        tables, patterns=patterns, categorical=categorical, na=na, trait=origin
    )
    found.records += records

    names += [name for table in tables for name in table.columns]
    scopes = [item.rpartition("=")[0] for item in na]
    for option, wanted in (("--categorical", categorical), ("--na", filter(None, scopes))):
        for pattern in wanted:
            if not any(matches(name, [pattern]) for name in names):
                raise DistgenError(
                    f"{option} names the column {pattern!r}, which no table has. The columns are: "
                    f"{examples(dict.fromkeys(names), 20) or 'none (give them with --covar)'}."
                )
    for each in found.traits or ([found.trait] if found.trait else []):
        _refuse_trait_as_covariate(each, found.covariates)
    if found.trait and (measures := found.trait.measures):
        if case is not None or any(
            matches(name, categorical) for name in (found.trait.name, *measures.names)
        ):
            raise DistgenError(
                f"A {found.trait.kind} is fitted as numbers. Leave out --case and --categorical for it."
            )
        for name, values in zip(measures.names, measures.values.T, strict=False):
            if found.trait.kind == "vector":
                _refuse_trait_as_covariate(Trait(name, "quantitative", values), found.covariates)
    return found


def fam_trait(
    genotypes: Genotypes | None, trait: str | int | None, categorical: list[str], **coding: Any
) -> Trait:
    """A trait from the sixth or a later column of the .fam."""
    traits = pd.DataFrame() if genotypes is None else genotypes.source_traits()
    if genotypes is None or traits.columns.empty:
        raise DistgenError("There is no trait. Give a table of traits with --pheno.")
    source = f"The .fam of {location_of(genotypes)}"
    name = choose_trait(source, list(traits.columns), 1 if trait is None else trait)
    cells = traits[name].set_axis(pd.RangeIndex(1, len(traits) + 1))
    column = Column(cells, name, source, lambda line: f"{source}, line {line}")
    return read_trait(column, categorical=matches(name, categorical), in_fam=True, **coding)


def _fam_columns(genotypes: Genotypes | None, trait: Any) -> list[Any]:
    if genotypes is None or trait is None or (columns := genotypes.source_traits().columns).empty:
        return [trait]
    return several_traits(f"The .fam of {location_of(genotypes)}", list(columns), trait)


def _refuse_trait_as_covariate(trait: Trait, covariates: dict[str, Any]) -> None:
    for name, values in covariates.items():
        if isinstance(values, pd.Categorical):
            values = np.where(values.isna(), np.nan, values.codes)
        both = ~np.isnan(trait.values + values)
        # Among a few people, two columns can agree by chance.
        if both.sum() < (2 if name == trait.name else 30):
            continue
        ours, theirs = trait.values[both], values[both]
        if trait.kind == "binary":
            same = np.ptp(ours) > 0 and np.array_equal(ours == ours[0], theirs == theirs[0])
            same = same and len(np.unique(theirs)) == 2
        else:
            same = np.array_equal(ours, theirs)
        if same:
            raise DistgenError(
                f"The covariate {name!r} is the trait itself. Choose the other covariates with --covar-name."
            )
