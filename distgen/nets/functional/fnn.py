"""The functional neural network."""

from collections.abc import Sequence
from numbers import Real
from typing import ClassVar

import numpy as np
import pandas as pd

from distgen.data.tables import TableSource
from distgen.errors import DistgenError, require_choice, require_whole
from distgen.kernels.operator import Array
from distgen.nets.functional.bases import BASES, Basis, Modes, modes_of
from distgen.nets.functional.estimator import Floats, RegionNetwork, strengths_in
from distgen.nets.functional.network import Penalty, Side

#: A region needs variants at this many positions to be a function.
FEWEST_POSITIONS = 2
#: Of an input function, unless `knots` is given.
MOST_KNOTS = 100
_CANDIDATES = 8
# About ∫ G² for common variants.
_INPUT_ENERGY = 0.1
_PLOTTED = np.linspace(0, 1, 201)


class FNN(RegionNetwork):
    """A network whose inputs, weights and hidden layers are functions, kept smooth by a roughness penalty.

    The method is that of Hou et al., "AIGen: an artificial intelligence software for complex genetic data
    analysis". It predicts a quantitative trait, classes, a vector, a curve or a matrix.

    Args:
        region: CHR:FROM-TO, or several. Each is an input function. By default, each chromosome of the cohort.
        gene: Instead or as well, names from the gene file `genes`.
        flank: Widen every region by this many bases on both sides, as in "10kb".
        layers: The knots of each hidden layer. With none, it is the penalised functional linear model.
        basis: "bspline", "haar" or "fourier", for the inputs and the hidden layers.
        order: Of B-splines. 4 is cubic.
        knots: For each input function. By default twice its variants, and at most 100.
        output_knots: For a curve, or for each side of a matrix.
        spacing: Place variants by their "position", or evenly by their "rank".
        penalty: The strength of the roughness penalty, λ, or several to choose from. By default eight.
        ridge: The strength of the penalty on the weights' squares. By default it falls with the sample size.
        activation: "silu", "relu", "tanh" or "sigmoid".
        impute: Give a missing call what its "neighbours" predict, or the "mean".
        lr: The learning rate. By default 0.005, and it halves whenever validation stalls.
        batch_size: By default it grows with the sample size, from 32 to 512.
        class_weights: Make every class weigh the same in the loss.
    """

    kind = "fnn"
    title = "Functional neural network"
    penalty_name = "lambda"
    written_tables: ClassVar[tuple[str, ...]] = ("importance", "effects")

    def __init__(
        self,
        region: str | Sequence[str] | None = None,
        *,
        gene: str | Sequence[str] | None = None,
        genes: TableSource | None = None,
        flank: int | str | None = None,
        layers: int | str | Sequence[int] = (100, 50),
        basis: str = "bspline",
        order: int = 4,
        knots: int | None = None,
        output_knots: int = 10,
        spacing: str = "position",
        penalty: float | str | Sequence[float] | None = None,
        ridge: float | None = None,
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
        self.layers, self.basis, self.order, self.knots = layers, basis, order, knots
        self.output_knots, self.spacing, self.penalty, self.ridge = output_knots, spacing, penalty, ridge
        self.activation, self.impute, self.lr, self.epochs = activation, impute, lr, epochs
        self.batch_size, self.patience, self.optimizer = batch_size, patience, optimizer
        self.class_weights, self.seed = class_weights, seed

    def _check_options(self) -> None:
        super()._check_options()
        require_choice("--basis", self.basis, BASES)
        require_choice("--order", self.order, (3, 4, 5, 6))
        require_choice("--spacing", self.spacing, ("position", "rank"))
        knots = 2 if self.knots is None else self.knots
        require_whole("knots", knots, 2)
        if max([knots, *self._widths]) > 512:
            raise DistgenError(
                "More than 512 knots lose the roughness to rounding. Lower --knots or --layers."
            )
        strengths_in("--penalty", self.penalty)
        if self.ridge is not None and not (isinstance(self.ridge, Real) and 1e-30 <= self.ridge <= 1e6):
            raise DistgenError(f"--ridge must be a number above 0, such as 0.0001, not {self.ridge!r}.")

    def _modes(self, knots: int) -> Modes:
        return modes_of(Basis(self.basis, int(knots), self.order))

    def _set_up(self) -> None:
        positions = self._variants["position"].to_numpy()
        self._functions = []
        for region in self.regions_:
            places = positions[region.rows] if self.spacing == "position" else np.arange(len(region.rows))
            if (distinct := len(np.unique(places))) < FEWEST_POSITIONS:
                raise DistgenError(
                    f"{region.name} has {len(places):,} variants, all at one position, and a function needs two "
                    "positions. Pass --spacing rank, or use nn."
                    if len(places) > 1
                    else f"{region.name} has one usable variant, and a function needs two. Widen it with --flank, "
                    "or use nn."
                )
            modes, t = (
                self._modes(self.knots or min(MOST_KNOTS, 2 * distinct)),
                (places - places[0]) / np.ptp(places),
            )
            self._functions.append((modes, t, modes.basis.integrals(t) @ modes.rotation))

    def _planned(self, sizes: list[int]) -> tuple[int, int]:
        n_inputs = sum(self.knots or min(MOST_KNOTS, 2 * size) for size in sizes)
        return n_inputs, len(strengths_in("--penalty", self.penalty)) or _CANDIDATES

    def _coded(self, centred: Floats) -> Floats:
        pairs = zip(self.regions_, self._functions, strict=True)
        return np.hstack(
            [centred[region.rows].T @ np.float32(integrals) for region, (*_, integrals) in pairs]
        )

    def _input_side(self) -> Side:
        roughness = np.concatenate([modes.roughness for modes, *_ in self._functions])
        return Side(roughness, _INPUT_ENERGY * len(self.regions_))

    def _hidden_side(self, width: int) -> Side:
        return Side.of_function(self._modes(width))

    def _penalties_for(self, n_samples: int) -> list[Penalty]:
        ridge = float(self.ridge or 0.5 / n_samples)
        if not (strengths := strengths_in("--penalty", self.penalty)):
            # From a penalty that holds back hardly any mode, to one that leaves only the smoothest.
            roughness = np.concatenate([modes.roughness for modes, *_ in self._functions])
            grid = np.geomspace(10 / roughness.max(), 10 / roughness[roughness > 0].min(), _CANDIDATES)
            strengths = list(dict.fromkeys(float(f"{ridge * value:.0e}") for value in grid))
        return [Penalty(strength, ridge, strength) for strength in strengths]

    def _blocks(self, slopes: Array) -> list[Array]:
        return np.split(slopes, np.cumsum([modes.basis.size for modes, *_ in self._functions])[:-1], axis=-1)

    def _by_variant(self, slopes: Array) -> Array:
        found = np.zeros((*slopes.shape[:-1], len(self._variants)), slopes.dtype)
        for region, (*_, integrals), block in zip(
            self.regions_, self._functions, self._blocks(slopes), strict=True
        ):
            found[..., region.rows] += block @ integrals.T
        return found

    def _more_tables(self, names: list[str], units: Array, slopes: Array) -> dict[str, pd.DataFrame]:
        positions, parts = self._variants["position"].to_numpy(), []
        for region, (modes, t, _), block in zip(
            self.regions_, self._functions, self._blocks(slopes), strict=True
        ):
            place = {"region": region.name, "chromosome": region.chromosome}
            along = np.interp(_PLOTTED, t, positions[region.rows]).round().astype(np.int64)
            for name, curves in zip(names, block @ modes.at(_PLOTTED).T * units[..., None], strict=True):
                moments = {"effect": curves.mean(axis=0), "sd": curves.std(axis=0)}
                parts.append(pd.DataFrame({**place, "position": along, "on": name, **moments}))
        return {"effects": pd.concat(parts, ignore_index=True)}
