"""The genes that ANNOVAR or VEP gave each variant.

Each reader returns a row for each variant and gene: `gene`, `distance` (0 within the gene), `chromosome`,
`position`, `id`, and `deletion`, which both programs place one base after the VCF's position.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distgen.data.annotations.cells import Cells, spelled
from distgen.data.annotations.text import captured, tab_fields
from distgen.data.tables import InputFile, Table
from distgen.errors import DistgenError

_FUNCTION = r"((ncRNA_)?(exonic|splicing|intronic|UTR[35])|ncRNA|upstream|downstream|intergenic)"
_SITE = ["chr", "start", "end", "ref", "alt"]
_NO_GENE = ["", "NONE", ".", "-", "UNKNOWN", "NA"]


def read_annotated(table: Table, *, exons: bool, column: str | None) -> tuple[str, pd.DataFrame] | None:
    """The program's name and the rows, or None if the table is neither program's."""
    cells, first = Cells(table), table.head[0]
    if cells.find("uploadedvariation") and cells.find("location"):
        return "VEP", _vep_table(cells, column)
    if model := next((name[4:] for name in cells.header if re.fullmatch(r"func\w*gene\w*", name)), ""):
        cells.require_columns("chr", "start", "alt", f"gene{model}")
        change, detail = cells.find(f"aachange{model}"), cells.find(f"genedetail{model}")
        cells.load("chr", "start", "alt", f"gene{model}", change, detail)
        if exons and change:
            return "ANNOVAR", _annovar_exons(cells, change)
        return "ANNOVAR", _annovar(cells, f"gene{model}", detail)
    if len(first) >= 7 and re.fullmatch(rf"{_FUNCTION}([;,]{_FUNCTION})*", first[0]):
        return "ANNOVAR", _annovar(Cells(table, ["function", "gene", *_SITE]).load(), "gene", "")
    if len(first) >= 8 and re.fullmatch(r"line\d+", first[0]):
        return "ANNOVAR", _annovar_exons(Cells(table, ["line", "effect", "change", *_SITE]).load(), "change")
    return None


def read_vep_vcf(file: InputFile, header: list[str], column: str | None) -> pd.DataFrame:
    """VEP's --vcf output, which holds its consequences in the INFO field CSQ."""
    described = re.search(r'ID=CSQ,.*Format: ([^"]*)', "\n".join(header))
    fields = described[1].split("|") if described else []
    wanted = [name for name in ([column] if column else ["SYMBOL", "Gene"]) if name in fields]
    if not wanted:
        raise DistgenError(
            f"{file.name} is a VCF without {column or 'genes'} in an INFO field CSQ. Annotate it with VEP, or "
            "give a gene file."
        )
    parts = []
    for lines in tab_fields(file, ["chr", "pos", "id", "ref", "alt", "qual", "filter", "info"], "a VCF"):
        rows, entries = _split(captured(lines["info"], r"(?:^|;)CSQ=(?P<found>[^;]*)"), ",")
        values = {
            name: captured(entries, rf"^(?:[^|]*\|){{{fields.index(name)}}}(?P<found>[^|]*)")
            for name in (*wanted, "DISTANCE")
            if name in fields
        }
        genes = values[wanted[0]].where(values[wanted[0]] != "", values[wanted[-1]])
        cells = Cells.of_lines(file.name, lines)
        sites = _sites(cells.text("chr"), cells.integers("pos"), cells.text("id"), False)
        parts.append(_rows(sites, rows, genes, values.get("DISTANCE")).drop_duplicates())
    return pd.concat(parts, ignore_index=True)


