"""Connections to Ray and Dask clusters. Neither library is imported until one is asked for."""

from importlib.util import find_spec

from distgen.errors import DistgenError
from distgen.runtime.clusters.base import Cluster


def connect(
    address: str, *, workers: int | None, threads: int | None, memory: int | None, device: str
) -> Cluster:
    """Open `--cluster`. `threads` and `memory` are for each worker."""
    if address == "ray" or address.startswith("ray://"):
        _require("ray", "ray")
        from distgen.runtime.clusters.on_ray import RayCluster

        return RayCluster(address, workers=workers, threads=threads, memory=memory, device=device)
    if address.startswith(("tcp://", "tls://")):
        _require("distributed", "dask")
        from distgen.runtime.clusters.on_dask import DaskCluster

        return DaskCluster(address, workers=workers, threads=threads, memory=memory, device=device)
    raise DistgenError(
        f"--cluster cannot be {address!r}. Give ray, ray://HOST:PORT, or a Dask scheduler's tcp://HOST:PORT."
    )


def _require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise DistgenError(
            f"This --cluster needs {module}. In distgen's folder, run: pip install '.[{extra}]'"
        )
