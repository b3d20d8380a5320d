"""The spectrum of a matrix that is too large to decompose, from a few products with random probes."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy.optimize import isotonic_regression

from distgen.kernels.operator import Array
from distgen.knn.significance.tail import SMALLEST_P, Spectrum
from distgen.knn.solver import FixedEffects

Product = Callable[[Array], Array]

_MOST_BLOCKS, _MOST_COLUMNS = 16, 768
# A direction this short, squared and beside the vectors that it came from, is rounding error.
_NEGLIGIBLE = 1e-10
# A p-value has settled once its logarithm, and the statistic's variance, are known to about this share.
_SETTLED = 0.02
# Beyond this many standard deviations it may be too small to report, and then needs no precision.
_FAR = 37


def count_probes(n_samples: int) -> int:
    """The more people there are, the more eigenvalues each probe averages over."""
    return 2 ** round(math.log2(min(max(2e5 / n_samples, 16 if n_samples < 80_000 else 8), 64)))


def draw_probes(fixed: FixedEffects, count: int, random: np.random.Generator) -> Array:
    return fixed.remove(random.choice([-1.0, 1.0], (len(fixed.basis), count)))


def estimated_spectra(
    form: Product, fixed: FixedEffects, probes: Array, weighting: tuple[Product, Product] | None = None
) -> Iterator[Spectrum]:
    """Ever better estimates of the spectrum of PH, by block Lanczos quadrature. Each takes one more product.

    The first has the probes' estimates of three cumulants, and each further one has two more. Outlying
    eigenvalues, which decide the far tail, soon stand alone and are then free of the probes' noise.

    Args:
        form: Multiplies by H.
        fixed: The design, which P removes.
        probes: From `draw_probes`.
        weighting: What multiplies by V, and what by P, though only roughly. By default V = I.
    """
    n_samples, n_fixed = fixed.basis.shape
    # The basis is orthonormal under V. With z and Pz in it, z'f(PH)z is exact for low powers.
    basis = weighted = np.empty((n_samples, 0))
    within = np.empty((0, 0))
    block = np.hstack([probes, weighting[1](probes)]) if weighting else probes
    for depth in range(1, _MOST_BLOCKS + 1):
        block = block / np.maximum(np.linalg.norm(block, axis=0), 1e-300)
        for _ in range(2):
            block -= basis @ (weighted.T @ block)
        block = fixed.remove(block @ _normaliser(block, block, _NEGLIGIBLE))
        if not block.shape[1]:
            if depth > 2:
                return
        else:
            if weighting:
                product = weighting[0](block)
                rotation = _normaliser(block, product, 0)
                block, weighted = block @ rotation, np.hstack([weighted, product @ rotation])
            basis = np.hstack([basis, block])
            weighted = weighted if weighting else basis
            block = fixed.remove(form(block))
            columns = basis.T @ block
            within = np.block([[within, columns[: len(within)]], [columns.T]])
        if depth > 1:
            values, vectors = np.linalg.eigh(within)
            counts = ((probes.T @ basis @ vectors) * (probes.T @ weighted @ vectors)).mean(axis=0)
            yield _from_quadrature(values, counts, n_samples - n_fixed, probes.shape[1])
        if not block.shape[1] or basis.shape[1] + block.shape[1] > _MOST_COLUMNS:
            return
        block = weighting[1](block) if weighting else block


def joined_spectra(groups: list[Iterator[Spectrum]]) -> Iterator[Spectrum]:
    """The estimates for independent groups together. A group that has no better one keeps its last."""
    latest = [next(group) for group in groups]
    while True:
        yield Spectrum.joined(latest)
        following = [next(group, last) for group, last in zip(groups, latest, strict=True)]
        if all(new is last for new, last in zip(following, latest, strict=True)):
            return
        latest = following


def settled_tail(spectra: Iterable[Spectrum], ratio: float) -> float:
    """`Spectrum.tail`, from as few of the estimates as it takes to settle."""
    spectra = iter(spectra)
    spectrum = next(spectra)
    for following in spectra:
        last, spectrum = spectrum, following
        precise = 2 * math.sqrt(spectrum.noise) <= _SETTLED * spectrum.variance
        if precise or (ratio - spectrum.mean) * spectrum.counts.sum() > _FAR * math.sqrt(spectrum.variance):
            p = spectrum.tail(ratio)
            steady = abs(math.log(p / last.tail(ratio))) <= _SETTLED * (1 - math.log(p))
            if steady and (precise or p == SMALLEST_P):
                return p
    return spectrum.tail(ratio)


def _normaliser(block: Array, product: Array, least: float) -> Array:
    """The matrix that makes `block` orthonormal under the inner product that gave `product`."""
    values, rotation = np.linalg.eigh(block.T @ product)
    return rotation[:, values > least] / np.sqrt(values[values > least])


def _from_quadrature(values: Array, counts: Array, size: int, n_probes: int) -> Spectrum:
    if len(values) >= size:
        return Spectrum(values, np.ones(len(values)))
    # At either end, a node whose weight is one but for the probes' noise is a single eigenvalue.
    light = counts < 1 + 4 * math.sqrt(2 / n_probes)
    single = np.logical_and.accumulate(light) | np.logical_and.accumulate(light[::-1])[::-1]
    if single.all():
        single[len(values) // 2] = False
    # Where V is not I some weights are negative, and their neighbours make up for them.
    running = isotonic_regression(np.cumsum(counts[~single])).x.clip(0)
    shared = np.diff(running, prepend=0) * (size - single.sum()) / running[-1]
    counts = np.ones(len(values))
    counts[~single] = shared
    noise = 2 * shared @ (values[~single] - counts @ values / size) ** 4 / n_probes
    return Spectrum(values[counts > 0], counts[counts > 0], float(noise))
