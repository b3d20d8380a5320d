"""The LASSO as an estimator."""

import pandas as pd

from distgen.data.cohort import Cohort
from distgen.model.inputs import Inputs
from distgen.nets.importance import path_sums
from distgen.nets.models import LinearNetwork
from distgen.nets.outcomes import Baseline
from distgen.nets.planning import Sketch
from distgen.nets.sparse_estimator import SparseEstimator


class Lasso(SparseEstimator):
    """Linear or logistic regression on all variants or features, with an L1 penalty: GenNet with no hidden layer.

    Its options are those of `GenNet`.

    Attributes:
        importance_: A row for each input, whose `effect` is its coefficient per standard deviation.
    """

    kind = "lasso"
    title = "LASSO"

    network_: LinearNetwork

    def __init__(
        self,
        *,
        lr: float | None = None,
        l1: float | None = None,
        one_hot: bool = False,
        epochs: int = 300,
        batch_size: int = 64,
        patience: int = 10,
        optimizer: str = "adam",
        class_weights: bool = True,
        prevalence: float | None = None,
        twin_concordance: float | None = None,
        seed: int = 0,
    ) -> None:
        self.lr = lr
        self.l1 = l1
        self.one_hot = one_hot
        self.epochs = epochs
        self.batch_size = batch_size
        self.patience = patience
        self.optimizer = optimizer
        self.class_weights = class_weights
        self.prevalence = prevalence
        self.twin_concordance = twin_concordance
        self.seed = seed

    def tables(self) -> dict[str, pd.DataFrame]:
        self._require_fitted()
        nodes, _, effects = path_sums([self.network_.layer], [], self._input_spreads())
        return {"importance": self._input_table(nodes[0], effects)}

    def _sketch(self, training: Cohort) -> Sketch:
        listed = training.listed_genotypes
        n_inputs = listed.n_variants * (3 if self.one_hot else 1) if listed else training.shape[1]
        return self._sketch_of(training, n_inputs, n_inputs + 1, 1)

    def _prepare(self, training: Cohort) -> Inputs:
        return self._code_inputs(training, None)

    def _build(self, baseline: Baseline) -> LinearNetwork:
        return LinearNetwork(self.inputs_.size, self._coding(), baseline)

    def _settings(self, gentle: float, n_samples: int) -> list[tuple[float, float]]:
        bold = 5 * gentle
        return [
            *((bold, 4.5), (gentle, 1), (bold, 2), (gentle, 0.4), (bold, 3)),
            *((gentle, 2), (bold, 7), (bold, 1), (bold, 0.15), (gentle, 3)),
        ]
