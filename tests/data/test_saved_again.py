"""Every reader's file as people, Windows and spreadsheets save it: the clean file's meaning, or the cause."""

import csv
import gzip
import io
import lzma
import re
import zipfile

import pandas as pd
import pytest

from distgen import Cohort, DistgenError, build_topology
from distgen.data.annotations import read_genes
from distgen.data.genotypes import open_genotypes
from tests.data.annotations import genotypes
from tests.data.filesets import random_dosages, write_fileset
from tests.data.readers import READERS
from tests.data.small_cohorts import iids, people, refusal, write, write_column


def typed(rows, delimiter="\t", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def exported(rows, delimiter="\t", **options):
    """As a spreadsheet does it: rows of one length, Windows line ends, and quotes around a comma."""
    text, width = io.StringIO(), max(map(len, rows))
    csv.writer(text, delimiter=delimiter, **options).writerows(
        row + [""] * (width - len(row)) for row in rows
    )
    return re.sub(r'(?m)(?:^|(?<=\t))([^\t"\r\n]*,[^\t"\r\n]*)(?=\t)', r'"\1"', text.getvalue())


def changed(rows, old, new):
    return [[re.sub(old, new, cell) for cell in row] for row in rows]


TABBED = {
    "clean": typed,
    "Windows": lambda rows: "\ufeff" + typed(rows, end="\r\n") + "\r\n",
    "old Mac": lambda rows: typed(rows, end="\r"),
    "no last newline": lambda rows: typed(rows).rstrip("\n"),
    "empty lines": lambda rows: "\n" + typed(rows, end="\n \n") + "\n\n",
    "spaces at the end": lambda rows: typed(rows, end="  \n"),
    "tab at the end": lambda rows: typed(rows, end="\t\n"),
    "exported": exported,
    "exported with empty rows": lambda rows: exported([*rows[:2], [""], *rows[2:], [""], [""]]),
    "comments": lambda rows: "# checked in May, by Ann\n" + typed(rows) + "# the end\n",
}
OTHERWISE_DIVIDED = {
    "CSV": lambda rows: "\ufeff" + exported(rows, ","),
    "semicolons": lambda rows: exported(rows, ";"),
    "semicolons, announced": lambda rows: "sep=;\r\n" + exported(rows, ";"),
    "all quoted": lambda rows: exported(rows, ",", quoting=csv.QUOTE_ALL),
    "padded": lambda rows: typed([[f"{cell}\u00a0 " for cell in row] for row in rows]),
    "empty column": lambda rows: exported([[*row, "", ""] for row in rows], ","),
}


@pytest.mark.parametrize(
    ("name", "form"),
    [
        (name, form)
        for name, reader in READERS.items()
        for form in (TABBED if reader.tabs_only else TABBED | OTHERWISE_DIVIDED)
    ],
)
def test_the_same_meaning(tmp_path, name, form):
    reader = READERS[name]
    text = (TABBED | OTHERWISE_DIVIDED)[form](reader.rows)
    assert reader.read(write(tmp_path, text, reader.name)) == reader.meaning


def zipped(content):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("sheet1.xml", content)
    return archive.getvalue()


@pytest.mark.parametrize("name", READERS)
def test_compressed_and_otherwise_encoded(tmp_path, name):
    reader = READERS[name]
    text = typed(reader.rows)
    for suffix in (".gz", ".GZ", ".bgz"):
        assert (
            reader.read(write(tmp_path, gzip.compress(text.encode()), reader.name + suffix)) == reader.meaning
        )
    for suffix, content, cause in [
        ("", text.encode("utf-16"), "UTF-8"),
        (".xlsx", zipped(text), "Save it as tab-separated text"),
        (".zip", zipped(text), "Unzip it"),
        (".gz", text, "Not a gzipped file"),
        (".gz", gzip.compress(text.encode())[:-9], "ended before"),
        (".xz", lzma.compress(text.encode())[::-1], "Cannot read"),
    ]:
        message = refusal(reader.read, write(tmp_path, content, reader.name + suffix))
        assert reader.name in message
        assert cause in message


CHANGES = {
    "title": (lambda rows: exported([["Our study of 2024"], [""], *rows]), "title|no link"),
    "decimal commas": (lambda rows: exported(changed(rows, r"(?<=\d)\.(?=\d)", ","), ";"), "decimal comma"),
    "thousands": (lambda rows: exported(changed(rows, r"^(\d)(\d{3})\.", r"\1,\2."), ","), "number"),
    "millions": (
        lambda rows: exported(changed(rows, r"^(1)(\d{3})(\d{3})$", r"\1.\2.\3")),
        "very like|whole",
    ),
    "lost zeros": (lambda rows: exported(changed(rows, "^007$", "7")), "leading zeros"),
    "ID as a date": (lambda rows: exported(changed(rows, "^1-2$", "2-Jan")), "spreadsheet has made a date"),
    "rounded": (lambda rows: exported(changed(rows, r"^1\d{6}$", "1E+06")), "rounded|all its digits"),
    "another accent": (lambda rows: exported(changed(rows, "ë", "e\u0308")), "very like"),
    "Latin-1": (lambda rows: exported(rows).encode("latin-1"), "UTF-8"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", [name for name, reader in READERS.items() if not reader.tabs_only])
def test_the_same_meaning_or_the_cause(tmp_path, name, change):
    reader, (save, cause) = READERS[name], CHANGES[change]
    try:
        found = reader.read(write(tmp_path, save(reader.rows), reader.name))
    except DistgenError as error:
        assert reader.name in str(error)
        assert re.search(cause, str(error))
    else:
        assert found == reader.meaning


SPOILED = ["1-Mar", "Mar-01", "01. Mrz", "01-mars", "3/1/2024", "2024-03-01 00:00:00", "45352", "2.31E+19"]


@pytest.mark.parametrize("spoiled", [*SPOILED, "#N/A", "#NAME?", "NA"])
@pytest.mark.parametrize("name", ["topology", "edge list", "gene table", "gene list", "BED"])
def test_a_gene_that_lost_its_name_is_refused(tmp_path, name, spoiled):
    reader = READERS[name]
    path = write(tmp_path, exported(changed(reader.rows, "MARCH1", spoiled)), reader.name)
    assert re.search(rf"line [123], column '\w+', holds '{re.escape(spoiled)}'", refusal(reader.read, path))


@pytest.mark.parametrize("spoiled", SPOILED)
def test_a_set_that_lost_a_gene_to_a_spreadsheet_says_so(tmp_path, spoiled):
    genes = write(tmp_path, typed(READERS["gene list"].rows))
    sets = write(tmp_path, exported(changed(READERS["GMT"].rows, "MARCH1", spoiled)), "sets.gmt")
    notes = build_topology(genotypes(), genes=genes, sets=sets).summary["notes"]
    assert f"A spreadsheet has made dates or numbers of some: '{spoiled}'" in notes[0]


def test_names_that_only_resemble_dates_are_kept(tmp_path):
    for names in (
        ["14-3-3", "5-HTT", "sep-1", "MARCH1", "2310009E13Rik", "7SK", "na"],
        ["45352", "672", "A"],
    ):
        path = write(tmp_path, "".join(f"1 5 9 {name}\n" for name in names))
        assert read_genes(path)["name"].tolist() == names


@pytest.mark.parametrize("option", ["keep", "remove"])
@pytest.mark.parametrize(
    ("person", "saved"),
    [
        ("1234567890123456789", "1234567890123450000"),
        ("123456789012", "1,23457E+11"),
        ("12.10", "12.1"),
        ("3-12", "12. Mrz"),
        ("3/12", "3/12/2024"),
        ("-A12", "#NAME?"),
        ("1000001", "1 000 001"),
        ("12", "１２"),
        ("1-2 x", "2-Jan\tx"),
    ],
)
def test_one_spoiled_id_among_sound_ones(tmp_path, option, person, saved):
    rows = [["FID", "IID"], ["G", "a"], saved.split("\t"), ["G", "b"]]
    path = write(tmp_path, exported([row[-len(rows[2]) :] for row in rows], quoting=csv.QUOTE_ALL))
    assert "line 3" in refusal(Cohort, people(["G a", "G b", person]), **{option: path})


@pytest.mark.parametrize(
    "ids",
    [
        ["2020-01-15", "2020-01-16", "2020-01-17"],
        ["1000000000000011", "1000000000000012", "1000000000000010"],
    ],
)
def test_ids_that_only_look_spoiled_are_other_people(ids):
    assert iids(Cohort(people(ids[:2]), keep=pd.DataFrame({"IID": ids[1:]}))) == ids[1:2]


def test_ditto_marks_do_not_swallow_the_people_between_them(tmp_path):
    path = write(tmp_path, 'IID\ty\tnote\np0\t1.5\tfasting\np1\t2.5\t"\np2\t3.5\t\np3\t4.5\t"\n')
    assert "line 3, opens a quote" in refusal(Cohort, people(4), pheno=path, trait="y")
    assert "line 2, opens a quote" in refusal(Cohort, people(4), remove=write(tmp_path, 'p0\n"p1\np2"\n'))


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#####"])
def test_a_formulas_error_is_no_category(tmp_path, error):
    path = write_column(tmp_path, ["Leeds", error, "York"], "centre")
    assert f"line 3, column 'centre', holds '{error}'" in refusal(Cohort, people(3), covar=path)
    assert Cohort(people(3), covar=path, na=error).covariates["centre"].isna().tolist() == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("mark", ["-", "?", "Prefer not to answer"])
def test_no_answer_is_no_third_class(tmp_path, mark):
    path = write_column(tmp_path, ["Yes", "No", mark, "No"])
    assert f"line 4, column 'y', holds '{mark}'" in refusal(Cohort, people(4), pheno=path)
    assert Cohort(people(4), pheno=path, na=mark).trait.levels == ("No", "Yes")
    assert Cohort(people(4), pheno=path, categorical="y").trait.kind == "multiclass"


def test_plink_tables_from_r_and_from_a_spreadsheet(tmp_path):
    def opened(**tables):
        return open_genotypes(write_fileset(tmp_path / "a", random_dosages(2, 3), **tables))

    variants = opened(bim=['"X" "rs1" 0 1e+05 "A" "G"', '"X" "rs2" 0 2e+05 "T" "C"']).variants
    assert variants.to_numpy().tolist() == [["X", 100_000, "rs1", "G", "A"], ["X", 200_000, "rs2", "C", "T"]]
    assert "line 2: the position '1.23E+08'" in refusal(opened, bim=["1 a 0 5 A G", "1 b 0 1.23E+08 A G"])
    fam = ["a a 0 0 1 5", "# from here on second batch", "b b 0 0 1 6", "c c 0 0 1 7"]
    assert "line 2: this is a comment" in refusal(opened, fam=fam)


@pytest.mark.parametrize("name", ["features", "tissues"])
@pytest.mark.parametrize("label", ["Total", ""])
def test_a_row_of_totals_is_no_person_and_no_gene(tmp_path, name, label):
    rows = [*READERS[name].rows, [label, "99", "99"]]
    message = refusal(READERS[name].read, write(tmp_path, exported(rows)))
    assert f"line {len(rows)}," in message
    assert "total" in message


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("sets", "Growth, early", "Growth,\u00a0early"),
        ("hierarchy", "Top 1", "Top\u00a01"),
        ("GTF", "\tgene\t", "\t Gene \t"),
        ("gene list", "1\t100", "１\t100"),
    ],
)
def test_one_cell_that_was_pasted_or_typed(tmp_path, name, old, new):
    reader = READERS[name]
    assert reader.read(write(tmp_path, typed(reader.rows).replace(old, new, 1))) == reader.meaning


def test_the_ids_of_a_kernel(tmp_path):
    write(tmp_path, bytes(12), "k.grm.bin")
    write(tmp_path, "\ufefff\ta\t\r\nf\tb\t\r\n\r\n", "k.grm.id")
    assert Cohort(grm=tmp_path / "k").samples.tolist() == [("f", "a"), ("f", "b")]
    write(tmp_path, "f\ta\nf\t\n", "k.grm.id")
    assert "k.grm.id, line 2, has no IID" in refusal(Cohort, grm=tmp_path / "k")
