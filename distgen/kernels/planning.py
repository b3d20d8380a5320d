"""The memory, scratch space and time that a kernel's tiles would take."""

from dask.utils import format_bytes

from distgen.kernels.holder import sweep_length
from distgen.kernels.recipe import Recipe, Room
from distgen.kernels.tiled import is_durable, streamed_length
from distgen.ops.int8 import int8_is_usable
from distgen.runtime import current_runtime, plan
from distgen.runtime.plan import Step


def plan_tiles(recipe: Recipe, *, reserved: int) -> tuple[Step, float]:
    """The step of `hold_kernel`, and the bytes of tiles that each pass would read back from scratch space."""
    runtime, grid = current_runtime(), recipe.grid
    panels = grid.panels(runtime.n_workers)
    n_tiles, durable = max(map(len, panels)), is_durable(recipe)
    reserved = 0 if runtime.cluster else reserved
    room = _room(recipe, n_tiles, reserved)
    length, spilled = sweep_length(grid, n_tiles, room, durable=durable), n_tiles - room.kept
    sweeps = sum(-(-count // length) for count in (spilled, room.kept - room.on_card, room.on_card))
    size = grid.nbytes
    where = [f"{room.on_card / n_tiles:.0%} on the GPU"] * (recipe.device == "cuda")
    where += [f"{spilled / n_tiles:.0%} in scratch"] * (spilled > 0)
    in_host = room.kept - room.on_card + (recipe.copies - 1) * room.computed * (recipe.filled_on == "cpu")
    step = Step(
        recipe.stage,
        f"{sum(map(len, panels)):,} {_arithmetic(recipe)[0]}tiles, {format_bytes(size)}, "
        + (", ".join(where) or "in memory")
        + (", checkpointed" if durable else ""),
        memory=reserved + recipe.work_bytes() + min(size * recipe.copies, grid.tile_bytes * in_host),
        scratch=size if durable else size * spilled / n_tiles,
        tasks=sweeps * len(panels),
        seconds=_seconds(recipe, sweeps * len(panels)),
    )
    return step, size * spilled / n_tiles


def plan_streamed(name: str, recipe: Recipe) -> Step:
    """The step of `multiply_once`."""
    grid, panels = recipe.grid, recipe.grid.panels(current_runtime().n_workers)
    n_tiles = max(map(len, panels))
    length = streamed_length(recipe, _room(recipe, n_tiles, 0))
    sweeps = len(panels) * -(-n_tiles // length)
    return Step(
        name,
        f"{sum(map(len, panels)):,} {_arithmetic(recipe)[0]}tiles, each used once",
        memory=recipe.work_bytes() + recipe.copies * grid.tile_bytes * length * (recipe.filled_on == "cpu"),
        tasks=sweeps,
        seconds=_seconds(recipe, sweeps),
    )


def _room(recipe: Recipe, n_tiles: int, reserved: int) -> Room:
    budget, spare = plan.worker_budget()
    card = plan.card_budget() if recipe.device == "cuda" else 0
    return Room.of(recipe, n_tiles, budget=budget, spare=spare, reserved=reserved, card=card)


def _arithmetic(recipe: Recipe) -> tuple[str, float]:
    """What is multiplied, and all workers' multiply-adds in a second."""
    runtime, fast = current_runtime(), recipe.fast
    if recipe.filled_on == "cuda":
        rate = plan.CARD_FLOAT16_MULTIPLY_ADDS if fast else plan.CARD_FLOAT32_MULTIPLY_ADDS
        return "float16 " if fast else "float32 ", rate * runtime.n_workers
    if fast and int8_is_usable():
        return "int8 ", plan.INT8_MULTIPLY_ADDS * runtime.total_threads
    return "float32 " if recipe.entry_cost else "", plan.FLOAT32_MULTIPLY_ADDS * runtime.total_threads


def _seconds(recipe: Recipe, sweeps: int) -> float:
    grid = recipe.grid
    reading = sweeps * grid.n_columns * recipe.entry_cost / plan.GENOTYPES + grid.nbytes / plan.SCRATCH_BYTES
    return (
        recipe.entry_cost * grid.n_entries / _arithmetic(recipe)[1]
        + reading / current_runtime().total_threads
    )
