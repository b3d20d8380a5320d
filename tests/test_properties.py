"""Random shapes, chunks, tiles, subsets, tables and cohorts, each against a plain answer. A seed decides a case."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distgen import Cohort, Runtime
from distgen.data import delimited
from distgen.data.genotypes import genotypes_from_array, open_genotypes
from distgen.data.genotypes.store_writer import write_store
from distgen.kernels.product import ProductKernel
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import hold_kernel
from distgen.model.inputs import Inputs
from distgen.ops.packed import pack, unpack
from tests import reference
from tests.data.filesets import dosages_of, plain_pack, plain_unpack, random_dosages, write_fileset
from tests.data.small_cohorts import iids, people, write


def near_an_edge(random, step, most=4):
    """A multiple of `step`, or one more or one fewer."""
    return max(1, int(step * random.integers(1, most + 1) + random.integers(-1, 2)))


def some_of(random, size):
    """Rising, a run, shuffled, or with repeats."""
    rows = random.permutation(size)[: random.integers(1, size + 1)]
    kinds = np.sort(rows), np.arange(rows.min(), rows.max() + 1), rows, random.choice(rows, size)
    return kinds[random.integers(4)]


@pytest.mark.parametrize("seed", range(30))
def test_packing_agrees_with_the_bits_of_a_bed(seed):
    random = np.random.default_rng(seed)
    dosages = random_dosages(random.integers(1, 9), near_an_edge(random, random.choice([4, 32, 256])), seed)
    assert_array_equal(pack(dosages), plain_pack(dosages))
    assert_array_equal(pack(np.asfortranarray(dosages)), plain_pack(dosages))
    assert_array_equal(unpack(plain_pack(dosages, padding=seed % 2), dosages.shape[1]), dosages)


@pytest.mark.parametrize("seed", range(12))
def test_subsets_of_subsets_across_any_filesets_and_chunks(tmp_path, seed):
    random = np.random.default_rng(seed)
    chunks = int(random.integers(1, 12)), 4 * int(random.integers(1, 10))
    dosages = random_dosages(*(near_an_edge(random, step) for step in chunks), seed)
    parts = np.split(dosages, np.unique(random.integers(0, len(dosages), 3)))
    for chromosome, part in enumerate(filter(len, parts), 1):
        write_fileset(tmp_path / f"chr{chromosome}", part, chromosome=chromosome, padding=seed % 2)
    filesets = open_genotypes(tmp_path / "chr*")
    write_store(filesets, tmp_path / "store", chunks=chunks)
    if seed % 3 == 0:
        (tmp_path / "store/distgen_cache").rename(tmp_path / "away")
    for view in (filesets, open_genotypes(tmp_path / "store")):
        expected, names = dosages, np.array([f"p{i}" for i in range(dosages.shape[1])])
        for _ in range(3):
            ranges = view.blocks(max_bytes=int(random.integers(1, 200)))
            block = np.concatenate([view.read(*span) for span in ranges])
            assert_array_equal(plain_unpack(block, view.n_samples), expected)
            assert_array_equal(view.counts.T, [(expected == value).sum(axis=1) for value in (2, -1, 1, 0)])
            assert iids(view) == names.tolist()
            variants, samples = (some_of(random, size) for size in expected.shape)
            view = view.select(samples=samples, variants=variants)
            expected, names = expected[variants][:, samples], names[samples]


@pytest.mark.parametrize("seed", range(16))
def test_any_tiles_give_the_kernel(seed):
    random = np.random.default_rng(seed)
    tile_size, pairwise = 4 * int(random.integers(2, 17)), seed % 4 == 0
    shape = near_an_edge(random, 64), near_an_edge(random, tile_size)
    genotypes = genotypes_from_array(random_dosages(*shape, seed))
    exact = reference.kernel(reference.dosages_of(genotypes), pairwise=pairwise)[0]
    recipe = ProductKernel(
        Standardized.of(Cohort(genotypes)),
        missing="pairwise" if pairwise else "mean",
        precision=("fast", "full")[seed // 4 % 2],
        tile_size=tile_size,
    )
    with Runtime(threads=1 + seed % 3), hold_kernel(recipe) as kernel:
        largest, rms = reference.relative_errors(kernel.to_dense(), exact)
    assert largest <= 5e-4
    assert rms <= 2e-5


@pytest.mark.parametrize("seed", range(30))
def test_tables_and_lists_join_as_dictionaries_do(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", int(random.integers(60, 400)))
    members = ["3", "007", "1e3", "NA", "Zoë", "x.y"]
    # Every other seed has IIDs that recur in other families.
    everyone = [(f"F{i}", member + f"{chr(97 + i)}" * (seed % 2)) for i in range(8) for member in members]

    def draw(count):
        return [everyone[place] for place in random.permutation(len(everyone))[:count]]

    def saved(name, header, rows):
        delimiter, end = random.choice(["\t", ",", ";", " ", "   "]), random.choice(["\n", "\r\n", "\n\n"])
        rows = [["FID", "IID", *header]] * int(random.integers(2)) + rows
        return write(tmp_path, "".join(delimiter.join(map(str, row)) + end for row in rows), name)

    genotyped, keep, remove = draw(36), draw(40), draw(6)
    trait, age = ({ids: random.uniform(3, 9) for ids in draw(38)} for _ in range(2))
    cohort = Cohort(
        people([" ".join(ids) for ids in genotyped], 40),
        pheno=saved("trait", ["y"], [[*ids, value] for ids, value in trait.items()]),
        covar=saved("age", ["age"], [[*ids, value] for ids, value in age.items()]),
        keep=saved("keep", [], keep),
        remove=saved("remove", [], remove),
    )
    kept = [ids for ids in genotyped if ids in keep and ids not in remove]
    rows = some_of(random, len(kept))
    subset, kept = cohort[rows], [kept[row] for row in rows]
    assert subset.samples.tolist() == kept
    assert_array_equal(subset.trait.values, [trait.get(ids, np.nan) for ids in kept])
    assert_array_equal(subset.covariates.iloc[:, 0], [age.get(ids, np.nan) for ids in kept])
    matched = [record["matched"] for record in cohort.provenance()["inputs"]]
    assert matched == [len(set(given) & set(genotyped)) for given in (trait, age, remove, keep)]


def other_strand(allele):
    return allele[::-1].translate(str.maketrans("ACGT", "TGCA"))


@pytest.mark.parametrize("seed", range(20))
def test_matching_recovers_each_persons_alleles(seed):
    random = np.random.default_rng(seed)
    sites = [
        ["AC"],
        ["GA"],
        ["TC"],
        ["AT"],
        ["CG"],
        [("A", "ACC")],
        [("GTT", "G")],
        ["AC", "AG"],
        ["CT", "CA"],
    ]
    rows = [
        (str(1 + site % 3), 100 + site // 3, f"rs{site}_{alt}", ref, alt)
        for site in range(90)
        for ref, alt in sites[random.integers(len(sites))]
    ]
    variants = pd.DataFrame(rows, columns=["chromosome", "position", "id", "ref", "alt"])
    dosages = random_dosages(len(rows), 40, seed)
    trait = pd.DataFrame({"IID": [f"p{i}" for i in range(40)], "y": random.normal(size=40)})
    inputs = Inputs.fit(
        Cohort(genotypes_from_array(dosages, samples=trait["IID"], variants=variants), pheno=trait)
    )

    swap, by = random.random(len(rows)) < random.random(), ("position", "id")[seed // 2 % 2]
    new = variants.assign(
        ref=variants["ref"].mask(swap, variants["alt"]), alt=variants["alt"].mask(swap, variants["ref"])
    )
    if seed % 2:
        new[["ref", "alt"]] = new[["ref", "alt"]].map(other_strand)
    new = new.assign(id=".") if by == "position" else new.assign(position=new["position"] + 5000)
    new["chromosome"] = random.choice(["", "chr", "0"]) + new["chromosome"]
    order = random.permutation(len(rows))[8:]
    calls = np.where(swap[:, None] & (dosages >= 0), 2 - dosages, dosages)[order]

    aligned = inputs.align(Cohort(genotypes_from_array(calls, variants=new.take(order))), by)
    assert aligned.present.tolist() == sorted(order)
    found = dosages_of(aligned.genotypes.genotypes)
    found = np.where(aligned.genotypes.swapped[:, None] & (found >= 0), 2 - found, found)
    assert_array_equal(found, dosages[aligned.present])
    assert_allclose(aligned.genotypes.frequencies, np.ma.masked_less(found, 0).mean(axis=1) / 2)
