"""Holding the kernels for some fits: for them alone, or for all that follow within `sharing`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from threading import Lock

import numpy as np
import xxhash

from distgen.data.cohort import Cohort
from distgen.kernels.assembly import linear_parts, recipe_of
from distgen.kernels.definitions import Definitions, Side
from distgen.kernels.linear import LinearKernel, hold_linear
from distgen.kernels.operator import Indices
from distgen.kernels.passes import shared_pass_bytes
from distgen.kernels.tiled import TiledKernel, hold_kernel
from distgen.knn.fitting import Problem
from distgen.runtime import current_runtime

# More traits than this fill no pass any better.
_MOST_IN_STEP = 24
# The share of the budget that their vectors may take.
_IN_STEP_SHARE = 0.25
# A later fit within `sharing` may need more than the first, or a few tiles of another kernel.
_SHARING_SLACK_BYTES = 64 << 20

# Not a context variable, since a search may fit its clones on threads of its own.
_open: list["_Shared"] = []


@dataclass(frozen=True)
class Held:
    """Kernels whose sample j is `people[order[j]]`."""

    kernel: TiledKernel | LinearKernel
    people: Cohort
    order: Indices
    #: How many fits have room to run at once.
    in_step: int


class _Shared:
    """One open `sharing` block, and the tiles that have been computed in it."""

    def __init__(self, people: Cohort, exits: ExitStack) -> None:
        self.people, self.lock, self._exits, self._context = people, Lock(), exits, copy_context()
        self.kernels: dict[str, TiledKernel] = {}

    def compute(self, definitions: Definitions, purpose: str, reserved: int) -> None:
        def hold() -> TiledKernel:
            recipe = recipe_of(definitions, Side.of(self.people))
            return self._exits.enter_context(
                hold_kernel(recipe, purpose=purpose, reserved=reserved + _SHARING_SLACK_BYTES)
            )

        # With the runtime and the job of the block, which the tiles must last for.
        self.kernels[definitions.digest()] = self._context.run(hold)


@contextmanager
def sharing(cohort: Cohort) -> Iterator[None]:
    """Keep every kernel that a fit to some of these people needs, for all of them, until the block ends."""
    if _find([cohort]) is not None or cohort.samples.has_duplicates:
        yield
        return
    with current_runtime().job(), ExitStack() as exits:
        _open.append(shared := _Shared(cohort, exits))
        exits.callback(_open.remove, shared)
        yield


def people_for(trainings: Sequence[Cohort]) -> Cohort:
    """Those on whom the kernels of these fits are defined."""
    shared = _find(trainings)
    return shared.people if shared else Cohort.union(trainings) if len(trainings) > 1 else trainings[0]


def can_share(trainings: Sequence[Cohort]) -> bool:
    """Whether one kernel can serve them: they come from one cohort, and none has anybody twice."""
    return all(each.is_kin(trainings[0]) and not each.samples.has_duplicates for each in trainings)


def count_in_step(problems: Sequence[Problem], n_samples: int) -> tuple[int, int]:
    """How many of these fits run at once, and the memory that they need beside the kernel."""
    each, budget = max(problem.nbytes for problem in problems), _IN_STEP_SHARE * current_runtime().memory
    if len(problems) == 1 or all(problem.exact for problem in problems):
        return 1, each
    shared = shared_pass_bytes(n_samples, problems[0].n_genetic)
    most = int(np.clip((budget - shared) // each, 1, _MOST_IN_STEP))
    count = -(-len(problems) // -(-len(problems) // most))  # in groups of nearly one size
    return count, count * each + shared * (count > 1)


@contextmanager
def holding(
    definitions: Definitions, trainings: Sequence[Cohort], problems: Sequence[Problem]
) -> Iterator[Held]:
    """The kernels of at least the people of `trainings`, as tiles or matrix-free, whichever takes less work."""
    shared = _find(trainings) if definitions.options.is_shareable else None
    people = Cohort.union(trainings) if len(trainings) > 1 else trainings[0]
    in_step, reserved = count_in_step(problems, len(people))
    is_free = all(problem.is_matrix_free(definitions, len(people), len(problems)) for problem in problems)
    # Jobs that share a kernel differ in this, and so do not share a scratch folder.
    purpose = xxhash.xxh3_128_hexdigest("".join(problem.digest() for problem in problems).encode())
    if shared and (definitions.digest() in shared.kernels or not is_free):
        with shared.lock:
            if definitions.digest() not in shared.kernels:
                shared.compute(definitions, purpose, reserved)
            yield Held(
                shared.kernels[definitions.digest()], shared.people, np.arange(len(shared.people)), in_step
            )
        return
    # For one fit, each batch is a block on the diagonal.
    order = problems[0].order if len(problems) == 1 else np.arange(len(people))
    side = Side.of(people if (np.diff(order) > 0).all() else people[order])
    with (
        hold_linear(*linear_parts(definitions, side), reserved=reserved)
        if is_free
        else hold_kernel(recipe_of(definitions, side), purpose=purpose, reserved=reserved)
    ) as kernel:
        yield Held(kernel, people, order, in_step)


def _find(cohorts: Sequence[Cohort]) -> _Shared | None:
    if not can_share(cohorts):
        return None
    return next(
        (one for one in _open if all(each.places_in(one.people) is not None for each in cohorts)), None
    )
