"""What holds for every format that `import` converts."""

import sys

import numpy as np
import pandas as pd
import pytest
from bio2zarr import vcf as bio2zarr_vcf

from distgen import KNN, Cohort, DistgenError, Runtime, import_genotypes
from distgen.data.genotypes import open_genotypes
from distgen.data.importing import pieces
from distgen.errors import StorageError
from distgen.runtime import staging
from distgen.runtime.files import File
from tests import reference
from tests.data.filesets import dosages_of, random_dosages, write_fileset
from tests.data.other_formats import WRITERS, records_of, write_vcf
from tests.studies import refused, run

DOSAGES = random_dosages(40, 31)


@pytest.fixture(params=WRITERS)
def source(request, tmp_path):
    return WRITERS[request.param](tmp_path / "a", DOSAGES)


def cut_into(monkeypatch, size):
    monkeypatch.setattr("distgen.data.importing.joined.piece_bytes", lambda total: size)
    monkeypatch.setattr("distgen.data.importing.ped._PEOPLE_AT_ONCE", 5)
    monkeypatch.setattr("distgen.data.importing.text.BLOCK_BYTES", size)


def counts_of_a(store):
    """Whichever allele the store counts."""
    genotypes = open_genotypes(store)
    dosages, swapped = dosages_of(genotypes), (genotypes.variants["ref"] == "A").to_numpy()
    return np.where(swapped[:, None] & (dosages >= 0), 2 - dosages, dosages)


