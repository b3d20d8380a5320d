"""One function on all of a Ray cluster's workers at once, in PyTorch's process group, through Ray Train."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from distgen.errors import ClusterError, DistgenError
from distgen.runtime.clusters.base import RETRIES, Call, Cluster, lost_workers
from distgen.runtime.clusters.on_ray import PLACEMENT_SECONDS, RayCluster


def run_together(cluster: Cluster | None, call: Call) -> Any:
    """What `call` returns on the first worker. If a worker is lost or raises, all start `call` again."""
    from ray.exceptions import RayError
    from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.torch import TorchTrainer

    assert isinstance(cluster, RayCluster)
    # The resources also choose the backend: gloo, or NCCL for workers that ask for a GPU.
    resources = {"memory": 1} if cluster.cores_are_held else {"CPU": cluster.workers[0].threads}
    settings = {
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(PLACEMENT_SECONDS),
    }
    # Ray Train's own folder gets no checkpoint. It is new each time, since Ray would resume any run of that name.
    with (
        tempfile.TemporaryDirectory(prefix="distgen-train-") as folder,
        patch.dict(os.environ, settings | os.environ),
        _interruptible(),
    ):
        failures = FailureConfig(max_failures=RETRIES, controller_failure_limit=0)
        trainer = TorchTrainer(
            lambda: call(),
            scaling_config=ScalingConfig(num_workers=len(cluster.workers), resources_per_worker=resources),
            run_config=RunConfig(name="distgen", storage_path=folder, failure_config=failures),
        )
        try:
            return trainer.fit().return_value
        except WorkerGroupError as error:
            causes = list(error.worker_failures.values())
            for cause in causes:
                if isinstance(cause, DistgenError | OSError | MemoryError):
                    raise cause from None
            raise lost_workers(causes[0] if causes else error) from None
        except ControllerError as error:
            cause = str(error.controller_failure).strip().partition("\n")[0]
            raise ClusterError(
                f"Ray could not start {len(cluster.workers)} workers for training ({cause}). Lower --workers, or "
                "add nodes. The same command goes on from its last epoch."
            ) from None
        except RayError as error:
            raise lost_workers(error) from None


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting with 0, as if the job were done, and leaves its handler behind."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if stop.code:
            raise
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
