"""One function on all of a Ray cluster's workers at once, in PyTorch's process group, through Ray Train."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from unittest.mock import patch

import psutil
import ray.train
import torch
from ray.exceptions import RayError
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.backend import BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchTrainer
from torch import distributed

from distgen.errors import ClusterError, DistgenError
from distgen.runtime.clusters.base import RETRIES, Call, Cluster, lost_workers
from distgen.runtime.clusters.on_ray import BORROWED_CARD, PLACEMENT_SECONDS, RayCluster

# How long a worker waits for the others, which may still be reading their genotypes. Ray notices a lost one.
_PATIENCE = timedelta(hours=6)


def run_together(cluster: Cluster | None, call: Call) -> Any:
    """What `call` returns on the first worker. If a worker is lost or raises, all start `call` again."""
    assert isinstance(cluster, RayCluster)
    worker, held = cluster.workers[0], cluster.cores_are_held
    resources: dict[str, float] = {"memory": 1} if held else {"CPU": worker.threads}
    if worker.has_card:
        resources["GPU"] = BORROWED_CARD if held else 1
    settings = {
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(PLACEMENT_SECONDS),
        # One more process to start, for a warning that nothing here acts on.
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    }
    # Ray Train's own folder gets no checkpoint. It is new each time, since Ray would resume any run of that name.
    with (
        tempfile.TemporaryDirectory(prefix="distgen-train-") as folder,
        patch.dict(os.environ, settings | os.environ),
        _interruptible(),
    ):
        failures = FailureConfig(max_failures=RETRIES, controller_failure_limit=0)  # type: ignore[call-arg]
        trainer = _Trainer(
            lambda: _in_process_group(call),
            torch_config=_no_process_group(),
            scaling_config=ScalingConfig(
                num_workers=len(cluster.workers), use_gpu=worker.has_card, resources_per_worker=resources
            ),
            run_config=RunConfig(name="distgen", storage_path=folder, failure_config=failures),
        )
        try:
            return trainer.fit().return_value  # type: ignore[attr-defined]
        except WorkerGroupError as error:
            causes = list(error.worker_failures.values())
            for cause in causes:
                if isinstance(cause, DistgenError | OSError | MemoryError):
                    raise cause from None
            raise lost_workers(causes[0] if causes else error) from None
        except ControllerError as error:
            why = str(error.controller_failure).strip().partition("\n")[0]
            raise ClusterError(
                f"Ray could not start {len(cluster.workers)} workers for training ({why}). Lower --workers, or "
                "add nodes. The same command goes on from its last epoch."
            ) from None
        except RayError as error:
            raise lost_workers(error) from None


class _Trainer(TorchTrainer):
    """Without two of Ray's helpers, each a process that takes seconds of the workers' cores to start.

    One serves Ray Data. The other frees the cores of a controller that died, which ends the job and frees them anyway.
    """

    def _create_default_callbacks(self) -> list[Any]:
        unused = "DatasetsCallback", "PlacementGroupCleanerCallback"
        return [each for each in super()._create_default_callbacks() if type(each).__name__ not in unused]  # type: ignore[misc]


def _no_process_group() -> Any:
    """The group that Ray would set up listens on every interface, and has no password.

    This is no `TorchConfig`, for which Ray's controller would take seconds to load PyTorch before any worker starts.
    """
    config: Any = BackendConfig()
    config.backend = "gloo"
    return config


def _in_process_group(call: Call) -> Any:
    """Workers listen on their node's address alone, which is loopback for a Ray that distgen started."""
    context, host = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    port = descriptor = None
    if rank == 0:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port, descriptor = listener.getsockname()[1], listener.detach()
    host, port = broadcast_from_rank_zero((host, port))
    store = distributed.TCPStore(host, port, size, rank == 0, master_listen_fd=descriptor)
    # Each worker sees its own card alone. Weights then travel through NCCL, and all else through gloo.
    backend = "cpu:gloo,cuda:nccl" if ray.get_gpu_ids() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    if ray.get_gpu_ids():
        # NCCL connects now, and takes its memory before the genotypes do.
        distributed.all_reduce(torch.zeros(1, device="cuda"))
    result = call()
    distributed.all_reduce(torch.zeros(1))  # None leaves before all are done.
    distributed.destroy_process_group()
    return result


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
