"""The memory, scratch space and time that a kernel's tiles would take."""

import numpy as np
from dask.utils import format_bytes

from distgen.data.cohort import Cohort
from distgen.kernels.gcta import GctaKernel
from distgen.kernels.holder import sweep_length
from distgen.kernels.product import ProductKernel
from distgen.kernels.recipe import Recipe, Room
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import is_durable, streamed_length
from distgen.ops.int8 import int8_is_usable
from distgen.runtime import current_runtime, plan
from distgen.runtime.plan import Step


def sketch_recipe(rows: Cohort, columns: Cohort | None = None, *, missing: str, precision: str) -> Recipe:
    """A recipe of the right shape that has read no genotypes, and so is good for planning alone.

    It counts every listed variant, since only a pass could tell which are constant.
    """
    if rows.grm is not None:
        return GctaKernel(rows.grm, rows.grm_rows, None if columns is None else columns.grm_rows)
    sides = [side.listed_genotypes for side in (rows, columns) if side is not None]
    standardized = [Standardized(side, np.full(side.n_variants, 0.5)) for side in sides if side]
    return ProductKernel(*standardized, missing=missing, precision=precision)


def plan_tiles(recipe: Recipe, *, reserved: int) -> tuple[Step, float]:
    """The step of `hold_kernel`, and the bytes of tiles that each pass would read back from scratch space."""
    runtime, grid = current_runtime(), recipe.grid
    panels = grid.panels(runtime.n_workers)
    n_tiles, durable = max(map(len, panels)), is_durable(recipe)
    reserved = 0 if runtime.cluster else reserved
    room = _room(recipe, n_tiles, reserved)
    length, spilled = sweep_length(grid, n_tiles, room, durable=durable), n_tiles - room.kept
    sweeps = -(-spilled // length) + -(-room.kept // length)
    size = 4 * grid.n_entries
    where = f"{spilled / n_tiles:.0%} in scratch" if spilled else "in memory"
    step = Step(
        recipe.stage,
        f"{sum(map(len, panels)):,} {_arithmetic(recipe)}tiles, {format_bytes(size)}, {where}"
        + (", checkpointed" if durable else ""),
        memory=reserved
        + recipe.work_bytes()
        + min(size * recipe.copies, grid.tile_bytes * (room.kept + (recipe.copies - 1) * room.computed)),
        scratch=size if durable else size * spilled / n_tiles,
        tasks=sweeps * len(panels),
        seconds=_seconds(recipe, sweeps * len(panels)),
    )
    return step, size * spilled / n_tiles


def plan_streamed(name: str, recipe: Recipe) -> Step:
    """The step of `multiply_once`."""
    grid, panels = recipe.grid, recipe.grid.panels(current_runtime().n_workers)
    n_tiles = max(map(len, panels))
    length = streamed_length(grid, _room(recipe, n_tiles, 0))
    sweeps = len(panels) * -(-n_tiles // length)
    return Step(
        name,
        f"{sum(map(len, panels)):,} {_arithmetic(recipe)}tiles, each used once",
        memory=recipe.work_bytes() + recipe.copies * grid.tile_bytes * length,
        tasks=sweeps,
        seconds=_seconds(recipe, sweeps),
    )


def _room(recipe: Recipe, n_tiles: int, reserved: int) -> Room:
    budget, spare = plan.worker_budget()
    return Room.of(recipe, n_tiles, budget=budget, spare=spare, reserved=reserved)


def _uses_int8(recipe: Recipe) -> bool:
    return isinstance(recipe, ProductKernel) and recipe.fast and int8_is_usable()


def _arithmetic(recipe: Recipe) -> str:
    return "" if not recipe.entry_cost else "int8 " if _uses_int8(recipe) else "float32 "


def _seconds(recipe: Recipe, sweeps: int) -> float:
    grid = recipe.grid
    rate = plan.INT8_MULTIPLY_ADDS if _uses_int8(recipe) else plan.FLOAT32_MULTIPLY_ADDS
    products = recipe.entry_cost * grid.n_entries / rate
    reading = (
        sweeps * grid.n_columns * recipe.entry_cost / plan.GENOTYPES + 4 * grid.n_entries / plan.SCRATCH_BYTES
    )
    return (products + reading) / current_runtime().total_threads
