"""What a cohort knows about principal components: how many its models take, and of which variants."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from distgen.data.filters import filter_variants, location_of, sources_in
from distgen.data.genotypes import Genotypes
from distgen.errors import DistgenError, require_whole


def pc_names(count: int) -> list[str]:
    return [f"PC{number}" for number in range(1, count + 1)]


@dataclass(frozen=True)
class Ancestry:
    """A cohort's subsets share this, also those that are narrowed to a region.

    Attributes:
        count: How many components a model takes as covariates.
        listed: Everybody who is kept × the variants that components may use.
        records: A description of each list that was read.
        fitted: The latest components, by their training people, so that models of one split share them.
    """

    count: int
    listed: Genotypes | None
    records: list[dict[str, Any]] = field(default_factory=list)
    fitted: dict[str, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ancestry, (self.count, self.listed)

    @classmethod
    def of(
        cls,
        count: int,
        extract: Any,
        source: Genotypes | None,
        listed: Genotypes | None,
        covariates: pd.Index,
    ) -> Self:
        """From `pcs` and `pc_extract`. `source` has all the variants, and `listed` those that the filters leave."""
        require_whole("pcs", count, 0)
        if count and listed is None:
            raise DistgenError(
                "--pcs needs genotypes, onto whose components new people are projected. With --grm or --features, "
                "run `distgen pca` and give its scores.tsv to --covar."
            )
        if taken := [
            name for name in covariates if re.fullmatch(r"PC[1-9][0-9]*", name) and int(name[2:]) <= count
        ]:
            raise DistgenError(
                f"--pcs adds a covariate {taken[0]}, and a table has one of that name. Leave out --pcs, or choose "
                "the other covariates with --covar-name."
            )
        if not sources_in(extract):
            return cls(int(count), listed)
        if not count or source is None:
            raise DistgenError("--pc-extract chooses the variants of --pcs. Add --pcs 10, or leave it out.")
        sieve, records = filter_variants(source, extract, None)
        rows = sieve.require_some("variant", location_of(source), "Check --pc-extract.")
        records = [record | {"role": "pc-extract"} for record in records]
        return cls(int(count), source.select(variants=rows), records)
