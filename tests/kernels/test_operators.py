"""One suite for every kernel operator."""

import numpy as np
import pytest

from distgen import Cohort, Runtime
from distgen.kernels.dense import DenseKernel
from distgen.kernels.linear import hold_linear
from distgen.kernels.recipe import Recipe, Room
from distgen.kernels.selected import select
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import hold_kernel
from distgen.kernels.tiles import TileGrid
from distgen.ops.vnni import has_vnni
from tests import reference
from tests.studies import study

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
    assert_moments(kernel.moments(3), MATRIX)


def assert_moments(found, matrix):
    powers = np.array([matrix, matrix**2, matrix**3])
    np.testing.assert_array_equal(found.diagonals, [matrix.diagonal()])
    np.testing.assert_allclose(found.totals, powers.sum(axis=(1, 2)))
    np.testing.assert_allclose(found.products, np.einsum("rik,sik->rs", powers, powers))


def test_any_samples_in_any_order_are_the_operator_of_their_block(kernel):
    rows = np.random.default_rng(0).permutation(70)[:40]
    for part, chosen in (
        (whole := select(kernel, rows, has_entries=True), rows),
        (whole.subset(slice(3, 9)), rows[3:9]),
    ):
        block, vectors = (
            MATRIX[np.ix_(chosen, chosen)],
            np.random.default_rng(0).normal(size=(len(chosen), 5)),
        )
        np.testing.assert_array_equal(part.to_dense(), block)
        assert_moments(part.moments(3), block)
        np.testing.assert_allclose(part.multiply(np.eye(2), vectors)[1], block**2 @ vectors, atol=3e-5)


@pytest.mark.parametrize("samples", [slice(0, 9), slice(13, 50), slice(32, 70)], ids=str)
def test_a_subset_is_the_operator_of_its_block(kernel, samples):
    part, block = kernel.subset(samples), MATRIX[samples, samples]
    vectors = np.random.default_rng(0).normal(size=(len(block), 5))
    np.testing.assert_array_equal(part.to_dense(), block)
    assert_moments(part.moments(3), block)
    np.testing.assert_allclose(
        part.multiply(np.ones((1, 2)), vectors)[0], (block + block**2) @ vectors, atol=3e-5
    )


@pytest.fixture(params=["int8", "int8 streamed", "float32", "float32 streamed"])
def linear(request, monkeypatch):
    """The matrix-free operator, in three slabs, and its matrix. It has no Hadamard powers."""
    if "int8" in request.param and not has_vnni():
        pytest.skip("this processor has no AVX-512 VNNI")
    monkeypatch.setattr("distgen.kernels.slabs.has_vnni", lambda: "int8" in request.param)
    if "streamed" in request.param:
        monkeypatch.setattr("distgen.kernels.linear.kept_slabs", lambda *_, **__: (0, 2))
    data = study(1101, 4500, missing=0.05, rare=0.2)
    with hold_linear(Standardized.of(Cohort(data.genotypes))) as kernel:
        assert (kernel.facts["variants_streamed"] > 0) == ("streamed" in request.param)
        yield kernel, data.kernel


@pytest.mark.parametrize("width", [1, 2, 3, 10, 48])
def test_the_linear_operator_multiplies_vectors_of_any_scale(linear, width):
    kernel, matrix = linear
    vectors = np.random.default_rng(width).normal(size=(len(matrix), width)) * np.logspace(-20, 20, width)
    found, expected = kernel.multiply(np.array([[1.0], [-3.0]]), vectors), matrix @ vectors
    errors = np.linalg.norm(found - [expected, -3 * expected], axis=1) / np.linalg.norm(found, axis=1)
    assert errors.max() < (5e-5 if width < 3 else 2e-4)
    assert not kernel.multiply(np.ones((1, 1)), 0 * vectors).any()
    with pytest.raises(ValueError, match="tiles"):
        kernel.multiply(np.ones((1, 2)), vectors)


@pytest.mark.parametrize("samples", [slice(0, 9), slice(77, 700), slice(640, 1101)], ids=str)
def test_a_subset_of_the_linear_operator_is_its_block(linear, samples):
    part = linear[0].subset(samples).subset(slice(2, samples.stop - samples.start))
    block = linear[1][samples, samples][2:, 2:]
    np.testing.assert_allclose(part.to_dense(), block, atol=1e-4)
    np.testing.assert_allclose(part.moments(1).diagonals, [block.diagonal()])
    np.testing.assert_allclose(part.moments(1).totals, [block.sum()])


def test_the_linear_operator_multiplies_in_each_direction_alone(linear):
    kernel, random = linear[0].subset(slice(70, 900)), np.random.default_rng(0)
    z, calls = kernel.genotypes, kernel.genotypes.genotypes
    dosages = reference.dosages_of(calls)[70:900]
    exact = np.nan_to_num((dosages - 2 * z.frequencies) / np.sqrt(2 * z.frequencies * (1 - z.frequencies)))
    for multiply, matrix in ((kernel.to_samples, exact), (kernel.to_variants, exact.T)):
        vectors = random.normal(size=(matrix.shape[1], 2))
        np.testing.assert_allclose(multiply(vectors), matrix @ vectors, atol=5e-4 * len(vectors) ** 0.5)
