"""One suite for every kernel operator."""

import numpy as np
import pytest

from distgen import Runtime
from distgen.kernels.dense import DenseKernel
from distgen.kernels.recipe import Recipe, Room
from distgen.kernels.tiled import hold_kernel
from distgen.kernels.tiles import TileGrid

_FACTOR = np.random.default_rng(0).normal(size=(70, 30)) / 5
MATRIX = (_FACTOR @ _FACTOR.T).astype(np.float32).astype(float)


class Given(Recipe):
    def __init__(self, size):
        self.grid = TileGrid.of(len(MATRIX), size=size)

    def fill(self, tiles, advance):
        tiles.for_each(lambda i, k, tile: np.copyto(tile, MATRIX[tiles.rows[i], tiles.columns[k]]))
        return {}

    def work_bytes(self):
        return 0

    def describe(self):
        return [MATRIX]


@pytest.fixture(params=["dense", 4, 32, 128, "spilled"])
def kernel(request, monkeypatch, tmp_path):
    if request.param == "dense":
        yield DenseKernel(MATRIX)
        return
    if request.param == "spilled":
        monkeypatch.setattr(Room, "of", lambda *_, **__: Room(computed=4, kept=3))
    with (
        Runtime(scratch=tmp_path),
        hold_kernel(Given(16 if request.param == "spilled" else request.param)) as tiled,
    ):
        yield tiled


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


@pytest.mark.parametrize("samples", [slice(0, 9), slice(13, 50), slice(32, 70)], ids=str)
def test_a_subset_is_the_operator_of_its_block(kernel, samples):
    part, block = kernel.subset(samples), MATRIX[samples, samples]
    vectors = np.random.default_rng(0).normal(size=(len(block), 5))
    np.testing.assert_array_equal(part.to_dense(), block)
    np.testing.assert_array_equal(part.diagonal(), block.diagonal())
    np.testing.assert_allclose(part.power_sums()[1], (block**2).sum())
    np.testing.assert_allclose(
        part.multiply(np.ones((1, 2)), vectors)[0], (block + block**2) @ vectors, atol=3e-5
    )
