"""Tail probabilities, and spectra from probes."""

from itertools import tee

import numpy as np
import pytest
from scipy.fft import dct, idct
from scipy.stats import beta

from distgen.knn.significance.spectrum import draw_probes, estimated_spectra, settled_tail
from distgen.knn.significance.tail import SMALLEST_P, Spectrum
from distgen.knn.solver import FixedEffects
from tests.significance import plain


@pytest.mark.parametrize(
    ("size", "rank"), [(5, 1), (400, 1), (400, 399), (400, 30), (500_000, 1), (500_000, 9000)]
)
def test_a_projection_has_a_beta_distribution(size, rank):
    spectrum, law = (
        Spectrum(np.array([1.0, 0]), np.array([rank, size - rank])),
        beta(rank / 2, (size - rank) / 2),
    )
    for ratio in law.isf([0.9999, 0.7, 0.5, 0.3, 0.05, 1e-3, 1e-8, 1e-30, 1e-200]):
        if ratio < 1 - 1e-9:
            assert spectrum.tail(ratio) == pytest.approx(law.sf(ratio), rel=1e-4, abs=0)


@pytest.mark.parametrize("seed", range(20))
def test_weights_of_both_signs_and_many_sizes(seed):
    """With each weight twice, the chance is a sum of partial fractions."""
    random = np.random.default_rng(seed)
    values = np.append(random.lognormal(0, 2, 3), -random.lognormal(seed / 4, 2, 12))
    exact = sum(np.prod(values[i] / (values[i] - np.delete(values, i))) for i in range(3))
    assert Spectrum(values, np.full(15, 2.0)).tail(0) == pytest.approx(exact, rel=1e-4, abs=0)


@pytest.mark.parametrize("seed", range(8))
def test_against_imhof(seed):
    values = np.random.default_rng(seed).standard_t(1 + seed, 200)
    spectrum = Spectrum(values, np.ones(200))
    for z in (-2, 0, 0.1, 2, 4):
        ratio = spectrum.mean + z * np.sqrt(spectrum.variance) / 200
        assert spectrum.tail(ratio) == pytest.approx(plain.imhof(values - ratio), rel=1e-4, abs=1e-9)


def test_the_ends_of_the_range():
    spectrum = Spectrum(np.array([2.0, 1]), np.array([3.0, 5]))
    assert [spectrum.tail(ratio) for ratio in (0, 1, 2, 3)] == [1, 1, SMALLEST_P, SMALLEST_P]


@pytest.mark.parametrize("outliers", [(), (60,), (3000, 400, 90, 80, -50)])
def test_an_estimated_spectrum_holds_far_into_the_tail(outliers):
    """Outlying eigenvalues are what ancestry adds, and a match of four cumulants would miss them."""
    random, size = np.random.default_rng(0), 2999
    values = np.append(outliers, random.gamma(0.5, 2, size - len(outliers)))
    exact, fixed = Spectrum(values, np.ones(size)), FixedEffects(np.ones((size + 1, 1)))

    def form(vectors):
        return idct(np.append(0, values)[:, None] * dct(vectors, axis=0, norm="ortho"), axis=0, norm="ortho")

    estimates = estimated_spectra(form, fixed, draw_probes(fixed, 32, random))
    copies = tee((spectrum.with_trace(values.sum()) for spectrum in estimates), 5)
    for z, spectra in zip((1, 3, 8, 30, 100), copies, strict=True):
        ratio = exact.mean + z * np.sqrt(exact.variance) / size
        assert np.log(settled_tail(spectra, ratio)) == pytest.approx(np.log(exact.tail(ratio)), rel=0.04)
