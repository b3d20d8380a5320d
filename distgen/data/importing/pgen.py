"""PLINK 2 filesets: a .pgen of calls, which pgenlib decodes, a .pvar of variants and a .psam of samples."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pyarrow import csv

from distgen.data.genotypes.plink_tables import read_bim, read_fam
from distgen.data.genotypes.source import Indices, numbered_traits, sample_index
from distgen.data.importing.reader import AGAIN, BATCH_CALLS, People, Piece, Reader, on_disk
from distgen.data.importing.sifting import Batch, Sifter, count_alleles, recorded_quality, variant_table
from distgen.data.importing.vcf_header import header_build
from distgen.data.limits import require_shape
from distgen.data.tables import Table
from distgen.errors import DistgenError, require_extra
from distgen.ops.calling import UNCERTAIN
from distgen.ops.packed import packed_width
from distgen.runtime.files import File

_MAGIC = b"\x6c\x1b"
_HEADER = struct.Struct("<2sBIIB")
_NEEDED = ("CHROM", "POS", "ID", "REF", "ALT")


class PgenReader(Reader):
    def __init__(self, files: list[File]) -> None:
        self.files = files
        pgen = files[0]
        require_extra("pgenlib", "pgen", f"Reading {pgen}")
        head = pgen.read(0, _HEADER.size) if pgen.size() > _HEADER.size else bytes(_HEADER.size)
        magic, mode, self._n_variants, self._n_samples, layout = _HEADER.unpack(head)
        if magic != _MAGIC or mode < 2:
            raise DistgenError(
                f"{pgen} is not a PLINK 2 .pgen, or is cut off in its header. Write it with plink2 --make-pgen."
            )
        require_shape(pgen, samples=self._n_samples, variants=self._n_variants)
        # Records of variable length have room for dosages only if their types take a whole byte.
        self._may_hold_dosages = mode in (3, 4) or (mode >= 0x10 and 4 <= layout & 15 < 8)
        with _opened_pvar(files[1]) as (notes, _, _):
            self.build = header_build(notes)
        self.listing = self._n_samples, xxhash.xxh3_128_hexdigest(files[2].read())
        # pgenlib's index of the variants, and its buffers.
        self.task_bytes = 17 * self._n_variants + 200 * self._n_samples

    def people(self) -> People:
        people = _read_psam(self.files[2])
        self._require_count(len(people.samples), self._n_samples, "samples", self.files[2])
        return people

    def pieces(self, size: int) -> list[Piece]:
        pgen, variants = self.files[0], _read_pvar(self.files[1])
        self._require_count(len(variants), self._n_variants, "variants", self.files[1])
        alleles = count_alleles(variants)
        several = np.flatnonzero(alleles > 2)
        self._multiallelic = several, alleles[several]
        step, rows = len(variants), np.arange(len(variants))
        if pgen.is_local:
            with self._opened(None):
                # Rare variants take next to no space, so their calls are the measure of the work.
                step = 1 + max(4 * size // packed_width(self._n_samples), len(variants) // 256)
        return [
            Piece(start, partial(self._batches, start, variants.take(rows[start : start + step])))
            for start in range(0, len(variants), step)
        ]

    def _require_count(self, listed: int, held: int, what: str, table: File) -> None:
        if listed != held:
            raise DistgenError(
                f"{self.files[0]} holds {held:,} {what}, and {table} lists {listed:,}. One is cut off or damaged, "
                "or they do not belong together. Copy or write all three files again."
            )

    @contextmanager
    def _opened(self, scratch: str | None) -> Iterator[Any]:
        pgen, offsets = self.files[0], None
        pgenlib = require_extra("pgenlib", "pgen", f"Reading {pgen}")
        if len(self._multiallelic[0]):
            alleles = np.full(self._n_variants + 1, 2, np.uintp)
            alleles[0], alleles[self._multiallelic[0] + 1] = 0, self._multiallelic[1]
            offsets = np.cumsum(alleles, dtype=np.uintp)
        try:
            with (
                on_disk(pgen, scratch) as path,
                pgenlib.PgenReader(os.fsencode(path), allele_idx_offsets=offsets) as opened,
            ):
                # A file that is cut off is refused now, and not when its end is reached.
                opened.read_dosages(self._n_variants - 1, np.empty(self._n_samples, np.float32))
                yield opened
        except RuntimeError as error:
            said = str(error).strip().rstrip(".")
            raise DistgenError(f"{pgen} is cut off or damaged (pgenlib: {said}). {AGAIN}") from None

    def _batches(self, first: int, variants: pa.Table, sifter: Sifter) -> Iterator[Batch]:
        chosen, step = sifter.choose(variants), 1 + BATCH_CALLS // self._n_samples
        with self._opened(sifter.rules.scratch) as opened:
            for start in range(0, len(chosen), step):
                rows: Indices = chosen[start : start + step]
                part, places = variants.take(rows), (first + rows).astype(np.uint32)
                calls, dosages = np.empty((len(rows), self._n_samples), np.int8), None
                opened.read_list(places, calls)
                if sifter.rules.need_dosages(part) or (self._may_hold_dosages and (calls < 0).any()):
                    opened.read_dosages_list(places, dosages := np.empty(calls.shape, np.float32))
                    calls[(calls < 0) & (dosages >= 0)] = UNCERTAIN
                yield sifter.batch(part, calls, dosages)


def _read_psam(file: File) -> People:
    """The traits are the columns PHENO1, PHENO2 and so on, as PLINK 2 names those of a .fam."""
    table = Table(file, "import")
    names = table.head[0] if table.head else []
    if names[:1] not in (["#FID"], ["#IID"]):
        samples, traits = read_fam(file)
        return People(samples, True, traits)
    names = [name.removeprefix("#") for name in names]
    if "IID" not in names:
        raise DistgenError(f"{file} has no column IID. Write it again with plink2 --make-just-psam.")
    person, traits = (
        names.index("IID"),
        [i for i, name in enumerate(names) if re.fullmatch(r"PHENO\d+", name)],
    )
    cells = table.read([0, person, *traits], header=True)
    samples = sample_index(cells[0], cells[person], str(file), cells.index.to_numpy())
    columns = [pd.Index(cells[column]).where(cells[column] != "NONE", "NA") for column in traits]
    return People(samples, person > 0, numbered_traits(columns, len(samples)))


@contextmanager
def _opened_pvar(file: File) -> Iterator[tuple[str, bytes, Any]]:
    """Its lines that start with ##, the line after them, and a stream of the rest."""
    try:
        with file.open() as stored:
            zipped, notes = file.url.endswith(".zst"), []
            stream = io.BufferedReader(pa.CompressedInputStream(stored, "zstd")) if zipped else stored
            while (line := stream.readline().removeprefix(b"\xef\xbb\xbf")).startswith(b"##"):
                notes.append(line)
            yield b"".join(notes).decode(errors="replace"), line, stream
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise DistgenError(
            f"Cannot read {file}: {str(error)[:200]}. A .pvar has the columns #CHROM, POS, ID, REF and ALT, divided "
            "by tabs. Write it again with plink2 --make-just-pvar."
        ) from None


