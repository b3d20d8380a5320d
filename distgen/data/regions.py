"""Stretches of the genome, named by their place or by a gene, and the variants in them."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.annotations.genes import read_gene_file
from distgen.data.builds import common_build
from distgen.data.genotypes.chromosomes import spell
from distgen.data.genotypes.source import Indices
from distgen.data.tables import TableSource, examples
from distgen.data.topology.regions import Genome
from distgen.data.values import names_in
from distgen.errors import DistgenError

_LAST_BASE = (1 << 40) - 1
_NUMBER = r"(\d{1,3}(?:[,_]\d{3}){1,3}|\d{1,12})"
_REGION = re.compile(rf"([^:,\s]+)(?::{_NUMBER}(?:-|–|\.\.)(?:([^:,]+):)?{_NUMBER})?(?:,(?=.)|$)")


@dataclass(frozen=True)
class Region:
    """`rows` are its variants, by rising position."""

    name: str
    chromosome: str
    start: int
    end: int
    rows: Indices


def count_bases(flank: int | str | None) -> int | None:
    """The number that --flank gives, as in 10kb."""
    if flank is None:
        return None
    given = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([km]?)(?:bp?)?", str(flank).strip().lower())
    if not given or (bases := float(given[1]) * {"": 1, "k": 1e3, "m": 1e6}[given[2]]) > 1e9:
        raise DistgenError(f"--flank cannot be {flank!r}. Give a number of bases, such as 10000 or 10kb.")
    return round(bases)


def parse_regions(option: Any) -> pd.DataFrame:
    """The name, chromosome, start and end of each CHR:FROM-TO or whole CHR, with both ends included."""
    rows = []
    for item in [] if option is None else option if isinstance(option, list | tuple) else [option]:
        text, done = re.sub(r"\s*([-–:,])\s*", r"\1", str(item).strip()), 0
        while not done or done < len(text):
            found = _REGION.match(text, done)
            # After a comma, three digits are the rest of a mistyped position.
            if not found or (done and re.fullmatch(r"\d{3,}", found[1]) and not found[2]):
                raise DistgenError(
                    f"--region cannot be {item!r}. Give CHR:FROM-TO, as in 15:78857862-78887611."
                )
            chromosome, done = spell(found[1]), found.end()
            if found[3] and spell(found[3]) != chromosome:
                raise DistgenError(
                    f"--region {item} spans two chromosomes. Give a --region for each: they become separate "
                    "inputs of one network."
                )
            start, end = (int(re.sub(r"\D", "", found[i])) for i in (2, 4)) if found[2] else (1, _LAST_BASE)
            if start > end:
                raise DistgenError(f"--region {item} ends before it starts. Give the lower position first.")
            rows.append(
                (
                    f"{chromosome}:{start}-{end}" if found[2] else f"chromosome {chromosome}",
                    chromosome,
                    start,
                    end,
                )
            )
    return pd.DataFrame(rows, columns=["name", "chromosome", "start", "end"]).drop_duplicates()


def gene_regions(
    genes: TableSource, names: Any, *, build: str | None, biotypes: tuple[str, ...] = ()
) -> pd.DataFrame:
    """The named genes of a gene file, or without `names` all. `build` is that of the genotypes."""
    file = read_gene_file(genes, biotypes=biotypes)
    if (table := file.regions) is None:
        raise DistgenError(
            f"{file.name} is {file.format}'s output, which does not say where genes begin and end. Give --genes a "
            "GTF, a GFF3, a BED file, a PLINK gene list, or a table of gene, chromosome, start and end."
        )
    common_build(("the genotypes", build), (file.name, file.build))
    wanted = list(dict.fromkeys(names_in(names)))
    if absent := [name for name in wanted if not (table["name"] == name).any()]:
        known = table["name"].unique().tolist()
        close = [name for name in known if name.lower() == absent[0].lower()] or get_close_matches(
            absent[0], known
        )
        raise DistgenError(
            f"{file.name} has no gene {absent[0]!r}. Give --gene one of its names, such as {examples(close or known)}."
        )
    return table[table["name"].isin(wanted)] if wanted else table


def locate_regions(
    table: pd.DataFrame, variants: pd.DataFrame, flank: int | str | None = None
) -> list[Region]:
    """Each row of `table`, widened by `flank` on both sides, with its rows of `variants`. It may have none."""
    widening = count_bases(flank) or 0
    start = np.maximum(table["start"].to_numpy(np.int64) - widening, 1)
    end = np.minimum(table["end"].to_numpy(np.int64) + widening, _LAST_BASE)
    rows, region = Genome(variants).within(table["chromosome"], start, end)
    parts = np.split(rows, np.searchsorted(region, np.arange(1, len(table))))
    return list(map(Region, table["name"], table["chromosome"], start.tolist(), end.tolist(), parts))


def occupied(regions: list[Region], variants: pd.DataFrame, *, sieved: bool) -> list[Region]:
    """Those that hold any of `variants`, which if `sieved` are the usable ones. A name with none is refused."""
    found = [region for region in regions if len(region.rows)]
    names = {region.name for region in found}
    for region in regions:
        if region.name not in names:
            raise DistgenError(_why_empty(region, variants, sieved))
    return found


def rows_of(regions: list[Region]) -> Indices:
    """Each variant once, with its neighbours beside it."""
    ordered = sorted(regions, key=lambda region: (region.chromosome, region.start))
    return pd.unique(np.concatenate([region.rows for region in ordered]))


def _why_empty(region: Region, variants: pd.DataFrame, sieved: bool) -> str:
    positions = variants["position"][variants["chromosome"] == region.chromosome]
    if sieved:
        return (
            f"{region.name} holds no usable variant: one that is autosomal and varies among the people kept. Widen "
            "it with --flank, or choose another."
        )
    if positions.empty:
        return (
            f"{region.name} holds no variant: the genotypes have no chromosome {region.chromosome}, only "
            f"{examples(variants['chromosome'].unique(), 25)}. Give --region CHR:FROM-TO, or --gene with --genes."
        )
    return (
        f"{region.name} holds no variant. On chromosome {region.chromosome} the genotypes run from "
        f"{positions.min():,} to {positions.max():,}. Check the genome build, or widen it with --flank."
    )
