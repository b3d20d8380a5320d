"""Reading a VCF Zarr store, distgen's own or another program's."""

import uuid
from collections import OrderedDict, defaultdict
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray

from distgen.data.genotypes import store_format as layout
from distgen.data.genotypes.chromosomes import respell
from distgen.data.genotypes.source import (
    BLOCK_BYTES,
    Indices,
    Source,
    chunk_edges,
    numbered_traits,
    sample_index,
    variants_per_block,
)
from distgen.data.genotypes.store_arrays import REMEDY, StoredArray, open_root
from distgen.data.genotypes.store_gaps import were_left_out
from distgen.data.genotypes.vcf_zarr import as_index, filter_notes, require_calls, variants_of
from distgen.data.limits import require_at_most, require_room
from distgen.errors import DistgenError, StorageError
from distgen.ops.packed import Packed, packed_width
from distgen.runtime import current_runtime
from distgen.runtime.files import File

# What is known of each chunk of the 2-bit copy.
_UNCHECKED, _FRESH, _STALE = range(3)
# The share of the memory budget for chunks that had to be decoded from call_genotype.
_DECODED_SHARE = 1 / 16


class StoreSource(Source):
    """`call_genotype` is the truth. A chunk of the 2-bit copy stands in for it once its checksum holds."""

    def __init__(self, store: File) -> None:
        self._store, self.url = store, store.url
        self._opening, self._has_gaps = uuid.uuid4().hex, False
        self._start()
        version = self._root.attrs.get(layout.VERSION_ATTRIBUTE)
        if version not in (None, layout.FORMAT_VERSION):
            raise DistgenError(
                f"{store} has store format {version}, and this distgen reads format {layout.FORMAT_VERSION}. "
                "Upgrade distgen."
            )
        calls = self._calls
        require_calls(calls.array, store)
        if 0 in calls.shape:
            raise DistgenError(f"{store} holds no {'samples' if calls.shape[0] else 'variants'}. {REMEDY}")
        self.n_variants, self.n_samples, _ = calls.shape
        require_at_most("samples", self.n_samples, store)
        require_at_most("variants", self.n_variants, store)
        listing = self._require_every_chunk()
        self.has_family_ids = layout.FAMILY_IDS in self._root
        self.build = str(self._root.attrs.get(layout.BUILD_ATTRIBUTE) or "") or None
        self.notes = self._variants_and_notes[1]
        _ = self.samples  # A faulty list is refused now.

        self._step = calls.chunks[0]
        self._checksums = self._read_hashes(layout.CHECKSUMS)
        self.edges = chunk_edges([self.n_variants], self._step)
        self._states = np.full(len(self.edges) - 1, _UNCHECKED if len(self._checksums) else _STALE, np.int8)
        if len(self._checksums):
            if store.in_bucket and len(stamps := self._read_hashes(layout.STAMPS)):
                found = layout.stamps(len(stamps), listing, (store + f"/{layout.PACKED}").contents())
                self._states[found == stamps] = _FRESH
            self.edges = chunk_edges(np.diff(self.edges).tolist(), variants_per_block(self.n_samples))

    def _require_every_chunk(self) -> dict[str, dict[str, Any]]:
        """Refuse unfinished calls now, and not hours into a job. Returns their listing."""
        calls = self._calls
        listing = calls.listing()
        if (lost := calls.first_absent(listing)) is None:
            return listing
        present = {key for key in listing if key[-1].isdecimal()}
        if layout.CACHE in self._root or not were_left_out(calls, present):
            raise DistgenError(
                f"{self._store} is incomplete: call_genotype should have {calls.n_chunks:,} chunks and has "
                f"{len(present):,}. The first that it lacks is {self._store}/call_genotype/{lost}. {REMEDY} If "
                "other software left out chunks of zeros, have it write them (Zarr's write_empty_chunks)."
            )
        self._has_gaps = True
        del self._calls
        return listing

    def _start(self) -> None:
        self._locks, self._checks = _checks_in_this_process(self._opening)
        self._decoded: OrderedDict[int, Packed] = OrderedDict()
        self._decoded_lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        # The states travel, so that workers do not check again what has been checked.
        names = ("url", "n_samples", "n_variants", "edges", "notes", "has_family_ids", "build")
        private = ("_store", "_opening", "_has_gaps", "_step", "_checksums", "_states")
        return {name: vars(self)[name] for name in (*names, *private)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _states=state["_states"].copy())
        self._start()

    @cached_property
    def samples(self) -> pd.MultiIndex:
        people = as_index(self._column("sample_id", self.n_samples))
        families = (
            as_index(self._column(layout.FAMILY_IDS, self.n_samples)) if self.has_family_ids else people
        )
        return sample_index(families, people, self._store.url)

    @property
    def variants(self) -> pd.DataFrame:
        return self._variants_and_notes[0]

    @cached_property
    def traits(self) -> pd.DataFrame:
        if layout.TRAITS not in self._root:
            return numbered_traits([], self.n_samples)
        columns = self._column(layout.TRAITS, self.n_samples).T
        return numbered_traits([as_index(column) for column in columns], self.n_samples)

    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        chunk = int(variants[0]) // self._step
        rows = variants - chunk * self._step
        copy = self._store + f"/{layout.PACKED}/{chunk}.0"
        with self._locks[chunk]:
            if self._states[chunk] == _UNCHECKED:
                self._states[chunk] = self._checks.get(chunk, _UNCHECKED)
            if self._states[chunk] == _UNCHECKED:
                block = self._checked(chunk, copy)
                self._states[chunk] = self._checks[chunk] = _STALE if block is None else _FRESH
                if block is not None:
                    return block, rows
            if self._states[chunk] == _STALE:
                return self._decode(chunk)[rows], np.arange(len(rows))
        return copy.read_rows(rows, packed_width(self.n_samples))

    def _checked(self, chunk: int, copy: File) -> Packed | None:
        """A chunk of the 2-bit copy, if neither it nor its calls have changed since the import."""
        files = self._calls.files([slice(chunk * self._step, (chunk + 1) * self._step)])
        try:
            block, _ = copy.read_rows(np.arange(self._step), packed_width(self.n_samples))
            found = layout.checksum(self._calls.shape, block, copy.each(File.read, files))
        except StorageError:
            raise
        except DistgenError:  # Decoding the calls will tell whether they are at fault.
            return None
        return block if found == int(self._checksums[chunk]) else None

    def _decode(self, chunk: int) -> Packed:
        from distgen.ops.transcoding import pack_alleles

        if (block := self._decoded.get(chunk)) is not None:
            return block
        span = slice(chunk * self._step, min((chunk + 1) * self._step, self.n_variants))
        if (size := (span.stop - span.start) * packed_width(self.n_samples)) > 16 * BLOCK_BYTES:
            require_room(size, f"a chunk of {self._store}")
        block = np.zeros((span.stop - span.start, packed_width(self.n_samples)), np.uint8)
        step = self._calls.chunks[1]
        for start in range(0, self.n_samples, step):
            pack_alleles(self._calls.read(span, slice(start, start + step)), block, start)
        runtime = current_runtime()
        capacity = max(runtime.threads, _DECODED_SHARE * runtime.memory / (self._step * block.shape[1]))
        with self._decoded_lock:
            self._decoded[chunk] = block
            while len(self._decoded) > capacity:
                self._decoded.popitem(last=False)
        return block

    @cached_property
    def _root(self) -> zarr.Group:
        return open_root(self._store)

    @cached_property
    def _calls(self) -> StoredArray:
        return self._array("call_genotype", sparse=self._has_gaps)

    @cached_property
    def _variants_and_notes(self) -> tuple[pd.DataFrame, tuple[str, ...]]:
        size = self.n_variants
        attributes: dict[str, Any] = self._root.attrs.asdict()
        # Other programs leave out chunks of zeros, such as those of the first contig.
        sparse = layout.CACHE not in self._root
        # sgkit kept the names in an attribute until 0.7.
        named = "contig_id" not in self._root and "contigs" in attributes
        variants, notes = variants_of(
            np.array(attributes["contigs"], object) if named else self._array("contig_id").read(),
            self._column("variant_contig", size, sparse=sparse),
            self._column("variant_position", size),
            self._column("variant_id", size) if "variant_id" in self._root else None,
            self._column("variant_allele", size),
            self._store,
        )
        if layout.VERSION_ATTRIBUTE in attributes:
            spelling = tuple(attributes.get(layout.NOTES_ATTRIBUTE, ()))
        else:
            variants["chromosome"], spelling = respell(variants["chromosome"], variants["position"])
        if "filter_id" in self._root and "variant_filter" in self._root:
            filters = self._column("variant_filter", size, sparse=True).astype(bool)
            notes += filter_notes(self._array("filter_id").read(), filters)
        if self._has_gaps:
            notes += ("Some chunks of call_genotype are absent where ALT is rare, and are read as all REF.",)
        return variants, spelling + notes

    def _read_hashes(self, name: str) -> NDArray[np.uint64]:
        """One per chunk of variants, or none if there is no 2-bit copy that could be fresh."""
        try:
            return self._column(name, -(-self.n_variants // self._step))
        except StorageError:
            raise
        except DistgenError:
            return np.empty(0, np.uint64)

    def _array(self, name: str, *, sparse: bool = False) -> StoredArray:
        try:
            array = self._root.get(name)
        except (OSError, ValueError, TypeError) as error:
            raise DistgenError(f"Cannot read {name} in {self._store}: {error}. {REMEDY}") from None
        if not isinstance(array, zarr.Array):
            raise DistgenError(f"{self._store} has no array {name}: it is cut off, or not VCF Zarr. {REMEDY}")
        return StoredArray(self._store, array, sparse=sparse)

    def _column(self, name: str, size: int, *, sparse: bool = False) -> NDArray[Any]:
        array = self._array(name, sparse=sparse)
        if array.shape[:1] != (size,):
            raise DistgenError(
                f"{self._store}: {name} has the shape {array.shape}, and call_genotype needs {size:,} rows "
                f"of it. {REMEDY}"
            )
        return array.read()


@lru_cache(maxsize=16)
def _checks_in_this_process(opening: str) -> tuple[defaultdict[int, Lock], dict[int, int]]:
    """A worker gets a new copy of the source with each task, and should check each chunk once."""
    return defaultdict(Lock), {}
