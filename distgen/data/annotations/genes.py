"""Gene files of every format, as regions or as the genes of each variant."""

import os
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from distgen.data.annotations.annotated import read_annotated, read_vep_vcf
from distgen.data.annotations.cells import Cells, spelled
from distgen.data.annotations.gff import is_gff, read_gff
from distgen.data.annotations.text import NO_ROW, first_lines, tab_fields
from distgen.data.builds import build_in
from distgen.data.tables import InputFile, Table, TableSource, examples, plain_name
from distgen.errors import DistgenError

# Plain names of columns, the preferred first.
CHROMOSOME = ("chromosome", "chr", "chrom", "chromosomename", "chromosomescaffoldname", "seqname", "seqnames")
_START = ("start", "genestart", "genestartbp", "startposition", "startpos", "begin", "from", "bp1")
_END = ("end", "geneend", "geneendbp", "endposition", "endpos", "stop", "to", "bp2", "txend", "chromend")
_START_FROM_ZERO = ("txstart", "chromstart")
SYMBOL = ("symbol", "genesymbol", "genename", "hgncsymbol", "mgisymbol", "externalgenename", "name2", "gene")
_NAME = (*SYMBOL, "name", "geneid", "genestableid", "ensemblgeneid", "ensgene", "id")
_BIOTYPE = ("biotype", "genebiotype", "genetype")
_PLACE = ["chromosome", "start", "end", "name"]


@dataclass(frozen=True)
class GeneFile:
    """What a gene file says.

    Attributes:
        name: What messages call it.
        format: Such as "GTF" or "ANNOVAR".
        build: The genome build that its header, or else its name, gives.
        regions: As `read_genes` returns them, unless an annotator wrote the file.
        assignments: If one did, a row for each variant and gene.
    """

    name: str
    format: str
    build: str | None
    regions: pd.DataFrame | None = None
    assignments: pd.DataFrame | None = None


def read_genes(
    source: TableSource, *, column: str | None = None, biotypes: tuple[str, ...] = ()
) -> pd.DataFrame:
    """The `name`, `chromosome`, `start` and `end` of each gene, counted from 1 and with both ends included.

    Overlapping lines of one name are merged. A name that the file puts in several places has a row for each.

    Args:
        source: GTF, GFF3, BED, a PLINK or MAGMA gene list, or a table with a header.
        column: The column or attribute that names genes. By default the symbol, and without one the ID.
        biotypes: Keep only genes of these biotypes, such as "protein_coding".
    """
    found = read_gene_file(source, column=column, biotypes=biotypes)
    if found.regions is None:
        raise DistgenError(
            f"{found.name} is {found.format}'s output, which does not say where genes begin and end. Give a "
            "GTF, GFF3, BED, a PLINK gene list, or a table with the columns gene, chromosome, start and end."
        )
    return found.regions


def read_gene_file(
    source: TableSource, *, exons: bool = False, column: str | None = None, biotypes: tuple[str, ...] = ()
) -> GeneFile:
    """Read any gene file. With `exons`, the regions are exons, each under the name of its gene."""
    option = "--exons" if exons else "--genes"
    file = InputFile(source, option) if isinstance(source, str | os.PathLike) else None
    lines = first_lines(file) if file else []
    comments = [line.lstrip('"') for line in lines if re.match(NO_ROW, line)]
    first = next((line for line in lines if line.strip() and not re.match(NO_ROW, line)), "")
    filename = file.name.rpartition("/")[2] if file else ""
    build = build_in("\n".join(comments)) or build_in(filename)
    is_bed = bool(re.search(r"\.bed(\.(txt|csv|tsv))?(\.b?gz)?$", filename.lower()))

    if file and is_gff(first):
        kind = "GFF3" if re.search(r"\t\w+=[^\t]*$", first) else "GTF"
        cells = read_gff(file, exons=exons, attribute=column)
        return GeneFile(file.name, kind, build, _regions(cells, False, None, biotypes))
    if file and any(line.startswith(("track ", "browser ")) for line in comments):
        cells = Cells.of_lines(file.name, pd.concat(tab_fields(file, _PLACE, "a BED file with names")))
        return GeneFile(file.name, "BED", build, _regions(cells, True, column, biotypes))
    if file and lines and lines[0].startswith("##fileformat=VCF"):
        found = "VEP", read_vep_vcf(file, comments, column)
        return _of_annotator(file.name, found, build, biotypes)

    table = Table(file or source, option)
    if not table.head:
        raise DistgenError(f"{table.name} is empty. Check the file given to {option}.")
    if annotated := read_annotated(table, exons=exons, column=column):
        return _of_annotator(table.name, annotated, build, biotypes)
    kind, cells = _layout(table, is_bed)
    from_zero = kind == "BED" or (not cells.find(*_START) and bool(cells.find(*_START_FROM_ZERO)))
    return GeneFile(table.name, kind, build, _regions(cells.load(), from_zero, column, biotypes))


