"""What GenNet and the LASSO share: coded genotypes or features as inputs, and an L1 penalty."""

from abc import abstractmethod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.cohort import Cohort
from distgen.data.genotypes import Genotypes
from distgen.data.matching import Match
from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.model.inputs import Inputs
from distgen.model.saved import SavedModel
from distgen.nets.batches import ArrayBatches, Batches, Examples, hash_arrays
from distgen.nets.coding import Coding
from distgen.nets.estimator import NetworkEstimator
from distgen.nets.importance import layer_table, sum_by
from distgen.nets.layer import SparseLayer
from distgen.nets.planning import SPARSE_MULTIPLY_ADDS, Sketch, worker_threads
from distgen.nets.scratch import release_memory
from distgen.nets.search import Candidate
from distgen.nets.shards import Shards
from distgen.ops.lanes import padded
from distgen.ops.packed import NO_ALT, ONE_ALT, TWO_ALT
from distgen.runtime import current_runtime
from distgen.runtime.limits import used_memory
from distgen.runtime.outputs import Location

# A network of many weights tries fewer settings, to hold about this many in all, but never fewer than these.
_MOST_WEIGHTS, _FEWEST_SETTINGS = 60e6, 4
# Adadelta's rate multiplies a step that is about this much smaller than Adam's.
_ADADELTA = 300
# On the card, recorded steps and validation each have working memory of their own.
_CARD_COPIES = 4


