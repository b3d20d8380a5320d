"""The folds of a cross-validation."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from distgen.data.cohort import Cohort
from distgen.data.splits import stratified_groups
from distgen.errors import DistgenError, require_whole

Labels = NDArray[np.int64]

#: The fold of somebody who trains in every one.
NO_FOLD = -1
_FEWEST_HELD_OUT = 2


def deal_folds(people: Cohort, count: int, seed: int) -> Labels:
    """Each complete person's fold, from 0, stratified by the trait.

    The relatives that the cohort's last split found share a fold. A person is one row of a cohort however often
    they were measured, so their measurements do too.
    """
    require_whole("cv", count, 2)
    trait = people.require_trait()
    if len(people) < _FEWEST_HELD_OUT * count:
        raise DistgenError(
            f"--cv {count} needs at least {_FEWEST_HELD_OUT * count:,} training people, and there are "
            f"{len(people):,}. Lower it."
        )
    families, folds = _family_folds(people, count, seed)
    # With their relatives, who would otherwise be scored by a model of them.
    folds[np.isin(families, families[_has_level_of_one_fold(people.covariates, folds)])] = NO_FOLD

    for fold in range(count):
        held_out = trait.values[folds == fold]
        if len(held_out) < _FEWEST_HELD_OUT or 2 * len(held_out) > len(people) * (1 + 1 / count):
            raise DistgenError(
                f"Fold {fold + 1} of {count} has {len(held_out):,} of the {len(people):,} people, since relatives "
                f"share a fold and the largest family has {np.bincount(families).max():,}. Lower --cv, or raise "
                "--kinship."
            )
        if np.ptp(held_out) == 0:
            raise DistgenError(
                f"All {len(held_out):,} people of fold {fold + 1} of {count} have the same {trait.name!r}, so they "
                "cannot score a model. Lower --cv."
            )
    return folds


def folds_of_relatives(people: Cohort, count: int, seed: int) -> list[Labels] | None:
    """Folds that hold everybody and keep relatives together. None if none are known, or most are one family."""
    if not people.related_pairs.size:
        return None
    labels = _family_folds(people, count, seed)[1]
    folds = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return folds if 2 * max(map(len, folds)) <= len(people) else None


def _family_folds(people: Cohort, count: int, seed: int) -> tuple[Labels, Labels]:
    """Each person's family, and their fold."""
    trait = people.require_trait()
    pairs = people.related_pairs
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(people), len(people)))
    families = connected_components(links, directed=False)[1]
    alone = np.bincount(families)[families] == 1
    folds = np.full(len(people), NO_FOLD)
    if alone.any():
        groups = min(count, int(alone.sum()))
        folds[alone] = stratified_groups(
            trait.values[alone], groups, categorical=bool(trait.levels), seed=seed
        )
    if not alone.all():
        sizes = np.bincount(folds[alone], minlength=count)
        folds[~alone] = _deal_families(families[~alone], trait.values[~alone], sizes, seed)
    return families, folds


def _deal_families(families: Labels, values: NDArray[np.float64], sizes: Labels, seed: int) -> Labels:
    """Each goes to the smallest fold: the largest first, and those of one size in the order of their mean trait."""
    members, random = np.unique(families, return_inverse=True)[1], np.random.default_rng(seed)
    counts = np.bincount(members)
    folds = np.empty(len(counts), np.int64)
    for family in np.lexsort([random.random(len(counts)), np.bincount(members, values) / counts, -counts]):
        folds[family] = np.argmin(sizes + random.random(len(sizes)))
        sizes[folds[family]] += counts[family]
    return folds[members]


def _has_level_of_one_fold(covariates: pd.DataFrame, folds: Labels) -> NDArray[np.bool_]:
    """Where all with one level of a covariate share a fold, a model of the others could not predict them."""
    found = np.zeros(len(folds), bool)
    for _, column in covariates.select_dtypes("category").items():
        found |= pd.Series(folds).groupby(column.cat.codes.to_numpy()).transform("nunique").to_numpy() == 1
    return found
