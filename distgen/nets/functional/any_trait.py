"""A network estimator that also takes a vector, a curve or a matrix for its trait."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from distgen.data.cohort import Cohort
from distgen.errors import DistgenError, require_whole
from distgen.kernels.operator import Array
from distgen.model.estimator import refuse_separate_trait
from distgen.model.layout import Layout
from distgen.nets.estimator import NetworkEstimator
from distgen.nets.functional.network import Side
from distgen.nets.functional.outputs import OUTCOMES, VectorOutcome, mean_curve
from distgen.nets.outcomes import Outcome


class AnyTraitNetwork(NetworkEstimator):
    """A subclass gives `Inputs.fit` the layout from `_fit_layout`, and ends its network in `_output_side`."""

    output_knots: int

    def predict(self, cohort: Cohort, *, match: str = "position", at: Any = None) -> pd.Series | pd.DataFrame:
        """The predicted trait, or the probability of being a case. It is NaN for people who lack a covariate.

        Classes, vectors and matrices give a DataFrame with a column for each class, trait or (row, column).
        Curves give a column for each time in `at`, and without it a Series by FID, IID and time, at each
        person's own times.

        Args:
            cohort: Any people. Their variants may be in another order, on the other strand, or partly absent.
            match: Whether to find the model's variants by "position" or by "id", with their alleles.
            at: The times at which to predict a curve. For people without any, eleven across the training span.
        """
        self._require_fitted()
        people, layout = self.inputs_.at_times(cohort, at), self.inputs_.layout
        if layout is None:
            return super().predict(people, match=match)
        values, times = self.apply(people, match=match).values, layout.times_of(people)
        if layout.shape:
            cells = pd.MultiIndex.from_product(list(map(range, layout.shape)), names=["row", "column"])
            return pd.DataFrame(values, people.samples, cells)
        if times is None:
            return pd.DataFrame(values, people.samples, layout.names)
        if at is not None or not (people.trait and people.trait.kind == "curve"):
            return pd.DataFrame(values, people.samples, pd.Index(times[0], name="time"))
        person, slot = np.nonzero(~np.isnan(times))
        index = people.samples[person].to_frame(index=False).assign(time=times[person, slot])
        return pd.Series(values[person, slot], pd.MultiIndex.from_frame(index), name="predicted")

    def score(self, cohort: Cohort, y: None = None) -> float:
        """The AUC for classes, and otherwise R². That of a vector, curve or matrix is about the training mean."""
        self._require_fitted()
        if (layout := self.inputs_.layout) is None:
            return super().score(cohort, y)
        refuse_separate_trait(y)
        r2 = layout.evaluate(
            self.inputs_.observed(cohort), self.apply(cohort).values, layout.times_of(cohort)
        )["r2"]
        return np.nan if r2 is None else r2

    def losses(self, cohort: Cohort, predicted: Array) -> Array:
        """Each person's cross-entropy or sum of squared errors, for values as `apply` gives them."""
        observed, layout = self.inputs_.observed(cohort), self.inputs_.layout
        if layout:
            return np.nansum(np.square((observed - predicted) / layout.sd), axis=1)
        if not self.inputs_.levels:
            return (observed - predicted) ** 2
        chances = predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])
        return -np.log(chances[np.arange(len(chances)), observed.astype(int)].clip(1e-12))

    def _check_options(self) -> None:
        super()._check_options()
        require_whole("output_knots", self.output_knots, 2)
        if self.output_knots > 100:
            raise DistgenError(f"--output-knots can be at most 100, not {self.output_knots}.")

    def _fit_layout(self, training: Cohort) -> Layout | None:
        trait = training.require_trait()
        return Layout.fit(trait, mean_curve) if trait.measures else None

    def _measured_outcome(self) -> VectorOutcome | None:
        layout = self.inputs_.layout
        return OUTCOMES[layout.kind](layout, int(self.output_knots)) if layout else None

    def _fit_outcome(self, training: Cohort) -> Outcome:
        return self._measured_outcome() or super()._fit_outcome(training)

    def _restore_outcome(self, saved: dict[str, Any]) -> Outcome:
        return self._measured_outcome() or super()._restore_outcome(saved)

    def _output_side(self) -> Side:
        outcome = self.outcome_
        return outcome.side if isinstance(outcome, VectorOutcome) else Side.of_units(outcome.n_outputs)

    def _targets(self, people: Cohort) -> np.ndarray:
        if isinstance(outcome := self.outcome_, VectorOutcome):
            return outcome.targets(self.inputs_.observed(people), outcome.layout.times_of(people))
        return super()._targets(people)

    def _predictions(self, people: Cohort, outputs: Tensor) -> Array:
        if isinstance(outcome := self.outcome_, VectorOutcome):
            return outcome.predictions(outputs, outcome.layout.times_of(people))
        return super()._predictions(people, outputs)
