import json
import pickle
import shutil

import fsspec
import numpy as np
import pytest
import zarr

from distgen.data.genotypes import genotypes_from_array, open_genotypes
from distgen.data.genotypes.store_writer import write_store
from distgen.errors import DistgenError
from distgen.runtime import Runtime
from distgen.workflows.importing import import_genotypes
from tests.data.filesets import dosages_of, random_dosages, write_fileset

DOSAGES = random_dosages(25, 21)
CALLS = np.array([[0, 0], [0, 1], [1, 1], [-1, -1]], np.int8)[DOSAGES]


@pytest.fixture(scope="module")
def fileset(tmp_path_factory):
    fam = [f"{i // 2} 00{i % 2} 0 0 1 {i} NA" for i in range(21)]
    bim = [f"{'chr1' if i < 12 else 23} {f'rs{i}' if i else '.'} 0 {10 * i + 10} A GT" for i in range(25)]
    return write_fileset(tmp_path_factory.mktemp("plink") / "a", DOSAGES, fam=fam, bim=bim)


@pytest.fixture(scope="module")
def original(fileset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    write_store(open_genotypes(fileset), folder, chunks=(10, 8))
    return folder


@pytest.fixture
def store(original, tmp_path):
    """A copy that keeps no file times, as from cp -r."""
    return shutil.copytree(original, tmp_path / "copy.vcz", copy_function=shutil.copyfile)


def test_an_imported_store_is_its_fileset(fileset, tmp_path):
    counts = import_genotypes(fileset, tmp_path / "a.vcz")
    assert [counts[name] for name in ("samples", "variants", "chromosomes", "filesets")] == [21, 25, 2, 1]
    plink, stored = open_genotypes(fileset), open_genotypes(f"{tmp_path}/a.vcz/")
    assert np.array_equal(dosages_of(stored), DOSAGES)
    assert np.array_equal(zarr.open_array(tmp_path / "a.vcz/call_genotype")[...], CALLS)
    assert stored.variants.equals(plink.variants) and stored.source_traits().equals(plink.source_traits())
    assert (stored.url, stored.notes) == (str(tmp_path / "a.vcz"), plink.notes)
    assert stored.fingerprint() == plink.fingerprint()
    assert counts["notes"] == list(plink.notes) != []


def test_zarr_finds_vcf_zarr(original):
    root = zarr.open_group(original, mode="r")
    assert (root.attrs["vcf_zarr_version"], root.attrs["distgen_store_version"]) == ("0.4", 1)
    assert np.array_equal(root["call_genotype"][...], CALLS)
    assert np.array_equal(root["call_genotype_mask"][...], CALLS < 0)
    assert not root["call_genotype_phased"][...].any()
    assert root["sample_id"][:3].tolist() == ["000", "001", "000"]
    assert root["sample_family_id"][:3].tolist() == ["0", "0", "1"]
    assert root["contig_id"][...][root["variant_contig"][...]].tolist() == ["1"] * 12 + ["X"] * 13
    assert root["variant_allele"][0].tolist() == ["GT", "A"]
    assert root["variant_id_mask"][:2].tolist() == [True, False]
    assert root["region_index"][1:3].tolist() == [[1, 0, 110, 120, 121, 2], [1, 1, 130, 200, 201, 8]]
    for path in original.rglob(".zarray"):
        metadata, array = json.loads(path.read_text()), zarr.open_array(path.parent, mode="r")
        chunks = dict(zip(array.attrs["_ARRAY_DIMENSIONS"], array.chunks, strict=True))
        assert (metadata["zarr_format"], metadata["fill_value"]) == (2, None)
        assert (chunks.get("variants", 10), chunks.get("samples", 8)) == (10, 8)
        assert array.nchunks_initialized == array.nchunks


def test_stated_autosomes_stay_autosomes(fileset, tmp_path):
    import_genotypes(fileset, tmp_path / "a.vcz", autosomes=24)
    assert set(open_genotypes(tmp_path / "a.vcz").variants["chromosome"]) == {"1", "23"}


def test_import_overwrites_only_a_store_and_only_when_asked(fileset, store):
    with pytest.raises(DistgenError, match="--overwrite"):
        import_genotypes(fileset, store)
    with pytest.raises(DistgenError, match="is a Zarr store"):
        import_genotypes(store, store, overwrite=True)
    import_genotypes(fileset, store, overwrite=True)
    assert zarr.open_array(store / "call_genotype").chunks == (25, 21, 2)
    (store / "notes.txt").touch()
    with pytest.raises(DistgenError, match=r"notes\.txt"):
        import_genotypes(fileset, store, overwrite=True)


def test_a_refused_import_leaves_nothing(fileset, tmp_path):
    with Runtime(memory=1000), pytest.raises(DistgenError, match="Importing 21 samples needs"):
        import_genotypes(fileset, tmp_path / "a.vcz")
    assert not list(tmp_path.iterdir())


def test_a_copied_store_is_read_through_its_2_bit_copy(store, monkeypatch):
    monkeypatch.delattr("distgen.ops.transcoding.pack_alleles")
    genotypes = open_genotypes(store)
    for view in (genotypes, genotypes, pickle.loads(pickle.dumps(genotypes))):
        assert np.array_equal(dosages_of(view), DOSAGES)


def test_chunks_larger_than_a_block_are_read_in_parts(store, monkeypatch):
    for module in ("store", "view"):
        monkeypatch.setattr(f"distgen.data.genotypes.{module}.variants_per_block", lambda *_: 4)
    zarr.open_array(store / "call_genotype", mode="r+")[15, 0] = 1 - (DOSAGES[15, 0] == 2)
    expected = DOSAGES.copy()
    expected[15, 0] = 0 if DOSAGES[15, 0] == 2 else 2
    genotypes = open_genotypes(store)
    assert genotypes.blocks()[:4] == [(0, 4), (4, 8), (8, 10), (10, 14)]
    with Runtime(threads=4):
        assert genotypes.fingerprint() == genotypes_from_array(expected).fingerprint()


def test_a_url(store):
    fsspec.filesystem("memory").put(str(store), f"/{store.parent.name}.vcz", recursive=True)
    genotypes = open_genotypes(f"memory://{store.parent.name}.vcz")
    assert np.array_equal(dosages_of(genotypes), DOSAGES)
    assert genotypes.samples[2] == ("1", "000")


@pytest.mark.parametrize("call", [(0, 0), (13, 9), (24, 20)])
def test_one_rewritten_call_is_seen(store, call):
    expected = DOSAGES.copy()
    expected[call] = 0 if DOSAGES[call] == 2 else 2
    zarr.open_array(store / "call_genotype", mode="r+")[call] = expected[call] // 2
    assert np.array_equal(dosages_of(open_genotypes(store)), expected)


@pytest.mark.parametrize("chunks", [(10, 8, 2), (9, 21, 2), (25, 5, 1)])
def test_replaced_calls_are_seen(store, chunks):
    root = zarr.open_group(store, mode="r+")
    root.create_array("call_genotype", data=CALLS[::-1], chunks=chunks, overwrite=True)
    assert np.array_equal(dosages_of(open_genotypes(store)), DOSAGES[::-1])


@pytest.mark.parametrize("name", ["packed/1.0", "checksum/0"])
@pytest.mark.parametrize("damage", [None, lambda data: data[:-1], lambda data: bytes(len(data))])
def test_a_damaged_2_bit_copy_is_not_used(store, name, damage):
    path = store / "distgen_cache" / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    assert np.array_equal(dosages_of(open_genotypes(store)), DOSAGES)


def test_a_missing_chunk_is_never_read_as_genotypes(store):
    opened_before = open_genotypes(store)
    (store / "call_genotype/1.2.0").unlink()
    with pytest.raises(DistgenError, match=r"should have 9 chunks and has 8.*1\.2\.0"):
        open_genotypes(store)
    with pytest.raises(DistgenError, match=r"1\.2\.0 does not exist"):
        opened_before.read(0, 25)


def test_a_cut_off_chunk_is_refused(store):
    chunk = store / "call_genotype/2.0.0"
    size = chunk.stat().st_size
    chunk.write_bytes(chunk.read_bytes()[:-3])
    with pytest.raises(DistgenError, match=f"should have {size} bytes and has {size - 3}"):
        open_genotypes(store).read(0, 25)


@pytest.mark.parametrize(
    "name", ["variant_position/1", "variant_contig/2", "sample_id/0", "variant_allele/.zarray", ".zgroup"]
)
def test_a_store_that_lost_any_other_file_is_refused(store, name):
    (store / name).unlink()
    with pytest.raises(DistgenError, match=r"copy\.vcz.*Import or copy the store again"):
        open_genotypes(store)


def test_a_later_format_is_refused(store):
    zarr.open_group(store, mode="r+").attrs["distgen_store_version"] = 2
    with pytest.raises(DistgenError, match=r"store format 2.*Upgrade"):
        open_genotypes(store)


def foreign_store(path, calls=CALLS, zarr_format=2, people=None, **chunking):
    """As bio2zarr writes one: no family IDs, chromosomes as written, and no chunk of zeros."""
    root, text = zarr.create_group(path, zarr_format=zarr_format), np.dtypes.StringDType()
    root.create_array("call_genotype", data=calls, **chunking)
    root.create_array("sample_id", data=np.array(people or [f"p{i}" for i in range(21)], text))
    root.create_array("contig_id", data=np.array(["chr1", "23", "unused"], text))
    root.create_array("variant_contig", data=np.arange(25) // 20, chunks=(10,))
    root.create_array("variant_position", data=np.arange(1, 26))
    root.create_array(
        "variant_allele", data=np.array([["A", "", ""], ["A", "C", "G"]] + [["A", "C", ""]] * 23, text)
    )
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (7, 5, 2)},
        {"chunks": (25, 21, 1)},
        {"chunks": (10, 8, 2), "order": "F", "compressors": None, "calls": CALLS.astype(">i2")},
        {"chunks": (10, 8, 2), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"zarr_format": 3, "chunks": (10, 6, 2), "compressors": zarr.codecs.BloscCodec()},
        {"zarr_format": 3, "chunks": (5, 7, 2), "shards": (10, 14, 2)},
    ],
)
def test_another_programs_store(tmp_path, layout):
    genotypes = open_genotypes(foreign_store(tmp_path, **layout))
    with Runtime(threads=1, memory=1):
        assert np.array_equal(dosages_of(genotypes), DOSAGES)
    assert (genotypes.samples[3], genotypes.has_family_ids) == (("p3", "p3"), False)
    assert genotypes.variants.loc[[0, 24]].to_numpy().tolist() == [
        ["1", 1, ".", "A", "."],
        ["X", 25, ".", "A", "C"],
    ]
    assert genotypes.source_traits().shape == (21, 0)
    assert "several ALT alleles (1)" in genotypes.notes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calls": np.ones((25, 21, 4), np.int8)}, "ploidy of 1 or 2"),
        ({"calls": CALLS[:24]}, r"has the shape \(25,\).* needs 24"),
        ({"people": ["p"] * 21}, "samples 1 and 2.* appears twice"),
    ],
)
def test_an_inconsistent_store_is_refused(tmp_path, options, message):
    with pytest.raises(DistgenError, match=message):
        open_genotypes(foreign_store(tmp_path, **options))
