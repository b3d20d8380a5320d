"""The commands of the functional and the plain network."""

from dataclasses import dataclass
from typing import Annotated

import distgen
from distgen.cli.command import command_line
from distgen.cli.networks import NetworkRun, TrainingOptions
from distgen.cli.options import DesignOptions, DryRun, Filters, Geno, Group, Time, TraitOptions, option
from distgen.cli.printing import print_plan, print_run
from distgen.cli.running import fit_or_plan, split_of
from distgen.cli.tuning import Folds
from distgen.errors import DistgenError

_Several = list[str] | None


@dataclass
class RegionOptions(Group):
    region: Annotated[
        _Several, option("Variants", "CHR:FROM-TO", "May be repeated. By default, each chromosome.")
    ] = None
    gene: Annotated[_Several, option("Variants", "NAMES", "Genes of the file --genes.")] = None
    genes: Annotated[str | None, option("Variants", "FILE", "GTF, GFF3, BED, PLINK list or table.")] = None
    flank: Annotated[str | None, option("Variants", "BASES", "Widen each on both sides, as in 10kb.")] = None
    impute: Annotated[str, option("Variants", "neighbours|mean", "What a missing call gets.")] = "neighbours"


@dataclass
class DenseOptions(TrainingOptions):
    layers: Annotated[str, option("Model", "SIZES", "Knots or units of the hidden layers. 0 is linear.")] = (
        "100,50"
    )
    activation: Annotated[str, option("Model", "silu|relu|tanh|sigmoid", "Of the hidden layers.")] = "silu"
    output_knots: Annotated[int, option("Model", "N", "For a curve, or each side of a matrix.")] = 10
    lr: Annotated[float | None, option("Training", "RATE", "By default 0.005.")] = None
    batch_size: Annotated[int | None, option("Training", "N", "By default 32 to 512.")] = None  # type: ignore[assignment]
    class_weights: Annotated[bool, option("Training", None, "Make every class weigh the same.")] = False


def fnn(
    *,
    geno: Geno,
    run: NetworkRun,
    folds: Folds,
    regions: RegionOptions,
    scan: Annotated[bool, option("Variants", None, "Fit each gene of --genes on its own.", "--scan")] = False,
    biotype: Annotated[_Several, option("Variants", "NAMES", "Scan only such genes: protein_coding.")] = None,
    spacing: Annotated[
        str, option("Variants", "position|rank", "Where they lie in the region.")
    ] = "position",
    dense: DenseOptions,
    basis: Annotated[
        str, option("Model", "bspline|haar|fourier", "Of inputs and hidden layers.")
    ] = "bspline",
    order: Annotated[int, option("Model", "3|4|5|6", "Of B-splines. 4 is cubic.")] = 4,
    knots: Annotated[int | None, option("Model", "N", "Of each input. By default up to 100.")] = None,
    penalty: Annotated[
        _Several,
        option("Model", "NUMBERS", "λ, or several to try. By default eight.", "--penalty", "--lambda"),
    ] = None,
    ridge: Annotated[float | None, option("Model", "NUMBER", "By default 0.5 / training people.")] = None,
    trait: TraitOptions,
    time: Time = None,
    design: DesignOptions,
    filters: Filters,
    dry_run: DryRun = False,
) -> None:
    """Fit a functional neural network to regions or genes, for a trait, a vector, curves or matrices."""
    from distgen.data.values import names_in

    if biotype and not scan:
        raise DistgenError("--biotype chooses the genes of a scan. Add --scan, or leave it out.")
    if scan and folds != Folds():
        raise DistgenError("A scan scores every gene on one test set. Leave out --cv and --grid, or --scan.")
    cohort = distgen.Cohort(geno, time=time, **vars(trait), **vars(design), **vars(filters))
    own = {
        "basis": basis,
        "order": order,
        "knots": knots,
        "spacing": spacing,
        "penalty": penalty,
        "ridge": ridge,
    }
    model = distgen.FNN(**vars(regions), **vars(dense), **own, seed=run.seed)
    biotypes = tuple(names_in(biotype))
    if not scan:
        fit_or_plan(model, cohort if folds.grid else model.narrow(cohort), run, folds, dry_run=dry_run)
    elif dry_run:
        print_plan(distgen.plan_scan(model, cohort, biotypes=biotypes, **split_of(run)))
    else:
        print_run(
            distgen.scan(model, cohort, biotypes=biotypes, **vars(run), command=command_line()), run.out
        )


def nn(
    *,
    geno: Geno,
    run: NetworkRun,
    folds: Folds,
    regions: RegionOptions,
    dense: DenseOptions,
    weight_decay: Annotated[
        _Several, option("Model", "NUMBERS", "One, or several to try. By default eight.")
    ] = None,
    trait: TraitOptions,
    time: Time = None,
    design: DesignOptions,
    filters: Filters,
    dry_run: DryRun = False,
) -> None:
    """Fit a plain neural network to regions or genes: the baseline for `fnn`."""
    cohort = distgen.Cohort(geno, time=time, **vars(trait), **vars(design), **vars(filters))
    model = distgen.NN(**vars(regions), **vars(dense), weight_decay=weight_decay, seed=run.seed)
    fit_or_plan(model, cohort if folds.grid else model.narrow(cohort), run, folds, dry_run=dry_run)
