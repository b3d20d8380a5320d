"""One suite for every kernel operator."""

import numpy as np
import pytest

from distgen.kernels.dense import DenseKernel
from distgen.kernels.holder import TileGrid, TileHolder
from distgen.kernels.tiled import TiledKernel

_FACTOR = np.random.default_rng(0).normal(size=(70, 30)) / 5
MATRIX = (_FACTOR @ _FACTOR.T).astype(np.float32).astype(float)


def tiled(size):
    holder = TileHolder(TileGrid.square(len(MATRIX), size))
    holder.for_each(lambda i, k, tile: np.copyto(tile, MATRIX[holder.rows[i], holder.columns[k]]))
    return TiledKernel(holder)


@pytest.fixture(params=["dense", 4, 32, 128])
def kernel(request):
    return DenseKernel(MATRIX) if request.param == "dense" else tiled(request.param)


@pytest.mark.parametrize("width", [1, 3, 20])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_multiplies_by_polynomials_of_hadamard_powers(kernel, degree, width):
    random = np.random.default_rng(degree)
    polynomials, vectors = random.normal(size=(2, degree)), random.normal(size=(70, width))
    expected = [sum(c * MATRIX ** (d + 1) for d, c in enumerate(row)) @ vectors for row in polynomials]
    np.testing.assert_allclose(kernel.multiply(polynomials, vectors), expected, atol=3e-5)


def test_gives_its_entries_and_their_sums(kernel):
    np.testing.assert_array_equal(kernel.to_dense(), MATRIX)
    np.testing.assert_array_equal(kernel.diagonal(), MATRIX.diagonal())
    np.testing.assert_allclose(kernel.power_sums(), [(MATRIX**power).sum() for power in range(1, 7)])


def test_subsets_in_any_order(kernel):
    samples = np.random.default_rng(0).permutation(70)[:41]
    np.testing.assert_array_equal(kernel.subset(samples).to_dense(), MATRIX[np.ix_(samples, samples)])
