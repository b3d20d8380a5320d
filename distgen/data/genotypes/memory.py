"""Genotypes held in memory."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from numpy.typing import ArrayLike, NDArray

from distgen.data.genotypes.chromosomes import respell
from distgen.data.genotypes.source import (
    VARIANT_COLUMNS,
    Indices,
    Source,
    chunk_edges,
    numbered_traits,
    sample_index,
    variants_per_block,
)
from distgen.data.genotypes.vcf_zarr import require_calls
from distgen.data.genotypes.view import Genotypes
from distgen.errors import DistgenError
from distgen.ops.packed import Packed, pack, packed_width
from distgen.runtime import current_runtime

# What other programs call the columns of `variants`.
_OTHER_NAMES = {
    "chromosome": "#?chr(om(osome)?)?|contig",
    "position": "pos(ition)?|bp|bp_position",
    "id": "(rs|snp|variant)?_?id|snp",
    "ref": "ref|(a|allele_?)[012]",
    "alt": "alt|(a|allele_?)[012]",
}


def genotypes_from_array(
    dosages: ArrayLike,
    *,
    samples: pd.Index | pd.DataFrame | Sequence[str] | None = None,
    variants: pd.DataFrame | None = None,
) -> Genotypes:
    """Genotypes in memory, at 2 bits a call.

    Args:
        dosages: A NumPy or Dask array. Counts of the ALT allele (variants × samples), with -1 or NaN for a
            missing call, or the calls' alleles (variants × samples × ploidy), as in sgkit.
        samples: An (FID, IID) index, a table with those columns, or IDs that serve as both. By default s1, s2
            and so on.
        variants: Any of the columns of `Genotypes.variants`. By default the variants are v1, v2
            and so on, at positions 1, 2 and so on of chromosome 1, with REF G and ALT A. With IDs and no
            positions, they are matched by ID.
    """
    array: Any = dosages if is_dask_collection(dosages) else np.asanyarray(dosages)
    array = array.data if hasattr(array, "dims") else array
    if array.ndim == 3:
        require_calls(array, "The genotypes")
    elif array.ndim != 2 or array.dtype.kind not in "iuf":
        raise DistgenError(
            f"The genotypes are a {array.ndim}-dimensional array of {array.dtype}. Give integers, "
            "variants × samples, with -1 for a missing call."
        )
    if np.isnan(array.shape).any():
        array = array.compute_chunk_sizes()
    n_variants, n_samples = array.shape[:2]
    for name, table, size in (("samples", samples, n_samples), ("variants", variants, n_variants)):
        if table is not None and len(table) != size:
            raise DistgenError(
                f"The genotypes hold {size:,} {name}, and `{name}` lists {len(table):,}. The array must be "
                "variants × samples."
            )
    tables = _samples(samples, n_samples), *_variants(variants, n_variants)
    return Genotypes(MemorySource(pack_array(array), *tables))


def pack_array(array: Any) -> Packed:
    """Counts or alleles, of NumPy or Dask, as one block. Only a part of them is held unpacked at a time."""
    n_variants, n_samples = array.shape[:2]
    size = n_variants * packed_width(n_samples)
    if is_dask_collection(array) and size:
        remedy = (
            "Raise the Runtime's memory, or save them as a store with sgkit.save_dataset, and give its path."
        )
        current_runtime().require_memory(2 * size, "Holding these genotypes", remedy)
        # Each chunk must start at a whole byte.
        array = array.rechunk(
            {1: 4 * packed_width(max(array.chunks[1]))} | ({2: -1} if array.ndim == 3 else {})
        )
        chunks = array.chunks[0], tuple(map(packed_width, array.chunks[1]))
        meta = np.empty((0, 0), np.uint8)
        return array.map_blocks(
            pack_array, chunks=chunks, drop_axis=list(range(2, array.ndim)), meta=meta
        ).compute()
    block, step = np.zeros((n_variants, packed_width(n_samples)), np.uint8), variants_per_block(n_samples)
    for rows in (slice(start, start + step) for start in range(0, n_variants if size else 0, step)):
        part = array[rows]
        if np.ma.isMaskedArray(part):
            part = np.where(part.mask, np.int8(-1), part.data)
        if array.ndim == 3:
            from distgen.ops.transcoding import pack_alleles  # Numba is slow to load.

            pack_alleles(part, block[rows])
        else:
            block[rows] = pack(_counts(part))
    return block


def _counts(part: NDArray[Any]) -> NDArray[np.integer]:
    part = np.where(np.isnan(part), -1, part) if part.dtype.kind == "f" else part
    if not -1 <= part.min() <= part.max() <= 2:
        raise DistgenError(
            f"The genotypes run from {part.min()} to {part.max()}. Give 0, 1 or 2 copies of the ALT "
            "allele, or -1 for a missing call."
        )
    counts = part.astype(np.int8, copy=False)
    if part.dtype.kind == "f" and (counts != part).any():
        raise DistgenError(
            f"The genotypes hold {part[counts != part][0]:g}, as {part.dtype}. Give integers, or NaN for a missing "
            "call: round dosages first."
        )
    return counts


class MemorySource(Source):
    def __init__(
        self, calls: Packed, samples: pd.MultiIndex, variants: pd.DataFrame, notes: tuple[str, ...]
    ) -> None:
        self.url, self.notes = None, notes
        self.n_variants, self.n_samples = len(variants), len(samples)
        self.edges = chunk_edges([self.n_variants], variants_per_block(self.n_samples))
        self._calls, self._samples, self._variants = calls, samples, variants
        self.fam_traits = numbered_traits([], self.n_samples)

    @property
    def samples(self) -> pd.MultiIndex:
        return self._samples

    @property
    def variants(self) -> pd.DataFrame:
        return self._variants

    @property
    def traits(self) -> pd.DataFrame:
        return self.fam_traits

    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        return self._calls[variants], np.arange(len(variants))


def _samples(samples: pd.Index | pd.DataFrame | Sequence[str] | None, n_samples: int) -> pd.MultiIndex:
    if samples is None:
        samples = [f"s{number + 1}" for number in range(n_samples)]
    if isinstance(samples, pd.DataFrame):
        if "IID" not in samples:
            raise DistgenError("`samples` has no column IID. Give it FID and IID, or IID alone.")
        samples = pd.MultiIndex.from_frame(samples.filter(["FID", "IID"]))
    index = samples if isinstance(samples, pd.Index) else pd.Index(samples)
    if index.to_frame().isna().any(axis=None):
        raise DistgenError(
            "`samples` has a missing ID. Fill it in. "
            "pandas reads the ID NA as missing, unless told keep_default_na=False."
        )
    families, people = (index.get_level_values(level).astype(str) for level in (0, index.nlevels - 1))
    return sample_index(families, people, "`samples`")


def _variants(given: pd.DataFrame | None, n_variants: int) -> tuple[pd.DataFrame, tuple[str, ...]]:
    if given is not None and not isinstance(given, pd.DataFrame):
        raise DistgenError("`variants` must be a DataFrame. For IDs alone, give pd.DataFrame({'id': ids}).")
    numbers = pd.Series(np.arange(1, n_variants + 1))
    table = pd.DataFrame(
        {"chromosome": "1", "position": numbers, "id": "v" + numbers.astype(str), "ref": "G", "alt": "A"}
    )
    # Made-up alleles or positions would match the wrong variants of another cohort.
    if given is not None and len(given.columns) and not set(given.columns) & set(VARIANT_COLUMNS):
        raise DistgenError(
            f"`variants` has none of the columns {', '.join(VARIANT_COLUMNS)}. Rename its columns."
        )
    for name in VARIANT_COLUMNS:
        if given is not None and name in given:
            if given[name].isna().any():
                raise DistgenError(
                    f"`variants` has a missing {name}. Write 0 for an unknown chromosome or position, "
                    "and '.' for an unknown ID or allele."
                )
            table[name] = given[name].reset_index(drop=True).astype(np.int64 if name == "position" else str)
        elif given is not None:
            for other in given.columns:
                if re.fullmatch(_OTHER_NAMES[name], str(other), re.IGNORECASE):
                    raise DistgenError(
                        f"`variants` has a column {other!r}, and none named {name!r}. Name its columns "
                        f"{', '.join(VARIANT_COLUMNS)}, where alt is the allele that is counted."
                    )
    if given is not None and "id" in given and "position" not in given:
        table["position"] = 0
    table["chromosome"], notes = respell(table["chromosome"], table["position"])
    return table, notes
