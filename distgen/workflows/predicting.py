"""`distgen predict`: apply a fitted model to new people."""

from typing import Any

import numpy as np

from distgen.data.cohort import Cohort
from distgen.data.genotypes.opening import gennet_folder_at
from distgen.data.measures import is_array
from distgen.data.tables import Table
from distgen.data.values import names_in
from distgen.errors import DistgenError
from distgen.model.estimator import Estimator
from distgen.runtime.outputs import Location
from distgen.workflows.results import prediction_table, run_folder


def cohort_for(model: Estimator, genotypes: Any = None, **options: Any) -> Cohort:
    """A `Cohort` that reads the model's own covariates from the tables given, as they were read in training."""
    design = model.inputs_.design
    tables = options.get("covar"), options.get("pheno"), gennet_folder_at(genotypes)
    if design.columns and all(table is None for table in tables):
        raise DistgenError(
            f"The model needs the covariates {', '.join(design.columns)}. Give them with --covar."
        )
    if not design.columns:
        options["covar"] = None
    if (layout := model.inputs_.layout) and layout.names and options.get("pheno") is not None:
        if layout.kind == "curve":
            options["time"] = options.get("time") or layout.names[0]
        else:
            options["trait"] = options.get("trait") or layout.names
    codes = [f"{name}={code}" for name, declared in design.missing_codes.items() for code in declared]
    options["na"] = [*names_in(options.get("na")), *codes]
    name, pheno, chosen = model.inputs_.trait, options.get("pheno"), options.get("trait") is not None
    header = [] if pheno is None or chosen or is_array(pheno) else Table(pheno, "--pheno").head[:1]
    if any(name in row for row in header):
        options["trait"] = name
    cohort = Cohort(genotypes, covar_name=design.columns, categorical=design.categorical, **options)
    if pheno is None and not chosen and cohort.trait and cohort.trait.name != name:
        cohort.trait = None  # Whatever the new .fam holds, nobody said that it is the model's trait.
    return cohort


def run_prediction(
    model: Estimator,
    cohort: Cohort,
    out: Location,
    *,
    match: str = "position",
    at: Any = None,
    overwrite: bool = False,
    command: str | None = None,
) -> dict[str, Any]:
    """Predict for everybody who has the covariates, and write a run folder without a model.

    If the cohort has a trait of the model's kind, the predictions are scored against it.

    Args:
        model: A fitted estimator, as from `load`.
        cohort: The new people.
        out: The folder to write.
        match: Whether to find the model's variants by "position" or by "id", with their alleles.
        at: For a model of curves, the times to predict. By default each person's own, or eleven across the span.
        overwrite: Whether to replace an earlier folder of predictions.
        command: How the run was started, for the summary.

    Returns:
        What `summary.json` holds.
    """
    with run_folder(out, extra=(), overwrite=overwrite, command=command) as results:
        known = model.inputs_.design.is_complete(cohort.covariates)
        if not known.any():
            raise DistgenError("Nobody in the new cohort has all of the model's covariates. Check --covar.")
        people = model.inputs_.at_times(cohort[known], at)
        prediction = model.apply(people, match=match)
        comparable = people.trait is not None and people.trait.kind == model.inputs_.kind
        comparable = comparable and not (model.inputs_.layout and not people.complete.any())
        observed = model.inputs_.observed(people) if comparable else np.nan
        predictions = prediction_table(model, people, "new", observed, prediction.values)
        details = {
            "samples": len(people),
            "variants": None,
            "variants" if model.inputs_.features is None else "features": prediction.n_variants,
            "variant_matching": prediction.variant_counts,
            "scored_against": people.trait.name if people.trait and comparable else None,
            **cohort.provenance(listed=True),
            "options": {"match": match},
        }
        excluded = cohort.samples[~known].to_frame(index=False).assign(reason="a covariate is missing")
        return results.write(model, cohort, predictions=predictions, excluded=excluded, details=details)
