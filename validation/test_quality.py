"""`qc` and `pca` beside PLINK 2, on real genotypes."""

import numpy as np
import pandas as pd
import pytest

import distgen as dg
from distgen.runtime.files import File
from tests.data.filesets import write_fileset
from tests.studies import run

LIMITS = "--mind", 0.05, "--geno", 0.05, "--hwe", 1e-6, "--maf", 0.01


@pytest.fixture(params=["mice", "eur_subset", "simulated"])
def fileset(request, tmp_path):
    """The simulated set has so many missing calls that people and variants fail."""
    if request.param != "simulated":
        return request.getfixturevalue(request.param)
    options = "--missing", 0.045, "--populations", 3, "--fst", 0.05, "--ld-kb", 2000
    run("simulate", "--samples", 1001, "--variants", 5000, *options, "--out", tmp_path / "g")
    return tmp_path / "g"


@pytest.fixture
def plink(peer, tmp_path):
    """Runs PLINK 2 on everybody, and gives a reader of its outputs by suffix."""

    def call(fileset, *options):
        peer("plink2", "--bfile", fileset, "--nonfounders", *options, "--out", tmp_path / "plink")
        return lambda suffix: read(tmp_path / f"plink.{suffix}")

    return call


def read(path):
    if path.suffix in (".snplist", ".in", ".eigenval"):
        return path.read_text().split()
    return pd.read_csv(path, sep="\t", dtype={"IID": str, "IID1": str, "IID2": str})


def test_the_statistics_and_the_lists_are_plinks(plink, fileset, tmp_path):
    found = dg.qc(dg.Cohort(fileset), tmp_path / "qc")
    np.testing.assert_array_equal(
        found.samples["missing"], plink(fileset, "--missing")("smiss")["MISSING_CT"]
    )
    theirs = plink(fileset, *LIMITS, "--freq", "--missing", "--hardy", "--write-snplist", "--write-samples")
    ours = found.variants[found.variants["position"] >= 0]
    np.testing.assert_array_equal(ours["missing"], theirs("vmiss")["MISSING_CT"])
    np.testing.assert_allclose(ours["alt_frequency"], theirs("afreq")["ALT_FREQS"], rtol=1e-5)
    tested = ours[ours["missing_rate"] <= 0.05]  # PLINK applies --geno before it tests
    np.testing.assert_allclose(tested["hwe_p"], theirs("hardy")["P"], rtol=1e-5, atol=1e-200)
    people, variants = theirs("id")["IID"].tolist(), theirs("snplist")
    assert found.keep.get_level_values("IID").tolist() == people
    assert ours["id"][ours["failed"].isna()].tolist() == variants
    print(
        f"\n{len(people)} of {len(found.samples)} people, and {len(variants)} of {len(ours)} variants, pass."
    )

    lists = "--keep", tmp_path / "qc/keep.txt", "--extract", tmp_path / "qc/extract.txt"
    again = plink(fileset, *lists, "--write-snplist", "--write-samples")
    assert (again("id")["IID"].tolist(), again("snplist")) == (people, variants)


@pytest.mark.parametrize("window", ["50", "500kb"])
def test_pruning_keeps_the_variants_that_plink_keeps(peer, plink, fileset, tmp_path, window):
    found = dg.qc(dg.Cohort(fileset), prune=True, window=window).variants
    # PLINK prunes among founders alone, of whom the mice have none, and takes variants in the order of the file.
    plink(fileset, *LIMITS, "--sort-vars", "--make-pgen", "psam-cols=fid,sex")
    peer("plink2", "--pfile", "plink", "--indep-pairwise", window, 1, 0.2, "--out", "ld", cwd=tmp_path)
    theirs = read(tmp_path / "ld.prune.in")
    print(f"\n{found['in_pruned'].sum()} variants stay, and {len(theirs)} with PLINK.")
    assert set(found["id"][found["in_pruned"]]) == set(theirs)


def test_relatives_are_those_of_plinks_king_table(plink, fileset):
    found = dg.qc(dg.Cohort(fileset), relatives=True, kinship=0.0884)
    theirs = plink(fileset, *LIMITS, "--make-king-table", "--king-table-filter", 0.0884)("kin0")
    ours = found.relatives.set_index(["IID2", "IID1"])["kinship"].sort_index()
    theirs = theirs.set_index(["IID1", "IID2"])["KINSHIP"].sort_index()
    assert list(ours.index) == list(theirs.index)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    n_unrelated = len(plink(fileset, *LIMITS, "--king-cutoff", 0.0884)("king.cutoff.in.id"))
    print(
        f"\n{len(ours)} pairs. {found.summary['unrelated_samples']} are unrelated, and {n_unrelated} with PLINK."
    )
    assert found.summary["unrelated_samples"] >= n_unrelated


