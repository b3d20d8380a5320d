"""Principal components of the genotypes, and the projection of other people onto them."""

from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from distgen.data.ancestry import pc_names
from distgen.data.cohort import Cohort
from distgen.data.filters import UsableVariants, alt_frequencies, location_of
from distgen.data.genotypes import Genotypes
from distgen.data.ids import People
from distgen.data.tables import Table, as_text
from distgen.errors import DistgenError, require_whole
from distgen.kernels.eigen import NEGLIGIBLE, TOLERANCE, Eigen, eigen_sizes, largest_eigen
from distgen.kernels.linear import hold_linear
from distgen.kernels.operator import Array
from distgen.kernels.standardized import Standardized
from distgen.model.alignment import Aligned, Home, find_variants, home_of, is_home
from distgen.model.saved import FILES, SavedModel, damage_reported
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Location, staged_folder

#: The table of the training people's scores, which lies beside a saved model and never in it.
SCORES = "scores.tsv"
KIND = "pca"
# With this share of a component on one person, its loadings follow their genotypes.
_PERSONAL_SHARE = 0.2
# A component is local if a hundredth of the variants, in one run, holds this much of it.
_LOCAL_SHARE, _SHORTEST_RUN = 0.25, 10
# Absent variants are made up for, up to this factor.
_MOST_MADE_UP = 2.0


