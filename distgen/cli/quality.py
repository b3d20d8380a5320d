"""The commands for quality control and for principal components."""

from dataclasses import dataclass
from typing import Annotated

import typer

import distgen
from distgen.cli.command import command_line
from distgen.cli.options import Filters, Geno, Group, OutFolder, Overwrite, option
from distgen.cli.printing import print_section, say
from distgen.errors import DistgenError
from distgen.report.tables import cautions


@dataclass
class Limits(Group):
    mind: Annotated[float, option("Limits", "SHARE", "The most missing calls of a person.")] = 0.05
    geno: Annotated[float, option("Limits", "SHARE", "The most missing calls of a variant.")] = 0.05
    hwe: Annotated[float, option("Limits", "P", "The lowest Hardy-Weinberg p-value.")] = 1e-6
    maf: Annotated[float, option("Limits", "SHARE", "The lowest minor allele frequency.")] = 0.01


def qc(
    *,
    genotypes: Geno,
    out: OutFolder,
    limits: Limits,
    prune: Annotated[bool, option("LD pruning", None, "Also write pruned.txt.", "--prune")] = False,
    window: Annotated[
        str | None, option("LD pruning", "SIZE", "500kb by default. 50 is 50 variants.")
    ] = None,
    r2: Annotated[float | None, option("LD pruning", "R²", "The most in a window. By default 0.2.")] = None,
    relatives: Annotated[
        bool, option("Relatives", None, "Also write relatives.tsv and unrelated.txt.", "--relatives")
    ] = False,
    kinship: Annotated[
        float | None, option("Relatives", "NUMBER", "People are relatives above this. By default 0.0625.")
    ] = None,
    overwrite: Overwrite = False,
    filters: Filters,
) -> None:
    """Check people and variants, and write lists of those that pass, for --keep and --extract."""
    from distgen.report.quality import describe_quality, quality_sections

    summary = distgen.qc(
        distgen.Cohort(genotypes, **vars(filters)),
        out,
        **vars(limits),
        prune=prune or bool(_given(window=window, r2=r2)),
        relatives=relatives or kinship is not None,
        **_given(window=window, r2=r2, kinship=kinship),
        overwrite=overwrite,
        command=command_line(),
    ).summary
    typer.echo(describe_quality(summary))
    for name, section in quality_sections(summary).items():
        if name in ("left_out", "kinship"):
            print_section(section)
    folder = out.rstrip("/")
    say(
        f"\nTo use them: --keep {folder}/keep.txt --extract {folder}/extract.txt\nReport: {folder}/report.html"
    )


def pca(
    *,
    geno: Geno,
    out: OutFolder,
    pcs: Annotated[int | None, option("Components", "N", "How many. By default 10.")] = None,
    maf: Annotated[
        float | None, option("Components", "SHARE", "The lowest minor allele frequency. By default 0.01.")
    ] = None,
    seed: Annotated[int | None, option("Components", "N", "For the solver's start.")] = None,
    onto: Annotated[
        str | None, option("Projection", "DIR", "Project GENO onto the components of this earlier run.")
    ] = None,
    match: Annotated[str, option("Projection", "position|id", "How to find their variants.")] = "position",
    overwrite: Overwrite = False,
    filters: Filters,
) -> None:
    """Find principal components, as scores for --covar, or project people onto earlier ones."""
    from distgen.report.ancestry import describe_pca, pca_sections

    settings, writing = (
        _given(pcs=pcs, maf=maf, seed=seed),
        {"overwrite": overwrite, "command": command_line()},
    )
    if onto is not None and settings:
        raise DistgenError(f"--onto takes components as they were found. Leave out --{next(iter(settings))}.")
    cohort = distgen.Cohort(geno, **vars(filters))
    if onto is None:
        summary = distgen.write_pca(distgen.PCA(**settings), cohort, out, **writing)
    else:
        summary = distgen.write_projection(distgen.PCA.load(onto), cohort, out, match=match, **writing)
    typer.echo(describe_pca(summary))
    for section in pca_sections(summary).values():
        print_section(section)
    for caution in cautions(summary):
        typer.echo(f"\n{caution}")
    folder = out.rstrip("/")
    say(f"\nTo use them: --covar {folder}/scores.tsv\nReport: {folder}/report.html")


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}
