"""Which variants and samples an import keeps, and how dosages become calls, for every format alike."""

from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.genotypes.source import VARIANT_COLUMNS, Indices
from distgen.ops.calling import Calls, Dosages, call_dosages, dosage_r2, pack_calls
from distgen.ops.packed import Packed

#: How far a dosage may be from a whole number, unless the user says. It is PLINK 2's default.
THRESHOLD = 0.1
#: The keys of INFO under which Minimac, Beagle, and IMPUTE or GLIMPSE record imputation quality.
QUALITY_KEYS = ("R2", "DR2", "INFO")
#: Minimac marks in FILTER the variants that were on the array. They failed nothing.
PASSING = ("PASS", ".", "GENOTYPED", "GENOTYPED_ONLY")
#: A variant as readers give it. `alt` lists every ALT allele, with commas. `quality` may be null.
SCHEMA = pa.schema(
    [(name, pa.int64() if name == "position" else pa.large_string()) for name in (*VARIANT_COLUMNS, "filter")]
    + [("quality", pa.float64())]
)

Batch = tuple[pa.Table, Packed]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Rules:
    """What the user asked for.

    Attributes:
        samples: The places of those to keep, or None for all.
        wanted: The sorted `id_hashes` of all that --extract may name, or None.
        positions: Those in the names of --extract that are CHROMOSOME:POSITION:REF:ALT.
        threshold: None leaves a file's own calls as they are, where it has any.
    """

    samples: Indices | None = None
    wanted: NDArray[np.uint64] | None = None
    positions: Indices | None = None
    allow_filter: tuple[str, ...] = ()
    min_info: float | None = None
    threshold: float | None = None
    scratch: str | None = None

    def need_dosages(self, variants: pa.Table) -> bool:
        """Whether those are of use beside a file's own calls."""
        unrated = self.min_info is not None and variants["quality"].null_count > 0
        return unrated or self.threshold is not None


@dataclass
class Sifter:
    """Applies the rules to one piece, and counts what they do. A reader may keep more in `details`."""

    rules: Rules
    left_out: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    details: dict[str, Any] = field(default_factory=dict)

    def choose(self, variants: pa.Table, has_calls: Flags | None = None) -> Indices:
        """The rows whose calls are worth reading."""
        rules, kept = self.rules, np.ones(len(variants), bool)
        self.counts["records"] += len(variants)
        if rules.wanted is not None:
            hashes = id_hashes(variants["id"])
            found = np.searchsorted(rules.wanted, hashes) < np.searchsorted(
                rules.wanted, hashes, side="right"
            )
            if rules.positions is not None:
                found |= np.isin(variants["position"].to_numpy(), rules.positions)
            self._drop(kept, ~found, "not in --extract")
        allowed = (*PASSING, *rules.allow_filter)
        for value in pc.unique(variants["filter"]).to_pylist():
            failed = [name for name in value.split(";") if not any(fnmatchcase(name, ok) for ok in allowed)]
            if failed:
                self._drop(kept, pc.equal(variants["filter"], value).to_numpy(), f"FILTER {failed[0]}")
        if has_calls is not None:
            self._drop(kept, ~has_calls, "no GT, DS or GP")
        if rules.min_info is not None:
            self._drop(kept, variants["quality"].to_numpy() < rules.min_info, "below --min-info")
        return np.flatnonzero(kept)

    def batch(
        self,
        variants: pa.Table,
        calls: Calls,
        dosages: Dosages | None = None,
        *,
        called: Flags | bool = True,
    ) -> Batch:
        """The chosen `variants`, less those whose dosages are too poor, with their block.

        `calls` and `dosages` are of all samples. `called` tells the rows that have the file's own calls.
        """
        rules = self.rules
        if rules.samples is not None:
            calls = calls.take(rules.samples, axis=1)
        if dosages is not None:
            dosages = dosages if rules.samples is None else dosages.take(rules.samples, axis=1)
            anew = np.full(len(calls), rules.threshold is not None) | ~np.asarray(called)
            kept = np.ones(len(calls), bool)
            if rules.min_info is not None and variants["quality"].null_count:
                dosage_r2(dosages, calls, r2 := np.empty(len(calls)))
                unrated = variants["quality"].is_null().to_numpy()
                self._drop(kept, unrated & (r2 < rules.min_info), "below --min-info")
            call_dosages(dosages, anew, THRESHOLD if rules.threshold is None else rules.threshold, calls)
            if not kept.all():
                variants, calls = variants.filter(kept), calls[kept]
        block, tallies = pack_calls(calls)
        self.counts.update(dict(zip(("haploid", "half_missing", "uncertain"), tallies.tolist(), strict=True)))
        self.counts["calls"] += calls.size
        variants = variants.select(VARIANT_COLUMNS)
        if several := pc.sum(pc.match_substring(variants["alt"], ",")).as_py():
            self.counts["multiallelic"] += several
            first = pc.replace_substring_regex(variants["alt"], ",.*", "")
            variants = variants.set_column(VARIANT_COLUMNS.index("alt"), "alt", first)
        return variants, block

    def _drop(self, kept: Flags, where: Flags, reason: str) -> None:
        if count := int(np.count_nonzero(kept & where)):
            self.left_out[reason] += count
            kept &= ~where


def variant_table(columns: list[Any]) -> pa.Table:
    """From the columns of `SCHEMA`."""
    return pa.table(columns, schema=SCHEMA)


def recorded_quality(info: pa.Array) -> pa.Array:
    """The imputation quality in each INFO, or null."""
    number = r"(?P<value>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    found = pc.extract_regex(info, rf"(?:^|;)(?:{'|'.join(QUALITY_KEYS)})={number}")
    return pc.struct_field(found, "value").cast(pa.large_string()).cast(pa.float64())


def count_alleles(variants: pa.Table) -> Indices:
    alt = variants["alt"]
    return pc.count_substring(alt, ",").to_numpy().astype(np.int64) + 1 + pc.not_equal(alt, ".").to_numpy()


def copies_of_alt(n_alleles: int) -> NDArray[np.float32]:
    """The count of allele 1 in each diploid genotype, in the order that VCF and BGEN give probabilities."""
    higher, lower = np.tril_indices(max(n_alleles, 2))
    return (higher == 1).astype(np.float32) + (lower == 1)


def named_positions(names: pa.ChunkedArray) -> Indices | None:
    """Enough to choose what to decode. The names are matched in full once chromosomes have their spelling."""
    found = pc.extract_regex(names, r"^[^:]+:(?P<position>\d{1,15}):[^:]+:").drop_null()
    return np.unique(pc.struct_field(found, "position").cast(pa.int64()).to_numpy()) if len(found) else None


def id_hashes(ids: pa.Array | pa.ChunkedArray) -> NDArray[np.uint64]:
    return pd.util.hash_array(ids.to_numpy(zero_copy_only=False), categorize=False)
