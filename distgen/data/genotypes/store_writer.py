"""Writing a VCF Zarr store."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from numcodecs import Blosc, VLenUTF8
from numpy.typing import NDArray

from distgen import __version__
from distgen.data.genotypes import store_format as layout
from distgen.data.genotypes.source import variants_per_block
from distgen.data.genotypes.view import Genotypes
from distgen.ops.packed import Packed, clear_padding, packed_width, unpack_alleles
from distgen.runtime import current_runtime

#: All that a store holds at its top.
CONTENTS = (
    *(".zattrs", ".zgroup", ".zmetadata", layout.CACHE, "contig_id", "region_index"),
    *("call_genotype", "call_genotype_mask", "call_genotype_phased"),
    *("sample_id", layout.FAMILY_IDS, layout.TRAITS),
    *("variant_allele", "variant_contig", "variant_id", "variant_id_mask"),
    *("variant_length", "variant_position"),
)
_CALLS_PER_CHUNK = 10_000_000
# Zstandard would save a sixth of the store, and take twice as long.
_CALL_CODEC = Blosc("lz4", 5, Blosc.BITSHUFFLE, blocksize=1 << 18)
_TABLE_CODEC = Blosc("zstd", 1, Blosc.SHUFFLE)


def write_store(genotypes: Genotypes, folder: Path, *, chunks: tuple[int, int] | None = None) -> None:
    """Fill an empty `folder`. `chunks` gives the variants and the samples (a multiple of 4) in a chunk."""
    writer = _Writer(genotypes, folder, *(chunks or _default_chunks(genotypes.n_samples)))
    runtime = current_runtime()
    runtime.require_memory(
        runtime.threads
        * writer.variants_chunk
        * (packed_width(genotypes.n_samples) + 8 * writer.samples_chunk),
        f"Importing {genotypes.n_samples:,} samples",
        "Raise --memory, or lower --threads.",
    )
    writer.write()


def _default_chunks(n_samples: int) -> tuple[int, int]:
    variants = 1000 * min(max(variants_per_block(n_samples) // 1000, 1), 10)
    # Of equal size, because Zarr pads the last chunk to the size of the others.
    parts = -(-n_samples * variants // _CALLS_PER_CHUNK)
    return variants, 4 * packed_width(-(-n_samples // parts))


class _Writer:
    """Zarr writes the metadata. Chunks go straight to files, which is several times as fast.

    Every chunk is written, zeros too, so that an absent one is known to be lost.
    """

    def __init__(self, genotypes: Genotypes, folder: Path, variants_chunk: int, samples_chunk: int) -> None:
        self.genotypes, self.folder = genotypes, folder
        self.variants_chunk = min(variants_chunk, genotypes.n_variants)
        self.samples_chunk = min(samples_chunk, genotypes.n_samples)
        self.shape = (genotypes.n_variants, genotypes.n_samples, 2)
        self.root = zarr.create_group(folder, zarr_format=2)
        self._unphased = _CALL_CODEC.encode(np.zeros((self.variants_chunk, self.samples_chunk), bool))

    def write(self) -> None:
        n_variants, n_samples, _ = self.shape
        dimensions = ("variants", "samples", "ploidy")
        self._create("call_genotype", dimensions, self.shape, np.int8, _CALL_CODEC)
        self._create("call_genotype_mask", dimensions, self.shape, bool, _CALL_CODEC)
        self._create("call_genotype_phased", dimensions[:2], self.shape[:2], bool, _CALL_CODEC)
        # Not compressed, so that any variant can be read alone, as from a .bed.
        self._create(
            layout.PACKED, ("variants", "bytes"), (n_variants, packed_width(n_samples)), np.uint8, None
        )

        runtime, n_chunks = current_runtime(), -(-n_variants // self.variants_chunk)
        with runtime.stage("Writing genotypes", n_chunks) as advance:

            def task(chunk: int) -> int:
                checksum = self._write_chunk(chunk)
                advance(1)
                return checksum

            checksums = runtime.map(task, range(n_chunks))
        with runtime.stage("Writing variants and samples"):
            self._put(layout.CHECKSUMS, ("variant_chunks",), np.array(checksums, np.uint64))
            self._write_samples()
            self._write_variants()
        self.root.update_attributes(
            {
                "vcf_zarr_version": "0.4",
                "source": f"distgen-{__version__}",
                layout.VERSION_ATTRIBUTE: layout.FORMAT_VERSION,
                layout.NOTES_ATTRIBUTE: list(self.genotypes.notes),
                layout.BUILD_ATTRIBUTE: self.genotypes.build,
            }
        )

    def _write_chunk(self, chunk: int) -> int:
        """Write every call of one chunk of variants. No other task touches these files."""
        start = chunk * self.variants_chunk
        block = clear_padding(self.genotypes.read(start, start + self.variants_chunk), self.shape[1])
        if len(block) < self.variants_chunk:
            block = np.pad(block, ((0, self.variants_chunk - len(block)), (0, 0)))
        (self.folder / layout.PACKED / f"{chunk}.0").write_bytes(block.data)
        return layout.checksum(self.shape, block, self._write_calls(chunk, block))

    def _write_calls(self, chunk: int, block: Packed) -> Iterator[bytes]:
        width = packed_width(self.samples_chunk)
        for part, start in enumerate(range(0, block.shape[1], width)):
            columns = block[:, start : start + width]
            if columns.shape[1] < width:
                columns = np.pad(columns, ((0, 0), (0, width - columns.shape[1])))
            calls = np.ascontiguousarray(unpack_alleles(columns)[:, : self.samples_chunk])
            stored = _CALL_CODEC.encode(calls)
            (self.folder / f"call_genotype/{chunk}.{part}.0").write_bytes(stored)
            mask = np.less(calls, 0, out=calls.view(bool))
            (self.folder / f"call_genotype_mask/{chunk}.{part}.0").write_bytes(_CALL_CODEC.encode(mask))
            (self.folder / f"call_genotype_phased/{chunk}.{part}").write_bytes(self._unphased)
            yield stored

    def _write_samples(self) -> None:
        samples, traits = self.genotypes.samples, self.genotypes.source_traits()
        self._put("sample_id", ("samples",), samples.get_level_values("IID").to_numpy(object))
        self._put(layout.FAMILY_IDS, ("samples",), samples.get_level_values("FID").to_numpy(object))
        if len(traits.columns):
            self._put(layout.TRAITS, ("samples", "fam_traits"), traits.to_numpy(object))

    def _write_variants(self) -> None:
        variants = self.genotypes.variants
        contigs, names = pd.factorize(variants["chromosome"])
        positions, lengths = variants["position"].to_numpy(), variants["ref"].str.len().to_numpy()
        integer = np.int32 if np.abs(positions).max() + lengths.max() < 2**31 else np.int64
        self._put("contig_id", ("contigs",), names.to_numpy(object))
        self._put("variant_contig", ("variants",), contigs.astype(np.min_scalar_type(-len(names))))
        self._put("variant_position", ("variants",), positions.astype(integer))
        self._put("variant_length", ("variants",), lengths.astype(np.int32))
        self._put("variant_id", ("variants",), variants["id"].to_numpy(object))
        self._put("variant_id_mask", ("variants",), (variants["id"] == ".").to_numpy(bool))
        self._put("variant_allele", ("variants", "alleles"), variants[["ref", "alt"]].to_numpy(object))

        spans = pd.DataFrame({"start": positions, "end": positions + lengths - 1})
        groups = spans.groupby([np.arange(len(spans)) // self.variants_chunk, contigs], sort=False)
        starts = groups["start"]
        index = pd.concat(
            [starts.min(), starts.max(), groups["end"].max(), groups.size()], axis=1, keys=range(4)
        )
        self._put(
            "region_index",
            ("region_index_values", "region_index_fields"),
            index.reset_index().to_numpy(integer),
        )

    def _put(self, name: str, dimensions: tuple[str, ...], values: NDArray[Any]) -> None:
        is_text = values.dtype == object
        array = self._create(name, dimensions, values.shape, str if is_text else values.dtype, _TABLE_CODEC)
        step = array.chunks[0]
        for index, start in enumerate(range(0, len(values), step)):
            chunk = np.full(array.chunks, "" if is_text else 0, values.dtype)
            chunk[: len(values) - start] = values[start : start + step]
            stored = _TABLE_CODEC.encode(VLenUTF8().encode(chunk) if is_text else chunk)
            (self.folder / name / f"{index}{'.0' * (values.ndim - 1)}").write_bytes(stored)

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
