"""Whether a linear fit should hold the kernel's tiles or multiply with the genotypes.

The costs are operation counts, not timings or free memory, so that a job takes the same route anywhere.
"""

import math

from distgen.kernels.linear_costs import pass_cost

# A float32 multiply-add takes as long as four of int8. A pass over tiles waits on memory as for 12 vectors.
_FLOAT32_COST, _FEWEST_VECTORS = 4, 12
# Tiles give MINQUE(0) without Monte Carlo error, which is worth about a second of two cores.
_WORTH_OF_EXACTNESS = 9e11


def ridge_is_cheaper(n_samples: int, n_variants: int, genetic: float, residual: float) -> bool:
    """Whether to solve among variants: where LD slows the solver, and dividing by the residual is safe."""
    # With more variants than people, their bands would also outgrow the memory that the solver has set aside.
    return 0 < genetic < 20 * residual and n_samples * min(genetic / residual, 1) > n_variants


def linear_passes(n_samples: int, n_variants: int, method: str, n_kernels: int = 1) -> dict[int, int]:
    """A usual degree-1 fit's passes over the kernel, by their number of vectors: probes, folds and trait."""
    # Solvers take steps by the root of V's condition number, here at heritability 0.5 and an array's LD.
    root = math.sqrt(1 + 9 * n_samples / n_variants)
    probes, folds, trait = {"minque0": (0, 4, 7), "iterated": (3, 4, 7), "minque1": (11, 24, 12)}[method]
    if n_kernels > 1:  # no Lanczos run serves every step
        return {48: round((4 * probes + 3) * root), 10: round(folds * root), 1: round(trait * root)}
    # Among variants the folds and the trait need no more steps, however many people there are.
    most = 2.7 if method != "minque1" else root
    return {
        48: max(2, round(probes * root)),
        10: round(folds * min(root, most)),
        1: round(trait * min(root, most)),
    }


def matrix_free_cost(n_samples: int, n_variants: int, method: str, n_kernels: int = 1) -> float:
    """Of a whole degree-1 fit, in int8 multiply-adds."""
    passes = linear_passes(n_samples, n_variants, method, n_kernels)
    return sum(count * pass_cost(n_samples, n_variants, width) for width, count in passes.items())


def tiled_cost(n_samples: int, n_variants: int, method: str, n_kernels: int, n_traits: int) -> float:
    """Of as many such fits as there are traits, with the tiles computed first."""
    passes = linear_passes(n_samples, n_variants, method, n_kernels)
    fewest = _FEWEST_VECTORS * n_kernels / n_traits
    vectors = n_traits * sum(count * max(width, fewest) for width, count in passes.items())
    return n_samples**2 * (n_variants / 2 + _FLOAT32_COST * vectors)


def matrix_free_is_cheaper(
    n_samples: int, n_variants: int, method: str, n_kernels: int = 1, n_traits: int = 1
) -> bool:
    shape = n_samples, n_variants, method, n_kernels
    saved = tiled_cost(*shape, n_traits) - n_traits * matrix_free_cost(*shape)
    return saved > (_WORTH_OF_EXACTNESS if method == "minque0" else 0)
