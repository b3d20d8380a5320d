"""The base of every model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from distgen.data.cohort import Cohort
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.model.inputs import Inputs
from distgen.model.metrics import evaluate
from distgen.model.pca import PCA
from distgen.model.saved import FILES, SavedModel
from distgen.runtime.outputs import Location, staged_folder
from distgen.runtime.plan import Step

#: How the name of every file in a folder of checkpoints ends.
CHECKPOINT_SUFFIX = ".checkpoint.safetensors"


class _NotFitted(DistgenError, NotFittedError):
    """The kind that dask-ml expects, when it looks through the attributes of a model that it is about to fit."""


@dataclass(frozen=True)
class Prediction:
    """One value for each sample, how many of the model's variants the cohort had, and how they matched.

    For a multi-class trait each sample has a row, with the probability of each class.
    """

    values: Array
    n_variants: int | None = None
    variant_counts: dict[str, int] = field(default_factory=dict)


class Estimator(BaseEstimator, ABC):
    """A model in scikit-learn's manner, whose `X` is a `Cohort` that carries the trait too."""

    #: The name of its command, and of its kind in a saved model.
    kind: ClassVar[str]
    #: What it is called in a report.
    title: ClassVar[str]
    #: The shares of people that `distgen.run` holds out unless told otherwise. A model with a validation
    #: share makes choices on those people, and always gets some.
    default_validation: ClassVar[float] = 0.0
    default_test: ClassVar[float] = 0.0
    #: Those of its `tables` that a run folder holds, as NAME.tsv. The others are for the report.
    written_tables: ClassVar[tuple[str, ...]] = ()

    inputs_: Inputs
    #: What the fit found, as it stands in `summary.json`. It holds nothing about any one person.
    summary_: dict[str, Any]
    #: Predictions for the training people, each made without their own trait, if the fit gives them. Never saved.
    cross_validated_: pd.Series | None = None
    #: Likewise, each from all the other training people, if that was asked for.
    leave_one_out_: pd.Series | None = None
    #: Any of their metrics that the predictions alone would misstate. Never saved.
    metrics_: dict[str, dict[str, float | None]] | None = None
    #: Why the fitted model cannot predict, if it cannot.
    refusal_: str | None = None

    def fit(
        self,
        cohort: Cohort,
        y: None = None,
        *,
        validation: Cohort | None = None,
        checkpoints: Location | None = None,
    ) -> Self:
        """Fit to the people who have the trait and every covariate.

        A model that is fitted in one go, with no choice to make, needs neither `validation` nor `checkpoints`.
        """
        refuse_separate_trait(y)
        self._fit(self._begin(cohort))
        return self

    @contextmanager
    def sharing(self, cohort: Cohort) -> Iterator[None]:
        """Within the block, fits and predictions on any subsets of `cohort` share what they can, such as kernels.

        That holds for clones and other models of this kind too, in this process. Results depend on it
        only by rounding.
        """
        yield

    def check(self, training: Cohort) -> None:
        """Refuse now the options and inputs that a fit to these complete people would refuse."""
        if training.features is not None:
            raise DistgenError(f"{self.kind} reads genotypes, not real-valued features. Use gennet or lasso.")

    def predict(self, cohort: Cohort, *, match: str = "position") -> pd.Series | pd.DataFrame:
        """The predicted trait, or the probability of being a case. It is NaN for people who lack a covariate.

        For a multi-class trait it is a DataFrame, with the probability of each class.

        Args:
            cohort: Any people. Their variants may be in another order, on the other strand, or partly absent.
            match: Whether to find the model's variants by "position" or by "id", with their alleles.
        """
        values = self.apply(cohort, match=match).values
        if self.inputs_.kind == "multiclass":
            return pd.DataFrame(values, index=cohort.samples, columns=list(self.inputs_.levels))
        return pd.Series(values, index=cohort.samples, name="predicted")

    def apply(self, cohort: Cohort, *, match: str = "position") -> Prediction:
        """`predict`, with an account of how the variants matched."""
        self._require_fitted()
        if not isinstance(cohort, Cohort):
            raise DistgenError(
                f"A model predicts for a Cohort, not a {type(cohort).__name__}. Use Cohort(...)."
            )
        if self.refusal_:
            raise DistgenError(self.refusal_)
        cohort, lacking = self.inputs_.with_pcs(cohort, match)
        prediction = self._predict(cohort, match)
        return replace(prediction, variant_counts=prediction.variant_counts | lacking)

    def score(self, cohort: Cohort, y: None = None) -> float:
        """R² for a quantitative trait, and the AUC for one of classes."""
        refuse_separate_trait(y)
        self._require_fitted()
        self.inputs_.observed(cohort)
        known = cohort[cohort.complete]
        metrics = evaluate(self.inputs_.kind, self.inputs_.observed(known), self.apply(known).values)
        value = metrics["auc" if "auc" in metrics else "r2"]
        return np.nan if value is None else value

    @abstractmethod
    def plan(self, training: Cohort, held_out: Cohort) -> list[Step]:
        """What fitting to complete people, and predicting for others, would take. No genotypes are read."""

    def tables(self) -> dict[str, pd.DataFrame]:
        """What the fit found that is too long for `summary_`, by name."""
        return {}

    def options(self) -> dict[str, Any]:
        """The parameters as plain JSON, from which `from_saved` makes the estimator again."""
        return self.get_params(deep=False)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a folder that `distgen.load` reads."""
        self._require_fitted()
        saved = SavedModel(self.kind)
        saved.values = {
            "parameters": self.options(),
            "inputs": self.inputs_.to_dict(),
            "summary": self.summary_,
            "refusal": self.refusal_,
        }
        for name, table in (("variants", self.inputs_.variants), ("features", self.inputs_.features)):
            if table is not None:
                saved.tables[name] = table
        if self.inputs_.pca:
            self.inputs_.pca.add_to(saved)
        self._save(saved)
        with staged_folder(path, owns=FILES, overwrite=overwrite) as folder:
            saved.write(folder)

    @classmethod
    def from_saved(cls, saved: SavedModel, *, training: Location | None = None) -> Self:
        model = cls(**saved.values["parameters"])
        model.inputs_ = Inputs.from_dict(
            saved.values["inputs"],
            *map(saved.tables.get, ("variants", "features")),
            pca=PCA.from_saved(saved),
        )
        model.summary_, model.refusal_ = saved.values["summary"], saved.values["refusal"]
        model._restore(saved, training)
        return model

    def _begin(self, cohort: Cohort) -> Cohort:
        """Check the complete people, learn `inputs_` from them, and return them with their components."""
        cohort.require_trait()
        self.check(training := cohort[cohort.complete])
        self.inputs_ = Inputs.fit(training)
        return self.inputs_.with_pcs(training)[0]

    def _require_fitted(self) -> None:
        if not hasattr(self, "summary_"):
            raise _NotFitted(f"This {type(self).__name__} is not fitted. Call fit() first.")

    @abstractmethod
    def _fit(self, training: Cohort) -> None:
        """Fit to complete people, given `inputs_`, and set `summary_` last."""

    @abstractmethod
    def _predict(self, cohort: Cohort, match: str) -> Prediction: ...

    @abstractmethod
    def _save(self, saved: SavedModel) -> None:
        """Add what the fit learned."""

    @abstractmethod
    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        """Take back what `_save` added. `training` is where the training genotypes are now, if they moved."""


def refuse_separate_trait(y: object) -> None:
    if y is not None:
        raise DistgenError("The trait comes from the Cohort, so y must be None. Use Cohort(..., pheno=...).")
