"""What a model freezes at training about its inputs, and how a new cohort is brought to that form."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.builds import common_build
from distgen.data.cohort import Cohort
from distgen.data.matching import match_variants
from distgen.data.tables import examples
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.kernels.standardized import Standardized
from distgen.model.design import Design
from distgen.model.transform import RankNormal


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


@dataclass(frozen=True)
class Inputs:
    """The trait's meaning, the covariates' coding, and the variants with their ALT frequencies."""

    trait: str
    kind: str
    levels: tuple[str, ...]
    transform: RankNormal | None
    design: Design
    variants: pd.DataFrame | None
    build: str | None = None

    @classmethod
    def fit(cls, training: Cohort, used: NDArray[np.int64] | None = None) -> Self:
        """Learn from people who all have the trait and every covariate.

        Args:
            used: The rows of `training.genotypes.variants` that the model reads, if not all.
        """
        trait = training.require_trait()
        variants = None
        if training.genotypes is not None:
            variants = training.genotypes.variants.assign(frequency=training.frequencies)
            variants = variants if used is None else variants.take(used).reset_index(drop=True)
        transform = RankNormal.fit(trait.values) if training.transform else None
        return cls(
            trait.name,
            trait.kind,
            tuple(trait.levels),
            transform,
            Design.fit(training.covariates),
            variants,
            training.build,
        )

    def observed(self, cohort: Cohort) -> Array:
        """The cohort's trait on the scale of the model's predictions, NaN where it is missing."""
        trait = cohort.trait or cohort.require_trait()
        if trait.kind != self.kind:
            raise DistgenError(
                f"The model predicts a {self.kind} trait, and {trait.name} is {trait.kind}. Check --trait."
            )
        if self.levels and set(trait.levels) <= set(self.levels):
            # The same words mean the same classes, whichever of them this cohort took for the case.
            renumber = dict(enumerate(self.levels.index(level) for level in trait.levels))
            return pd.Series(trait.values).map(renumber).to_numpy(float)
        if self.kind == "multiclass":
            raise DistgenError(
                f"{trait.name} has the class {examples(sorted(set(trait.levels) - set(self.levels)))}, and the "
                f"model knows {examples(self.levels, 20)}. Recode it, or make it missing with --na."
            )
        return self.transform.apply(trait.values) if self.transform else trait.values

    def align(self, cohort: Cohort, match: str) -> Aligned:
        """Find the model's variants in the cohort, by "position" or by "id", and by their alleles."""
        found = cohort.listed_genotypes
        if self.variants is None or found is None:
            raise DistgenError(
                "This model was fitted on genotypes, and needs genotypes to predict from, not --grm."
                if found is None
                else "This model was fitted on a GCTA kernel, and cannot read genotypes. Give --grm with a "
                "kernel that holds both its training samples and the new ones."
            )
        if match == "position":
            remedy = "Pass --match id, which matches by rsID and alleles."
            common_build(("the model", self.build), ("the new cohort", cohort.build), remedy=remedy)
        matched = match_variants(
            self.variants, found.variants, by=match, source=str(found.url or "the cohort")
        )
        present = np.flatnonzero(matched.index >= 0)
        genotypes = Standardized(
            found.select(variants=matched.index[present]),
            self.variants["frequency"].to_numpy()[present],
            matched.swapped[present],
        )
        return Aligned(genotypes, present, dict(matched.counts))

    def to_dict(self) -> dict[str, Any]:
        """Everything but the variants, as plain JSON."""
        return {
            "trait": self.trait,
            "kind": self.kind,
            "levels": list(self.levels),
            "transform": self.transform.to_dict() if self.transform else None,
            "design": self.design.to_dict(),
            "build": self.build,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any], variants: pd.DataFrame | None) -> Self:
        transform = RankNormal.from_dict(saved["transform"]) if saved["transform"] else None
        design = Design.from_dict(saved["design"])
        return cls(
            saved["trait"],
            saved["kind"],
            tuple(saved["levels"]),
            transform,
            design,
            variants,
            saved.get("build"),
        )
