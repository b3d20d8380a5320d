"""`distgen kernel`: write a kernel in GCTA's format."""

from typing import Any

from distgen.data.cohort import Cohort
from distgen.errors import require_choice
from distgen.kernels.gcta import SUFFIXES, write_gcta
from distgen.kernels.product import ProductKernel
from distgen.kernels.standardized import Standardized
from distgen.runtime.outputs import Location, staged_files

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
