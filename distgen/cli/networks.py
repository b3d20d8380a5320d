"""The commands of the sparse network and the LASSO, and the options that every network shares."""

from dataclasses import dataclass
from typing import Annotated, Any

import distgen
from distgen.cli.options import (
    DesignOptions,
    DryRun,
    Features,
    Filters,
    Group,
    OptionalGeno,
    RunOptions,
    TraitOptions,
    option,
)
from distgen.cli.running import fit_or_plan
from distgen.cli.tuning import Folds


@dataclass
class NetworkRun(RunOptions):
    test: Annotated[float | None, option("Held-out people", "FRACTION", "By default 0.2.")] = None  # type: ignore[assignment]
    validation: Annotated[float | None, option("Held-out people", "FRACTION", "By default 0.2.")] = None


@dataclass
class TrainingOptions(Group):
    lr: Annotated[float | None, option("Training", "RATE", "By default, chosen on validation people.")] = None
    epochs: Annotated[int, option("Training", "N", "The most passes over the training people.")] = 300
    batch_size: Annotated[int, option("Training", "N", "The people in each step.")] = 64
    patience: Annotated[int, option("Training", "N", "Stop after so many epochs without a gain.")] = 10
    optimizer: Annotated[str, option("Training", "adam|adadelta", "How to step.")] = "adam"
    class_weights: Annotated[bool, option("Training", None, "Make every class weigh the same.")] = True


@dataclass
class SparseOptions(Group):
    l1: Annotated[
        float | None, option("Training", "NUMBER", "The L1 penalty. By default, chosen on validation people.")
    ] = None
    one_hot: Annotated[bool, option("Model", None, "A weight for each genotype.", "--one-hot")] = False
    twin_concordance: Annotated[
        float | None, option("Report", "FRACTION", "Of identical twins, for the ceiling on accuracy.")
    ] = None
    prevalence: Annotated[
        float | None, option("Report", "FRACTION", "The population's share of cases, for that ceiling.")
    ] = None


def gennet(
    *,
    geno: OptionalGeno = None,
    features: Features = None,
    topology: Annotated[
        str | None, option(None, "FILE", "From `distgen topology`. A GenNet folder has its own.")
    ] = None,
    run: NetworkRun,
    folds: Folds,
    channels: Annotated[int, option("Model", "N", "Outputs of each node. Two can multiply variants.")] = 2,
    activation: Annotated[str, option("Model", "tanh|relu|prelu", "Of every node.")] = "tanh",
    rewire: Annotated[bool, option("Model", None, "Shuffle the wiring, as a control.", "--rewire")] = False,
    sparse: SparseOptions,
    training: TrainingOptions,
    trait: TraitOptions,
    design: DesignOptions,
    filters: Filters,
    dry_run: DryRun = False,
) -> None:
    """Fit a sparse network of genes and pathways: predictions, and the importance of each node."""
    shape = {"channels": channels, "activation": activation, "rewire": rewire}
    model = distgen.GenNet(topology, **shape, **vars(sparse), **vars(training), seed=run.seed)
    fit_or_plan(model, _cohort(geno, features, trait, design, filters), run, folds, dry_run=dry_run)


def lasso(
    *,
    geno: OptionalGeno = None,
    features: Features = None,
    run: NetworkRun,
    folds: Folds,
    sparse: SparseOptions,
    training: TrainingOptions,
    trait: TraitOptions,
    design: DesignOptions,
    filters: Filters,
    dry_run: DryRun = False,
) -> None:
    """Fit linear or logistic regression with an L1 penalty: the baseline for `gennet`."""
    model = distgen.Lasso(**vars(sparse), **vars(training), seed=run.seed)
    fit_or_plan(model, _cohort(geno, features, trait, design, filters), run, folds, dry_run=dry_run)


def _cohort(geno: list[str] | None, features: str | None, *groups: Group) -> Any:
    options = {name: value for group in groups for name, value in vars(group).items()}
    return distgen.Cohort(geno or None, features=features, **options)
