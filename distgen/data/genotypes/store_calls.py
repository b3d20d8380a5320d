"""Writing a store's calls, in tasks that run anywhere and that a rerun need not repeat."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from distgen.data.genotypes import store_format as layout
from distgen.data.genotypes.source import BLOCK_BYTES, variants_per_block
from distgen.data.genotypes.view import Genotypes
from distgen.ops.packed import Packed, clear_padding, packed_width, unpack_alleles
from distgen.runtime import current_runtime
from distgen.runtime.files import REQUESTS, File
from distgen.runtime.limits import used_memory
from distgen.runtime.outputs import Unfinished

# Zstandard would save a sixth of the store, and take twice as long.
CALL_CODEC = Blosc("lz4", 5, Blosc.BITSHUFFLE, blocksize=1 << 18)
_ARRAYS = (layout.PACKED, "call_genotype", "call_genotype_mask", "call_genotype_phased")
_CALLS_PER_CHUNK = 10_000_000
_MOST_TASKS = 2000
# What an upload holds of a large object at a time.
_UPLOAD_BYTES = 48 << 20
_PROCESS_BYTES = 250 << 20


@dataclass(frozen=True)
class CallChunks:
    """Every chunk is written, zeros too, so that an absent one is known to be lost."""

    genotypes: Genotypes
    variants_chunk: int
    samples_chunk: int

    @classmethod
    def of(cls, genotypes: Genotypes, chunks: tuple[int, int] | None) -> Self:
        variants, samples = chunks or _default_chunks(genotypes.n_samples)
        return cls(genotypes, min(variants, genotypes.n_variants), min(samples, genotypes.n_samples))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.genotypes.n_variants, self.genotypes.n_samples, 2

    def tasks_at_once(self, out: File) -> int:
        """As many as there are threads, or as the memory budget holds."""
        calls = self.variants_chunk * self.samples_chunk
        block = self.variants_chunk * packed_width(self.shape[1])
        # The last chunk is padded, and one that spans two filesets is joined, in a copy.
        size = (
            2 * block + 8 * calls + (0 if out.is_local else min(2 * block, _UPLOAD_BYTES) + REQUESTS * calls)
        )
        return tasks_within_budget(size, f"Importing {self.shape[1]:,} samples")

    def write(self, work: Unfinished, at_once: int) -> tuple[NDArray[np.uint64], int]:
        """Write what is missing. Returns each chunk's checksum, and how many were there already."""
        runtime, n_chunks = current_runtime(), -(-self.shape[0] // self.variants_chunk)
        checksums = _finished(work)
        missing = [chunk for chunk in range(n_chunks) if chunk not in checksums]
        n_tasks = min(len(missing), _MOST_TASKS if at_once == runtime.total_threads else at_once)
        shares = [missing[first::n_tasks] for first in range(n_tasks)]
        with runtime.stage("writing genotypes", n_tasks) as advance:
            for part in runtime.distribute(partial(self._write_share, work), shares, advance):
                checksums |= part
        return np.array([checksums[chunk] for chunk in range(n_chunks)], np.uint64), n_chunks - len(missing)

    def _write_share(self, work: Unfinished, chunks: list[int]) -> dict[int, int]:
        return {chunk: self._write_chunk(work, chunk) for chunk in chunks}

    def _write_chunk(self, work: Unfinished, chunk: int) -> int:
        """Write every call of one chunk of variants. No other task touches these files."""
        start = chunk * self.variants_chunk
        block = clear_padding(self.genotypes.read(start, start + self.variants_chunk), self.shape[1])
        if len(block) < self.variants_chunk:
            block = np.pad(block, ((0, self.variants_chunk - len(block)), (0, 0)))
        sizes: list[int] = []

        def write(file: tuple[str, bytes | memoryview]) -> bytes | memoryview:
            name, content = file
            (work.folder + f"/{name}").write(content)
            sizes.append(memoryview(content).nbytes)
            return content if name.startswith("call_genotype/") else b""

        work.require_claim()
        checksum = layout.checksum(self.shape, block, work.folder.each(write, self._files(chunk, block)))
        (work.notes + f"/{chunk}-{sum(sizes)}-{checksum}").write(b"")
        return checksum

    def _files(self, chunk: int, block: Packed) -> Iterator[tuple[str, bytes | memoryview]]:
        yield f"{layout.PACKED}/{chunk}.0", block.reshape(-1).data
        width = packed_width(self.samples_chunk)
        for part, start in enumerate(range(0, block.shape[1], width)):
            columns = block[:, start : start + width]
            if columns.shape[1] < width:
                columns = np.pad(columns, ((0, 0), (0, width - columns.shape[1])))
            calls = np.ascontiguousarray(unpack_alleles(columns)[:, : self.samples_chunk])
            yield f"call_genotype/{chunk}.{part}.0", CALL_CODEC.encode(calls)
            mask = np.less(calls, 0, out=calls.view(bool))
            yield f"call_genotype_mask/{chunk}.{part}.0", CALL_CODEC.encode(mask)
            yield f"call_genotype_phased/{chunk}.{part}", _unphased(self.variants_chunk, self.samples_chunk)


def tasks_within_budget(size: int, job: str, *, processes: bool = False) -> int:
    """How many tasks of `size` bytes may run at once. With `processes`, all but a lone one start a process."""
    runtime = current_runtime()
    if runtime.cluster is None:
        used = used_memory()
        runtime.require_memory(used + size, job, "Raise --memory.")
        return max(1, min(runtime.threads, (runtime.memory - used) // (size + processes * _PROCESS_BYTES)))
    runtime.require_memory(_PROCESS_BYTES + size, job, "Raise --memory.")
    # On Ray each task has a process of its own.
    return sum(
        min(worker.threads, max(worker.memory // (_PROCESS_BYTES + size), 1))
        for worker in runtime.cluster.workers
    )


def _finished(work: Unfinished) -> dict[int, int]:
    """The checksum of each chunk that is noted as written, and whose files still have the size that they had."""
    notes = [tuple(map(int, name.split("-"))) for name in work.notes.names() if name[0].isdecimal()]
    sizes = Counter[str]()
    for array in _ARRAYS if notes else ():
        for name, details in (work.folder + f"/{array}").contents().items():
            sizes[name.partition(".")[0]] += details["size"]
    return {chunk: checksum for chunk, size, checksum in notes if sizes[str(chunk)] == size}


def _default_chunks(n_samples: int) -> tuple[int, int]:
    variants = 1000 * min(max(variants_per_block(n_samples, BLOCK_BYTES) // 1000, 1), 10)
    # Of equal size, because Zarr pads the last chunk to the size of the others.
    parts = -(-n_samples * variants // _CALLS_PER_CHUNK)
    return variants, 4 * packed_width(-(-n_samples // parts))


@lru_cache(maxsize=1)
def _unphased(*shape: int) -> bytes:
    return CALL_CODEC.encode(np.zeros(shape, bool))
