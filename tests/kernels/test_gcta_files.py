import numpy as np
import pytest

from distgen import Cohort, DistgenError, write_kernel
from distgen.data.gcta import GctaFile
from distgen.kernels.gcta import GctaKernel
from distgen.kernels.tiled import hold_kernel
from tests import reference
from tests.studies import entries, study


def read(file, rows):
    with hold_kernel(GctaKernel(file, rows)) as kernel:
        return kernel.to_dense()


@pytest.fixture
def stored(tmp_path):
    data = study(601, 500)
    reference.write_grm(tmp_path / "k", data.kernel, data.genotypes.samples)
    return GctaFile(tmp_path / "k"), data.kernel.astype(np.float32)


@pytest.mark.parametrize("missing", ["mean", "pairwise"])
def test_written_files_hold_the_triangle_its_divisors_and_the_ids(tmp_path, missing):
    data = study(601, 500)
    write_kernel(Cohort(data.genotypes), tmp_path / "k", missing=missing)
    exact, divisors = reference.kernel(data.dosages, pairwise=missing == "pairwise")
    np.testing.assert_allclose(reference.read_triangle(tmp_path / "k.grm.bin"), exact, atol=3e-6)
    np.testing.assert_array_equal(reference.read_triangle(tmp_path / "k.grm.N.bin"), divisors)
    lines = (tmp_path / "k.grm.id").read_text().splitlines()
    assert [tuple(line.split("\t")) for line in lines] == list(data.genotypes.samples)


@pytest.mark.parametrize("order", [np.sort, np.asarray])
@pytest.mark.parametrize("count", [601, 420, 3])
def test_any_rows_are_read(stored, count, order):
    file, matrix = stored
    rows = order(np.random.default_rng(count).permutation(601)[:count])
    np.testing.assert_array_equal(read(file, rows), matrix[np.ix_(rows, rows)])


def test_the_block_between_two_sets_of_people_is_read(stored):
    file, matrix = stored
    rows, columns = np.arange(0, 601, 2), np.random.default_rng(0).permutation(601)[:400]
    found = entries(GctaKernel(file, rows, columns))
    np.testing.assert_array_equal(found, matrix[np.ix_(rows, columns)])


def test_nan_is_refused_only_among_the_people_used(tmp_path):
    matrix, samples = np.eye(601), study(601, 500).genotypes.samples
    matrix[500, 3] = np.nan
    reference.write_grm(tmp_path / "k", matrix, samples)
    with pytest.raises(DistgenError, match=r"k\.grm\.bin holds NaN"):
        read(GctaFile(tmp_path / "k"), np.arange(601))
    assert read(GctaFile(tmp_path / "k"), np.arange(4, 601)).diagonal().sum() == 597