def test_the_components_are_plinks_exact_ones(plink, fileset):
    ours = dg.PCA(10).fit(dg.Cohort(fileset))
    theirs = plink(fileset, "--maf", 0.01, "--pca", 10, "meanimpute")
    errors = np.abs(ours.eigenvalues_["eigenvalue"] / np.array(theirs("eigenval"), float) - 1)
    vectors = theirs("eigenvec").filter(like="PC").to_numpy()
    cosines = np.abs((ours.scores_.to_numpy() * vectors).sum(axis=0)) / np.linalg.norm(vectors, axis=0)
    cosines /= np.sqrt(len(vectors))
    print(f"\nEigenvalues differ by {errors.max():.1e}, and correlations from 1 by {1 - cosines.min():.1e}.")
    assert errors.max() < 1e-4 and cosines.min() > 0.9999


def test_sex_chromosomes_and_variants_without_ids_are_treated_as_by_plink(plink, tmp_path):
    random = np.random.default_rng(0)
    chromosomes, male = np.repeat(["1", "X", "Y", "XY", "MT"], 40), random.random(301) < 0.5
    alleles = random.random((2, 200, 301)) < random.uniform(0, 0.5, (200, 1)) ** 2
    single = (np.isin(chromosomes, ["X", "Y"])[:, None] & male) | (chromosomes == "MT")[:, None]
    calls = alleles[0] * 1 + np.where(single, alleles[0], alleles[1])
    calls[(random.random(calls.shape) < 0.02) | (chromosomes == "Y")[:, None] & ~male] = -1
    fam = [f"f p{i} 0 0 {2 - is_male} -9" for i, is_male in enumerate(male)]
    bim = [f"{name} . 0 {i + 1} A G" for i, name in enumerate(chromosomes)]
    fileset = write_fileset(tmp_path / "g", calls, fam=fam, bim=bim)
    found = dg.qc(dg.Cohort(fileset), tmp_path / "qc", mind=1)
    theirs, ours = plink(fileset, "--freq", "--missing", "--hardy", "cols=+femalep"), found.variants
    np.testing.assert_allclose(found.samples["missing_rate"], theirs("smiss")["F_MISS"], rtol=1e-5)
    np.testing.assert_allclose(ours["missing_rate"], theirs("vmiss")["F_MISS"], rtol=1e-5)
    np.testing.assert_allclose(ours["alt_frequency"], theirs("afreq")["ALT_FREQS"], rtol=1e-5)
    np.testing.assert_allclose(ours["hwe_p"][40:80], theirs("hardy.x")["FEMALE_ONLY_P"], rtol=1e-5)
    options = "--set-all-var-ids", "@:#:$r:$a", "--extract", tmp_path / "qc/extract.txt", "--write-snplist"
    positions = [int(name.split(":")[1]) for name in plink(fileset, *options)("snplist")]
    assert len(positions) < 200 and positions == ours["position"][ours["failed"].isna()].tolist()


@pytest.mark.parametrize("name", ["mice", "eur_subset"])
def test_held_out_scores_have_the_spread_of_the_training_peoples(request, name):
    cohort = dg.Cohort(request.getfixturevalue(name))
    folds, corrected, plain = np.random.default_rng(0).permutation(len(cohort)) % 5, [], []
    for fold in range(5):
        model = dg.PCA(2).fit(cohort[folds != fold])
        corrected.append(model.transform(cohort[folds == fold]))
        plain.append(corrected[-1] * model.eigenvalues_["shrinkage"])
    spread, uncorrected = (np.sqrt(np.square(pd.concat(parts)).mean()) for parts in (corrected, plain))
    print(
        f"\nThe rms of held-out scores is {spread.round(3).tolist()}, uncorrected {uncorrected.round(3).tolist()}."
    )
    assert spread["PC1"] == pytest.approx(1, abs=0.1)


def test_a_cluster_and_a_bucket_give_the_single_machine_result(dask_cluster, bucket, tmp_path):
    found = []
    for root, where in ((tmp_path, ()), (bucket, ("--cluster", dask_cluster))):
        run("simulate", "--samples", 600, "--variants", 5000, "--populations", 3, "--out", f"{root}/g")
        run("qc", f"{root}/g", "--prune", "--out", f"{root}/qc", *where)
        run(
            "pca",
            f"{root}/g",
            "--extract",
            f"{root}/qc/pruned.txt",
            "--pcs",
            2,
            "--out",
            f"{root}/pca",
            *where,
        )
        found.append((File(f"{root}/qc/variants.tsv").read(), dg.PCA.load(f"{root}/pca").scores_))
    assert found[0][0] == found[1][0]
    np.testing.assert_allclose(found[0][1], found[1][1], atol=1e-3)
