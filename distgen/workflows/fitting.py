"""What every fitting command does: split, fit, predict, and write a run folder."""

from typing import Any

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.splits import SETS
from distgen.data.tables import TableSource
from distgen.model.design import Design
from distgen.model.estimator import Estimator
from distgen.runtime.outputs import Location
from distgen.workflows.results import run_folder


def run(
    model: Estimator,
    cohort: Cohort,
    out: Location,
    *,
    test: float = 0.0,
    split: TableSource | None = None,
    seed: int = 0,
    overwrite: bool = False,
    command: str | None = None,
) -> dict[str, Any]:
    """Fit `model`, in place, and write its run folder.

    Args:
        model: An estimator, such as `KNN(degree=2)`.
        cohort: The people, with their trait and covariates.
        out: The run folder.
        test: The share of people to hold out, at random and stratified by the trait.
        split: Instead, a table of IDs with a column `set`.
        seed: For the random split. The model has a seed of its own.
        overwrite: Whether to replace an earlier run folder.
        command: How the run was started, for the summary.

    Returns:
        What `summary.json` holds.
    """
    with run_folder(out, extra=("model",), overwrite=overwrite, command=command) as results:
        cohort.require_trait()
        sets = cohort.assign(test=test, split=split, seed=seed)
        parts = {name: cohort[sets == name] for name in SETS if name in sets}
        # A held-out person's unseen covariate level is refused now, and not after the fit.
        Design.fit(parts["train"].covariates).matrix(cohort[sets != ""].covariates)
        model.fit(parts["train"])
        model.save(results.folder / "model")

        predictions = cross_validated = None
        if not model.refusal_:
            predictions = pd.DataFrame({"set": sets, "observed": np.nan, "predicted": np.nan}, cohort.samples)
            for name, part in parts.items():
                predictions.loc[sets == name, "observed"] = model.inputs_.observed(part)
                predictions.loc[sets == name, "predicted"] = model.apply(part).values
            predictions = predictions[sets != ""]
            if model.cross_validated_ is not None:
                training = predictions[predictions["set"] == "train"]
                cross_validated = training.assign(
                    set="cross_validated", predicted=model.cross_validated_.to_numpy()
                )

        unassigned = cohort.samples[cohort.complete & (sets == "")].to_frame(index=False)
        provenance, design = cohort.provenance(), model.inputs_.design
        details = {
            "samples": int(np.count_nonzero(sets != "")),
            "variants": cohort.shape[1] or None,
            "sets": {name: len(part) for name, part in parts.items()},
            **model.summary_,
            "refusal": model.refusal_,
            "covariates": design.names[1:],
            "covariates_dropped": design.dropped,
            **provenance,
            "options": model.get_params(deep=False) | {"test": test},
            "seed": seed,
        }
        return results.write(
            model,
            cohort,
            predictions=predictions,
            excluded=pd.concat([cohort.incomplete, unassigned.assign(reason="in no set of the split")]),
            details=details,
            cross_validated=cross_validated,
        )