def _of_annotator(
    name: str, found: tuple[str, pd.DataFrame], build: str | None, biotypes: tuple[str, ...]
) -> GeneFile:
    if biotypes:
        raise DistgenError(
            f"--biotype needs a GTF, a GFF3 or a table, and {name} is {found[0]}'s. Leave it out."
        )
    return GeneFile(name, found[0], build, assignments=found[1])


def _layout(table: Table, is_bed: bool) -> tuple[str, Cells]:
    cells, first = Cells(table), table.head[0]
    if cells.find(*CHROMOSOME) and cells.find(*_START, *_START_FROM_ZERO) and cells.find(*_END):
        return "BED" if is_bed else "table", cells
    numeric = [bool(re.fullmatch(r"[\d.,]+([eE]\+\d+)?", cell)) for cell in first]
    strands = [place for place, cell in enumerate(first) if cell in ("+", "-", ".")]
    if strands == [4] and not is_bed and all(numeric[2:4]):
        return "MAGMA gene list", Cells(table, ["id", *_PLACE[:3], "strand", "symbol"][: len(first)])
    if len(first) >= 4 and all(numeric[1:3]):
        # The two have the same columns, and differ in where they count from.
        return "BED" if is_bed or 5 in strands else "PLINK gene list", Cells(table, _PLACE)
    raise DistgenError(
        f"{table.name} is no gene file: it begins with {examples(first, 6)}. Give a GTF or a GFF3 as it was "
        "published, with tabs, a BED file with names, a PLINK gene list, ANNOVAR's or VEP's output, or a table "
        "whose first line names the columns gene, chromosome, start and end, with no title above it."
    )


def _regions(cells: Cells, from_zero: bool, column: str | None, biotypes: tuple[str, ...]) -> pd.DataFrame:
    if biotypes:
        cells = _of_biotypes(cells, biotypes)
    named = [name for name in ([plain_name(column)] if column else _NAME) if cells.find(name)]
    if not named:
        raise DistgenError(
            f"{cells.name} has no column {column or 'of gene names'}: it has {examples(cells.labels, 10)}. "
            "Choose one with --gene-column."
        )
    names = cells.text(named[0], blank=True)
    for other in named[1:]:
        names = names.where(~names.isin(["", "NA", ".", "#N/A"]), cells.text(other, blank=True))
    cells.require_symbols(names, named[0])
    last = cells.find(*_END)
    start, end = cells.integers(cells.find(*_START, *_START_FROM_ZERO)), cells.integers(last)
    cells.require(
        start <= end, last, "which is before the start. Give the lower position first on either strand"
    )
    chromosome = spelled(cells.text(cells.find(*CHROMOSOME)))
    start = np.maximum(start + from_zero, 1)
    return _merged(pd.DataFrame({"name": names, "chromosome": chromosome, "start": start, "end": end}))


def _of_biotypes(cells: Cells, biotypes: tuple[str, ...]) -> Cells:
    column = cells.find(*_BIOTYPE)
    found = cells.text(column, blank=True) if column else pd.Series(dtype=str)
    if absent := [name for name in biotypes if not (found == name).any()]:
        seen = examples(found[found != ""].value_counts().index, 5) or "none"
        raise DistgenError(
            f"{cells.name} has no gene of biotype {absent[0]!r}. It has {seen}. Correct --biotype."
        )
    return cells.take(found.isin(biotypes).to_numpy())


def _merged(regions: pd.DataFrame) -> pd.DataFrame:
    """Overlapping rows of one name as one, at the place of the first in the file."""
    group = regions.groupby(["name", "chromosome"], sort=False).ngroup().to_numpy() << 40
    order = np.argsort(group | regions["start"].to_numpy(), kind="stable")
    reach = np.maximum.accumulate((group | regions["end"].to_numpy())[order])
    firsts = np.flatnonzero((group | regions["start"].to_numpy())[order] > np.append(-1, reach[:-1]))
    merged = regions.take(order[firsts]).assign(
        end=np.maximum.reduceat(regions["end"].to_numpy()[order], firsts)
    )
    return merged.sort_index().reset_index(drop=True)
