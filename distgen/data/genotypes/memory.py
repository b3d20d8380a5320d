"""Genotypes held in memory."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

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
from distgen.data.genotypes.view import Genotypes
from distgen.errors import DistgenError
from distgen.ops.packed import Packed, pack, packed_width


def genotypes_from_array(
    dosages: ArrayLike,
    *,
    samples: pd.Index | Sequence[str] | None = None,
    variants: pd.DataFrame | None = None,
) -> Genotypes:
    """Genotypes in memory.

    Args:
        dosages: Counts of the ALT allele (variants × samples), with -1 for a missing call.
        samples: An (FID, IID) index, or IDs that serve as both. By default s1, s2 and so on.
        variants: Any of the columns of `Genotypes.variants`. By default the variants are v1, v2
            and so on, at positions 1, 2 and so on of chromosome 1, with REF G and ALT A.
    """
    dosages = np.asarray(dosages)
    if dosages.ndim != 2 or dosages.dtype.kind not in "iu":
        raise DistgenError(
            f"The genotypes are a {dosages.ndim}-dimensional array of {dosages.dtype}. Give integers, "
            "variants × samples, with -1 for a missing call."
        )
    if dosages.size and not -1 <= dosages.min() <= dosages.max() <= 2:
        raise DistgenError(
            f"The genotypes run from {dosages.min()} to {dosages.max()}. Give 0, 1 or 2 copies of the ALT "
            "allele, or -1 for a missing call."
        )
    n_variants, n_samples = dosages.shape
    for name, table, size in (("samples", samples, n_samples), ("variants", variants, n_variants)):
        if table is not None and len(table) != size:
            raise DistgenError(
                f"The genotypes hold {size:,} {name}, and `{name}` lists {len(table):,}. The array must be "
                "variants × samples."
            )
    return Genotypes(MemorySource(dosages, _samples(samples, n_samples), *_variants(variants, n_variants)))


class MemorySource(Source):
    def __init__(
        self, dosages: np.ndarray, samples: pd.MultiIndex, variants: pd.DataFrame, notes: tuple[str, ...]
    ) -> None:
        self.url, self.notes = None, notes
        self.n_variants, self.n_samples = dosages.shape
        self.edges = chunk_edges([self.n_variants], variants_per_block(self.n_samples))
        self._samples, self._variants = samples, variants
        self._calls = np.empty((self.n_variants, packed_width(self.n_samples)), np.uint8)
        for chunk in map(slice, self.edges, self.edges[1:]):
            self._calls[chunk] = pack(dosages[chunk])

    @property
    def samples(self) -> pd.MultiIndex:
        return self._samples

    @property
    def variants(self) -> pd.DataFrame:
        return self._variants

    @property
    def traits(self) -> pd.DataFrame:
        return numbered_traits([], self.n_samples)

    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        return self._calls[variants], np.arange(len(variants))


def _samples(samples: pd.Index | Sequence[str] | None, n_samples: int) -> pd.MultiIndex:
    if samples is None:
        samples = [f"s{number + 1}" for number in range(n_samples)]
    index = samples if isinstance(samples, pd.Index) else pd.Index(samples)
    families, people = (index.get_level_values(level).astype(str) for level in (0, index.nlevels - 1))
    return sample_index(families, people, "`samples`")


def _variants(given: pd.DataFrame | None, n_variants: int) -> tuple[pd.DataFrame, tuple[str, ...]]:
    numbers = pd.Series(np.arange(1, n_variants + 1))
    table = pd.DataFrame(
        {"chromosome": "1", "position": numbers, "id": "v" + numbers.astype(str), "ref": "G", "alt": "A"}
    )
    for name in VARIANT_COLUMNS:
        if given is not None and name in given:
            table[name] = given[name].reset_index(drop=True).astype(np.int64 if name == "position" else str)
    table["chromosome"], notes = respell(table["chromosome"], table["position"])
    return table, notes
