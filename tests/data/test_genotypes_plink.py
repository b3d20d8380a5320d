import gzip
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed, to_bed

from distgen.data.genotypes import open_genotypes
from distgen.data.genotypes.plink import write_plink
from distgen.errors import DistgenError
from tests.data.filesets import dosages_of, plain_pack, random_dosages, write_fileset

DOSAGES = random_dosages(30, 11)


@pytest.fixture
def prefix(tmp_path):
    return write_fileset(tmp_path / "data.v1", DOSAGES)


def edit(path, change):
    Path(path).write_bytes(change(Path(path).read_bytes()))


def without_lines(count):
    return lambda text: b"".join(text.splitlines(keepends=True)[count:])


@pytest.mark.parametrize("n_samples", [1, 4, 5, 6, 7])
def test_reads_what_bed_reader_writes(tmp_path, n_samples):
    dosages = random_dosages(9, n_samples)
    alleles = {"allele_1": ["T"] * 9, "allele_2": ["C"] * 9}
    to_bed(tmp_path / "a.bed", np.where(dosages < 0, np.nan, dosages).T, alleles, count_A1=True)
    genotypes = open_genotypes(tmp_path / "a")
    assert np.array_equal(dosages_of(genotypes), dosages)
    assert genotypes.variants.loc[0, ["ref", "alt"]].tolist() == ["C", "T"]


def test_bed_reader_reads_what_is_written(prefix, tmp_path):
    source = open_genotypes(prefix)
    blocks = np.split(plain_pack(DOSAGES, padding=1), [7, 8])
    traits = pd.DataFrame({"height": [np.nan, *np.arange(10) / 3], "ill": 2})
    write_plink(tmp_path / "b", source.samples, source.variants, iter(blocks), traits)
    with open_bed(tmp_path / "b.bed") as bed:
        assert np.array_equal(np.nan_to_num(bed.read().T, nan=-1), DOSAGES)
        assert (bed.sid[1], bed.bp_position[1], bed.allele_1[1], bed.allele_2[1]) == ("rs1_1", 200, "A", "G")
    assert (tmp_path / "b.bed").read_bytes() == Path(f"{prefix}.bed").read_bytes()
    written = open_genotypes(tmp_path / "b")
    assert written.samples.equals(source.samples)
    assert np.array_equal(written.source_traits().astype(float), traits.fillna(-9))


def test_what_plink_could_not_read_back_is_not_written(prefix, tmp_path):
    source = open_genotypes(prefix)
    with pytest.raises(DistgenError, match="'two words'"):
        write_plink(tmp_path / "b", source.samples, source.variants.assign(id="two words"), [])
    with pytest.raises(ValueError, match="hold 5 variants"):
        write_plink(tmp_path / "b", source.samples, source.variants, [source.read(0, 5)])


@pytest.mark.parametrize("name", ["data.v1", "data.v1.bed", "data.v1.bim", "./data.v1.fam", "da*", "data.v?"])
def test_every_way_to_name_a_fileset(prefix, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert open_genotypes(name).url == prefix


def test_brackets_in_a_real_name_are_no_glob(tmp_path):
    prefix = write_fileset(tmp_path / "run[1] é", DOSAGES)
    assert np.array_equal(dosages_of(open_genotypes(prefix + ".bed")), DOSAGES)


def test_a_url(prefix, tmp_path):
    memory = fsspec.filesystem("memory")
    memory.put(f"{tmp_path}/", f"/{tmp_path.name}", recursive=True)
    genotypes = open_genotypes(f"memory://{tmp_path.name}/data*")
    assert np.array_equal(dosages_of(open_genotypes(genotypes.url).select(variants=[2, 9])), DOSAGES[[2, 9]])
    assert open_genotypes(f"file://{prefix}").url == prefix


def test_ids_and_traits_stay_as_written(tmp_path):
    people = ["007", "7", "1e3", "NA", '"q"', "Zoë"]
    fam = [f"0\t{person}\t0\t0\t1\t1.50\tNA\t-9" for person in people] + ["1\t7\t0\t0\t1\t2\t3\t4"]
    genotypes = open_genotypes(write_fileset(tmp_path / "a", random_dosages(3, 7), fam=fam))
    assert genotypes.samples.tolist() == [*(("0", person) for person in people), ("1", "7")]
    assert genotypes.source_traits().iloc[0].to_dict() == {"PHENO1": "1.50", "PHENO2": "NA", "PHENO3": "-9"}


def test_a_fam_without_traits(tmp_path):
    prefix = write_fileset(tmp_path / "a", random_dosages(3, 2), fam=["a a 0 0 1", "b b 0 0 2"])
    assert open_genotypes(prefix).source_traits().shape == (2, 0)


def test_repeated_ids_and_positions_as_r_writes_them(tmp_path):
    bim = ["1 . 0 1e+05 A G", "1 . 0 -9 0 G", "1 NA 0 3000000000 AT A", "1 NA 0.5 7.0 A G"]
    variants = open_genotypes(write_fileset(tmp_path / "a", random_dosages(4, 4), bim=bim)).variants
    assert variants["id"].tolist() == [".", ".", "NA", "NA"]
    assert variants["position"].tolist() == [100_000, -9, 3_000_000_000, 7]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.rstrip(),
        lambda text: b"\n" + text.replace(b"\n", b"\n\t\n", 2) + b"\n\n",
        lambda text: text.replace(b" ", b"\t"),
        lambda text: text.replace(b"\t", b"   ").replace(b"\n", b" \n  "),
    ],
)
def test_text_as_people_save_it(prefix, change):
    clean = open_genotypes(prefix)
    edit(prefix + ".fam", change)
    edit(prefix + ".bim", change)
    saved = open_genotypes(prefix)
    assert saved.source_traits().equals(clean.source_traits()) and saved.variants.equals(clean.variants)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (
            ".bed",
            lambda data: data[:-1],
            r"\.bed has 92 bytes.* 11 samples.* 30 variants.* need 93.* cut off",
        ),
        (".bed", lambda data: b"##f" + data[3:], r"\.bed is not a PLINK 1 \.bed.*6c 1b 01.*23 23 66"),
        (".bed", lambda data: b"", r"\.bed is not a PLINK 1 \.bed.*is empty"),
        (".bed", lambda data: data[:2] + b"\0" + data[3:], "sample-major.*--make-bed"),
        (".fam", without_lines(3), r"has 93 bytes.* 8 samples.* need 63"),
        (".fam", without_lines(1), r"\.fam lists 10 samples.* genotypes for 11"),
        (".fam", without_lines(2), r"\.fam lists 9 samples.* genotypes for 11"),
        (".fam", lambda text: b"", r"\.fam is empty"),
        (".fam", lambda text: b"#FID IID PAT MAT SEX PHENO\n" + text, r"\.fam, line 1: this is a header"),
        (".fam", lambda text: b"V1 V2 V3 V4 V5 V6\n" + text, r"\.fam, line 1: this is a header"),
        (
            ".fam",
            lambda text: text.replace(b"f4 p4", b"\nf1 p1"),
            r"\.fam, lines 2 and 6: .* p1 appears twice",
        ),
        (".fam", lambda text: text.replace(b"p2", b"p 2"), r"\.fam, line 3: it has 7 columns, and most .* 6"),
        (".fam", lambda text: text.replace(b" ", b"\t").replace(b"p", b"p "), r"line 1: 'p 0' holds a space"),
        (".fam", lambda text: text.replace(b" ", b","), r"\.fam, line 1: it has 1 column\..*tabs or spaces"),
        (".fam", lambda text: text.decode().encode("utf-16"), r"\.fam is not plain UTF-8"),
        (".bim", without_lines(1), r"has 93 bytes.* 29 variants.* need 90"),
        (".bim", lambda text: text[:-5], r"\.bim, line 30: it has 4 columns"),
        (".bim", lambda text: text.replace(b"\t300", b"\t3OO"), r"\.bim, line 3: the position '3OO'"),
        (".bim", lambda text: text.replace(b"\t300", b"\t0.3"), r"\.bim, line 3: the position '0.3'"),
    ],
)
def test_a_damaged_fileset_is_refused(prefix, suffix, change, message):
    edit(prefix + suffix, change)
    with pytest.raises(DistgenError, match=message):
        open_genotypes(prefix)


