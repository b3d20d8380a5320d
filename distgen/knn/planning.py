"""What a kernel fit would take."""

from distgen.data.cohort import Cohort
from distgen.kernels.planning import plan_streamed, plan_tiles, sketch_recipe
from distgen.knn.fitting import Problem
from distgen.runtime import current_runtime, plan
from distgen.runtime.plan import Step

# A usual fit's passes over the kernel: with the block of probes, and with a few vectors.
_WIDE_PASSES, _WIDTH, _NARROW_PASSES = 18, 48, 35


def plan_fit(problem: Problem, training: Cohort, held_out: Cohort, *, missing: str) -> list[Step]:
    degree, precision = problem.settings.degree, problem.settings.precision
    recipe = sketch_recipe(training, missing=missing, precision=precision)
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
