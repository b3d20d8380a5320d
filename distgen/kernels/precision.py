"""Where `--precision auto` takes the exact route: wherever that costs about a second more.

The costs are operation counts, not timings, so that a job gives the same answer on any machine.
"""

PRECISIONS = ("auto", "fast", "full")

# What two cores with AVX-512 do in a second.
_FLOAT32_MULTIPLY_ADDS = 2.4e11
_FLOAT64_MULTIPLY_ADDS = 1e11


def float32_is_cheap(n_entries: int, n_variants: int) -> bool:
    """Whether to build a kernel from float32 products. The int8 route has PyTorch to load first."""
    return n_entries * n_variants <= 2 * _FLOAT32_MULTIPLY_ADDS


def factorising_is_cheap(sizes: list[int], n_products: float) -> bool:
    """Whether to factorise covariances of these sizes, when a fit costs `n_products` square products of each."""
    return n_products * sum(size**3 for size in sizes) <= _FLOAT64_MULTIPLY_ADDS
