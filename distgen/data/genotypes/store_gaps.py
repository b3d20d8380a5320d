"""Telling a lost chunk of calls from one that was never written.

Zarr leaves out a chunk that holds only its fill value, so bio2zarr writes none where every call is REF.
"""

from collections.abc import Collection
from itertools import product

import numpy as np

from distgen.data.genotypes.store_arrays import StoredArray

# A chunk is taken as empty only if the one beside it suggests that it would hold no more ALT alleles than this.
_MOST_EXPECTED = 20
_MOST_ABSENT_FOR_EACH = 100


def were_left_out(calls: StoredArray, present: Collection[str]) -> bool:
    """Whether every chunk that is not `present` can be believed to hold only REF."""
    if calls.array.fill_value or calls.n_chunks > _MOST_ABSENT_FOR_EACH * len(present):
        return False
    key, grid = calls.array.metadata.encode_chunk_key, list(product(*calls.grid()))
    written = np.array([chunk for chunk in grid if key(chunk) in present])
    # The mask of a chunk of REF is as empty as the chunk, and is left out with it.
    masks = (calls.store + "/call_genotype_mask").contents()
    if not len(written) or any(key(chunk) in masks and key(chunk) not in present for chunk in grid):
        return False

    def spans(chunk: Collection[int]) -> list[slice]:
        steps = zip(chunk, calls.chunks, calls.shape, strict=True)
        return [slice(place * step, min((place + 1) * step, size)) for place, step, size in steps]

    shares: dict[int, float] = {}
    for chunk in (chunk for chunk in grid if key(chunk) not in present):
        # Other people at the same variants, if there are any.
        nearest = int((np.abs(written - chunk) @ [len(grid), 1, 1]).argmin())
        if nearest not in shares:
            shares[nearest] = np.mean(calls.read(*spans(written[nearest])) != 0)
        if shares[nearest] * np.prod([span.stop - span.start for span in spans(chunk)]) > _MOST_EXPECTED:
            return False
    return True
