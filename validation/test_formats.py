"""Files that PLINK 2, bcftools, bio2zarr and sgkit wrote themselves, and sgkit on what distgen wrote."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from bio2zarr import plink as bio2zarr_plink
from bio2zarr import vcf as bio2zarr_vcf

import distgen as dg
from distgen.data.genotypes import open_genotypes
from distgen.data.genotypes.plink import write_plink
from distgen.runtime.files import File
from tests import reference
from tests.studies import run

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def in_sgkit():
    """Runs a script in sgkit's environment."""
    python = Path(os.environ.get("DISTGEN_SGKIT_PYTHON") or ROOT / ".venv-sgkit/bin/python")
    if not python.exists():
        pytest.skip(f"{python} is absent: run make sgkit")

    def call(script, *arguments):
        # sgkit spends most of its time compiling, unless it may keep what it compiled.
        environment = os.environ | {"PYTHONPATH": str(ROOT), "SGKIT_DISABLE_NUMBA_CACHE": "0"}
        done = subprocess.run(
            [python, ROOT / script, *arguments], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the fileset g, in which every variant varies, and its store."""
    folder = tmp_path_factory.mktemp("formats")
    run("simulate", "--samples", 301, "--variants", 2000, "--missing", 0.02, "--out", folder / "all")
    usable = dg.Cohort(folder / "all").genotypes
    traits = usable.source_traits()
    write_plink(folder / "g", usable.samples, usable.variants, [usable.read(0, usable.n_variants)], traits)
    dg.import_genotypes(folder / "g", folder / "bed.vcz")
    return folder


@pytest.fixture(scope="module")
def found_by_sgkit(in_sgkit, folder):
    in_sgkit("validation/in_sgkit.py", folder)
    return np.load(folder / "found.npz")


def kernel_of(genotypes, folder):
    dg.write_kernel(dg.Cohort(genotypes), folder / "k", precision="full", overwrite=True)
    return reference.read_triangle(folder / "k.grm.bin")


def test_sgkit_finds_the_same_calls_frequencies_and_relationships(found_by_sgkit, folder):
    with open_bed(folder / "g.bed") as bed:
        counts = bed.read().T
        assert found_by_sgkit["people"].tolist() == bed.iid.tolist()
        assert np.array_equal(found_by_sgkit["alleles"].T, [bed.allele_2, bed.allele_1])
    assert np.array_equal(found_by_sgkit["calls"].sum(axis=2), np.nan_to_num(counts, nan=-2))
    ours = dg.Cohort(folder / "bed.vcz").frequencies
    for name in ("frequencies", "handed_out_frequencies"):
        np.testing.assert_allclose(found_by_sgkit[name], ours, atol=1e-12)
    # read_plink puts A1 first, so A2 is counted.
    np.testing.assert_allclose(found_by_sgkit["taken_frequencies"], 1 - ours, atol=1e-12)
    error = np.abs(found_by_sgkit["kernel"] - kernel_of(folder / "bed.vcz", folder)).max()
    print(f"Largest difference from sgkit's genomic_relationship: {error:.1e}")
    assert error < 2e-6


def test_every_format_gives_the_same_kernel_and_predictions(peer, found_by_sgkit, folder, monkeypatch):
    monkeypatch.setattr("distgen.data.importing.joined.piece_bytes", lambda total: 30_000)
    plink = ["plink2", "--bfile", "g", "--out"]
    peer(*plink, "p", "--make-pgen", "vzs", cwd=folder)
    peer(*plink, "t", "--export", "ped", cwd=folder)
    peer(*plink, "v", "--export", "vcf", "id-paste=iid", cwd=folder)
    for version in "123":
        peer(*plink, f"b{version}", "--export", f"bgen-1.{version}", cwd=folder)
    for kind, name in (("z", "v.vcf.gz"), ("b", "v.bcf"), ("u", "plain.bcf")):
        peer("bcftools", "view", "v.vcf", f"-O{kind}", "-o", name, cwd=folder)
    for name in ("v.vcf.gz", "v.bcf"):
        peer("bcftools", "index", name, cwd=folder)
    peer("bcftools", "+scatter", "v.bcf", "--nsites-per-chunk", 150, "-Oz", "-o", "shards", cwd=folder)
    stores = [folder / name for name in ("g.bed", "bed.vcz", "sgkit.vcz", "handed_out.vcz")]
    files = "p.pgen t.ped b1.bgen b2.bgen b3.bgen v.vcf v.vcf.gz v.bcf plain.bcf shards/*"
    for number, name in enumerate(files.split()):
        stores.append(folder / f"{number}.vcz")
        dg.import_genotypes(folder / name, stores[-1])
    stores += [folder / "bio2zarr_2.vcz", folder / "bio2zarr_3.vcz"]
    bio2zarr_plink.convert(folder / "g", stores[-2], variants_chunk_size=333, samples_chunk_size=50)
    bio2zarr_vcf.convert([folder / "v.bcf"], stores[-1], zarr_format=3)

    traits = open_genotypes(folder / "g").source_traits()["PHENO1"].droplevel("FID").astype(float)
    cohorts = [dg.Cohort(store, pheno=traits) for store in stores]
    kernels = np.ptp([kernel_of(store, folder) for store in stores], axis=0).max()
    models = [dg.KNN(degree=2, precision="full").fit(cohort[:240]) for cohort in cohorts]
    predictions = np.array([model.predict(cohort[240:]) for model in models for cohort in cohorts])
    spread = np.ptp(predictions, axis=0).max() / predictions[0].std()
    print(f"{len(stores)} forms: kernels differ by {kernels:.1e}, predictions by {spread:.1e} of their SD")
    assert kernels < 2e-6 and spread < 1e-4


@pytest.mark.parametrize("export", [["vcf", "vcf-dosage=DS-force"], ["bgen-1.2", "ref-first"], None])
def test_dosages_give_plinks_calls(peer, export, tmp_path):
    peer(
        "plink2",
        "--dummy",
        200,
        300,
        0.02,
        "acgt",
        "dosage-freq=0.5",
        "--seed",
        1,
        "--out",
        "d",
        cwd=tmp_path,
    )
    plink = ["plink2", "--pfile", "d"]
    peer(*plink, "--hard-call-threshold", 0.2, "--make-bed", "--out", "calls", cwd=tmp_path)
    if export:
        peer(*plink, "--export", *export, "--out", "e", cwd=tmp_path)
    source = tmp_path / ("e" if export else "d")
    dg.import_genotypes(source, tmp_path / "a.vcz", hard_call_threshold=0.2)
    assert (
        open_genotypes(tmp_path / "a.vcz").fingerprint() == open_genotypes(tmp_path / "calls").fingerprint()
    )
    if export is None or "vcf" in export:
        peer(*plink, "--mach-r2-filter", 0.8, "--write-snplist", "--out", "good", cwd=tmp_path)
        dg.import_genotypes(source, tmp_path / "b.vcz", min_info=0.8)
        kept = open_genotypes(tmp_path / "b.vcz").variants["id"].tolist()
        assert kept == (tmp_path / "good.snplist").read_text().split() and 0 < len(kept) < 300


def test_a_damaged_bcf_is_not_read_short_through_its_index(peer, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("distgen.data.importing.joined.piece_bytes", lambda total: 30_000)
    peer("plink2", "--bfile", folder / "g", "--export", "bcf", "--out", "a", cwd=tmp_path)
    peer("bcftools", "index", "a.bcf", cwd=tmp_path)
    with (tmp_path / "a.bcf").open("r+b") as stream:
        stream.seek((tmp_path / "a.bcf").stat().st_size // 2)
        stream.write(bytes(100))
    (tmp_path / "a.bcf.csi").touch()
    with pytest.raises(dg.DistgenError, match=r"a\.bcf.* damaged"):
        dg.import_genotypes(tmp_path / "a.bcf", tmp_path / "a.vcz")


@pytest.mark.parametrize("kind", ["ray", "dask"])
def test_shards_in_a_bucket_are_imported_on_a_cluster(
    kind, request, peer, folder, bucket, tmp_path, monkeypatch
):
    monkeypatch.setattr("distgen.data.importing.joined.piece_bytes", lambda total: 30_000)
    for name, chromosomes, export in (("a.vcf.gz", "1-9", ["vcf", "bgz"]), ("b.bcf", "10-22", ["bcf"])):
        peer(
            "plink2",
            "--bfile",
            folder / "g",
            "--chr",
            chromosomes,
            "--export",
            *export,
            "--out",
            tmp_path / name[0],
        )
        File(f"{bucket}/in/{name}").copy_from(tmp_path / name)
    run(
        "import",
        f"{bucket}/in/*",
        "--out",
        f"{bucket}/a.vcz",
        "--cluster",
        request.getfixturevalue(f"{kind}_cluster"),
    )
    assert open_genotypes(f"{bucket}/a.vcz").fingerprint() == open_genotypes(folder / "g").fingerprint()


def test_the_example(in_sgkit, folder):
    printed = in_sgkit("examples/sgkit/quality_control.py", folder / "bed.vcz", folder / "clean.vcz")
    with open_bed(folder / "g.bed") as bed:
        counts = bed.read(dtype="float64")
    frequencies = np.nanmean(counts, axis=0) / 2
    good = (np.isnan(counts).mean(axis=0) <= 0.05) & (np.minimum(frequencies, 1 - frequencies) >= 0.01)
    counts = counts[np.isnan(counts[:, good]).mean(axis=1) <= 0.05][:, good]
    assert f"{len(counts):,} samples and {good.sum():,} variants" in printed and not good.all()
    np.testing.assert_allclose(dg.Cohort(folder / "clean.vcz").frequencies, np.nanmean(counts, axis=0) / 2)

    arguments = [folder / "clean.vcz", folder / "all.pheno.tsv", "trait1", folder / "run"]
    subprocess.run([sys.executable, ROOT / "examples/sgkit/fit.py", *arguments], check=True)
    assert len(pd.read_table(folder / "run/predictions.tsv")) == len(counts)
