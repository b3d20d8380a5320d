"""GenNet's own folders: genotype.h5, subjects.csv, and topology.csv or .npz masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from glob import escape
from math import prod
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.annotations.cells import Cells
from distgen.data.features import Features
from distgen.data.genotypes.opening import gennet_folder_at
from distgen.data.genotypes.source import (
    Indices,
    Source,
    chunk_edges,
    numbered_traits,
    sample_index,
    variants_per_block,
)
from distgen.data.limits import require_shape
from distgen.data.tables import Table, TableSource
from distgen.data.topology import read_topology
from distgen.data.topology.locating import column_names
from distgen.data.values import MISSING
from distgen.errors import DistgenError
from distgen.ops.packed import Packed, pack, packed_width
from distgen.runtime import current_runtime
from distgen.runtime.files import File

# GenNet's converter marks a missing call with 9.
_MISSING_CALL = 9
_SLAB_CELLS = 1 << 24


@dataclass(frozen=True)
class Defaults:
    """What a GenNet folder gives for --topology and --split, or None where it has nothing."""

    topology: str | None
    split: TableSource | None


def defaults(location: Any) -> Defaults | None:
    """The folder's topology and split, or None if `location` (as GENO takes it) is no GenNet folder."""
    if (found := gennet_folder_at(location)) is None:
        return None
    folder = GenNetFolder(found)
    return Defaults(folder.topology, folder.table if folder.subjects.find("set") else None)


