"""One suite for every kind of source."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from distgen.data.genotypes import Genotypes, genotypes_from_array, open_genotypes
from distgen.data.genotypes.store_writer import write_store
from distgen.errors import DistgenError
from distgen.runtime import Runtime
from tests.data.filesets import dosages_of, plain_unpack, random_dosages, write_fileset

DOSAGES = random_dosages(150, 203)
DOSAGES[:, 7] = -1
DOSAGES[:-1, 9] = -1
DOSAGES[-1, 9] = 1


@pytest.fixture(scope="module", params=["memory", "fileset", "filesets", "store", "store without a copy"])
def genotypes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    if request.param == "memory":
        return genotypes_from_array(DOSAGES)
    if request.param == "filesets":
        for chromosome, (start, stop) in enumerate(pairwise([0, 1, 60, 150]), 1):
            write_fileset(folder / f"chr{chromosome}", DOSAGES[start:stop], chromosome=chromosome)
        return open_genotypes(folder / "chr*")
    fileset = open_genotypes(write_fileset(folder / "all", DOSAGES, padding=1))
    if request.param == "fileset":
        return fileset
    write_store(fileset, folder / "store", chunks=(40, 88))
    if request.param != "store":
        (folder / "store/distgen_cache").rename(folder / "away")
    return open_genotypes(folder / "store")


def choices(size, rng):
    scattered = [np.flatnonzero(rng.random(size) < share) for share in (0.05, 0.8)]
    return [None, *scattered, np.arange(10, 70), rng.permutation(size), rng.integers(size, size=50)]


def test_any_selection_reads_the_right_calls(genotypes):
    rng = np.random.default_rng(0)
    for samples in choices(203, rng):
        for variants in choices(150, rng):
            view = genotypes.select(samples=samples, variants=variants)
            expected = DOSAGES if variants is None else DOSAGES[variants]
            expected = expected if samples is None else expected[:, samples]
            assert (view.n_variants, view.n_samples) == expected.shape
            for start, stop in [(0, view.n_variants), sorted(rng.integers(view.n_variants, size=2)), (2, 2)]:
                block = view.read(start, stop)
                assert block.flags.c_contiguous and block.flags.writeable
                assert np.array_equal(plain_unpack(block, view.n_samples), expected[start:stop])


def test_variants_far_apart(tmp_path):
    dosages = random_dosages(100, 8001)
    variants = [0, 1, 3, 40, 42, 99]
    view = open_genotypes(write_fileset(tmp_path / "wide", dosages)).select(variants=variants)
    assert np.array_equal(dosages_of(view), dosages[variants])


def test_selections_compose_and_carry_their_tables(genotypes):
    view = genotypes.select(samples=[9, 4, 200], variants=[149, 0, 61]).select(
        samples=[2, 0], variants=[0, 2]
    )
    assert np.array_equal(dosages_of(view), DOSAGES[[149, 61]][:, [200, 9]])
    assert view.samples.tolist() == [genotypes.samples[200], genotypes.samples[9]]
    assert view.samples.names == ["FID", "IID"]
    assert view.variants["id"].to_dict() == {
        0: genotypes.variants["id"][149],
        1: genotypes.variants["id"][61],
    }
    assert list(view.variants) == ["chromosome", "position", "id", "ref", "alt"]
    assert view.source_traits().to_numpy().tolist() == ([["200.50"], ["9.50"]] if view.url else [[], []])


def test_changing_a_block_changes_nothing_else(genotypes):
    genotypes.read(0, 40)[:] = 0
    assert np.array_equal(dosages_of(genotypes), DOSAGES)


@pytest.mark.parametrize("max_bytes", [None, 1, 500, 3000])
def test_blocks_cover_the_view_within_their_size(genotypes, max_bytes):
    for variants in choices(150, np.random.default_rng(1)):
        view = genotypes.select(variants=variants)
        blocks = view.blocks(max_bytes=max_bytes)
        assert [row for block in blocks for row in range(*block)] == list(range(view.n_variants))
        assert all(0 < stop - start <= max(1, (max_bytes or 1e6) // 51) for start, stop in blocks)


def test_blocks_end_where_chunks_do(tmp_path):
    write_store(genotypes_from_array(DOSAGES), tmp_path, chunks=(40, 88))
    view = open_genotypes(tmp_path).select(variants=np.arange(5, 150))
    assert view.blocks(max_bytes=51 * 100) == [(0, 75), (75, 145)]


@pytest.fixture
def small_blocks(monkeypatch):
    blocks = Genotypes.blocks
    monkeypatch.setattr(Genotypes, "blocks", lambda view: blocks(view, 200))


@pytest.mark.parametrize("threads", [1, 3])
def test_counts(genotypes, threads, small_blocks):
    view, expected = genotypes.select(samples=np.arange(2, 150)), DOSAGES[:, 2:150]
    counts = np.stack([(expected == value).sum(axis=1) for value in (2, -1, 1, 0)], axis=1)
    with Runtime(threads=threads):
        assert np.flatnonzero(view.never_called_samples()).tolist() == [5]
        assert np.array_equal(view.counts, counts)
        assert np.array_equal(view.sample_call_counts, (expected >= 0).sum(axis=0))
        assert np.flatnonzero(view.never_called_samples()).tolist() == [5]
        assert np.array_equal(view.select(variants=[8, 3]).counts, counts[[8, 3]])
        assert view.select(samples=[0, 1]).counts.sum() == 300


def test_looking_for_uncalled_people_stops_early(tmp_path, small_blocks):
    genotypes = open_genotypes(write_fileset(tmp_path / "a", np.ones((100, 40), np.int8)))
    with (tmp_path / "a.bed").open("r+b") as bed:
        bed.truncate(3 + 200)
    assert not genotypes.never_called_samples().any()
    with pytest.raises(DistgenError, match=r"a\.bed is shorter"):
        genotypes.read(0, 100)


def test_empty_views(genotypes):
    nothing, nobody = genotypes.select(variants=[]), genotypes.select(samples=[])
    assert (nothing.blocks(), nothing.counts.shape, nothing.never_called_samples().all()) == (
        [],
        (0, 4),
        True,
    )
    assert (nobody.read(0, 3).shape, nobody.counts.sum()) == ((3, 0), 0)


def test_the_fingerprint_depends_on_the_calls_alone(genotypes, request):
    expected = genotypes_from_array(DOSAGES).fingerprint()
    subset = genotypes_from_array(DOSAGES[::2, 1:]).fingerprint()
    request.getfixturevalue("small_blocks")
    with Runtime(threads=3):
        assert genotypes.select().fingerprint() == expected
        assert genotypes.select(samples=range(1, 203), variants=range(0, 150, 2)).fingerprint() == subset


def test_the_fingerprint_sees_every_change():
    one_call = DOSAGES.copy()
    one_call[-1, -1] = one_call[-1, -1] == 0
    # A last sample with two ALT alleles throughout looks like padding.
    longer = np.pad(DOSAGES, ((0, 0), (0, 1)), constant_values=2)
    versions = [DOSAGES, one_call, longer, DOSAGES[::-1], DOSAGES[:, ::-1], DOSAGES[:-1]]
    assert len({genotypes_from_array(dosages).fingerprint() for dosages in versions}) == len(versions)


def test_a_view_travels_as_a_url_and_indices(genotypes):
    view = genotypes.select(samples=[5, 1, 30], variants=[3, 100])
    assert view.counts.sum() == 6
    pickled = pickle.dumps(view)
    copy = pickle.loads(pickled)
    assert np.array_equal(dosages_of(copy), DOSAGES[[3, 100]][:, [5, 1, 30]])
    assert copy.samples.equals(view.samples) and copy.variants.equals(view.variants)
    if view.url:
        assert len(pickled) < 1500
        assert np.array_equal(dosages_of(open_genotypes(view.url)), DOSAGES)


def test_an_array_takes_ids_and_some_columns():
    variants = pd.DataFrame({"chromosome": ["chr2", "23"], "alt": ["T", "C"]}, index=[7, 3])
    genotypes = genotypes_from_array([[0, 1], [2, -1]], samples=["007", "7"], variants=variants)
    assert genotypes.samples.tolist() == [("007", "007"), ("7", "7")]
    assert genotypes.variants.to_numpy().tolist() == [["2", 1, "v1", "G", "T"], ["X", 2, "v2", "G", "C"]]


@pytest.mark.parametrize(
    ("dosages", "options", "message"),
    [
        ([[0, 3]], {}, "from 0 to 3"),
        ([[0, -2]], {}, "from -2 to 0"),
        ([[0.5, 1]], {}, "float64"),
        ([0, 1], {}, "1-dimensional"),
        ([[0, 1]], {"samples": ["a"]}, "2 samples, and `samples` lists 1"),
        ([[0, 1]], {"samples": ["a", "a"]}, "appears twice"),
    ],
)
def test_a_bad_array_is_refused(dosages, options, message):
    with pytest.raises(DistgenError, match=message):
        genotypes_from_array(dosages, **options)
