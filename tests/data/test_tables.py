import csv
import gzip
import io
import os
import threading

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from distgen import Cohort
from distgen.data import delimited
from distgen.data.tables import Table, without_credentials, write_table
from tests.data.small_cohorts import NAN, people, refusal, write

CLEAN = "FID\tIID\ty\tsite\nf\ta\t1.5\tLeeds\nf\tb\tNA\tYork\ng\tc\t-2\tLeeds\n"
GENOTYPES = people(["f a", "f b", "g c"])


def read(source):
    cohort = Cohort(GENOTYPES, pheno=source, trait="y", covar_name="site")
    assert_array_equal(cohort.trait.values, [1.5, NAN, -2])
    assert cohort.covariates["site"].tolist() == ["Leeds", "York", "Leeds"]
    return cohort


def quoted(delimiter):
    return "".join(delimiter.join(f'"{cell}"' for cell in line.split()) + "\n" for line in CLEAN.splitlines())


FORMS = {
    "tabs": CLEAN,
    "spaces": CLEAN.replace("\t", " "),
    "commas": CLEAN.replace("\t", ","),
    "semicolons": CLEAN.replace("\t", ";"),
    "aligned": "".join("".join(f"{cell:>8}" for cell in line.split()) + " \n" for line in CLEAN.splitlines()),
    "padded commas": CLEAN.replace("\t", " , "),
    "padded tabs": CLEAN.replace("\t", "\u00a0\t "),
    "tabs and spaces": "".join(line.replace("\t", " ", 1) for line in CLEAN.splitlines(True)),
    "header with spaces": CLEAN.replace("\t", " ", 3),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "crlf and spaces": CLEAN.replace("\t", "  ").replace("\n", " \r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "no last newline": CLEAN.strip(),
    "empty rows": "\n\t\t\t\n" + CLEAN.replace("\n", "\n\n  \n\t\t\t\n"),
    "comments": "## made by hand\n# in 2020\n" + CLEAN + "# the end\n",
    "quoted commas": quoted(","),
    "quoted spaces": quoted(" "),
    "closing delimiter": CLEAN.replace("\t", ",").replace("\n", ",\n"),
    "empty cell": CLEAN.replace("NA", ""),
    "empty cell between spaces": CLEAN.replace("NA", "").replace("\t", " "),
    "row names": "".join(f'"{i or ""}",{line}' for i, line in enumerate(quoted(",").splitlines(True))),
    "note over two lines": 'FID,IID,y,site,note\nf,a,1.5,Leeds,"one,\ntwo"\nf,b,,York,\ng,c,-2,Leeds,\n',
}


@pytest.mark.parametrize("block_bytes", [delimited.BLOCK_BYTES, 50])
@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(tmp_path, monkeypatch, form, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    assert read(write(tmp_path, FORMS[form])).provenance()["inputs"][0]["rows"] == 3


def test_gzip_parquet_frames_and_urls(tmp_path):
    frame = pd.read_csv(write(tmp_path, CLEAN), sep="\t")
    frame.to_parquet(tmp_path / "plain.parquet")
    frame.set_index(["FID", "IID"]).to_parquet(tmp_path / "indexed.pq")
    fsspec.filesystem("memory").pipe("tables/traits.tsv", CLEAN.encode())
    for source in (
        write(tmp_path, gzip.compress(CLEAN.encode()), "table.tsv.gz"),
        tmp_path / "plain.parquet",
        tmp_path / "indexed.pq",
        "memory://tables/traits.tsv",
        frame,
        frame.convert_dtypes(),
        frame.astype(object),
        frame.set_index(["FID", "IID"]),
        frame.drop(columns="FID").set_index("IID").rename_axis(None),
    ):
        read(source)


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    read(pipe)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "FID;IID;y;site\nf;a;1,5;x\nf;b;2,5;x\n",
            "line 2, column 'y', holds '1,5', a number with a decimal",
        ),
        ("FID IID y site\nf a 1 x\nf b 2,5 x\n", "line 3, column 'y', holds '2,5', a number with a decimal"),
        ("Traits of 2020\n" + CLEAN, "title"),
        ("Samples,,,\n" + CLEAN.replace("\t", ","), "title"),
        ('"FID" "IID" "y"\n"1" "f" "a" 1\n"2" "f" "b" 2\n', "row.names"),
        (CLEAN + "\nh\td\t3\n", "line 6, has 3 columns, and the first line has 4"),
        (CLEAN.replace("\t", ",") + "h,d,3,5,x\n", "line 5, has 5 columns"),
        (CLEAN.replace("York", '"York'), "line 3, opens a quote"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("York", "Köln").encode("latin-1"), "UTF-8"),
        (gzip.compress(CLEAN.encode()), ".gz"),
        (b"PAR1\x15\x04 cut short", "Parquet"),
        ("", "is empty"),
        ("FID IID y site\n", "no rows"),
        (CLEAN.replace("site", "y"), "several columns named 'y'"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, expected):
    message = refusal(read, write(tmp_path, text))
    assert "table.txt" in message
    assert expected in message


def test_unreadable_files(tmp_path):
    assert "absent does not exist" in refusal(read, tmp_path / "absent")
    assert f"Cannot read {tmp_path}" in refusal(read, tmp_path)
    assert "Cannot read" in refusal(read, write(tmp_path, gzip.compress(CLEAN.encode())[:-12], "cut.gz"))


def test_lines_are_counted_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    text = "\n# note\nIID  y\n" + "".join(f" p{i}  {i}\n" + "  \n" * (i % 3 == 0) for i in range(200))
    cells = Table(write(tmp_path, text), "--pheno").read([0], header=True)[0]
    assert cells.tolist() == [f"p{i}" for i in range(200)]
    assert [text.splitlines()[line - 1].split()[0] for line in cells.index] == cells.tolist()
    broken = Table(write(tmp_path, text + "p200\n"), "--pheno")
    assert f"line {len(text.splitlines()) + 1}," in refusal(broken.read, [0], header=True)


def test_only_the_chosen_columns_of_a_wide_table_are_read(tmp_path):
    others = [f"field_{i}_instance_0" for i in range(8000)]
    junk = ["1", "word"] * 4000
    rows = [["eid", *others, "y"], ["a", *junk, "4"], ["c", *junk[::-1], "6"]]
    path = write(tmp_path, "".join(",".join(row) + "\n" for row in rows))
    assert_array_equal(Cohort(GENOTYPES, pheno=path, trait="y").trait.values, [4, NAN, 6])


def test_fingerprint_follows_the_cells_that_were_read(tmp_path):
    def fingerprint(text):
        return Cohort(GENOTYPES, pheno=write(tmp_path, text), trait="y").provenance()["inputs"][0][
            "fingerprint"
        ]

    assert fingerprint(CLEAN) == fingerprint(FORMS["commas"].replace("York", "Hull"))
    assert fingerprint(CLEAN) != fingerprint(CLEAN.replace("1.5", "1.6"))


def test_credentials_are_stripped():
    assert without_credentials("ftp://me:p@ss@example.org/a.tsv?token=1") == "ftp://example.org/a.tsv"
    assert without_credentials("/data/me@lab/a?.tsv") == "/data/me@lab/a?.tsv"
    fsspec.filesystem("memory").pipe("me:secret@tables/traits.tsv", CLEAN.encode())
    assert "secret" not in str(read("memory://me:secret@tables/traits.tsv").provenance())
    assert "secret" not in refusal(read, "memory://me:secret@tables/absent.tsv")


def test_written_table(tmp_path):
    frame = pd.DataFrame(
        {
            "IID": ["007", "1e3", "NA", '-a"b'],
            "value": [0.1, NAN, -1 / 3, 1e-300],
            "count": [1, 2, 3, -4],
            "name": pd.Categorical(["=1+1", None, "a\tb", "-1.5"]),
        }
    )
    write_table(frame, tmp_path / "out.tsv")
    with (tmp_path / "out.tsv").open() as stream:
        assert list(csv.reader(stream, delimiter="\t")) == [
            ["IID", "value", "count", "name"],
            ["007", "0.1", "1", "'=1+1"],
            ["1e3", "NA", "2", "NA"],
            ["NA", repr(-1 / 3), "3", "a\tb"],
            ['-a"b', "1e-300", "-4", "-1.5"],
        ]
    write_table(frame[:0].set_index("IID"), tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_text() == "IID\tvalue\tcount\tname\n"


def test_long_table_is_written_whole(tmp_path):
    values = np.random.default_rng(0).normal(size=270_000)
    write_table(pd.DataFrame({"y": values}), tmp_path / "out.tsv")
    assert_array_equal(np.loadtxt(tmp_path / "out.tsv", skiprows=1), values)


def test_only_the_chosen_columns_of_parquet_are_read(tmp_path):
    frame = pd.DataFrame({"eid": ["a", "c"], "junk": ["word" * 50, "x"], "y": [4.5, 6]})
    content = bytearray(frame.to_parquet())
    junk = pyarrow.parquet.read_metadata(io.BytesIO(content)).row_group(0).column(1)
    content[junk.dictionary_page_offset : junk.data_page_offset] = b"\xff" * (
        junk.data_page_offset - junk.dictionary_page_offset
    )
    path = write(tmp_path, bytes(content))
    assert_array_equal(Cohort(GENOTYPES, pheno=path, trait="y").trait.values, [4.5, NAN, 6])
    assert "table.txt" in refusal(Cohort, GENOTYPES, pheno=path, trait="junk")
