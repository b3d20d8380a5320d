"""What every network shares as an estimator."""

from abc import abstractmethod
from copy import copy
from dataclasses import asdict
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch

from distgen.data.cohort import Cohort
from distgen.errors import DistgenError, require_choice, require_whole
from distgen.kernels.operator import Array
from distgen.model.estimator import Estimator, Prediction, refuse_separate_trait
from distgen.model.inputs import Inputs
from distgen.model.saved import SavedModel
from distgen.model.whitening import Whitening
from distgen.nets.batches import Batches, Examples, hash_arrays
from distgen.nets.devices import asked_device, starting
from distgen.nets.network import Network, load_models
from distgen.nets.on_workers import learn_on_workers, team_size
from distgen.nets.optimizer import OPTIMIZERS
from distgen.nets.outcomes import Baseline, Outcome
from distgen.nets.planning import Sketch, plan_training
from distgen.nets.search import Candidate
from distgen.nets.team import current_team
from distgen.nets.trainer import Schedule, Training, outputs_of, train
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location
from distgen.runtime.plan import Step, pass_over_genotypes

_WEIGHTS = "network."


class NetworkEstimator(Estimator):
    """Splits off validation people, scales the trait and covariates, trains, predicts and saves.

    A subclass takes the parameters below in its constructor, and says what it reads (`_prepare`, `_batches`),
    what it is (`_build`), and what to try (`_candidates`). What `_prepare` learns, it adds in `_save` and takes
    back in `_restore` before it calls this class's.

    Attributes:
        network_: The trained `torch.nn.Module`, with the chosen model on its model axis.
    """

    default_validation = 0.2
    default_test = 0.2
    #: What the summary calls the strength of the penalty.
    penalty_name: ClassVar[str] = "l1"

    lr: float | None
    epochs: int
    batch_size: int | None
    patience: int
    optimizer: str
    class_weights: bool
    seed: int

    network_: Network

    def fit(
        self,
        cohort: Cohort,
        y: None = None,
        *,
        validation: Cohort | None = None,
        checkpoints: Location | None = None,
    ) -> Self:
        """Fit to the people who have the trait and every covariate.

        Args:
            cohort: The training people.
            validation: Other people of the same `Cohort`, on whom the learning rate, the penalty and the
                epoch are chosen. By default a fifth of `cohort` is set aside for that.
            checkpoints: A folder that keeps the state after each epoch, and from which the same fit resumes.
        """
        refuse_separate_trait(y)
        self._check_options()
        cohort.require_trait()
        self.__dict__.pop("summary_", None)
        if validation is None:
            sets = cohort.assign(validation=self.default_validation, seed=self.seed)
            cohort, validation = cohort[sets == "train"], cohort[sets == "validation"]
        validation.require_trait()
        if shared := int(validation.samples.isin(cohort.samples).sum()):
            raise DistgenError(f"{shared:,} validation people are training people too. Use Cohort.split().")
        self._fit(cohort[cohort.complete], validation[validation.complete], checkpoints)
        return self

    def check(self, training: Cohort) -> None:
        self._check_options()
        copy(self)._prepare(training)

    def plan(self, training: Cohort, held_out: Cohort) -> list[Step]:
        self._check_options()
        sketch, listed = self._sketch(training), training.listed_genotypes
        options = {"batch_size": self._batch_size(len(training)), "epochs": self.epochs}
        steps = plan_training(sketch, len(training), len(held_out), **options, workers=self._n_workers())
        if listed is not None:
            steps.insert(0, pass_over_genotypes("statistics", len(training), listed.n_variants, 2))
        return steps

    def _fit(
        self, training: Cohort, validation: Cohort | None = None, checkpoints: Location | None = None
    ) -> None:
        assert validation is not None
        with starting("cpu" if self._n_workers() else self._device()):
            inputs = self.inputs_ = self._prepare(training)
        training, validation = (inputs.with_pcs(people)[0] for people in (training, validation))
        self.outcome_ = self._fit_outcome(training)
        self._whitening = Whitening.fit(inputs.design.matrix(training.covariates)[:, 1:])
        targets = self._targets(training)
        start = self.outcome_.baseline(self._covariates(training), targets)
        if workers := self._n_workers():
            learn_on_workers(self, start, training, validation, checkpoints)
        else:
            self._learn(start, training, validation, checkpoints)
        if cluster := current_runtime().cluster:
            self.summary_["training"] |= {"cluster": cluster.name, "workers": workers}

    def _n_workers(self) -> int:
        """How many workers of a cluster train it. With none, this process does."""
        return team_size()

    def _fit_name(self, training: Cohort) -> str:
        """Tells this fit's scratch folder from that of another. The checkpoint in it has a fuller hash."""
        options = repr((self.kind, self.options(), self._n_workers(), self.inputs_.size)).encode()
        return hash_arrays([np.frombuffer(options, np.uint8), self._targets(training)])

    def _learn(
        self, start: Array, training: Cohort, validation: Cohort, checkpoints: Location | None
    ) -> None:
        """Train from the covariates' fit, on these people and on those of the rest of the `Team`."""
        self.network_ = self._build_seeded(start)
        candidates, device = self._candidates(current_team().n_training(len(training))), self._device()
        learning, judging = (
            Examples(inputs, self._covariates(people), self._targets(people)[None])
            for people, inputs in zip(
                (training, validation), self._both_batches(training, validation, device), strict=True
            )
        )
        trained = self._train(candidates, learning, judging, checkpoints)
        summary = trained.summary(self.penalty_name) | {"device": device}
        self.summary_ = {"training": summary, **self._describe(learning)}

    def _device(self) -> str:
        return asked_device()

    def _train(
        self,
        candidates: list[Candidate],
        training: Examples,
        validation: Examples,
        checkpoints: Location | None,
    ) -> Training:
        return train(
            self.network_,
            candidates,
            training,
            validation,
            self.outcome_.loss,
            Schedule(
                epochs=self.epochs,
                batch_size=self._batch_size(current_team().n_training(len(training.inputs))),
                patience=self.patience,
                optimizer=self.optimizer,
                seed=self.seed,
            ),
            checkpoints=checkpoints,
            key=repr((self.kind, self.options(), self._fingerprint())),
        )

    def _batch_size(self, n_samples: int) -> int:
        # Unless given, about 24 steps an epoch, since patience is counted in epochs.
        return int(np.clip(n_samples // 24, 32, 512)) if self.batch_size is None else self.batch_size

    def _fit_outcome(self, training: Cohort) -> Outcome:
        return Outcome.fit(self.inputs_, self.inputs_.observed(training), balance=self.class_weights)

    def _restore_outcome(self, saved: dict[str, Any]) -> Outcome:
        return Outcome(saved["mean"], saved["sd"], tuple(saved["class_weights"]))

    def _predictions(self, people: Cohort, outputs: torch.Tensor) -> Array:
        return self.outcome_.predictions(outputs)

    def _targets(self, people: Cohort) -> np.ndarray:
        return self.outcome_.targets(self.inputs_.observed(people))

    def _both_batches(self, training: Cohort, validation: Cohort, device: str) -> list[Batches]:
        return [self._batches(people, "position", device)[0] for people in (training, validation)]

    def _covariates(self, people: Cohort) -> np.ndarray:
        return self._whitening.apply(self.inputs_.design.matrix(people.covariates)[:, 1:]).astype(np.float32)

    def _build_seeded(self, start: Array) -> Network:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            return self._build(Baseline(start))

    def _predict(self, cohort: Cohort, match: str) -> Prediction:
        covariates = self._covariates(cohort)
        batches, counts = self._batches(cohort, match, self._device())
        values = self._predictions(cohort, outputs_of(self.network_, batches, covariates))
        values[np.isnan(covariates).any(axis=1)] = np.nan
        return Prediction(values, counts.get("matched"), counts)

    def _save(self, saved: SavedModel) -> None:
        saved.values["outcome"] = asdict(self.outcome_)
        saved.arrays |= {f"covariate_{name}": value for name, value in asdict(self._whitening).items()}
        saved.arrays |= {_WEIGHTS + name: value.numpy() for name, value in self.network_.state_dict().items()}

    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        self.outcome_ = self._restore_outcome(saved.values["outcome"])
        self._whitening = Whitening(saved.arrays["covariate_mean"], saved.arrays["covariate_rotation"])
        self.network_ = self._build_seeded(
            np.zeros((len(self.inputs_.design.names), self.outcome_.n_outputs))
        )
        weights = {
            name.removeprefix(_WEIGHTS): torch.tensor(value)
            for name, value in saved.arrays.items()
            if name.startswith(_WEIGHTS)
        }
        load_models(self.network_.eval(), weights)

    def _check_options(self) -> None:
        self._n_workers()
        require_choice("--optimizer", self.optimizer, OPTIMIZERS)
        for name, least in {"epochs": 1, "patience": 1, "seed": 0}.items():
            require_whole(name, getattr(self, name), least)
        require_whole("batch_size", self._batch_size(0), 2)
        if self.lr is not None and not (isinstance(self.lr, Real) and 0 < self.lr < np.inf):
            raise DistgenError(f"--lr must be a number above 0, such as 0.001, not {self.lr!r}.")

    def _fingerprint(self) -> str:
        """A hash of whatever shapes the network beside its options and weights, for checkpoints."""
        return ""

    def _describe(self, training: Examples) -> dict[str, Any]:
        """More entries for the summary, once `network_` is trained."""
        return {}

    @abstractmethod
    def _sketch(self, training: Cohort) -> Sketch:
        """The network's size, without reading a genotype."""

    @abstractmethod
    def _prepare(self, training: Cohort) -> Inputs:
        """Choose the inputs, and learn from the training people how to code them."""

    @abstractmethod
    def _batches(self, people: Cohort, match: str, device: str) -> tuple[Batches, dict[str, int]]:
        """Any people's inputs on `device`, and how their variants matched (`Aligned.counts`)."""

    @abstractmethod
    def _build(self, baseline: Baseline) -> Network:
        """A new network of one model with `outcome_.n_outputs`. PyTorch's generator is seeded meanwhile."""

    @abstractmethod
    def _candidates(self, n_samples: int) -> list[Candidate]:
        """The settings to try on this many training people, once `network_` is built."""
