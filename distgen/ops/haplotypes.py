"""Simulated haplotypes, 64 at a time.

A word holds 32 people, each as two adjacent bits, one per haplotype. Every random word is a hash of
what it is for, so any variant can be made alone, in any order and on any thread, with the same result.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Words = NDArray[np.uint64]
Indices = NDArray[np.int64]

PEOPLE_PER_WORD = 32
#: A haplotype belongs to one of 2**DEPTH lineages, the leaves of a balanced genealogy.
DEPTH = 8
#: In `hotspots`: no haplotype keeps its lineage.
COMPLETE_BREAK = 255
#: How many random keys a simulation takes, and what each is for.
KEYS = 7
LINEAGE, CLADE, THINNING, INHERITANCE, CROSSOVER, MUTATION, MISSING_CALL = range(KEYS)

_ALL = np.uint64(0xFFFFFFFFFFFFFFFF)
_LOW = np.uint64(0x5555555555555555)
_NONE, _ONE, _TWO, _THREE = (np.uint64(value) for value in range(4))


@njit(nogil=True, cache=True)
def _random(key: np.uint64, counter: int) -> np.uint64:
    # SplitMix64.
    x = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@njit(nogil=True, cache=True)
def _random_person(key: np.uint64, counter: int, people: int) -> tuple[int, np.uint64]:
    """The word and the shift of one person in `people`."""
    person = np.int64(((_random(key, counter) >> np.uint64(32)) * np.uint64(people)) >> np.uint64(32))
    return int(person >> 5), np.uint64(2 * (person & 31))


@njit(nogil=True, cache=True)
def _recombine(key: np.uint64, hotspots: np.uint8, lineages: Words, kept: Words) -> None:
    """At each hotspot, give half of the haplotypes a new lineage."""
    start = _NONE if hotspots == COMPLETE_BREAK else _ALL
    for word in range(len(kept)):
        kept[word] = start
    for hotspot in range(hotspots % COMPLETE_BREAK):
        stream = _random(key, DEPTH + hotspot)
        for word in range(len(kept)):
            kept[word] &= _random(stream, word)
    for level in range(DEPTH):
        stream, bits = _random(key, level), lineages[level]
        for word in range(len(kept)):
            bits[word] = (bits[word] & kept[word]) | (_random(stream, word) & ~kept[word])


@njit(nogil=True, cache=True)
def _mark_carriers(
    key: np.uint64, clade: np.uint64, frequency: float, lineages: Words, start: int, alleles: Words
) -> None:
    """Give ALT to the lineages nearest to `clade`, and to the share of the next that `frequency` leaves."""
    scaled = min(frequency, 1 - 1e-12) * 2**DEPTH
    whole = int(scaled)
    share = np.uint64((scaled - whole) * 2.0**53)
    tied = np.empty(len(alleles), np.uint64)
    for word in range(len(alleles)):
        alleles[word], tied[word] = _NONE, _ALL
    # (lineage XOR clade) < whole, from the highest bit down.
    for level in range(DEPTH - 1, -1, -1):
        bits = lineages[level, start : start + len(alleles)]
        flip = _ALL if (clade >> np.uint64(level)) & _ONE else _NONE
        limit = _ALL if (whole >> level) & 1 else _NONE
        for word in range(len(alleles)):
            differ = bits[word] ^ flip ^ limit
            alleles[word] |= tied[word] & differ & limit
            tied[word] &= ~differ
    draws = 64 * start
    for word in range(len(alleles)):
        rest = tied[word]
        while rest:
            others = rest & (rest - _ONE)
            alleles[word] |= (rest ^ others) * np.uint64(_random(key, draws) >> np.uint64(11) < share)
            rest = others
            draws += 1


@njit(nogil=True, cache=True)
def founder_alleles(
    keys: Words,
    variants: Indices,
    last_break: Indices,
    hotspots: NDArray[np.uint8],
    frequencies: NDArray[np.float32],
    population_words: Indices,
    out: Words,
) -> None:
    """Fill a row of `out` with the founders' ALT bits for each of `variants`.

    `hotspots` counts those just before each variant of the genome, and `last_break` gives the last
    complete break at or before it. Population i lies between `population_words[i]` and the next.
    """
    lineages = np.empty((DEPTH, out.shape[1]), np.uint64)
    kept = np.empty(out.shape[1], np.uint64)
    reached = -1
    for row, variant in enumerate(variants):
        first = reached + 1 if last_break[variant] <= reached <= variant else last_break[variant]
        for passed in range(first, variant + 1):
            if hotspots[passed]:
                _recombine(_random(keys[LINEAGE], passed), hotspots[passed], lineages, kept)
        reached = variant
        # Favouring one side of the genealogy makes neighbours share branches, and raises r².
        draw = _random(keys[CLADE], variant)
        clade = draw & (draw >> np.uint64(DEPTH)) & (draw >> np.uint64(2 * DEPTH))
        for population in range(len(population_words) - 1):
            start, stop = population_words[population], population_words[population + 1]
            frequency = np.float64(frequencies[variant, population])
            _mark_carriers(
                _random(keys[THINNING], variant), clade, frequency, lineages, start, out[row, start:stop]
            )


@njit(nogil=True, cache=True)
def _transmit(mothers: Words, fathers: Words, from_mother: Words, from_father: Words, codes: Words) -> None:
    for word in range(len(codes)):
        egg, sperm = mothers[word] & from_mother[word], fathers[word] & from_father[word]
        egg, sperm = egg | (egg >> _ONE), sperm | (sperm >> _ONE)
        codes[word] = (~(egg | sperm) & _LOW) | ((~(egg & sperm) & _LOW) << _ONE)


@njit(nogil=True, cache=True)
def _append(codes: Words, count: int, out: Words, filled: int) -> None:
    """Put the first `count` people of `codes` after the first `filled` of `out`, which is zero past those."""
    if count & 31:
        codes[-1] &= (_ONE << np.uint64(2 * (count & 31))) - _ONE
    shift = np.uint64(2 * (filled & 31))
    this, following = out[filled >> 5 :], out[(filled >> 5) + 1 :]
    for word in range(len(codes)):
        this[word] |= codes[word] << shift
    for word in range(len(codes)):
        following[word] |= (codes[word] >> _ONE) >> (np.uint64(63) - shift)


@njit(nogil=True, cache=True)
def inherit(
    keys: Words,
    variants: Indices,
    chromosome_start: Indices,
    crossovers: Indices,
    founders: Words,
    broods: Indices,
    meiotic: Words,
    out: Words,
) -> None:
    """Fill `out`, zeros with a word to spare in each row, with the genotype codes of the founders' children.

    A row of `broods` holds the first word of some mothers, the first of as many fathers, and their number:
    each couple has one child there. `meiotic` has a word for each word of children. Where it is zero the
    mother is also the father, and passes on both her haplotypes unchanged. `crossovers` counts those up
    to each variant of the genome, in all meioses together.
    """
    n_words = len(meiotic)
    sources = np.empty(2 * n_words, np.uint64)  # For each parent, the bit of the haplotype passed on.
    codes = np.empty(n_words, np.uint64)
    reached = -1
    for row, variant in enumerate(variants):
        if not chromosome_start[variant] <= reached <= variant:
            reached = chromosome_start[variant]
            stream = _random(keys[INHERITANCE], reached)
            for word in range(n_words):
                draw = _random(stream, word) & meiotic[word]
                sources[word] = _LOW ^ ((draw & _LOW) * _THREE)
                sources[n_words + word] = ~_LOW ^ (((draw >> _ONE) & _LOW) * _THREE)
        for crossover in range(crossovers[reached], crossovers[variant]):
            word, shift = _random_person(keys[CROSSOVER], crossover, PEOPLE_PER_WORD * 2 * n_words)
            sources[word] ^= (_THREE << shift) & meiotic[word if word < n_words else word - n_words]
        reached = variant
        word = filled = 0
        for brood in range(len(broods)):
            mothers, fathers = founders[row, broods[brood, 0] :], founders[row, broods[brood, 1] :]
            count = broods[brood, 2]
            children = codes[: (count + 31) >> 5]
            _transmit(mothers, fathers, sources[word:], sources[n_words + word :], children)
            _append(children, count, out[row], filled)
            word += len(children)
            filled += count
        _ensure_variation(keys[MUTATION], variant, filled, out[row])


@njit(nogil=True, cache=True)
def _ensure_variation(key: np.uint64, variant: int, people: int, codes: Words) -> None:
    """If everybody has the same genotype, give one person another, as a new mutation would."""
    first = codes[0] & _THREE
    same = first * _LOW
    for word in range(people >> 5):
        if codes[word] != same:
            return
    if codes[people >> 5] == same & ((_ONE << np.uint64(2 * (people & 31))) - _ONE):
        word, shift = _random_person(key, variant, people)
        codes[word] ^= (first ^ (_THREE if first == _TWO else _TWO)) << shift


@njit(nogil=True, cache=True)
def lose_calls(keys: Words, variants: Indices, counts: Indices, people: int, codes: Words) -> None:
    """In the row of each of `variants`, draw its count of people with replacement, and mark them missing."""
    for row, variant in enumerate(variants):
        stream = _random(keys[MISSING_CALL], variant)
        for draw in range(counts[variant]):
            word, shift = _random_person(stream, draw, people)
            codes[row, word] = (codes[row, word] & ~(_THREE << shift)) | (_ONE << shift)
