"""Covariates: choosing their columns, and joining them to the people."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.samples import SampleTable
from distgen.data.tables import examples
from distgen.data.values import Column, interpret
from distgen.errors import DistgenError


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def read_covariates(
    tables: Sequence[SampleTable],
    *,
    patterns: Sequence[str],
    categorical: Sequence[str],
    na: Sequence[str],
    trait: tuple[SampleTable, str] | None,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The columns that match `patterns` (all, if there are none) with a value a person, and what was read.

    `trait` is the trait's table and column, which is never taken for a covariate.
    """
    offered = [(table, name) for table in tables for name in table.columns if (table, name) != trait]
    for pattern in patterns:
        if not any(matches(name, [pattern]) for _, name in offered):
            if trait and trait[0] in tables and matches(trait[1], [pattern]):
                raise DistgenError(f"{trait[1]!r} is the trait. Take it out of --covar-name.")
            raise DistgenError(
                f"--covar-name {pattern!r} matches no column of {' or '.join(t.name for t in tables)}. "
                f"Choose among: {examples((name for _, name in offered), 20) or 'none'}."
            )
    covariates: dict[str, Any] = {}
    records = []
    for table in tables:
        names = [name for owner, name in offered if owner is table and matches(name, patterns or ["*"])]
        if not names and not patterns:
            raise DistgenError(f"{table.name} holds no covariates. Add some, or leave it out of --covar.")
        rows = table.read(names)
        records.append(rows.record | {"role": "covar"})
        for name in names:
            if name in covariates:
                raise DistgenError(
                    f"{table.name} has a column {name!r}, as an earlier --covar file does. Rename one."
                )
            column = Column(rows.cells[name], name, table.name, table.table.where)
            _refuse_loss_of_zeros(column, na)
            values = interpret(column, na=na, categorical=matches(name, categorical))
            if isinstance(values, pd.Categorical):
                covariates[name] = pd.Categorical.from_codes(
                    rows.spread(values.codes, -1), dtype=values.dtype
                )
            else:
                covariates[name] = rows.spread(values, np.nan)
    return covariates, records


def _refuse_loss_of_zeros(column: Column, na: Sequence[str]) -> None:
    # "--na 0" is nearly always meant for a PLINK trait, and would drop everyone with a 0 in a 0/1 covariate.
    if "0" in na and (pd.to_numeric(column.cells.astype(object), errors="coerce") == 0).any():
        raise DistgenError(
            f"{column} holds zeros, which --na 0 would make missing too. Name each column in which 0 means "
            "missing: --na COLUMN=0."
        )
