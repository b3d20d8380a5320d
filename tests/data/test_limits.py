"""Sizes past the stated limits, and small files that claim or unpack to absurd ones."""

import gzip
import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

from distgen import Cohort, Runtime, load, read_topology
from distgen.data.annotations import read_genes
from distgen.data.annotations.sets import read_sets
from distgen.data.genotypes import open_genotypes
from distgen.data.limits import LIMITS
from tests import reference
from tests.data.filesets import random_dosages, write_fileset
from tests.data.small_cohorts import people, refusal, write
from tests.studies import refused

ROOT = Path(__file__).parents[2]


def test_the_manual_states_every_limit():
    rows = re.findall(
        r"^\| ([A-Z][a-z ]+) \| ([\d,]+) \|", (ROOT / "docs/limits.md").read_text(), re.MULTILINE
    )
    assert {name.lower(): int(count.replace(",", "")) for name, count in rows} == LIMITS


def trait(path):
    return Cohort(people(3), pheno=path, trait=1)


@pytest.mark.parametrize("read", [trait, read_genes, read_sets, read_topology])
def test_a_line_without_an_end(tmp_path, monkeypatch, read):
    monkeypatch.setitem(LIMITS, "bytes on one line", 1000)
    path = write(tmp_path, gzip.compress(b"x" * (1 << 20)) * 2000, "endless.gz")
    assert "endless.gz: it has a line longer than the limit of 1,000 bytes" in refusal(read, path)


@pytest.mark.parametrize("read", [trait, read_sets])
def test_text_that_unpacks_past_the_memory_budget(tmp_path, read):
    content = gzip.compress(b"IID\ty\n") + gzip.compress((b"x" * 1000 + b"\t1\n") * 1000) * 5000
    with Runtime(threads=1, memory="8MB"):
        message = refusal(read, write(tmp_path, content, "five_gigabytes.gz"))
    assert re.search(r"five_gigabytes\.gz.* needs [\d.]+ MiB of memory", message)


def test_too_many_columns_rows_and_samples(tmp_path, monkeypatch):
    assert "gives 2,000,001 columns, and the limit is 1,000,000" in refusal(
        trait, write(tmp_path, "a," * 2_000_000)
    )
    prefix = write_fileset(tmp_path / "a", random_dosages(2, 5))
    reference.write_grm(prefix, np.eye(5), people(5).samples)
    monkeypatch.setitem(LIMITS, "samples", 4)
    assert "a.fam gives 5 samples, and the limit is 4" in refusal(open_genotypes, prefix)
    assert "a.grm.id gives 5 samples, and the limit is 4" in refusal(Cohort, grm=prefix)
    monkeypatch.setitem(LIMITS, "rows", 2)
    assert "gives 3 rows, and the limit is 2" in refusal(trait, write(tmp_path, "IID y\np0 1\np1 2\n"))


def test_many_ids_beside_a_small_kernel(tmp_path):
    write(tmp_path, "".join(f"f p{i}\n" for i in range(100_000)), "k.grm.id")
    write(tmp_path, bytes(12), "k.grm.bin")
    assert "has 12 bytes, and the 100,000 people of its .grm.id need 20,000,200,000" in refusal(
        Cohort, grm=tmp_path / "k"
    )


def claiming_rows(table, claimed):
    """A Parquet file whose footer says that its 77 rows are so many."""

    def coded(number):
        groups = [(2 * number >> shift) & 127 for shift in range(0, (2 * number).bit_length(), 7)]
        return b"\x16" + bytes([*(group | 128 for group in groups[:-1]), groups[-1]])

    pyarrow.parquet.write_table(table.take([0] * 77), stream := io.BytesIO())
    content = stream.getvalue()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8].replace(coded(77), coded(claimed))
    return content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def test_parquet_that_claims_too_many_rows(tmp_path):
    table = pa.table({"IID": ["p0"], "y": [1.5]})
    assert "gives 1,000,000,000,000 rows" in refusal(trait, write(tmp_path, claiming_rows(table, 10**12)))
    with Runtime(memory="4GB"):
        assert "needs 14.90 GiB" in refusal(trait, write(tmp_path, claiming_rows(table, 10**9)))


def test_arrays_that_claim_or_unpack_to_too_much(tmp_path):
    ids = {"samples": ["p0", "p1"], "names": ["A"]}
    np.savez_compressed(tmp_path / "zeros.npz", values=np.zeros((2, 2000, 1000), np.int8), **ids)
    np.savez(tmp_path / "claim.npz", **ids)
    with zipfile.ZipFile(tmp_path / "claim.npz", "a") as archive, archive.open("values.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**8)}
        np.lib.format.write_array_header_1_0(member, header)
    for read in (lambda path: Cohort(features=path), lambda path: Cohort(people(2), pheno=path)):
        assert "claim.npz needs the arrays" in refusal(read, tmp_path / "claim.npz")
        with Runtime(memory="1MB"):
            assert "zeros.npz needs 3.82 MiB" in refusal(read, tmp_path / "zeros.npz")


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((10**12, 2), "1,000,000,000,000 variants"),
        ((2, 10**12), "nodes in a layer"),
        ((3 * 10**9, 2), "needs 111"),
    ],
)
def test_a_mask_of_an_absurd_shape(tmp_path, shape, message):
    scipy.sparse.save_npz(tmp_path / "mask", scipy.sparse.coo_matrix(([1], ([0], [0])), shape))
    with Runtime(memory="4GB"):
        assert re.search(rf"mask\.npz.* {message}", refusal(read_topology, tmp_path / "mask.npz"))


