"""What a model freezes at training about its inputs, and how a new cohort is brought to that form."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.cohort import Cohort
from distgen.data.gennet_folder import Defaults, GenNetFolder, defaults
from distgen.data.genotypes import Genotypes
from distgen.data.matching import MAX_UNMATCHED, Match
from distgen.data.measures import at_times
from distgen.data.tables import examples
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.model.alignment import Aligned, Home, find_variants, home_of, mark_as_home
from distgen.model.ancestry import components_of, with_scores
from distgen.model.design import Design
from distgen.model.layout import Layout
from distgen.model.pca import PCA
from distgen.model.transform import RankNormal


def folder_defaults(cohort: Cohort) -> Defaults:
    """The topology and the split of the GenNet folder that the cohort was read from, if it was."""
    genotypes, features = cohort.listed_genotypes, cohort.features
    if genotypes is not None and isinstance(genotypes.source, GenNetFolder):
        return defaults(genotypes.url) or Defaults(None, None)
    from_folder = features is not None and str(features.path).endswith("/genotype.h5")
    return (features and from_folder and defaults(features.path)) or Defaults(None, None)


@dataclass(frozen=True)
class Inputs:
    """The trait's meaning, the covariates' coding, and the variants with their ALT frequencies.

    Attributes:
        features: In the place of `variants`, each real-valued input's name, and its training mean and SD.
        build: The genome build, if known.
        home: The mark of the training genotypes, and the variants' rows there. Never saved.
        layout: Of a vector, a curve or a matrix.
        pca: The training people's principal components, if the design takes any.
    """

    trait: str
    kind: str
    levels: tuple[str, ...]
    transform: RankNormal | None
    design: Design
    variants: pd.DataFrame | None
    features: pd.DataFrame | None = None
    build: str | None = None
    home: Home | None = None
    layout: Layout | None = None
    pca: PCA | None = None

    @classmethod
    def fit(
        cls, training: Cohort, used: NDArray[np.int64] | None = None, layout: Layout | None = None
    ) -> Self:
        """Learn from people who all have the trait and every covariate.

        Args:
            used: The rows of `training.genotypes.variants`, or the features, that the model reads, if not all.
        """
        trait = training.require_trait()
        if trait.measures and layout is None:
            raise DistgenError(
                f"The trait {trait.name!r} is a {trait.kind}, which only fnn and nn fit. Use one of them, or give "
                "--trait one column with a row for each person."
                + " For a KNN of each trait, read them with Cohort.by_trait."
                * (trait.kind == "vector")
            )
        variants = features = home = None
        chosen = slice(None) if used is None else used
        if training.genotypes is not None:
            read = training.genotypes if used is None else training.genotypes.select(variants=used)
            variants = read.variants.assign(frequency=training.frequencies[chosen])
            home = home_of(read)
        elif training.features is not None:
            values = np.ma.masked_invalid(training.features.values[:, chosen])
            mean, sd = (np.ma.filled(moment(axis=0, dtype=float), 0) for moment in (values.mean, values.std))
            features = pd.DataFrame({"name": training.features.names[chosen], "mean": mean, "sd": sd})
        transform = RankNormal.fit(trait.values) if training.transform else None
        if pca := components_of(training):
            training = with_scores(training, pca.transform(training))
        levels, design = (
            tuple(trait.levels),
            Design.fit(training.covariates, training.na, pca.names if pca else ()),
        )
        return cls(
            trait.name,
            trait.kind,
            levels,
            transform,
            design,
            variants,
            features,
            training.build,
            home,
            layout,
            pca,
        )

    @property
    def named(self) -> pd.DataFrame:
        """The variants or the features, with the column `name`, as a topology lists its inputs."""
        table = self.features if self.variants is None else self.variants
        assert table is not None
        return table.rename(columns={"id": "name"})

    @property
    def size(self) -> int:
        """How many variants or features the model reads."""
        return sum(len(table) for table in (self.variants, self.features) if table is not None)

    def with_pcs(self, cohort: Cohort, match: str = "position") -> tuple[Cohort, dict[str, int]]:
        """The same people with every column that `design` reads, and how many of the components' variants lack."""
        if self.pca is None:
            return cohort, {}
        scores, counts = self.pca.project(cohort, match=match)
        return with_scores(cohort, scores), {"lacking_for_pcs": len(self.pca.loadings_) - counts["matched"]}

    def observed(self, cohort: Cohort) -> Array:
        """The cohort's trait on the scale of the model's predictions, NaN where it is missing."""
        trait = cohort.trait or cohort.require_trait()
        if trait.kind != self.kind:
            raise DistgenError(
                f"The model predicts a {self.kind} trait, and {trait.name} is {trait.kind}. Check --trait."
            )
        if self.layout:
            return self.layout.observed(trait)
        if self.levels and cohort.case is None and set(trait.levels) <= set(self.levels):
            # The same words mean the same classes, unless --case says otherwise.
            renumber = dict(enumerate(self.levels.index(level) for level in trait.levels))
            return pd.Series(trait.values).map(renumber).to_numpy(float)
        if self.kind == "multiclass":
            raise DistgenError(
                f"{trait.name} has the class {examples(sorted(set(trait.levels) - set(self.levels)))}, and the "
                f"model knows {examples(self.levels, 20)}. Recode it, or make it missing with --na."
            )
        return self.transform.apply(trait.values) if self.transform else trait.values

    def at_times(self, cohort: Cohort, times: Any) -> Cohort:
        """The same people, to be predicted at these times if any are given."""
        if times is None:
            return cohort
        if self.kind != "curve" or self.layout is None:
            raise DistgenError(
                f"--at needs a model of curves, and this one predicts a {self.kind} trait. Leave it out."
            )
        people = cohort[...]
        people.trait = at_times(len(people), self.layout.names[0], self.layout.asked(times))
        return people

    def recognize(self, training: Cohort) -> None:
        """In another process, know these genotypes for the ones that were fitted on."""
        if self.home and training.listed_genotypes is not None:
            mark_as_home(training.listed_genotypes, self.home)

    def find(self, cohort: Cohort, match: str) -> tuple[Genotypes, Match]:
        """The cohort's genotypes, and the model's variants among them, by "position" or "id" and by alleles."""
        found = cohort.listed_genotypes
        if self.variants is None or found is None:
            raise DistgenError(
                "This model was fitted on genotypes, and needs genotypes to predict from, not --grm or --features."
                if found is None and self.variants is not None
                else "This model was fitted on a GCTA kernel, and cannot read genotypes. Give --grm with a "
                "kernel that holds both its training samples and the new ones."
            )
        return found, find_variants(
            self.variants, found, match, home=self.home, builds=(self.build, cohort.build)
        )

    def align(self, cohort: Cohort, match: str) -> Aligned:
        """The variants that `find` finds, standardised."""
        found, matched = self.find(cohort, match)
        assert self.variants is not None
        return Aligned.of(self.variants, found, matched)

    def standardized_features(self, cohort: Cohort) -> tuple[NDArray[np.float32], dict[str, int]]:
        """Samples × the model's features, with 0 for what is missing or absent, and how many were found."""
        assert self.features is not None
        if cohort.features is None:
            raise DistgenError(
                "This model was fitted on real values, and needs them to predict. Give --features."
            )
        columns = cohort.features.names.get_indexer(self.features["name"])
        absent = self.features["name"][columns < 0]
        if len(absent) > MAX_UNMATCHED * len(columns):
            raise DistgenError(
                f"{cohort.features.name} lacks {len(absent):,} of the model's {len(columns):,} features, such as "
                f"{examples(absent)}, and at most {MAX_UNMATCHED:.0%} may be lacking. Name them as in training."
            )
        mean, sd = self.features["mean"].to_numpy(), self.features["sd"].to_numpy()
        # A feature that did not vary in training has no weight that means anything.
        useful = (columns >= 0) & (sd > 1e-7 * np.abs(mean))
        values = cohort.features.values.take(columns, axis=1)
        values -= mean
        values *= np.divide(1, sd, out=np.zeros(len(sd)), where=useful)
        values[np.isnan(values)] = 0
        return values, {"matched": len(columns) - len(absent), "absent": len(absent)}

    def to_dict(self) -> dict[str, Any]:
        """Everything but the variants, the features and the components, as plain JSON."""
        return {
            "trait": self.trait,
            "kind": self.kind,
            "levels": list(self.levels),
            "transform": self.transform.to_dict() if self.transform else None,
            "design": self.design.to_dict(),
            "build": self.build,
            **({"layout": asdict(self.layout)} if self.layout else {}),
        }

    @classmethod
    def from_dict(
        cls,
        saved: dict[str, Any],
        variants: pd.DataFrame | None,
        features: pd.DataFrame | None = None,
        *,
        pca: PCA | None = None,
    ) -> Self:
        transform = RankNormal.from_dict(saved["transform"]) if saved["transform"] else None
        design = Design.from_dict(saved["design"])
        return cls(
            saved["trait"],
            saved["kind"],
            tuple(saved["levels"]),
            transform,
            design,
            variants,
            features,
            saved.get("build"),
            layout=Layout(**saved["layout"]) if "layout" in saved else None,
            pca=pca,
        )
