"""Reading GCTA's binary relationship matrix."""

import os
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.genotypes.source import sample_index
from distgen.data.ids import People
from distgen.data.limits import require_shape
from distgen.data.tables import InputFile, Table
from distgen.errors import DistgenError
from distgen.runtime.files import File


class GctaFile:
    """PREFIX.grm.bin, the float32 lower triangle by rows, and the people of PREFIX.grm.id.

    Args:
        prefix: The prefix, or any of its files.
    """

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        stem = _stem(prefix)
        self.prefix, self._file = stem.url, stem + ".grm.bin"
        self._name = self._file.url
        self.samples = _read_ids(Table(stem + ".grm.id", "--grm"))
        self.n_samples = len(self.samples)
        require_shape(f"{self.prefix}.grm.id", samples=self.n_samples)
        found = self._file.size()
        expected = 4 * triangle_size(self.n_samples)
        if found != expected:
            raise DistgenError(
                f"{self._name} has {found:,} bytes, and the {self.n_samples:,} people of its .grm.id need "
                f"{expected:,}. One of the two is cut short or from another run: copy or compute both again."
            )

    def rows_of(self, samples: pd.MultiIndex) -> NDArray[np.int64]:
        """Each person's row, or -1."""
        wanted = People(samples)
        rows = People(self.samples).match(wanted.fid, wanted.iid)
        if (twice := pd.Index(rows).duplicated() & ~samples.duplicated() & (rows >= 0)).any():
            raise DistgenError(
                f"{self.prefix}.grm.id has no family IDs, and the IID {samples[twice.argmax()][1]!r} is that of "
                "several people. Give it the FID and IID of the genotypes."
            )
        return rows

    def read_rows(self, start: int, stop: int) -> NDArray[np.float32]:
        """The lower triangle of these rows, diagonal included, flat. Safe to call from several threads."""
        if not 0 <= start <= stop <= self.n_samples:
            raise IndexError(f"Rows {start} to {stop} are not among the {self.n_samples} of {self._name}.")
        entries = np.empty(triangle_size(stop) - triangle_size(start), "<f4")
        self._file.read_into([(4 * triangle_size(start), entries)])
        return entries


def read_list(location: str | os.PathLike[str]) -> list[str]:
    """The prefixes in a list for --mgrm, one on each line.

    As for GCTA, a relative one counts from the working folder. If it is not there, it counts from the list's.
    """
    file = InputFile(location, "--mgrm")
    with file.open() as stream:
        lines = [line.strip().strip('"') for line in stream.read().decode("utf-8-sig").splitlines()]
    folder, prefixes = File.at(location).location.rpartition("/")[0], []
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        places = [line, f"{folder}/{line}"]
        if not (found := [place for place in places if (_stem(place) + ".grm.id").exists()]):
            raise DistgenError(
                f"{file.name}, line {number}, names {line[:200]!r}, and there is no such .grm.id. Put the prefix "
                "of one kernel, and nothing else, on each line."
            )
        prefixes.append(found[0])
    if not prefixes:
        raise DistgenError(f"{file.name} is empty. Put the prefix of one kernel on each line.")
    return prefixes


def _stem(prefix: str | os.PathLike[str]) -> File:
    given = File.at(prefix)
    # A prefix may itself end in ".grm".
    suffix = re.search(r"\.grm(\.bin|\.N\.bin|\.id)?$", given.url)
    return given.removesuffix(suffix[0]) if suffix and not (given + ".grm.id").exists() else given


def triangle_size(n: int) -> int:
    return int(n) * (int(n) + 1) // 2


def _read_ids(table: Table) -> pd.MultiIndex:
    # A delimiter at the end of each line is no column.
    width = max((place + 1 for row in table.head for place, cell in enumerate(row) if cell), default=0)
    if width not in (1, 2):
        raise DistgenError(f"{table.name} has {width} columns. It needs FID and IID on each line.")
    # PLINK 2 can write a header, and the IID alone.
    ids = table.read(range(width), header=table.head[0][width - 1].lstrip("#") == "IID")
    if (lacking := ids[width - 1] == "").any():
        raise DistgenError(
            f"{table.where(lacking.idxmax())}, has no IID. Restore the file as it was written."
        )
    families = ids[0] if width == 2 else ["0"] * len(ids)
    return sample_index(families, ids[width - 1], table.name, ids.index.to_numpy())
