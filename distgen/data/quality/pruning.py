"""LD pruning, as `plink --indep-pairwise` does it with a step of one variant."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.source import Indices, variants_per_block
from distgen.errors import DistgenError
from distgen.ops.packed import packed_width
from distgen.runtime import current_runtime

_UNITS = {"bp": 1, "kb": 1e3, "mb": 1e6}
# A task holds up to two windows, as they were read and as planes, and half of that again meanwhile.
_WINDOWS_HELD = 6


@dataclass(frozen=True)
class Window:
    """How far apart two variants may lie and still be compared: in bases, or else in variants."""

    size: int
    in_bases: bool

    @classmethod
    def parse(cls, text: str | int) -> Self:
        found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(bp|kb|mb)|(\d{1,9})", str(text).strip().lower())
        size = found and round(float(found[1]) * _UNITS[found[2]] if found[2] else int(found[3]))
        if not found or not size or size < 2:
            raise DistgenError(
                f"--window cannot be {text!r}. Give a length, such as 500kb, or a count of variants, such as 50."
            )
        return cls(size, bool(found[2]))

    def slide(self, positions: Indices) -> Indices:
        """The start and stop of each window that reaches a variant further than the one before."""
        places = positions if self.in_bases else np.arange(len(positions))
        reach = self.size if self.in_bases else self.size - 1
        stops, starts = np.unique(np.searchsorted(places, places + reach, side="right"), return_index=True)
        return np.column_stack([starts, stops])


def prune_linked(
    genotypes: Genotypes, minor: NDArray[np.float64], window: Window, r2: float
) -> NDArray[np.bool_]:
    """Which variants stay, so that no two in a window have an r² above `r2`. Unplaced ones do not.

    Args:
        minor: The minor allele frequencies, all above 0. Of a pair, the rarer goes.
    """
    runtime, variants = current_runtime(), genotypes.variants
    placed = (variants["chromosome"] != "0") & ((variants["position"] > 0) | (not window.in_bases))
    if not placed.any():
        raise DistgenError(
            "--prune needs variants with a chromosome and a position, and none that passed has them. Without "
            "positions, give --window a count of variants, such as 50."
        )
    by_chromosome = variants[placed].sort_values("position", kind="stable").groupby("chromosome")["position"]
    # The longest first, so that the workers finish together.
    runs = sorted((positions for _, positions in by_chromosome), key=len, reverse=True)
    tasks = [
        (genotypes.select(variants=run.index), minor[run.index], window.slide(run.to_numpy())) for run in runs
    ]
    widest = max(int(np.diff(windows).max()) for *_, windows in tasks)
    runtime.require_memory(
        min(runtime.threads, len(tasks)) * _WINDOWS_HELD * widest * packed_width(genotypes.n_samples),
        f"Pruning with up to {widest:,} variants in a window",
        "Give a smaller --window, or fewer --threads.",
    )
    kept = np.zeros(genotypes.n_variants, bool)
    with runtime.stage("pruning", len(tasks)) as advance:
        for run, stays in zip(runs, runtime.distribute(partial(_prune, r2), tasks, advance), strict=True):
            kept[run.index] = stays
    return kept


def _prune(r2: float, chromosome: tuple[Genotypes, NDArray[np.float64], Indices]) -> NDArray[np.bool_]:
    from distgen.ops.correlation import bit_planes, prune_windows

    genotypes, minor, windows = chromosome
    kept, partners = np.ones(len(minor), bool), np.arange(1, len(minor) + 1)
    done, block = 0, variants_per_block(genotypes.n_samples)
    while done < len(windows):
        start, stop = windows[done]
        until = int(np.searchsorted(windows[:, 1], stop + max(block, stop - start), side="right"))
        planes = bit_planes(genotypes.read(start, windows[until - 1, 1]), genotypes.n_samples)
        prune_windows(planes, start, windows[done:until], minor, r2, kept, partners)
        done = until
    return kept
