"""Covariates on a scale that keeps a fit stable, whatever their units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distgen.kernels.operator import Array


@dataclass(frozen=True)
class Whitening:
    """Makes the covariate terms uncorrelated, with mean 0 and variance 1 among the training people."""

    mean: Array
    rotation: Array

    @classmethod
    def fit(cls, terms: Array) -> Self:
        mean = terms.mean(axis=0)
        return cls(mean, np.linalg.inv(np.linalg.qr((terms - mean) / np.sqrt(len(terms)), mode="r")))

    def apply(self, terms: Array) -> Array:
        return (terms - self.mean) @ self.rotation
