"""The settings of a simulation, and its random streams."""

import math
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral

import numpy as np

from distgen.data.limits import require_at_most
from distgen.errors import DistgenError

# Which limit holds for each count.
_COUNTED = {
    **dict.fromkeys(("samples", "family_size"), "samples"),
    **dict.fromkeys(("variants", "causal_count", "gene_count", "causal_genes"), "variants"),
    **{name: name for name in ("traits", "populations")},
}


@dataclass(frozen=True, kw_only=True)
class CohortDesign:
    """Who is in a simulated cohort, and what their genome is like.

    Args:
        related: The share of people who have siblings in the cohort. 0 makes everybody unrelated.
        family_size: The siblings in each such family.
        populations: How many, of equal size.
        fst: How far each population has drifted from their common ancestor, if there are several.
        ld_kb: The distance over which the correlation between variants falls by a factor of e.
            0 makes variants independent.
        min_frequency: The lowest expected minor allele frequency, but for the rare variants.
        rare: The share of variants below `min_frequency`, down to singletons. An exome has about 0.99.
        missing: The share of calls that are missing.
        gene_count: By default one gene for 20 variants, up to 20,000.
        genic: The share of variants that lie in genes. Every gene holds at least one.
    """

    related: float = 1.0
    family_size: int = 2
    populations: int = 1
    fst: float = 0.01
    ld_kb: float = 50.0
    min_frequency: float = 0.01
    rare: float = 0.0
    missing: float = 0.005
    gene_count: int | None = None
    genic: float = 0.5

    def __post_init__(self) -> None:
        for name in ("related", "rare", "genic"):
            _require_between(name, getattr(self, name), 0, 1)
        _require_between("fst", self.fst, 0, 0.9)
        _require_between("ld_kb", self.ld_kb, 0, 100_000)
        _require_between("min_frequency", self.min_frequency, 1e-8, 0.5)
        _require_between("missing", self.missing, 0, 0.9)
        require_count("family_size", self.family_size, 2)
        require_count("populations", self.populations, 1)
        if self.gene_count is not None:
            require_count("gene_count", self.gene_count, 1)


@dataclass(frozen=True, kw_only=True)
class TraitDesign:
    """How a simulated trait arises. The shares are of its variance, and noise makes up the rest.

    Args:
        additive: The additive share: the narrow-sense heritability.
        dominance: The share of dominance deviations at the causal variants.
        epistatic: The share of products of two causal variants, which are paired off at random.
        covariates: The share of the covariates: age, sex and population.
        causal: How many variants are causal, as a share up to 1 of those that can be.
        causal_count: The same as a number. It takes the place of `causal`.
        causal_genes: Confine the causal variants to this many genes.
        within_genes: Take both variants of each epistatic pair from one gene.
        prevalence: Make the trait binary, with this share of cases. The shares are then of its liability.
    """

    additive: float = 0.5
    dominance: float = 0.0
    epistatic: float = 0.0
    covariates: float = 0.0
    causal: float = 0.1
    causal_count: int | None = None
    causal_genes: int | None = None
    within_genes: bool = False
    prevalence: float | None = None

    def __post_init__(self) -> None:
        for name in ("additive", "dominance", "epistatic", "covariates"):
            _require_between(name, getattr(self, name), 0, 1)
        total = self.additive + self.dominance + self.epistatic + self.covariates
        if total > 1 + 1e-9:
            raise DistgenError(
                f"--additive ({self.additive:g}), --dominance, --epistatic and --covariates are shares of "
                f"the trait's variance, and add up to {total:g}. Lower them to a sum of at most 1."
            )
        if not 0 < self.causal <= 1:
            raise DistgenError(
                f"--causal is a share above 0 and up to 1, not {self.causal:g}. "
                "For a number of variants use --causal-count."
            )
        for name in ("causal_count", "causal_genes"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), 1)
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise DistgenError(f"--prevalence must lie strictly between 0 and 1, not {self.prevalence:g}.")
        if self.within_genes and not self.epistatic:
            raise DistgenError("--within-genes places the epistatic pairs. Give --epistatic a share too.")

    @property
    def residual(self) -> float:
        """The share of noise."""
        return max(0.0, 1 - math.fsum((self.additive, self.dominance, self.epistatic, self.covariates)))


class Stream(IntEnum):
    """What random numbers are for. Each has its own, so that changing one setting leaves the rest alone."""

    GENOME, FREQUENCIES, HOTSPOTS, CROSSOVERS, HAPLOTYPES, MISSING, COVARIATES, EFFECTS, NOISE = range(9)

    def generator(self, seed: int, index: int = 0) -> np.random.Generator:
        require_count("seed", seed, 0)
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(self), index)))


def require_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise DistgenError(f"{_option(name)} must be a whole number of at least {least}, not {value}.")
    if name in _COUNTED:
        require_at_most(_COUNTED[name], int(value), _option(name))


def _require_between(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise DistgenError(f"{_option(name)} must lie between {low:g} and {high:g}, not {value:g}.")


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
