"""Writing a VCF Zarr store."""

import uuid
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd
import xxhash
import zarr
from numcodecs import Blosc, VLenUTF8
from numpy.typing import NDArray

from distgen import __version__
from distgen.data.genotypes import store_format as layout
from distgen.data.genotypes.store_calls import CALL_CODEC, CallChunks
from distgen.data.genotypes.vcf_zarr import table_arrays
from distgen.data.genotypes.view import Genotypes
from distgen.ops.packed import packed_width
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Location, Unfinished, resumable_folder

#: All that a store holds at its top.
CONTENTS = (
    *(".zattrs", ".zgroup", ".zmetadata", layout.CACHE, "contig_id", "region_index"),
    *("call_genotype", "call_genotype_mask", "call_genotype_phased"),
    *("sample_id", layout.FAMILY_IDS, layout.TRAITS),
    *("variant_allele", "variant_contig", "variant_id", "variant_id_mask"),
    *("variant_length", "variant_position"),
)
_MARKER = ".zgroup"
_TABLE_CODEC = Blosc("zstd", 1, Blosc.SHUFFLE)


def write_store(
    genotypes: Genotypes,
    out: Location,
    *,
    identity: object = None,
    chunks: tuple[int, int] | None = None,
    overwrite: bool = False,
) -> int:
    """Write a store whole or not at all, and return how many chunks an interrupted run had finished.

    Args:
        genotypes: What it is to hold.
        out: A folder or URL.
        identity: Plain values that change whenever the calls do. Without them nothing is resumed.
        chunks: The variants and the samples (a multiple of 4) in a chunk.
        overwrite: Whether to replace a store.
    """
    # Refused now, before anything at `out` is replaced.
    CallChunks.of(genotypes, chunks).tasks_at_once(File.at(out))
    with unfinished_store(out, identity and (identity, chunks), overwrite=overwrite) as work:
        return fill_store(genotypes, work, chunks)


def unfinished_store(
    out: Location, identity: object, *, overwrite: bool
) -> AbstractContextManager[Unfinished]:
    """A folder for `fill_store`, with all that an interrupted run of the same `identity` left in it."""
    key = xxhash.xxh3_128_hexdigest(repr((__version__, identity or uuid.uuid4())).encode())
    return resumable_folder(out, owns=CONTENTS, marker=_MARKER, key=key, overwrite=overwrite)


def fill_store(genotypes: Genotypes, work: Unfinished, chunks: tuple[int, int] | None = None) -> int:
    calls = CallChunks.of(genotypes, chunks)
    checksums, resumed = calls.write(work, calls.tasks_at_once(work.folder))
    with current_runtime().stage("writing variants and samples"):
        work.require_claim()
        _Tables(calls, work.folder).write(checksums)
    return resumed


class _Tables:
    """All but the calls. Zarr makes the metadata. Chunks go straight to files, which is several times as fast."""

    def __init__(self, calls: CallChunks, folder: File) -> None:
        self.genotypes, self.folder, self.shape = calls.genotypes, folder, calls.shape
        self.variants_chunk, self.samples_chunk = calls.variants_chunk, calls.samples_chunk
        self._metadata: dict[str, Any] = {}
        self.root = zarr.create_group(self._metadata, zarr_format=2)

    def write(self, checksums: NDArray[np.uint64]) -> None:
        n_variants, n_samples, _ = self.shape
        dimensions = ("variants", "samples", "ploidy")
        self._create("call_genotype", dimensions, self.shape, np.int8, CALL_CODEC)
        self._create("call_genotype_mask", dimensions, self.shape, bool, CALL_CODEC)
        self._create("call_genotype_phased", dimensions[:2], self.shape[:2], bool, CALL_CODEC)
        # Not compressed, so that any variant can be read alone, as from a .bed.
        self._create(
            layout.PACKED, ("variants", "bytes"), (n_variants, packed_width(n_samples)), np.uint8, None
        )
        self._put(layout.CHECKSUMS, ("variant_chunks",), checksums)
        arrays = table_arrays(self.genotypes)
        for name, variable in arrays.items():
            self._put(name, *variable)
        self._write_index(*(arrays[f"variant_{name}"][1] for name in ("contig", "position", "length")))
        self.root.update_attributes(
            {
                "vcf_zarr_version": "0.4",
                "source": f"distgen-{__version__}",
                layout.VERSION_ATTRIBUTE: layout.FORMAT_VERSION,
                layout.NOTES_ATTRIBUTE: list(self.genotypes.notes),
                layout.BUILD_ATTRIBUTE: self.genotypes.build,
            }
        )
        written = {_MARKER}

        def write_metadata() -> None:
            names = sorted(self._metadata.keys() - written)
            list(self.folder.each(self._write_metadata, names))
            written.update(names)

        write_metadata()
        if self.folder.in_bucket:
            listings = [(self.folder + f"/{name}").contents() for name in ("call_genotype", layout.PACKED)]
            self._put(layout.STAMPS, ("variant_chunks",), layout.stamps(len(checksums), *listings))
            write_metadata()
        self._write_metadata(_MARKER)

    def _write_metadata(self, name: str) -> None:
        (self.folder + f"/{name}").write(self._metadata[name].to_bytes())

    def _write_index(self, contigs: NDArray[Any], positions: NDArray[Any], lengths: NDArray[Any]) -> None:
        spans = pd.DataFrame({"start": positions, "end": positions + lengths - 1})
        groups = spans.groupby([np.arange(len(spans)) // self.variants_chunk, contigs], sort=False)
        starts = groups["start"]
        index = pd.concat(
            [starts.min(), starts.max(), groups["end"].max(), groups.size()], axis=1, keys=range(4)
        )
        self._put(
            "region_index",
            ("region_index_values", "region_index_fields"),
            index.reset_index().to_numpy(positions.dtype),
        )

    def _put(self, name: str, dimensions: tuple[str, ...], values: NDArray[Any]) -> None:
        is_text = values.dtype == object
        array = self._create(name, dimensions, values.shape, str if is_text else values.dtype, _TABLE_CODEC)
        step = array.chunks[0]

        def write(start: int) -> None:
            chunk = np.full(array.chunks, "" if is_text else 0, values.dtype)
            chunk[: len(values) - start] = values[start : start + step]
            stored = _TABLE_CODEC.encode(VLenUTF8().encode(chunk) if is_text else chunk)
            (self.folder + f"/{name}/{start // step}{'.0' * (values.ndim - 1)}").write(stored)

        list(self.folder.each(write, range(0, len(values), step)))

    def _create(
        self, name: str, dimensions: tuple[str, ...], shape: tuple[int, ...], dtype: Any, codec: Blosc | None
    ) -> zarr.Array:
        chunked = {"variants": self.variants_chunk, "samples": self.samples_chunk}
        return self.root.create_array(
            name,
            shape=shape,
            chunks=tuple(
                chunked.get(dimension, size) for dimension, size in zip(dimensions, shape, strict=True)
            ),
            dtype=dtype,
            compressors=codec,
            fill_value=None,  # xarray would read a fill value as NaN.
            attributes={"_ARRAY_DIMENSIONS": list(dimensions)},
        )
