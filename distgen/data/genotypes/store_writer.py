"""Writing a VCF Zarr store."""

from typing import Any

import numpy as np
import pandas as pd
import zarr
from numcodecs import Blosc, VLenUTF8
from numpy.typing import NDArray

from distgen import __version__
from distgen.data.genotypes import store_format as layout
from distgen.data.genotypes.store_calls import CALL_CODEC, CallChunks
from distgen.data.genotypes.view import Genotypes
from distgen.ops.packed import packed_width
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Location, resumable_folder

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
    calls = CallChunks.of(genotypes, chunks)
    at_once = calls.tasks_at_once(File.at(out))
    with resumable_folder(
        out, owns=CONTENTS, marker=_MARKER, key=calls.key(identity), overwrite=overwrite
    ) as work:
        checksums, resumed = calls.write(work, at_once)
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
