"""Seeded, stratified splits and groups, and splits read from a file."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from distgen.data.ids import People, find
from distgen.data.samples import SampleTable
from distgen.data.tables import TableSource, as_text, examples
from distgen.data.values import MISSING
from distgen.errors import DistgenError

SETS = ("train", "validation", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "1", "1.0"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "2", "2.0"), "validation"),
    **dict.fromkeys(("test", "testing", "3", "3.0"), "test"),
    **dict.fromkeys((*MISSING, "-9"), ""),
}


def stratified_groups(values: ArrayLike, n_groups: int, *, categorical: bool, seed: int) -> NDArray[np.int64]:
    """A random group, from 0, for each value. Sizes differ by at most one, and the trait is balanced.

    If `categorical`, so do each class's counts. Otherwise every run of `n_groups` people, in the order of
    the trait, gives one to each group.
    """
    values = np.asarray(values)
    if not 1 <= n_groups <= len(values):
        raise DistgenError(
            f"Cannot divide {len(values):,} people into {n_groups} groups. Ask for 1 to {len(values):,}."
        )
    return _deal(values, [-(-len(values) // n_groups)] * n_groups, categorical, seed)


def random_split(
    values: NDArray[np.float64],
    *,
    test: float,
    validation: float,
    categorical: bool,
    seed: int,
    related: NDArray[np.bool_] | None = None,
) -> NDArray[np.str_]:
    """The set of each person, stratified by `values`. Those marked `related` all train."""
    sizes: list[int] = []
    for option, fraction in (("--validation", validation), ("--test", test)):
        if not isinstance(fraction, int | float | np.floating) or not 0 <= fraction < 1:
            raise DistgenError(
                f"{option} cannot be {fraction!r}. Give a fraction from 0 to below 1, such as 0.2."
            )
        sizes.append(round(fraction * len(values)))
        if fraction and not sizes[-1]:
            raise DistgenError(
                f"{option} {fraction:g} of {len(values):,} people is nobody. Raise the fraction."
            )
    if sum(sizes) >= len(values) or test + validation >= 1:
        raise DistgenError(
            f"--test {test:g} and --validation {validation:g} leave none of the {len(values):,} people to "
            "train on. Lower them."
        )
    free = np.flatnonzero(np.ones(len(values), bool) if related is None else ~related)
    if sum(sizes) > len(free):
        raise DistgenError(
            f"Only {len(free):,} of the {len(values):,} people have no relative among them, and the split holds "
            f"out {sum(sizes):,}. Lower --test and --validation, raise --kinship, or leave out --relatives."
        )
    sets = np.zeros(len(values), int)
    if sum(sizes):
        sets[free] = _deal(values[free], [len(free) - sum(sizes), *sizes], categorical, seed)
    return np.array(SETS)[sets]


def balanced(sets: NDArray[np.str_], classes: NDArray[np.float64], seed: int) -> NDArray[np.str_]:
    """`sets`, with "" for random people of the larger classes, so that each set has as many of every class."""
    kept, random = np.full_like(sets, ""), _generator(seed)
    for name in SETS:
        members = [
            np.flatnonzero((sets == name) & (classes == one)) for one in np.unique(classes[sets == name])
        ]
        for rows in members:
            kept[random.choice(rows, min(map(len, members)), replace=False)] = name
    return kept


def read_split(source: TableSource, people: People) -> tuple[NDArray[np.str_], dict[str, Any]]:
    """The set of each person, "" for one whom the table gives none, and what was read."""
    table = SampleTable(source, "--split", people)
    named = [name for name in table.columns if name.lower() == "set"] or table.columns
    if len(named) != 1:
        raise DistgenError(
            f"{table.name} needs one column named set, which holds train, validation or test. Beside the IDs "
            f"it has {examples(table.columns, 10) or 'nothing'}."
        )
    rows = table.read(named)
    cells: pd.Series = rows.cells[named[0]]
    text = as_text(cells)
    spelling = find(pc.utf8_lower(text), pa.array(list(_SPELLINGS), text.type))
    if (unknown := np.flatnonzero(spelling < 0)).size:
        raise DistgenError(
            f"{table.table.where(cells.index[unknown[0]])}, has the set {examples([text[unknown[0]]])}. "
            "Write train, validation or test (or 1, 2, 3), or NA to leave a person out."
        )
    return rows.spread(np.array(list(_SPELLINGS.values()))[spelling], ""), rows.record


def _generator(seed: int) -> np.random.Generator:
    if not isinstance(seed, Integral) or seed < 0:
        raise DistgenError(f"--seed cannot be {seed!r}. Give a whole number from 0.")
    return np.random.default_rng(seed)


def _deal(values: np.ndarray, shares: list[int], categorical: bool, seed: int) -> NDArray[np.int64]:
    """Line people up by value, ties at random, and deal them to groups at rates in proportion to `shares`."""
    random = _generator(seed)
    shuffled = random.permutation(len(values))
    line = shuffled[np.argsort(values[shuffled], kind="stable")]
    # A group's i-th turn falls in the i-th of as many equal stretches of the line as it has turns. At a
    # fixed place in each, classes divide evenly; at a random one, no group always gets the higher values.
    turns = [(np.arange(n) + random.random(1 if categorical else n)) / max(n, 1) for n in shares]
    dealt = np.repeat(np.arange(len(shares)), shares)[np.argsort(np.concatenate(turns), kind="stable")]
    if len(set(shares)) > 1:
        # A small group's turns shun the ends of the line. Rotating gives everyone the same chances.
        dealt = np.roll(dealt, random.integers(len(dealt)))
    groups = np.empty(len(values), np.int64)
    groups[line] = dealt[: len(values)]
    return groups
