"""From what a user names to the files of one format, each with its companions."""

from collections.abc import Sequence
from dataclasses import dataclass
from glob import has_magic

from distgen.data.genotypes.chromosomes import natural_order
from distgen.errors import DistgenError
from distgen.runtime.files import File

#: The suffixes of the formats that must be imported. Those of a set come with the calls' first.
SETS = {
    "PLINK 2": ((".pgen",), (".pvar", ".pvar.zst"), (".psam",)),
    "PLINK text": ((".ped",), (".map",)),
    "BGEN": ((".bgen",),),
    "VCF": ((".vcf.gz", ".vcf.bgz", ".bcf", ".vcf"),),
}
# What a glob catches beside the genotypes.
_INDEXES = (".tbi", ".csi", ".bgi", ".sample", ".md5", ".log")


@dataclass(frozen=True)
class Inputs:
    """A key of `SETS`, and for each file of calls, that file and its companions."""

    format: str
    sets: list[list[File]]


def format_of(file: File) -> str | None:
    """The format that a file's name shows."""
    return next((name for name, members in SETS.items() if file.url.endswith(sum(members, ()))), None)


def files_to_import(file: File) -> list[File]:
    """Those that a name, a prefix or a glob stands for."""
    if has_magic(file.url) and not file.exists():
        matches = [
            *file.glob(),
            *(match for members in SETS.values() for match in (file + members[0][0]).glob()),
        ]
        return [match for match in matches if format_of(match)]
    if format_of(file):
        return [file]
    return [file + suffix for members in SETS.values() for suffix in members[0] if (file + suffix).exists()]


def is_index(file: File) -> bool:
    return file.url.endswith(_INDEXES)


def gather(files: Sequence[File], sample: File | None) -> Inputs:
    """Group `files_to_import` into sets. `sample` lists the people of every BGEN file."""
    format_ = format_of(files[0])
    assert format_ is not None
    if other := next((file for file in files if format_of(file) != format_), None):
        raise DistgenError(
            f"{files[0]} is {format_}, and {other} is {format_of(other)}. Name files of one format, by their "
            "full names or with a glob such as 'chr*.vcf.gz'."
        )
    members = SETS[format_]
    if len(members) > 1:
        stems = [file.removesuffix(next(filter(file.url.endswith, sum(members, ())))) for file in files]
        sets = [[_member(stem, suffixes, format_) for suffixes in members] for stem in dict.fromkeys(stems)]
    else:
        sets = [[file] for file in dict.fromkeys(files)]
    if format_ == "BGEN":
        for each in sets:
            beside = each[0].removesuffix(".bgen") + ".sample"
            each += [sample] if sample else [beside] if beside.exists() else []
    return Inputs(format_, sorted(sets, key=lambda each: natural_order(each[0].url)))


def _member(stem: File, suffixes: Sequence[str], format_: str) -> File:
    for suffix in suffixes:
        if (stem + suffix).exists():
            return stem + suffix
    needed = ", ".join(suffixes[0] for suffixes in SETS[format_])
    raise DistgenError(
        f"{stem}{suffixes[0]} does not exist, and {format_} needs {needed}. Put them side by side."
    )
