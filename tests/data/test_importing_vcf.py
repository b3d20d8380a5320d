import gzip

import numpy as np
import pandas as pd
import pytest

from distgen import Cohort, DistgenError, import_genotypes
from distgen.data.genotypes import open_genotypes
from tests.data.filesets import dosages_of, random_dosages
from tests.data.other_formats import HEADER, bgzip, record, records_of, vcf_text, write_vcf

DOSAGES = random_dosages(12, 9)
TEXT = vcf_text(records_of(DOSAGES))


@pytest.fixture(params=["vcf", "bcf"])
def imported(request, tmp_path):
    """Imports records, and gives the calls and the summary."""

    def call(records, header=HEADER, **options):
        path = write_vcf(tmp_path / f"a.{request.param}", records, header=header)
        summary = import_genotypes(path, tmp_path / "a.vcz", overwrite=True, **options)
        return dosages_of(open_genotypes(tmp_path / "a.vcz")).tolist(), summary

    return call


def test_multiallelic_haploid_half_missing_and_phased_calls(imported, tmp_path):
    many = ",".join("A" * length for length in range(1, 12))
    calls, summary = imported(
        [
            record(100, "0|1 1|0 1|1 0|0 .|."),
            record(200, "0/2 1/2 2/2 1/1 2|1", alt="A,T"),
            record(300, "0 1 . 0/1 1/1", chromosome="X"),
            record(400, "./1 0/. ./. 1|. 0/1"),
            record(500, "0/1:7 1/1 ./.:0 .:. 0/0:12", format_="GT:DP"),
            record(600, "10/1 11/11 1/1 0/10 0/0", alt=many),
            record(700, "0/0 0/0 ./. 0/0 0/0", alt="."),
            record(800, "1 2 3 4 5", format_="DP"),
            record(900, "1 0 0 . 1", chromosome="X"),
        ]
    )
    assert calls == [
        *([1, 1, 2, 0, -1], [0, 1, 0, 2, 1], [0, 2, -1, 1, 2], [-1, -1, -1, -1, 1]),
        *([1, 2, -1, -1, 0], [1, 0, 2, 0, 0], [0, 0, -1, 0, 0], [2, 0, 0, -1, 2]),
    ]
    assert open_genotypes(tmp_path / "a.vcz").variants["alt"].tolist() == [*"AAAAAA.A"]
    for count in ("several ALT alleles (2)", "Haploid calls (6)", "Half-missing calls (3)"):
        assert count in " ".join(summary["notes"])
    assert summary["variants_left_out"] == {"no GT, DS or GP": 1}


def test_ids_that_plink_joined_still_match_tables(tmp_path):
    people = pd.DataFrame({"FID": [f"F{i // 2}" for i in range(9)], "IID": [f"P{i}" for i in range(9)]})
    path = write_vcf(tmp_path / "a.vcf", records_of(DOSAGES), people=[*(people["FID"] + "_" + people["IID"])])
    (tmp_path / "gone.txt").write_text("F0 P0\n")
    assert import_genotypes(path, tmp_path / "a.vcz", remove=tmp_path / "gone.txt")["samples"] == 8
    cohort = Cohort(tmp_path / "a.vcz", pheno=people.assign(y=np.arange(9) + 0.5)[::-1])
    assert cohort.trait.values.tolist() == [*np.arange(1, 9) + 0.5]
    (tmp_path / "gone.txt").write_text("P0\n")
    with pytest.raises(DistgenError, match=r"very like.*F0_P0"):
        import_genotypes(path, tmp_path / "b.vcz", remove=tmp_path / "gone.txt")


def test_filter_is_honoured(imported):
    filters = ["PASS", ".", "LowQual", "LowDP", "LowDP;LowQual"]
    records = [record(100 * i + 100, "0/1 0/0", filter_=name) for i, name in enumerate(filters)]
    assert imported(records)[1]["variants_left_out"] == {"FILTER LowQual": 1, "FILTER LowDP": 2}
    assert imported(records, allow_filter="LowDP")[1]["variants_left_out"] == {"FILTER LowQual": 2}
    assert imported(records, allow_filter="*")[1]["variants"] == 5
    with pytest.raises(DistgenError, match=r"FILTER LowQual: 1.*--allow-filter"):
        imported(records[2:3])


