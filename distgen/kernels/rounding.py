"""Decides which variants take the fast product, and keeps its error within the contract.

The error is measured against float64 on a sample of entries, and the blocks that would add too much take a
precise product instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distgen.kernels.coding import Coded
from distgen.kernels.operator import Array, Indices, Mask
from distgen.kernels.standardized import Standardized
from distgen.ops.expand import expand_samples
from distgen.ops.int8 import choose_factors
from distgen.ops.packed import MISSING, Packed
from distgen.runtime import current_runtime

BLOCK_VARIANTS = 4096
#: Tensor cores round their sums towards zero, which shows in longer ones.
HALF_BLOCK_VARIANTS = 8192

# The contract, relative to √(K_ii·K_kk), is 2e-5 rms and 5e-4 anywhere. A sample needs a margin.
_SAMPLED_RMS = 1.3e-5
_SAMPLED_MAX = 1.5e-4
# What one variant may add to any entry, sampled or not.
_VARIANT_MAX = 1.5e-4
# A few rare variants can make up most of an entry between relatives, so their weights do not average out.
_RARE_WEIGHT = 50.0
_RARE_WEIGHT_ERROR = 4e-4
_RANDOM_SAMPLES = 96
_FRAGILE_SAMPLES = 16
_PIECE_VARIANTS = 1024
_TRIED_FACTORS = 32


@dataclass(frozen=True)
class Operand:
    """One side of a fast product: the rounded level of each code, and each variant's mean on that scale."""

    levels: np.ndarray
    means: Array


@dataclass(frozen=True)
class Block:
    """Variants, counted from the start of their slab, that share one scale."""

    variants: Indices
    scale: float
    left: Operand
    right: Operand

    def pieces(self) -> Iterator["Block"]:
        """In runs that threads can share out."""
        for first in range(0, len(self.variants), _PIECE_VARIANTS):
            run = slice(first, first + _PIECE_VARIANTS)
            sides = (Operand(side.levels[run], side.means[run]) for side in (self.left, self.right))
            yield Block(self.variants[run], self.scale, *sides)


class Rounding(ABC):
    """Plans the product of `rows` with `columns`, slab by slab, in order."""

    def __init__(self, rows: Standardized, columns: Standardized) -> None:
        self._rows, self._columns = rows, columns
        (self._row_sample, row_shares), (self._column_sample, column_shares) = _sample(rows), _sample(columns)
        self._shares = np.outer(row_shares, column_shares)
        norms = np.outer(rows.squared_norms[self._row_sample], columns.squared_norms[self._column_sample])
        self._to_relative = 1 / np.sqrt(np.maximum(norms, 1e-300))
        if rows is columns:
            np.fill_diagonal(self._to_relative, 0)  # the diagonal is computed apart, in float64
        self._error = np.zeros_like(self._shares)
        self._smallest_norm = max(min(rows.squared_norms.min(), columns.squared_norms.min()), 1e-300)

    def plan(self, span: slice, row_slab: Packed, column_slab: Packed) -> tuple[list[Block], Indices]:
        """The fast blocks of the variants in `span`, and the variants that are left for the precise product."""
        candidates = self._blocks(span)
        pieces = [(number, piece) for number, block in enumerate(candidates) for piece in block.pieces()]
        measured = current_runtime().map(
            lambda pair: self._sampled_error(pair[1], span.start, row_slab, column_slab), pieces
        )
        errors = np.zeros((len(candidates), *self._error.shape))
        for (number, _), error in zip(pieces, measured, strict=True):
            errors[number] += error
        accepted = []
        # Independent errors add in squares, so the budget grows with the root of the variants done.
        budget = np.sqrt(span.stop / self._rows.n_variants)
        for block, error in zip(candidates, errors, strict=True):
            total = self._error + error
            rms = np.sqrt(np.vdot(self._shares, total**2))
            if rms <= _SAMPLED_RMS * budget and np.abs(total).max() <= _SAMPLED_MAX * budget:
                accepted.append(block)
                self._error = total
        is_left = np.ones(span.stop - span.start, bool)
        for block in accepted:
            is_left[block.variants] = False
        return accepted, np.flatnonzero(is_left)

    @abstractmethod
    def _blocks(self, span: slice) -> list[Block]:
        """The variants of which none alone could break the contract, in the order in which to try them."""

    def _is_safe(self, levels: Array, errors: Array) -> Mask:
        """Whether each variant is, given the errors of its levels on both sides together."""
        # Whoever holds a level has a diagonal entry of at least its square.
        norms = np.sqrt(np.maximum(self._smallest_norm, levels**2))
        return (errors / norms).max(axis=1) * (np.abs(levels) / norms).max(axis=1) <= _VARIANT_MAX

    def _sampled_error(self, block: Block, offset: int, row_slab: Packed, column_slab: Packed) -> Array:
        def rounded_and_exact(
            side: Standardized, slab: Packed, operand: Operand, sample: Indices
        ) -> list[Array]:
            tables = (operand.levels - operand.means[:, None], side.levels[offset + block.variants])
            return [expand_samples(slab, block.variants, table, sample) for table in tables]

        left, exact_left = rounded_and_exact(self._rows, row_slab, block.left, self._row_sample)
        right, exact_right = rounded_and_exact(self._columns, column_slab, block.right, self._column_sample)
        return (block.scale * (left.T @ right) - exact_left.T @ exact_right) * self._to_relative


