"""`distgen kernel`: write kernels in GCTA's format."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from dask.utils import format_bytes

from distgen.data.cohort import Cohort
from distgen.errors import DistgenError
from distgen.kernels.assembly import divisors_of, one_recipe
from distgen.kernels.definitions import Definitions, InputKernel, Side
from distgen.kernels.gcta import SUFFIXES, write_gcta, writing_bytes
from distgen.kernels.options import KernelOptions
from distgen.kernels.planning import plan_tiles
from distgen.runtime.files import File
from distgen.runtime.outputs import Location, staged_files
from distgen.runtime.plan import SCRATCH_BYTES, Plan, Step, pass_over_genotypes
from distgen.workflows.names import file_names
from distgen.workflows.provenance import with_provenance

LIST = ".mgrm"


def write_kernel(cohort: Cohort, out: Location, *, overwrite: bool = False, **options: Any) -> dict[str, Any]:
    """Write `out`.grm.bin, .grm.N.bin and .grm.id for everybody in the cohort.

    With groups or several kinds, each kernel has such files under `out`.NAME, and `out`.mgrm lists them.

    Args:
        cohort: The people and variants. It needs no trait.
        out: The prefix of the files.
        overwrite: Whether to replace existing files.
        options: `kind`, which is the `kernel` of `KNN`, and its `coding`, `weights`, `groups`, `offset`, `power`,
            `bandwidth`, `gamma`, `missing` and `precision`. By default the kernel is ZZ'/m, the genetic
            relationship matrix (Yang et al. 2010).

    Returns:
        The `files` to read, the counts of `samples`, `variants` and `kernels`, of `int8_variants`, `tiles_spilled`
        and `tiles_resumed`, and `Cohort.provenance`.
    """
    definitions = _define(cohort, options, sketch=False)
    side, kernels = Side.of(cohort), _as_written(definitions)
    is_single = list(kernels) == [""]
    suffixes = [LIST] * (not is_single) + [name + suffix for name in kernels for suffix in SUFFIXES]
    facts: Counter[str] = Counter()
    with staged_files(out, suffixes, overwrite=overwrite) as prefix:
        for name, kernel in kernels.items():
            recipe, divisors = one_recipe(definitions, kernel, side), divisors_of(definitions, kernel, side)
            facts.update(write_gcta(prefix + name, recipe, divisors, cohort.samples, purpose=str(out)))
        if not is_single:
            lines = (f"{File.at(out).url}{name}\n" for name in kernels)
            Path(prefix + LIST).write_text("".join(lines), encoding="utf-8")
    return {
        "files": os.fspath(out) + suffixes[0],
        "samples": len(cohort),
        "variants": len(definitions.frequencies),
        "kernels": len(kernels),
        **facts,
        **with_provenance(definitions.provenance(), cohort),
    }


def plan_kernel(cohort: Cohort, **options: Any) -> Plan:
    """What `write_kernel` would do and take. No genotypes are read, and nothing is written."""
    definitions, side = _define(cohort, options, sketch=True), Side.of(cohort, sketch=True)
    steps = [pass_over_genotypes("statistics", len(cohort), len(definitions.frequencies), 2)]
    for name, kernel in _as_written(definitions).items():
        recipe = one_recipe(definitions, kernel, side)
        tiles, _ = plan_tiles(recipe, reserved=writing_bytes(recipe.grid))
        steps.append(replace(tiles, name=f"{tiles.name} {name[1:]}".strip()))
    size, memory = 2 * recipe.grid.nbytes * len(definitions), max(step.memory for step in steps)
    tasks = len(recipe.grid.rows) * len(definitions)
    steps.append(Step("writing", f"{format_bytes(size)} of files", memory, 0, tasks, size / SCRATCH_BYTES))
    return Plan(len(cohort), len(definitions.frequencies), steps)


def _define(cohort: Cohort, options: dict[str, Any], *, sketch: bool) -> Definitions:
    if cohort.listed_genotypes is None or cohort.grms:
        raise DistgenError("This needs genotypes, and a finished kernel (--grm) holds none.")
    return Definitions.of(cohort, KernelOptions(**options), sketch=sketch)


def _as_written(definitions: Definitions) -> dict[str, InputKernel]:
    """Each kernel without its shift, by what its files add to the prefix."""
    options, kernels = definitions.options, [replace(kernel, shift=0.0) for kernel in definitions.kernels]
    if options.groups is None and len(kernels) == 1:
        return {"": kernels[0]}
    parts = [
        [kernel.kind] * (len(options.kinds) > 1 or not kernel.group) + [kernel.group or ""]
        for kernel in kernels
    ]
    names = file_names([".".join(filter(None, words)) for words in parts])
    return {f".{name}": kernel for name, kernel in zip(names, kernels, strict=True)}
