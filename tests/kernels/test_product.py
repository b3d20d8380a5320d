import os
import subprocess
import sys

import numpy as np
import pytest

from distgen import Cohort, DistgenError, Runtime
from distgen.data.genotypes import genotypes_from_array
from distgen.kernels.product import ProductKernel, SharedCalls
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import hold_kernel
from distgen.ops.int8 import int8_is_usable
from tests import reference
from tests.studies import assert_contract, entries, study

needs_int8 = pytest.mark.skipif(not int8_is_usable(), reason="this processor has no int8 dot products")


def compute(genotypes, **options):
    with hold_kernel(ProductKernel(Standardized.of(Cohort(genotypes)), **options)) as kernel:
        return kernel.to_dense(), kernel.facts


@pytest.mark.parametrize("missing", ["mean", "pairwise"])
@pytest.mark.parametrize(("samples", "tile_size"), [(9, 4), (67, 16), (130, 64), (301, None)])
def test_full_precision_equals_the_definition(samples, tile_size, missing):
    data = study(samples, 700, missing=0.1)
    exact, divisors = reference.kernel(data.dosages, pairwise=missing == "pairwise")
    found, _ = compute(data.genotypes, missing=missing, precision="full", tile_size=tile_size)
    np.testing.assert_allclose(found, exact, atol=3e-6, rtol=1e-6)
    if missing == "pairwise":
        recipe = ProductKernel(Standardized.of(Cohort(data.genotypes)), missing=missing, tile_size=tile_size)
        with hold_kernel(SharedCalls(recipe)) as counts:
            np.testing.assert_array_equal(counts.to_dense(), divisors)


@pytest.mark.parametrize("missing", ["mean", "pairwise"])
@pytest.mark.parametrize(
    "design",
    [
        {"missing": 0.0},
        {"missing": 0.005},
        {"missing": 0.05},
        {"missing": 0.0, "rare": 0.99},
        {"missing": 0.05, "rare": 0.99},
        {"missing": 0.05, "rare": 0.5, "ld_kb": 5000},
        {"missing": 0.02, "populations": 3, "fst": 0.3},
    ],
    ids=str,
)
def test_fast_precision_keeps_the_error_contract(design, missing):
    data = study(803, 12_000, **design)
    found, _ = compute(data.genotypes, missing=missing, precision="fast")
    assert_contract(found, reference.kernel(data.dosages, pairwise=missing == "pairwise")[0])
    np.testing.assert_array_equal(found, found.T)


@pytest.mark.parametrize("variants", [1, 7, 300])
def test_the_contract_holds_where_few_variants_leave_nothing_to_average_out(variants):
    calls = np.random.default_rng(variants).choice([0, 1, 2, -1], (variants, 200), p=[0.5, 0.3, 0.17, 0.03])
    calls[0] = np.abs(calls[0])
    genotypes = genotypes_from_array(calls)
    assert_contract(
        compute(genotypes, precision="fast")[0], reference.kernel(reference.dosages_of(genotypes))[0]
    )


def test_the_contract_holds_for_copied_variants_and_people_with_few_calls():
    calls = np.nan_to_num(study(803, 12_000, missing=0.005).dosages.T, nan=-1).astype(np.int8)
    calls = np.repeat(calls[:600], 20, axis=0)  # copies share their rounding errors
    calls[np.random.default_rng(0).random(len(calls)) < 0.95, 100] = -1
    calls[::2, 700] = -1
    genotypes = genotypes_from_array(calls)
    assert_contract(
        compute(genotypes, precision="fast")[0], reference.kernel(reference.dosages_of(genotypes))[0]
    )


@needs_int8
@pytest.mark.usefixtures("on_cpu")
def test_common_variants_take_the_int8_product_and_hard_ones_do_not():
    easy = compute(study(803, 12_000, missing=0.005).genotypes, precision="fast")[1]
    hard = compute(study(803, 12_000, missing=0.05, rare=0.99).genotypes, precision="fast")[1]
    assert easy["int8_variants"] > 11_000
    assert hard["int8_variants"] < 6000


