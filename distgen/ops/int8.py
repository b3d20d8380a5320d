"""Exact int8 matrix products, and the integer factors that let weighted genotypes use them."""

from functools import cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

#: A weight is written as 2^exponent · left · right, with left · right between this and four times it.
SMALLEST_PRODUCT = 2800.0


@cache
def int8_is_usable() -> bool:
    """Whether this processor multiplies int8 matrices both quickly and exactly."""
    import torch

    # Without VNNI, PyTorch takes a plain loop, or oneDNN saturates its 16-bit sums without a word.
    if not torch.cpu._is_vnni_supported():
        return False
    extremes = torch.tensor([127, -127], dtype=torch.int8).repeat(256, 64)
    return bool((torch._int_mm(extremes.T, extremes) == extremes.T.double() @ extremes.double()).all())


def int8_product(left: NDArray[np.int8], right: NDArray[np.int8]) -> NDArray[np.int32]:
    """`left.T @ right`, for a worker thread: it holds PyTorch to one thread there from then on."""
    import torch

    if torch.get_num_threads() > 1:
        torch.set_num_threads(1)
    return torch._int_mm(torch.from_numpy(left).T, torch.from_numpy(right)).numpy()


@njit(nogil=True, cache=True)
def choose_factors(
    weights: NDArray[np.float64],
    shifted_means: NDArray[np.float64],
    missing_rates: NDArray[np.float64],
    error_limits: NDArray[np.float64],
) -> NDArray[np.int64]:
    """For each variant, the (exponent, left, right) that adds the least error to a kernel entry.

    Two things are rounded: the weight, and each factor's multiple of the mean that stands in for a
    missing call. `left` is 0 where no choice keeps the weight's relative error within its limit.
    """
    chosen = np.zeros((len(weights), 3), np.int64)
    mean_cost = np.empty(128)
    for j in range(len(weights)):
        for factor in range(1, 128):
            scaled = factor * shifted_means[j]
            mean_cost[factor] = missing_rates[j] * weights[j] * ((np.rint(scaled) - scaled) / factor) ** 2
        coarsest = int(np.floor(np.log2(weights[j] / SMALLEST_PRODUCT)))
        least = np.inf
        for exponent in (coarsest, coarsest - 1):
            product = weights[j] / 2.0**exponent
            for left in range(int(np.sqrt(product)), 128):
                right = int(product / left + 0.5)
                error = abs(left * right / product - 1)
                cost = error**2 + mean_cost[left] + mean_cost[right]
                if cost < least and error <= error_limits[j]:
                    least = cost
                    chosen[j, 0], chosen[j, 1], chosen[j, 2] = exponent, left, right
    return chosen
