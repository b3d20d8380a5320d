import numpy as np
import pandas as pd
import pytest

from distgen.data.matching import match_variants
from distgen.errors import DistgenError

OTHER_STRAND = str.maketrans("ACGT", "TGCA")
UNAMBIGUOUS = ["AC", "AG", "CA", "CT", "GA", "GT", "TC", "TG"]
AMBIGUOUS = ["AT", "TA", "CG", "GC"]


def table(*rows):
    """Variants from "chromosome position id ref alt"."""
    columns = ["chromosome", "position", "id", "ref", "alt"]
    return pd.DataFrame([row.split() for row in rows], columns=columns).astype({"position": np.int64})


def cohort(size=200, ambiguous=20, seed=0):
    """The first `ambiguous` variants are A/T or C/G."""
    rng = np.random.default_rng(seed)
    alleles = [*rng.choice(AMBIGUOUS, ambiguous), *rng.choice(UNAMBIGUOUS, size - ambiguous)]
    positions = rng.choice(10**7, size, replace=False) + 1
    return table(*(f"{1 + i % 3} {positions[i]} rs{i} {ref} {alt}" for i, (ref, alt) in enumerate(alleles)))


def altered(variants, swap=False, flip=False):
    ref, alt = (
        variants[name].mask(flip | np.zeros(len(variants), bool), variants[name].str.translate(OTHER_STRAND))
        for name in ("ref", "alt")
    )
    return variants.assign(ref=np.where(swap, alt, ref), alt=np.where(swap, ref, alt))


def match(wanted, found, **options):
    return match_variants(wanted, found, source="new.bim", **options)


def match_among_others(wanted, found, **options):
    """Match a few variants at the head of a cohort that otherwise agrees."""
    rest = cohort(ambiguous=0)
    result = match(pd.concat([wanted, rest]), pd.concat([found, rest]), **options)
    return result.index[: len(wanted)].tolist(), result.swapped[: len(wanted)].tolist(), result.counts


@pytest.mark.parametrize("by", ["position", "id"])
@pytest.mark.parametrize("flipped_share", [0, 0.3, 1])
@pytest.mark.parametrize("seed", range(3))
def test_recovers_order_swaps_and_strand(seed, flipped_share, by):
    rng = np.random.default_rng(seed)
    wanted = cohort(seed=seed)
    swap, flip = rng.random(200) < 0.5, rng.random(200) < flipped_share
    kept = rng.permutation(200)[:190]
    extra = table("9 5 extra1 A G", "9 6 extra2 C T")
    result = match(wanted, pd.concat([altered(wanted, swap, flip).take(kept), extra]), by=by)

    expected = np.full(200, -1)
    expected[kept] = np.arange(190)
    n_ambiguous = np.count_nonzero(expected[:20] >= 0)
    if flipped_share == 0.3:
        expected[:20] = -1
    used = expected >= 0
    assert result.index.tolist() == expected.tolist()
    assert result.swapped.tolist() == (swap & used).tolist()
    assert result.counts == {
        "matched": used.sum(),
        "swapped": (swap & used).sum(),
        "strand_flipped": (flip & used).sum(),
        "ambiguous_flipped": n_ambiguous if flipped_share == 1 else 0,
        "ambiguous": n_ambiguous if flipped_share == 0.3 else 0,
        "other_alleles": 0,
        "absent": 10,
    }


def test_one_flipped_variant_puts_every_ambiguous_one_in_doubt():
    wanted = cohort()
    assert match(wanted, altered(wanted, flip=np.arange(200) == 199)).counts["ambiguous"] == 20


@pytest.mark.parametrize("flip", [False, True])
def test_complementary_variants_at_one_position_say_nothing_of_the_strand(flip):
    wanted = pd.concat([table("7 1 . A C", "7 1 . T G"), cohort()], ignore_index=True)
    result = match(wanted, altered(wanted, flip=flip)[::-1])
    assert result.index.tolist() == list(range(201, -1, -1))
    assert not result.swapped.any()


def test_a_few_flipped_variants_do_not_prove_a_flipped_file():
    wanted = cohort(size=6, ambiguous=1)
    assert match(wanted, altered(wanted, flip=True)).index.tolist() == [-1, 1, 2, 3, 4, 5]


def test_ambiguous_variants_alone_cannot_show_a_swap():
    wanted = cohort(size=20)
    assert match(wanted, wanted[::-1]).index.tolist() == list(range(19, -1, -1))
    with pytest.raises(DistgenError, match=r"20 A/T and C/G variants cannot be trusted.*--flip"):
        match(wanted, altered(wanted, swap=True))


