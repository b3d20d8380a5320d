"""The statistics of each person and each variant, with sex chromosomes counted by the copies that people have."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.genotypes import Genotypes
from distgen.data.quality.sexes import Sexes
from distgen.data.quality.tallies import Counts, Tally
from distgen.ops.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT
from distgen.runtime import current_runtime

_KINDS = {"X": "x", "Z": "x", "Y": "y", "W": "y", "MT": "mitochondrial", "XY": "pseudoautosomal"}
# PLINK's mark for a variant that is to be ignored is a negative position. It has no part in a person's statistics.
_IGNORED = "ignored"


class Statistics:
    """Reads the calls once, and again only if people are left out or sex chromosomes need it.

    Attributes:
        autosomal: Whether each variant is on an autosome, and not to be ignored.
    """

    def __init__(self, genotypes: Genotypes) -> None:
        self._genotypes, variants = genotypes, genotypes.variants
        codes, names = pd.factorize(variants["chromosome"])
        kinds = ["autosomal", *dict.fromkeys(_KINDS.values()), _IGNORED]
        numbers = np.array([kinds.index(_KINDS.get(name, "autosomal")) for name in names])[codes]
        numbers[variants["position"].to_numpy() < 0] = kinds.index(_IGNORED)
        self._rows = {kind: np.flatnonzero(numbers == number) for number, kind in enumerate(kinds)}
        self.autosomal = numbers == 0
        tallies = {kind: Tally.of(genotypes.select(variants=rows)) for kind, rows in self._rows.items()}
        self._tallies = tallies
        self.sexes = Sexes.find(genotypes, autosomes=tallies["autosomal"], x=tallies["x"], y=tallies["y"])

    @property
    def has_sex_chromosomes(self) -> bool:
        return bool(len(self._rows["x"]) or len(self._rows["y"]))

    def samples(self) -> pd.DataFrame:
        """A row for each person. Y counts only for those who have one."""
        sexes, autosomes = self.sexes, self._tallies["autosomal"]
        expected = missing = np.zeros(self._genotypes.n_samples, np.int64)
        for kind, tally in self._tallies.items():
            applies = sexes.copies == 1 if kind == "y" else kind != _IGNORED
            expected = expected + applies * len(tally.codes)
            missing = missing + applies * (len(tally.codes) - tally.called)
        columns = {
            "variants": expected,
            "missing": missing,
            "missing_rate": _share(missing, expected),
            "heterozygosity": _share(autosomes.heterozygous, autosomes.called),
        }
        if self.has_sex_chromosomes:
            columns |= {"sex": sexes.words(sexes.recorded), "inferred_sex": sexes.words(sexes.inferred)}
        return pd.DataFrame(columns, self._genotypes.samples)

    def variants(self, people: NDArray[np.bool_]) -> pd.DataFrame:
        """A row for each variant, among these people."""
        from distgen.ops.equilibrium import hardy_weinberg

        codes, copies = np.empty((self._genotypes.n_variants, 4), np.int64), self.sexes.copies
        for kind, rows in self._rows.items():
            codes[rows] = self._codes(kind, people & (copies == 1) if kind == "y" else people)
        # A single copy is written as a homozygous call, and is one allele. It is no evidence on equilibrium.
        alleles, diploid, x = codes.astype(float), codes.copy(), self._rows["x"]
        alleles[x] -= self._codes("x", people & (copies == 1)) / 2
        diploid[x] = self._codes("x", people & (copies == 2))
        diploid[self._rows["y"]] = diploid[self._rows["mitochondrial"]] = 0
        alt, ref = (2 * alleles[:, code] + alleles[:, ONE_ALT] for code in (TWO_ALT, NO_ALT))
        runtime = current_runtime()
        with runtime.stage("Hardy-Weinberg"):
            p = np.concatenate(runtime.map(hardy_weinberg, np.array_split(diploid, runtime.threads)))
        return self._genotypes.variants.assign(
            hom_ref=codes[:, NO_ALT],
            het=codes[:, ONE_ALT],
            hom_alt=codes[:, TWO_ALT],
            missing=codes[:, MISSING],
            missing_rate=_share(codes[:, MISSING], codes.sum(axis=1)),
            alt_frequency=_share(alt, alt + ref),
            maf=_share(np.minimum(alt, ref), alt + ref),
            hwe_p=p,
        )

    def _codes(self, kind: str, people: NDArray[np.bool_]) -> Counts:
        """The counts among some people, from whichever of them and the rest are fewer."""
        everybody = self._tallies[kind].codes
        if 2 * people.sum() > len(people):
            return everybody - self._codes(kind, ~people)
        if not people.any() or not len(everybody):
            return np.zeros_like(everybody)
        chosen = self._genotypes.select(samples=np.flatnonzero(people), variants=self._rows[kind])
        return chosen.counts.astype(np.int64)


def _share(part: np.ndarray, whole: np.ndarray) -> NDArray[np.float64]:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
