"""Sums of additive, dominance and epistatic effects, in one pass over the causal variants."""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.source import Indices, variants_per_block
from distgen.ops.counting import count_codes
from distgen.ops.effects import add_products
from distgen.ops.packed import DOSAGE_OF_CODE, MISSING, NO_ALT, ONE_ALT, TWO_ALT, Packed, packed_width
from distgen.runtime import current_runtime

Array = NDArray[np.float64]

#: How a variant enters a term. CONSTANT fills the second place of a term that has one variant.
ADDITIVE, DOMINANCE, CONSTANT = range(3)
_BATCH_BYTES = 32 << 20
# The sums of this many bytes of samples stay in the fastest cache.
_SLICE_BYTES = 1024


def sum_terms(genotypes: Genotypes, terms: pd.DataFrame, n_sums: int) -> tuple[Array, Array]:
    """The sums (sums × samples), and the ALT frequency of every variant that is in a term.

    A row of `terms` adds to the sum numbered `target` its `effect`, times the `first` variant in
    `first_coding`, times the `second` in `second_coding`.
    """
    runtime, width = current_runtime(), packed_width(genotypes.n_samples)
    terms = terms.sort_values("first", kind="stable")
    totals = np.zeros((n_sums, 4, width))
    frequencies = np.full(genotypes.n_variants, np.nan)
    # Threads divide the samples, so each sum is added up in one order whatever their number.
    cuts = np.linspace(0, width, runtime.threads * (1 + width // (runtime.threads * _SLICE_BYTES)) + 1)
    slices = list(pairwise(cuts.astype(int).tolist()))
    size = variants_per_block(genotypes.n_samples, _BATCH_BYTES)
    with runtime.stage("simulating traits", len(terms)) as advance:
        for start in range(0, len(terms), size):
            batch = terms.iloc[start : start + size]
            variants, rows = np.unique(batch[["first", "second"]].to_numpy(), return_inverse=True)
            rows = rows.reshape(-1, 2)
            block, frequencies[variants] = _read(genotypes.select(variants=variants))
            values = _codings(frequencies[variants])[
                batch[["first_coding", "second_coding"]].to_numpy(), rows
            ]
            values[:, 0] *= batch[["effect"]].to_numpy()
            values, rows = np.ascontiguousarray(values), np.ascontiguousarray(rows)
            runtime.map(partial(_add, block, rows, values, np.array(batch["target"]), totals), slices)
            advance(len(batch))
    return totals.transpose(0, 2, 1).reshape(n_sums, 4 * width)[:, : genotypes.n_samples], frequencies


def _add(
    block: Packed, rows: Indices, values: Array, targets: Indices, totals: Array, span: tuple[int, int]
) -> None:
    add_products(block, rows, values, targets, *span, totals)


def _read(genotypes: Genotypes) -> tuple[Packed, Array]:
    """All the calls, and each variant's ALT frequency."""
    block = np.empty((genotypes.n_variants, packed_width(genotypes.n_samples)), np.uint8)

    def read_and_count(span: tuple[int, int]) -> NDArray[np.int64]:
        block[slice(*span)] = genotypes.read(*span)
        return count_codes(block[slice(*span)], genotypes.n_samples)

    counts = np.concatenate(current_runtime().map(read_and_count, genotypes.blocks()))
    return block, (counts[:, TWO_ALT] + counts[:, ONE_ALT] / 2) / (genotypes.n_samples - counts[:, MISSING])


def _codings(p: Array) -> Array:
    """The value of each 2-bit code (codings × variants × 4). At equilibrium the two real ones are
    uncorrelated, with mean 0 and variance 1. A missing call is 0."""
    codings = np.ones((3, len(p), 4))
    codings[ADDITIVE] = (DOSAGE_OF_CODE - 2 * p[:, None]) / np.sqrt(2 * p * (1 - p))[:, None]
    codings[DOMINANCE, :, NO_ALT] = -p / (1 - p)
    codings[DOMINANCE, :, TWO_ALT] = -(1 - p) / p
    codings[[ADDITIVE, DOMINANCE], :, MISSING] = 0
    return codings
