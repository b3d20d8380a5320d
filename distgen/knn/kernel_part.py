"""The part of a prediction that needs the kernel between new people and the training people."""

from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.gcta import GctaFile
from distgen.data.genotypes import Genotypes, open_genotypes
from distgen.data.matching import match_variants
from distgen.errors import DistgenError
from distgen.kernels.gcta import GctaKernel
from distgen.kernels.operator import Array, Indices
from distgen.kernels.product import ProductKernel
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import multiply_once
from distgen.model.alignment import Aligned
from distgen.model.saved import SavedModel
from distgen.runtime.files import File
from distgen.runtime.outputs import Location


@dataclass
class KernelPart:
    """Σ_d polynomial_d · K^∘d(new, training) @ alpha. It is individual-level data.

    Attributes:
        samples: The training people.
        alpha: V⁻¹(y − Xβ), one number for each.
        polynomial: The components of K, K∘K, …, with zero for any that per-variant effects stand for.
        url: Where the training genotypes are, if they are in files.
        fingerprint: The hash of their calls. It is None for a model of a GCTA kernel.
    """

    samples: pd.MultiIndex
    alpha: Array
    polynomial: Array
    url: Any = None
    fingerprint: str | None = None
    # The rest is known only to the process that fitted or has used the model.
    genotypes: Genotypes | None = field(default=None, repr=False)
    grm: GctaFile | None = field(default=None, repr=False)
    own_values: Array | None = field(default=None, repr=False)

    @classmethod
    def of(cls, training: Cohort, alpha: Array, polynomial: Array, own_values: Array) -> Self:
        """The part of a model that was just fitted, whose value for its own people is known."""
        calls = training.genotypes
        url, fingerprint = (calls.url, calls.fingerprint()) if calls else (None, None)
        return cls(training.samples, alpha, polynomial, url, fingerprint, calls, training.grm, own_values)

    def from_genotypes(self, new: Aligned, variants: pd.DataFrame, *, missing: str, precision: str) -> Array:
        rows = new.genotypes
        if (
            self.own_values is not None
            and rows.genotypes.samples.equals(self.samples)
            and not rows.swapped.any()
            and rows.genotypes.fingerprint() == self.fingerprint
        ):
            return self.own_values
        columns = Standardized(self._open(variants).select(variants=new.present), rows.frequencies)
        recipe = ProductKernel(rows, columns, missing=missing, precision=precision, divisor=len(variants))
        return multiply_once(recipe, self.polynomial, self.alpha)

    def from_gcta(self, file: GctaFile, new: Cohort) -> Array:
        if self.own_values is not None and file is self.grm and new.samples.equals(self.samples):
            return self.own_values
        columns = self._find(
            file.samples, file.prefix, "Give a kernel that holds them beside the new people."
        )
        return multiply_once(GctaKernel(file, new.grm_rows, columns), self.polynomial, self.alpha)

    def save(self, saved: SavedModel) -> None:
        url = self.url if self.url is None or isinstance(self.url, list) else File.at(self.url).url
        saved.values["training"] = {"url": url, "fingerprint": self.fingerprint}
        saved.arrays |= {"alpha": self.alpha, "polynomial": self.polynomial}
        saved.tables["training_samples"] = self.samples.to_frame(index=False)

    @classmethod
    def restore(cls, saved: SavedModel, moved_to: Location | None) -> Self:
        samples, training = (
            pd.MultiIndex.from_frame(saved.tables["training_samples"]),
            saved.values["training"],
        )
        url = moved_to or training["url"]
        return cls(samples, saved.arrays["alpha"], saved.arrays["polynomial"], url, training["fingerprint"])

    def _open(self, variants: pd.DataFrame) -> Genotypes:
        if self.genotypes is not None:
            return self.genotypes
        remedy = "Name the genotypes that the model was fitted on with --training."
        needs = "This model predicts through the genotypes of its training people"
        if self.url is None:
            raise DistgenError(f"{needs}, which were held in memory. {remedy}")
        try:
            source = open_genotypes(self.url)
            index = match_variants(variants, source.variants, source=str(self.url)).index
        except DistgenError as error:
            raise DistgenError(f"{needs}. {remedy} ({error})") from None
        rows = self._find(source.samples, self.url, remedy)
        view = source.select(samples=rows, variants=index[index >= 0])
        if view.fingerprint() != self.fingerprint:
            raise DistgenError(
                f"{needs}, and the calls in {self.url} are not those that it was fitted on. {remedy}"
            )
        self.genotypes = view
        return view

    def _find(self, samples: pd.MultiIndex, source: object, remedy: str) -> Indices:
        rows = samples.get_indexer(self.samples)
        if (rows < 0).any():
            raise DistgenError(
                f"{source} lacks {(rows < 0).sum():,} of the model's {len(rows):,} training samples. {remedy}"
            )
        return rows