class PCA:
    """The leading eigenvectors of K = ZZ'/m, found from the genotypes without forming K.

    Frequencies are those of the people who are fitted. Scores have mean 0 and variance 1 among them.

    Args:
        pcs: How many components.
        maf: Variants with a lower minor allele frequency are left out, as are X, Y and MT.
        seed: For the solver's start. It matters only within the tolerance.

    Attributes:
        scores_: People × components. A loaded model has them if their table lies beside it.
        loadings_: The variants with their ALT `frequency` and each component's loading. A person's score is the
            sum of loading × standardised genotype.
        summary_: Its `components`, and how they were found. It holds nothing about any one person.

    Example:
        >>> import distgen as dg
        >>> dg.PCA(10).fit(dg.Cohort("reference")).transform(dg.Cohort("study"))  # doctest: +SKIP
    """

    loadings_: pd.DataFrame
    summary_: dict[str, Any]
    scores_: pd.DataFrame | None = None
    _home: Home | None = None

    def __init__(self, pcs: int = 10, *, maf: float = 0.01, seed: int = 0) -> None:
        self.pcs, self.maf, self.seed = pcs, maf, seed

    @property
    def names(self) -> list[str]:
        return pc_names(self.pcs)

    @property
    def eigenvalues_(self) -> pd.DataFrame:
        """For each component its `eigenvalue`, its `share` of the variance, `shrinkage` and `residual`."""
        table = pd.DataFrame(self.summary_["components"]).set_index("name")
        return table[["eigenvalue", "share", "shrinkage", "residual"]]

    def fit(self, cohort: Cohort) -> Self:
        """Find the components of everybody in `cohort`."""
        require_whole("pcs", self.pcs, 1)
        require_whole("seed", self.seed, 0)
        genotypes, left_out = self._choose_variants(_genotypes_of(cohort))
        n_samples, n_variants = genotypes.n_samples, genotypes.n_variants
        if self.pcs > min(n_samples - 1, n_variants):
            raise self._too_many(genotypes, min(n_samples - 1, n_variants))
        reserved = eigen_sizes(n_samples, self.pcs)[2] + 4 * 8 * n_variants * self.pcs
        current_runtime().require_memory(
            reserved,
            f"Finding {self.pcs} components of {n_samples:,} people",
            "Raise --memory, or lower --pcs.",
        )
        with hold_linear(genotypes, reserved=reserved) as kernel:
            found = largest_eigen(kernel, self.pcs, seed=self.seed)
            if (rank := int((found.values > NEGLIGIBLE * found.values[0]).sum())) < self.pcs:
                raise self._too_many(genotypes, rank)
            peaks = found.vectors[np.abs(found.vectors).argmax(axis=0), np.arange(self.pcs)]
            scores = found.vectors * np.sign(peaks) * np.sqrt(n_samples)
            loadings = (kernel.to_variants(scores) / (n_variants * found.values)).astype(np.float32)
            facts = kernel.facts
        calls = genotypes.genotypes
        self._home, self.scores_ = home_of(calls), pd.DataFrame(scores, cohort.samples, self.names)
        self.loadings_ = calls.variants.assign(
            frequency=genotypes.frequencies, **dict(zip(self.names, loadings.T, strict=True))
        )
        table = {
            "name": self.names,
            "eigenvalue": found.values,
            "share": found.values * n_variants / (calls.counts * genotypes.levels**2).sum(),
            "shrinkage": _shrinkage(found),
            "residual": found.residuals,
            "local": [_local_region(calls.variants, column) for column in loadings.T],
        }
        self.summary_ = {
            "samples": n_samples,
            "variants": n_variants,
            "variants_left_out": left_out,
            "build": cohort.build,
            "components": pd.DataFrame(table, dtype=object).where(pd.notna, None).to_dict("records"),
            "solver": {"tolerance": TOLERANCE, "passes": found.passes, **facts},
            "individual_level": bool(np.square(peaks).max() > _PERSONAL_SHARE),
        }
        return self

    def transform(self, cohort: Cohort, *, match: str = "position") -> pd.DataFrame:
        """Any people's scores, on the scale of `scores_`. Those who were fitted get their own.

        Args:
            cohort: Their variants may be in another order, on the other strand, or partly absent.
            match: Whether to find the variants by "position" or by "id", with their alleles.
        """
        return self.project(cohort, match=match)[0]

    def project(self, cohort: Cohort, *, match: str = "position") -> tuple[pd.DataFrame, dict[str, int]]:
        """`transform`, and how the variants matched."""
        self._require_fitted()
        found, builds = _genotypes_of(cohort), (self.summary_["build"], cohort.build)
        matched = find_variants(self.loadings_, found, match, home=self._home, builds=builds)
        own = self._own_scores(cohort)
        if is_home(found, self._home) and not np.isnan(own).any():
            return pd.DataFrame(own, cohort.samples, self.names), dict(matched.counts)
        aligned = Aligned.of(self.loadings_, found, matched)
        loadings = self.loadings_[self.names].to_numpy(float)
        reserved = 4 * (loadings.nbytes + own.nbytes)
        with (
            hold_linear(aligned.genotypes, reserved=reserved) as kernel,
            current_runtime().stage("projecting"),
        ):
            sums = kernel.to_samples(loadings[aligned.present])
        # An absent variant stands at the mean, which would draw everybody towards the middle.
        present = np.square(loadings[aligned.present]).sum(axis=0) / np.square(loadings).sum(axis=0)
        sums /= present.clip(min=1 / _MOST_MADE_UP)
        # Two cohorts may use the same IDs for different people, so the genotypes must agree as well.
        allowed = 0.01 + np.sqrt(max(0, 1 - present.mean()))
        is_own = np.sqrt(np.square(sums - own).mean(axis=1, keepdims=True)) < allowed
        scores = np.where(is_own, own, sums / self.eigenvalues_["shrinkage"].to_numpy())
        return pd.DataFrame(scores, cohort.samples, self.names), aligned.counts

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a folder that `PCA.load` reads. It holds no scores."""
        self._require_fitted()
        with staged_folder(path, owns=FILES, overwrite=overwrite) as folder:
            self.add_to(saved := SavedModel(KIND))
            saved.write(folder)

    @classmethod
    def load(cls, path: Location) -> Self:
        """Open what `save` or `distgen pca` wrote, or the components of a model that was fitted with `pcs`."""
        with damage_reported(path):
            model = cls.from_saved(SavedModel.read(path))
        if model is None:
            raise DistgenError(
                f"{path} holds no principal components. Give a folder that `distgen pca` wrote."
            )
        model.recall(path)
        return model

    def add_to(self, saved: SavedModel) -> None:
        options = {"pcs": self.pcs, "maf": self.maf, "seed": self.seed}
        saved.values[KIND] = {"parameters": options, "summary": self.summary_}
        saved.tables["loadings"] = self.loadings_

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self | None:
        if KIND not in saved.values:
            return None
        model = cls(**saved.values[KIND]["parameters"])
        model.summary_, model.loadings_ = saved.values[KIND]["summary"], saved.tables["loadings"]
        return model

    def recall(self, folder: Location) -> None:
        """Read `scores_` from a result folder, if it has them."""
        if not (file := File.at(folder) + f"/{SCORES}").exists():
            return
        table, columns = Table(file.url, "the run folder"), ["FID", "IID", *self.names]
        if table.head[:1] != [columns]:
            raise DistgenError(f"{table.name} is not as distgen wrote it. Restore it, or remove it.")
        cells = table.read(range(len(columns)), header=True).set_axis(columns, axis=1)
        self.scores_ = cells.set_index(columns[:2]).apply(pd.to_numeric, errors="coerce").astype(float)

    def _own_scores(self, cohort: Cohort) -> Array:
        """The scores of those who have the ID of a fitted person, and NaN for the rest."""
        own = np.full((len(cohort), self.pcs), np.nan)
        if self.scores_ is not None:
            ids = (as_text(cohort.samples.get_level_values(level)) for level in range(2))
            rows = People(self.scores_.index).match(*ids)
            own[rows >= 0] = self.scores_.to_numpy()[rows[rows >= 0]]
        return own

    def _choose_variants(self, listed: Genotypes) -> tuple[Standardized, dict[str, int]]:
        if not isinstance(self.maf, Real) or not 0 <= self.maf <= 0.5:
            raise DistgenError(f"--maf must lie between 0 and 0.5, not {self.maf!r}. For 1%, give 0.01.")
        sieve, frequencies = UsableVariants(listed).sieve, np.zeros(listed.n_variants)
        frequencies[sieve.kept] = alt_frequencies(listed.counts[sieve.kept])
        # Rounded, so that a frequency on the limit falls on the same side whichever allele is ALT.
        sieve.drop(np.minimum(frequencies, 1 - frequencies).round(12) < self.maf, f"MAF under {self.maf:g}")
        remedy = "Principal components need common autosomal variants: check the filters."
        kept = sieve.require_some("variant", location_of(listed), remedy)
        return Standardized(listed.select(variants=kept), frequencies[kept]), sieve.counts

    def _too_many(self, genotypes: Standardized, most: int) -> DistgenError:
        return DistgenError(
            f"--pcs asks for {self.pcs:,} components, and these {genotypes.n_samples:,} people and "
            f"{genotypes.n_variants:,} variants have only {most:,}. Ask for fewer."
        )

    def _require_fitted(self) -> None:
        if not hasattr(self, "summary_"):
            raise DistgenError("This PCA is not fitted. Call fit() first.")


def _genotypes_of(cohort: Cohort) -> Genotypes:
    if not isinstance(cohort, Cohort):
        raise DistgenError(f"Components are of a Cohort, not a {type(cohort).__name__}. Use Cohort(...).")
    if (genotypes := cohort.pc_genotypes) is None:
        raise DistgenError("Principal components need genotypes, not --grm or --features. Give genotypes.")
    return genotypes


def _shrinkage(found: Eigen) -> Array:
    """What a person's score would be, as a share of their own, had the loadings been found without them.

    Loadings fit each person's noise too, which another person does not share. Taking one person out of Z'Z
    divides their score by 1 + mean of λ_j/(λ − λ_j) over the other eigenvalues, to first order.
    """
    gaps = found.values[:, None] - found.nodes
    # Closer than sampling moves them, two eigenvalues only trade their vectors.
    blur = 2 * (gaps @ found.weights)[:, None] / np.sqrt(len(found.vectors))
    terms = found.nodes * gaps / np.maximum(gaps**2 + blur**2, np.finfo(float).tiny)
    return 1 / (1 + (terms @ found.weights).clip(min=0))


def _local_region(variants: pd.DataFrame, loadings: Array) -> str | None:
    """Where a component lies, if it is one of linkage disequilibrium, such as an inversion's."""
    if (length := len(variants) // 100) < _SHORTEST_RUN:
        return None
    sums = np.append(0, np.square(loadings, dtype=float).cumsum())
    start = int((runs := sums[length:] - sums[:-length]).argmax())
    if runs[start] < _LOCAL_SHARE * sums[-1]:
        return None
    peak = variants.iloc[start + int(np.abs(loadings[start : start + length]).argmax())]
    return f"{peak['chromosome']}:{peak['position']}"
