"""Several files of one format as one cohort."""

from collections import Counter
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distgen.data.builds import common_build
from distgen.data.genotypes.chromosomes import natural_order, respell
from distgen.data.genotypes.formats import Inputs
from distgen.data.genotypes.shards import refuse_overlap, require_same_samples
from distgen.data.genotypes.source import Indices, Source, numbered_traits
from distgen.data.genotypes.store_calls import tasks_within_budget
from distgen.data.importing import bcf
from distgen.data.importing.bgen import BgenReader
from distgen.data.importing.ped import PedReader
from distgen.data.importing.pgen import PgenReader
from distgen.data.importing.pieces import convert, piece_bytes
from distgen.data.importing.reader import Part, People, Piece, Reader
from distgen.data.importing.sifting import THRESHOLD, Rules
from distgen.data.importing.text import Text
from distgen.data.importing.vcf import VcfReader
from distgen.errors import DistgenError
from distgen.ops.packed import Packed
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Unfinished

# A batch in all its forms, and the blocks that wait to be written.
_TASK_BYTES, _TASK_BYTES_PER_SAMPLE = 128 << 20, 500
# Below this many bytes of input, starting processes costs more than they save.
_WORTH_PROCESSES = 128 << 20
_READERS: dict[str, Any] = {"PLINK text": PedReader, "PLINK 2": PgenReader, "BGEN": BgenReader}
_SAME_SAMPLES = "Make them so with bcftools view --samples-file, or with PLINK's --keep and --indiv-sort."


class Conversion:
    """The headers are read and checked at once, and the calls by `run`.

    Attributes:
        people: None if they are known only after the run.
        counts, left_out: After the run, what was met, and the variants that were left out for each reason.
    """

    def __init__(self, inputs: Inputs) -> None:
        runtime = current_runtime()
        self._readers = readers = runtime.map(partial(_open, inputs.format), inputs.sets)
        self.people = readers[0].people()
        for other in readers[1:]:
            if other.listing != readers[0].listing:
                _require_same((readers[0].files[0], self.people), (other.files[0], other.people()))
        self.build = common_build(*((str(reader.files[0]), reader.build) for reader in readers))
        self.rated = any(reader.rated for reader in readers)
        self._bytes = sum(runtime.map(File.size, [reader.files[0] for reader in readers]))
        cut = runtime.distribute(partial(_cut, piece_bytes(self._bytes)), readers)
        self._readers, self._pieces = [reader for reader, _ in cut], [pieces for _, pieces in cut]
        self.counts, self.left_out, self.resumed = Counter[str](), Counter[str](), 0

    @property
    def spans(self) -> list[list[object]]:
        return [[piece.span for piece in pieces] for pieces in self._pieces]

    def run(self, rules: Rules, work: Unfinished, autosomes: int | None) -> "JoinedSource":
        runtime, readers = current_runtime(), self._readers
        n_samples = len(self.people.samples) if self.people else 0
        size = _TASK_BYTES + _TASK_BYTES_PER_SAMPLE * n_samples + max(reader.task_bytes for reader in readers)
        processes = runtime.cluster is None and runtime.threads > 1 and self._bytes > _WORTH_PROCESSES
        processes = processes and any(reader.holds_gil for reader in readers)
        at_once = tasks_within_budget(size, f"Importing {readers[0].files[0]}", processes=processes)
        everything = [piece for pieces in self._pieces for piece in pieces]
        converted, self.resumed = convert(
            everything, rules, work, at_once, processes=processes and at_once > 1
        )
        for piece in converted:
            self.counts.update(piece.counts)
            self.left_out.update(piece.left_out)

        names, remaining = [reader.files[0] for reader in readers], iter(converted)
        shards = [
            reader.assemble(list(islice(remaining, len(pieces))))
            for reader, pieces in zip(readers, self._pieces, strict=True)
        ]
        for name, shard in zip(names, shards, strict=True):
            _require_same((names[0], shards[0].people), (name, shard.people))
            self.left_out += Counter(shard.left_out)
        sizes = np.array([len(shard.variants) for shard in shards])
        if not sizes.any():
            causes = "; ".join(f"{reason}: {count:,}" for reason, count in self.left_out.items())
            raise DistgenError(
                f"No variant of {names[0]} is left ({causes}). Check --extract, --allow-filter and --min-info."
                if causes
                else f"{names[0]} holds no variants. Check that it is the right file."
            )
        variants = pa.concat_tables([shard.variants for shard in shards]).to_pandas()
        variants["chromosome"], notes = respell(
            variants["chromosome"], variants["position"], autosomes=autosomes
        )
        refuse_overlap(names, variants, np.repeat(np.arange(len(sizes)), sizes))
        starts = np.cumsum(sizes) - sizes
        order = sorted(
            np.flatnonzero(sizes),
            key=lambda part: (
                natural_order(variants["chromosome"][starts[part]]),
                variants["position"][starts[part]],
            ),
        )
        if order != sorted(order):
            rows = [np.arange(starts[part], starts[part] + sizes[part]) for part in order]
            variants = variants.take(np.concatenate(rows)).reset_index(drop=True)
        people = self.people or shards[0].people
        assert people is not None
        parts = [part for place in order for part in shards[place].parts]
        source = JoinedSource(people, rules.samples, variants, parts)
        source.url, source.notes = str(names[0]), (*notes, *self._notes(rules))
        return source

    def _notes(self, rules: Rules) -> list[str]:
        threshold = THRESHOLD if rules.threshold is None else rules.threshold
        share = self.counts["uncertain"] / max(self.counts["calls"], 1)
        sentences = {
            "multiallelic": "For variants with several ALT alleles ({:,}), only the first is counted.",
            "haploid": "Haploid calls ({:,}) count as homozygous.",
            "half_missing": "Half-missing calls ({:,}) are missing.",
            "uncertain": f"Dosages further than {threshold:g} from a whole number ({{:,}}, or {share:.2%} of calls) "
            "are missing. --hard-call-threshold 0.5 calls them all.",
        }
        if rules.threshold is None:
            sentences["with_calls_and_dosages"] = (
                "For variants with both GT and dosages ({:,}), GT is read. --hard-call-threshold calls them anew."
            )
        return [
            sentence.format(self.counts[name]) for name, sentence in sentences.items() if self.counts[name]
        ]


