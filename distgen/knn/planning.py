"""What a kernel fit would take."""

from distgen.data.cohort import Cohort
from distgen.kernels.linear_costs import calls_bytes, kept_slabs, slab_variants
from distgen.kernels.planning import plan_streamed, plan_tiles, sketch_recipe
from distgen.knn.costs import linear_passes, matrix_free_cost
from distgen.knn.fitting import Problem
from distgen.ops.vnni import has_vnni
from distgen.runtime import current_runtime, plan
from distgen.runtime.plan import Step

# A usual fit's passes over the kernel: with the block of probes, and with a few vectors.
_WIDE_PASSES, _WIDTH, _NARROW_PASSES = 18, 48, 35


def plan_fit(problem: Problem, training: Cohort, held_out: Cohort, *, missing: str) -> list[Step]:
    degree, precision = problem.settings.degree, problem.settings.precision
    recipe = sketch_recipe(training, missing=missing, precision=precision)
    if problem.is_matrix_free(recipe.entry_cost, missing):
        steps = [_plan_matrix_free(problem, len(training), recipe.entry_cost)]
    else:
        tiles, spilled = plan_tiles(recipe, reserved=problem.nbytes)
        steps = [tiles, _plan_solving(problem, len(training), spilled, tiles.memory)]
    if recipe.entry_cost:
        steps.insert(0, plan.pass_over_genotypes("statistics", len(training), recipe.entry_cost, 6))
    if len(held_out) and (degree > 1 or missing == "pairwise" or not recipe.entry_cost):
        steps.append(
            plan_streamed(
                "prediction", sketch_recipe(held_out, training, missing=missing, precision=precision)
            )
        )
    return steps


def _plan_matrix_free(problem: Problem, n_samples: int, n_variants: int) -> Step:
    runtime, method, step = current_runtime(), problem.settings.method, slab_variants(n_samples)
    (budget, spare), reserved = plan.worker_budget(), 0 if runtime.cluster else problem.nbytes
    share, threads = -(-n_variants // runtime.n_workers), runtime.total_threads // runtime.n_workers
    kept, at_once = kept_slabs(n_samples, share, threads=threads, budget=budget, spare=spare - reserved)
    streamed = max(0, 1 - kept * step / share)
    passes = sum(linear_passes(n_samples, n_variants, method).values())
    # Float32 needs one product where int8 needs one for each of two digits.
    rate = plan.INT8_MULTIPLY_ADDS if has_vnni() else 2 * plan.FLOAT32_MULTIPLY_ADDS
    reading = (1 + passes * streamed) * n_samples * n_variants / 4 / plan.SCRATCH_BYTES
    return Step(
        "components",
        f"matrix-free, about {passes} passes, calls {f'{streamed:.0%} streamed' if streamed else 'in memory'}",
        memory=reserved + calls_bytes(n_samples, min(share, (kept + at_once) * step)),
        tasks=passes * runtime.n_workers,
        seconds=(matrix_free_cost(n_samples, n_variants, method) / rate + reading) / runtime.total_threads,
    )


def _plan_solving(problem: Problem, n_samples: int, spilled: float, memory: float) -> Step:
    runtime = current_runtime()
    if problem.exact:
        seconds = problem.exact_cost / plan.FLOAT64_MULTIPLY_ADDS / runtime.threads
        return Step("components", "Cholesky, exact traces", memory, seconds=seconds)
    passes = _WIDE_PASSES + _NARROW_PASSES
    # A narrow pass waits on memory, for about as long as twelve vectors take.
    products = n_samples**2 * (_WIDE_PASSES * _WIDTH + _NARROW_PASSES * 12) / plan.FLOAT32_MULTIPLY_ADDS
    seconds = (products + passes * spilled / plan.SCRATCH_BYTES) / runtime.total_threads
    strategy = f"conjugate gradients, about {passes} passes"
    return Step("components", strategy, memory, tasks=passes * runtime.n_workers, seconds=seconds)
