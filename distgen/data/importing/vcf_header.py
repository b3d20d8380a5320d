"""The header that VCF and BCF share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import pandas as pd
import xxhash

from distgen.data.builds import build_in
from distgen.data.genotypes.source import sample_index
from distgen.data.importing.reader import AGAIN, People
from distgen.data.importing.sifting import QUALITY_KEYS
from distgen.data.limits import require_shape
from distgen.errors import DistgenError
from distgen.runtime.files import File

BOM = b"\xef\xbb\xbf"
_COLUMNS = [b"#CHROM", b"POS", b"ID", b"REF", b"ALT", b"QUAL", b"FILTER", b"INFO", b"FORMAT"]
_BUILD_OF_CHROMOSOME_1 = {
    "247249719": "NCBI36",
    "249250621": "GRCh37",
    "248956422": "GRCh38",
    "248387328": "CHM13",
    "197195432": "NCBIM37",
    "195471971": "GRCm38",
    "195154279": "GRCm39",
}


@dataclass(frozen=True)
class Header:
    """`columns` is the line that names the samples. `declared` holds such as FORMAT/DS and INFO/R2."""

    file: File
    columns: bytes
    declared: frozenset[str]
    build: str | None

    @classmethod
    def read(cls, file: File, lines: Iterable[bytes]) -> Self:
        meta: list[str] = []
        line = b""
        for written in lines:
            line = written.removeprefix(BOM).rstrip()
            if line.startswith(b"##"):
                meta.append(line.decode(errors="replace"))
            elif line:
                break
        if not meta and not line.startswith(b"#CHROM"):
            cause = "it starts with neither ##fileformat nor #CHROM" if line else "it is empty"
            raise DistgenError(f"{file} is not a VCF or a BCF: {cause}. Check that it is the right file.")
        if not line.startswith(b"#CHROM"):
            raise DistgenError(f"{file} is cut off or damaged: its header has no line #CHROM. {AGAIN}")
        names = line.split(b"\t", len(_COLUMNS))
        if names[:8] != _COLUMNS[:8] or names[8:9] not in ([], _COLUMNS[8:]):
            raise DistgenError(
                f"{file}, line {len(meta) + 1}: the columns must be {b' '.join(_COLUMNS).decode()} and the "
                "samples, divided by tabs. Correct the line."
            )
        if len(names) <= len(_COLUMNS):
            raise DistgenError(f"{file} lists sites, and no samples. Give a file with genotypes.")
        header = "\n".join(meta)
        declared = re.findall(r"^##(INFO|FORMAT)=<ID=([^,>]+)", header, re.MULTILINE)
        found = cls(file, line, frozenset(map("/".join, declared)), header_build(header))
        require_shape(file, samples=found.n_samples)
        return found

    @property
    def n_samples(self) -> int:
        return self.columns.count(b"\t") + 1 - len(_COLUMNS)

    @property
    def has_dosages(self) -> bool:
        return bool(self.declared & {"FORMAT/DS", "FORMAT/GP"})

    @property
    def rated(self) -> bool:
        return self.has_dosages or any(f"INFO/{key}" in self.declared for key in QUALITY_KEYS)

    def people(self) -> People:
        try:
            ids = pd.Index(self.columns.decode().split("\t")[len(_COLUMNS) :], dtype=str)
        except UnicodeDecodeError:
            raise DistgenError(f"The samples' names in {self.file} are not UTF-8. Save it as that.") from None
        return People(sample_index(ids, ids, str(self.file)), has_family_ids=False)


def digest(columns: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(columns)


def header_build(header: str) -> str | None:
    """The length of chromosome 1 decides, because a lifted file may still name its old reference."""
    length = re.search(r"^##contig=<ID=(?:chr)?1,(?:.*,)?length=(\d+)", header, re.MULTILINE)
    if length and length[1] in _BUILD_OF_CHROMOSOME_1:
        return _BUILD_OF_CHROMOSOME_1[length[1]]
    named = re.findall(r"^##reference=(.*)|^##contig=.*\bassembly=([^,>\n]*)", header, re.MULTILINE)
    return build_in(" ".join({one or other for one, other in named}))
