"""Arrays, Datasets, and stores that xarray or bio2zarr wrote."""

import json
import shutil

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from bio2zarr import vcf as bio2zarr_vcf

from distgen import KNN, Cohort, DistgenError, Runtime, import_genotypes, load
from distgen.data.genotypes import open_genotypes
from tests.data.filesets import dosages_of, random_dosages, write_fileset
from tests.data.other_formats import records_of, write_vcf

DOSAGES = random_dosages(25, 21)
CALLS = np.array([[0, 0], [0, 1], [1, 1], [-1, -1]], np.int8)[DOSAGES]
PEOPLE = [f"p{i}" for i in range(21)]
TRAITS = pd.DataFrame({"IID": PEOPLE, "y": np.arange(21) / 2, "site": ["a", "b", None] * 7})[::-1]


def dataset():
    """As sgkit's read_plink makes one."""
    return xr.Dataset(
        {
            "call_genotype": (("variants", "samples", "ploidy"), CALLS),
            "sample_id": ("samples", np.array(PEOPLE)),
            "contig_id": ("contigs", np.array(["chr1", "2"])),
            "variant_contig": ("variants", np.arange(25) // 20),
            "variant_position": ("variants", np.arange(1, 26)),
            "variant_allele": (("variants", "alleles"), np.array([["A", "C"]] * 25, "S")),
        }
    )


@pytest.mark.parametrize(
    "array",
    [
        DOSAGES,
        np.where(DOSAGES < 0, np.nan, DOSAGES),
        np.ma.masked_array(DOSAGES.clip(0).astype(np.uint8), DOSAGES < 0),
        da.from_array(DOSAGES, chunks=(7, 5)),
        da.from_array(CALLS, chunks=(25, 3, 1)),
        CALLS.astype(np.int64),
    ],
)
def test_a_cohort_takes_an_array(array):
    variants = pd.DataFrame({"id": [f"rs{i}" for i in range(25)]})
    cohort = Cohort(array, samples=pd.DataFrame({"IID": PEOPLE}), variants=variants, pheno=TRAITS, trait="y")
    assert np.array_equal(dosages_of(cohort.genotypes), DOSAGES)
    assert cohort.trait.values.tolist() == [i / 2 for i in range(21)]
    assert cohort.genotypes.variants.loc[3, ["id", "position"]].tolist() == ["rs3", 0]


@pytest.mark.parametrize(
    "chunks", [None, {"variants": 4, "samples": 6}, {"samples": (1, 13, 7), "ploidy": 1}]
)
def test_a_cohort_takes_a_filtered_dataset(chunks):
    given = dataset().chunk(chunks) if chunks else dataset().transpose("samples", "alleles", ...)
    cohort = Cohort(
        given.isel(variants=np.arange(25) % 3 > 0, samples=slice(2, None)), pheno=TRAITS, trait="y"
    )
    assert np.array_equal(dosages_of(cohort.genotypes), DOSAGES[np.arange(25) % 3 > 0, 2:])
    assert cohort.genotypes.variants.loc[0].tolist() == ["1", 2, ".", "A", "C"]
    assert (cohort.samples[0], cohort.trait.values[0]) == (("p2", "p2"), 1)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (DOSAGES, {}, "needs its people's IDs"),
        (DOSAGES.T, {"samples": PEOPLE}, "must be variants × samples"),
        (da.from_array(DOSAGES / 2), {"samples": PEOPLE}, "round dosages first"),
        (DOSAGES, {"samples": PEOPLE, "variants": pd.DataFrame({"SNP": range(25)})}, "none of the columns"),
        (
            DOSAGES,
            {"samples": PEOPLE, "variants": pd.DataFrame({"chromosome": [None, *"1" * 23, "X"]})},
            "missing chromosome",
        ),
        (
            DOSAGES,
            {"samples": PEOPLE, "variants": pd.DataFrame({"position": [np.nan, *range(24)]})},
            "missing position",
        ),
        (DOSAGES, {"samples": PEOPLE, "variants": list(range(25))}, "must be a DataFrame"),
        (DOSAGES, {"samples": [None, *PEOPLE[1:]]}, "missing ID"),
        (
            DOSAGES,
            {"samples": PEOPLE, "variants": pd.DataFrame({"id": range(25), "chr": "X"})},
            "none named 'chromosome'",
        ),
        (
            DOSAGES,
            {"samples": PEOPLE, "variants": pd.DataFrame({"id": range(25), "A1": "C", "A2": "T"})},
            "none named 'ref'",
        ),
        (pd.DataFrame(DOSAGES), {}, "DataFrame"),
        (dataset(), {"samples": PEOPLE}, "describe an array"),
        (dataset().drop_vars("variant_allele"), {}, "has no variant_allele"),
        (dataset().where(dataset().variant_position > 3), {}, "must hold signed integers"),
        (dataset().isel(samples=[]), {}, "holds no samples"),
    ],
)
def test_mistakes(given, options, message):
    with pytest.raises(DistgenError, match=message):
        Cohort(given, **options)


