"""Bases of functions on [0, 1], with their integrals and their roughness."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from distgen.kernels.operator import Array

BASES = ("bspline", "haar", "fourier")


@dataclass(frozen=True)
class Basis:
    """B-splines on evenly spaced knots, Haar wavelets, or sines and cosines.

    Attributes:
        knots: Of B-splines, both ends included. Of the others, how many functions: for Haar wavelets it is
            rounded up to a power of 2, and for a Fourier basis to an odd number.
        order: Of B-splines, their degree plus 1.
    """

    kind: str
    knots: int
    order: int = 4

    @property
    def size(self) -> int:
        if self.kind == "bspline":
            return self.knots + self.order - 2
        return 1 << int(self.knots - 1).bit_length() if self.kind == "haar" else self.knots | 1

    @property
    def spline_knots(self) -> Array:
        return np.pad(self._breaks, self.order - 1, mode="edge")

    def at(self, t: Array, derivative: int = 0) -> Array:
        """Points × functions."""
        if self.kind == "bspline":
            from scipy.interpolate import BSpline

            return BSpline(self.spline_knots, np.eye(self.size), self.order - 1)(t, nu=derivative)
        numbers, t = np.arange(self.size), np.asarray(t)[..., None]
        if self.kind == "fourier":
            speed = 2 * np.pi * ((numbers + 1) // 2)
            waves = speed**derivative * np.cos(speed * t + (derivative - numbers % 2) * np.pi / 2)
            return np.where(numbers, np.sqrt(2), 1) * waves
        per_level = 2 ** np.floor(np.log2(np.maximum(numbers, 1)))
        half = np.floor(2 * per_level * np.minimum(t, 1 - 1e-12)) - 2 * (numbers - per_level)
        return np.where(numbers, np.sqrt(per_level) * (1.0 * (half == 0) - (half == 1)), 1)

    def gram(self) -> Array:
        """∫ φ φ'."""
        return self._products(0)

    def roughness(self) -> Array:
        """The Gram matrix of second derivatives, or for Haar wavelets of jumps."""
        if self.kind != "haar":
            return self._products(2)
        jumps = np.diff(self.at(midpoints(self.size)), axis=0)
        return jumps.T @ jumps

    def integrals(self, places: Array) -> Array:
        """Variants × functions: takes values at `places`, rising from 0 to 1, to ∫ G φ of their interpolant G.

        Variants at one place share it: G passes through their mean.
        """
        distinct, which, copies = np.unique(places, return_inverse=True, return_counts=True)
        t, weights = self._quadrature(np.union1d(self._breaks, distinct))
        left = np.clip(np.searchsorted(distinct, t) - 1, 0, len(distinct) - 2)
        rise = ((t - distinct[left]) / np.diff(distinct)[left])[:, None]
        weighted, found = weights[:, None] * self.at(t), np.zeros((len(distinct), self.size))
        np.add.at(found, left, (1 - rise) * weighted)
        np.add.at(found, left + 1, rise * weighted)
        return (found / copies[:, None])[which]

    @property
    def _breaks(self) -> Array:
        return np.linspace(0, 1, self.knots if self.kind == "bspline" else self.size + 1)

    def _quadrature(self, breaks: Array) -> tuple[Array, Array]:
        """Gauss's rule on each piece: exact for the polynomials, and to rounding for the waves."""
        nodes, weights = np.polynomial.legendre.leggauss(10 if self.kind == "fourier" else self.order)
        halves = np.diff(breaks)[:, None] / 2
        return (breaks[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()

    def _products(self, derivative: int) -> Array:
        t, weights = self._quadrature(self._breaks)
        values = self.at(t, derivative)
        return values.T @ (weights[:, None] * values)


@dataclass(frozen=True)
class Modes:
    """The orthonormal functions of a basis's span in which roughness is diagonal, smoothest first.

    Attributes:
        rotation: The basis's functions × modes.
        roughness: Of each mode. A function's is the sum of these times its squared coefficients.
    """

    basis: Basis
    rotation: Array
    roughness: Array

    def at(self, t: Array) -> Array:
        return self.basis.at(t) @ self.rotation


@cache
def modes_of(basis: Basis) -> Modes:
    """The same on every machine, in order and in sign, since saved weights refer to them."""
    from scipy.linalg import eigh

    gram, roughness, identity = basis.gram(), basis.roughness(), np.eye(basis.size)
    if basis.kind == "fourier":
        return Modes(basis, identity, np.diag(roughness))
    spans = [identity]
    if basis.kind == "bspline":
        # An even and an odd mode can be equally rough, and a solver would return any mix of the two.
        spans = [
            (identity + identity[::-1])[:, : (basis.size + 1) // 2],
            (identity - identity[::-1])[:, : basis.size // 2],
        ]
    values, rotation = np.empty(basis.size), np.empty_like(identity)
    for first, span in enumerate(spans):
        found, vectors = eigh(span.T @ roughness @ span, span.T @ gram @ span)
        found[0] = 0  # a constant or a straight line
        values[first :: len(spans)], rotation[:, first :: len(spans)] = found, span @ vectors
    return Modes(basis, rotation * np.where(basis.at(np.zeros(1)) @ rotation < 0, -1, 1), values)


def midpoints(count: int) -> Array:
    return (np.arange(count) + 0.5) / count
