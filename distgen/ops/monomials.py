"""The Hadamard products of several kernels, in the one order that all code lists them in."""

from itertools import chain, combinations_with_replacement, count, islice
from math import comb

import numpy as np
from numpy.typing import NDArray

MAX_DEGREE = 3


def count_monomials(n_kernels: int, degree: int) -> int:
    """How many products there are of 1 to `degree` kernels."""
    return comb(n_kernels + degree, degree) - 1


def monomials(n_kernels: int, number: int) -> list[tuple[int, ...]]:
    """The factors of the first few, by rising degree. For two kernels: 0, 1, 0∘0, 0∘1, 1∘1, 0∘0∘0 and so on."""
    by_degree = (combinations_with_replacement(range(n_kernels), degree) for degree in count(1))
    return list(islice(chain.from_iterable(by_degree), number))


def factor_table(n_kernels: int, number: int) -> NDArray[np.int64]:
    """`monomials` as rows, filled up with -1."""
    return np.array([[*factors, -1, -1][:MAX_DEGREE] for factors in monomials(n_kernels, number)], np.int64)
