"""The arrays of VCF Zarr, whether a store or one of sgkit's Datasets holds them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.genotypes import store_format as layout
from distgen.data.genotypes.view import Genotypes
from distgen.errors import DistgenError

#: An array's dimensions and its values, as xarray takes them.
Variable = tuple[tuple[str, ...], NDArray[Any]]


def require_calls(calls: Any, where: object) -> None:
    if len(calls.shape) != 3 or calls.shape[2] not in (1, 2) or calls.dtype.kind != "i":
        raise DistgenError(
            f"{where}: call_genotype holds {calls.dtype} in the shape {calls.shape}. It must hold "
            "signed integers, variants × samples × a ploidy of 1 or 2. Write haploid or diploid calls."
        )


def as_index(values: NDArray[Any]) -> pd.Index:
    """Text, however it is stored."""
    values = np.asarray(values)
    if values.dtype == object and len(values) and isinstance(values[0], bytes):
        values = values.astype(bytes)
    text = np.char.decode(values) if values.dtype.kind == "S" else values.astype(object)
    return pd.Index(text, dtype=str).fillna("")


def variants_of(
    names: Any, contigs: Any, positions: Any, ids: Any, alleles: Any, where: object
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The table of variants, with chromosomes as written, and notes. `ids` may be None."""
    if contigs.dtype.kind not in "iu" or not 0 <= contigs.min() <= contigs.max() < len(names):
        raise DistgenError(f"{where}: variant_contig points outside contig_id. Write it again.")
    if alleles.ndim != 2 or not alleles.size or positions.ndim != 1 or positions.dtype.kind not in "iu":
        raise DistgenError(
            f"{where}: variant_allele must be variants × alleles, and variant_position must hold an integer "
            "for each variant. Write it again."
        )
    alt = as_index(alleles[:, 1]) if alleles.shape[1] > 1 else pd.Index([""] * len(alleles))
    notes: tuple[str, ...] = ()
    if alleles.shape[1] > 2 and (several := np.count_nonzero(as_index(alleles[:, 2]) != "")):
        notes = (f"For variants with several ALT alleles ({several:,}), only the first is counted.",)
    ids = pd.Index(["."] * len(alleles)) if ids is None else as_index(ids)
    columns = {
        "chromosome": as_index(names).take(contigs),
        "position": positions.astype(np.int64),
        "id": ids.where(ids != "", "."),
        "ref": as_index(alleles[:, 0]),
        "alt": alt.where(alt != "", "."),
    }
    return pd.DataFrame(columns), notes


def filter_notes(names: Any, filters: NDArray[np.bool_]) -> tuple[str, ...]:
    """From filter_id and variant_filter."""
    if filters.shape[1:] != (len(names),):
        return ()
    failed = np.count_nonzero(filters[:, as_index(names) != "PASS"].any(axis=1))
    note = f"Variants that failed FILTER ({failed:,}) are kept. `distgen import` of the VCF leaves them out."
    return (note,) if failed else ()


def table_arrays(genotypes: Genotypes) -> dict[str, Variable]:
    """The arrays that describe the samples and the variants."""
    samples, traits, variants = genotypes.samples, genotypes.source_traits(), genotypes.variants
    contigs, names = pd.factorize(variants["chromosome"])
    positions, lengths = variants["position"].to_numpy(), variants["ref"].str.len().to_numpy()
    integer = np.int32 if np.abs(positions).max() + lengths.max() < 2**31 else np.int64
    arrays: dict[str, Variable] = {
        "sample_id": (("samples",), samples.get_level_values("IID").to_numpy(object)),
        "contig_id": (("contigs",), names.to_numpy(object)),
        "variant_contig": (("variants",), contigs.astype(np.min_scalar_type(-len(names)))),
        "variant_position": (("variants",), positions.astype(integer)),
        "variant_length": (("variants",), lengths.astype(np.int32)),
        "variant_id": (("variants",), variants["id"].to_numpy(object)),
        "variant_id_mask": (("variants",), (variants["id"] == ".").to_numpy(bool)),
        "variant_allele": (("variants", "alleles"), variants[["ref", "alt"]].to_numpy(object)),
    }
    if genotypes.has_family_ids:
        arrays[layout.FAMILY_IDS] = ("samples",), samples.get_level_values("FID").to_numpy(object)
    if len(traits.columns):
        arrays[layout.TRAITS] = ("samples", "fam_traits"), traits.to_numpy(object)
    return arrays
