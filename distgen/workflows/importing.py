"""`distgen import`: PLINK filesets into one VCF Zarr store."""

from collections.abc import Sequence

from distgen.data.builds import spell_build
from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.opening import find_filesets
from distgen.data.genotypes.plink import PlinkSource
from distgen.data.genotypes.store_writer import CONTENTS, write_store
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_folder


def import_genotypes(
    sources: Location | Sequence[Location],
    out: Location,
    *,
    autosomes: int | None = None,
    build: str | None = None,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write PLINK filesets of the same samples as one VCF Zarr store.

    Args:
        sources: A prefix or one of its three files, a glob of filesets, or a sequence of those.
        out: The store's folder. It appears whole or not at all.
        autosomes: How many the species has. The next four numbers are then X, Y, XY and MT, as with
            PLINK's --chr-set. By default this is told from the chromosomes.
        build: The genome build, such as "GRCh37". The store records it, so that it is never mixed with another.
        overwrite: Whether to replace a store at `out`.

    Returns:
        The counts of `samples`, `variants`, `chromosomes` and `filesets`.
    """
    filesets = find_filesets(sources)
    with staged_folder(out, owns=CONTENTS, overwrite=overwrite) as folder:
        with current_runtime().stage("Reading variants and samples"):
            genotypes = Genotypes(PlinkSource(filesets, autosomes=autosomes))
        genotypes.source.build = spell_build(build)
        write_store(genotypes, folder)
    return {
        "samples": genotypes.n_samples,
        "variants": genotypes.n_variants,
        "chromosomes": genotypes.variants["chromosome"].nunique(),
        "filesets": len(filesets),
    }
