"""Genes and exons from GTF and GFF3."""

import re
from urllib.parse import unquote

import pandas as pd

from distgen.data.annotations.cells import Cells
from distgen.data.annotations.text import captured, matching, tab_fields
from distgen.data.tables import InputFile
from distgen.errors import DistgenError

_FIELDS = ["chromosome", "source", "feature", "start", "end", "score", "strand", "frame", "attributes"]
_GENE, _TRANSCRIPT = r"(\w*_|pseudo)?gene", r"\w*(transcript|RNA|gene_segment)"
_NAMES = ("gene_name", "Name", "gene", "gene_id", "ID")
_BIOTYPES = ("gene_biotype", "gene_type", "biotype")


def is_gff(line: str) -> bool:
    return bool(re.match(r"([^\t]*\t){3}\d+\t\d+\t[^\t]*\t[-+.?]\t[012.]\t", line))


def read_gff(file: InputFile, *, exons: bool, attribute: str | None) -> Cells:
    """The name, chromosome, start, end and biotype of each gene, or of each exon with its gene's name."""
    if exons:
        found = _exons(file, attribute)
    else:
        # UCSC's and some assemblers' files have no lines for genes.
        found = _features(file, _GENE, attribute)
        if found.empty:
            found = _features(file, _TRANSCRIPT, attribute)
        if found.empty:
            found = _spans(_exons(file, attribute))
    if found.empty:
        raise DistgenError(
            f"{file.name} has no line for {'an exon' if exons else 'a gene, a transcript or an exon'}. Give "
            f"{file.option} a full annotation."
        )
    if attribute and (found["name"] == "").all():
        raise DistgenError(f"{file.name} has no attribute {attribute!r}. Correct --gene-column.")
    return Cells.of_lines(file.name, found[["name", "chromosome", "start", "end", "biotype"]])


def _features(file: InputFile, kinds: str, attribute: str | None, **more: tuple[str, ...]) -> pd.DataFrame:
    keys = {"name": (attribute,) if attribute else _NAMES, "biotype": _BIOTYPES, **more}
    parts = []
    for lines in tab_fields(file, _FIELDS, "GTF or GFF3", having=rf"^[^\t]*\t[^\t]*\t *(?i:{kinds}) *\t"):
        values = {name: _attribute(lines["attributes"], wanted) for name, wanted in keys.items()}
        feature = lines["feature"].str.strip().str.lower()
        parts.append(lines[["chromosome", "start", "end"]].assign(feature=feature, **values))
    return pd.concat(parts)


def _attribute(attributes: pd.Series, keys: tuple[str, ...]) -> pd.Series:
    """The value of the first of `keys` that each line has, in either format."""
    values = pd.Series("", attributes.index, dtype=str)
    for key in keys:
        if (lacking := values == "").any():
            pattern = rf'(?:^"?|;)\s*{re.escape(key)}(?:=|\s+"*)(?P<found>[^";]*)'
            values[lacking] = captured(attributes[lacking], pattern)
    if (escaped := values.str.contains("%", regex=False)).any():
        values[escaped] = values[escaped].map(unquote)
    return values.str.removeprefix("gene:")


def _exons(file: InputFile, attribute: str | None) -> pd.DataFrame:
    links = {"id": ("ID",), "parent": ("Parent",), "transcript": ("transcript_id", "Parent")}
    found = _features(file, f"exon|{_GENE}|{_TRANSCRIPT}", attribute, **links)
    exons = found[found["feature"] == "exon"]
    if (exons["parent"] == "").all():
        return exons
    # In GFF3 an exon names its transcripts, and a transcript its gene.
    others = found[found["feature"] != "exon"].drop_duplicates("id").set_index("id")
    exons = exons.assign(parent=exons["parent"].str.split(",")).explode("parent")
    is_gene = pd.Series(matching(others["feature"], f"^({_GENE})$"), others.index)
    gene = exons["parent"].map(others["parent"].where(~is_gene & (others["parent"] != ""), others.index))
    exons = exons.assign(name=gene.map(others["name"]).array, biotype=gene.map(others["biotype"]).array)
    return exons.dropna(subset="name")


def _spans(exons: pd.DataFrame) -> pd.DataFrame:
    ends = {name: pd.to_numeric(exons[name], errors="coerce") for name in ("start", "end")}
    transcripts = exons.assign(**ends).groupby(["name", "chromosome", "transcript"])
    return exons.assign(start=transcripts["start"].transform("min"), end=transcripts["end"].transform("max"))