def _vep_table(cells: Cells, column: str | None) -> pd.DataFrame:
    wanted = [column or "SYMBOL", column or "Gene", "DISTANCE"]
    cells.require_columns("allele")
    cells.load(
        "uploadedvariation",
        "location",
        "allele",
        cells.find("extra"),
        *(cells.find(n.lower()) for n in wanted),
    )

    def field(name: str) -> pd.Series:
        if cells.find(name.lower()):
            return cells.text(name.lower(), blank=True)
        extra = cells.text(cells.find("extra", "allele"), blank=True)
        return captured(extra, rf"(?:^|;){re.escape(name)}=(?P<found>[^;]*)")

    symbol, gene, distance = map(field, wanted)
    location = cells.text("location")
    position = captured(location, r":(?P<found>\d{1,11})(?:-\d+)?$")
    cells.require(position != "", "location", "which is not CHROMOSOME:POSITION. Correct it")
    chromosome = captured(location, r"^(?P<found>.*):")
    sites = _sites(chromosome, position, cells.text("uploadedvariation"), cells.text("allele") == "-")
    return _rows(sites, np.arange(len(sites)), symbol.where(~symbol.isin(_NO_GENE), gene), distance)


def _annovar(cells: Cells, column: str, detail: str) -> pd.DataFrame:
    text = cells.text(column, blank=True).str.replace(r"\\x3b", ";", regex=True)
    # Brackets hold a distance, or transcripts with commas of their own.
    text = text.str.replace(r"\(dist=(\d+)\)", "\t\\1", regex=True).str.replace(r"\([^)]*\)", "", regex=True)
    rows, entries = _split(text.str.replace(";", ","), ",")
    genes, distances = captured(entries, r"^\s*(?P<found>[^\t]*)"), captured(entries, r"\t(?P<found>\d+)")
    if detail:
        # A multianno table keeps the distances apart, in the order of the genes.
        turns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        details = cells.text(detail, blank=True).take(rows).reset_index(drop=True)
        for turn in (0, 1):
            pattern = rf"^(?:dist=[^;]*;){{{turn}}}dist=(?P<found>\d+)"
            distances[turns == turn] = captured(details[turns == turn], pattern)
    return _rows(_annovar_sites(cells), rows, genes, distances)


def _annovar_exons(cells: Cells, column: str) -> pd.DataFrame:
    """With a column `exon`. Transcripts number their exons differently, so a gene's first by name decides."""
    rows, entries = _split(cells.text(column, blank=True), ",")
    exons = captured(entries, r"^(?P<found>[^:]+:[^:]+:(?:exon\d+|wholegene))")
    found = _rows(_annovar_sites(cells), rows, captured(exons, r"^(?P<found>[^:]*)"), None)
    found = found.assign(exon=exons).sort_values("exon", kind="stable")
    return found.drop_duplicates(["chromosome", "position", "gene"])


def _annovar_sites(cells: Cells) -> pd.DataFrame:
    return _sites(cells.text("chr"), cells.integers("start"), ".", cells.text("alt", blank=True) == "-")


def _sites(chromosome: pd.Series, position: object, name: object, deletion: object) -> pd.DataFrame:
    columns = {"chromosome": spelled(chromosome), "position": position, "id": name, "deletion": deletion}
    return pd.DataFrame(columns).astype({"position": np.int64})


def _rows(
    sites: pd.DataFrame, rows: np.ndarray, genes: pd.Series, distances: pd.Series | None
) -> pd.DataFrame:
    """A variant in no gene keeps a row, with the gene "", to show that the file is about it."""
    found = sites.take(rows).reset_index(drop=True).assign(gene=genes.where(~genes.isin(_NO_GENE), ""))
    if distances is None:
        return found.assign(distance=0)
    return found.assign(distance=distances.where(distances.str.isdecimal(), "0").astype(np.int64))


def _split(text: pd.Series, mark: str) -> tuple[np.ndarray, pd.Series]:
    """The row of each piece, and the pieces."""
    lists = pc.split_pattern(pa.array(text, pa.large_string()), mark)
    return pc.list_parent_indices(lists).to_numpy(), pd.Series(pc.list_flatten(lists), dtype=str)
