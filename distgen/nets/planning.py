"""What a network's fit would take."""

from dataclasses import dataclass

from dask.utils import format_bytes

from distgen.nets.team import rounds_in
from distgen.runtime import Runtime, current_runtime, plan
from distgen.runtime.plan import Step

# Only training tells when it stops, and candidates drop out on the way. A usual fit is worth this many full epochs.
_USUAL_EPOCHS = 15
# Seconds for PyTorch's own work in a step, and for Ray Train to start its workers.
_STEP, _TRAIN_START_UP = 6e-4, 10.0
#: What a thread does in a second: a sparse layer's multiply-adds, and the optimiser's updates.
SPARSE_MULTIPLY_ADDS, _UPDATES = 3.2e10, 2e9


@dataclass(frozen=True, kw_only=True)
class Sketch:
    """A network's size, as far as the tables tell it.

    Attributes:
        inputs: The variants or features that it reads.
        sample_bytes: What one person's inputs take in a minibatch.
        spills: Whether minibatches go to scratch space when memory is short.
        candidates: How many settings are tried at once.
        weights: Of one candidate.
        nodes: The outputs of one candidate's layers.
        rate: Its multiply-adds in a second, on all the threads that it can use.
    """

    inputs: int
    sample_bytes: float
    spills: bool
    candidates: int
    weights: int
    nodes: int
    rate: float

    def seconds(self, n_samples: float, batch_size: int, epochs: int) -> float:
        """For one process to train on this many people."""
        weights = self.candidates * self.weights
        step = _STEP + 3 * batch_size * weights / self.rate + weights / _UPDATES
        return min(epochs, _USUAL_EPOCHS) * n_samples / batch_size * step


def worker_threads() -> int:
    """The threads of a process that trains."""
    runtime = current_runtime()
    return (
        runtime.cluster.workers[0].threads
        if runtime.cluster and runtime.cluster.name == "Ray"
        else runtime.threads
    )


def plan_training(
    sketch: Sketch, n_training: int, n_held_out: int, *, batch_size: int, epochs: int, workers: int
) -> list[Step]:
    """`workers` is 0 for a fit in this process."""
    runtime, size, n_samples = current_runtime(), max(workers, 1), n_training + n_held_out
    budget, spare = plan.worker_budget() if workers else (runtime.memory, runtime.spare_memory())
    weights, n_own = sketch.candidates * sketch.weights, -(-n_training // size)
    state = 16 * (weights + sketch.candidates * sketch.nodes * min(batch_size, n_own)) + 4 * sketch.weights
    held, spilled = _place(sketch, n_own, spare - state)
    Runtime(memory=budget).require_memory(
        state + (0 if sketch.spills else held),
        f"Training {sketch.candidates} settings of {sketch.weights:,} weights",
        "Raise --memory, or try fewer settings or variants.",
    )
    reading = 2 * n_samples * sketch.inputs / plan.GENOTYPES
    where = "in this process"
    if workers:
        where = f"on {workers} Ray Train workers, {rounds_in(n_own, weights)} averages an epoch"
    predicting = _place(sketch, max(n_training, n_held_out), runtime.spare_memory() - state)
    return [
        Step(
            "minibatches",
            f"{format_bytes(int(n_training * sketch.sample_bytes))}, {'in scratch' if spilled else 'in memory'}",
            memory=held,
            scratch=size * spilled,
            tasks=size,
            seconds=reading / worker_threads(),
        ),
        Step(
            "training",
            f"{sketch.candidates} x {sketch.weights:,} weights {where}, about {min(epochs, _USUAL_EPOCHS)} epochs",
            memory=held + state,
            scratch=12 * weights + 4 * sketch.weights,
            tasks=size,
            seconds=sketch.seconds(n_own, batch_size, epochs) + _TRAIN_START_UP * bool(workers),
        ),
        Step(
            "prediction",
            "in this process",
            *predicting,
            seconds=reading / runtime.threads + n_samples * sketch.weights / sketch.rate,
        ),
    ]


def _place(sketch: Sketch, n_samples: int, spare: float) -> tuple[float, float]:
    """The bytes of minibatches in memory, and in scratch space."""
    size = n_samples * sketch.sample_bytes
    return (0, size) if sketch.spills and size > spare / 2 else (size, 0)
