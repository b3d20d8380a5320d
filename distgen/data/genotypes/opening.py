"""From what a user names to the genotypes there."""

import os
from collections.abc import Sequence
from glob import has_magic
from shlex import quote
from typing import Any

from distgen.data.genotypes.datasets import genotypes_from_dataset
from distgen.data.genotypes.formats import Inputs, files_to_import, format_of, gather, is_index
from distgen.data.genotypes.plink import SUFFIXES, PlinkSource
from distgen.data.genotypes.view import Genotypes
from distgen.errors import DistgenError
from distgen.runtime.files import File
from distgen.runtime.outputs import Location
from distgen.runtime.staging import PARTIAL

_ACCEPTED = (
    "Give a VCF Zarr store, the prefix of a PLINK .bed, .bim and .fam, or a glob of such filesets. `distgen import` "
    "also takes .vcf, .vcf.gz, .bcf, .pgen, .ped and .bgen files."
)


def open_genotypes(location: Location | Sequence[Location] | Any) -> Genotypes:
    """Open a VCF Zarr store, a GenNet folder, PLINK filesets or an sgkit Dataset as one cohort.

    Args:
        location: A store, a PLINK prefix or one of its three files, a glob of filesets, or a sequence of
            those. Each may be a URL. Filesets are put in the order of their chromosomes.
    """
    if hasattr(location, "data_vars"):
        return genotypes_from_dataset(location)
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


def find_inputs(location: Location | Sequence[Location], sample: File | None) -> Inputs | list[File]:
    """What `import` is given: files that must be converted, or else the prefixes of PLINK 1 filesets."""
    named = _files(location)
    named = [file for file in named if not is_index(file)] or named
    found = {file: files_to_import(file) for file in named if format_of(file) or not _filesets(file)}
    if not any(found.values()):
        return find_filesets(named)
    if others := [file for file in named if not found.get(file)]:
        one = next(files[0] for files in found.values() if files)
        raise DistgenError(f"{one} is {format_of(one)}, and {others[0]} is not. Name files of one format.")
    return gather([file for files in found.values() for file in files], sample)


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
    if not all(isinstance(each, str | os.PathLike) for each in locations):
        raise DistgenError(f"The genotypes are a {type(location).__name__} that names no files. {_ACCEPTED}")
    return [File.at(each) for each in locations]


def _is_store(file: File) -> bool:
    names = (".zgroup", "zarr.json", "call_genotype/.zarray", f"{PARTIAL}/.zgroup.pending")
    return any((file + f"/{name}").exists() for name in names)


def _filesets(file: File) -> list[File]:
    if any((file + suffix + zipped).exists() for zipped in ("", ".gz") for suffix in SUFFIXES):
        return [file]
    matches = file.glob() + (file + ".bed").glob() if _is_glob(file) else [file]
    members = [match.removesuffix(".gz") for match in matches]
    return [each.removesuffix(each.url[-4:]) for each in members if each.url.endswith(SUFFIXES)]


def _prefixes(file: File) -> list[File]:
    if prefixes := _filesets(file):
        return prefixes
    if _is_store(file):
        raise DistgenError(
            f"{file} is a Zarr store, which cannot be imported or joined. Use it alone, as it is."
        )
    if others := files_to_import(file):
        raise DistgenError(
            f"{others[0]} is {format_of(others[0])}, which must be imported first: run "
            f"distgen import {quote(file.url)} --out cohort.vcz, and give that store instead."
        )
    cause = "matches no PLINK fileset" if _is_glob(file) else "is neither a store nor a PLINK fileset"
    raise DistgenError(f"{file} {cause}. {_ACCEPTED}")


def _is_glob(file: File) -> bool:
    return has_magic(file.url) and not file.exists()
