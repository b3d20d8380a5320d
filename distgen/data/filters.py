"""Which samples and variants are used, and why the others are not."""

import os
import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.chromosomes import is_sex_or_mitochondrial
from distgen.data.ids import People, find
from distgen.data.samples import SampleTable
from distgen.data.tables import (
    Table,
    TableSource,
    as_text,
    examples,
    fingerprint,
    plain_name,
    without_credentials,
)
from distgen.data.variant_names import place_names
from distgen.errors import DistgenError
from distgen.ops.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT

VARIANT_ID = re.compile(r"id|snps?|(rs|snp|variant|marker)(id|name)?")


def sources_in(option: Any) -> list[TableSource]:
    """An option that takes several tables, given as one or as a sequence."""
    if option is None:
        return []
    return list(option) if isinstance(option, list | tuple) else [option]


def same_source(first: TableSource, second: TableSource) -> bool:
    if isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike):
        return os.path.realpath(first) == os.path.realpath(second)
    return first is second


def location_of(genotypes: Genotypes) -> str:
    """What messages call the genotypes."""
    url = genotypes.url or "the genotypes"
    return without_credentials(url if isinstance(url, str) else f"{url[0]} and others")


class Sieve:
    """Leaves items out, each for the first reason that applies to it."""

    def __init__(self, size: int) -> None:
        self.kept = np.ones(size, bool)
        self.left_out: dict[str, NDArray[np.intp]] = {}

    def drop(self, where: NDArray[np.bool_], reason: str) -> None:
        if len(dropped := np.flatnonzero(self.kept & where)):
            self.left_out[reason] = dropped
            self.kept[dropped] = False

    @property
    def counts(self) -> dict[str, int]:
        return {reason: len(dropped) for reason, dropped in self.left_out.items()}

    def require_some(self, what: str, source: str, remedy: str) -> NDArray[np.intp]:
        """The places of those kept."""
        if not self.kept.any():
            causes = "; ".join(f"{reason}: {count:,}" for reason, count in self.counts.items())
            raise DistgenError(f"No {what} of {source} is left ({causes}). {remedy}")
        return np.flatnonzero(self.kept)


def filter_samples(people: People, keep: Any, remove: Any) -> tuple[Sieve, list[dict[str, Any]]]:
    """Keep those in any `keep` list, less those in any `remove` list. Also returns what was read."""
    sieve, records = Sieve(len(people)), []
    sieve.drop(people.withdrawn, "withdrawn (negative ID)")
    for option, sources in (("--remove", sources_in(remove)), ("--keep", sources_in(keep))):
        listed = np.zeros(len(people), bool)
        for source in sources:
            rows = SampleTable(source, option, people, is_list=True).read([], must_match=option == "--keep")
            listed[rows.person[rows.person >= 0]] = True
            records.append(rows.record)
        if option == "--remove":
            sieve.drop(listed, "in --remove")
        elif sources:
            sieve.drop(~listed, "not in --keep")
    return sieve, records


def filter_variants(genotypes: Genotypes, extract: Any, exclude: Any) -> tuple[Sieve, list[dict[str, Any]]]:
    """Keep those in any `extract` list, less those in any `exclude` list. Also returns what was read."""
    sieve, records = Sieve(genotypes.n_variants), []
    for option, sources in (("--extract", sources_in(extract)), ("--exclude", sources_in(exclude))):
        listed = np.zeros(genotypes.n_variants, bool)
        for source in sources:
            found, record = _read_variant_list(Table(source, option), genotypes.variants)
            listed |= found
            records.append(record)
        if option == "--exclude":
            sieve.drop(listed, "in --exclude")
        elif sources:
            sieve.drop(~listed, "not in --extract")
    return sieve, records


def _read_variant_list(table: Table, variants: pd.DataFrame) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    ids = as_text(variants["id"])
    names = [plain_name(cell) for row in table.head[:1] for cell in row]
    named = [position for position, name in enumerate(names) if VARIANT_ID.fullmatch(name)]
    cells = table.read(named or range(max(table.width, 1)), header=bool(named))
    # Any cell may be an ID, as for PLINK, so that a .bim or a line of IDs will do.
    texts = [as_text(column) for _, column in cells.items()]
    if len(texts) > 1 and len(cells) > 1:
        # But a position or a chromosome is not, though some filesets number their variants.
        words = [text for text in texts if not pc.all(pc.utf8_is_decimal(text)).as_py()]
        texts = words if any((find(text, ids) >= 0).any() for text in words) else texts
    wanted = pa.concat_arrays(texts)
    wanted = wanted.filter(pc.not_equal(wanted, "."))
    found = find(ids, wanted) >= 0
    # Where IDs are '.' or repeated, a list names its variants by place and alleles.
    if (find(wanted.filter(pc.match_substring(wanted, ":")), ids) < 0).any():
        found |= find(place_names(variants), wanted) >= 0
    if table.option == "--extract" and not found.any():
        raise DistgenError(
            f"{table.name} names no variant of the genotypes. It has {examples(wanted) or 'no rows'}; the "
            f"genotypes have {examples(ids)}. List their variant IDs, one on each line."
        )
    record = {
        "role": table.option.lstrip("-"),
        "path": table.path,
        "fingerprint": fingerprint(cells),
        "rows": len(cells),
        "matched": int(found.sum()),
    }
    return found, record


class UsableVariants:
    """The variants that a model can use, and their frequencies. The genotypes are read on first need."""

    def __init__(self, listed: Genotypes) -> None:
        self.listed = listed

    @cached_property
    def sieve(self) -> Sieve:
        variants, counts = self.listed.variants, self.listed.counts
        sieve = Sieve(len(variants))
        sieve.drop(variants["position"].to_numpy() < 0, "negative position")
        sieve.drop(is_sex_or_mitochondrial(variants["chromosome"]), "on X, Y or MT")
        genotypes_seen = np.count_nonzero(np.delete(counts, MISSING, axis=1), axis=1)
        sieve.drop(genotypes_seen == 0, "never called")
        sieve.drop(genotypes_seen == 1, "constant")
        return sieve

    @cached_property
    def genotypes(self) -> Genotypes:
        kept = self._kept
        return self.listed if len(kept) == self.listed.n_variants else self.listed.select(variants=kept)

    @cached_property
    def frequencies(self) -> NDArray[np.float64]:
        frequencies = alt_frequencies(self.listed.counts[self._kept])
        frequencies.flags.writeable = False
        return frequencies

    @cached_property
    def _kept(self) -> NDArray[np.intp]:
        remedy = "A model needs autosomal variants that vary among the people kept: check the filters."
        return self.sieve.require_some("usable variant", location_of(self.listed), remedy)


def alt_frequencies(counts: NDArray[np.integer]) -> NDArray[np.float64]:
    """From the counts of each 2-bit code, for variants that were called at least once."""
    called = counts[:, TWO_ALT] + counts[:, ONE_ALT] + counts[:, NO_ALT]
    return (counts[:, TWO_ALT] + 0.5 * counts[:, ONE_ALT]) / called
