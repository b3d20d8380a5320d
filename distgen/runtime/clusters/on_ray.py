"""Dask graphs on Ray, with an actor for each worker."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dask.system import CPU_COUNT

from distgen.errors import ClusterError, DistgenError
from distgen.runtime.clusters.base import RETRIES, Call, Cluster, Hosts, Worker, lost_workers
from distgen.runtime.clusters.ray_session import ray_session

#: Seconds for which a worker may wait for its cores, at the start or after a loss.
PLACEMENT_SECONDS = 300
_PATIENCE_SECONDS = 10
# Over half, so that no two workers share a card. The rest is for a worker's second object, while its first is idle.
_OWN_CARD, BORROWED_CARD = 0.6, 0.4


class RayCluster(Cluster):
    name = "Ray"

    def __init__(
        self, address: str, *, workers: int | None, threads: int | None, memory: int | None, device: str
    ) -> None:
        self.address = address
        with ExitStack() as exits:
            exits.enter_context(ray_session(address, cpus=CPU_COUNT))
            import ray

            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            on_cards = device == "cuda" or (device == "auto" and any(node.get("GPU") for node in nodes))
            share = share_cards if on_cards else share_nodes
            self.workers = share(nodes, workers=workers, threads=threads, memory=memory)
            self._exits = exits.pop_all()
        self._open_hosts: set[_Actors] = set()

    @property
    def cores_are_held(self) -> bool:
        """Open actors hold the job's cores, and are idle while other work runs."""
        return bool(self._open_hosts)

    def compute(self, calls: list[Call], done: Callable[[], None]) -> list[Any]:
        import ray
        from ray.util.dask import ray_dask_get

        graph = {f"task-{index}": (call,) for index, call in enumerate(calls)}
        options = {"num_cpus": 0 if self.cores_are_held else 1, "max_retries": RETRIES}
        limit = sum(worker.threads for worker in self.workers)
        running: list[Any] = []
        references: list[Any] = []
        with _explained():
            try:
                for key, task in graph.items():
                    if len(running) == limit:
                        running = _await_one(running, done)
                    references += ray_dask_get({key: task}, [key], ray_persist=True, ray_remote_args=options)
                    running.append(references[-1])
                while running:
                    running = _await_one(running, done)
            finally:
                for reference in running:
                    ray.cancel(reference, force=True)
            return ray.get(references)

    def hosts(self) -> Hosts:
        actors = _Actors(self.workers, self._open_hosts)
        self._open_hosts.add(actors)
        return actors

    def close(self) -> None:
        self._exits.close()


def share_nodes(
    nodes: list[dict[str, float]], *, workers: int | None, threads: int | None, memory: int | None
) -> list[Worker]:
    """Equal workers that the nodes can hold: by default, one for each of the smallest nodes."""
    nodes = [node for node in nodes if node.get("CPU", 0) >= 1]
    cores = [int(node["CPU"]) for node in nodes]

    def capacity(size: int) -> int:
        return sum(count // size for count in cores)

    if threads is None:
        fitting = (
            size for size in range(max(cores, default=1), 0, -1) if capacity(size) >= (workers or len(cores))
        )
        threads = next(fitting, 1)
    if capacity(threads) < (workers or 1):
        raise DistgenError(
            f"The Ray cluster has {sum(cores)} cores on {len(cores)} nodes, which is too few for {workers or 1} "
            f"workers of {threads} threads. Lower --workers or --threads, or add nodes first."
        )
    shares = [
        node.get("memory", 0) / (count // threads)
        for node, count in zip(nodes, cores, strict=True)
        if count >= threads
    ]
    return [Worker(threads, memory or int(min(shares)))] * (workers or capacity(threads))


def share_cards(
    nodes: list[dict[str, float]], *, workers: int | None, threads: int | None, memory: int | None
) -> list[Worker]:
    """One worker for each GPU, with an equal share of its node."""
    nodes = [node for node in nodes if node.get("CPU", 0) >= node.get("GPU", 0) >= 1]
    cards = int(sum(node["GPU"] for node in nodes))
    if cards < (workers or 1):
        raise DistgenError(
            f"The Ray cluster has {cards} GPUs, and the job needs {workers or 1}, one for each worker. Lower "
            "--workers, add nodes first, or use --device cpu."
        )
    cores, share = (int(min(node.get(name, 0) / node["GPU"] for node in nodes)) for name in ("CPU", "memory"))
    if threads and threads > cores:
        raise DistgenError(f"The Ray cluster has {cores} cores for each GPU. Lower --threads from {threads}.")
    return [Worker(threads or cores, memory or share, has_card=True)] * (workers or cards)


class _Host:
    def run(self, call: Call) -> Any:
        return call()


class _Actors(Hosts):
    def __init__(self, workers: list[Worker], siblings: set["_Actors"]) -> None:
        import ray

        host: Any = ray.remote(max_restarts=RETRIES, max_task_retries=RETRIES)(_Host)
        self._siblings = siblings
        self._actors = [
            host.options(
                num_cpus=0 if siblings else worker.threads,
                num_gpus=worker.has_card * (BORROWED_CARD if siblings else _OWN_CARD),
                scheduling_strategy="SPREAD",
                max_concurrency=2,
            ).remote()
            for worker in workers
        ]

    def call(self, calls: dict[int, Call]) -> dict[int, Any]:
        import ray

        with _explained():
            pending = {self._actors[number].run.remote(call): number for number, call in calls.items()}
            results: dict[int, Any] = {}
            while pending:
                ready, _ = ray.wait(list(pending), timeout=_PATIENCE_SECONDS)
                results |= {pending.pop(reference): ray.get(reference) for reference in ready}
                if not ready:
                    self._require_placed(list(pending.values()))
            return results

    def _require_placed(self, numbers: list[int]) -> None:
        """Ray would wait for ever for room to start an actor. One that runs answers on its second thread."""
        import ray

        answers = [self._actors[number].run.remote(bool) for number in numbers]
        if ray.wait(answers, num_returns=len(answers), timeout=PLACEMENT_SECONDS)[1]:
            raise ClusterError(
                f"A worker has waited {PLACEMENT_SECONDS} s for free cores on the Ray cluster. Lower --workers, "
                "or add nodes. The same command goes on from what is in --scratch."
            )

    def close(self) -> None:
        import ray

        self._siblings.discard(self)
        for actor in self._actors:
            ray.kill(actor)


def _await_one(running: list[Any], done: Callable[[], None]) -> list[Any]:
    import ray

    ready, others = ray.wait(running)
    ray.get(ready)  # a failure ends the job now, and not after every other task has failed alike
    done()
    return others


@contextmanager
def _explained() -> Iterator[None]:
    """Raise a task's own error in the place of Ray's wrapping of it."""
    from ray.exceptions import RayError, RayTaskError

    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, DistgenError | OSError | MemoryError):
            raise error.cause from None
        raise
    except RayError as error:
        raise lost_workers(error) from None