@pytest.mark.parametrize("precision", ["fast", "full"])
def test_tile_size_and_thread_count_change_only_rounding(precision):
    genotypes, results = study(803, 12_000, missing=0.005).genotypes, []
    for threads, tile_size in [(1, 1024), (2, 100), (5, 256)]:
        with Runtime(threads=threads):
            results.append(compute(genotypes, precision=precision, tile_size=tile_size)[0])
    for other in results[1:]:
        np.testing.assert_allclose(other, results[0], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("precision", ["fast", "full"])
def test_several_slabs_add_up(monkeypatch, precision):
    monkeypatch.setattr("distgen.kernels.product._SLAB_BYTES", 1)
    monkeypatch.setattr("distgen.kernels.product._SMALLEST_SLAB", 2500)
    data = study(803, 12_000, missing=0.005)
    found, _ = compute(data.genotypes, missing="pairwise", precision=precision)
    assert_contract(found, reference.kernel(data.dosages, pairwise=True)[0])


@pytest.mark.parametrize("precision", ["fast", "full"])
@pytest.mark.parametrize("missing", ["mean", "pairwise"])
def test_the_kernel_with_new_people_whose_alleles_are_swapped(precision, missing):
    data = study(803, 12_000, missing=0.005)
    cohort = Cohort(data.genotypes)
    new = reference.dosages_of(cohort.genotypes)[:301].T
    swapped = np.random.default_rng(0).random(len(new)) < 0.5
    new[swapped] = 2 - new[swapped]
    rows = Standardized(
        genotypes_from_array(np.nan_to_num(new, nan=-1).astype(np.int8)), cohort.frequencies, swapped
    )
    found = entries(ProductKernel(rows, Standardized.of(cohort[301:]), missing=missing, precision=precision))
    errors = found - reference.kernel(data.dosages, pairwise=missing == "pairwise")[0][:301, 301:]
    assert np.abs(errors).max() < 5e-4
    assert np.sqrt((errors**2).mean()) < 2e-5


def test_a_processor_whose_int8_products_saturate_gets_exact_ones(tmp_path):
    data = study(803, 12_000, missing=0.005)
    command = ["kernel", data.write(tmp_path / "g"), "--precision", "fast", "--out", tmp_path / "k"]
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-m", "distgen", *command], env=environment, check=True)
    assert_contract(reference.read_triangle(tmp_path / "k.grm.bin"), data.kernel)


def test_a_pair_with_no_call_in_common_gets_zero():
    calls = np.random.default_rng(0).integers(0, 3, (40, 30))
    calls[:20, 0] = calls[20:, 1] = -1
    found, _ = compute(genotypes_from_array(calls), missing="pairwise")
    assert found[1, 0] == 0
    assert np.isfinite(found).all()


def test_a_kernel_past_the_memory_budget_is_refused_with_its_size():
    with Runtime(memory="1MB"), pytest.raises(DistgenError, match=r"needs [\d.]+ .iB of memory.*--memory"):
        compute(study().genotypes)


def test_scores_by_sample_and_by_variant_equal_the_matrix_products():
    cohort = Cohort(study(67, 700, missing=0.1).genotypes)
    p, random = cohort.frequencies, np.random.default_rng(0)
    z = np.nan_to_num((reference.dosages_of(cohort.genotypes) - 2 * p) / np.sqrt(2 * p * (1 - p)))
    effects, weights = random.normal(size=len(p)), random.normal(size=len(z))
    np.testing.assert_allclose(Standardized.of(cohort).multiply(effects), z @ effects, atol=1e-11)
    np.testing.assert_allclose(Standardized.of(cohort).multiply_transposed(weights), weights @ z, atol=1e-11)
