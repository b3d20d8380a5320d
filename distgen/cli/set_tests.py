"""The command that tests genes and sets."""

from typing import Annotated

import typer

import distgen
from distgen.cli.command import command_line
from distgen.cli.options import DesignOptions, Filters, Geno, OutFolder, Overwrite, Seed, TraitOptions, option
from distgen.cli.printing import print_section, say
from distgen.report.tables import describe_run

_Several = list[str] | None


def set_test(
    *,
    geno: Geno,
    out: OutFolder,
    genes: Annotated[
        str, option("Sets", "FILE", "GTF, GFF3, BED, PLINK list, table, ANNOVAR or VEP output.")
    ],
    sets: Annotated[_Several, option("Sets", "FILE", "Test these sets of genes, as a GMT, instead.")] = None,
    flank: Annotated[str | None, option("Sets", "BASES", "Widen genes on both sides, as in 10kb.")] = None,
    gene_column: Annotated[
        str | None, option("Sets", "NAME", "What names genes. By default, the symbol.")
    ] = None,
    biotype: Annotated[_Several, option("Sets", "NAMES", "Only such genes, as in protein_coding.")] = None,
    unrelated: Annotated[
        bool, option("Model", None, "Nobody has a relative: fit no polygenic effect.", "--unrelated")
    ] = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    trait: TraitOptions,
    design: DesignOptions,
    filters: Filters,
) -> None:
    """Test every gene, or every set of genes, for association: p-values, a Manhattan and a QQ plot."""
    from distgen.report.set_tests import set_test_sections

    summary = distgen.set_test(
        distgen.Cohort(geno, **vars(trait), **vars(design), **vars(filters)),
        out,
        genes=genes,
        sets=sets,
        flank=flank,
        gene_column=gene_column,
        biotype=biotype,
        unrelated=unrelated,
        seed=seed,
        overwrite=overwrite,
        command=command_line(),
    ).summary
    typer.echo(describe_run(summary))
    for section in set_test_sections(summary).values():
        print_section(section)
    say(f"\nTable: {out.rstrip('/')}/tests.tsv\nReport: {out.rstrip('/')}/report.html")
