"""The terms of the covariance: the kernels, their Hadamard products by rising degree and, last, I."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from distgen.kernels.operator import Array, KernelOperator
from distgen.ops.monomials import count_monomials, monomials

RESIDUAL = "residual"


class Terms:
    """The matrices H_r of V = Σ θ_r H_r, as operators. Each is known up to a constant, which the intercept absorbs.

    Args:
        kernel: The input kernels, each less its shift.
        degree: The most factors in a product.
        kernel_names: One for each kernel.
        shifts: Likewise. By default there are none.

    Attributes:
        factors: The kernels whose product each term is. I has none.
        powers: Each term's degree, which is 0 for I.
        expansion: Each term but I as a polynomial, for `KernelOperator.multiply`.
        diagonals: A row for each term.
    """

    def __init__(
        self,
        kernel: KernelOperator,
        degree: int,
        kernel_names: Sequence[str] = ("K",),
        shifts: Array | None = None,
    ) -> None:
        self.kernel, self.degree, self._kernel_names, self._shifts = kernel, degree, kernel_names, shifts
        products = monomials(kernel.n_kernels, count_monomials(kernel.n_kernels, degree))
        self.n_samples, self.n_terms, self.factors = kernel.n_samples, len(products) + 1, [*products, ()]
        self.names = [
            *("∘".join(kernel_names[number] for number in factors) for factors in products),
            RESIDUAL,
        ]
        self.powers = np.array(list(map(len, self.factors)))
        self.expansion = _expansion(products, np.zeros(kernel.n_kernels) if shifts is None else shifts)
        self.is_shifted = shifts is not None and bool(shifts.any())
        self._moments = kernel.moments(degree)
        diagonals = np.array(
            [self._moments.diagonals[list(factors)].prod(axis=0) for factors in self.factors]
        )
        self.diagonals = np.vstack([self.expansion @ diagonals[:-1], diagonals[-1]])
        self.mean_diagonals: Array = self.diagonals.mean(axis=1)
        self._ridges = diagonals.mean(axis=1) * (self.powers != 1)

    def on(self, kernel: KernelOperator) -> "Terms":
        """The same terms of another operator."""
        return Terms(kernel, self.degree, self._kernel_names, self._shifts)

    def subset(self, samples: slice) -> "Terms":
        return self.on(self.kernel.subset(samples))

    def each(self, vectors: Array) -> Array:
        """H_r @ vectors for every term, stacked."""
        return np.concatenate([self.kernel.multiply(self.expansion, vectors), vectors[None]])

    def combined(self, theta: Array, vectors: Array) -> Array:
        """V @ vectors."""
        if not theta[:-1].any():
            return theta[-1] * vectors
        product = self.kernel.multiply(theta[None, :-1] @ self.expansion, vectors)[0]
        product += theta[-1] * vectors
        return product

    @property
    def has_gram(self) -> bool:
        """False for a matrix-free kernel, whose tr(K²) only probes can tell."""
        return self._moments.products is not None

    def gram(self) -> Array:
        """tr(H_r H_s), exactly."""
        assert self._moments.products is not None
        gram = np.empty((self.n_terms, self.n_terms))
        gram[:-1, :-1] = self.expansion @ self._moments.products @ self.expansion.T
        gram[-1] = gram[:, -1] = self.n_samples * self.mean_diagonals
        return gram

    def gram_between_people(self) -> Array:
        """`gram`, as it would be if each term's diagonal were constant: what pairs of people alone can tell."""
        return self.gram() - self.n_samples * np.cov(self.diagonals, bias=True)

    def spreads(self) -> Array:
        """The variance among samples that each term adds for each unit of θ: its mean diagonal less its mean."""
        totals = np.append(self.expansion @ self._moments.totals, self.n_samples)
        return self.mean_diagonals - totals / self.n_samples**2

    def ridge(self, theta: Array) -> float:
        """The part of V's diagonal that keeps it well conditioned.

        A kernel itself is often singular. Products of centred ones are close to I, and do the residual's job as well.
        """
        return float(theta @ self._ridges)


def _expansion(products: list[tuple[int, ...]], shifts: Array) -> Array:
    """Multiplies out each product of (held kernel + shift), without its constant."""
    places, expansion = {factors: place for place, factors in enumerate(products)}, np.eye(len(products))
    for row, factors in zip(expansion, products, strict=True):
        for count in range(1, len(factors)):
            for constant in combinations(range(len(factors)), count):
                others = tuple(kernel for place, kernel in enumerate(factors) if place not in constant)
                row[places[others]] += np.prod([shifts[factors[place]] for place in constant])
    return expansion