@pytest.mark.parametrize(
    "text",
    [
        "layer0_node,layer999999999_node\n0,0\n",
        "source,target\n" + "".join(f"n{i},n{i + 1}\n" for i in range(5000)),
        "layer,source,target\n" + "".join(f"{i},n{i},n{i + 1}\n" for i in range(5000)),
    ],
    ids=["paths", "edges", "layers"],
)
def test_a_topology_of_an_absurd_depth(tmp_path, text):
    assert "layers, and the limit is 100" in refusal(read_topology, write(tmp_path, text))


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [
        ((4, 10**13), (1, 100), "gives 10,000,000,000,000 variants"),
        ((10**13, 4), (1, 4), "gives 10,000,000,000,000 samples"),
        ((4, 10**9), (1, 100), "needs 37.25 GiB"),
        ((4, 6), (1, 6), "holds 1 chunks, and its matrix of 4 × 6 needs 4"),
        ((4, 6), None, "holds 0 bytes, and its matrix of 4 × 6 needs 24"),
    ],
)
def test_a_gennet_folder_that_claims_what_it_does_not_hold(tmp_path, shape, chunks, message):
    with h5py.File(tmp_path / "genotype.h5", "w") as file:
        matrix = file.create_dataset("data", shape, np.int8, chunks=chunks)
        if chunks:
            matrix[0, :4] = 1
    write(tmp_path, "patient_id,genotype_row\na,0\nb,1\n", "subjects.csv")
    with Runtime(memory="4GB"):
        assert f"genotype.h5 {message}" in refusal(open_genotypes, tmp_path)


@pytest.mark.parametrize(
    "option", ["samples", "variants", "traits", "populations", "family-size", "gene-count", "causal-count"]
)
def test_simulate_refuses_absurd_counts(tmp_path, option):
    message = refused(
        "simulate", "--samples", 10, "--variants", 10, f"--{option}", 10**30, "--out", tmp_path / "a"
    )
    assert f"--{option} gives 1,000," in message
    assert not list(tmp_path.iterdir())


def test_simulate_refuses_what_the_disk_cannot_hold(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    message = refused("simulate", "--samples", 200, "--variants", 200, "--out", tmp_path / "a")
    assert "a.bed needs 9.77 kiB, and its disk has 1.95 kiB free" in message
    assert not list(tmp_path.iterdir())


def stored(tmp_path, name):
    return Path(shutil.copytree(ROOT / "tests/stored/format1/models" / name, tmp_path / "model"))


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("gennet_binary", {"channels": 10**9}, "gives 1,000,000,000 channels"),
        ("gennet_binary", {"channels": 3}, "damaged"),
        ("fnn", {"knots": 10**6}, "gives 1,000,000 knots"),
        ("fnn_curve", {"output_knots": 10**6}, "gives 1,000,000 knots"),
        ("nn_binary", {"layers": [10**9]}, "from 2 to 4096"),
        ("knn_linear", {"colour": 1}, "damaged.*colour"),
    ],
)
def test_a_model_whose_parameters_do_not_fit_it(tmp_path, name, parameters, message):
    path = stored(tmp_path, name) / "model.json"
    manifest = json.loads(path.read_bytes())
    manifest["parameters"] |= parameters
    path.write_text(json.dumps(manifest))
    assert re.search(message, refusal(load, path.parent))


def test_a_models_files_that_claim_too_much(tmp_path):
    folder = stored(tmp_path, "knn_linear")
    variants = folder / "model.variants.parquet"
    variants.write_bytes(claiming_rows(pa.table(pd.read_parquet(variants)), 10**12))
    assert "model.variants.parquet gives 1,000,000,000,000 rows" in refusal(load, folder)
    header = json.dumps(
        {"beta": {"dtype": "F64", "shape": [10**12], "data_offsets": [0, 8 * 10**12]}}
    ).encode()
    for name, content in [
        ("model.safetensors", (1 << 60).to_bytes(8, "little")),
        ("model.safetensors", len(header).to_bytes(8, "little") + header),
        ("model.json", b"[" * 100_000),
        ("model.json", b"[]"),
    ]:
        (folder / name).write_bytes(content)
        assert "incomplete or damaged" in refusal(load, folder)


def test_a_changed_weight_or_another_models_file_is_noticed(tmp_path):
    load(stored(tmp_path, "knn_linear")).save(folder := tmp_path / "again")
    content = (weights := folder / "model.safetensors").read_bytes()
    weights.write_bytes(content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])
    assert "model.safetensors is not the file that model.json was written with" in refusal(load, folder)
    weights.write_bytes(content)
    shutil.copy(ROOT / "tests/stored/format1/models/fnn/model.variants.parquet", folder)
    assert "model.variants.parquet is not the file" in refusal(load, folder)