class SparseEstimator(NetworkEstimator):
    """A network whose first layer is a `SparseLayer`."""

    written_tables = ("importance",)

    l1: float | None
    batch_size: int
    one_hot: bool
    prevalence: float | None
    twin_concordance: float | None
    #: The bytes that training is about to take, and that batches must leave free.
    _reserved = 0

    @property
    def importance_(self) -> pd.DataFrame:
        """A row for each input and node: `layer`, `name`, `importance` (its share of its layer) and more."""
        return self.tables()["importance"]

    @property
    def _first_layer(self) -> SparseLayer:
        return next(module for module in self.network_.modules() if isinstance(module, SparseLayer))

    def _code_inputs(self, training: Cohort, used: NDArray[np.int64] | None) -> Inputs:
        """`_prepare` for these rows of the usable variants or the features."""
        if training.grm is not None:
            raise DistgenError(
                f"{self.kind} reads genotypes or --features, and a --grm has neither. Give those."
            )
        inputs, self._shares = Inputs.fit(training, used), None
        if inputs.kind != "binary" and (self.prevalence or self.twin_concordance):
            raise DistgenError(
                f"--prevalence and --twin-concordance are for a binary trait, and {inputs.trait} is "
                f"{inputs.kind}. Drop them."
            )
        if self.one_hot:
            if training.genotypes is None:
                raise DistgenError("--one-hot is for genotypes, and --features are real values. Drop it.")
            counts = training.genotypes.select(variants=used).counts[:, [NO_ALT, ONE_ALT, TWO_ALT]]
            self._shares = (counts / counts.sum(axis=1, keepdims=True).clip(1)).astype(np.float32)
        return inputs

    def _coding(self) -> Coding | None:
        if self.inputs_.variants is None:
            return None
        frequencies = self.inputs_.variants["frequency"].to_numpy()
        return (
            Coding.standardized(frequencies)
            if self._shares is None
            else Coding.one_hot(frequencies, self._shares)
        )

    def _batches(self, people: Cohort, match: str, device: str) -> tuple[Batches, dict[str, int]]:
        if self.inputs_.features is not None:
            values, counts = self.inputs_.standardized_features(people)
            return ArrayBatches(values).to(device, _CARD_COPIES * self._reserved), counts
        genotypes, matched = self.inputs_.find(people, match)
        return self._shards(genotypes, matched, device), matched.counts

    def _both_batches(self, training: Cohort, validation: Cohort, device: str) -> list[Batches]:
        """Of the same genotypes, one reading serves both."""
        one, other = training.listed_genotypes, validation.listed_genotypes
        if (
            one is None
            or other is None
            or one.source is not other.source
            or not np.array_equal(one.source_rows, other.source_rows)
        ):
            return super()._both_batches(training, validation, device)
        samples = np.union1d(one.source_samples, other.source_samples)
        both = Genotypes(one.source).select(samples=samples, variants=one.source_rows)
        shards = self._shards(both, self.inputs_.find(training, "position")[1], device)
        return [shards.subset(samples.searchsorted(part.source_samples)) for part in (one, other)]

    def _shards(self, genotypes: Genotypes, matched: Match, device: str) -> Shards:
        release_memory(self.inputs_.size)
        shards = self._first_layer.batches(
            genotypes,
            rows=matched.index,
            swapped=matched.swapped,
            room=(current_runtime().memory - used_memory() - self._reserved) / 2,
            device=device,
            reserved=_CARD_COPIES * self._reserved,
        )
        release_memory(self.inputs_.size)
        return shards

    @abstractmethod
    def _settings(self, gentle: float, n_samples: int) -> list[tuple[float, float]]:
        """Learning rates and penalties, the most useful first.

        Args:
            gentle: A rate at which the noise that an epoch adds to all the weights together stays small.

        Returns:
            Each penalty is in units of 1/√n, the standard error of an effect on a trait of variance 1.
        """

    def _candidates(self, n_samples: int) -> list[Candidate]:
        gentle = min(1.2 / np.sqrt(n_samples * np.square(self._input_spreads()).sum()), 0.01)
        pace = np.sqrt(min(self.batch_size, 1024) / 64) * (_ADADELTA if self.optimizer == "adadelta" else 1)
        # The gradient of cross-entropy is a quarter of that of squared error.
        unit = (0.25 if self.outcome_.class_weights else 1) / np.sqrt(n_samples)
        settings = [
            Candidate(
                float(self.lr or f"{lr * pace:.2g}"),
                float(f"{l1 * unit:.2g}" if self.l1 is None else self.l1),
            )
            for lr, l1 in self._settings(gentle, n_samples)
        ]
        n_weights = sum(parameter.numel() // len(parameter) for parameter in self.network_.parameters())
        candidates = list(dict.fromkeys(settings))[: max(_FEWEST_SETTINGS, int(_MOST_WEIGHTS / n_weights))]
        layers = [module for module in self.network_.modules() if isinstance(module, SparseLayer)]
        n_values = sum(layer.n_nodes * layer.channels for layer in layers) * padded(
            min(self.batch_size, n_samples)
        )
        # Weights, gradients and two averages; and each node's sum and output, with their gradients.
        self._reserved = 16 * len(candidates) * (n_weights + n_values) + 4 * n_weights
        current_runtime().require_memory(
            self._reserved,
            f"Training {len(candidates)} settings of {n_weights:,} weights",
            "Raise --memory, or give both --lr and --l1 so that only one setting is tried.",
        )
        return sorted(candidates, key=lambda candidate: (candidate.lr, candidate.penalty))

    def _sketch_of(self, training: Cohort, n_inputs: int, n_weights: int, n_nodes: int) -> Sketch:
        """`_sketch` for these sizes. Every variant counts as a common one."""
        if training.grm is not None:
            self._code_inputs(training, None)
        tried = {
            (self.lr or lr, l1 if self.l1 is None else self.l1)
            for lr, l1 in self._settings(1e-4, len(training))
        }
        return Sketch(
            inputs=n_inputs,
            sample_bytes=4 * n_inputs if training.features else n_inputs / 4,
            spills=training.features is None,
            candidates=min(len(tried), max(_FEWEST_SETTINGS, int(_MOST_WEIGHTS / n_weights))),
            weights=n_weights,
            nodes=n_nodes,
            rate=SPARSE_MULTIPLY_ADDS * worker_threads(),
        )

    def _input_spreads(self) -> Array:
        """The SD of each of the first layer's inputs."""
        if (coding := self._coding()) is None:
            return np.ones(self._first_layer.n_inputs)
        assert self.inputs_.variants is not None
        return coding.spreads(self.inputs_.variants["frequency"].to_numpy())

    def _input_table(self, sums: Array, effects: Array) -> pd.DataFrame:
        """The inputs' rows of importance.tsv, from the sums and signed sums of the first layer's inputs."""
        variants, more = self.inputs_.variants, {}
        release_memory(self.inputs_.size)
        if variants is not None:
            more["alt"] = variants["alt"]
        if self._shares is not None and (coding := self._coding()):
            sums = sum_by(coding.variant, sums)
        elif self.outcome_.n_outputs == 1:
            signs = 1 if variants is None else Coding.signs(variants["frequency"].to_numpy())
            more["effect"] = effects * signs * self.outcome_.sd + 0.0  # which turns −0 into 0
        return layer_table("feature" if variants is None else "variant", self.inputs_.named, sums, **more)

    def _fingerprint(self) -> str:
        coding = self._first_layer.coding
        return hash_arrays([coding.centre, coding.scale] if coding else [])

    def _describe(self, training: Examples) -> dict[str, Any]:
        self._reserved = 0
        counts = {"variants": self.inputs_.size}
        return {"variants": None, "features": self.inputs_.size} if self.inputs_.variants is None else counts

    def _save(self, saved: SavedModel) -> None:
        if self._shares is not None:
            saved.arrays["genotype_shares"] = self._shares
        super()._save(saved)

    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        self._shares = saved.arrays.get("genotype_shares")
        super()._restore(saved, training)

    def _check_options(self) -> None:
        super()._check_options()
        if self.l1 is not None and not (isinstance(self.l1, Real) and 0 <= self.l1 < np.inf):
            raise DistgenError(f"--l1 must be a number from 0 up, such as 0.001, not {self.l1!r}.")
        for option, value in (
            ("--prevalence", self.prevalence),
            ("--twin-concordance", self.twin_concordance),
        ):
            if value is not None and not 0 < value < 1:
                raise DistgenError(f"{option} must lie between 0 and 1, not {value}. For 1%, give 0.01.")
        if (self.prevalence is None) != (self.twin_concordance is None):
            raise DistgenError(
                "The ceiling on accuracy needs both --twin-concordance and --prevalence. Give both."
            )
        if self.prevalence and self.twin_concordance and self.twin_concordance < self.prevalence:
            raise DistgenError(
                f"--twin-concordance {self.twin_concordance:g} is below --prevalence {self.prevalence:g}, which "
                "puts the ceiling under chance. Check whether they have changed places."
            )
