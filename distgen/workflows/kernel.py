"""`distgen kernel`: write a kernel in GCTA's format."""

from typing import Any

from dask.utils import format_bytes

from distgen.data.cohort import Cohort
from distgen.errors import require_choice
from distgen.kernels.gcta import SUFFIXES, write_gcta, writing_bytes
from distgen.kernels.planning import plan_tiles, sketch_recipe
from distgen.kernels.product import ProductKernel
from distgen.kernels.standardized import Standardized
from distgen.runtime.outputs import Location, staged_files
from distgen.runtime.plan import SCRATCH_BYTES, Plan, Step, pass_over_genotypes

KINDS = ("product",)


def write_kernel(
    cohort: Cohort,
    out: Location,
    *,
    kind: str = "product",
    missing: str = "mean",
    precision: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `out`.grm.bin, .grm.N.bin and .grm.id for everybody in the cohort.

    Args:
        cohort: The people and variants. It needs no trait.
        out: The prefix of the three files.
        kind: "product" is ZZ'/m, the genetic relationship matrix (Yang et al. 2010).
        missing: "mean" gives a missing call the mean. "pairwise" divides each entry by the variants
            called in both people, as GCTA does.
        precision: "fast" (int8 products, within 5e-4 anywhere and 2e-5 rms), "full" (float32), or "auto".
        overwrite: Whether to replace existing files.

    Returns:
        The counts of `samples` and `variants`, of the `int8_variants` among them, of `tiles_spilled`
        and `tiles_resumed`, and `Cohort.provenance`.
    """
    require_choice("--kind", kind, KINDS)
    with staged_files(out, SUFFIXES, overwrite=overwrite) as prefix:
        genotypes = Standardized.of(cohort)
        recipe = ProductKernel(genotypes, missing=missing, precision=precision)
        facts = write_gcta(prefix, recipe, cohort.samples, purpose=str(out))
    return {"samples": len(cohort), "variants": genotypes.n_variants, **facts, **cohort.provenance()}


def plan_kernel(cohort: Cohort, *, missing: str = "mean", precision: str = "auto") -> Plan:
    """What `write_kernel` would do and take. No genotypes are read, and nothing is written."""
    recipe = sketch_recipe(cohort, missing=missing, precision=precision)
    grid, size = recipe.grid, 8 * recipe.grid.n_entries
    tiles, _ = plan_tiles(recipe, reserved=writing_bytes(grid))
    writing = Step(
        "writing", f"{format_bytes(size)} of files", tiles.memory, 0, len(grid.rows), size / SCRATCH_BYTES
    )
    statistics = pass_over_genotypes("statistics", len(cohort), recipe.entry_cost, 2)
    return Plan(len(cohort), recipe.entry_cost, [statistics, tiles, writing])