def _read_pvar(file: File) -> pa.Table:
    with _opened_pvar(file) as (_, line, stream):
        if not line.startswith(b"#CHROM"):
            bim = read_bim(file)
            return _with_defaults(
                {"CHROM": bim[0], "POS": bim[1], "ID": bim[2], "REF": bim[3], "ALT": bim[4]}
            )
        names = line[1:].decode().split()
        used = [*_NEEDED, *(name for name in ("FILTER", "INFO") if name in names)]
        types = dict.fromkeys(used, pa.large_string()) | {"POS": pa.int64()}
        batches = csv.open_csv(
            stream,
            csv.ReadOptions(column_names=names, block_size=16 << 20, use_threads=False),
            csv.ParseOptions(delimiter="\t", quote_char=False),
            csv.ConvertOptions(column_types=types, include_columns=used, null_values=[]),
        )
        return pa.concat_tables(_with_defaults({name: batch[name] for name in used}) for batch in batches)


def _with_defaults(columns: dict[str, Any]) -> pa.Table:
    size = len(columns["ID"])
    columns = {
        name: text if name == "POS" else pc.ascii_trim_whitespace(text) for name, text in columns.items()
    }
    quality = recorded_quality(columns["INFO"]) if "INFO" in columns else pa.nulls(size, pa.float64())
    return variant_table([*map(columns.get, _NEEDED), columns.get("FILTER", pa.repeat(".", size)), quality])
