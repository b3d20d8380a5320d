"""Finding a model's variants in another cohort, whatever their order, counted allele or strand."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.genotypes.chromosomes import spell
from distgen.data.genotypes.source import VARIANT_COLUMNS, Indices
from distgen.errors import DistgenError, require_choice

Flags = NDArray[np.bool_]

#: The share of the wanted variants that may go unmatched.
MAX_UNMATCHED = 0.2
# A position or ID that more variants than this share identifies none of them.
_MAX_PER_SITE = 32
# It takes this many flipped variants, and none unflipped, to show that a whole file is flipped.
_MIN_FLIPPED = 10
# PLINK writes 0 for the allele that it never saw.
_UNSEEN_ALLELES = ("0", ".", "N")
_UNSEEN = -1
_OTHER_KEY = {"position": "id", "id": "position"}
_COMPLEMENT = str.maketrans("ACGT", "TGCA")


@dataclass(frozen=True)
class Match:
    """Where each wanted variant is.

    Attributes:
        index: Its row among those found, or -1. No row is used twice.
        swapped: Whether that row counts the other allele.
        counts: Every wanted variant is `matched`, `ambiguous` (A/T or C/G, on an unknown strand), at a
            site with `other_alleles`, or `absent`. Of those matched, some are `swapped` or
            `strand_flipped`, and `ambiguous_flipped` are the A/T and C/G variants of a wholly flipped file.
    """

    index: Indices
    swapped: Flags
    counts: dict[str, int]


def match_variants(wanted: pd.DataFrame, found: pd.DataFrame, *, by: str = "position", source: str) -> Match:
    """Match two tables like `Genotypes.variants` by position or by ID, and by alleles.

    Variants without a position are matched by ID. More than `MAX_UNMATCHED` left over is refused, with
    `source` as the name of `found`.
    """
    require_choice("--match", by, _OTHER_KEY)
    match = _match(wanted, found, by)
    if _too_few(match):
        raise DistgenError(_refusal(match, wanted, found, by, source))
    return match


def _match(wanted: pd.DataFrame, found: pd.DataFrame, by: str) -> Match:
    if len(wanted) == len(found) and all(
        wanted[name].array.equals(found[name].array) for name in VARIANT_COLUMNS
    ):
        return Match(np.arange(len(wanted)), np.zeros(len(wanted), bool), _counts(matched=len(wanted)))
    left, right = _pairs_at_one_site(_sites(wanted, found, by), len(wanted))
    fit = _compare_alleles(wanted, found, left, right)

    usable = np.flatnonzero(fit.fits)
    # Among several rows at one site, the other key decides, and then the closest alleles.
    contested = _repeated(left[usable]) | _repeated(right[usable])
    rivals = usable[contested]
    key = _OTHER_KEY[by]
    differs = wanted[key].take(left[rivals]).to_numpy() != found[key].take(right[rivals]).to_numpy()
    rivals = rivals[np.lexsort((fit.swapped[rivals], fit.flipped[rivals], differs, fit.partial[rivals]))]
    chosen = np.append(usable[~contested], _one_to_one(rivals, left, right))
    used = chosen[~fit.ambiguous[chosen]]

    index, swapped = np.full(len(wanted), -1), np.zeros(len(wanted), bool)
    index[left[used]], swapped[left[used]] = right[used], fit.swapped[used]
    other_alleles = np.count_nonzero(np.bincount(left)) - np.count_nonzero(np.bincount(left[usable]))
    counts = _counts(
        matched=len(used),
        swapped=swapped.sum(),
        strand_flipped=fit.flipped[used].sum(),
        ambiguous_flipped=(fit.flipped & fit.palindromic)[used].sum(),
        ambiguous=len(chosen) - len(used),
        other_alleles=other_alleles,
        absent=len(wanted) - len(chosen) - other_alleles,
    )
    return Match(index, swapped, counts)


def _counts(**counts: int | np.integer) -> dict[str, int]:
    names = (
        "matched",
        "swapped",
        "strand_flipped",
        "ambiguous_flipped",
        "ambiguous",
        "other_alleles",
        "absent",
    )
    return {name: int(counts.get(name, 0)) for name in names}


def _sites(wanted: pd.DataFrame, found: pd.DataFrame, by: str) -> Indices:
    """A number for each variant of both tables, equal where the site is. It is -1 where that is unknown."""
    both = pd.concat(
        [table[["chromosome", "position", "id"]] for table in (wanted, found)], ignore_index=True
    )
    sites = np.full(len(both), -1)
    if by == "position":
        codes, names = pd.factorize(both["chromosome"])
        spelled = np.array([spell(str(name)) for name in names], object)
        positions = both["position"].to_numpy()
        placed = (spelled != "0")[codes] & (positions > 0)
        sites[placed] = pd.factorize((positions * len(names) + pd.factorize(spelled)[0][codes])[placed])[0]
        sites[_crowded(sites, len(wanted))] = -1
    ids = both["id"][sites < 0]
    ids = ids[ids != "."]
    sites[ids.index] = sites.max(initial=-1) + 1 + pd.factorize(ids)[0]
    sites[_crowded(sites, len(wanted))] = -1
    return sites


def _crowded(sites: Indices, n_wanted: int) -> Flags:
    size = sites.max(initial=-1) + 2
    sizes = [np.bincount(table + 1, minlength=size) for table in np.split(sites, [n_wanted])]
    return (np.maximum(*sizes) > _MAX_PER_SITE)[sites + 1]


def _pairs_at_one_site(sites: Indices, n_wanted: int) -> tuple[Indices, Indices]:
    """The rows of every wanted and found variant that share a site, in the order of both."""
    wanted, found = np.split(sites + 1, [n_wanted])
    sizes = np.bincount(found, minlength=sites.max(initial=-1) + 2)
    partners = np.where(wanted > 0, sizes[wanted], 0)
    left = np.repeat(np.arange(n_wanted), partners)
    turn = np.arange(len(left)) - (np.cumsum(partners) - partners)[left]
    return left, np.argsort(found, kind="stable")[(np.cumsum(sizes) - sizes)[wanted[left]] + turn]


@dataclass
class _Fit:
    """How the alleles of each pair of variants agree."""

    fits: Flags
    swapped: Flags
    flipped: Flags
    #: One side has seen only one allele.
    partial: Flags
    #: A/T or C/G, where a swap and a flip look alike.
    palindromic: Flags
    ambiguous: Flags


def _compare_alleles(wanted: pd.DataFrame, found: pd.DataFrame, left: Indices, right: Indices) -> _Fit:
    alleles = wanted[["ref", "alt"]].take(left), found[["ref", "alt"]].take(right)
    (ref, alt, their_ref, their_alt), complement = _code_alleles(*alleles)

    def agree(one: Indices, other: Indices) -> Flags:
        unseen_ref = (one == _UNSEEN) | (their_ref == _UNSEEN)
        unseen_alt = (other == _UNSEEN) | (their_alt == _UNSEEN)
        return (
            ((one == their_ref) | unseen_ref)
            & ((other == their_alt) | unseen_alt)
            & ~(unseen_ref & unseen_alt)
        )

    same, swap = agree(ref, alt), agree(alt, ref)
    flip, flip_swap = agree(complement[ref], complement[alt]), agree(complement[alt], complement[ref])
    on_this_strand, on_other_strand = same | swap, flip | flip_swap
    partial = np.minimum.reduce([ref, alt, their_ref, their_alt]) == _UNSEEN
    palindromic = (same & flip_swap & ~flip) | (swap & flip & ~flip_swap)

    # Only a variant that fits one row, on one strand, can tell which strand the file is on.
    telling = np.flatnonzero((on_this_strand != on_other_strand) & ~partial)
    telling = telling[~_repeated(left[telling]) & ~_repeated(right[telling])]
    n_flipped = np.count_nonzero(on_other_strand[telling])
    n_unflipped = len(telling) - n_flipped
    none_flipped = n_flipped == 0 and (n_unflipped > 0 or not np.any(palindromic & swap))
    all_flipped = n_unflipped == 0 and n_flipped >= _MIN_FLIPPED

    flipped = (on_other_strand & ~on_this_strand & (n_flipped > 0)) | (palindromic & all_flipped)
    return _Fit(
        fits=np.where(all_flipped, on_other_strand, on_this_strand) | flipped,
        swapped=np.where(flipped, ~flip, ~same),
        flipped=flipped,
        partial=partial,
        palindromic=palindromic,
        ambiguous=palindromic & (not (none_flipped or all_flipped)),
    )


def _code_alleles(wanted: pd.DataFrame, found: pd.DataFrame) -> tuple[list[Indices], Indices]:
    """REF and ALT of both tables as numbers, and the number of each allele on the other strand."""
    codes, written = pd.factorize(pd.concat([wanted["ref"], wanted["alt"], found["ref"], found["alt"]]))
    alleles = [str(allele).upper() for allele in written]
    opposite = [allele if allele.strip("ACGT") else allele.translate(_COMPLEMENT)[::-1] for allele in alleles]
    spelled = pd.Series(alleles + opposite, dtype=object)
    numbers, opposite_numbers = np.split(pd.factorize(spelled.mask(spelled.isin(_UNSEEN_ALLELES)))[0], 2)
    complement = np.full(len(spelled) + 1, _UNSEEN)
    complement[numbers] = opposite_numbers
    return np.split(numbers[codes], 4), complement


def _repeated(rows: Indices) -> Flags:
    return np.bincount(rows)[rows] > 1


def _one_to_one(pairs: Indices, left: Indices, right: Indices) -> Indices:
    """Going from the first of `pairs` to the last, those whose two variants are both still free."""
    chosen = [pairs[:0]]
    while len(pairs):
        best = pairs[~pd.Index(left[pairs]).duplicated() & ~pd.Index(right[pairs]).duplicated()]
        chosen.append(best)
        pairs = pairs[~np.isin(left[pairs], left[best]) & ~np.isin(right[pairs], right[best])]
    return np.concatenate(chosen)


def _too_few(match: Match) -> bool:
    return len(match.index) - match.counts["matched"] > MAX_UNMATCHED * len(match.index)


def _refusal(match: Match, wanted: pd.DataFrame, found: pd.DataFrame, by: str, source: str) -> str:
    counts = match.counts
    summary = (
        f"{source} matches {counts['matched']:,} of the model's {len(wanted):,} variants by {by} and "
        f"alleles, and at most {MAX_UNMATCHED:.0%} may be lacking."
    )
    other_key = _OTHER_KEY[by]
    other = _match(wanted, found, other_key)
    if not _too_few(other):
        cause = "It seems to be on another genome build" if by == "position" else "It names them differently"
        return (
            f"{summary} {cause}: {other.counts['matched']:,} match by {other_key}. Pass --match {other_key}."
        )
    if counts["ambiguous"] > counts["absent"] + counts["other_alleles"]:
        return (
            f"{summary} Its strands differ from the model's, or cannot be told, so {counts['ambiguous']:,} "
            "A/T and C/G variants cannot be trusted. Put it on the model's strand with PLINK's --flip, or "
            "fit the model without those variants (--exclude)."
        )
    lacking = wanted.iloc[int(match.index.argmin())]
    return (
        f"{summary} {counts['absent']:,} are absent, {counts['other_alleles']:,} have other alleles, and "
        f"{counts['ambiguous']:,} are A/T or C/G on an unknown strand. The first is {lacking['id']} at "
        f"{lacking['chromosome']}:{lacking['position']} ({lacking['ref']}/{lacking['alt']}). Impute the "
        "cohort, or fit the model on the variants that both have (--extract). On another genome build, "
        "give both the same rsIDs and pass --match id."
    )
