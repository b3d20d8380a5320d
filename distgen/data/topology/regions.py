"""Which variants lie in which genes and exons."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.annotations.genes import GeneFile
from distgen.data.genotypes.source import Indices
from distgen.data.tables import examples
from distgen.errors import DistgenError

_PLINK_CODES = {"23": "X", "24": "Y", "25": "X", "26": "MT"}


class Genome:
    """The places of a cohort's variants, sorted along one axis."""

    def __init__(self, variants: pd.DataFrame) -> None:
        self.variants = variants
        self.codes, self.chromosomes = pd.factorize(variants["chromosome"])
        self.positions = variants["position"].to_numpy(np.int64)
        self._numbers = {name: number for number, name in enumerate(self.chromosomes)}
        # The pseudo-autosomal regions have the positions and the genes of X.
        if "XY" in self._numbers:
            self._numbers["XY"] = self._numbers.setdefault("X", self._numbers["XY"])
        for code, name in _PLINK_CODES.items():
            self._numbers.setdefault(code, self._numbers.get(name, -1))
        axis = np.array([self._numbers[name] for name in self.chromosomes], np.int64)[self.codes]
        keys = axis << 40 | np.maximum(self.positions, 0)
        self.order = np.argsort(keys, kind="stable")
        self._keys = keys[self.order]

    def number(self, chromosomes: pd.Series) -> Indices:
        """Each chromosome's place on the axis, or -1 if it has no variant."""
        codes, names = pd.factorize(chromosomes)
        return np.array([self._numbers.get(name, -1) for name in names], np.int64)[codes]

    def within(self, chromosomes: pd.Series, start: Indices, end: Indices) -> tuple[Indices, Indices]:
        """A pair (variant, region) for each variant in each region. Both ends belong to it."""
        axis = self.number(chromosomes) << 40
        first = np.searchsorted(self._keys, axis | np.maximum(start, 1))
        counts = np.maximum(np.searchsorted(self._keys, axis | end, side="right") - first, 0)
        return self.order[ranges(first, counts)], np.repeat(np.arange(len(counts)), counts)


def ranges(first: Indices, counts: Indices) -> Indices:
    """The `counts[i]` numbers from `first[i]` on, for each i in turn."""
    return np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts)


def overlaps(genome: Genome, file: GeneFile, flank: int | None) -> tuple[Indices, Indices, pd.DataFrame]:
    """A pair (variant, row) for each variant in a gene, and the rows: each has the `gene` and its `exon`."""
    table = file.assignments if file.regions is None else file.regions
    assert table is not None
    if (genome.number(table["chromosome"]) < 0).all():
        raise DistgenError(
            f"{file.name} has nothing on the chromosomes of the data ({examples(genome.chromosomes)}). It has "
            f"{examples(table['chromosome'].unique())}. Give a file that names the chromosomes alike."
        )
    if file.regions is not None:
        start, end = table["start"].to_numpy(), table["end"].to_numpy()
        variant, row = genome.within(table["chromosome"], start - (flank or 0), end + (flank or 0))
        exons = table["name"] + ":" + table["start"].astype(str) + "-" + table["end"].astype(str)
        return variant, row, pd.DataFrame({"gene": table["name"], "exon": exons})
    variant, row = _annotated(genome, file, table)
    near = (table["gene"] != "").to_numpy() & (flank is None or table["distance"].to_numpy() <= flank)
    return variant[near[row]], row[near[row]], table


def _annotated(genome: Genome, file: GeneFile, table: pd.DataFrame) -> tuple[Indices, Indices]:
    """An annotator's rows are found by position, and what is left by ID."""
    variants, position = genome.variants, table["position"].to_numpy()
    variant, row = genome.within(table["chromosome"], position - table["deletion"].to_numpy(), position)
    # Only an indel begins a base before its deletion.
    early = np.flatnonzero(genome.positions[variant] < position[row])
    sound = np.ones(len(row), bool)
    sound[early] = _is_indel(variants.take(variant[early]))
    variant, row = variant[sound], row[sound]

    unfound = np.flatnonzero((np.bincount(row, minlength=len(table)) == 0) & (table["id"] != ".").to_numpy())
    if len(unfound):
        names = variants["name"].drop_duplicates(keep=False)
        named = pd.Index(names).get_indexer(table["id"].take(unfound))
        variant, row = np.append(variant, names.index[named[named >= 0]]), np.append(row, unfound[named >= 0])
    shared = np.count_nonzero(np.bincount(variant)), np.count_nonzero(np.bincount(row))
    if 2 * shared[0] < len(variants) and 2 * shared[1] < len(table):
        theirs, ours = (
            examples(side["chromosome"][:4] + ":" + side["position"][:4].astype(str))
            for side in (table, variants)
        )
        raise DistgenError(
            f"{file.name} annotates only {shared[0]:,} of the {len(variants):,} variants. It has {theirs}; the "
            f"genotypes have {ours}. Annotate these genotypes, on their own genome build."
        )
    return variant, row


def _is_indel(variants: pd.DataFrame) -> NDArray[np.bool_]:
    if "ref" not in variants:
        return np.zeros(len(variants), bool)
    return (variants["ref"].str.len() != variants["alt"].str.len()).to_numpy()