def test_the_variants_that_minimac_marks_as_genotyped_are_kept(imported):
    filters = ["PASS;GENOTYPED", "GENOTYPED", "PASS;GENOTYPED_ONLY", "GENOTYPED;LowQual"]
    records = [record(100 * i + 100, "0/1 0/0", filter_=name) for i, name in enumerate(filters)]
    assert imported(records)[1]["variants_left_out"] == {"FILTER LowQual": 1}


def test_dosages_become_calls_by_the_threshold(imported):
    records = [
        record(100, "0.1 0.11 0.9 1.5 1.95 . 1e-03", format_="DS"),
        record(200, "1,0,0 0,.96,.04 0.3,0.3,0.4 0,0.2,0.8 0,0,0 . 0.02,0.98", format_="GP"),
        record(300, "0/0:0.3 0/1:1.05 1/1:1.7 1:0.98 0:0.45 0/1 0/0:2", format_="GT:DS"),
        record(400, ["0,0,0,0,1,0", "0,0,1,0,0,0", *["0,0,0,1,0,0"] * 5], alt="A,T", format_="GP"),
    ]
    calls, summary = imported(records)
    assert calls == [
        [0, -1, 1, -1, 2, -1, 0],
        [0, 1, 1, -1, -1, -1, 2],
        [0, 1, 2, 2, 0, 1, 0],
        [1, 2, *[0] * 5],
    ]
    assert "further than 0.1 from a whole number (3, or 10.71% of calls)" in summary["notes"][2]
    assert "both GT and dosages (1), GT is read" in summary["notes"][3]
    calls, _ = imported(records, hard_call_threshold=0.25)
    assert calls[:3] == [[0, 0, 1, -1, 2, -1, 0], [0, 1, 1, 2, -1, -1, 2], [-1, 1, -1, 2, -1, 1, 2]]


def test_extract_names_variants_by_place_too(imported, tmp_path):
    (tmp_path / "list.txt").write_text("rs1_0\n1:300:G:A\n1:400:G:T\n")
    assert imported(records_of(DOSAGES), extract=tmp_path / "list.txt")[0] == DOSAGES[[0, 2]].tolist()


def test_min_info_goes_by_the_recorded_quality_or_else_by_the_dosages(imported):
    dosages = np.array([0.2, 0.4, 1.1, 1.6])
    r2 = dosages.var() / (dosages.mean() * (1 - dosages.mean() / 2))
    cells = [f"0/1:{dosage}" for dosage in dosages]
    records = [
        record(100, cells, format_="GT:DS", info="ER2=0.1;R2=0.9"),
        record(200, "0/0 0/1 1/1 0/0", info="R2=0.3"),
        record(300, cells, format_="GT:DS"),
        record(400, "0/1:1 0/1:1 0/1:1 0/0:0", format_="GT:DS"),
    ]
    kept = [
        imported(records, min_info=least)[1]["variants"] for least in (0.3, r2 - 0.001, r2 + 0.001, 0.9, 0.91)
    ]
    assert kept == [4, 3, 2, 2, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (record(100, "0/1 0/1/1"), "more than two alleles"),
        (record(100, "0/1 0/2"), "an allele that ALT does not list"),
        (record(100, "0/0 0/1", alt="."), "an allele that ALT does not list"),
        (record(100, "0.5 3", format_="DS"), "no DS between 0 and 2"),
        (record(100, "0.5 -1", format_="DS"), "no DS between 0 and 2"),
        (record(100, "0,1,0 0.5,0.5,0.5", format_="GP"), "sum to 1"),
    ],
)
def test_calls_that_cannot_be_counted_are_refused(imported, line, message):
    with pytest.raises(DistgenError, match=f"1:100.*{message}"):
        imported([line])


def test_min_info_counts_the_calls_that_have_no_dosage(imported):
    dosages = np.array([0, 0, 2, 1, 0.7, 0.8])
    r2 = dosages.var() / (dosages.mean() * (1 - dosages.mean() / 2))
    records = [record(100, "0/0 0/0 1/1 0/1 ./.:0.7 ./.:0.8 ./.", format_="GT:DS"), record(200, ["0/1"] * 7)]
    assert [imported(records, min_info=r2 + step)[1]["variants"] for step in (-0.001, 0.001)] == [2, 1]


