"""What the runtime asks of a cluster. Scheduling and recovery are Ray's and Dask's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distgen.errors import ClusterError

Call = Callable[[], Any]
#: How often one piece of work may lose its worker before the job gives up.
RETRIES = 3


@dataclass(frozen=True)
class Worker:
    """One worker's share of its machine."""

    threads: int
    memory: int
    #: Whether it has a GPU to itself. All of a cluster's workers do, or none.
    has_card: bool = False


class Hosts(ABC):
    """A long-lived process for each worker, which keeps state from one call to the next unless it is lost."""

    @abstractmethod
    def call(self, calls: dict[int, Call]) -> dict[int, Any]:
        """Run each call on the worker of that number, or on its replacement, all at once."""

    @abstractmethod
    def close(self) -> None: ...


class Cluster(ABC):
    """A connection to Ray or to dask.distributed."""

    name: str
    workers: list[Worker]

    @abstractmethod
    def compute(self, calls: list[Call], done: Callable[[], None]) -> list[Any]:
        """Run independent one-thread tasks anywhere, calling `done` as they finish."""

    @abstractmethod
    def hosts(self) -> Hosts: ...

    @abstractmethod
    def close(self) -> None:
        """Disconnect, and stop the cluster if this connection started it."""


def lost_workers(cause: object) -> ClusterError:
    first_line = str(cause).strip().partition("\n")[0]
    return ClusterError(
        f"The cluster lost its workers more often than a job can make up for ({first_line}). If they ran out "
        "of memory, lower --memory. Run the same command again to go on from what is in --scratch."
    )
