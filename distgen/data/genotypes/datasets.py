"""sgkit's Datasets, in and out. They are xarray's, so sgkit itself is never imported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgen.data.genotypes import store_format as layout
from distgen.data.genotypes.chromosomes import respell
from distgen.data.genotypes.memory import MemorySource, pack_array
from distgen.data.genotypes.source import numbered_traits, sample_index
from distgen.data.genotypes.vcf_zarr import (
    Variable,
    as_index,
    filter_notes,
    require_calls,
    table_arrays,
    variants_of,
)
from distgen.data.genotypes.view import Genotypes
from distgen.errors import DistgenError, require_extra
from distgen.ops.packed import unpack_alleles

_NAME = "The Dataset"
_NEEDED = ("call_genotype", "sample_id", "contig_id", "variant_contig", "variant_position", "variant_allele")
_CALLS_PER_CHUNK = 1 << 25


def genotypes_from_dataset(dataset: Any) -> Genotypes:
    """The calls are computed once, chunk by chunk, and held at 2 bits each."""
    if absent := [name for name in _NEEDED if name not in dataset.variables]:
        raise DistgenError(f"{_NAME} has no {', '.join(absent)}. Give one of genotype calls, as sgkit makes.")
    if set(dataset["call_genotype"].dims) != {"variants", "samples", "ploidy"}:
        raise DistgenError(f"{_NAME}'s call_genotype must have the dimensions variants, samples and ploidy.")
    dataset = dataset.transpose("variants", "samples", ...)
    calls = dataset["call_genotype"].data
    require_calls(calls, _NAME)
    if 0 in calls.shape:
        raise DistgenError(
            f"{_NAME} holds no {'samples' if calls.shape[0] else 'variants'}. Check its filters."
        )

    def values(name: str) -> Any:
        return dataset[name].to_numpy() if name in dataset.variables else None

    names = ("contig_id", "variant_contig", "variant_position", "variant_id", "variant_allele")
    variants, notes = variants_of(*map(values, names), where=_NAME)  # type: ignore[misc]
    if layout.VERSION_ATTRIBUTE in dataset.attrs:
        spelling = tuple(dataset.attrs.get(layout.NOTES_ATTRIBUTE, ()))
    else:
        variants["chromosome"], spelling = respell(variants["chromosome"], variants["position"])
    if "filter_id" in dataset.variables and "variant_filter" in dataset.variables:
        notes += filter_notes(values("filter_id"), values("variant_filter").astype(bool))
    people, families, traits = as_index(values("sample_id")), values(layout.FAMILY_IDS), values(layout.TRAITS)
    samples = sample_index(people if families is None else as_index(families), people, _NAME)
    source = MemorySource(pack_array(calls), samples, variants, spelling + notes)
    source.has_family_ids, source.build = families is not None, dataset.attrs.get(layout.BUILD_ATTRIBUTE)
    if traits is not None:
        source.fam_traits = numbered_traits([as_index(column) for column in traits.T], len(samples))
    return Genotypes(source)


def dataset_of(genotypes: Genotypes, more: dict[str, Variable], build: str | None) -> Any:
    """A Dataset whose calls are a Dask array, read when they are computed."""
    import dask.array as da

    xarray = require_extra("xarray", "xarray", "A Dataset")
    shape = genotypes.n_variants, genotypes.n_samples, 2
    step = max(1, _CALLS_PER_CHUNK // shape[1])
    # Not inlined, so that the graph holds the view once.
    calls = da.from_array(
        _Calls(genotypes), chunks=(step, -1, -1), name=False, fancy=False, meta=np.empty((0, 0, 0), np.int8)
    )
    dimensions = ("variants", "samples", "ploidy")
    variables = {
        "call_genotype": (dimensions, calls, {"mixed_ploidy": False}),
        "call_genotype_mask": (dimensions, calls < 0),
    }
    attributes = {
        layout.VERSION_ATTRIBUTE: layout.FORMAT_VERSION,
        layout.NOTES_ATTRIBUTE: list(genotypes.notes),
    }
    attributes |= {layout.BUILD_ATTRIBUTE: build} if build else {}
    return xarray.Dataset(more | table_arrays(genotypes) | variables, attrs=attributes)


class _Calls:
    """Genotypes as an array of allele pairs, for Dask to slice."""

    dtype, ndim = np.dtype(np.int8), 3

    def __init__(self, genotypes: Genotypes) -> None:
        self._genotypes, self.shape = genotypes, (genotypes.n_variants, genotypes.n_samples, 2)

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[np.int8]:
        rows = np.arange(self.shape[0])[key[0]]
        if not rows.size:
            return np.empty((0, *self.shape[1:]), np.int8)[:, *key[1:]]
        first = rows.min()
        pairs = unpack_alleles(self._genotypes.read(first, rows.max() + 1))[:, : self.shape[1]]
        return pairs[rows - first][*[slice(None)] * rows.ndim, *key[1:]]
