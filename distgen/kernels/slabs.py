"""A few thousand variants of Z, held as 2-bit calls, that multiply vectors in both directions."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from distgen.kernels.operator import Array
from distgen.kernels.standardized import Standardized
from distgen.ops import digits
from distgen.ops.expand import expand_float32
from distgen.ops.packed import MISSING, Packed, packed_width
from distgen.ops.vnni import DEPTH, PANEL, has_vnni

# What rounding the mean may do to the z of a missing call, and to z in the rms over all samples.
_MISSING_MAX, _MISSING_RMS = 2e-3, 1e-4
# Two digits leave a relative error of 3e-5, times the ratio by which the variants of one scale differ.
_MOST_UNEVENNESS = 8.0
# So few vectors wait on memory, and a third digit costs little. The final solve has one.
_MOST_WITH_THREE_DIGITS = 2
_PIECE_VARIANTS, _PIECE_SAMPLES = 256, 512


class Slab(Protocol):
    """`window` is the run of samples that takes part, and `panels` counts samples in sixty-fours."""

    def __init__(self, genotypes: Standardized, span: slice) -> None: ...

    @staticmethod
    def prepare(vectors: Array, window: slice) -> Any:
        """The vectors in the form that `effects` takes."""

    def effects(self, prepared: Any, window: slice) -> Array:
        """Z'v."""

    def prepare_effects(self, effects: Array) -> Any:
        """Effects of this slab's variants, in the form that `scores` takes."""

    @staticmethod
    def scores(parts: Sequence[tuple[Any, Any]], panels: range) -> Array:
        """Σ Z @ effects over pairs of a slab and its effects, for the samples of `panels`."""


def fastest_slab(device: str) -> type[Slab]:
    return CardSlab if device == "cuda" else IntegerSlab if has_vnni() else FloatSlab