def test_a_saved_kernel_model_takes_its_training_dataset_again(tmp_path):
    cohort = Cohort(dataset(), pheno=TRAITS, trait="y")
    model = KNN(degree=2).fit(cohort[:16])
    model.save(tmp_path / "model")
    again = load(tmp_path / "model", training=dataset())
    np.testing.assert_allclose(again.predict(cohort[16:]), model.predict(cohort[16:]))


def test_calls_that_memory_cannot_hold_are_refused_before_they_are_computed():
    with Runtime(memory="1MB"), pytest.raises(DistgenError, match="save_dataset"):
        Cohort(da.zeros((10**6, 21), dtype=np.int8), samples=PEOPLE)


def test_a_cohort_hands_out_a_lazy_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr("distgen.data.genotypes.datasets._CALLS_PER_CHUNK", 100)
    prefix = write_fileset(tmp_path / "a", np.vstack([DOSAGES, np.zeros((1, 21), int)]))
    cohort = Cohort(prefix, pheno=TRAITS, trait="y", covar_name="site", build="hg19")[3:]
    found = cohort.to_dataset()
    assert found.call_genotype.chunks[0] == (5,) * 5
    assert np.array_equal(found.call_genotype, CALLS[:, 3:])
    assert np.array_equal(found.call_genotype_mask[22:3:-2, 4], CALLS[22:3:-2, 7] < 0)
    assert np.array_equal(found.call_genotype[7, :, 1], CALLS[7, 3:, 1])
    assert found.sample_trait.values[:2].tolist() == [1.5, 2]
    assert found.sample_covariate_site.values[:3].tolist() == ["a", "b", ""]
    back = Cohort(found)
    assert back.samples.equals(cohort.samples) and back.genotypes.variants.equals(cohort.genotypes.variants)
    assert (back.genotypes.fingerprint(), back.build) == (cohort.genotypes.fingerprint(), "GRCh37")
    assert back.trait.values[0] == 3.5


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_that_xarray_wrote_is_only_read(zarr_format, tmp_path):
    dataset().chunk(variants=7, samples=5).to_zarr(tmp_path, zarr_format=zarr_format)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert np.array_equal(dosages_of(Cohort(tmp_path).genotypes), DOSAGES)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_chunks_that_bio2zarr_leaves_out_are_told_from_lost_ones(zarr_format, tmp_path):
    dosages = random_dosages(20, 21).clip(0)
    dosages[:10, 20] = 0
    records = records_of(dosages)
    records[0] = records[0].replace("PASS", "LowQual")
    chunks = {"variants_chunk_size": 10, "samples_chunk_size": 10, "zarr_format": zarr_format}
    bio2zarr_vcf.convert([write_vcf(tmp_path / "a.vcf", records)], store := tmp_path / "a.vcz", **chunks)
    genotypes = open_genotypes(store)
    assert np.array_equal(dosages_of(genotypes), dosages)
    assert "failed FILTER (1)" in genotypes.notes[0] and "read as all REF" in genotypes.notes[1]
    min(path for path in (store / "call_genotype").rglob("[0-9]*") if path.is_file()).unlink()
    with pytest.raises(DistgenError, match="should have 6 chunks and has 4"):
        open_genotypes(store)


@pytest.mark.parametrize(
    ("array", "claims", "message"),
    [
        ("call_genotype", {"shape": [25, 10**12, 2]}, "1,000,000,000,000 samples"),
        ("call_genotype", {"shape": [10**30, 21, 2]}, "variants, and the limit"),
        ("call_genotype", {"shape": [10**9, 10**7, 2]}, "is incomplete"),
        ("call_genotype", {"chunks": [0, 21, 2]}, "a.vcz"),
        ("variant_allele", {"shape": [25, 10**13]}, "of memory"),
        ("variant_position", {"chunks": [10**15]}, "of memory"),
    ],
)
def test_metadata_that_claims_an_absurd_size_is_refused(array, claims, message, tmp_path):
    import_genotypes(write_fileset(tmp_path / "a", DOSAGES), store := tmp_path / "a.vcz")
    shutil.rmtree(store / "distgen_cache")
    (metadata := store / array / ".zarray").write_text(json.dumps(json.loads(metadata.read_text()) | claims))
    with pytest.raises(DistgenError, match=message):
        open_genotypes(store)
