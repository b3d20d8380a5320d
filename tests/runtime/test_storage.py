import gzip
import json
import os
import re
import socket
import sys
import threading
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import numpy as np
import pytest

from distgen import Cohort, DistgenError, Runtime
from distgen.data.genotypes import open_genotypes
from distgen.errors import MissingFileError, StorageError, without_credentials
from distgen.runtime import bucket_clients
from distgen.runtime.files import File
from distgen.runtime.scratch import Scratch
from tests.data.filesets import dosages_of, random_dosages, write_fileset
from tests.services import ACCESS_KEY, SECRET_KEY
from tests.studies import refused


@pytest.fixture(params=["disk", "memory", "s3", "gs"])
def root(request, tmp_path, monkeypatch):
    if request.param in ("disk", "memory"):
        return File.at(tmp_path if request.param == "disk" else f"memory://{tmp_path.name}")
    # Google's XML interface, which obstore speaks, is S3's.
    account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    account |= {"gcs_base_url": request.getfixturevalue("s3_server").endpoint, "disable_oauth": True}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    monkeypatch.setenv("HOME", str(tmp_path))
    name = request.getfixturevalue("bucket").removeprefix("s3://")
    public = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{name}/*"}
    client = request.getfixturevalue("s3_server").client()
    client.put_bucket_policy(Bucket=name, Policy=json.dumps({"Statement": [public]}))
    return File.at(f"{request.param}://{name}/in/")


def test_every_file_system_behaves_alike(root):
    for name in ("a b/ü+1%.bed", "a b/2.bed", "a b.txt"):
        (root + f"/{name}").write(b"0123456789")
    file, folder = root + "/a b/ü+1%.bed", root + "/a b"
    assert (file.exists(), folder.exists(), (root + "/absent").exists()) == (True, False, False)
    assert (file.size(), file.read(2, 5), file.read(8, 20), file.read(-3)) == (10, b"234", b"89", b"789")
    with file.open() as stream:
        assert (stream.seek(-4, os.SEEK_END), stream.read(2), stream.read()) == (6, b"67", b"89")
    block, rows = file.read_rows(np.array([0, 2]), 3, offset=1)
    assert block[rows].tobytes() == b"123789"
    with pytest.raises(DistgenError, match="shorter"):
        file.read_rows(np.array([4]), 3)
    with pytest.raises(MissingFileError):
        (root + "/absent").read()
    assert sorted(root.names()) == ["a b", "a b.txt"]
    assert sorted(folder.contents()) == ["2.bed", "ü+1%.bed"]
    assert [match.read() for match in (root + "/a*/?.bed").glob()] == [b"0123456789"]
    folder.remove()
    assert list(root.contents()) == ["a b.txt"]


def test_scratch_in_a_bucket(bucket, s3_server):
    scratch = Scratch(f"{bucket}/scratch", "key")
    tile = np.random.default_rng(0).random((2100, 2100), np.float32)  # Large enough to travel in parts.
    scratch.write("tile", tile)
    assert scratch.sizes() == {"tile": tile.nbytes}
    scratch.read_into("tile", found := np.empty_like(tile))
    assert np.array_equal(found, tile)
    with pytest.raises(StorageError, match="--scratch"):
        scratch.read_into("absent", found)
    scratch.clear()
    assert not s3_server.keys(bucket)


def test_a_store_that_fails_now_and_then_is_survived(bucket, s3_server, impatient):
    turns = count()
    s3_server.fault = lambda *_: next(turns) % 3 < 2 and "503 Slow Down"
    (file := File(f"{bucket}/a")).write(b"content")
    assert (file.read(), File(bucket).names()) == (b"content", ["a"])


@pytest.mark.parametrize(
    ("status", "message", "most"),
    [("500 Broken", "keeps answering 500", 13), ("403 Forbidden", "403 Forbidden", 1)],
)
def test_a_failing_store_gives_one_message(bucket, s3_server, impatient, status, message, most):
    s3_server.fault = lambda *_: status
    assert re.search(f"{bucket}/cohort: .*{message}", refused("info", f"{bucket}/cohort"))
    assert len(s3_server.requests) == most
    with pytest.raises(StorageError, match=f"{bucket}/a: .*{message}") as raised:
        File(f"{bucket}/a").read()
    assert ACCESS_KEY not in str(raised.value) and SECRET_KEY not in str(raised.value)


