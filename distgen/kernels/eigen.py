"""A kernel's largest eigenvalues and their vectors, by block Lanczos with thick restarts."""

from dataclasses import dataclass

import numpy as np

from distgen.errors import ConvergenceError
from distgen.kernels.operator import Array, KernelOperator
from distgen.runtime import current_runtime

#: The longest that Kv − λv may be, as a share of λ. Products with the genotypes are rounded to about as much.
TOLERANCE = 1e-4
#: An eigenvalue below this share of the largest is rounding.
NEGLIGIBLE = 1e-6
_MOST_PASSES = 1000
_BASIS_VECTORS, _FEWEST_BLOCKS = 240, 5
_ITSELF = np.ones((1, 1))


@dataclass(frozen=True)
class Eigen:
    """Eigenvalues in falling order, with their unit vectors as columns.

    Attributes:
        residuals: The length of each Kv − λv, over λ.
        nodes: With `weights`, a quadrature for the mean of a function over all the eigenvalues.
        passes: How many products with the kernel it took.
    """

    values: Array
    vectors: Array
    residuals: Array
    nodes: Array
    weights: Array
    passes: int


def eigen_sizes(n_samples: int, count: int) -> tuple[int, int, int]:
    """The vectors in a block and in the whole basis, and the bytes that it takes to find `count` eigenvalues."""
    # No smaller than `count`, so that no copy of a repeated eigenvalue is missed. Products go by threes.
    block = 3 * -(-(count + 2) // 3)
    affordable = current_runtime().memory // (4 * 8 * n_samples)
    basis = block * max(_FEWEST_BLOCKS, min(_BASIS_VECTORS, affordable) // block)
    return block, basis, 8 * n_samples * min(3 * basis // 2 + 6 * block, 4 * n_samples)


def largest_eigen(kernel: KernelOperator, count: int, *, seed: int) -> Eigen:
    """The first `count` pairs, each within `TOLERANCE`."""
    n_samples, runtime = kernel.n_samples, current_runtime()
    block, size, _ = eigen_sizes(n_samples, count)
    if n_samples <= size + block:
        values, vectors = np.linalg.eigh(kernel.to_dense())
        weights = np.full(n_samples, 1 / n_samples)
        return Eigen(values[::-1][:count], vectors[:, ::-1][:, :count], np.zeros(count), values, weights, 1)

    basis, projected = np.empty((size, n_samples)), np.zeros((size, size))
    newest = np.linalg.qr(np.random.default_rng(seed).standard_normal((n_samples, block)))[0]
    used, restarted = 0, False
    # Beside the threads of the products, those of BLAS would only spin.
    with runtime.stage("principal components") as advance, runtime.blas_threads(1):
        for passes in range(1, _MOST_PASSES + 1):
            basis[used : used + block] = newest.T
            used += block
            product = kernel.multiply(_ITSELF, newest)[0]
            projected[:used, used - block : used], newest, coupling = _extend(basis[:used], product)
            values, rotation = np.linalg.eigh(projected[:used, :used], UPLO="U")
            values, rotation = values[::-1], rotation[:, ::-1]
            if not restarted:  # until then the first block is the random one
                nodes, weights = values, np.square(rotation[:block]).mean(axis=0)
            residuals = np.linalg.norm(coupling @ rotation[-block:, :count], axis=0)
            residuals /= np.maximum(values[:count], NEGLIGIBLE * values[0])
            advance(1)
            if residuals.max() <= TOLERANCE:
                return Eigen(
                    values[:count], basis[:used].T @ rotation[:, :count], residuals, nodes, weights, passes
                )
            if used == size:
                used, restarted = block * max(2, size // block // 3), True
                basis[:used] = rotation[:, :used].T @ basis
                projected[:used, :used] = np.diag(values[:used])
    raise ConvergenceError(
        f"After {_MOST_PASSES:,} passes the principal components have a residual of {residuals.max():.1g}, and "
        f"{TOLERANCE:g} is needed. Ask for fewer, or raise --memory."
    )


def _extend(basis: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """C, an orthonormal Q beyond the rows of `basis`, and R, such that `vectors` = basis' C + Q R."""
    within = basis @ vectors
    # Twice, and of unit vectors the second time, since what is left of them may be nothing but rounding.
    rough, first = np.linalg.qr(vectors - (within.T @ basis).T)
    again = basis @ rough
    beyond, second = np.linalg.qr(rough - (again.T @ basis).T)
    return within + again @ first, beyond, second @ first
