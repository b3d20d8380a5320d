"""The plain neural network."""

from collections.abc import Sequence

import numpy as np

from distgen.data.tables import TableSource
from distgen.kernels.operator import Array
from distgen.nets.functional.estimator import Floats, RegionNetwork, strengths_in
from distgen.nets.functional.network import Penalty, Side


class NN(RegionNetwork):
    """A multilayer perceptron with weight decay: `FNN` without the functions.

    It shares the FNN's regions, imputation, kinds of trait and training, and tries as many candidates.

    Args:
        layers: The units of each hidden layer. With none, it is ridge regression.
        weight_decay: The strength of the penalty on the weights' squares, or several to choose from. By
            default eight.
    """

    kind = "nn"
    title = "Neural network"
    penalty_name = "weight_decay"

    def __init__(
        self,
        region: str | Sequence[str] | None = None,
        *,
        gene: str | Sequence[str] | None = None,
        genes: TableSource | None = None,
        flank: int | str | None = None,
        layers: int | str | Sequence[int] = (100, 50),
        output_knots: int = 10,
        weight_decay: float | str | Sequence[float] | None = None,
        activation: str = "silu",
        impute: str = "neighbours",
        lr: float | None = None,
        epochs: int = 300,
        batch_size: int | None = None,
        patience: int = 10,
        optimizer: str = "adam",
        class_weights: bool = False,
        seed: int = 0,
    ) -> None:
        self.region, self.gene, self.genes, self.flank = region, gene, genes, flank
        self.layers, self.output_knots, self.weight_decay = layers, output_knots, weight_decay
        self.activation, self.impute, self.lr, self.epochs = activation, impute, lr, epochs
        self.batch_size, self.patience, self.optimizer = batch_size, patience, optimizer
        self.class_weights, self.seed = class_weights, seed

    def _check_options(self) -> None:
        super()._check_options()
        strengths_in("--weight-decay", self.weight_decay)

    def _planned(self, sizes: list[int]) -> tuple[int, int]:
        return sum(sizes), len(self._penalties_for(1))

    def _coded(self, centred: Floats) -> Floats:
        return centred.T

    def _input_side(self) -> Side:
        return Side(np.zeros(len(self._variants)), float(np.sum(self._means * (1 - self._means / 2))))

    def _hidden_side(self, width: int) -> Side:
        return Side.of_units(width)

    def _penalties_for(self, n_samples: int) -> list[Penalty]:
        # Hidden layers share one function out among their weights, so each bears less.
        grid = np.geomspace(0.3, 100, 8) / n_samples if self._widths else np.geomspace(1, 1e5, 8) / n_samples
        strengths = strengths_in("--weight-decay", self.weight_decay) or [
            float(f"{value:.0e}") for value in grid
        ]
        return [Penalty(1e-4 * strength, strength, strength) for strength in strengths]

    def _by_variant(self, slopes: Array) -> Array:
        return slopes
