"""One pass over the calls, which counts them by variant and by person."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.runtime import current_runtime

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Tally:
    """The `codes` of each variant (variants × 4), and each person's `called` and `heterozygous` variants."""

    codes: Counts
    called: Counts
    heterozygous: Counts

    @classmethod
    def of(cls, genotypes: Genotypes) -> Self:
        runtime, blocks = current_runtime(), genotypes.blocks()
        cuts = [start for start, _ in blocks[:: 1 + len(blocks) // runtime.tasks_per_pass]]
        runs = [genotypes.select(variants=np.arange(*run)) for run in pairwise([*cuts, genotypes.n_variants])]
        with runtime.stage("counting calls", len(runs)) as advance:
            parts = runtime.distribute(_count, runs, advance)
        called, heterozygous = sum((part[1] for part in parts), np.zeros((2, genotypes.n_samples), np.int64))
        return cls(
            np.concatenate([np.empty((0, 4), np.int64), *(part[0] for part in parts)]), called, heterozygous
        )


def _count(genotypes: Genotypes) -> tuple[Counts, Counts]:
    from distgen.ops.counting import count_called, count_codes

    n_samples = genotypes.n_samples
    codes, by_sample = [], np.zeros((2, n_samples), np.int64)
    for span in genotypes.blocks():
        block = genotypes.read(*span)
        codes.append(count_codes(block, n_samples))
        by_sample[0] += count_called(block, n_samples)
        # With its bits inverted, a heterozygous call reads as a missing one.
        by_sample[1] += len(block) - count_called(~block, n_samples)
    return np.concatenate(codes), by_sample
