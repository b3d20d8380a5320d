"""What the matrix-free operator takes, from the shape of the genotypes alone."""

from dask.utils import format_bytes

from distgen.errors import DistgenError
from distgen.ops.packed import packed_width
from distgen.ops.vnni import DEPTH
from distgen.runtime import current_runtime, plan
from distgen.runtime.devices import card_is_full

_SLAB_BYTES, _MOST_SLAB_VARIANTS = 32 << 20, 2048
# For the second rows that mend the means of missing calls. At 5% missing calls they need about this much.
_SECOND_ROWS = 1.15
# For threads' own buffers, and what the allocator keeps.
_SLACK_BYTES = 96 << 20
# Waiting on memory and expanding the calls take as long as this many more vectors.
_OVERHEAD_VECTORS = 2
# All the passes of a usual fit come to about this many vectors.
_USUAL_VECTORS = 600
# For the compiled kernels; and for each sample, its share of the widest vectors.
_CARD_SLACK_BYTES, _CARD_SAMPLE_BYTES = 1 << 30, 2048


def pass_cost(n_samples: int, n_variants: int, n_vectors: int) -> float:
    """The int8 multiply-adds that one product is worth: two digits, in two directions."""
    return 4.0 * n_samples * n_variants * (n_vectors + _OVERHEAD_VECTORS)


def linear_device(n_samples: int, n_variants: int) -> str:
    return current_runtime().device_for(
        pass_cost(n_samples, n_variants, _USUAL_VECTORS) / plan.INT8_MULTIPLY_ADDS
    )


def slab_variants(n_samples: int) -> int:
    """How many variants are loaded, kept or dropped together."""
    return min(_MOST_SLAB_VARIANTS, DEPTH * max(1, _SLAB_BYTES // packed_width(n_samples) // DEPTH))


def calls_bytes(n_samples: int, n_variants: int) -> int:
    """The memory that these calls take when they are held."""
    return int(_SECOND_ROWS * n_variants * packed_width(n_samples))


def kept_slabs(
    n_samples: int, n_variants: int, *, threads: int, budget: int, spare: int, card: int | None = None
) -> tuple[int, int]:
    """How many of a worker's slabs are kept, and how many of the others are read at once.

    They are kept in `spare` bytes or, if it is given, in the card's free memory.
    """
    step = slab_variants(n_samples)
    n_slabs, size = -(-n_variants // step), calls_bytes(n_samples, min(step, n_variants))
    fitting = (spare - _SLACK_BYTES) // size
    if fitting < 1:
        raise DistgenError(
            f"Products with the genotypes of {n_samples:,} samples need "
            f"{format_bytes(budget - spare + _SLACK_BYTES + size)} of memory at the least, and the budget is "
            f"{format_bytes(budget)}. Raise --memory, free some, or --keep fewer samples."
        )
    at_once = min(threads, fitting)
    if card is not None:
        least = _CARD_SLACK_BYTES + _CARD_SAMPLE_BYTES * n_samples + size
        if card < least:
            raise card_is_full(
                f"products with the genotypes of {n_samples:,} samples need {format_bytes(least)} at the least, "
                f"and {format_bytes(card)} is free"
            )
        fitting = 1 + (card - least) // size
        at_once = min(at_once, fitting)
    return n_slabs if fitting >= n_slabs else fitting - at_once, at_once