def test_absent_files_are_named(prefix, tmp_path):
    for location, message in [
        (tmp_path / "other", "other is neither a store nor a PLINK fileset"),
        (tmp_path, "is neither"),
        (tmp_path / "x*", "matches no PLINK fileset"),
        (tmp_path / "other.bed", r"other\.bed does not exist"),
        ("nonesuch://a/b", "Cannot open nonesuch://a/b"),
        ([], "No genotypes"),
    ]:
        with pytest.raises(DistgenError, match=message):
            open_genotypes(location)
    edit(prefix + ".bim", gzip.compress)
    Path(prefix + ".bim").rename(prefix + ".bim.gz")
    with pytest.raises(DistgenError, match=r"v1\.bim does not exist.*gunzip"):
        open_genotypes(prefix)


@pytest.fixture
def chromosomes(tmp_path):
    parts = zip(["1", "2", "10", "X", "MT"], np.split(DOSAGES, 5), strict=True)
    return [write_fileset(tmp_path / f"chr{name}", part, chromosome=name) for name, part in parts]


def test_one_fileset_per_chromosome_is_one_cohort(chromosomes, tmp_path):
    as_a_shell_expands = sorted(tmp_path.iterdir())
    for location in (tmp_path / "chr*", tmp_path / "chr*.bed", as_a_shell_expands, chromosomes[::-1]):
        genotypes = open_genotypes(location)
        assert genotypes.url == chromosomes
        assert genotypes.variants["id"][::6].tolist() == ["rs1_0", "rs2_0", "rs10_0", "rsX_0", "rsMT_0"]
        assert np.array_equal(dosages_of(genotypes), DOSAGES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without_lines(1), "they list 11 and 10"),
        (lambda text: text.replace(b"p3", b"q3"), "sample 4 is f3 p3 in one and f3 q3"),
        (lambda text: b"".join(text.splitlines(keepends=True)[::-1]), "sample 1 is f0 p0 in one and f10 p10"),
    ],
)
def test_differing_sample_lists_are_refused(chromosomes, change, message):
    edit(chromosomes[2] + ".fam", change)
    with pytest.raises(DistgenError, match=rf"chr1\.fam and .*chr10\.fam hold different samples: {message}"):
        open_genotypes(chromosomes)


def test_differing_traits_are_announced(chromosomes):
    edit(chromosomes[1] + ".fam", lambda text: text.replace(b".50", b""))
    genotypes = open_genotypes(chromosomes)
    assert genotypes.source_traits()["PHENO1"].iloc[1] == "1.50"
    assert "chr1.fam" in genotypes.notes[0]


def test_a_glob_that_catches_a_copy_is_refused(chromosomes, tmp_path):
    write_fileset(tmp_path / "chr2_more", DOSAGES[:1], bim=["2 other 0 5 A G"])
    assert open_genotypes(tmp_path / "chr*").n_variants == 31
    write_fileset(tmp_path / "chr2_qc", DOSAGES[6:9], chromosome="2")
    with pytest.raises(DistgenError, match=r"chr2\.bim and .*chr2_qc\.bim both hold the variant rs2_0"):
        open_genotypes(tmp_path / "chr*")
