"""BCF, cut into regions by bio2zarr and decoded by the htslib in cyvcf2."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from distgen.data.importing.reader import AGAIN, BATCH_CALLS, Converted, People, Piece, Reader, Shard, on_disk
from distgen.data.importing.sifting import QUALITY_KEYS, Batch, Sifter, copies_of_alt, variant_table
from distgen.data.importing.text import Text
from distgen.data.importing.vcf import CAUSES
from distgen.data.importing.vcf_header import Header, digest
from distgen.data.limits import require_at_most
from distgen.errors import DistgenError, require_extra
from distgen.ops.calling import HAPLOID, NO_CALL, NO_SECOND_ALLELE, Calls, Dosages, call_alleles
from distgen.ops.genotype_text import NO_SUCH_ALLELE, NOT_A_DOSAGE, POLYPLOID

MAGIC = b"BCF\x02"
# A record with all its fields may take a hundred bytes a sample.
_CALLS_HELD = BATCH_CALLS // 4


class BcfReader(Reader):
    holds_gil = True

    def __init__(self, text: Text) -> None:
        self._text, self.files = text, [text.file]
        self._library()
        header = self._header()
        self.listing, self.build, self.rated = digest(header.columns), header.build, header.rated
        self._n_samples = header.n_samples
        self._indexed_records: int | None = None

    def people(self) -> People:
        return self._header().people()

    def pieces(self, size: int) -> list[Piece]:
        """One, unless the file is on a disk with an index that is no older."""
        file, index, regions = self._text.file, self._text.file + ".csi", [None]
        fresh = file.is_local and index.exists() and Path(index).stat().st_mtime >= Path(file).stat().st_mtime
        if fresh and self._text.size > size:
            cutter = require_extra("bio2zarr.vcf_utils", "vcf", f"Reading {file}")
            with self._reported(index), cutter.VcfFile(Path(file), Path(index)) as opened:
                self._indexed_records = sum(opened.index.record_counts)
                regions = list(opened.partition_into_regions(target_part_size=size))
        return [Piece(str(region), partial(self._batches, region)) for region in regions]

    def assemble(self, pieces: list[Converted]) -> Shard:
        # A region ends without a word where htslib cannot read on.
        found, listed = sum(piece.counts.get("records", 0) for piece in pieces), self._indexed_records
        if listed not in (None, found):
            raise DistgenError(
                f"{self.files[0]} gave {found:,} records, and its .csi lists {listed:,}. One of them is damaged "
                "or out of date. Index it again with bcftools index --force, or delete the .csi."
            )
        return super().assemble(pieces)

    def _library(self) -> Any:
        library = require_extra("cyvcf2.cyvcf2", "vcf", f"Reading {self.files[0]}")
        library.set_htslib_log_level(0)
        return library

    def _header(self) -> Header:
        with self._text.open() as stream:
            size = int.from_bytes(stream.read(9)[5:], "little")
            require_at_most("bytes on one line", size, f"The header of {self.files[0]}")
            if len(text := stream.read(size)) < size:
                raise DistgenError(
                    f"{self.files[0]} is cut off: its header should have {size:,} bytes and has {len(text):,}. "
                    + AGAIN
                )
        return Header.read(self.files[0], io.BytesIO(text))

    @contextmanager
    def _reported(self, file: object) -> Iterator[None]:
        try:
            yield
        except (DistgenError, MemoryError):
            raise
        except Exception as error:  # cyvcf2 raises no narrower class.
            raise DistgenError(f"{file} is cut off or damaged: {error}. {AGAIN}") from None

    def _batches(self, region: Any, sifter: Sifter) -> Iterator[Batch]:
        with on_disk(self.files[0], sifter.rules.scratch) as path, self._reported(self.files[0]):
            opened = self._library().VCF(str(path))
            try:
                # A region also gives the deletions that start before it and reach into it.
                records = (
                    (record for record in opened(str(region)) if region.start <= record.POS)
                    if region
                    else opened
                )
                while batch := list(islice(records, min(1 + _CALLS_HELD // self._n_samples, 10_000))):
                    yield self._batch(batch, sifter)
            finally:
                opened.close()

    def _batch(self, records: list[Any], sifter: Sifter) -> Batch:
        rated = sifter.rules.min_info is not None
        described = [
            (
                *(record.CHROM, record.POS, record.ID or ".", record.REF, ",".join(record.ALT) or "."),
                *(record.FILTER or ".", _quality(record) if rated else None),
            )
            for record in records
        ]
        variants = variant_table([list(column) for column in zip(*described, strict=True)])
        keys = [record.FORMAT for record in records]
        rows = sifter.choose(variants, np.array([bool({"GT", "DS", "GP"} & set(each)) for each in keys]))
        variants, called = variants.take(rows), np.array(["GT" in keys[row] for row in rows], bool)
        wanted = sifter.rules.need_dosages(variants)
        calls = np.full((len(rows), self._n_samples), NO_CALL, np.int8)
        dosages = np.full(calls.shape, np.nan, np.float32) if wanted or not called.all() else None
        for place, row in enumerate(rows):
            key = next((key for key in ("DS", "GP") if key in keys[row]), None)
            if called[place]:
                self._read_calls(records[row], calls[place])
                sifter.counts["with_calls_and_dosages"] += key is not None
            if key and dosages is not None and (wanted or not called[place]):
                self._read_dosages(records[row], key, calls[place], dosages[place])
        return sifter.batch(variants, calls, dosages, called=called)

    def _read_calls(self, record: Any, out: Calls) -> None:
        # As it is stored. cyvcf2's own array of alleles takes twenty times as long.
        alleles = record.format("GT", "Integer")
        if alleles.shape[1] > 2:
            raise self._fault(record, POLYPLOID)
        if alleles.shape[1] == 1:
            alleles = np.pad(alleles, ((0, 0), (0, 1)), constant_values=NO_SECOND_ALLELE)
        if not call_alleles(alleles.reshape(-1), 1 + len(record.ALT), out):
            raise self._fault(record, NO_SUCH_ALLELE)

    def _read_dosages(self, record: Any, key: str, calls: Calls, out: Dosages) -> None:
        with np.errstate(invalid="ignore"):  # BCF's missing values are signalling NaNs.
            values, n_alleles = record.format(key, "Float") + 0, 1 + len(record.ALT)
        if key == "DS":
            out[:] = values[:, 0]
        elif values.shape[1] > 1:
            total, copies = np.nansum(values, axis=1), copies_of_alt(n_alleles)
            if values.shape[1] not in (n_alleles, len(copies)) or (abs(total[total > 0] - 1) > 0.05).any():
                raise self._fault(record, NOT_A_DOSAGE)
            haploid = np.count_nonzero(~np.isnan(values), axis=1) == n_alleles
            diploid = values @ copies[: values.shape[1]]
            out[:] = np.where(total > 0, np.where(haploid, values[:, 1], diploid), np.nan)
            if "GT" not in record.FORMAT:
                calls[haploid & (total > 0)] = HAPLOID
        if (values < 0).any() or (out > 2.01).any():
            raise self._fault(record, NOT_A_DOSAGE)

    def _fault(self, record: Any, fault: int) -> DistgenError:
        return DistgenError(
            f"{self.files[0]}, the record of {record.CHROM}:{record.POS}: a sample {CAUSES[fault]}. Correct "
            "it, or remove the record."
        )


def _quality(record: Any) -> float | None:
    for key, value in record.INFO:
        first = value[0] if isinstance(value, tuple) else value
        if key in QUALITY_KEYS and isinstance(first, int | float):
            return float(f"{first:.6g}")  # As it was written, before it became a float32.
    return None
