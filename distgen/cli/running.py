"""How every fitting command ends."""

from typing import Any

import distgen
from distgen.cli.command import command_line
from distgen.cli.options import RunOptions
from distgen.cli.printing import print_plan, print_run, print_traits
from distgen.cli.tuning import Folds


def split_of(run: RunOptions) -> dict[str, Any]:
    return {name: value for name, value in vars(run).items() if name not in ("out", "overwrite")}


def fit_or_plan(model: Any, cohort: Any, run: RunOptions, folds: Folds, *, dry_run: bool) -> None:
    if dry_run:
        print_plan(distgen.plan_run(model, cohort, **split_of(run), **folds.keywords()))
    else:
        print_run(
            distgen.run(model, cohort, **vars(run), **folds.keywords(), command=command_line()), run.out
        )


def fit_or_plan_each(model: Any, cohorts: Any, run: RunOptions, folds: Folds, *, dry_run: bool) -> None:
    if dry_run:
        print_plan(distgen.plan_traits(model, cohorts, **split_of(run), **folds.keywords()))
    else:
        print_traits(
            distgen.run_traits(model, cohorts, **vars(run), **folds.keywords(), command=command_line()),
            run.out,
        )