@pytest.mark.parametrize(("listens", "message"), [(False, "cannot be reached"), (True, "does not answer")])
def test_an_unreachable_store_gives_one_message(s3_server, impatient, monkeypatch, listens, message):
    monkeypatch.setitem(bucket_clients.CLIENT, "read_timeout", "100ms")
    monkeypatch.setitem(bucket_clients.RETRY, "retry_timeout", timedelta(milliseconds=150))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert message in refused("info", "s3://cohorts/a.vcz")


def test_an_absent_bucket_is_refused_before_any_work(s3_server):
    assert "no such bucket" in refused("simulate", "--samples", 9, "--variants", 9, "--out", "s3://absent/a")


def test_a_missing_driver_names_its_extra(s3_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "distgen.runtime.bucket_clients", None)
    assert "pip install '.[cloud]'" in refused("info", "s3://never-opened/a")


def test_an_aws_profile_gives_the_keys_and_the_endpoint(bucket, s3_server, tmp_path, monkeypatch):
    File(f"{bucket}/a").write(b"content")
    settings = {name: os.environ[name.upper()] for name in ("aws_access_key_id", "aws_secret_access_key")}
    lines = [f"{name} = {value}" for name, value in (settings | {"endpoint_url": s3_server.endpoint}).items()]
    (tmp_path / "config").write_text("\n".join(["[profile biobank]", *lines]))
    for name in (*settings, "aws_endpoint_url"):
        monkeypatch.delenv(name.upper())
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "biobank")
    assert File(f"{bucket}/a").read() == b"content"
    monkeypatch.setenv("AWS_PROFILE", "misspelt")
    assert "(misspelt) could not be found" in refused("info", f"{bucket}/a")


def test_a_buckets_region_is_found(s3_server):
    from botocore.session import Session

    s3_server.client().create_bucket(
        Bucket="london", CreateBucketConfiguration={"LocationConstraint": "eu-west-2"}
    )
    assert bucket_clients.bucket_region(Session(), "london", "us-east-1") == "eu-west-2"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cret@bucket/a", "s3://bucket/a"),
        ("knn 'https://host:8443/a@b.bed?token' --seed 1", "knn 'https://host:8443/a@b.bed' --seed 1"),
        ("az://data/a?sv=1&sig=secret", "az://data/a"),
        ("s3://bucket/chr?.bed", "s3://bucket/chr?.bed"),
        ("abfss://data@account.dfs.core.windows.net/a", "abfss://data@account.dfs.core.windows.net/a"),
    ],
)
def test_credentials_are_taken_out_of_any_text(text, shown):
    assert without_credentials(text) == str(DistgenError(text)) == shown


def test_a_key_in_a_buckets_url_is_refused_unshown(s3_server):
    message = refused("info", "s3://key:hunter2@bucket/a")
    assert "come from the environment" in message and "hunter2" not in message


class SignedFiles(SimpleHTTPRequestHandler):
    """Serves ranges, to those who bring the signature."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        file = File(self.translate_path(path))
        if query != "sig=hunter2" or not file.exists():
            self.send_error(403)
            return
        first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
        content = file.read(int(first), int(last) + 1 if last else None)
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_signed_web_addresses_are_read_and_never_recorded(tmp_path):
    from distgen import KNN, import_genotypes, run

    dosages = random_dosages(60, 40)
    write_fileset(tmp_path / "a", dosages)
    import_genotypes(tmp_path / "a", tmp_path / "a.vcz")
    table = (
        open_genotypes(tmp_path / "a").samples.to_frame().assign(y=np.random.default_rng(0).normal(size=40))
    )
    (tmp_path / "y.csv.gz").write_bytes(gzip.compress(table.to_csv(index=False).encode()))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SignedFiles, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://me:hunter2@127.0.0.1:{server.server_port}/{{}}?sig=hunter2".format
        assert np.array_equal(dosages_of(open_genotypes(url("a.vcz"))), dosages)
        with Runtime(threads=1):
            cohort = Cohort(url("a.bed"), pheno=url("y.csv.gz"))
            run(KNN(method="minque0"), cohort, tmp_path / "run", command=f"distgen knn {url('a.bed')}")
        message = refused("info", url("absent"))
        server.shutdown()
    written = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*.*"))
    assert b"127.0.0.1" in written and b"hunter2" not in written + message.encode()
    with pytest.raises(StorageError, match=r"127\.0\.0\.1"):
        open_genotypes(url("a.vcz"))
