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
from ray.exceptions import RayError
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer
from torch import distributed

from distgen.errors import ClusterError, DistgenError
from distgen.runtime.clusters.base import RETRIES, Call, Cluster, lost_workers
from distgen.runtime.clusters.on_ray import PLACEMENT_SECONDS, RayCluster

# How long a worker waits for the others, which may still be reading their genotypes. Ray notices a lost one.
_PATIENCE = timedelta(hours=6)


def run_together(cluster: Cluster | None, call: Call) -> Any:
    """What `call` returns on the first worker. If a worker is lost or raises, all start `call` again."""
    assert isinstance(cluster, RayCluster)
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
        failures = FailureConfig(max_failures=RETRIES, controller_failure_limit=0)  # type: ignore[call-arg]
        trainer = TorchTrainer(
            lambda: _in_process_group(call),
            torch_config=_OwnProcessGroup(),
            scaling_config=ScalingConfig(num_workers=len(cluster.workers), resources_per_worker=resources),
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


class _OwnProcessGroup(TorchConfig):
    """The group that Ray would set up listens on every interface, and has no password."""

    @property
    def backend_cls(self) -> type[Backend]:
        return Backend


def _in_process_group(call: Call) -> Any:
    """Workers listen on their node's address alone, which is loopback for a Ray that distgen started."""
    context, host = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    port = descriptor = None
    if rank == 0:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port, descriptor = listener.getsockname()[1], listener.detach()
    host, port = broadcast_from_rank_zero((host, port))
    store = distributed.TCPStore(host, port, size, rank == 0, master_listen_fd=descriptor)
    backend = "nccl" if ray.get_gpu_ids() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    result = call()
    distributed.barrier()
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
