"""The model without genotypes, against which the others are judged."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from distgen.data.cohort import Cohort
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.model.estimator import Estimator, Prediction
from distgen.model.saved import SavedModel
from distgen.model.whitening import Whitening
from distgen.runtime.outputs import Location
from distgen.runtime.plan import Step

# The prior variance of a log odds ratio per SD. It matters only where a covariate separates the classes.
_PRIOR_VARIANCE = 1e3
_PERSONAL_LEVERAGE = 0.5


class CovariatesOnly(Estimator):
    """Ordinary, logistic or multinomial regression on the covariates. With none, the mean or the classes' shares."""

    kind = "covariates"
    title = "Covariates only"

    def check(self, training: Cohort) -> None:
        trait = training.require_trait()
        if absent := [level for code, level in enumerate(trait.levels) if code not in trait.values]:
            raise DistgenError(
                f"No training person is of the class {absent[0]!r} of {trait.name!r}. Change the split, or make "
                "that class missing with --na."
            )

    def plan(self, training: Cohort, held_out: Cohort) -> list[Step]:
        self.check(training)
        return [Step("covariates", "one regression", memory=8 * training.covariates.size)]

    def _fit(self, training: Cohort) -> None:
        inputs = self.inputs_ = replace(self.inputs_, variants=None, features=None, home=None)
        observed, terms = inputs.observed(training), inputs.design.matrix(training.covariates)[:, 1:]
        whitening = Whitening.fit(terms)
        white = whitening.apply(terms)
        if inputs.levels:
            intercept, slopes = _log_odds(white, observed.astype(int))
        else:
            intercept, slopes = observed.mean(keepdims=True), white.T @ observed[:, None] / len(white)
        slopes = whitening.rotation @ slopes
        self._beta = np.vstack([intercept - whitening.mean @ slopes, slopes])
        personal = np.square(white).sum(axis=1).max() > _PERSONAL_LEVERAGE * len(white) - 1
        self.summary_: dict[str, Any] = {
            "variants": None,
            "individual_level": bool(personal),
        }

    def _predict(self, cohort: Cohort, match: str) -> Prediction:
        scores = self.inputs_.design.matrix(cohort.covariates) @ self._beta
        if not self.inputs_.levels:
            return Prediction(scores[:, 0])
        chances = softmax(scores, axis=1)
        return Prediction(chances[:, 1] if self.inputs_.kind == "binary" else chances)

    def _save(self, saved: SavedModel) -> None:
        saved.arrays["beta"] = self._beta

    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        self._beta = saved.arrays["beta"]


def _log_odds(terms: Array, classes: np.ndarray) -> tuple[Array, Array]:
    """Each class's intercept, and terms × classes."""
    counts = np.bincount(classes)
    if not terms.shape[1]:
        return np.log(counts / counts.sum()), np.empty((0, len(counts)))
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(C=_PRIOR_VARIANCE, tol=1e-8, max_iter=2000).fit(terms, classes)
    both = np.vstack([fitted.intercept_, fitted.coef_.T])
    if len(counts) == 2:
        both = np.hstack([np.zeros_like(both), both])
    return both[0], both[1:]
