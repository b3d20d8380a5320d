"""BGEN 1.1 to 1.3 with its .sample. The package bgen decodes the probabilities."""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from distgen.data.genotypes.source import sample_index
from distgen.data.importing.reader import AGAIN, BATCH_CALLS, People, Piece, Reader, local_copy
from distgen.data.importing.sifting import SCHEMA, Batch, Sifter, copies_of_alt, variant_table
from distgen.data.limits import require_room, require_shape
from distgen.data.tables import Table
from distgen.errors import DistgenError, require_extra
from distgen.ops.calling import HAPLOID, NO_CALL
from distgen.runtime.files import File

# Where the variants start, the header's length, the counts of variants and of samples, and the magic.
_HEADER = struct.Struct("<IIII4s")
_HAS_IDS = 1 << 31


class BgenReader(Reader):
    """The first allele is REF and the second is counted."""

    holds_gil = True

    def __init__(self, files: list[File]) -> None:
        self.files = files
        file = files[0]
        require_extra("bgen", "bgen", f"Reading {file}")
        self._size = file.size()
        head = file.read(0, _HEADER.size) if self._size >= _HEADER.size + 4 else bytes(_HEADER.size)
        offset, length, self._n_variants, self._n_samples, magic = _HEADER.unpack(head)
        if magic not in (b"bgen", bytes(4)) or not _HEADER.size <= length <= offset:
            raise DistgenError(f"{file} is not a BGEN file, or is cut off in its header. {AGAIN}")
        self._ids, self._start = length + 4, offset + 4
        # No variant takes fewer than 16 bytes.
        if self._start + 16 * self._n_variants > self._size:
            raise DistgenError(
                f"{file} is cut off or damaged: its header of {self._start:,} bytes and {self._n_variants:,} "
                f"variants cannot fit its {self._size:,} bytes. {AGAIN}"
            )
        require_shape(file, samples=self._n_samples, variants=self._n_variants)
        self._flags = int.from_bytes(file.read(length, length + 4), "little")
        self._layout = self._flags >> 2 & 15
        if self._layout not in (1, 2) or self._flags & 3 == 3 or not self._n_samples:
            raise DistgenError(f"{file} is not BGEN 1.1, 1.2 or 1.3 with samples. Convert it with qctool.")
        if not self._flags & _HAS_IDS and len(files) == 1:
            raise DistgenError(f"{file} does not name its samples. Give its .sample file with --sample.")
        require_room(self._start, f"the header of {file}")
        listed = [file.read(length, self._start), *(sample.read() for sample in files[1:])]
        self.listing = self._n_samples, *map(xxhash.xxh3_128_hexdigest, listed)

    def people(self) -> People:
        own = self._own_ids()
        if len(self.files) == 1:
            return People(sample_index(own, own, str(self.files[0])), has_family_ids=False)
        file, sample = self.files
        people = _read_sample(sample)
        if len(people.samples) != self._n_samples:
            raise DistgenError(
                f"{file} holds {self._n_samples:,} samples, and {sample} lists {len(people.samples):,}. Give the "
                ".sample that came with it, unchanged, with --sample."
            )
        families, ids = (people.samples.get_level_values(level) for level in range(2))
        spellings = ids, families, families + "_" + ids
        # Some IDs may have been replaced, as those of people who withdrew are.
        listed = max(spellings, key=lambda each: (own.isin(each).sum(), len(own) and (own == each).sum()))
        if (shared := own.isin(listed)).sum() > len(own) / 2 and (own != listed)[shared].any():
            raise DistgenError(
                f"{sample} lists the samples of {file} in another order than the file itself does. Give the "
                ".sample that came with it, unchanged, with --sample."
            )
        return people

    def pieces(self, size: int) -> list[Piece]:
        cuts = [(self._start, 0)]
        for count, end in enumerate(self._variant_ends(), 1):
            if end - cuts[-1][0] >= size or count == self._n_variants:
                cuts.append((end, count))
        if cuts[-1][0] != self._size:
            raise DistgenError(
                f"{self.files[0]} has {self._size:,} bytes, and the {self._n_variants:,} variants that its header "
                f"counts end at {cuts[-1][0]:,}. {AGAIN} Join BGEN files with cat-bgen, not with cat."
            )
        return [
            Piece(start, partial(self._batches, start, stop, last - first))
            for (start, first), (stop, last) in pairwise(cuts)
        ]

    def _own_ids(self) -> pd.Index:
        if not self._flags & _HAS_IDS:
            return pd.Index([], dtype=str)
        block, at = self.files[0].read(self._ids, self._start), 8
        ids: list[str] = []
        while len(ids) < self._n_samples and at + 2 <= len(block):
            start, at = at + 2, at + 2 + int.from_bytes(block[at : at + 2], "little")
            ids.append(block[start:at].decode(errors="replace"))
        if len(ids) < self._n_samples or at > len(block):
            raise DistgenError(
                f"{self.files[0]} is damaged: its header counts {self._n_samples:,} samples, and names "
                f"{len(ids):,}. {AGAIN}"
            )
        return pd.Index(ids, dtype=str)

    def _variant_ends(self) -> Iterator[int]:
        """Step from variant to variant by their lengths, which needs no index and works on any storage."""
        old, at = self._layout == 1, self._start
        with self.files[0].open() as stream:
            read, seek = stream.read, stream.seek

            def number(width: int) -> int:
                nonlocal at
                seek(min(at, self._size))
                at += width
                return int.from_bytes(read(width), "little")

            for count in range(self._n_variants):
                at += 4 * old
                for _ in range(3):
                    at = number(2) + at
                at += 4
                for _ in range(2 if old else number(2)):
                    at = number(4) + at
                at = (6 * self._n_samples if old and not self._flags & 3 else number(4)) + at
                if at > self._size:
                    raise DistgenError(
                        f"{self.files[0]} is cut off or damaged: its header counts {self._n_variants:,} variants, "
                        f"and its {self._size:,} bytes hold {count:,}. {AGAIN}"
                    )
                yield at

    def _batches(self, start: int, stop: int, count: int, sifter: Sifter) -> Iterator[Batch]:
        file = self.files[0]
        library = require_extra("bgen", "bgen", f"Reading {file}")
        # The library seeks only through an index, so it is given the piece as a file of its own.
        header = _HEADER.pack(20, 20, count, self._n_samples, b"bgen") + struct.pack("<I", self._flags & 63)
        try:
            with (
                local_copy(file, start, stop, sifter.rules.scratch, header) as path,
                library.BgenReader(str(path), delay_parsing=True) as opened,
            ):
                while records := list(islice(opened, min(1 + BATCH_CALLS // self._n_samples, 10_000))):
                    yield self._batch(records, sifter)
        except (ValueError, RuntimeError, IndexError) as error:
            raise DistgenError(f"{file} is damaged (bgen: {error}). {AGAIN}") from None

    def _batch(self, records: list[Any], sifter: Sifter) -> Batch:
        described = [
            (
                *(
                    record.chrom or "0",
                    record.pos,
                    (record.rsid != "." and record.rsid) or record.varid or ".",
                ),
                *(record.alleles[0], ",".join(record.alleles[1:]) or ".", ".", None),
            )
            for record in records
        ]
        variants = variant_table([list(column) for column in zip(*described, strict=True)])
        rows, rules = sifter.choose(variants), sifter.rules
        calls = np.full((len(rows), self._n_samples), NO_CALL, np.int8)
        dosages, info = np.empty(calls.shape, np.float32), np.ones(len(rows))
        kept = slice(None) if rules.samples is None else rules.samples
        for place, row in enumerate(rows):
            record = records[row]
            ploidy = record.ploidy
            if ploidy.max() > 2:
                raise DistgenError(
                    f"{self.files[0]}, the variant at {record.chrom}:{record.pos}: a sample has {ploidy.max()} "
                    "alleles, and only haploid and diploid calls are read. Choose other variants with --extract."
                )
            if len(record.alleles) == 2 and rules.min_info is None:
                dosages[place] = record.alt_dosage
            else:
                dosages[place], variances = _moments(record, ploidy)
                info[place] = _impute_info(dosages[place, kept], variances[kept], ploidy[kept])
            if ploidy.min() < 2:
                dosages[place, ploidy == 0] = np.nan
                calls[place, (ploidy == 1) & ~np.isnan(dosages[place])] = HAPLOID
        variants = variants.take(rows).set_column(len(SCHEMA) - 1, "quality", pa.array(info))
        if rules.min_info is not None:
            rows = sifter.choose(variants)
            variants, calls, dosages = variants.take(rows), calls[rows], dosages[rows]
        return sifter.batch(variants, calls, dosages, called=False)


def _moments(record: Any, ploidy: NDArray[np.uint8]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The mean and the variance of each sample's count of the second allele."""
    probabilities, n_alleles = record.probabilities, len(record.alleles)
    none = 0 * probabilities[:, 0]
    if n_alleles < 2:
        return none, none
    first = probabilities[:, 1]
    if probabilities.shape[1] == n_alleles:
        return first, first * (1 - first)
    if record.is_phased:
        second = np.where(ploidy == 2, probabilities[:, n_alleles + 1], none)
        return first + second, first * (1 - first) + second * (1 - second)
    copies = copies_of_alt(n_alleles)
    mean, square = (np.where(ploidy == 2, probabilities @ weights, first) for weights in (copies, copies**2))
    return mean, square - mean**2


def _impute_info(means: NDArray[Any], variances: NDArray[Any], ploidy: NDArray[np.uint8]) -> float:
    """IMPUTE's INFO: one less the calls' uncertainty over what it would be with only the frequency known."""
    known = ~np.isnan(means) & (ploidy > 0)
    alleles, copies = ploidy[known].sum(dtype=float), means[known].sum(dtype=float)
    if not 0 < copies < alleles:
        return 1.0
    return 1 - variances[known].sum(dtype=float) / (copies * (1 - copies / alleles))


def _read_sample(file: File) -> People:
    """A header, a line of the columns' types, and the samples. ID_1 and ID_2 are FID and IID."""
    table = Table(file, "--sample")
    if len(table.head) < 2 or table.head[1][0] != "0":
        raise DistgenError(
            f"{file} is not a .sample: its second line should give the columns' types, starting with 0. Give the "
            "file that came with the BGEN."
        )
    paired = table.width > 1 and table.head[1][1] == "0" and table.head[0][1].lower() != "missing"
    cells = table.read([0, int(paired)], header=True)[1:]
    return People(sample_index(cells[0], cells[int(paired)], str(file), cells.index.to_numpy()), paired)
