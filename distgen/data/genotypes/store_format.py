"""What distgen adds to VCF Zarr, for the reader and the writer alike."""

from collections.abc import Iterable

import xxhash

from distgen.ops.packed import Packed

FORMAT_VERSION = 1
VERSION_ATTRIBUTE, NOTES_ATTRIBUTE = "distgen_store_version", "distgen_notes"
BUILD_ATTRIBUTE = "distgen_genome_build"
FAMILY_IDS, TRAITS = "sample_family_id", "sample_fam_trait"
# The 2-bit copy has a group of its own, which xarray neither shows nor carries into a changed store.
CACHE = "distgen_cache"
PACKED, CHECKSUMS = f"{CACHE}/packed", f"{CACHE}/checksum"


def checksum(shape: tuple[int, ...], packed: Packed, stored_calls: Iterable[bytes]) -> int:
    """Tie a chunk of the 2-bit copy to the stored bytes of `call_genotype` for the same variants."""
    digest = xxhash.xxh3_64(" ".join(map(str, shape)).encode())
    digest.update(packed.data)
    for chunk in stored_calls:
        digest.update(chunk)
    return digest.intdigest()
