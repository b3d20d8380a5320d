"""The commands that fit and apply models."""

from typing import Annotated

import typer

import distgen
from distgen.cli.command import command_line
from distgen.cli.options import (
    Covar,
    DesignOptions,
    DryRun,
    Features,
    Filters,
    Grm,
    KernelChoices,
    Mgrm,
    OptionalGeno,
    OutFolder,
    Overwrite,
    RunOptions,
    Time,
    TraitOptions,
    option,
)
from distgen.cli.printing import print_run
from distgen.cli.running import fit_or_plan, fit_or_plan_each
from distgen.cli.tuning import Folds


def knn(
    *,
    geno: OptionalGeno = None,
    grm: Grm = None,
    mgrm: Mgrm = None,
    run: RunOptions,
    folds: Folds,
    dry_run: DryRun = False,
    degree: Annotated[int, option("Model", "1|2|3", "The most kernels in a product. 1 is GBLUP.")] = 2,
    method: Annotated[
        str, option("Model", "iterated|minque0|minque1", "iterated converges to REML.")
    ] = "iterated",
    unconstrained: Annotated[
        bool, option("Model", None, "Allow negative components.", "--unconstrained")
    ] = False,
    batches: Annotated[int, option("Model", "B", "Estimate the components within B random groups.")] = 1,
    prevalence: Annotated[
        float | None,
        option("Model", "FRACTION", "The population's share of cases, for liability heritability."),
    ] = None,
    max_iterations: Annotated[int, option("Model", "N", "More steps than this are an error.")] = 100,
    leave_one_out: Annotated[
        bool, option("Model", None, "Also predict each training person from the others.", "--leave-one-out")
    ] = False,
    p_values: Annotated[
        str, option("Model", "auto|all|none", "auto: of single terms only where that is cheap.")
    ] = "auto",
    kernel: KernelChoices,
    trait: TraitOptions,
    design: DesignOptions,
    filters: Filters,
) -> None:
    """Fit a kernel neural network: variance components, heritability and predictions."""
    cohorts = distgen.Cohort.by_trait(
        geno or None, grm=grm, mgrm=mgrm, **vars(trait), **vars(design), **vars(filters)
    )
    model = distgen.KNN(
        degree,
        method=method,
        constrained=not unconstrained,
        batches=batches,
        **kernel.keywords("kernel"),
        prevalence=prevalence,
        leave_one_out=leave_one_out,
        max_iterations=max_iterations,
        p_values=p_values,
        seed=run.seed,
    )
    if len(cohorts) > 1:
        fit_or_plan_each(model, cohorts, run, folds, dry_run=dry_run)
    else:
        fit_or_plan(model, next(iter(cohorts.values())), run, folds, dry_run=dry_run)


def predict(
    *,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or a saved model.")],
    geno: OptionalGeno = None,
    grm: Grm = None,
    mgrm: Mgrm = None,
    features: Features = None,
    out: OutFolder,
    match: Annotated[str, option(None, "position|id", "How to find the model's variants.")] = "position",
    training: Annotated[
        str | None, option(None, "GENO", "Where a kernel model's training genotypes are, if they moved.")
    ] = None,
    at: Annotated[list[str] | None, option(None, "TIMES", "When to predict a curve, as in 40,50,60.")] = None,
    time: Time = None,
    overwrite: Overwrite = False,
    covar: Covar = None,
    trait: TraitOptions,
    filters: Filters,
) -> None:
    """Apply a fitted model to new people, and score it if they have the trait."""
    model = distgen.load(run, training=training)
    cohort = distgen.cohort_for(
        model,
        geno or None,
        grm=grm,
        mgrm=mgrm,
        features=features,
        covar=covar,
        time=time,
        **vars(trait),
        **vars(filters),
    )
    print_run(
        distgen.run_prediction(
            model, cohort, out, match=match, at=at, overwrite=overwrite, command=command_line()
        ),
        out,
    )
