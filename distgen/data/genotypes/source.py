"""What every kind of genotype source provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from distgen.errors import DistgenError
from distgen.ops.packed import Packed, packed_width
from distgen.runtime import current_runtime

Indices = NDArray[np.int64]

VARIANT_COLUMNS = ["chromosome", "position", "id", "ref", "alt"]
#: The size of a block that is read at once: small enough to stay in the processor's cache.
BLOCK_BYTES = 4 << 20


class Source(ABC):
    """All the genotypes at one location. `Genotypes` describes the tables."""

    url: str | list[str] | None
    n_samples: int
    n_variants: int
    #: The first variant of each chunk, then `n_variants`. One read never spans two chunks.
    edges: Indices
    notes: tuple[str, ...] = ()
    has_family_ids = True
    build: str | None = None

    @property
    @abstractmethod
    def samples(self) -> pd.MultiIndex: ...

    @property
    @abstractmethod
    def variants(self) -> pd.DataFrame: ...

    @property
    @abstractmethod
    def traits(self) -> pd.DataFrame: ...

    @abstractmethod
    def read(self, variants: Indices) -> tuple[Packed, Indices]:
        """A new block of all samples that holds `variants` (ascending, of one chunk), and their rows in it."""


def block_bytes() -> int:
    # Every block takes the interpreter's lock some dozens of times, and many threads would queue for it.
    return BLOCK_BYTES * min(4, -(-current_runtime().threads // 4))


def variants_per_block(n_samples: int, max_bytes: int | None = None) -> int:
    return max(1, (max_bytes or block_bytes()) // max(1, packed_width(n_samples)))


def chunk_edges(sizes: Sequence[int], step: int) -> Indices:
    """Edges that cut consecutive parts of these `sizes` into chunks of at most `step`."""
    starts = np.cumsum([0, *sizes])
    cuts = [np.arange(start, start + size, step) for start, size in zip(starts, sizes, strict=False)]
    return np.concatenate([*cuts, starts[-1:]])


def sample_index(
    families: ArrayLike, people: ArrayLike, where: str, lines: Indices | None = None
) -> pd.MultiIndex:
    """The (FID, IID) index. A person who appears twice is refused, by line if `lines` are known."""
    samples = pd.MultiIndex.from_arrays([families, people], names=["FID", "IID"])
    if samples.has_duplicates:
        second = int(samples.duplicated().argmax())
        family, person = samples[second]
        rows = np.array([samples.isin([samples[second]]).argmax(), second])
        unit, (one, other) = ("samples", rows + 1) if lines is None else ("lines", lines[rows])
        raise DistgenError(
            f"{where}, {unit} {one} and {other}: the person with FID {family} and IID {person} appears "
            "twice. Give each sample an ID of its own."
        )
    return samples


def numbered_traits(columns: Sequence[ArrayLike], n_samples: int) -> pd.DataFrame:
    """Name a .fam's trait columns as PLINK 2 does."""
    named = {f"PHENO{number}": column for number, column in enumerate(columns, 1)}
    return pd.DataFrame(named, index=pd.RangeIndex(n_samples))
