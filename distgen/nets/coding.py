"""How genotypes become a network's inputs."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distgen.ops.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT

#: A variant whose minor allele is less frequent than this is rare.
RARE = 0.01
_LEAST_VARIANCE = 2 * RARE * (1 - RARE)
#: The scale of every rare variant. Its own would make a single carrier outweigh all else in a gene.
RARE_SCALE = _LEAST_VARIANCE**-0.5


def _recoding(no_alt: int, one_alt: int, two_alt: int) -> np.uint8:
    return np.uint8(no_alt << 2 * NO_ALT | one_alt << 2 * ONE_ALT | two_alt << 2 * TWO_ALT | 3 << 2 * MISSING)


_COUNT_ALT, _COUNT_REF = _recoding(0, 1, 2), _recoding(2, 1, 0)
_INDICATORS = np.array([_recoding(1, 0, 0), _recoding(0, 1, 0), _recoding(0, 0, 1)])
#: The recoding of a variant that a cohort lacks.
ABSENT = _recoding(3, 3, 3)


@dataclass(frozen=True, eq=False)
class Coding:
    """A list of inputs. Each is (count − centre) × scale, and 0 for a missing call.

    A common variant is standardised, so a missing call stands at the mean. A rare one counts its minor allele,
    and its mean, which is below 0.02, is taken as 0: so only carriers have an input other than 0.

    Attributes:
        variant: The variant that each input is read from.
        recoding: Which count each call gives, as `distgen.ops.shards` describes.
        rare: Whether the input is held as a list of carriers.
    """

    variant: np.ndarray
    recoding: NDArray[np.uint8]
    centre: NDArray[np.float32]
    scale: NDArray[np.float32]
    rare: NDArray[np.bool_]

    @classmethod
    def standardized(cls, frequencies: ArrayLike) -> Self:
        """One input for each variant, from its ALT frequency."""
        p = np.asarray(frequencies, np.float64)
        rare = np.minimum(p, 1 - p) < RARE
        return cls(
            np.arange(len(p), dtype=np.int32),
            np.where(rare & (p > 0.5), _COUNT_REF, _COUNT_ALT),
            np.where(rare, 0, 2 * p).astype(np.float32),
            (np.maximum(2 * p * (1 - p), _LEAST_VARIANCE) ** -0.5).astype(np.float32),
            rare,
        )

    @classmethod
    def one_hot(cls, frequencies: ArrayLike, shares: ArrayLike) -> Self:
        """For each common variant, standardised indicators of 0, 1 and 2 ALT alleles. A rare one stays a count.

        Args:
            frequencies: Each variant's ALT frequency.
            shares: Variants × 3: the share of the calls that each genotype has.
        """
        plain = cls.standardized(frequencies)
        variant, genotype = np.nonzero(~plain.rare[:, None] | (np.arange(3) == 0))
        share, plain = np.asarray(shares, np.float64)[variant, genotype], plain.take(variant)
        scale = np.maximum(share * (1 - share), _LEAST_VARIANCE) ** -0.5
        return cls(
            variant,
            np.where(plain.rare, plain.recoding, _INDICATORS[genotype]),
            np.where(plain.rare, 0, share).astype(np.float32),
            np.where(plain.rare, plain.scale, scale).astype(np.float32),
            plain.rare,
        )

    @staticmethod
    def signs(frequencies: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each variant, −1 where `standardized` counts REF, and 1 where it counts ALT."""
        return np.where(1 - frequencies < RARE, -1, 1)

    def take(self, inputs: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[inputs] for field in fields(self)))

    def spreads(self, frequencies: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each input's standard deviation, which is below 1 where its scale was held down."""
        variances = (2 * frequencies * (1 - frequencies))[self.variant]
        indicators = (self.recoding != _COUNT_ALT) & (self.recoding != _COUNT_REF)
        variances[indicators] = self.centre[indicators] * (1 - self.centre[indicators])
        return self.scale * np.sqrt(variances)


def swap_alleles(recoding: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The recodings that give the same counts where REF and ALT have changed places."""
    return ((recoding & 0b00111100) | recoding >> 6 | recoding << 6).astype(np.uint8)
