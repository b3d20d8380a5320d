"""VCF as text. Only the first nine columns and GT, DS or GP are parsed."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.importing.reader import AGAIN, People, Piece, Reader
from distgen.data.importing.sifting import (
    Batch,
    Sifter,
    copies_of_alt,
    count_alleles,
    recorded_quality,
    variant_table,
)
from distgen.data.importing.text import Text, fields, line_edges
from distgen.data.importing.vcf_header import BOM, Header, digest
from distgen.errors import DistgenError
from distgen.ops import genotype_text as parsing
from distgen.ops.calling import NO_CALL

_CHROM, _POS, _ID, _REF, _ALT, _QUAL, _FILTER, _INFO, _FORMAT, _SAMPLES = range(10)
CAUSES = {
    parsing.NOT_A_CALL: "is not a call such as 0/1",
    parsing.NO_SUCH_ALLELE: "names an allele that ALT does not list",
    parsing.POLYPLOID: "has more than two alleles, and only haploid and diploid calls are read",
    parsing.NOT_A_DOSAGE: "has no DS between 0 and 2, or no GP of probabilities that sum to 1",
}


class VcfReader(Reader):
    def __init__(self, text: Text) -> None:
        self._text, self.files = text, [text.file]
        header = self._header()
        self.listing, self.build, self.rated = digest(header.columns), header.build, header.rated
        self._n_samples = header.n_samples

    def people(self) -> People:
        return self._header().people()

    def pieces(self, size: int) -> list[Piece]:
        text = self._text
        # Any other cut leaves a line with too few columns, or a cell that is no call.
        if not text.zipped and (last := text.file.read(text.size - 2, text.size))[0] == 9 and last[1] > 32:
            raise DistgenError(
                f"{text.file} seems cut off in its last call. {AGAIN} If it is whole, end it with a newline."
            )
        return [Piece(span, partial(self._batches, *span)) for span in text.spans(size)]

    def _header(self) -> Header:
        with self._text.open() as stream:
            return Header.read(self._text.file, iter(partial(self._text.read_line, stream), b""))

    def _batches(self, start: int, stop: int, sifter: Sifter) -> Iterator[Batch]:
        for block in self._text.blocks(start, stop):
            starts, ends = self._records(block)
            if not len(starts):
                continue
            edges = np.empty((len(starts), 2 * _SAMPLES + 2), np.int64)
            if (short := parsing.split_fields(block, starts, ends, edges)) >= 0:
                raise self._fault(block[starts[short] : ends[short]].tobytes(), parsing.COLUMNS, 0)
            variants = self._variants(block, edges, rated=sifter.rules.min_info is not None)
            formats = fields(block, edges, _FORMAT).dictionary_encode()
            kinds = np.array(list(map(_kind, formats.dictionary.to_pylist())))[formats.indices.to_numpy()]
            rows = sifter.choose(variants, (kinds[:, 0] > 0) | (kinds[:, 1] >= 0))
            if not len(rows):
                continue
            variants = variants.take(rows) if len(rows) < len(variants) else variants
            lines = np.column_stack([edges[rows, -2:], count_alleles(variants), kinds[rows]])
            # A line has two bytes or more for each sample, so that no header can claim much memory.
            if (narrow := lines[:, 1] - lines[:, 0] < 2 * self._n_samples - 1).any():
                row = int(rows[narrow.argmax()])
                raise self._fault(block[starts[row] : ends[row]].tobytes(), parsing.COLUMNS, 0)
            called, dosed = lines[:, 3] > 0, lines[:, 4] >= 0
            calls, dosages = np.full((len(rows), self._n_samples), NO_CALL, np.int8), None
            fault, row, sample = parsing.read_calls(block, lines, calls)
            if not fault and dosed.any() and (not called.all() or sifter.rules.need_dosages(variants)):
                if not sifter.rules.need_dosages(variants):
                    lines[called, 4] = -1
                dosages = np.full(calls.shape, np.nan, np.float32)
                copies = copies_of_alt(lines[lines[:, 5] > 0, 2].max(initial=2))
                fault, row, sample = parsing.read_dosages(block, lines, copies, calls, dosages)
            if fault:
                raise self._fault(block[starts[rows[row]] : ends[rows[row]]].tobytes(), fault, sample)
            sifter.counts["with_calls_and_dosages"] += int(np.count_nonzero(called & dosed))
            yield sifter.batch(variants, calls, dosages, called=called)

    def _records(self, block: NDArray[np.uint8]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The lines of variants. A header may come again, as in files that were joined with cat."""
        starts, ends = line_edges(block)
        kept = np.ones(len(starts), bool)
        for row in np.flatnonzero((block[starts] <= ord("#")) | (block[starts] == BOM[0])):
            line = block[starts[row] : ends[row]].tobytes().removeprefix(BOM).rstrip()
            kept[row] = line[:1] not in (b"#", b"")
            if line.startswith(b"#CHROM") and digest(line) != self.listing:
                raise DistgenError(
                    f"{self.files[0]} has a second header, with other samples. Import the files that it was "
                    "joined from, with the same samples in the same order."
                )
        return starts[kept], ends[kept]

    def _variants(self, block: NDArray[np.uint8], edges: NDArray[np.int64], *, rated: bool) -> pa.Table:
        try:
            columns = [
                fields(block, edges, field).cast(pa.large_string())
                for field in (_CHROM, _POS, _ID, _REF, _ALT, _FILTER)
            ]
        except pa.ArrowInvalid:
            raise DistgenError(f"{self.files[0]} is not UTF-8 text, or is damaged. {AGAIN}") from None
        sound = pc.and_(pc.ascii_is_decimal(columns[1]), pc.less(pc.binary_length(columns[1]), 16))
        if (row := pc.index(sound, False).as_py()) >= 0:
            raise DistgenError(
                f"{self.files[0]}, the line of {columns[0][row]}:{str(columns[1][row])[:40]}: POS is not a "
                "whole number from 0 up. Correct the line."
            )
        columns[1] = columns[1].cast(pa.int64())
        quality = (
            recorded_quality(fields(block, edges, _INFO)) if rated else pa.nulls(len(edges), pa.float64())
        )
        return variant_table([*columns, quality])

    def _fault(self, line: bytes, fault: int, sample: int) -> DistgenError:
        cells = line.rstrip().decode(errors="replace").split("\t")
        where = f"{self.files[0]}, the line of {':'.join(cells[:2])[:60]}"
        if len(cells) != _SAMPLES + self._n_samples:
            return DistgenError(
                f"{where}: it has {len(cells):,} columns, divided by tabs, and the header has "
                f"{_SAMPLES + self._n_samples:,}. The file is cut off or damaged. {AGAIN}"
            )
        cause = CAUSES.get(fault, CAUSES[parsing.NOT_A_CALL])
        return DistgenError(
            f"{where}, column {_SAMPLES + sample + 1:,}: {cells[_SAMPLES + sample][:40]!r} {cause}. Correct "
            "it, or remove the line."
        )


def _kind(format_: bytes) -> tuple[int, int, int]:
    """Whether a FORMAT starts with GT, the place of DS or else GP or else -1, and whether that is GP."""
    keys = format_.split(b":")
    dosage = next((key for key in (b"DS", b"GP") if key in keys), None)
    return int(keys[0] == b"GT"), keys.index(dosage) if dosage else -1, int(dosage == b"GP")
