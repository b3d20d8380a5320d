"""PLINK 1 filesets: a .bed of calls, a .bim of variants and a .fam of samples."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from distgen.data.genotypes.chromosomes import natural_order, respell
from distgen.data.genotypes.plink_tables import read_bim, read_fam
from distgen.data.genotypes.shards import refuse_overlap, require_same_samples
from distgen.data.genotypes.source import Indices, Source, chunk_edges, variants_per_block
from distgen.errors import DistgenError
from distgen.ops.packed import CODES_OF_BYTE, Packed, last_byte_mask, packed_width
from distgen.runtime.files import File
from distgen.runtime.outputs import open_large

SUFFIXES = (".bed", ".bim", ".fam")
_MAGIC = b"\x6c\x1b\x01"
_SAMPLE_MAJOR = b"\x6c\x1b\x00"


@dataclass
class _Tables:
    samples: pd.MultiIndex
    traits: pd.DataFrame
    variants: pd.DataFrame


class PlinkSource(Source):
    """Filesets of the same samples as one cohort, in the order of their chromosomes."""

    def __init__(self, prefixes: Sequence[File], *, autosomes: int | None = None) -> None:
        self._prefixes, self._autosomes = list(prefixes), autosomes
        self._tables: _Tables | None = self._load()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": None}

    @property
    def samples(self) -> pd.MultiIndex:
        return self._loaded().samples

    @property
    def variants(self) -> pd.DataFrame:
        return self._loaded().variants

    @property
    def traits(self) -> pd.DataFrame:
        return self._loaded().traits

    @property
    def fam(self) -> File:
        return self._prefixes[0] + ".fam"

    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        part = int(np.searchsorted(self._starts, variants[0], side="right")) - 1
        bed = self._prefixes[part] + ".bed"
        return bed.read_rows(variants - self._starts[part], packed_width(self.n_samples), len(_MAGIC))

    def _loaded(self) -> _Tables:
        if self._tables is None:
            self._tables = self._load()
        return self._tables

    def _load(self) -> _Tables:
        prefixes = sorted(self._prefixes, key=lambda prefix: natural_order(prefix.url))
        samples, traits = read_fam(prefixes[0] + ".fam")
        differing = [other for other in prefixes[1:] if _traits_differ(prefixes[0], samples, traits, other)]
        bims = [read_bim(prefix + ".bim") for prefix in prefixes]
        for prefix, bim in zip(prefixes, bims, strict=True):
            _check_bed(prefix, len(samples), len(bim))

        variants = pa.concat_tables(bims).to_pandas()
        variants["chromosome"], self.notes = respell(
            variants["chromosome"], variants["position"], autosomes=self._autosomes
        )
        if differing:
            self.notes += (f"The .fam files hold different traits. Those of {prefixes[0]}.fam are read.",)
        sizes = np.array([len(bim) for bim in bims])
        starts = np.cumsum(sizes) - sizes
        refuse_overlap(
            [prefix + ".bim" for prefix in prefixes], variants, np.repeat(np.arange(len(sizes)), sizes)
        )
        order = sorted(
            range(len(sizes)), key=lambda part: natural_order(variants["chromosome"][starts[part]])
        )
        if order != sorted(order):
            parts = [variants[starts[part] : starts[part] + sizes[part]] for part in order]
            variants = pd.concat(parts, ignore_index=True)

        self._prefixes = [prefixes[part] for part in order]
        self._starts = np.cumsum(sizes[order]) - sizes[order]
        self.url = prefixes[0].url if len(prefixes) == 1 else [prefix.url for prefix in self._prefixes]
        self.n_samples, self.n_variants = len(samples), len(variants)
        self.edges = chunk_edges(sizes[order].tolist(), variants_per_block(self.n_samples))
        return _Tables(samples, traits, variants)


def write_plink(
    prefix: str | os.PathLike[str],
    samples: pd.MultiIndex,
    variants: pd.DataFrame,
    blocks: Iterable[Packed],
    traits: pd.DataFrame | None = None,
) -> None:
    """Write a fileset, one block at a time. To have it whole or not at all, stage `prefix`.

    `traits` has a row per sample, and fills the .fam from its sixth column on. Missing values become -9.
    """
    fam = samples.to_frame(index=False).assign(father=0, mother=0, sex=0)
    if traits is None or traits.columns.empty:
        traits = pd.DataFrame({"trait": np.full(len(samples), -9)})
    values = [column.astype(str).mask(column.isna(), "-9") for _, column in traits.items()]
    _write_columns(f"{prefix}.fam", [*(column for _, column in fam.items()), *values])
    bim = variants.assign(centimorgans=0)
    order = ("chromosome", "id", "centimorgans", "position", "alt", "ref")
    _write_columns(f"{prefix}.bim", [bim[name] for name in order])

    width, mask, written = packed_width(len(samples)), last_byte_mask(len(samples)), 0
    with open_large(f"{prefix}.bed", len(variants) * width) as bed:
        bed.write(_MAGIC)
        for block in blocks:
            if block.dtype != np.uint8 or block.shape[1] != width:
                raise ValueError(f"A block of {len(samples)} samples has {width} bytes to a variant.")
            if (block[:, -1] > mask).any():
                block = block.copy()
                block[:, -1] &= mask
            bed.write(np.ascontiguousarray(block).data)
            written += len(block)
    if written != len(variants):
        raise ValueError(f"The blocks hold {written} variants, and the table lists {len(variants)}.")


def _write_columns(path: str, columns: Sequence[pd.Series]) -> None:
    for column in columns:
        if not pd.api.types.is_numeric_dtype(column):
            unfit = column[column.astype(str).str.contains(r'^$|[\s"]')]
            if len(unfit):
                raise DistgenError(
                    f"Cannot write {unfit.iloc[0]!r} to {Path(path).name}: a value there cannot be empty, "
                    "or hold a space or a quotation mark. Rename it."
                )
    table = pa.table({str(index): pa.array(column) for index, column in enumerate(columns)})
    csv.write_csv(table, path, csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none"))


def _traits_differ(first: File, samples: pd.MultiIndex, traits: pd.DataFrame, other: File) -> bool:
    """Whether another fileset holds other traits. One that holds other samples is refused."""
    if (first + ".fam").read() == (other + ".fam").read():
        return False
    other_samples, other_traits = read_fam(other + ".fam")
    remedy = "Make them so with PLINK's --keep and --indiv-sort."
    require_same_samples((first + ".fam", samples), (other + ".fam", other_samples), remedy)
    return not other_traits.equals(traits)


def _check_bed(prefix: File, n_samples: int, n_variants: int) -> None:
    bed, width = prefix + ".bed", packed_width(n_samples)
    magic = bed.read(0, len(_MAGIC))
    if magic == _SAMPLE_MAJOR:
        raise DistgenError(
            f"{bed} is in PLINK's old sample-major order. Convert it: plink --bfile {prefix} --make-bed."
        )
    if magic != _MAGIC:
        raise DistgenError(
            f"{bed} is not a PLINK 1 .bed: it should start with the bytes {_MAGIC.hex(' ')}, and "
            f"{'starts with ' + magic.hex(' ') if magic else 'is empty'}. Write it with PLINK's --make-bed."
        )
    expected, found = len(_MAGIC) + n_variants * width, bed.size()
    if found != expected:
        cause = "The .bed is cut off" if found < expected else "The .fam or the .bim has lost lines"
        raise DistgenError(
            f"{bed} has {found:,} bytes, and the {n_samples:,} samples of its .fam and {n_variants:,} "
            f"variants of its .bim need {expected:,}. {cause}, or the files do not belong together. Copy "
            "or write all three again."
        )
    _check_last_byte(prefix, n_samples, n_variants)


def _check_last_byte(prefix: File, n_samples: int, n_variants: int) -> None:
    """A .fam can lose up to three lines, and the .bed still have the size that it implies."""
    bed, width, used = prefix + ".bed", packed_width(n_samples), (n_samples - 1) % 4 + 1
    rows = np.arange(min(n_variants, variants_per_block(n_samples), 1000))
    codes = CODES_OF_BYTE[bed.read_rows(rows, width, len(_MAGIC))[0][:, -1]]
    # Padding is constant, and genotypes are not.
    varying = np.flatnonzero((codes != codes[0]).any(axis=0))
    if len(varying) and varying[-1] >= used:
        raise DistgenError(
            f"{prefix}.fam lists {n_samples:,} samples, and {bed} holds genotypes for "
            f"{n_samples - used + varying[-1] + 1:,}. The .fam has lost lines. Restore it, and leave samples "
            "out with --remove instead."
        )
