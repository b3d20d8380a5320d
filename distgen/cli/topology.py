"""The command that wires a network."""

from typing import Annotated, Any

import typer

import distgen
from distgen.cli.options import Build, OptionalGeno, Overwrite, option
from distgen.cli.printing import print_section, say
from distgen.report.tables import Section, number

_Files = list[str] | None


def topology(
    *,
    geno: OptionalGeno = None,
    out: Annotated[str, option(None, "FILE", "The topology to write, as CSV.")],
    genes: Annotated[
        str | None, option("Genes", "FILE", "GTF, GFF3, BED, PLINK list, table, ANNOVAR or VEP output.")
    ] = None,
    flank: Annotated[
        str | None, option("Genes", "BASES", "Widen genes on both sides, as in 10kb.", "--flank", "--window")
    ] = None,
    gene_column: Annotated[
        str | None, option("Genes", "NAME", "What names genes. By default, the symbol.")
    ] = None,
    biotype: Annotated[_Files, option("Genes", "NAMES", "Only such genes, as in protein_coding.")] = None,
    build: Build = None,
    exons: Annotated[
        str | None, option("Layers", "FILE", "Exons below the genes, as from the same GTF.")
    ] = None,
    sets: Annotated[_Files, option("Layers", "FILE", "Pathways, as a GMT. May be repeated.")] = None,
    hierarchy: Annotated[str | None, option("Layers", "FILE", "Parent and child pathways.")] = None,
    names: Annotated[str | None, option("Layers", "FILE", "The name of each ID in the hierarchy.")] = None,
    levels: Annotated[
        int, option("Layers", "N", "How many of the hierarchy's top levels become layers.")
    ] = 2,
    tissues: Annotated[
        _Files, option("Layers", "FILE", "Tissues or cell types: a GMT, or t-statistics.")
    ] = None,
    top: Annotated[
        float, option("Layers", "FRACTION", "The share of genes that t-statistics give a tissue.")
    ] = 0.1,
    layers: Annotated[
        _Files, option("Layers", "NAMES", "Such as gene,chromosome. By default, those with a file.")
    ] = None,
    unassigned: Annotated[
        str, option("Layers", "keep|drop", "Carry what has no parent through pass-through nodes, or not.")
    ] = "keep",
    features: Annotated[
        str | None, option("Inputs", "FILE", "Real values instead of GENO, named by gene.")
    ] = None,
    positions: Annotated[
        str | None, option("Inputs", "FILE", "Or their name, chromosome and position.")
    ] = None,
    extract: Annotated[_Files, option("Inputs", "FILE", "Wire only these variant IDs.")] = None,
    exclude: Annotated[_Files, option("Inputs", "FILE", "Leave out these variant IDs.")] = None,
    format: Annotated[
        str, option(None, "auto|paths|edges", "GenNet's row for each path, or an edge list.")
    ] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Wire variants to genes, pathways and tissues, for `gennet`."""
    options = {name: value for name, value in locals().items() if name != "geno"}
    found = distgen.write_topology(geno or None, **options)
    written = {"paths": "paths, in GenNet's format", "edges": "edges, as an edge list"}[found["format"]]
    say(f"Wrote {out}: {found['rows']:,} {written}.")
    typer.echo(f"{found['inputs_wired']:,} of {found['inputs']:,} {found['unit']}s are wired.")
    if inside := found["inputs_in_genes"]:
        typer.echo(
            f"{inside:,} ({inside / found['inputs']:.1%}) lie in genes, read as: {found['gene_format']}."
        )
    if found["build"]:
        typer.echo(f"Genome build: {found['build']}.")
    print_section(_layers_section(found))


def _layers_section(found: dict[str, Any]) -> Section:
    columns = {
        "nodes": "nodes kept",
        "offered": "of those annotated",
        "pass_through": "pass-through",
        "edges": "edges",
        "children_without_parent": "without a parent",
        "children": "of those below",
    }
    rows = [[layer["layer"], *(number(layer[key]) for key in columns)] for layer in found["layers"]]
    notes = []
    if any(layer["children_without_parent"] for layer in found["layers"]):
        notes.append(
            'What has no parent still reaches the output, through pass-through nodes named "(no …)". '
            "--unassigned drop leaves it out."
            if found["unassigned"] == "keep"
            else "What has no parent is lost."
        )
    return Section("Layers", ["layer", *columns.values()], rows, notes + found["notes"])
