"""`distgen import`: PLINK filesets into one VCF Zarr store."""

from collections.abc import Sequence
from typing import Any

from distgen.data.builds import spell_build
from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.opening import find_filesets
from distgen.data.genotypes.plink import SUFFIXES, PlinkSource
from distgen.data.genotypes.store_writer import write_store
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Location


def import_genotypes(
    sources: Location | Sequence[Location],
    out: Location,
    *,
    autosomes: int | None = None,
    build: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write PLINK filesets of the same samples as one VCF Zarr store.

    Args:
        sources: A prefix or one of its three files, a glob of filesets, or a sequence of those.
        out: The store's folder or URL. It is a store only once it is whole. An interrupted import of the same
            files with the same options goes on from its finished chunks.
        autosomes: How many the species has. The next four numbers are then X, Y, XY and MT, as with
            PLINK's --chr-set. By default this is told from the chromosomes.
        build: The genome build, such as "GRCh37". The store records it, so that it is never mixed with another.
        overwrite: Whether to replace a store at `out`.

    Returns:
        The counts of `samples`, `variants`, `chromosomes` and `filesets`, the `resumed_chunks` that an
        interrupted import had finished, and `notes` for the user on how the files were read.
    """
    filesets = find_filesets(sources)
    with current_runtime().stage("reading variants and samples"):
        files = [prefix + suffix for prefix in filesets for suffix in SUFFIXES]
        versions = dict(zip(files, files[0].each(File.version, files), strict=True))
        genotypes = Genotypes(PlinkSource(filesets, autosomes=autosomes))
    genotypes.source.build = spell_build(build)
    identity = (
        (sorted(map(repr, versions.items())), autosomes, genotypes.build) if all(versions.values()) else None
    )
    resumed = write_store(genotypes, out, identity=identity, overwrite=overwrite)
    return {
        "samples": genotypes.n_samples,
        "variants": genotypes.n_variants,
        "chromosomes": genotypes.variants["chromosome"].nunique(),
        "filesets": len(filesets),
        "resumed_chunks": resumed,
        "notes": list(genotypes.notes),
    }
