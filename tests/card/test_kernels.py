"""Kernels on the card, or in Triton's interpreter, against float64."""

from functools import partial

import numpy as np
import pytest
import torch

from distgen import KNN, Cohort, DistgenError, Runtime, load, plan_run, write_kernel
from distgen.data.genotypes import genotypes_from_array
from distgen.kernels.linear import hold_linear
from distgen.kernels.product import ProductKernel
from distgen.kernels.recipe import Room
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import hold_kernel
from tests import reference
from tests.studies import assert_contract, entries, study

pytestmark = pytest.mark.usefixtures("on_card")


def compute(genotypes, **options):
    with hold_kernel(ProductKernel(Standardized.of(Cohort(genotypes)), **options)) as kernel:
        assert kernel.facts["tiles_on_card"] > 0
        return kernel.to_dense(), kernel.facts


@pytest.fixture
def three_places(monkeypatch):
    """Two tiles on the card, two in host memory, and the others in scratch space."""
    room = Room(computed=2, kept=4, on_card=2)
    monkeypatch.setattr(Room, "of", lambda _, n_tiles, **__: room if n_tiles > 4 else Room(2, n_tiles, 0))


@pytest.mark.parametrize("missing", ["mean", "pairwise"])
@pytest.mark.parametrize(("samples", "tile_size"), [(9, 4), (301, None)])
def test_full_precision_equals_the_definition(samples, tile_size, missing):
    data = study(samples, 700, missing=0.1)
    found, _ = compute(data.genotypes, missing=missing, precision="full", tile_size=tile_size)
    exact = reference.kernel(data.dosages, pairwise=missing == "pairwise")[0]
    np.testing.assert_allclose(found, exact, atol=3e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("design", "rounded"), [({"missing": 0.05}, range(8000, 9001)), ({"rare": 0.99}, range(6000))], ids=str
)
def test_float16_keeps_the_error_contract_and_takes_only_easy_variants(monkeypatch, design, rounded):
    monkeypatch.setattr("distgen.kernels.product._SLAB_BYTES", 1)
    monkeypatch.setattr("distgen.kernels.product._SMALLEST_SLAB", 3000)
    data = study(301, 9000, **design)
    found, facts = compute(data.genotypes, precision="fast")
    assert_contract(found, data.kernel)
    assert facts["float16_variants"] in rounded
    np.testing.assert_array_equal(found, found.T)


@pytest.mark.parametrize(("variants", "copies"), [(1, 1), (7, 1), (300, 1), (20, 400)])
def test_the_contract_holds_where_nothing_averages_out(variants, copies):
    calls = np.random.default_rng(variants).choice([0, 1, 2, -1], (variants, 200), p=[0.5, 0.3, 0.17, 0.03])
    calls[0] = np.abs(calls[0])
    genotypes = genotypes_from_array(np.repeat(calls, copies, axis=0))
    exact = reference.kernel(reference.dosages_of(genotypes))[0]
    assert_contract(compute(genotypes, precision="fast")[0], exact)


def test_the_kernel_with_new_people_whose_alleles_are_swapped():
    data = study(301, 700, missing=0.1)
    cohort = Cohort(data.genotypes)
    new = reference.dosages_of(cohort.genotypes)[:30].T
    swapped = np.random.default_rng(0).random(len(new)) < 0.5
    new[swapped] = 2 - new[swapped]
    calls = genotypes_from_array(np.nan_to_num(new, nan=-1).astype(np.int8))
    rows, columns = Standardized(calls, cohort.frequencies, swapped), Standardized.of(cohort[30:])
    errors = entries(ProductKernel(rows, columns, precision="fast")) - data.kernel[:30, 30:]
    assert np.abs(errors).max() < 5e-4
    assert np.sqrt((errors**2).mean()) < 2e-5


@pytest.mark.parametrize("samples", [slice(0, 43), slice(13, 38)], ids=str)
def test_tiles_multiply_wherever_they_lie(three_places, tmp_path, samples):
    data, random = study(43, 200), np.random.default_rng(0)
    block = data.kernel[samples, samples]
    polynomials, vectors = np.array([[2, 0, 0], [0.5, -1, 0.3]]), random.normal(size=(len(block), 5))
    recipe = ProductKernel(Standardized.of(Cohort(data.genotypes)), tile_size=16)
    with Runtime(scratch=tmp_path), hold_kernel(recipe) as whole:
        assert (whole.facts["tiles_on_card"], whole.facts["tiles_spilled"]) == (2, 2)
        kernel = whole.subset(samples)
        expected = [2 * block @ vectors, (0.5 * block - block**2 + 0.3 * block**3) @ vectors]
        np.testing.assert_allclose(kernel.multiply(polynomials, vectors), expected, atol=3e-5)
        np.testing.assert_allclose(kernel.to_dense(), block, atol=3e-6)
        moments = kernel.moments(3)
    np.testing.assert_allclose(moments.diagonals[0], block.diagonal(), rtol=1e-6)
    np.testing.assert_allclose(
        [*moments.totals, *moments.products[2]], [(block**d).sum() for d in range(1, 7)], rtol=1e-5, atol=1e-4
    )


