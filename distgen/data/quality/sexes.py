"""Who has one copy of X, and who two: from the .fam, or else from the calls."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.plink import PlinkSource
from distgen.data.genotypes.plink_tables import read_sexes
from distgen.data.quality.tallies import Tally
from distgen.ops.packed import MISSING, ONE_ALT, TWO_ALT

_WORDS = {"male": ("1", "m", "male"), "female": ("2", "f", "female")}
# X tells the sex if two copies would give this many heterozygous calls: one copy gives under a fifth of them,
# and two over a half.
_FEWEST_EXPECTED, _ONE_COPY, _TWO_COPIES = 20, 0.2, 0.5


@dataclass(frozen=True)
class Sexes:
    """In birds, Z and W take the places of X and Y, and it is the female who has one copy.

    Attributes:
        names: The sex with one copy of X, and the one with two.
        recorded: Each person's copies by the .fam, or 0 where it does not say.
        inferred: The same by the calls.
    """

    names: tuple[str, str]
    recorded: NDArray[np.int64]
    inferred: NDArray[np.int64]

    @classmethod
    def find(cls, genotypes: Genotypes, *, autosomes: Tally, x: Tally, y: Tally) -> Self:
        is_bird = genotypes.variants["chromosome"].isin(["Z", "W"]).any()
        names = ("female", "male") if is_bird else ("male", "female")
        recorded = np.zeros(genotypes.n_samples, np.int64)
        if isinstance(source := genotypes.source, PlinkSource):
            words = read_sexes(source.fam).str.lower()
            recorded = np.select([words.isin(_WORDS[name]) for name in names], [1, 2])
            if genotypes.samples is not source.samples:
                recorded = recorded[source.samples.get_indexer(genotypes.samples)]
        # An inbred person has few heterozygous calls anywhere, which says nothing of their sex.
        usual = _expected_heterozygous(autosomes)
        outbred = np.divide(autosomes.heterozygous, usual, out=np.ones(len(usual)), where=usual > 0)
        expected = _expected_heterozygous(x) * outbred.clip(max=1)
        telling = expected >= _FEWEST_EXPECTED
        signs = [
            telling & (x.heterozygous < _ONE_COPY * expected),
            telling & (x.heterozygous > _TWO_COPIES * expected),
            ~telling & (recorded == 0) & (2 * y.called > len(y.codes)),
        ]
        return cls(names, recorded, np.select(signs, [1, 2, 1]))

    @property
    def copies(self) -> NDArray[np.int64]:
        """Each person's copies of X, or 0 if that is unknown."""
        return np.where(self.recorded > 0, self.recorded, self.inferred)

    @property
    def discordant(self) -> NDArray[np.bool_]:
        return self.recorded * self.inferred == 2

    def words(self, copies: NDArray[np.int64]) -> np.ndarray:
        return np.array([None, *self.names], object)[copies]


def _expected_heterozygous(tally: Tally) -> NDArray[np.float64]:
    """How many of each person's calls would be, with two copies and random mating."""
    called = tally.codes.sum(axis=1) - tally.codes[:, MISSING]
    alt = (tally.codes[:, TWO_ALT] + tally.codes[:, ONE_ALT] / 2) / called.clip(1)
    return tally.called * (2 * alt * (1 - alt) * called).sum() / max(called.sum(), 1)
