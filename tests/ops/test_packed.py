import numpy as np
import pytest

from distgen.ops.counting import count_called, count_codes
from distgen.ops.packed import clear_padding, pack, packed_width, unpack, unpack_alleles
from distgen.ops.subsetting import SampleSubset
from distgen.ops.transcoding import pack_alleles
from tests.data.filesets import plain_pack, plain_unpack, random_dosages

SIZES = [1, 2, 3, 4, 5, 31, 32, 33, 64, 127, 1001]


def test_the_codes_are_plinks():
    # From the low bits up: 00 two ALT, 11 none, 01 missing, 10 one.
    assert pack(np.array([[2, 0, -1, 1, 0]])).tolist() == [[0b10_01_11_00, 0b11]]


@pytest.mark.parametrize("n_samples", SIZES)
def test_packing_and_unpacking(n_samples):
    dosages = random_dosages(7, n_samples)
    padded = plain_pack(dosages, padding=1)
    assert np.array_equal(pack(dosages), plain_pack(dosages))
    assert np.array_equal(unpack(padded, n_samples), dosages)
    assert np.array_equal(clear_padding(padded, n_samples), plain_pack(dosages))


@pytest.mark.parametrize("n_samples", SIZES)
def test_counts_ignore_padding(n_samples):
    dosages = random_dosages(600, n_samples)
    dosages[:, 0] = -1  # More missing calls than a byte can count.
    block = plain_pack(dosages, padding=1)
    expected = np.stack([(dosages == value).sum(axis=1) for value in (2, -1, 1, 0)], axis=1)
    assert np.array_equal(count_codes(block, n_samples), expected)
    assert np.array_equal(count_called(block, n_samples), (dosages >= 0).sum(axis=0))


@pytest.mark.parametrize("n_samples", SIZES)
def test_any_choice_of_samples(n_samples):
    rng = np.random.default_rng(n_samples)
    dosages = random_dosages(9, n_samples)
    block, rows, everyone = plain_pack(dosages, padding=1), np.array([0, 3, 4, 8]), np.arange(n_samples)
    choices = [np.flatnonzero(rng.random(n_samples) < share) for share in (0.02, 0.1, 0.5, 0.8, 0.99) * 4]
    choices += [everyone, everyone[:0], everyone[1:], everyone[:-1], everyone[: n_samples // 2]]
    choices += [everyone[n_samples // 2 :], everyone[everyone // 32 % 2 == 0], everyone[everyone % 32 > 28]]
    choices += [rng.permutation(n_samples), rng.integers(n_samples, size=2 * n_samples)]
    for samples in choices:
        out = np.empty((len(rows), packed_width(len(samples))), np.uint8)
        SampleSubset(samples, n_samples).take(block, rows, out)
        assert np.array_equal(plain_unpack(out, len(samples)), dosages[rows][:, samples])


@pytest.mark.parametrize("step", [1, 3, 4, 10, 101])
def test_allele_pairs_there_and_back_in_pieces(step):
    dosages = random_dosages(5, 101)
    calls = unpack_alleles(plain_pack(dosages))[:, :101]
    assert np.array_equal(calls, np.array([[0, 0], [0, 1], [1, 1], [-1, -1]])[dosages])
    out = np.zeros((5, 26), np.uint8)
    for start in range(0, 101, step):
        pack_alleles(calls[:, start : start + step], out, start)
    assert np.array_equal(out, plain_pack(dosages))


@pytest.mark.parametrize(
    ("call", "dosage"),
    [
        ([1, 0], 1),
        ([1, 2], 1),
        ([2, 2], 0),
        ([257, 0], 0),
        ([1, -1], -1),
        ([-1, 0], -1),
        ([1, -2], 2),
        ([0, -2], 0),
        ([-1, -2], -1),
        ([1], 2),
        ([0], 0),
        ([-1], -1),
    ],
)
def test_the_first_alt_allele_is_counted(call, dosage):
    out = np.zeros((1, 1), np.uint8)
    pack_alleles(np.array([[call]], np.int16), out)
    assert plain_unpack(out, 1) == dosage
