"""Which models a comparison fits, and the variants that they share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import distgen
from distgen.data.cohort import Cohort
from distgen.data.values import names_in
from distgen.errors import DistgenError, require_choice
from distgen.model.covariates import CovariatesOnly
from distgen.model.estimator import Estimator
from distgen.model.inputs import folder_defaults
from distgen.report.comparison import BASELINE

Models = str | Sequence[str] | Mapping[str, Estimator] | None

# Public names, so that a comparison of kernel models does not import the networks.
_NAMED: dict[str, tuple[str, dict[str, Any]]] = {
    "knn": ("KNN", {"degree": 2}),
    "gblup": ("KNN", {"degree": 1}),
    "gennet": ("GenNet", {}),
    "lasso": ("Lasso", {}),
    "fnn": ("FNN", {}),
    "nn": ("NN", {}),
}
_PLACE = ("region", "gene", "genes", "flank")


def line_up(
    models: Models, cohort: Cohort, settings: dict[str, Any], seed: int
) -> tuple[dict[str, Estimator], dict[str, str]]:
    """Unfitted estimators by name, the covariates first, and why any of the default models is left out.

    Args:
        settings: Parameters for each model that has them. Those of a region hold for all.
    """
    skipped: dict[str, str] = {}
    if isinstance(models, Mapping):
        _check_names(models)
        chosen = {name: type(model)(**model.get_params(deep=False)) for name, model in models.items()}
    else:
        if models is None:
            skipped = _unfit(cohort, settings)
            models = [name for name in _NAMED if name not in skipped]
        chosen = {}
        for name in (name.lower() for name in names_in(models)):
            require_choice("--models", name, [*_NAMED, BASELINE])
            if name != BASELINE:
                chosen[name] = getattr(distgen, _NAMED[name][0])(**_NAMED[name][1], seed=seed)
    if not chosen:
        why = "".join(f" {name} {reason}." for name, reason in skipped.items())
        raise DistgenError(f"There is no model to compare.{why} Give --models from: {', '.join(_NAMED)}.")
    for option, value in settings.items():
        takers = [model for model in chosen.values() if option in model.get_params(deep=False)]
        if not takers and option not in _PLACE:
            raise DistgenError(
                f"--{option} is for none of the models {', '.join(chosen)}. Leave it out, or change --models."
            )
        for model in takers:
            setattr(model, option, value)
    return {BASELINE: CovariatesOnly(), **chosen}, skipped


def shared_variants(cohort: Cohort, settings: dict[str, Any]) -> Cohort:
    """The cohort with only the variants of the regions, if any are given."""
    place = {name: settings[name] for name in _PLACE if name in settings}
    if not place:
        return cohort
    if list(place) == ["flank"]:
        raise DistgenError("--flank widens a --region or a --gene. Give one, or leave it out.")
    if cohort.listed_genotypes is None:
        raise DistgenError("--region and --gene need genotypes, not --grm or --features. Leave them out.")
    if ("gene" in place) != ("genes" in place):
        raise DistgenError("--gene NAME picks genes from the file --genes. Give both.")
    return distgen.NN(**place).narrow(cohort)


def _unfit(cohort: Cohort, settings: dict[str, Any]) -> dict[str, str]:
    """Why each model that lacks what it needs cannot run."""
    reasons: dict[str, str] = {}
    if cohort.features is not None:
        reasons |= dict.fromkeys(("knn", "gblup"), "does not read --features")
    elif cohort.require_trait().kind == "multiclass":
        reasons |= dict.fromkeys(("knn", "gblup"), "does not fit a multi-class trait")
    if "topology" not in settings and folder_defaults(cohort).topology is None:
        reasons["gennet"] = "needs --topology"
    if "region" not in settings and "gene" not in settings:
        reasons |= dict.fromkeys(("fnn", "nn"), "needs --region or --gene")
    if cohort.grm is not None:
        reasons |= dict.fromkeys(("gennet", "lasso", "fnn", "nn"), "does not read a --grm")
    return reasons


def _check_names(models: Mapping[str, Estimator]) -> None:
    # Each becomes a folder, perhaps on a disk that ignores case.
    taken = {BASELINE}
    for name, model in models.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w([\w .+=-]{0,38}\w)?", name):
            raise DistgenError(
                f"A model cannot be named {name!r}. Use up to 40 letters and digits, with _ . + = - or spaces "
                "between them."
            )
        if name.casefold() in taken:
            raise DistgenError(f"The name {name!r} is taken, in this or another letter case. Choose another.")
        taken.add(name.casefold())
        if not isinstance(model, Estimator):
            raise DistgenError(
                f"The model {name} is a {type(model).__name__}. Give an estimator, such as KNN()."
            )
