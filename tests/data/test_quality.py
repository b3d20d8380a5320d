"""`distgen qc`, against plain definitions."""

import json
from fractions import Fraction
from math import factorial

import numpy as np
import pandas as pd
import pytest

import distgen as dg
from distgen.data.genotypes import genotypes_from_array
from distgen.data.ids import People
from distgen.data.relatives import read_pairs, unrelated
from distgen.ops.equilibrium import hardy_weinberg
from tests.data.filesets import write_fileset
from tests.studies import refused, run, study


def exact_hwe(hom, het, other):
    n, a = hom + het + other, 2 * hom + het

    def ways(h):
        return Fraction(2**h, factorial(h) * factorial((a - h) // 2) * factorial(n - h - (a - h) // 2))

    chances = [ways(h) for h in range(a % 2, min(a, 2 * n - a) + 1, 2)]
    return float(sum(chance for chance in chances if chance <= ways(het)) / sum(chances))


def draw(n_variants, n_samples, seed=0):
    random = np.random.default_rng(seed)
    return random.binomial(2, random.uniform(0.2, 0.8, (n_variants, 1)), (n_variants, n_samples))


def test_hardy_weinberg_is_the_exact_test():
    tables = [(a, b, c) for a in range(9) for b in range(9) for c in range(9) if a + b + c]
    tables += [(300, 100, 310), (0, 500, 0), (1, 0, 900), (250, 500, 250), (20, 330, 900), (0, 1, 2000)]
    found = hardy_weinberg(np.array([[a, 3, b, c] for a, b, c in tables]))
    np.testing.assert_allclose(found, [exact_hwe(*table) for table in tables], rtol=1e-9)
    extremes = hardy_weinberg(np.array([[0, 5, 0, 0], [200_000, 0, 0, 200_000]]))
    np.testing.assert_array_equal(extremes, [np.nan, 0])


@pytest.mark.parametrize("n_bad", [0, 2, 120])
def test_people_are_judged_first_and_variants_among_the_rest(n_bad):
    calls, random = draw(300, 203), np.random.default_rng(1)
    calls[1] = np.arange(203) % 2 * 2
    calls[2] = np.arange(203) == 200
    calls[random.random(calls.shape) < np.where(np.arange(203) < n_bad, 0.3, 0.003)] = -1
    calls[0, -30:] = -1
    found = dg.qc(dg.Cohort(genotypes_from_array(calls)))

    np.testing.assert_allclose(found.samples["missing_rate"], (calls < 0).mean(axis=0))
    np.testing.assert_allclose(found.samples["heterozygosity"], (calls == 1).sum(0) / (calls >= 0).sum(0))
    assert list(found.keep) == list(found.samples.index[n_bad:])
    rest = np.ma.masked_less(calls[:, n_bad:], 0)
    np.testing.assert_allclose(found.variants["alt_frequency"], rest.mean(axis=1) / 2)
    np.testing.assert_allclose(found.variants["missing_rate"], rest.mask.mean(axis=1))
    expected = [exact_hwe(*map(int, np.bincount(row.compressed(), minlength=3))) for row in rest[:20]]
    np.testing.assert_allclose(found.variants["hwe_p"][:20], expected, rtol=1e-9)
    assert found.variants["failed"].dropna().to_dict() == {
        0: "too many missing calls (--geno)",
        1: "out of equilibrium (--hwe)",
        2: "too rare (--maf)",
    }


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("x, y, single", [("X", "Y", "male"), ("23", "24", "male"), ("Z", "W", "female")])
def test_sex_chromosomes_count_by_the_copies_that_people_have(tmp_path, recorded, x, y, single):
    chromosomes = np.repeat(["1", x, y, "MT"], [100, 150, 40, 5])
    calls, one = draw(len(chromosomes), 400), np.arange(400) % 5 < 3
    haploid = 2 * (draw(len(chromosomes), 400) == 2)
    calls[100:, one], calls[250:290, ~one], calls[290:] = haploid[100:, one], -1, haploid[290:]
    codes = np.where(one == (single == "male"), 1, 2) * recorded
    fam = [f"f p{i} 0 0 {code} -9" for i, code in enumerate(codes)]
    bim = [f"{name} v{i} 0 {i + 1} A G" for i, name in enumerate(chromosomes)]
    found = dg.qc(dg.Cohort(write_fileset(tmp_path / "g", calls, fam=fam, bim=bim)))

    assert found.samples["failed"].isna().all() and found.variants["failed"].isna().all()
    assert not found.samples["missing"].any() and not found.variants["missing"].any()
    np.testing.assert_array_equal(found.samples["inferred_sex"] == single, one)
    copies = np.where(one, 1, 2)
    np.testing.assert_allclose(
        found.variants["alt_frequency"][100:250], calls[100:250] @ copies / 2 / copies.sum()
    )
    np.testing.assert_allclose(found.variants["alt_frequency"][250:290], calls[250:290, one].mean(axis=1) / 2)
    assert found.variants["hwe_p"][100] == pytest.approx(exact_hwe(*map(int, np.bincount(calls[100, ~one]))))
    assert found.variants["hwe_p"][250:].isna().all()


def test_a_sex_that_the_calls_contradict_is_reported_and_inbreeding_is_not_taken_for_one(tmp_path):
    calls = draw(300, 60)
    calls[100:, 0], calls[:, 1] = 2 * (calls[100:, 0] > 0), 2 * (calls[:, 1] > 0)
    bim = [f"{1 if i < 100 else 'X'} v{i} 0 {i + 1} A G" for i in range(300)]
    prefix = write_fileset(tmp_path / "g", calls, fam=[f"f p{i} 0 0 2 -9" for i in range(60)], bim=bim)
    found = dg.qc(dg.Cohort(prefix, remove=pd.DataFrame({"IID": ["p5"]})))
    assert found.samples["inferred_sex"].fillna("").tolist() == ["male", ""] + ["female"] * 57
    assert any("calls of 1 people contradict" in note for note in found.summary["notes"])


@pytest.mark.parametrize("window", [12, "400kb"])
def test_pruning_leaves_no_linked_pair_and_drops_none_without_a_partner(window, monkeypatch):
    data = study(203, 900, ld_kb=5000.0, missing=0.03)
    variants = data.genotypes.variants.assign(chromosome=np.repeat(["1", "2"], 450))
    variants["position"] = np.random.default_rng(0).integers(1, 20_000_000, (2, 450)).ravel()
    variants["position"] = variants.groupby("chromosome")["position"].transform(np.sort)
    calls = np.nan_to_num(data.dosages.T, nan=-1).astype(int)

    def pruned(order):
        genotypes = genotypes_from_array(calls[order], variants=variants.iloc[order])
        found = dg.qc(dg.Cohort(genotypes), mind=1, geno=1, hwe=0, maf=0, prune=True, window=window, r2=0.1)
        return found.variants["in_pruned"].to_numpy()[np.argsort(order)]

    varies = np.nanstd(data.dosages, axis=0) > 0
    kept, places = pruned(np.arange(900)), variants["position"].to_numpy()
    if window == 12:
        near = np.abs(varies.cumsum() - varies.cumsum()[:, None]) < 12
    else:
        near = np.abs(places - places[:, None]) <= 400_000
    near &= (np.arange(900) // 450 == np.arange(900)[:, None] // 450) & ~np.eye(900, dtype=bool)
    linked = near & (pd.DataFrame(data.dosages).corr().to_numpy() ** 2 > 0.1)
    assert 50 < kept.sum() < 800 and not linked[np.ix_(kept, kept)].any()
    minor = 1 - np.abs(np.nanmean(data.dosages, axis=0) - 1)
    assert (linked & (minor >= minor[:, None] - 1e-12)).any(axis=1)[varies & ~kept].all()
    # Neither the order of the file nor the size of a read matters.
    monkeypatch.setattr("distgen.data.quality.pruning.variants_per_block", lambda _: 1)
    np.testing.assert_array_equal(pruned(np.random.default_rng(1).permutation(900)), kept)


@pytest.mark.parametrize("seed", range(5))
def test_the_unrelated_set_has_no_pair_and_no_room(seed):
    random = np.random.default_rng(seed)
    edges = np.triu(random.random((60, 60)) < 0.02 * (seed + 1), 1)
    taken = unrelated(pd.DataFrame(np.argwhere(edges), columns=["first", "second"]), random.random(60))
    np.testing.assert_array_equal((edges | edges.T)[:, taken].any(axis=1), ~taken)


def test_two_parents_stay_rather_than_their_child_and_of_twins_the_better_called():
    pairs = pd.DataFrame([(0, 1), (0, 2), (3, 4)], columns=["first", "second"])
    assert unrelated(pairs, np.array([0, 0.1, 0.1, 0.2, 0.1])).tolist() == [False, True, True, False, True]


@pytest.mark.parametrize("ids", ["distinct", ".", "repeated", "rs1;rs2"])
def test_the_lists_select_what_passed_whatever_the_ids(tmp_path, ids):
    calls = draw(40, 100)
    calls[[3, 20]] = 0
    calls[10:, 7] = -1
    names = {"distinct": "v{}", ".": ".", "repeated": "v{}", "rs1;rs2": "rs{0};rs1{0}"}[ids]
    bim = [
        f"chr2 {names.format(i % 15 if ids == 'repeated' else i)} 0 {100 + i // 2} {'AC'[i % 2]} G"
        for i in range(40)
    ]
    prefix, out = write_fileset(tmp_path / "g", calls, bim=bim), tmp_path / "qc"
    printed = run("qc", prefix, "--prune", "--out", out)
    assert ("--set-all-var-ids" in printed) == (ids != "distinct")
    cohort = dg.Cohort(prefix, keep=out / "keep.txt", extract=out / "extract.txt")
    assert list(cohort.grm_rows) == [i for i in range(100) if i != 7]
    assert list(cohort.listed_genotypes.source_rows) == [i for i in range(40) if i not in (3, 20)]
    chosen = np.flatnonzero(pd.read_csv(out / "variants.tsv", sep="\t")["in_pruned"])
    np.testing.assert_array_equal(
        dg.Cohort(prefix, extract=out / "pruned.txt").listed_genotypes.source_rows, chosen
    )
    assert (out / "excluded.tsv").read_text().splitlines()[1:] == ["f7\tp7\ttoo many missing calls (--mind)"]


def test_a_variant_that_no_list_could_tell_from_a_failed_one_is_left_out(tmp_path):
    calls = draw(3, 100)
    calls[0] = 0
    prefix = write_fileset(tmp_path / "g", calls, bim=["1 . 0 5 A G", "1 . 0 5 A G", "1 . 0 6 A G"])
    found = dg.qc(dg.Cohort(prefix), tmp_path / "qc")
    assert (tmp_path / "qc/extract.txt").read_text() == "1:6:G:A\n"
    assert found.summary["variants_left_out"] == {"too rare (--maf)": 1, "no name of its own": 1}


def test_relatives_are_written_as_a_split_reads_them_and_the_report_names_nobody(tmp_path):
    data, out = study(120, 6000, family_size=3, ld_kb=0.0), tmp_path / "qc"
    run("qc", data.write(tmp_path / "g"), "--kinship", 0.1, "--out", out)
    pairs = pd.read_csv(out / "relatives.tsv", sep="\t")
    assert len(pairs) == 120 and (pairs["FID1"] == pairs["FID2"]).all()
    families = dg.Cohort(tmp_path / "g", keep=out / "unrelated.txt").samples.get_level_values("FID")
    assert len(families) == families.nunique() == 40
    assert read_pairs(out / "relatives.tsv", People(data.genotypes.samples), 0.1)[0].shape == (2, 120)
    public = (out / "summary.json").read_text() + (out / "report.html").read_text()
    assert not any(person in public for _, person in data.genotypes.samples)
    assert json.loads((out / "summary.json").read_text())["unrelated_samples"] == 40


@pytest.mark.parametrize(
    "options, message",
    [
        (["--geno", 5], "--geno must lie between 0 and 1"),
        (["--maf", "nan"], "--maf must lie"),
        (["--window", "50 5 0.2"], "--window cannot be"),
        (["--mind", 0], "Raise --mind"),
        (["--maf", 0.5, "--hwe", 1, "--geno", 0], "No variant"),
    ],
)
def test_refusals_write_nothing(tmp_path, options, message):
    assert message in refused("qc", study().write(tmp_path / "g"), *options, "--out", tmp_path / "qc")
    assert not (tmp_path / "qc").exists()