class GenNetFolder(Source):
    """The people of subjects.csv, in the order of genotype.h5.

    That file has a row for each person, so all of it is read at the first need, and kept at two bits a call.
    """

    def __init__(self, folder: File) -> None:
        self._folder, self.url, self._file = folder, folder.url, folder + "/genotype.h5"
        self._lock, self._calls = Lock(), np.empty((0, 0), np.uint8)
        with self._matrix() as matrix:
            n_rows, self.n_variants = matrix.shape
            require_shape(self._file, samples=n_rows, variants=self.n_variants)
            self._require_written(matrix)
        self.subjects = cells = Cells(Table(folder + "/subjects.csv", "GENO"))
        cells.require_columns("patientid", "genotyperow")
        rows, ids = cells.load().integers("genotyperow"), cells.text("patientid")
        cells.require(
            rows < n_rows, "genotyperow", f"and {self._file} has rows 0 to {n_rows - 1}. Correct it"
        )
        cells.require(~pd.Index(rows).duplicated(), "genotyperow", "as an earlier line does. Keep one line")
        order = np.argsort(rows)
        self._rows, self.n_samples = rows[order], len(rows)
        self.edges = chunk_edges([self.n_variants], variants_per_block(self.n_samples))
        self.has_family_ids = not ids.is_unique
        families = pd.Series(rows).astype(str) if self.has_family_ids else ids
        self._samples = sample_index(families.take(order), ids.take(order), cells.name)
        #: subjects.csv, as a table of people.
        self.table: TableSource = cells.name if ids.is_unique else self._with_families(families, ids)
        if self.has_family_ids:
            self.notes = (
                f"{ids.duplicated().sum():,} lines of {cells.name} repeat a patient_id. Each genotype_row is "
                "taken for a person of their own, and is their FID.",
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return GenNetFolder, (self._folder,)

    @property
    def samples(self) -> pd.MultiIndex:
        return self._samples

    @property
    def traits(self) -> pd.DataFrame:
        return numbered_traits([], self.n_samples)

    @cached_property
    def topology(self) -> str | None:
        if (table := self._folder + "/topology.csv").exists():
            return table.url
        masks = File(escape(self._folder.url) + "/*.npz")
        return masks.url if masks.glob() else None

    @cached_property
    def variants(self) -> pd.DataFrame:
        """Named, and perhaps placed, by topology.csv. The alleles are not known, and stand as 1 and 2."""
        names = column_names(np.arange(self.n_variants))
        table = pd.DataFrame({"chromosome": "0", "position": 0, "id": names, "ref": "1", "alt": "2"})
        if self.topology is None or self.topology.endswith(".npz"):
            return table
        inputs = read_topology(self.topology).inputs.rename(columns={"name": "id"})
        if "column" not in inputs or inputs["column"].max() >= self.n_variants:
            raise DistgenError(
                f"{self.topology} must give each variant's column in {self._file} as layer0_node, from 0 to "
                f"{self.n_variants - 1}. Use the topology that was made for that file."
            )
        for name in table.columns.intersection(inputs.columns):
            table.loc[inputs["column"], name] = inputs[name].array
        return table

    def phenotypes(self, pheno: Any, trait: Any, covar: Any, covar_name: list[str]) -> dict[str, Any]:
        """The options of a `Cohort`, with `labels` and the columns cov_* for those that were not given."""
        cells = self.subjects
        labels = cells.text("labels", blank=True).str.lower() if cells.find("labels") else pd.Series([""])
        if pheno is None and (trait is not None or labels[~labels.isin(MISSING)].nunique() > 1):
            pheno, trait = self.table, cells.label("labels") if trait is None else trait
        own = [label for label in cells.labels if "cov_" in label and label != trait]
        if not covar and (not covar_name or set(covar_name) <= set(cells.labels)) and (covar_name or own):
            covar, covar_name = self.table, covar_name or own
        return {"pheno": pheno, "trait": trait, "covar": covar, "covar_name": covar_name}

    def features(self) -> Features | None:
        """The matrix as real values, if it begins with any that are no calls."""
        if _as_calls(next(self._slabs())[1]) is not None:
            return None
        current_runtime().require_memory(
            4.0 * self.n_samples * self.n_variants, f"Reading {self._file}", "Raise --memory."
        )
        values = np.empty((self.n_samples, self.n_variants), np.float32)
        for start, slab in self._slabs():
            values[start : start + len(slab)] = slab
        return Features(str(self._file), self.samples, pd.Index(self.variants["id"]), values)

    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        with self._lock:
            if not self._calls.size:
                self._calls = self._read_all()
        return self._calls[variants], np.arange(len(variants))

    def _read_all(self) -> Packed:
        shape = self.n_variants, packed_width(self.n_samples)
        remedy = "Raise --memory, or give the PLINK files that it was made from, which are streamed."
        current_runtime().require_memory(shape[0] * shape[1], f"Reading {self._file}", remedy)
        packed = np.empty(shape, np.uint8)
        for start, slab in self._slabs():
            if (calls := _as_calls(slab)) is None:
                raise DistgenError(
                    f"{self._file} holds values other than 0, 1, 2, and 9 for a missing call. Round them, or "
                    "give real values with --features."
                )
            packed[:, start // 4 : packed_width(start + len(slab))] = pack(calls.T)
        return packed

    def _slabs(self) -> Iterator[tuple[int, np.ndarray]]:
        """The people's rows, in pieces of a multiple of four."""
        step = 4 * max(1, _SLAB_CELLS // (4 * self.n_variants))
        with self._matrix() as matrix:
            for start in range(0, self.n_samples, step):
                rows = self._rows[start : start + step]
                close = rows[-1] - rows[0] < 4 * step
                yield start, matrix[rows[0] : rows[-1] + 1][rows - rows[0]] if close else matrix[rows]

    @contextmanager
    def _matrix(self) -> Iterator[Any]:
        import h5py

        with self._file.open() as stream:
            try:
                with h5py.File(stream) as file:
                    matrix = file.get("data")
                    if getattr(matrix, "ndim", 0) != 2 or not matrix.size or matrix.dtype.kind not in "iufb":
                        raise DistgenError(
                            f"{self._file} has no matrix `data` of numbers, with a row for each person. Write it "
                            "with GenNet's `convert`."
                        )
                    yield matrix
            except OSError as error:
                raise DistgenError(
                    f"Cannot read {self._file}: {error}. It must be a whole HDF5 file, compressed with zlib or "
                    "not at all."
                ) from None

    def _require_written(self, matrix: Any) -> None:
        """HDF5 gives zeros for what was never written, and zeros are genotypes."""
        if matrix.chunks:
            expected = prod(-(-size // step) for size, step in zip(matrix.shape, matrix.chunks, strict=True))
            found, unit = matrix.id.get_num_chunks(), "chunks"
        else:
            expected, found, unit = matrix.nbytes, matrix.id.get_storage_size(), "bytes"
        if found < expected:
            raise DistgenError(
                f"{self._file} holds {found:,} {unit}, and its matrix of {matrix.shape[0]:,} × {matrix.shape[1]:,} "
                f"needs {expected:,}. Its writing was cut off: convert it again."
            )

    def _with_families(self, families: pd.Series, ids: pd.Series) -> pd.DataFrame:
        cells = self.subjects
        others = [name for name in cells.header if name not in ("", "patientid", "fid", "iid")]
        columns = {cells.label(name): cells.text(name, blank=True) for name in others}
        return pd.DataFrame({"FID": families, "IID": ids, **columns})


def _as_calls(slab: np.ndarray) -> np.ndarray | None:
    missing = (slab == _MISSING_CALL) | (slab == -1) | (slab != slab)
    if not (missing | (slab == 0) | (slab == 1) | (slab == 2)).all():
        return None
    return np.where(missing, np.int8(-1), slab).astype(np.int8)