def test_every_format_gives_the_same_kernel_and_predictions(tmp_path):
    dosages = random_dosages(120, 60, seed=1)
    stores = [write_fileset(tmp_path / "bed", dosages), tmp_path / "bio2zarr.vcz"]
    bio2zarr_vcf.convert(
        [write_vcf(tmp_path / "b.vcf", records_of(dosages))], stores[1], samples_chunk_size=25
    )
    for name, write in WRITERS.items():
        stores.append(tmp_path / f"{name}.vcz")
        import_genotypes(write(tmp_path / f"as_{name[:3]}", dosages), stores[-1])
    trait = dosages[:20].clip(0).sum(axis=0) + np.random.default_rng(0).normal(size=60)
    traits = pd.DataFrame({"IID": [f"p{i}" for i in range(60)], "y": trait})
    cohorts, expected = [Cohort(store, pheno=traits) for store in stores], []
    kernel = reference.kernel(reference.dosages_of(cohorts[0].genotypes))[0]
    for store, cohort in zip(stores, cohorts, strict=True):
        run("kernel", store, "--precision", "full", "--out", tmp_path / "k", "--overwrite")
        np.testing.assert_allclose(reference.read_triangle(tmp_path / "k.grm.bin"), kernel, atol=1e-5)
        model = KNN(degree=1, precision="full").fit(cohort[:45])
        expected += [model.predict(other[45:]).to_numpy() for other in cohorts]
    assert np.ptp(expected[0]) > 0.1 and np.ptp(expected, axis=0).max() < 1e-4


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("seed", range(3))
def test_wherever_the_pieces_end_the_calls_are_the_same(name, seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    dosages = random_dosages(*random.integers(5, 40, 2), seed=seed)
    cut_into(monkeypatch, (20, 170, 700)[seed])
    monkeypatch.setattr("distgen.data.genotypes.store_calls._default_chunks", lambda n: (7, 12))
    import_genotypes(WRITERS[name](tmp_path / "a", dosages), tmp_path / "a.vcz")
    assert np.array_equal(counts_of_a(tmp_path / "a.vcz"), dosages)
    stored = open_genotypes(tmp_path / "a.vcz")
    assert stored.variants.iloc[-1].tolist()[:3] == ["1", 100 * len(dosages), f"rs1_{len(dosages) - 1}"]
    assert stored.samples[2] == ("f2" if stored.has_family_ids else "p2", "p2")
    assert stored.has_family_ids == (name in ("ped", "pgen", "bgen"))
    assert stored.source_traits().to_numpy()[2].tolist() == ["2.50"] * (name in ("ped", "pgen"))


@pytest.mark.parametrize("name", ["bed", *WRITERS])
def test_the_filters(name, tmp_path):
    source = (WRITERS | {"bed": write_fileset})[name](tmp_path / "a", DOSAGES)
    lists = {
        "keep": "p7 p3 p4 p30 p9",
        "remove": "p4",
        "extract": "rs1_39 rs1_0 rs1_5 rs1_6 rs9",
        "exclude": "rs1_5",
    }
    for option, ids in lists.items():
        (tmp_path / option).write_text(ids.replace(" ", "\n"))
    options = [word for option in lists for word in (f"--{option}", tmp_path / option)]
    printed = run("import", source, *options, "--out", tmp_path / "a.vcz")
    assert np.array_equal(counts_of_a(tmp_path / "a.vcz"), DOSAGES[np.ix_([0, 6, 39], [3, 7, 9, 30])])
    stored = open_genotypes(tmp_path / "a.vcz")
    assert stored.samples.get_level_values("IID").tolist() == ["p3", "p7", "p9", "p30"]
    for counts in (
        "samples (in --remove: 1; not in --keep: 26)",
        "variants (not in --extract: 36; in --exclude: 1)",
    ):
        assert counts in printed and counts in " ".join(stored.notes)


def interrupt(source, out, **options):
    """Stop an import after two pieces."""
    convert, turns = pieces._convert_piece, iter(range(2))

    def failing(*arguments):
        if next(turns, None) is None:
            raise StorageError("Cut off.")
        return convert(*arguments)

    with pytest.MonkeyPatch.context() as patch, Runtime(threads=1), pytest.raises(StorageError):
        patch.setattr(pieces, "_convert_piece", failing)
        import_genotypes(source, out, **options)


@pytest.mark.parametrize("name", ["ped", "pgen", "bgen", "vcf.gz"])
def test_an_interrupted_import_is_no_store_and_goes_on(name, tmp_path, monkeypatch):
    source, out = WRITERS[name](tmp_path / "a", DOSAGES), tmp_path / "out/a.vcz"
    cut_into(monkeypatch, 20 if name == "pgen" else 700)
    interrupt(source, out)
    assert not out.exists()
    assert import_genotypes(source, out)["resumed_chunks"] == 2
    assert np.array_equal(counts_of_a(out), DOSAGES)
    assert [path.name for path in out.parent.iterdir()] == ["a.vcz"]


@pytest.mark.parametrize(("change", "kept"), [("option", 0), ("list", 0), ("*-0", 1), ("*.arrow", 1)])
def test_a_piece_of_other_options_or_a_damaged_one_is_converted_again(change, kept, tmp_path, monkeypatch):
    source, out = WRITERS["vcf"](tmp_path / "a", DOSAGES), tmp_path / "a.vcz"
    cut_into(monkeypatch, 1500)
    (listed := tmp_path / "remove").write_text("p1\n")
    interrupt(source, out, remove=listed)
    listed.write_text("p0\n" if change == "list" else "p1\n")
    for path in sorted(tmp_path.rglob(f"pieces/{change}"))[:1]:
        path.write_bytes(path.read_bytes()[:-1])
    options = {"allow_filter": "LowQual"} if change == "option" else {}
    assert import_genotypes(source, out, remove=listed, **options)["resumed_chunks"] == kept
    assert np.array_equal(counts_of_a(out), np.delete(DOSAGES, int(change != "list"), axis=1))


def test_from_a_bucket_into_a_bucket(source, bucket, monkeypatch, tmp_path):
    cut_into(monkeypatch, 2000)
    for path in tmp_path.iterdir():
        File(f"{bucket}/in/{path.name}").copy_from(path)
    with Runtime(scratch=tmp_path / "scratch"):
        import_genotypes(f"{bucket}/in/a*", f"{bucket}/a.vcz")
    assert np.array_equal(counts_of_a(f"{bucket}/a.vcz"), DOSAGES)
    assert not [name for name in File(bucket).contents() if "partial" in name]
    assert not list(tmp_path.glob("scratch/*"))


def test_a_local_copy_is_not_swept_away_as_it_gets_its_lock(tmp_path, monkeypatch):
    (other := tmp_path / f"{staging._own_prefix()}other").mkdir()
    monkeypatch.setattr(staging, "_is_held", lambda folder: (folder / "lock").touch())
    with staging.staging(tmp_path):
        assert other.exists()


def test_a_library_that_holds_the_gil_gets_processes(tmp_path, monkeypatch):
    cut_into(monkeypatch, 1000)
    monkeypatch.setattr("distgen.data.importing.joined._WORTH_PROCESSES", 0)
    monkeypatch.setattr(pieces, "_convert_piece", None)  # Only another process still has it.
    with Runtime(threads=2):
        import_genotypes(WRITERS["bgen"](tmp_path / "a", DOSAGES), tmp_path / "a.vcz")
    assert np.array_equal(counts_of_a(tmp_path / "a.vcz"), DOSAGES)


@pytest.mark.parametrize("left", [0, 0.003, 0.05, 0.6, 0.99])
def test_a_file_that_is_cut_off_is_refused_with_nothing_written(source, left, tmp_path):
    source.write_bytes(source.read_bytes()[: int(left * source.stat().st_size)])
    assert source.name in refused("import", source, "--out", tmp_path / "out/a.vcz")
    assert not (tmp_path / "out").exists()


def test_a_budget_that_is_too_small_is_refused(source, tmp_path):
    with Runtime(memory="100MB"), pytest.raises(DistgenError, match=r"Importing .* needs .* Raise --memory"):
        import_genotypes(source, tmp_path / "a.vcz")


def test_other_commands_say_to_import(source):
    for name in (source, source.parent / "a", source.parent / "a*"):
        assert "run distgen import" in refused("info", name)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("pgen", "pgenlib", "pgen"),
        ("bgen", "bgen", "bgen"),
        ("bcf", "cyvcf2.cyvcf2", "vcf"),
        ("vcf.gz", "isal.igzip", "vcf"),
    ],
)
def test_a_missing_extra_names_its_install_command(name, module, extra, tmp_path, monkeypatch):
    source = WRITERS[name](tmp_path / "a", DOSAGES)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in refused("import", source, "--out", tmp_path / "a.vcz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.vcf", "a.ped"], "Name files of one format"),
        (["a.vcf", "b"], "Name files of one format"),
        (["a"], "Name files of one format"),
        (["a.ped", "--min-info", "0.8"], "neither dosages nor imputation quality"),
        (["b", "--min-info", "0.8"], "neither dosages nor imputation quality"),
        (["a.vcf", "--min-info", "80"], "from 0 to 1"),
        (["a.vcf", "--hard-call-threshold", "0.9"], "from 0 to 0.5"),
        (["a.vcf", "--sample", "a.sample"], "people of BGEN files"),
        (["a.vcf", "--exclude", "absent.txt"], "absent.txt does not exist"),
        (["a.vcf", "--extract", "b.fam"], "not in --extract: 40"),
        (["absent.vcf.gz"], "does not exist"),
        (["absent.pgen"], "does not exist"),
    ],
)
def test_mistakes(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("vcf", "ped"):
        WRITERS[name]("a", DOSAGES)
    write_fileset("b", DOSAGES)
    assert message in refused("import", *arguments, "--out", "a.vcz")
