"""PLINK text: a .ped with a line for each person, and a .map with a line for each variant."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from distgen.data.genotypes.plink_tables import read_map
from distgen.data.genotypes.source import VARIANT_COLUMNS, Indices, numbered_traits, sample_index
from distgen.data.importing.reader import Block, Converted, People, Piece, Reader, Shard
from distgen.data.importing.sifting import SCHEMA, Batch, Flags, Sifter
from distgen.data.importing.text import Text, line_edges
from distgen.errors import DistgenError
from distgen.ops.counting import count_codes
from distgen.ops.genotype_text import read_alleles
from distgen.ops.packed import CODES_OF_BYTE, MISSING, NO_ALT, ONE_ALT, TWO_ALT, Packed, packed_width
from distgen.ops.subsetting import SampleSubset
from distgen.runtime.files import File

_PERSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(#)|(\S+)\s+(\S+)\s+\S+\s+\S+\s+\S+\s+(\S+)|$)")
# A task holds the calls of about so many people, to turn them from rows of people into rows of variants.
_PEOPLE_AT_ONCE = 512
_SWAPPED = (np.array([NO_ALT, MISSING, ONE_ALT, TWO_ALT])[CODES_OF_BYTE] @ [1, 4, 16, 64]).astype(np.uint8)


class PedReader(Reader):
    """The rarer allele is counted, as in a .bed that PLINK 1.9 makes."""

    rated = False

    def __init__(self, files: list[File]) -> None:
        self.files, self._text = files, Text(files[0])
        self._n_variants = len(read_map(files[1]))
        self.task_bytes = self._n_variants * (3 * _PEOPLE_AT_ONCE // 4 + 150)

    def people(self) -> None:
        return None

    def pieces(self, size: int) -> list[Piece]:
        line = 4 * self._n_variants
        spans = self._text.spans(min(max(size, _PEOPLE_AT_ONCE // 4 * line), _PEOPLE_AT_ONCE * line))
        return [Piece(span, partial(self._batches, *span)) for span in spans]

    def _batches(self, start: int, stop: int, sifter: Sifter) -> Iterator[Batch]:
        """One block, of the piece's people and every variant. It counts the allele that the piece saw second."""
        size = self._n_variants
        keys, long = np.zeros((3, size), np.int64), np.empty((2 * size, 3), np.int64)
        quartets: list[Packed] = []
        people: list[list[str]] = []
        names: dict[int, str] = {}
        for block in self._text.blocks(start, stop):
            for first, last in zip(*line_edges(block), strict=True):
                found = _PERSON.match(block.data, first, last)
                if found and not found[2]:  # A comment, or only spaces.
                    continue
                alleles = block[found.end() if found else last : last + 1]
                if not len(people) % 4:
                    quartets.append(np.zeros(size, np.uint8))
                count, n_long, half = read_alleles(alleles, keys, quartets[-1], 2 * (len(people) % 4), long)
                if not found or count != 2 * size:
                    raise self._fault(block[first:last].tobytes())
                people.append([self._decoded(cell) for cell in found.groups()[1:]])
                names |= {key: self._decoded(alleles[a:b].tobytes()) for key, a, b in long[:n_long].tolist()}
                sifter.counts["half_missing"] += half
        sifter.details = {"people": people, "names": list(names.items())}
        if people:
            calls = np.ascontiguousarray(np.stack(quartets).T)
            counts = count_codes(calls, len(people))
            excess = counts[:, TWO_ALT] - counts[:, NO_ALT]
            yield (
                pa.table({"first": keys[0], "second": keys[1], "third": keys[2], "excess": excess}),
                calls,
            )

    def assemble(self, pieces: list[Converted]) -> Shard:
        ped, size = self.files[0], self._n_variants
        pieces = [piece for piece in pieces if piece.blocks]
        if not pieces:
            raise DistgenError(f"{ped} lists nobody. Check that it is the right file.")
        # The two alleles of each variant, and by how many homozygotes the second is ahead.
        one, other, excess, several = (np.zeros(size, kind) for kind in (np.int64, np.int64, np.int64, bool))
        swaps = []
        for piece in pieces:
            first, second, third, ahead = (column.to_numpy() for column in piece.table.columns)
            for key in (first, second):
                one = np.where(one == 0, key, one)
                other = np.where((other == 0) & (key != one), key, other)
                several |= (key != 0) & (key != one) & (key != other)
            several |= third != 0
            swaps.append(first != one)
            excess += np.where(swaps[-1], -ahead, ahead)
        half = sum(piece.counts.get("half_missing", 0) for piece in pieces)
        calls = size * sum(len(piece.details["people"]) for piece in pieces)
        # A few of either are errors of genotyping. So many show that another code stands for a missing allele.
        if half > max(calls / 20, 20) or several.sum() > max(size / 10, 20):
            raise DistgenError(
                f"{ped} has {half:,} half-missing calls and {several.sum():,} variants with three "
                "alleles, so its missing allele seems not to be 0. "
                "Convert it with plink --missing-genotype CODE --make-bed."
            )
        common = excess > 0
        names = {0: "0"} | {key: chr(key) for key in range(1, 256)}
        names |= {key: name for piece in pieces for key, name in piece.details["names"]}
        ref, alt = (pd.Series(np.where(common, a, b)).map(names) for a, b in ((other, one), (one, other)))
        variants = (
            read_map(self.files[1]).append_column("ref", pa.array(ref)).append_column("alt", pa.array(alt))
        )
        variants = variants.cast(pa.schema(list(SCHEMA)[: len(VARIANT_COLUMNS)])).filter(~several)

        listed = pd.DataFrame([person for piece in pieces for person in piece.details["people"]], dtype=str)
        samples = sample_index(listed[0], listed[1], str(ped))
        strips = _Strips(
            [piece.blocks[0] for piece in pieces],
            [len(piece.details["people"]) for piece in pieces],
            np.packbits([swap != common for swap in swaps], axis=0),
            np.flatnonzero(~several),
        )
        people = People(samples, True, numbered_traits([listed[2]], len(samples)))
        return Shard(variants, [strips], people, {"more than two alleles": int(several.sum())})

    def _decoded(self, cell: bytes) -> str:
        try:
            return cell.decode()
        except UnicodeDecodeError:
            raise DistgenError(f"{self.files[0]} is not UTF-8 text. Save it as that.") from None

    def _fault(self, line: bytes) -> DistgenError:
        cells = line.split()
        remedy = "The .ped is cut off, or they do not belong together. Copy or write both again."
        if len(cells) == 6 + self._n_variants:
            remedy = "If it has both alleles in one column, convert it with plink --make-bed."
        return DistgenError(
            f"{self.files[0]}, the line of {b' '.join(cells[:2])[:60].decode(errors='replace')!r}: it has "
            f"{len(cells):,} columns, divided by tabs or spaces. The {self._n_variants:,} variants of "
            f"{self.files[1]} need {6 + 2 * self._n_variants:,}: six, and two alleles each. {remedy}"
        )


