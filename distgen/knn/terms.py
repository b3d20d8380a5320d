"""The terms of the covariance: K, K∘K, … and, last, I."""

from functools import cached_property

import numpy as np

from distgen.kernels.operator import Array, KernelOperator

RESIDUAL = "residual"


def term_names(degree: int) -> list[str]:
    return [*("∘".join("K" * power) for power in range(1, degree + 1)), RESIDUAL]


class Terms:
    """The matrices H_r of V = Σ θ_r H_r, as operators."""

    def __init__(self, kernel: KernelOperator, degree: int) -> None:
        self.kernel, self.degree = kernel, degree
        self.n_samples, self.n_terms = kernel.n_samples, degree + 1
        #: Each term's power of K. The identity counts as power 0.
        self.powers = np.array([*range(1, degree + 1), 0])

    def subset(self, samples: slice) -> "Terms":
        return Terms(self.kernel.subset(samples), self.degree)

    def each(self, vectors: Array) -> Array:
        """H_r @ vectors for every term, stacked."""
        return np.concatenate([self.kernel.multiply(np.eye(self.degree), vectors), vectors[None]])

    def combined(self, theta: Array, vectors: Array) -> Array:
        """V @ vectors."""
        if not theta[:-1].any():
            return theta[-1] * vectors
        product = self.kernel.multiply(theta[None, :-1], vectors)[0]
        product += theta[-1] * vectors
        return product

    @cached_property
    def mean_diagonals(self) -> Array:
        return (self.kernel.diagonal() ** self.powers[:, None]).mean(axis=1)

    @property
    def has_gram(self) -> bool:
        """False for a matrix-free kernel, whose tr(K²) only probes can tell."""
        return len(self._power_sums) > 1

    def gram(self) -> Array:
        """tr(H_r H_s), exactly."""
        kernel_powers = self.powers[:-1]
        gram = np.empty((self.n_terms, self.n_terms))
        gram[:-1, :-1] = self._power_sums[np.add.outer(kernel_powers, kernel_powers) - 1]
        gram[-1] = gram[:, -1] = self.n_samples * self.mean_diagonals
        return gram

    def gram_between_people(self) -> Array:
        """`gram`, as it would be if each term's diagonal were constant: what pairs of people alone can tell."""
        diagonals = self.kernel.diagonal() ** self.powers[:, None]
        return self.gram() - self.n_samples * np.cov(diagonals, bias=True)

    def spreads(self) -> Array:
        """The variance among samples that each term adds for each unit of θ: its mean diagonal less its mean."""
        totals = np.append(self._power_sums[: self.degree], self.n_samples)
        return self.mean_diagonals - totals / self.n_samples**2

    def ridge(self, theta: Array) -> float:
        """The part of V's diagonal that keeps it well conditioned.

        K itself is often singular. Its higher powers are close to I, and do the residual's job as well.
        """
        return float((theta * self.mean_diagonals)[self.powers != 1].sum())

    @cached_property
    def _power_sums(self) -> Array:
        return self.kernel.power_sums()