def test_letter_case_and_chromosome_spelling_do_not_matter():
    wanted = cohort()
    found = wanted.assign(
        ref=wanted.ref.str.lower(), alt=wanted.alt.str.lower(), chromosome="chr0" + wanted.chromosome
    )
    result = match(wanted, found)
    assert result.index.tolist() == list(range(200))
    assert not result.swapped.any()


@pytest.mark.parametrize(
    ("ours", "theirs", "index", "swapped"),
    [
        ("A G", "A 0", 0, False),
        ("A G", "G 0", 0, True),
        ("A G", "G .", 0, True),
        ("A G", "0 G", 0, False),
        ("A T", "T 0", 0, True),
        ("A 0", "G A", 0, True),
        ("A 0", "A 0", 0, False),
        ("A G", "T 0", -1, False),
        ("A G", "0 0", -1, False),
        ("A G", "A C", -1, False),
        ("A AT", "AT A", 0, True),
        ("I D", "D I", 0, True),
        ("1 2", "2 1", 0, True),
    ],
)
def test_alleles_on_one_strand(ours, theirs, index, swapped):
    found, swaps, counts = match_among_others(table(f"7 1 x {ours}"), table(f"7 1 y {theirs}"))
    assert (found, swaps, counts["other_alleles"]) == ([index], [swapped], index < 0)


@pytest.mark.parametrize(
    ("ours", "theirs", "swapped"),
    [
        ("A G", "T 0", False),
        ("A G", "C 0", True),
        ("A T", "T 0", False),
        ("A T", "A 0", True),
        ("I D", "D I", True),
    ],
)
def test_monomorphic_variants_of_a_flipped_file(ours, theirs, swapped):
    rest = cohort()
    result = match(
        pd.concat([table(f"7 1 x {ours}"), rest]),
        pd.concat([table(f"7 1 x {theirs}"), altered(rest, flip=True)]),
    )
    assert (result.index[0], result.swapped[0]) == (0, swapped)


@pytest.mark.parametrize("by", ["position", "id"])
def test_split_multiallelic_rows_find_their_own_alleles(by):
    wanted = table("7 1 m A C", "7 1 m A G", "7 1 m A AT", "7 1 m AT A", "7 1 m A T")
    found = table("7 1 m A 0", "7 1 m AT A", "7 1 m G A", "7 1 m A AT", "7 1 m A C")
    index, swapped, _ = match_among_others(wanted, found, by=by)
    assert (index, swapped) == ([4, 2, 3, 1, 0], [False, True, False, False, False])


def test_repeated_probes_match_one_to_one_by_id_and_then_in_order():
    wanted = table("7 1 a A G", "7 1 b A G", "7 2 . A G", "7 2 . A G", "7 2 . A G")
    found = table("7 2 . A G", "7 1 b A G", "7 1 a G A", "7 2 . A G")
    index, swapped, counts = match_among_others(wanted, found)
    assert (index, swapped, counts["absent"]) == ([2, 1, 0, 3, -1], [True, False, False, False, False], 1)


def test_ids_that_are_all_dots_match_by_position():
    wanted = cohort().assign(id=".")
    assert match(wanted, wanted[::-1]).index.tolist() == list(range(199, -1, -1))
    with pytest.raises(DistgenError, match="--match position"):
        match(wanted, wanted[::-1], by="id")


@pytest.mark.parametrize("place", [{"position": 0}, {"position": -9}, {"chromosome": "0"}, {"position": 1}])
def test_variants_without_a_position_match_by_id(place):
    wanted = cohort().assign(**place)
    assert match(wanted, wanted[::-1]).index.tolist() == list(range(199, -1, -1))


def test_identical_tables_match_though_nothing_tells_their_rows_apart():
    wanted = table(*["0 0 . A T"] * 1000)
    assert match(wanted, wanted.copy()).index.tolist() == list(range(1000))
    with pytest.raises(DistgenError, match="matches 0 of the model's 999"):
        match(wanted[1:], wanted)


def test_another_build_is_refused_and_matches_by_id():
    wanted = cohort()
    found = wanted.assign(position=wanted.position + 1234)[::-1]
    with pytest.raises(DistgenError, match=r"new\.bim matches 0 of .* another genome build.*--match id"):
        match(wanted, found)
    assert match(wanted, found, by="id").index.tolist() == list(range(199, -1, -1))


def test_a_fifth_may_be_absent_and_no_more():
    wanted = cohort()
    assert match(wanted, wanted[:160]).counts["absent"] == 40
    with pytest.raises(
        DistgenError, match=r"159 of the model's 200 .* 20% .* 41 are absent.* rs159 .*--extract"
    ):
        match(wanted, wanted[:159])
    with pytest.raises(DistgenError, match="200 are absent"):
        match(wanted, wanted[:0])


def test_an_unknown_key_is_refused():
    with pytest.raises(DistgenError, match="position, id"):
        match(cohort(), cohort(), by="name")
