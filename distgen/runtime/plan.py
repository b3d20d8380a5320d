"""What a job would do and take, worked out from its shape alone."""

from dataclasses import dataclass, field

from distgen.runtime.context import current_runtime
from distgen.runtime.devices import free_card_bytes
from distgen.runtime.scratch import Scratch

# What one thread of an AMD Zen 5 server does in a second. Estimates of time rest on these.
INT8_MULTIPLY_ADDS = 4.2e11
FLOAT32_MULTIPLY_ADDS = 1.0e11
FLOAT64_MULTIPLY_ADDS = 4e10
#: Genotypes read and expanded, and bytes of tiles read from a local disk or its cache.
GENOTYPES, SCRATCH_BYTES = 3e9, 2e9
#: What one H100 does in a second.
CARD_FLOAT16_MULTIPLY_ADDS, CARD_FLOAT32_MULTIPLY_ADDS = 3e14, 2e13
#: Loading libraries and writing results, in seconds.
START_UP = 2.0
_IDLE_WORKER_BYTES = 400 << 20
# A cluster does not say how large its cards are.
_ASSUMED_CARD_BYTES = 40 << 30


@dataclass(frozen=True)
class Step:
    """One stage of a job.

    Attributes:
        strategy: How it is done, in a few words.
        memory: The most bytes that a worker holds for it, beside the process's own.
        scratch: The bytes that it writes to scratch space, in all.
        tasks: How many Dask tasks, or calls to workers, it takes.
        seconds: An estimate.
    """

    name: str
    strategy: str
    memory: float = 0
    scratch: float = 0
    tasks: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class Plan:
    """The steps of a job on this many samples and variants, and where it would run."""

    samples: int
    variants: int
    steps: list[Step]
    workers: int = field(default_factory=lambda: current_runtime().n_workers)
    threads: int = field(default_factory=lambda: current_runtime().total_threads)
    budget: int = field(default_factory=lambda: worker_budget()[0])
    #: The bytes free in this machine's scratch space.
    scratch_free: float = field(default_factory=lambda: Scratch(current_runtime().scratch, "").free_bytes())

    @property
    def seconds(self) -> float:
        return START_UP + sum(step.seconds for step in self.steps)


def worker_budget() -> tuple[int, int]:
    """The smallest worker's budget, and how much of it is likely to be spare."""
    runtime = current_runtime()
    if runtime.cluster is None:
        return runtime.memory, runtime.spare_memory()
    budget = min(worker.memory for worker in runtime.cluster.workers)
    return budget, budget - _IDLE_WORKER_BYTES


def card_budget() -> int:
    """How much of a worker's card is likely to be free."""
    return _ASSUMED_CARD_BYTES if current_runtime().cluster else free_card_bytes()


def pass_over_genotypes(name: str, n_samples: int, n_variants: int, passes: int) -> Step:
    runtime = current_runtime()
    tasks = runtime.tasks_per_pass
    seconds = passes * n_samples * n_variants / GENOTYPES / min(runtime.total_threads, tasks) / 2
    return Step(name, f"{passes} passes over the genotypes", tasks=passes * tasks, seconds=seconds)
