"""Other numbers for a genotype than its standardised count. Every kernel of genotypes is a product of such."""

from functools import cached_property
from typing import Self

import numpy as np

from distgen.kernels.operator import Array, Mask
from distgen.kernels.standardized import Standardized
from distgen.ops.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT

_OTHER_ALLELE = np.empty(4, int)
_OTHER_ALLELE[[TWO_ALT, MISSING, ONE_ALT, NO_ALT]] = NO_ALT, MISSING, ONE_ALT, TWO_ALT


class Coded(Standardized):
    """z = (dosage − centre) · √weight.

    Args:
        calls: The genotypes, with their frequencies.
        table: For each variant, the dosage of each 2-bit code, from 0 to 2, as the calls count their alleles.
    """

    def __init__(self, calls: Standardized, table: Array, centres: Array, weights: Array) -> None:
        super().__init__(calls.genotypes, calls.frequencies, calls.swapped)
        self._table, self._centres, self.weights = table, centres, weights

    @classmethod
    def additive(cls, calls: Standardized, weights: Array) -> Self:
        """g − 2p."""
        return cls(calls, calls.dosages, 2 * calls.frequencies, weights)

    @classmethod
    def raw(cls, calls: Standardized, weights: Array) -> Self:
        """g, and 2p for a missing call."""
        return cls(calls, calls.dosages, np.zeros(calls.n_variants), weights)

    @classmethod
    def thresholds(cls, twice: Standardized, weights: Array) -> Self:
        """±1 for g ≥ 1 and for g = 2, given each variant twice in a row. A missing call gets the mean.

        The mean of these products, P, gives identity by state as (1 + P)/2.
        """
        is_second, p = np.arange(twice.n_variants) % 2, twice.frequencies
        table = np.where(twice.dosages > is_second[:, None], 2.0, 0.0)
        table[:, MISSING] = 2 * np.where(is_second, p**2, 1 - (1 - p) ** 2)
        return cls(twice, table, np.ones(len(p)), weights)

    @cached_property
    def dosages(self) -> Array:
        return self._table

    @cached_property
    def levels(self) -> Array:
        return (self._table - self._centres[:, None]) * np.sqrt(self.weights)[:, None]

    def select(self, span: slice) -> Self:
        return type(self)(super().select(span), self._table[span], self._centres[span], self.weights[span])

    def without_missing(self) -> Self:
        """With z = 0 for a missing call, which then adds nothing to any product."""
        table = self._table.copy()
        table[:, MISSING] = self._centres
        return type(self)(self, table, self._centres, self.weights)

    def all_missing_at(self, absent: Mask) -> Self:
        """With these variants read as missing, whatever their calls are."""
        table = np.where(absent[:, None], self._table[:, [MISSING]], self._table)
        return type(self)(self, table, self._centres, self.weights)


class Dominance(Coded):
    """The deviations −2p², 2pq and −2q² of 0, 1 and 2 copies, with q = 1 − p (Vitezica et al. 2013).

    Under Hardy-Weinberg equilibrium they have mean 0 and variance (2pq)², and do not correlate with g.
    """

    @classmethod
    def deviations(cls, calls: Standardized, weights: Array) -> Self:
        # With p the minor allele's frequency, they are 2p · (x − p) for x = 0, 1 and 2 − 1/p.
        minor = np.minimum(calls.frequencies, 1 - calls.frequencies)
        table = np.zeros((calls.n_variants, 4))
        table[:, ONE_ALT], table[:, MISSING], table[:, TWO_ALT] = 1, minor, 2 - 1 / minor
        counts_major = (calls.frequencies > 0.5) != calls.swapped
        table[counts_major] = table[counts_major][:, _OTHER_ALLELE]
        return cls(calls, table, minor, weights * (2 * minor) ** 2)