class Int8Rounding(Rounding):
    """Writes a variant's weight 1/(2p(1 − p)) as scale · a · b, with small integers a and b.

    A block has one scale, so its share of the kernel is an exact integer product of a·(g − 1) with b·(g − 1),
    centred afterwards. Error comes from rounding the weight, and the mean that stands in for a missing call.
    """

    def _blocks(self, span: slice) -> list[Block]:
        """Common variants first, since they cost the least error for the time that they save."""
        weights, missing_rates = (
            self._rows.weights[span],
            np.maximum(self._rows.missing_rates[span], self._columns.missing_rates[span]),
        )
        shifted_means = self._rows.dosages[span][:, MISSING] - 1
        limits = np.where(weights > _RARE_WEIGHT, _RARE_WEIGHT_ERROR, np.inf)
        exponents, left, right = choose_factors(weights, shifted_means, missing_rates, limits).T
        ratios = 2.0**exponents * left * right / weights
        weight_error = np.abs(ratios - 1)
        mean_error = (missing_rates > 0) * np.maximum(
            _rounding_error(left, shifted_means), _rounding_error(right, shifted_means)
        )
        # The worst case is the smallest diagonal entry, met with a homozygote of the minor allele.
        largest_norm = np.maximum(self._smallest_norm, 4 * weights)
        worst = 4 * weights * weight_error / largest_norm
        worst += 2 * weights * mean_error / np.sqrt(self._smallest_norm * largest_norm)
        safe = (left > 0) & (worst <= _VARIANT_MAX)
        blocks = []
        for exponent in np.unique(exponents[safe]):
            for variants in split_evenly(np.flatnonzero(safe & (exponents == exponent)), BLOCK_VARIANTS):
                operands = [
                    _operand(side, span.start + variants, factors[variants], 1)
                    for side, factors in ((self._rows, left), (self._columns, right))
                ]
                # Other codings can give all variants one weight, which is then mostly rounded to one side.
                bias = ratios[variants].mean() if isinstance(self._rows, Coded) else 1
                blocks.append(Block(variants, 2.0**exponent / bias, *operands))
        return blocks


