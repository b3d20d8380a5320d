import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from distgen import DistgenError, Runtime, import_genotypes
from distgen.data.genotypes import open_genotypes
from distgen.data.genotypes.store_calls import CallChunks
from distgen.errors import StorageError
from distgen.runtime.files import File
from distgen.runtime.outputs import Unfinished
from tests.data.filesets import dosages_of, random_dosages, write_fileset
from tests.studies import run

DOSAGES = random_dosages(50, 21)
KILLED_IMPORT = """
import os, sys
import distgen
from distgen.data.genotypes import store_calls

store_calls._default_chunks = lambda n: (10, 12)
files = store_calls.CallChunks._files

def dying(self, chunk, block):
    yield from files(self, chunk, block)
    if (next(chunks, None)) is None:
        os.kill(os.getpid(), 9)

chunks, store_calls.CallChunks._files = iter(range(3)), dying
with distgen.Runtime(threads=1):
    distgen.import_genotypes(*sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("distgen.data.genotypes.store_calls._default_chunks", lambda n: (10, 12))


@pytest.fixture
def fileset(tmp_path):
    return write_fileset(tmp_path / "a", DOSAGES)


@pytest.fixture(params=["disk", "bucket"])
def out(request, tmp_path):
    return f"{tmp_path / 'out' if request.param == 'disk' else request.getfixturevalue('bucket')}/a.vcz"


def interrupt(fileset, out, error=StorageError):
    """Stop an import after three of its five chunks."""
    write, turns = CallChunks._write_chunk, iter(range(3))

    def failing(*arguments):
        if next(turns, None) is None:
            raise error("Cut off.")
        return write(*arguments)

    with pytest.MonkeyPatch.context() as patch, Runtime(threads=1), pytest.raises(error):
        patch.setattr(CallChunks, "_write_chunk", failing)
        import_genotypes(fileset, out)


def everything(out):
    return File(out.removesuffix("/a.vcz")).contents()


def test_a_killed_import_is_no_store_and_goes_on(fileset, out):
    assert subprocess.run([sys.executable, "-c", KILLED_IMPORT, fileset, out]).returncode == -9
    with pytest.raises(DistgenError, match=r"was cut off|neither a store"):
        open_genotypes(out)
    assert "3 chunks were kept" in run("import", fileset, "--out", out)
    assert np.array_equal(dosages_of(open_genotypes(out)), DOSAGES)
    assert not [name for name in everything(out) if "partial" in name]
    with pytest.raises(DistgenError, match="--overwrite"):
        import_genotypes(fileset, out)


def test_chunks_of_other_calls_are_never_kept(fileset, out):
    interrupt(fileset, out)
    bed = Path(f"{fileset}.bed")
    before = bed.stat()
    write_fileset(bed.with_suffix(""), DOSAGES[::-1])
    os.utime(bed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert import_genotypes(fileset, out)["resumed_chunks"] == 0
    assert np.array_equal(dosages_of(open_genotypes(out)), DOSAGES[::-1])


def test_chunks_of_other_options_are_never_kept(fileset, out):
    interrupt(fileset, out)
    assert import_genotypes(fileset, out, autosomes=29)["resumed_chunks"] == 0


def test_a_chunk_that_was_damaged_meanwhile_is_written_again(fileset, out):
    interrupt(fileset, out)
    name = next(name for name in everything(out) if "call_genotype_mask/" in name)
    File(out.removesuffix("a.vcz") + name).write(b"")
    assert import_genotypes(fileset, out)["resumed_chunks"] == 2


def test_an_import_that_a_rerun_cannot_mend_leaves_nothing(fileset, out):
    interrupt(fileset, out, DistgenError)
    assert not everything(out)


def test_two_imports_cannot_fill_one_folder(fileset, tmp_path, monkeypatch):
    monkeypatch.setattr(CallChunks, "write", lambda *_: import_genotypes(fileset, tmp_path / "a.vcz"))
    with pytest.raises(DistgenError, match="Another job is writing"):
        import_genotypes(fileset, tmp_path / "a.vcz")


def test_a_worker_that_cannot_see_the_folder_writes_nothing(fileset, tmp_path):
    work = Unfinished(File.at(tmp_path / "unshared/new"), File.at(tmp_path / "unshared/notes"))
    with pytest.raises(DistgenError, match="that every worker sees"):
        CallChunks.of(open_genotypes(fileset), None).write(work, 1)
    assert not (tmp_path / "unshared").exists()


def test_a_small_budget_runs_fewer_tasks_at_once(fileset, tmp_path, monkeypatch):
    monkeypatch.setattr("distgen.data.genotypes.store_calls.used_memory", lambda: 500)
    with Runtime(threads=8, memory=2000):
        assert CallChunks.of(open_genotypes(fileset), None).tasks_at_once(File.at(tmp_path)) == 1
        import_genotypes(fileset, tmp_path / "a.vcz")
    assert np.array_equal(dosages_of(open_genotypes(tmp_path / "a.vcz")), DOSAGES)


def test_the_command_takes_autosomes_and_shows_notes(tmp_path):
    prefix = write_fileset(tmp_path / "a", DOSAGES[:2], bim=["1 a 0 5 A G", "30 b 0 5 A G"])
    assert "30 as X" in run("import", prefix, "--out", tmp_path / "a.vcz", "--autosomes", 29)


def chunks_read(s3_server, genotypes):
    s3_server.requests.clear()
    dosages = dosages_of(genotypes)
    return dosages, sorted(path.partition(".vcz/")[2] for _, path in s3_server.requests)


def test_a_pass_over_a_bucket_reads_the_2_bit_copy_alone_unless_calls_changed(fileset, bucket, s3_server):
    import_genotypes(fileset, out := f"{bucket}/a.vcz")
    _, read = chunks_read(s3_server, open_genotypes(out))
    assert read == [f"distgen_cache/packed/{chunk}.0" for chunk in range(5)]
    for part in range(2):
        File(f"{out}/call_genotype/0.{part}.0").write(File(f"{out}/call_genotype/4.{part}.0").read())
    assert np.array_equal(dosages_of(open_genotypes(out)), np.vstack([DOSAGES[40:], DOSAGES[10:]]))


def test_a_worker_checks_an_uploaded_store_once(fileset, bucket, s3_server, tmp_path):
    import_genotypes(fileset, tmp_path / "a.vcz")
    for name in File.at(tmp_path / "a.vcz").contents():
        File(f"{bucket}/a.vcz/{name}").copy_from(tmp_path / "a.vcz" / name)
    task = pickle.dumps(open_genotypes(f"{bucket}/a.vcz"))
    assert "call_genotype/0.0.0" in chunks_read(s3_server, pickle.loads(task))[1]
    dosages, read = chunks_read(s3_server, pickle.loads(task))
    assert np.array_equal(dosages, DOSAGES) and len(read) == 5


def test_a_store_that_fails_mid_pass_is_not_taken_for_a_damaged_one(fileset, bucket, s3_server, impatient):
    import_genotypes(fileset, f"{bucket}/a.vcz")
    for failing in ("variant_id/.zarray", "checksum/0", "sample_id/0", "packed/2.0"):
        s3_server.fault = lambda method, path, failing=failing: path.endswith(failing) and "500 Broken"
        with pytest.raises(StorageError, match=failing):
            dosages_of(open_genotypes(f"{bucket}/a.vcz"))