def panels_of(window: slice) -> range:
    return range(window.start // PANEL, -(-window.stop // PANEL))


class IntegerSlab:
    """Writes z as factor · (level − centre), where a level is a whole multiple a of the minor allele's count.

    Each variant's a brings the mean, which stands in for a missing call, close to a whole level. Where that
    is not close enough, a second row marks the missing calls and adds what was rounded off.
    """

    def __init__(self, genotypes: Standardized, span: slice) -> None:
        dosages, roots = genotypes.dosages[span], np.sqrt(genotypes.weights[span])
        is_major = dosages[:, MISSING] > 1
        dosages, roots = np.where(is_major[:, None], 2 - dosages, dosages), np.where(is_major, -roots, roots)
        candidates = np.arange(64, 128)
        means = dosages[:, [MISSING]] * candidates
        multiples = candidates[(np.abs(np.rint(means) - means) / candidates).argmin(axis=1)]
        exact, factors = dosages * multiples[:, None], roots / multiples
        errors = factors * (exact - np.rint(exact))[:, MISSING]
        rates = genotypes.missing_rates[span]
        coarse = (np.abs(errors) > _MISSING_MAX) | (rates * errors**2 > _MISSING_RMS**2)
        # A few variants may be all that there are, and then nothing averages out.
        self._mended = np.flatnonzero((coarse | (len(rates) < DEPTH)) & (rates > 0))
        self._factors = np.append(factors, errors[self._mended])[:, None]
        self._centres = np.append(exact[:, MISSING], np.zeros(len(self._mended)))
        self._words = digits.empty_words(len(self._factors), genotypes.n_samples)
        self._levels = np.zeros((16 * len(self._words), 4), np.uint8)
        self._levels[: len(exact)] = np.rint(exact)
        self._levels[len(exact) : len(self._factors), MISSING] = 1
        runs = np.split(np.abs(factors), range(DEPTH, len(factors), DEPTH))
        self._is_uneven = any(run.max() ** 2 * np.mean(run**-2) > _MOST_UNEVENNESS**2 for run in runs)
        variants = np.append(np.arange(len(exact)), self._mended)
        for first, block in _blocks(genotypes, span):
            places = np.flatnonzero((variants >= first) & (variants < first + len(block)))
            digits.arrange(block, variants[places] - first, places, self._words)

    @staticmethod
    def prepare(vectors: Array, window: slice) -> digits.Digits:
        ones, n_digits = np.ones(len(vectors)), _count_digits(vectors)
        return digits.to_digits(vectors, ones, n_digits, of_samples=True, skipped=window.start % PANEL)

    def effects(self, prepared: digits.Digits, window: slice) -> Array:
        sums = digits.sum_over_samples(self._words, self._levels, prepared, panels_of(window))
        rows = self._factors * (sums[: len(self._factors)] - np.outer(self._centres, prepared.totals))
        effects, mends = np.split(rows, [len(rows) - len(self._mended)])
        effects[self._mended] += mends
        return effects

    def prepare_effects(self, effects: Array) -> digits.Digits:
        rows = self._factors * np.vstack([effects, effects[self._mended]])
        n_digits = 3 if self._is_uneven else _count_digits(effects)
        return digits.to_digits(rows, self._centres, n_digits, of_samples=False)

    @staticmethod
    def scores(parts: Sequence[tuple["IntegerSlab", digits.Digits]], panels: range) -> Array:
        sums = digits.sum_over_rows([(slab._words, slab._levels, effects) for slab, effects in parts], panels)
        sums -= sum(effects.totals for _, effects in parts)
        return sums


class FloatSlab:
    """For processors without VNNI: pieces that fit in the cache are expanded to float32 for BLAS."""

    def __init__(self, genotypes: Standardized, span: slice) -> None:
        self._levels = genotypes.levels[span].astype(np.float32)
        width = packed_width(PANEL * panels_of(slice(0, genotypes.n_samples)).stop)
        self._calls = np.zeros((len(self._levels), width), np.uint8)
        for first, block in _blocks(genotypes, span):
            self._calls[first : first + len(block), : block.shape[1]] = block

    @staticmethod
    def prepare(vectors: Array, window: slice) -> Any:
        return np.pad(vectors.astype(np.float32), ((window.start % PANEL, -window.stop % PANEL), (0, 0)))

    def effects(self, prepared: Any, window: slice) -> Array:
        effects = np.zeros((len(self._levels), prepared.shape[1]))
        for variants, samples, piece in self._pieces(panels_of(window)):
            effects[variants] += piece @ prepared[samples]
        return effects

    def prepare_effects(self, effects: Array) -> Any:
        return effects.astype(np.float32)

    @staticmethod
    def scores(parts: Sequence[tuple["FloatSlab", Any]], panels: range) -> Array:
        scores = np.zeros((PANEL * len(panels), parts[0][1].shape[1]))
        for slab, effects in parts:
            for variants, samples, piece in slab._pieces(panels):
                scores[samples] += piece.T @ effects[variants]
        return scores

    def _pieces(self, panels: range) -> Iterator[tuple[slice, slice, Any]]:
        buffer = np.empty(_PIECE_VARIANTS * _PIECE_SAMPLES, np.float32)
        rows, n_samples = np.arange(len(self._levels)), PANEL * len(panels)
        for first in range(0, len(rows), _PIECE_VARIANTS):
            variants = slice(first, first + _PIECE_VARIANTS)
            for start in range(0, n_samples, _PIECE_SAMPLES):
                height, width = len(rows[variants]), min(_PIECE_SAMPLES, n_samples - start)
                piece = buffer[: height * width].reshape(height, width)
                offset = PANEL * panels.start + start
                expand_float32(self._calls, rows[variants], self._levels[variants], offset, piece)
                yield variants, slice(start, start + width), piece


class CardSlab(FloatSlab):
    """The same calls on the card, where they are decoded in registers."""

    _calls: Any
    _levels: Any

    def __init__(self, genotypes: Standardized, span: slice) -> None:
        from distgen.ops.card import upload

        super().__init__(genotypes, span)
        self._calls, self._levels = upload(self._calls), upload(self._levels)

    @staticmethod
    def prepare(vectors: Array, window: slice) -> Any:
        from distgen.ops.card import upload

        return upload(FloatSlab.prepare(vectors, window))

    def effects(self, prepared: Any, window: slice) -> Array:
        from distgen.ops.card.products import sum_over_samples

        return sum_over_samples(self._calls, self._levels, prepared, PANEL // 4 * panels_of(window).start)

    def prepare_effects(self, effects: Array) -> Any:
        from distgen.ops.card import upload

        return upload(effects.astype(np.float32))

    @staticmethod
    def scores(parts: Sequence[tuple[Any, Any]], panels: range) -> Any:
        from distgen.ops.card.products import add_over_variants
        from distgen.ops.card.tiles import to_host

        scores = parts[0][1].new_zeros(PANEL * len(panels), parts[0][1].shape[1])
        for slab, effects in parts:
            add_over_variants(slab._calls, slab._levels, effects, PANEL // 4 * panels.start, scores)
        return to_host(scores, lasting=True)


def _count_digits(vectors: Array) -> int:
    return 3 if vectors.shape[1] <= _MOST_WITH_THREE_DIGITS else 2


def _blocks(genotypes: Standardized, span: slice) -> Iterator[tuple[int, Packed]]:
    """The calls of a run of variants, a block at a time, each with its first row within the run."""
    for start, stop in genotypes.blocks:
        start, stop = max(start, span.start), min(stop, span.stop)
        if start < stop:
            yield start - span.start, genotypes.genotypes.read(start, stop)
