"""Who has a relative: from the genotypes, or from the table of another program."""

import heapq
from collections import defaultdict
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.filters import alt_frequencies
from distgen.data.genotypes import Genotypes
from distgen.data.ids import People
from distgen.data.joins import Join
from distgen.data.tables import Table, TableSource, as_text, examples, fingerprint, plain_name
from distgen.data.values import Column, interpret
from distgen.errors import DistgenError
from distgen.runtime import current_runtime

#: First cousins have this kinship on average.
THRESHOLD = 0.0625
#: More variants than this add time, and no relative.
MOST_VARIANTS = 102_400
_TILE = 256


def related_pairs(genotypes: Genotypes, threshold: float = THRESHOLD) -> pd.DataFrame:
    """The rows `first` < `second` and the `kinship` of each pair above the threshold.

    The estimator is KING-robust, which needs no allele frequencies and so holds in a mixture of populations.
    Nothing of size people × people is held, and people are taken in panels that fit the memory budget.
    """
    from distgen.ops.kinship import WORDS, kinship_tile

    genotypes, runtime = _informative(genotypes), current_runtime()
    n_chunks, n_samples = -(-genotypes.n_variants // (64 * WORDS)), genotypes.n_samples
    # Two panels take half of the budget.
    size = _TILE * max(1, runtime.memory // (4 * n_chunks * 16 * WORDS * _TILE))
    found = [np.empty((0, 3))]
    loaded: dict[int, NDArray[np.uint64]] = {}

    def task(starts: tuple[int, int, int]) -> np.ndarray:
        one, other, row = starts
        left, right, parts = loaded[one][row : row + _TILE], loaded[other], [found[0]]
        for column in range(row if one == other else 0, len(right), _TILE):
            tile = np.empty((len(left), len(right[column : column + _TILE])))
            kinship_tile(left, right[column : column + _TILE], threshold, tile)
            i, k = np.nonzero(tile > threshold)
            pairs = np.column_stack([one + row + i, other + column + k, tile[i, k]])
            parts.append(pairs[pairs[:, 0] < pairs[:, 1]])
            advance(1)
        return np.concatenate(parts)

    tiles = -(-n_samples // _TILE)
    with runtime.stage("finding relatives", tiles * (tiles + 1) // 2) as advance:
        for one, other in combinations_with_replacement(range(0, n_samples, size), 2):
            loaded = {start: planes for start, planes in loaded.items() if start in (one, other)}
            for start in {one, other} - set(loaded):
                panel = genotypes.select(samples=np.arange(start, min(start + size, n_samples)))
                loaded[start] = _planes(panel, n_chunks)
            found += runtime.map(task, [(one, other, row) for row in range(0, len(loaded[one]), _TILE)])
    pairs = pd.DataFrame(np.concatenate(found), columns=["first", "second", "kinship"])
    return pairs.astype({"first": int, "second": int}).sort_values(["first", "second"], ignore_index=True)


def unrelated(pairs: pd.DataFrame, demerits: NDArray[np.float64]) -> NDArray[np.bool_]:
    """A large set of people that holds none of the `pairs`, and to which nobody could be added.

    Whoever has the fewest relatives left is taken next, and among those whoever has the least of `demerits`.
    """
    left: dict[int, set[int]] = defaultdict(set)
    for first, second in pairs[["first", "second"]].to_numpy().tolist():
        left[first].add(second)
        left[second].add(first)
    taken = np.ones(len(demerits), bool)
    queue = sorted((len(relatives), demerits[person], person) for person, relatives in left.items())
    while queue:
        # Counts only fall, so a person's latest entry comes out first.
        dropped = left.pop(heapq.heappop(queue)[2], set())
        taken[list(dropped)] = False
        for person in set().union(*[left.pop(relative) for relative in dropped]):
            if person in left:
                left[person] -= dropped
                heapq.heappush(queue, (len(left[person]), demerits[person], person))
    return taken


def read_pairs(
    source: TableSource, people: People, threshold: float
) -> tuple[NDArray[np.int64], dict[str, Any]]:
    """The places (2 × pairs) of the people above the threshold in KING's or PLINK's table, and what was read."""
    table = Table(source, "--relatives")
    labels = table.head[0] if table.head else []
    header = [plain_name(label) for label in labels]

    def find(*names: str) -> list[int]:
        return [header.index(name) for name in names if name in header][:1]

    sides = [find(f"fid{side}", "fid") + find(f"iid{side}", f"id{side}") for side in (1, 2)]
    value = find("kinship", "pihat")
    if not (value and find("iid1", "id1") and find("iid2", "id2")):
        raise DistgenError(
            f"{table.name} is no table of relatives: it begins with {examples(labels, 6) or 'nothing'}. Give KING's "
            ".kin0 or .kin, or that of `plink2 --make-king-table`, whose first line names ID1, ID2 and Kinship. "
            "Delete any title above it."
        )
    cells = table.read([*sides[0], *sides[1], *value], header=True)
    column = Column(cells[value[0]], labels[value[0]], table.name, table.where)
    # PLINK writes -inf for a person without a heterozygous call.
    kinship = interpret(column, na=["NA", "-inf", "-nan"])
    if isinstance(kinship, pd.Categorical) or (kinship > 1).any():
        raise DistgenError(
            f"{column} holds words, or numbers above 1. Give the file as the program wrote it."
        )
    # PLINK 1's PI_HAT is twice the kinship.
    close = kinship / (1 if find("kinship") else 2) > threshold

    ids = [pd.concat([cells[side[place]] for side in sides]) for place in (0, -1)]
    fid, iid = as_text(ids[0]) if min(map(len, sides)) == 2 else None, as_text(ids[1])
    person = people.match(fid, iid)
    if len(person):
        join = Join(table, ids[1].index, fid, iid, people, person)
        join.refuse_ambiguity(allow_repeats=True)
        join.require_overlap()
        join.refuse_near_misses(strict=False)
    pairs = person.reshape(2, -1)
    known = (pairs >= 0).all(axis=0)
    record = {"role": "relatives", "path": table.path, "fingerprint": fingerprint(cells)}
    return pairs[:, known & close & (pairs[0] != pairs[1])], record | {
        "rows": len(cells),
        "matched": int(known.sum()),
    }


def _informative(genotypes: Genotypes) -> Genotypes:
    """At most `MOST_VARIANTS`, evenly spread among the common ones."""
    if genotypes.n_variants <= MOST_VARIANTS:
        return genotypes
    with np.errstate(invalid="ignore"):
        frequencies = np.nan_to_num(alt_frequencies(genotypes.counts))
    minor = np.minimum(frequencies, 1 - frequencies)
    common = np.flatnonzero(minor >= min(0.05, np.partition(minor, -MOST_VARIANTS)[-MOST_VARIANTS]))
    return genotypes.select(variants=common[np.arange(MOST_VARIANTS) * len(common) // MOST_VARIANTS])


def _planes(genotypes: Genotypes, n_chunks: int) -> NDArray[np.uint64]:
    from distgen.ops.kinship import WORDS, fill_planes

    planes, step = np.zeros((genotypes.n_samples, n_chunks, 2, WORDS), np.uint64), 64 * n_chunks
    current_runtime().map(
        lambda word: fill_planes(genotypes.read(word * step, (word + 1) * step), word, planes),
        range(-(-genotypes.n_variants // step)),
    )
    return planes
