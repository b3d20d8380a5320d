"""What a kernel fit would take."""

from collections.abc import Sequence

from distgen.data.cohort import Cohort
from distgen.kernels.assembly import recipe_of
from distgen.kernels.definitions import Definitions, Side
from distgen.kernels.linear_costs import calls_bytes, kept_slabs, slab_variants
from distgen.kernels.planning import plan_streamed, plan_tiles
from distgen.knn.costs import linear_passes, matrix_free_cost
from distgen.knn.fitting import Problem
from distgen.knn.holding import count_in_step
from distgen.ops.vnni import has_vnni
from distgen.runtime import current_runtime, plan
from distgen.runtime.plan import Step

# A usual fit's passes over the kernel: with the block of probes, and with a few vectors.
_WIDE_PASSES, _WIDTH, _NARROW_PASSES = 18, 48, 35


def plan_fit(
    definitions: Definitions, problems: Sequence[Problem], people: Cohort, held_out: Cohort | None
) -> list[Step]:
    """The steps of these fits on one kernel of `people`, and of predicting for any others."""
    problem, side, n_variants = problems[0], Side.of(people, sketch=True), len(definitions.frequencies)
    _, reserved = count_in_step(problems, len(people))
    if all(each.is_matrix_free(definitions, len(people), len(problems)) for each in problems):
        steps = [_plan_matrix_free(problems, definitions, len(people), reserved)]
    else:
        tiles, spilled = plan_tiles(recipe_of(definitions, side), reserved=reserved)
        steps = [tiles, _plan_solving(problems, len(people), len(definitions), spilled, tiles.memory)]
    if n_variants:
        steps.insert(0, plan.pass_over_genotypes("statistics", len(people), n_variants, 5 + len(problems)))
    if (
        held_out is not None
        and len(held_out)
        and (problem.settings.degree > 1 or not all(definitions.additive))
    ):
        steps.append(
            plan_streamed("prediction", recipe_of(definitions, Side.of(held_out, sketch=True), side))
        )
    return steps


def _plan_matrix_free(
    problems: Sequence[Problem], definitions: Definitions, n_samples: int, reserved: int
) -> Step:
    runtime, step, n_variants = current_runtime(), slab_variants(n_samples), definitions.size
    (budget, spare), reserved = plan.worker_budget(), 0 if runtime.cluster else reserved
    shape = n_samples, n_variants, problems[0].settings.method, len(definitions)
    share, threads = -(-n_variants // runtime.n_workers), runtime.total_threads // runtime.n_workers
    kept, at_once = kept_slabs(n_samples, share, threads=threads, budget=budget, spare=spare - reserved)
    streamed = max(0, 1 - kept * step / share)
    passes = sum(linear_passes(*shape).values())
    # Float32 needs one product where int8 needs one for each of two digits.
    rate = plan.INT8_MULTIPLY_ADDS if has_vnni() else 2 * plan.FLOAT32_MULTIPLY_ADDS
    reading = (1 + passes * streamed) * n_samples * n_variants / 4 / plan.SCRATCH_BYTES
    return Step(
        "components",
        f"matrix-free, about {passes} passes, calls {f'{streamed:.0%} streamed' if streamed else 'in memory'}",
        memory=reserved + calls_bytes(n_samples, min(share, (kept + at_once) * step)),
        tasks=passes * runtime.n_workers,
        seconds=(len(problems) * matrix_free_cost(*shape) / rate + reading) / runtime.total_threads,
    )


def _plan_solving(
    problems: Sequence[Problem], n_samples: int, n_kernels: int, spilled: float, memory: float
) -> Step:
    runtime = current_runtime()
    if all(problem.exact for problem in problems):
        seconds = (
            sum(problem.exact_cost for problem in problems) / plan.FLOAT64_MULTIPLY_ADDS / runtime.threads
        )
        return Step("components", "Cholesky, exact traces", memory, seconds=seconds)
    passes = _WIDE_PASSES + _NARROW_PASSES
    # A pass waits on memory, for about as long as twelve vectors take for each kernel.
    vectors = _WIDE_PASSES * _WIDTH * len(problems) + (passes * n_kernels - _WIDE_PASSES) * 12
    products = n_samples**2 * vectors / plan.FLOAT32_MULTIPLY_ADDS
    seconds = (products + passes * spilled / plan.SCRATCH_BYTES) / runtime.total_threads
    strategy = f"conjugate gradients, about {passes} passes"
    return Step("components", strategy, memory, tasks=passes * runtime.n_workers, seconds=seconds)
