"""One spelling for chromosomes: 1, 2 and so on, X, Y, XY, MT, 0 for unplaced, other contigs as named."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from distgen.errors import DistgenError

# In the order in which PLINK numbers them after the last autosome.
_CODED = ("X", "Y", "XY", "MT")
_NOT_AUTOSOMES = (*_CODED, "Z", "W")
_SPELLINGS = {name: name for name in _NOT_AUTOSOMES} | {
    "0X": "X",
    "0Y": "Y",
    "PAR1": "XY",
    "PAR2": "XY",
    "M": "MT",
    "0M": "MT",
}
_HUMAN_AUTOSOMES = 22


def spell(name: str) -> str:
    """The one spelling of a name. A number stays a number: only `respell` can tell that 23 is X."""
    bare = name.upper().removeprefix("CHR")
    if number := re.fullmatch(r"([0-9]+)(\.0)?", bare):
        return str(int(number[1]))
    return _SPELLINGS.get(bare, name)


def respell(
    chromosomes: ArrayLike, positions: ArrayLike, *, autosomes: int | None = None
) -> tuple[pd.Series, tuple[str, ...]]:
    """The chromosomes of a whole cohort in the one spelling, and notes on how numbers were read.

    PLINK numbers X, Y, XY and MT after the last of the `autosomes`. By default 23 to 26 are read
    that way, unless the chromosomes or their `positions` cannot be a human's.
    """
    if autosomes is not None and autosomes < 1:
        raise DistgenError(f"--autosomes must be at least 1, not {autosomes}.")
    codes, written = pd.factorize(pd.Series(chromosomes))
    names = [spell(str(name)) for name in written]
    last = autosomes or _HUMAN_AUTOSOMES
    beyond = sorted({int(name) for name in names if name.isdecimal() and int(name) > last})
    notes: tuple[str, ...] = ()
    if beyond and autosomes is None and not _could_be_human(names, codes, np.asarray(positions)):
        notes = (
            f"These are not human chromosomes, so every number up to {beyond[-1]} is read as an autosome. "
            "If the last numbers stand for X, Y or MT, run `distgen import` with --autosomes.",
        )
    elif beyond:
        if beyond[-1] > last + len(_CODED):
            raise DistgenError(
                f"The genotypes have a chromosome {beyond[-1]}, and with {last} autosomes the numbers end at "
                f"{last + len(_CODED)} (MT). Correct --autosomes."
            )
        letters = {str(number): _CODED[number - last - 1] for number in beyond}
        names = [letters.get(name, name) for name in names]
        read_as = ", ".join(f"{number} as {letter}" for number, letter in letters.items())
        remedy = "" if autosomes else " For another species, run `distgen import` with --autosomes."
        notes = (f"Chromosome numbers are read as PLINK's codes after {last} autosomes: {read_as}.{remedy}",)
    return pd.Series(pd.Index(names, dtype=str).take(codes)), notes


def is_sex_or_mitochondrial(chromosomes: Iterable[str]) -> NDArray[np.bool_]:
    """Whether each chromosome, in the one spelling, is X, Y, XY, MT, or a bird's Z or W."""
    return pd.Series(chromosomes).isin(_NOT_AUTOSOMES).to_numpy(copy=True)


def natural_order(name: str) -> tuple[int, list[str | int]]:
    """A sort key: 1, 2, 10, X, Y, XY, MT, then other names, with the numbers in them by value."""
    rank = 0 if name.isdecimal() else 1 + (*_NOT_AUTOSOMES, name).index(name)
    return rank, [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", name))]


def _could_be_human(names: list[str], codes: NDArray[np.intp], positions: NDArray[np.int64]) -> bool:
    def megabases(number: int) -> NDArray[np.float64]:
        return positions[np.array([name == str(number) for name in names])[codes]] / 1e6

    numbers = {int(name) for name in names if name.isdecimal()}
    if max(numbers) > 26:
        return False
    # A human's MT is 17 kb long, and the pseudo-autosomal regions lie at the ends of X.
    if 26 in numbers and np.median(megabases(26)) > 1:
        return False
    if 25 in numbers and 5 < np.percentile(megabases(25), 50, method="lower") < 80:
        return False
    # Letters beside an unbroken run of numbers mean more autosomes, unless 23 is as long as a human's X.
    unbroken = numbers.issuperset(range(_HUMAN_AUTOSOMES, max(numbers)))
    return not (unbroken and set(names) & set(_NOT_AUTOSOMES)) or megabases(23).max() > 100