class JoinedSource(Source):
    """Converted pieces. A task that reads them gets no tables."""

    def __init__(
        self, people: People, kept: Indices | None, variants: pd.DataFrame, parts: list[Part]
    ) -> None:
        rows = np.arange(len(people.samples)) if kept is None else kept
        traits = numbered_traits([], len(people.samples)) if people.traits is None else people.traits
        self._tables = people.samples[rows], variants, traits.take(rows).reset_index(drop=True)
        self.n_samples, self.n_variants, self.has_family_ids = len(rows), len(variants), people.has_family_ids
        self._parts, self.edges = parts, np.cumsum([0, *(part.size for part in parts)])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}

    @property
    def samples(self) -> pd.MultiIndex:
        return self._tables[0]

    @property
    def variants(self) -> pd.DataFrame:
        return self._tables[1]

    @property
    def traits(self) -> pd.DataFrame:
        return self._tables[2]

    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        part = int(np.searchsorted(self.edges, variants[0], side="right")) - 1
        return self._parts[part].read(variants - self.edges[part])


def _open(format_: str, files: list[File]) -> Reader:
    if format_ != "VCF":
        return _READERS[format_](files)
    # By content, since bcftools writes either under any name.
    with (text := Text(files[0])).open() as stream:
        binary = stream.read(len(bcf.MAGIC)) == bcf.MAGIC
    return bcf.BcfReader(text) if binary else VcfReader(text)


def _cut(size: int, reader: Reader) -> tuple[Reader, list[Piece]]:
    return reader, reader.pieces(size)


def _require_same(one: tuple[File, People | None], other: tuple[File, People | None]) -> None:
    if one[1] and other[1]:
        require_same_samples((one[0], one[1].samples), (other[0], other[1].samples), _SAME_SAMPLES)
