"""From what a user names to the genotypes there."""

import os
from collections.abc import Sequence
from glob import has_magic

from distgen.data.genotypes.plink import SUFFIXES, PlinkSource
from distgen.data.genotypes.view import Genotypes
from distgen.errors import DistgenError
from distgen.runtime.files import File
from distgen.runtime.outputs import Location
from distgen.runtime.staging import PARTIAL

_ACCEPTED = "Give a VCF Zarr store, the prefix of a PLINK .bed, .bim and .fam, or a glob of such filesets."


def open_genotypes(location: Location | Sequence[Location]) -> Genotypes:
    """Open a VCF Zarr store, a GenNet folder, or PLINK filesets as one cohort.

    Args:
        location: A store, a PLINK prefix or one of its three files, a glob of filesets, or a sequence of
            those. Each may be a URL. Filesets are put in the order of their chromosomes.
    """
    if folder := gennet_folder_at(location):
        from distgen.data.gennet_folder import (
            GenNetFolder,
        )  # It reads topologies, which stand on this package.

        return Genotypes(GenNetFolder(folder))
    files = _files(location)
    if len(files) == 1 and _is_store(files[0]):
        from distgen.data.genotypes.store import StoreSource  # Zarr is slow to load.

        return Genotypes(StoreSource(files[0]))
    return Genotypes(PlinkSource(find_filesets(location)))


def gennet_folder_at(location: object) -> File | None:
    """The folder, if `location` is one that holds a genotype.h5, or is that file."""
    if isinstance(location, list | tuple) and len(location) == 1:
        location = location[0]
    if not isinstance(location, str | os.PathLike):
        return None
    folder = File.at(location).removesuffix("/genotype.h5")
    with (matrix := folder + "/genotype.h5").reported_as(folder):
        return folder if matrix.exists() else None


def find_filesets(location: Location | Sequence[Location]) -> list[File]:
    """The prefix of each fileset that `location` names, once."""
    prefixes = list(dict.fromkeys(prefix for file in _files(location) for prefix in _prefixes(file)))
    for prefix in prefixes:
        for suffix in SUFFIXES:
            if not (prefix + suffix).exists():
                zipped = (prefix + suffix + ".gz").exists()
                remedy = (
                    f"Unpack {prefix}{suffix}.gz with gunzip." if zipped else "Put the three side by side."
                )
                raise DistgenError(
                    f"{prefix}{suffix} does not exist, and a PLINK fileset needs a .bed, a .bim and a .fam. "
                    + remedy
                )
    return prefixes


def _files(location: Location | Sequence[Location]) -> list[File]:
    locations = [location] if isinstance(location, str | os.PathLike) else list(location)
    if not locations:
        raise DistgenError(f"No genotypes were named. {_ACCEPTED}")
    return [File.at(each) for each in locations]


def _is_store(file: File) -> bool:
    names = (".zgroup", "zarr.json", "call_genotype/.zarray", f"{PARTIAL}/.zgroup.pending")
    return any((file + f"/{name}").exists() for name in names)


def _prefixes(file: File) -> list[File]:
    if any((file + suffix + zipped).exists() for zipped in ("", ".gz") for suffix in SUFFIXES):
        return [file]
    if _is_store(file):
        raise DistgenError(
            f"{file} is a Zarr store, and only PLINK filesets can be imported or joined. Use it alone, as it is."
        )
    is_glob = has_magic(file.url) and not file.exists()
    matches = file.glob() + (file + ".bed").glob() if is_glob else [file]
    members = [match.removesuffix(".gz") for match in matches]
    prefixes = [each.removesuffix(each.url[-4:]) for each in members if each.url.endswith(SUFFIXES)]
    if not prefixes:
        cause = "matches no PLINK fileset" if is_glob else "is neither a store nor a PLINK fileset"
        raise DistgenError(f"{file} {cause}. {_ACCEPTED}")
    return prefixes
