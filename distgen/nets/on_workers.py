"""A network's fit on the workers of a Ray cluster. Each gets the people and the URL, and reads its own share."""

import pickle
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import torch

from distgen.data.cohort import Cohort
from distgen.errors import ConvergenceError, DistgenError, StorageError
from distgen.kernels.operator import Array
from distgen.model.estimator import CHECKPOINT_SUFFIX
from distgen.nets.network import load_models
from distgen.nets.team import Team
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Location

if TYPE_CHECKING:
    from distgen.nets.estimator import NetworkEstimator

# A batch of one cannot be normalised.
_FEWEST_EACH = 2


def team_size() -> int:
    """How many workers of Ray Train a network gets here, or 0 if it trains in this process."""
    cluster = current_runtime().cluster
    if cluster is None or cluster.name != "Ray":
        return 0
    if getattr(cluster, "address", "").startswith("ray://"):
        raise DistgenError(
            "A network cannot train over ray://, where Ray Train ends with the connection. Start the job on the "
            "cluster: ray job submit -- distgen ... --cluster ray"
        )
    return len(cluster.workers)


def require_shares(n_training: int, n_validation: int) -> None:
    if n_training < _FEWEST_EACH * (size := team_size()) or n_validation < size:
        raise DistgenError(
            f"{n_training:,} training and {n_validation:,} validation people are too few for {size} workers. "
            "Lower --workers."
        )


def learn_on_workers(
    model: "NetworkEstimator",
    start: Array,
    training: Cohort,
    validation: Cohort,
    checkpoints: Location | None,
) -> None:
    """`model._learn` on all workers at once. What the first of them learned is left in `model`."""
    runtime = current_runtime()
    require_shares(len(training), len(validation))
    model.__dict__.pop("network_", None)
    with ExitStack() as exits, runtime.stage("training"):
        if checkpoints is None and runtime.scratch:
            exits.enter_context(runtime.job())
            checkpoints = runtime.scratch_folder(model._fit_name(training)).folder
        folder = None if checkpoints is None else File.at(checkpoints)
        sign = folder and exits.enter_context(_signed(folder))
        # Pickled here, because Ray would hand over its arrays read-only.
        job = cloudpickle.dumps(_Job(model, start, training, validation, folder, sign))
        result = _run_on_ray(job)
    if isinstance(result, DistgenError):
        raise result
    learned, weights = pickle.loads(result)
    model.network_ = model._build_seeded(start).eval()
    load_models(model.network_, {name: torch.from_numpy(value) for name, value in weights.items()})
    model.__dict__.update(learned)


@dataclass(frozen=True)
class _Job:
    """`sign` is a file among the `checkpoints`, by which a worker knows that it sees the same folder."""

    model: "NetworkEstimator"
    start: Array
    training: Cohort
    validation: Cohort
    checkpoints: File | None
    sign: File | None

    def run(self, team: Team) -> tuple[dict[str, Any], dict[str, np.ndarray]] | DistgenError:
        """The attributes that the model gained, and its weights.

        Ray takes an exception for a lost worker and starts again, so a refusal that all share is returned.
        """
        model, before = self.model, dict(vars(self.model))
        try:
            if self.sign and not self.sign.exists():
                raise DistgenError(
                    f"A worker does not see {self.checkpoints}, where the checkpoints go. Give a --scratch that "
                    "every worker sees, in a bucket or on a shared disk."
                )
            model.inputs_.recognize(self.training)
            with team.joined():
                model._learn(
                    self.start, self.training[team.share], self.validation[team.share], self.checkpoints
                )
        except DistgenError as error:
            if not team.met:
                with suppress(DistgenError):
                    team.gather(error)
            if team.refusal or isinstance(error, ConvergenceError):
                return team.refusal or error
            raise
        weights = {name: value.numpy() for name, value in model.__dict__.pop("network_").state_dict().items()}
        return {name: value for name, value in vars(model).items() if value is not before.get(name)}, weights


def _run_on_ray(pickled: bytes) -> Any:
    from distgen.runtime.clusters.ray_train import run_together

    runtime = current_runtime()
    return run_together(runtime.cluster, runtime.on_worker(partial(_work, pickled), 0))


def _work(pickled: bytes) -> bytes | DistgenError | None:
    job: _Job = pickle.loads(pickled)
    rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    return _work_in(Team(rank, size, len(job.training)), job)


def _work_in(team: Team, job: _Job) -> bytes | DistgenError | None:
    result = job.run(team)
    if team.rank:
        return None
    return result if isinstance(result, DistgenError) else pickle.dumps(result)


@contextmanager
def _signed(folder: File) -> Iterator[File]:
    (sign := folder + f"/{uuid.uuid4().hex}-sign{CHECKPOINT_SUFFIX}").write(b"")
    try:
        yield sign
    finally:
        with suppress(StorageError):
            sign.unlink()
