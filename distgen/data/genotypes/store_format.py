"""What distgen adds to VCF Zarr, for the reader and the writer alike."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from distgen.ops.packed import Packed

FORMAT_VERSION = 1
VERSION_ATTRIBUTE, NOTES_ATTRIBUTE = "distgen_store_version", "distgen_notes"
BUILD_ATTRIBUTE = "distgen_genome_build"
FAMILY_IDS, TRAITS = "sample_family_id", "sample_fam_trait"
# The 2-bit copy has a group of its own, which xarray neither shows nor carries into a changed store.
CACHE = "distgen_cache"
PACKED, CHECKSUMS = f"{CACHE}/packed", f"{CACHE}/checksum"
STAMPS = f"{CACHE}/stamp"


def checksum(shape: tuple[int, ...], packed: Packed, stored_calls: Iterable[bytes | memoryview]) -> int:
    """Tie a chunk of the 2-bit copy to the stored bytes of `call_genotype` for the same variants."""
    digest = xxhash.xxh3_64(" ".join(map(str, shape)).encode())
    digest.update(packed.data)
    for chunk in stored_calls:
        digest.update(chunk)
    return digest.intdigest()


def stamps(n_chunks: int, *listings: dict[str, dict[str, Any]]) -> NDArray[np.uint64]:
    """For each chunk of variants, a hash of the ETags of its objects and of their arrays' metadata.

    A bucket changes an ETag with the content, so its listings tell without a read that nothing has changed.
    """
    digests = [xxhash.xxh3_64() for _ in range(n_chunks)]
    for listing in listings:
        shared = listing.get(".zarray", {}).get("ETag")
        for name, details in sorted(listing.items()):
            chunk = name.partition(".")[0]
            if chunk.isdecimal() and int(chunk) < n_chunks:
                # Without an ETag nothing is known, so the stamp must match no other.
                tag = details["ETag"] or np.random.default_rng().random()
                digests[int(chunk)].update(f"{shared} {name} {details['size']} {tag}\n".encode())
    return np.array([digest.intdigest() for digest in digests], np.uint64)