class UnevenRounding(Rounding):
    """The same product for dosages of 0, 1 and any third value. The wider they range, the smaller the factors.

    So the rounding is coarser, and the more so the rarer the allele.
    """

    def _blocks(self, span: slice) -> list[Block]:
        rows = self._rows
        dosages, weights, frequencies = (
            self._columns.dosages[span],
            rows.weights[span][:, None],
            rows.frequencies[span],
        )
        third, mean = np.delete(dosages, MISSING, axis=1).min(axis=1)[:, None], dosages[:, [MISSING]]
        third_rates = np.minimum(frequencies, 1 - frequencies)[:, None] ** 2
        missing_rates = np.maximum(rows.missing_rates[span], self._columns.missing_rates[span])[:, None]
        largest = np.maximum(1, 252 // (1 - third))

        def cost(factors: Array) -> Array:
            errors = _rounding_error(factors, third), _rounding_error(factors, mean)
            return weights * (third_rates * errors[0] ** 2 + missing_rates * errors[1] ** 2)

        finest = np.ceil(np.log2(weights / largest**2))
        exponents = finest + np.repeat([0, 1], _TRIED_FACTORS)
        left = np.maximum(1, largest - np.tile(np.arange(_TRIED_FACTORS), 2))
        right = np.clip(np.rint(weights / 2**exponents / left), 1, largest)
        weight_errors = 2**exponents * left * right / weights - 1
        best = np.arange(len(left)), (weight_errors**2 + cost(left) + cost(right)).argmin(axis=1)
        exponents, left, right = exponents[best], left[best], right[best]

        errors = np.abs(weight_errors[best][:, None] * rows.levels[span]) + np.sqrt(weights) * sum(
            _rounding_error(factors[:, None], dosages) for factors in (left, right)
        )
        safe = self._is_safe(rows.levels[span], errors) & (third[:, 0] > -251)
        blocks = []
        for exponent in np.unique(exponents[safe]):
            for variants in split_evenly(np.flatnonzero(safe & (exponents == exponent)), BLOCK_VARIANTS):
                operands = []
                for side, factors in ((rows, left[variants]), (self._columns, right[variants])):
                    middles = np.rint(factors * (1 + third[variants, 0]) / 2) / factors
                    operands.append(_operand(side, span.start + variants, factors, middles[:, None]))
                blocks.append(Block(variants, 2.0**exponent, *operands))
        return blocks


class HalfRounding(Rounding):
    """Rounds each level to float16, for a card's tensor cores."""

    def _blocks(self, span: slice) -> list[Block]:
        exact = self._rows.levels[span]
        errors = np.abs(exact.astype(np.float16) - exact) / np.maximum(np.abs(exact), 1e-300)
        safe = self._is_safe(exact, 2 * errors * np.abs(exact))
        is_rare = self._rows.weights[span] > _RARE_WEIGHT
        safe &= ~is_rare | (2 * (errors * (np.abs(exact) > 1)).max(axis=1) <= _RARE_WEIGHT_ERROR)

        def operand(side: Standardized, variants: Indices) -> Operand:
            return Operand(side.levels[span][variants].astype(np.float16), np.zeros(len(variants)))

        return [
            Block(variants, 1.0, operand(self._rows, variants), operand(self._columns, variants))
            for variants in split_evenly(np.flatnonzero(safe), HALF_BLOCK_VARIANTS)
        ]


def split_evenly(variants: Indices, largest: int) -> list[Indices]:
    return np.array_split(variants, -(-len(variants) // largest)) if len(variants) else []


def _operand(
    side: Standardized, variants: Indices, factors: NDArray[np.number], middles: Array | int
) -> Operand:
    """Dosages are counted from the `middles` of their ranges, which keeps every level within int8."""
    scaled = (side.dosages[variants] - middles) * factors[:, None]
    # A missing call has a level of 0, and so stands at the centre, unless the genotypes are not centred.
    centres = scaled[:, MISSING] - factors * side.levels[variants, MISSING] / np.sqrt(side.weights[variants])
    return Operand(np.rint(scaled).astype(np.int8), centres)


def _rounding_error(factors: NDArray[np.number], shifted_means: Array) -> Array:
    scaled = factors * shifted_means
    return np.abs(np.rint(scaled) - scaled) / np.maximum(factors, 1)


def _sample(side: Standardized) -> tuple[Indices, Array]:
    """Samples to check, and the share of all samples that each stands for.

    Those with the smallest diagonal entries, who have the fewest calls, are always among them.
    """
    fragile, others = np.split(np.argsort(side.squared_norms, kind="stable"), [_FRAGILE_SAMPLES])
    drawn = np.random.default_rng(0).permutation(np.sort(others))[:_RANDOM_SAMPLES]
    counts = np.concatenate([np.ones(len(fragile)), np.full(len(drawn), len(others) / max(len(drawn), 1))])
    return np.concatenate([fragile, drawn]), counts / side.n_samples
