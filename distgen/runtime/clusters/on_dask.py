"""Work on a dask.distributed cluster."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed

from distgen.errors import ClusterError, DistgenError
from distgen.runtime.clusters.base import RETRIES, Call, Cluster, Hosts, Worker, lost_workers
from distgen.runtime.devices import has_card
from distgen.runtime.limits import default_memory

# Dask pauses a worker at 80% of its limit, and counts our tiles towards that.
_USABLE_SHARE = 0.7
_RESTART_SECONDS, _REPLACEMENT_SECONDS = 10, 300


class DaskCluster(Cluster):
    name = "Dask"

    def __init__(
        self, address: str, *, workers: int | None, threads: int | None, memory: int | None, device: str
    ) -> None:
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(
                f"Cannot reach the Dask scheduler at {address}: {error}. Check --cluster."
            ) from None
        found = self._client.scheduler_info(n_workers=-1)["workers"]
        if len(found) < (workers or 1):
            self.close()
            raise DistgenError(
                f"The Dask cluster at {address} has {len(found)} workers, and the job needs {workers or 1}. "
                "Lower --workers, or start more first."
            )
        self._addresses = sorted(found)[:workers]
        on_cards = device != "cpu" and all(self._client.run(has_card, workers=self._addresses).values())
        if device == "cuda" and not on_cards:
            self.close()
            raise DistgenError(
                f"--device cuda needs a GPU for each worker of the Dask cluster at {address}. Start one worker for "
                "each card, with CUDA_VISIBLE_DEVICES naming it, or use --device cpu."
            )
        self.workers = [
            Worker(
                threads or found[name]["nthreads"],
                memory or int(_USABLE_SHARE * (found[name]["memory_limit"] or default_memory())),
                has_card=on_cards,
            )
            for name in self._addresses
        ]

    def compute(self, calls: list[Call], done: Callable[[], None]) -> list[Any]:
        futures = [
            self._client.submit(call, pure=False, workers=self._addresses, allow_other_workers=True)
            for call in calls
        ]
        try:
            with _explained():
                for future in as_completed(futures, loop=self._client.loop):
                    if future.status != "finished":
                        future.result()
                    done()
                return self._client.gather(futures)
        finally:
            self._client.cancel(futures)

    def hosts(self) -> Hosts:
        return _Pinned(self._client, self._addresses)

    def close(self) -> None:
        self._client.close()


class _Pinned(Hosts):
    """Tasks held to one worker each. Dask's own actors do not outlive their worker."""

    def __init__(self, client: Client, addresses: list[str]) -> None:
        self._client, self._addresses = client, addresses

    def call(self, calls: dict[int, Call]) -> dict[int, Any]:
        def submit(number: int) -> Future:
            return self._client.submit(calls[number], pure=False, workers=[self._addresses[number]])

        pending, results, losses = {number: submit(number) for number in calls}, {}, Counter[int]()
        with _explained():
            while pending:
                for number, future in list(pending.items()):
                    with suppress(TimeoutError):
                        results[number] = future.result(timeout=1)
                        del pending[number]
                # A task that is held to a lost worker would wait for ever.
                alive = self._client.nthreads() if pending else {}
                for number in [number for number in pending if self._addresses[number] not in alive]:
                    losses[number] += 1
                    if losses[number] > RETRIES:
                        raise lost_workers(f"{self._addresses[number]} is gone")
                    pending[number].cancel()
                    self._addresses[number] = self._replacement()
                    pending[number] = submit(number)
        return results

    def _replacement(self) -> str:
        """A new worker if the cluster restarts one, and otherwise the least busy of those left."""
        with suppress(TimeoutError):
            self._client.wait_for_workers(len(set(self._addresses)), timeout=_RESTART_SECONDS)
        try:
            self._client.wait_for_workers(1, timeout=_REPLACEMENT_SECONDS)
        except TimeoutError:
            raise lost_workers("none is left") from None
        return min(self._client.nthreads(), key=self._addresses.count)

    def close(self) -> None:
        """The workers belong to the cluster."""


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (KilledWorker, CancelledError) as error:
        raise lost_workers(error) from None