def test_a_killed_job_takes_its_tiles_back_to_the_card(three_places, tmp_path):
    data = study(43, 200)
    recipe = ProductKernel(Standardized.of(Cohort(data.genotypes)), tile_size=16)
    with Runtime(scratch=tmp_path):
        with pytest.raises(SystemExit), hold_kernel(recipe):
            raise SystemExit
        with hold_kernel(recipe) as kernel:
            assert kernel.facts["tiles_resumed"] == 6
            np.testing.assert_allclose(
                kernel.multiply(np.ones((1, 1)), np.eye(43))[0], data.kernel, atol=3e-6
            )


def test_a_programs_own_taste_for_tf32_changes_nothing(request):
    settings = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    settings.fp32_precision = "tf32"
    data = study(301, 700, missing=0.1)
    with hold_kernel(ProductKernel(Standardized.of(Cohort(data.genotypes)), precision="full")) as kernel:
        np.testing.assert_allclose(kernel.multiply(np.ones((1, 1)), np.eye(301))[0], data.kernel, atol=3e-6)
    assert settings.fp32_precision == "tf32"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("width", "samples"), [(1, slice(0, 301)), (70, slice(77, 290))], ids=str)
def test_the_matrix_free_operator(monkeypatch, streamed, width, samples):
    monkeypatch.setattr("distgen.kernels.linear_costs._MOST_SLAB_VARIANTS", 300)
    if streamed:
        monkeypatch.setattr("distgen.kernels.linear.kept_slabs", lambda *_, **__: (1, 1))
    data = study(301, 700, missing=0.1)
    block = data.kernel[samples, samples]
    vectors = np.random.default_rng(0).normal(size=(len(block), width)) * np.logspace(-20, 20, width)
    # The interpreter keeps its state in globals.
    with Runtime(threads=1), hold_linear(Standardized.of(Cohort(data.genotypes))) as kernel:
        found = kernel.subset(samples).multiply(np.ones((1, 1)), vectors)[0]
    assert (np.linalg.norm(found - block @ vectors, axis=0) / np.linalg.norm(found, axis=0)).max() < 5e-6


@pytest.mark.parametrize(("fitted_on", "used_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_of_one_device_predicts_on_the_other(tmp_path, fitted_on, used_on):
    data = study(120, 600)
    trait = data.draw([0.3, 0.5, 0.2])
    cohort = Cohort(data.write(tmp_path / "g", trait))
    with Runtime(device=fitted_on):
        model = KNN().fit(cohort[20:])
        model.save(tmp_path / "model")
    with Runtime(device=used_on):
        found = load(tmp_path / "model").predict(cohort[:20])
    theta, rows = model.components_["variance"].to_numpy(), np.arange(120)
    assert theta[1] > 0
    assert ("tiles_on_card" in model.summary_["solver"]) == (fitted_on == "cuda")
    expected = reference.blup(theta, data.kernel, np.ones((120, 1)), trait, rows[20:], rows[:20])[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_kernel_files_are_written_from_the_card_and_read_onto_it(tmp_path):
    data = study(120, 600)
    table = data.table(data.draw([0.3, 0.5, 0.2]))
    write_kernel(Cohort(data.genotypes), tmp_path / "k", missing="pairwise")
    exact, divisors = reference.kernel(data.dosages, pairwise=True)
    np.testing.assert_allclose(reference.read_triangle(tmp_path / "k.grm.bin"), exact, atol=3e-6)
    np.testing.assert_array_equal(reference.read_triangle(tmp_path / "k.grm.N.bin"), divisors)
    model = KNN().fit(Cohort(grm=tmp_path / "k", pheno=table))
    assert model.summary_["solver"]["tiles_on_card"] == 1
    expected = reference.reml([(reference.terms(exact, 2), np.ones((120, 1)), table["y"].to_numpy())])
    np.testing.assert_allclose(model.components_["variance"], expected, atol=2e-3)


def test_a_smaller_card_takes_fewer_tiles_at_once_and_one_too_small_is_refused():
    genotypes = Standardized(study(43, 200).genotypes, np.full(200, 0.5))
    genotypes.n_samples = 100_000
    recipe, memory = ProductKernel(genotypes), {"budget": 16 << 30, "spare": 15 << 30, "reserved": 0}
    n_tiles, size = len(recipe.grid.panels(1)[0]), recipe.grid.tile_bytes
    assert Room.of(recipe, n_tiles, card=80 << 30, **memory) == Room(n_tiles, n_tiles, n_tiles)
    room = Room.of(recipe, n_tiles, card=4 << 30, **memory)
    assert 2 << 30 < room.computed * size + recipe.card_bytes(room.computed) < 3 << 30
    assert room.on_card == room.computed < room.kept < n_tiles
    with pytest.raises(DistgenError, match=r"GPU has too little memory.*needs 2\.\d+ GiB.*--device cpu"):
        Room.of(recipe, n_tiles, card=2 << 30, **memory)


def test_the_plan_says_what_lies_on_the_card():
    data = study(301, 700, missing=0.1)
    steps = plan_run(KNN(precision="fast"), data.cohort(data.draw([0.5, 0.5]))).steps
    assert "3 float16 tiles" in steps[1].strategy
    assert "100% on the GPU" in steps[1].strategy