@dataclass(frozen=True)
class _Strips:
    """Blocks that each hold some people. `swaps` has a bit for each block and variant that counts the other allele."""

    blocks: list[Block]
    sizes: list[int]
    swaps: Packed
    kept: Indices

    @property
    def size(self) -> int:
        return len(self.kept)

    def read(self, rows: Indices) -> tuple[Packed, Indices]:
        rows, places = self.kept[rows], np.arange(len(rows))
        joined = np.empty((len(rows), self._edges[-1]), np.uint8)
        swaps: Flags = np.unpackbits(self.swaps[:, rows], axis=0).view(bool)
        for block, swapped, span in zip(self.blocks, swaps, pairwise(self._edges), strict=False):
            calls = np.take(*block.read(rows), axis=0)
            calls[swapped] = _SWAPPED[calls[swapped]]
            joined[:, slice(*span)] = calls
        out = np.empty((len(rows), packed_width(sum(self.sizes))), np.uint8)
        self._without_padding.take(joined, places, out)
        return out, places

    @cached_property
    def _edges(self) -> Indices:
        return np.cumsum([0, *(block.width for block in self.blocks)])

    @cached_property
    def _without_padding(self) -> SampleSubset:
        people = [4 * start + np.arange(size) for start, size in zip(self._edges, self.sizes, strict=False)]
        return SampleSubset(np.concatenate(people), 4 * self._edges[-1])