def test_the_header_gives_the_build(imported):
    lifted = [HEADER[0], "##reference=hg19.fa", "##contig=<ID=1,length=248956422>", *HEADER[2:]]
    assert imported(records_of(DOSAGES), lifted)[1]["build"] == "GRCh38"
    assert imported(records_of(DOSAGES), [*HEADER, "##reference=file:///hs37d5.fa"])[1]["build"] == "GRCh37"
    with pytest.raises(DistgenError, match="builds differ"):
        imported(records_of(DOSAGES), lifted, build="hg19")


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\t\n\n").encode(),
        TEXT.rstrip().encode(),
        gzip.compress(TEXT.encode()),
        b"".join(
            bgzip(vcf_text(part).encode()) for part in (records_of(DOSAGES)[:5], records_of(DOSAGES)[5:])
        ),
    ],
    ids=["Windows", "padded", "no last newline", "gzip", "joined with cat"],
)
def test_as_it_may_be_saved(content, tmp_path):
    (tmp_path / "a.vcf.gz").write_bytes(content)
    import_genotypes(tmp_path / "a.vcf.gz", tmp_path / "a.vcz")
    assert np.array_equal(dosages_of(open_genotypes(tmp_path / "a.vcz")), DOSAGES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("\t", " "), "divided by tabs"),
        (TEXT.replace("\tp8", ""), "has 18 columns.* header has 17"),
        (TEXT.replace("\tp8", "\tp8\tp9"), "has 18 columns.* header has 19"),
        (TEXT.replace("\tp8", "\tp1"), "samples 2 and 9.* appears twice"),
        (TEXT.replace("\t300\t", "\t3e2\t"), "1:3e2: POS is not"),
        (TEXT.replace("0/1", "01-Jan"), "'01-Jan' is not a call"),
        (vcf_text([record(100, "0,5 1", format_="DS")]), "no DS between"),
        (TEXT[: TEXT.index("\tFORMAT\t")] + "\n", "no samples"),
        (TEXT[: TEXT.index("1\t100")], "holds no variants"),
        (TEXT.rstrip()[:-2], "cut off in its last call"),
        (TEXT + TEXT.replace("p0\tp1", "p1\tp0"), "second header, with other samples"),
        ("FID,IID\n", "not a VCF"),
        (gzip.compress(TEXT.encode())[:-20], "cut off or damaged"),
        (bgzip(TEXT.encode())[:-28], "without bgzip's closing block"),
        (bgzip(b"BCF\2\2\xff\xff\xff\xff"), "4,294,967,295 bytes"),
    ],
    ids=lambda value: "" if len(value) > 50 or isinstance(value, bytes) else value,
)
def test_a_faulty_file_is_refused(content, message, tmp_path):
    (tmp_path / "a.vcf").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(DistgenError, match=rf"a\.vcf.*{message}"):
        import_genotypes(tmp_path / "a.vcf", tmp_path / "a.vcz")


def test_shards_become_one_store_in_the_order_of_the_genome(tmp_path):
    people = [f"p{i}" for i in range(9)]
    write_vcf(tmp_path / "s1.vcf.gz", records_of(DOSAGES[9:], chromosome="10"))
    write_vcf(tmp_path / "s2.bcf", records_of(DOSAGES[4:9], first=4, chromosome="2"))
    write_vcf(tmp_path / "s3.vcf.gz", [], people=people)
    write_vcf(tmp_path / "s4.vcf", records_of(DOSAGES[:4], chromosome="2"))
    (tmp_path / "s1.vcf.gz.tbi").touch()
    for sources in (tmp_path / "s*", list(tmp_path.glob("s*"))):
        assert import_genotypes(sources, tmp_path / "a.vcz", overwrite=True)["filesets"] == 4
        assert np.array_equal(dosages_of(open_genotypes(tmp_path / "a.vcz")), DOSAGES)
    write_vcf(tmp_path / "s5.vcf", records_of(DOSAGES[:1], first=3, chromosome="2"))
    with pytest.raises(DistgenError, match=r"s4\.vcf and .*s5\.vcf both hold the variant rs2_3"):
        import_genotypes(tmp_path / "s*", tmp_path / "b.vcz")
    write_vcf(tmp_path / "s5.vcf", records_of(DOSAGES[:1]), people=people[::-1])
    with pytest.raises(DistgenError, match=r"s5\.vcf hold different samples: sample 1 is"):
        import_genotypes(tmp_path / "s*", tmp_path / "b.vcz")
