"""The part of a prediction that needs the kernel between new people and the training people."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.gcta import GctaFile
from distgen.data.genotypes import Genotypes, open_genotypes
from distgen.data.matching import match_variants
from distgen.errors import DistgenError
from distgen.kernels.assembly import recipe_of
from distgen.kernels.definitions import FILE, Definitions, Side, sampled_block
from distgen.kernels.operator import Array, Indices
from distgen.kernels.options import KernelOptions
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import multiply_once
from distgen.model.alignment import Aligned
from distgen.model.saved import SavedModel
from distgen.runtime.files import File
from distgen.runtime.outputs import Location


@dataclass
class KernelPart:
    """Σ_r polynomial_r · H_r(new, training) @ alpha. It is individual-level data.

    Attributes:
        definitions: The input kernels.
        samples: The training people.
        alpha: V⁻¹(y − Xβ), one number for each.
        polynomial: The coefficients of their monomials, with zero for any that per-variant effects stand for.
        url: Where the training genotypes are, if they are in files.
        fingerprint: The hash of their calls. It is None for a model of GCTA kernels alone.
        marks: Of several files, each one's entries among a few training people, by which it is known again.
    """

    definitions: Definitions
    samples: pd.MultiIndex
    alpha: Array
    polynomial: Array
    url: Any = None
    fingerprint: str | None = None
    marks: Array | None = None
    # Known only to the process that fitted or has used the model.
    genotypes: Genotypes | None = field(default=None, repr=False)

    @classmethod
    def of(cls, definitions: Definitions, training: Cohort, alpha: Array, polynomial: Array) -> Self:
        calls = training.genotypes
        url, fingerprint = (calls.url, calls.fingerprint()) if calls else (None, None)
        marks = _marks(training.grms) if len(training.grms) > 1 else None
        return cls(definitions, training.samples, alpha, polynomial, url, fingerprint, marks, calls)

    def apply(self, new: Cohort, aligned: Aligned | None, variants: pd.DataFrame | None) -> Array:
        """Its value for each of the new people, whose genotypes are `aligned` to the model's `variants`."""
        rows, columns = Side(None, new.grms), Side(None, self._files(new))
        if aligned is not None and variants is not None:
            rows = Side(aligned.genotypes, rows.files, aligned.present)
            columns = Side(Standardized(self._open(variants), self.definitions.frequencies), columns.files)
        return multiply_once(recipe_of(self.definitions, rows, columns), self.polynomial, self.alpha)

    def save(self, saved: SavedModel) -> None:
        url = self.url if self.url is None or isinstance(self.url, list) else File.at(self.url).url
        saved.values["training"] = {"url": url, "fingerprint": self.fingerprint}
        saved.values["kernels"], arrays = self.definitions.to_plain()
        saved.arrays |= arrays | {"alpha": self.alpha, "polynomial": self.polynomial}
        if self.marks is not None:
            saved.arrays["file_marks"] = self.marks
        saved.tables["training_samples"] = self.samples.to_frame(index=False)

    @classmethod
    def restore(cls, saved: SavedModel, options: KernelOptions, moved_to: Location | None) -> Self:
        arrays, training, variants = saved.arrays, saved.values["training"], saved.tables.get("variants")
        frequencies = np.empty(0) if variants is None else variants["frequency"].to_numpy()
        return cls(
            Definitions.from_plain(options, frequencies, saved.values.get("kernels"), arrays),
            pd.MultiIndex.from_frame(saved.tables["training_samples"]),
            arrays["alpha"],
            arrays["polynomial"],
            moved_to or training["url"],
            training["fingerprint"],
            arrays.get("file_marks"),
        )

    def _files(self, new: Cohort) -> list[tuple[GctaFile, Indices]]:
        """The new people's finished kernels, with the training people's rows."""
        names = [kernel.name for kernel in self.definitions.kernels if kernel.kind == FILE]
        remedy = "Give a kernel that holds them beside the new people."
        if len(new.grms) != len(names):
            raise DistgenError(
                f"This model's kernels from files are: {', '.join(names) or 'none'}. Give --grm once for each, in "
                f"that order, with the training people beside the new ones, and not {len(new.grms)} times."
            )
        files = [(file, self._found(file.rows_of(self.samples), file.prefix, remedy)) for file, _ in new.grms]
        if self.marks is not None:
            for place, mark in enumerate(_marks(files)):
                distances = np.square(self.marks - mark).sum(axis=(1, 2))
                if distances.min() < distances[place] / 2:
                    raise DistgenError(
                        f"{files[place][0].prefix} is given in the place of {names[place]}, and looks like "
                        f"{names[distances.argmin()]}. Give the kernels in the order {', '.join(names)}."
                    )
        return files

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
        rows = self._found(source.samples.get_indexer(self.samples), self.url, remedy)
        view = source.select(samples=rows, variants=index[index >= 0])
        if view.fingerprint() != self.fingerprint:
            raise DistgenError(
                f"{needs}, and the calls in {self.url} are not those that it was fitted on. {remedy}"
            )
        self.genotypes = view
        return view

    def _found(self, rows: Indices, source: object, remedy: str) -> Indices:
        if (rows < 0).any():
            raise DistgenError(
                f"{source} lacks {(rows < 0).sum():,} of the model's {len(rows):,} training samples. {remedy}"
            )
        return rows


def _marks(files: list[tuple[GctaFile, Indices]]) -> Array:
    return np.array([sampled_block(*file) for file in files])
