import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from distgen import Cohort, DistgenError, load
from distgen.errors import StorageError
from distgen.runtime.files import File
from distgen.runtime.outputs import open_large, staged_files, staged_folder
from tests.studies import run


def write_folder(out, text, *, overwrite=False):
    with staged_folder(out, owns=["marker", "*.tsv"], overwrite=overwrite) as folder:
        for name in ("marker", f"{text}.tsv", "z.tsv"):
            (folder / name).write_text(text)


def write_set(out, text, *, overwrite=False):
    with staged_files(f"{out}/m", ["arker", ".tsv", "z.tsv"], overwrite=overwrite) as prefix:
        with open_large(f"{prefix}arker", 10) as stream:
            stream.write(text.encode())
        for suffix in (".tsv", "z.tsv"):
            Path(prefix + suffix).write_text(text)


def held(out):
    return {name: File(f"{out}/{name}").read().decode() for name in File(out).contents()}


@pytest.mark.parametrize("write", [write_folder, write_set])
def test_wherever_an_upload_stops_no_mixture_is_a_result(write, bucket, s3_server, impatient):
    for allowed in range(30):
        write(out := f"{bucket}/{allowed}", "old")
        s3_server.requests.clear()

        def fault(method, path, allowed=allowed):
            changes = sum(method not in ("GET", "HEAD") for method, _ in s3_server.requests)
            return changes > allowed and "403 Forbidden"

        s3_server.fault = fault
        try:
            write(out, "new", overwrite=True)
            break
        except StorageError:
            s3_server.fault = None
        if "marker" in (found := held(out)):
            assert [text for text in found.values() if text] == 3 * [found["marker"]]
            with pytest.raises(DistgenError, match="--overwrite"):
                write(out, "again")
        else:
            write(out, "again")
            assert list(held(out).values()) == 3 * ["again"]
    assert allowed > 8 and list(held(out).values()) == 3 * ["new"]


def test_nothing_foreign_in_a_bucket_is_touched(bucket):
    for name in ("out/mine.tsv", "out/thesis.tex", "out2/marker", "logs/job.log", "set/m.tsv"):
        File(f"{bucket}/{name}").write(b"the user's")
    before = held(bucket)
    with pytest.raises(DistgenError, match="--overwrite"):
        write_folder(f"{bucket}/out", "new")
    with pytest.raises(DistgenError, match=r"holds thesis\.tex"):
        write_folder(f"{bucket}/out", "new", overwrite=True)
    with pytest.raises(DistgenError, match="is a file"):
        write_folder(f"{bucket}/logs/job.log", "new", overwrite=True)
    with pytest.raises(DistgenError, match="--overwrite"):
        write_set(f"{bucket}/set", "new")
    assert held(bucket) == before
    write_folder(f"{bucket}/logs", "new")
    assert before.items() < held(bucket).items()


def test_a_large_file_streams_and_is_unseen_until_the_end(bucket, s3_server):
    block = np.zeros(5 << 20, np.uint8)
    with staged_files(f"{bucket}/k", [".bin"], overwrite=False) as prefix:
        with open_large(f"{prefix}.bin", 4 * block.size) as stream:
            for value in range(4):
                block[:] = value
                stream.write(block.data)
        assert not list(Path(prefix).parent.iterdir()) and not s3_server.keys(bucket)
    assert File(f"{bucket}/k.bin").read() == np.repeat(np.arange(4, dtype=np.uint8), block.size).tobytes()


def test_every_command_reads_and_writes_a_bucket_as_it_does_a_disk(bucket, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    copied, copy = [], File.copy_from
    monkeypatch.setattr(File, "copy_from", lambda file, path: copied.append(path.suffix) or copy(file, path))
    for root in (bucket, tmp_path):
        store, trait = f"{root}/c.vcz", ("--pheno", f"{root}/c.pheno.tsv")
        run("simulate", "--samples", 120, "--variants", 300, "--out", f"{root}/c")
        run("import", f"{root}/c*.bed", "--out", store)
        run("split", store, "--out", f"{root}/split.tsv")
        run("topology", store, "--genes", f"{root}/c.genes.tsv", "--out", f"{root}/topology.csv")
        run("kernel", store, "--out", f"{root}/k")
        run("knn", "--grm", f"{root}/k", *trait, "--method", "minque0", "--out", f"{root}/grm")
        printed = run(
            "knn", store, "--split", f"{root}/split.tsv", "--method", "minque0", "--out", f"{root}/run"
        )
        assert f"{root}/run/report.html" in printed
        run("predict", f"{root}/run", f"{root}/c", "--out", f"{root}/new")
    assert ".tsv" in copied and not {".bed", ".bin"} & set(copied)  # Those never touch the disk.
    remote, local = File(bucket).contents(), File.at(tmp_path).contents()
    assert {name for name in remote if "/stamp/" not in name} == set(local)
    for name in local:
        if not name.endswith(("summary.json", "model.json", "report.html")):
            assert File(f"{bucket}/{name}").read() == (tmp_path / name).read_bytes(), name
    assert json.loads(File(f"{bucket}/run/summary.json").read())["inputs"][0]["path"] == f"{bucket}/c.vcz"
    load(tmp_path / "run").save(f"{bucket}/saved")
    cohort = Cohort(tmp_path / "c")
    assert load(f"{bucket}/saved").predict(cohort).equals(load(f"{bucket}/run").predict(cohort))


def test_what_killed_jobs_leave_is_removed_or_named(tmp_path, caplog):
    script = "with staged_files(sys.argv[1], [''], overwrite=False): os.kill(os.getpid(), 9)"
    imports = "import os, sys\nfrom distgen.runtime.outputs import staged_files\n"
    subprocess.run([sys.executable, "-c", imports + script, tmp_path / "killed"])
    assert len(list(tmp_path.iterdir())) == 1
    elsewhere = [tmp_path / f".distgen-partial-elsewhere-{age}" for age in ("new", "old")]
    for folder in elsewhere:
        folder.mkdir()
    os.utime(elsewhere[1], (0, 0))
    with staged_files(tmp_path / "running", [""], overwrite=False) as running:
        Path(running).touch()
        write_folder(tmp_path / "out", "new")
    assert set(tmp_path.iterdir()) == {*elsewhere, tmp_path / "running", tmp_path / "out"}
    assert "elsewhere-old" in caplog.text and "elsewhere-new" not in caplog.text
