"""The command that compares models."""

from typing import Annotated

import typer

import distgen
from distgen.cli.command import command_line
from distgen.cli.networks import NetworkRun
from distgen.cli.options import DesignOptions, Features, Filters, OptionalGeno, TraitOptions, option
from distgen.cli.printing import print_section
from distgen.errors import without_credentials
from distgen.report.tables import describe_run

_Several = list[str] | None


def compare(
    *,
    geno: OptionalGeno = None,
    features: Features = None,
    models: Annotated[
        _Several,
        option(
            None,
            "NAMES",
            "From knn, gblup, gennet, lasso, fnn, nn. By default, all that have what they need.",
        ),
    ] = None,
    topology: Annotated[str | None, option(None, "FILE", "For gennet, from `distgen topology`.")] = None,
    run: NetworkRun,
    same_training: Annotated[
        bool, option("Held-out people", None, "No model trains on the validation people.", "--same-training")
    ] = False,
    region: Annotated[
        _Several, option("Variants", "CHR:FROM-TO", "Every model sees only these. May be repeated.")
    ] = None,
    gene: Annotated[_Several, option("Variants", "NAMES", "Likewise, genes of the file --genes.")] = None,
    genes: Annotated[str | None, option("Variants", "FILE", "GTF, GFF3, BED, PLINK list or table.")] = None,
    flank: Annotated[str | None, option("Variants", "BASES", "Widen each on both sides, as in 10kb.")] = None,
    epochs: Annotated[int | None, option("Models", "N", "The most passes that a network makes.")] = None,
    batches: Annotated[
        int | None, option("Models", "B", "Groups for the components of knn and gblup.")
    ] = None,
    resamples: Annotated[int, option("Intervals", "N", "Bootstrap resamples of the test set.")] = 2000,
    resample: Annotated[
        str, option("Intervals", "auto|people|families", "auto: families, if the FIDs give 20 or more.")
    ] = "auto",
    trait: TraitOptions,
    design: DesignOptions,
    filters: Filters,
) -> None:
    """Fit several models on one split: accuracy with intervals, paired differences and times."""
    from distgen.report.comparison import comparison_sections

    cohort = distgen.Cohort(geno or None, features=features, **vars(trait), **vars(design), **vars(filters))
    summary = distgen.compare(
        models or None,
        cohort,
        topology=topology,
        region=region or None,
        gene=gene or None,
        genes=genes,
        flank=flank,
        epochs=epochs,
        batches=batches,
        same_training=same_training,
        resamples=resamples,
        resample=resample,
        **vars(run),
        command=command_line(),
    ).summary
    typer.echo(describe_run(summary))
    for section in comparison_sections(summary).values():
        print_section(section)
    out = without_credentials(run.out.rstrip("/"))
    typer.echo(f"\nRun folders, for `distgen predict`: {out}/models/NAME\nReport: {out}/report.html")
