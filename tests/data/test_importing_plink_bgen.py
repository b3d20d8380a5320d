import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from distgen import DistgenError, import_genotypes
from distgen.data.genotypes import open_genotypes
from tests.data.filesets import dosages_of, random_dosages
from tests.data.other_formats import write_bgen, write_ped, write_pgen

DOSAGES = random_dosages(12, 9)


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(source, **options):
    summary = import_genotypes(source, "a.vcz", overwrite=True, **options)
    return dosages_of(open_genotypes("a.vcz")).tolist(), summary


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.mark.parametrize("people_at_once", [1, 512])
def test_a_ped_counts_the_rarer_allele(people_at_once, monkeypatch):
    monkeypatch.setattr("distgen.data.importing.ped._PEOPLE_AT_ONCE", people_at_once)
    Path("a.map").write_text("".join(f"1 v{i} {i + 1}\n" for i in range(6)))
    lines = [
        "\ufeff# A comment",
        "f a 0 0 1 2  C C  0 0  AT AT  1 2  A A  0 0",
        "",
        "f b 0 0 1 1\tT T\tG G\tAT A\t2 0\tC C\t0 0 ",
        "f c 0 0 1 -9 T T  G G  AT AT  2 2  G A  N N",
    ]
    Path("a.ped").write_text("\r\n".join(lines))
    calls, summary = imported("a")
    assert calls == [[2, 0, 0], [-1, 0, 0], [0, 1, 0], [1, -1, 0], [-1, -1, -1]]
    alleles = open_genotypes("a.vcz").variants[["ref", "alt"]].to_numpy().tolist()
    assert alleles == [["T", "C"], ["G", "0"], ["AT", "A"], ["2", "1"], ["0", "0"]]
    assert summary["variants_left_out"] == {"more than two alleles": 1}
    assert "Half-missing calls (1)" in summary["notes"][0]


def test_a_long_line_of_a_ped_with_an_indel_and_a_half_missing_call():
    dosages = random_dosages(300, 40)
    dosages[70, 30] = -1
    cells = np.array([line.split() for line in write_ped("a", dosages).read_text().splitlines()], object)
    cells[30, 6 + 2 * 70] = "G"
    indel = cells[:, 6 + 2 * 140 : 8 + 2 * 140]
    indel[indel == "A"] = "GTT"
    Path("a.ped").write_text("\n".join(map("\t".join, cells)))
    calls, summary = imported("a")
    swapped = (open_genotypes("a.vcz").variants["alt"] == "G").to_numpy()[:, None]
    assert np.array_equal(calls, np.where(swapped & (dosages >= 0), 2 - dosages, dosages))
    assert "Half-missing calls (1)" in summary["notes"][0]


@pytest.mark.parametrize("cells", [("1 1", "0 1", "0 0", "9 9"), ("G G", "G A", "A A", "- -")])
def test_a_ped_with_another_code_for_missing_is_refused(cells):
    with pytest.raises(DistgenError, match="--missing-genotype"):
        import_genotypes(write_ped("a", np.tile([0, 1, 2, -1], (30, 2)), cells), "a.vcz")


def test_a_ped_for_each_chromosome():
    for name in "12":
        write_ped(f"c{name}", DOSAGES)
    edit("c1.map", "1 rs1", "7 rs7")
    assert imported("c*")[1]["chromosomes"] == 2
    assert open_genotypes("a.vcz").variants["chromosome"].tolist() == ["1"] * 12 + ["7"] * 12
    edit("c2.ped", "f3 p3", "f3 other")
    with pytest.raises(DistgenError, match="hold different samples: sample 4"):
        imported("c*")


def test_a_ped_that_does_not_fit_its_map_is_refused():
    with pytest.raises(
        DistgenError, match=r"'f0 p0': it has 18 columns.* need 30.* both alleles in one column"
    ):
        imported(write_ped("a", DOSAGES, cells=("GG", "GA", "AA", "00")))
    write_ped("a", DOSAGES)
    edit("a.map", "1 rs1_3 0 400\n", "")
    with pytest.raises(DistgenError, match=r"it has 30 columns.* 11 variants of .*a\.map need 28"):
        imported("a")


def test_a_pgens_dosages():
    dosages = np.array([[0.05, 0.3, 1.0, 1.8, -1], [0, 1, 1, 1, 0]])
    write_pgen("a", dosages)
    assert imported("a")[0] == [[0, -1, 1, -1, -1], [0, 1, 1, 1, 0]]
    assert imported("a", hard_call_threshold=0.25)[0][0] == [0, -1, 1, 2, -1]
    known = dosages[0, :4]
    r2 = known.var() / (known.mean() * (1 - known.mean() / 2))
    assert [imported("a", min_info=r2 + step)[1]["variants"] for step in (-0.001, 0.001)] == [2, 1]


def test_a_pgens_uncertain_calls_are_counted_and_its_header_gives_the_build():
    write_pgen("a", np.array([[0.05, 0.3, 1.0, 1.8, -1], [0, 1, 1, 1, 0]]))
    Path("a.pvar").write_text("##contig=<ID=1,length=249250621>\n" + Path("a.pvar").read_text())
    summary = imported("a")[1]
    assert summary["build"] == "GRCh37"
    assert any("from a whole number (2, or 20.00%" in note for note in summary["notes"])


def test_a_pgens_first_alt_allele_is_counted():
    calls, summary = imported(write_pgen("a", np.array([[[0, 2], [1, 2], [2, 2], [1, 1], [-1, -1]]] * 2)))
    assert calls == [[0, 1, 0, 2, -1]] * 2 and "several ALT alleles (2)" in summary["notes"][0]


def test_a_zipped_pvar_with_filter_and_quality_and_a_psam_without_families():
    write_pgen("a", DOSAGES[:3, :2])
    lines = [
        "#CHROM POS ID REF ALT FILTER INFO",
        "1 1 a G A PASS R2=0.5",
        "1 2 b G A q10 .",
        "1 3 NA G A . R2=.9",
    ]
    Path("a.pvar").unlink()
    Path("a.pvar.zst").write_bytes(
        pa.compress("\n".join(lines).replace(" ", "\t").replace("\tNA", "\tNA ").encode(), "zstd")
    )
    Path("a.psam").write_text("#IID\tSEX\tage\n007\t1\t50\nNA\t2\t60\n")
    calls, summary = imported("a.pgen", min_info=0.8)
    assert (calls, summary["variants_left_out"]) == (
        [[*DOSAGES[2, :2]]],
        {"FILTER q10": 1, "below --min-info": 1},
    )
    stored = open_genotypes("a.vcz")
    assert stored.samples.tolist() == [("007", "007"), ("NA", "NA")] and stored.source_traits().columns.empty
    assert stored.variants["id"].tolist() == ["NA"]


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("a.psam", "f8\tp8\t1\t8.50\n", "", r"holds 9 samples, and .*a\.psam lists 8"),
        ("a.pvar", "1\t100\trs1_0\tG\tA\n", "", r"holds 12 variants, and .*a\.pvar lists 11"),
        ("a.pvar", "\t300\t", "\tthree\t", r"Cannot read .*a\.pvar.*three"),
    ],
)
def test_a_pgens_tables_must_fit_it(path, old, new, message):
    write_pgen("a", DOSAGES)
    edit(path, old, new)
    with pytest.raises(DistgenError, match=message):
        imported("a")


@pytest.mark.parametrize(
    ("write", "offset"),
    [(write_pgen, 3), (write_pgen, 7), *((write_bgen, offset) for offset in (0, 4, 8, 12))],
)
@pytest.mark.parametrize("claim", [0xFFFFFFF0, 50_000_000, 5])
def test_a_header_that_claims_another_size_is_refused(write, offset, claim):
    content = bytearray((path := write("a", DOSAGES)).read_bytes())
    struct.pack_into("<I", content, offset, claim)
    path.write_bytes(content)
    with pytest.raises(DistgenError, match=path.name):
        imported(path)


@pytest.mark.parametrize(
    ("layout", "compression"), [(1, None), (1, "zlib"), (2, None), (2, "zlib"), (2, "zstd")]
)
def test_each_kind_of_bgen(layout, compression):
    assert imported(write_bgen("a", DOSAGES, layout=layout, compression=compression))[0] == DOSAGES.tolist()


@pytest.mark.parametrize("options", [{}, {"min_info": 0}])
def test_a_bgens_probabilities_become_calls(options):
    lost, ploidy = np.nan, np.array([1, 2, 1], np.uint8)
    variants = [
        {"genotypes": [[0.95, 0.05, 0], [0.5, 0.5, 0], [0, 0.02, 0.98]]},
        {"genotypes": [[0, 1, 1, 0], [0, 1, 0, 1], [0.5, 0.5, 1, 0]], "phased": True},
        {"genotypes": [[0, 1, lost], [0, 1, 0], [1, 0, lost]], "ploidy": ploidy},
        {"genotypes": np.eye(6)[[4, 2, 5]], "alleles": ["G", "A", "T"]},
    ]
    calls, summary = imported(write_bgen("a", variants), **options)
    assert calls == [[0, -1, 2], [1, 2, -1], [2, 1, 0], [1, 2, 0]]
    for count in ("several ALT alleles (1)", "Haploid calls (2)", "whole number (2, or 16.67% of calls)"):
        assert count in " ".join(summary["notes"])


def test_a_polyploid_bgen_is_refused():
    with pytest.raises(DistgenError, match="01:100: a sample has 3 alleles"):
        imported(write_bgen("a", [{"genotypes": np.eye(4), "ploidy": 3}]))


def test_a_pvar_and_a_psam_without_headers():
    write_pgen("a", DOSAGES[:1, :2])
    Path("a.pvar").write_text("2 v 0 5 T C\n")
    Path("a.psam").write_text("f a 0 0 1 2\nf b 0 0 1 1\n")
    assert imported("a")[0] == DOSAGES[:1, :2].tolist()
    assert open_genotypes("a.vcz").variants.to_numpy().tolist() == [["2", 5, "v", "C", "T"]]


def test_min_info_in_a_bgen_is_imputes():
    probabilities = np.random.default_rng(0).dirichlet([0.2] * 3, 30)
    mean, square = probabilities @ [0, 1, 2], probabilities @ [0, 1, 4]
    frequency = mean.mean() / 2
    info = 1 - (square - mean**2).sum() / (2 * 30 * frequency * (1 - frequency))
    write_bgen("a", [{"genotypes": probabilities}, {"genotypes": np.eye(3)[np.arange(30) % 2]}])
    assert [imported("a", min_info=info + step)[1]["variants"] for step in (-0.001, 0.001)] == [2, 1]


def test_a_reordered_sample_file_is_refused_though_someone_withdrew():
    path = write_bgen("a", np.array([[0, 1, 2, 1]]))
    Path("a.sample").write_text("ID_1 ID_2\n0 0\nf1 p1\nf0 p0\n-1 -1\nf3 p3\n")
    with pytest.raises(DistgenError, match="another order"):
        import_genotypes(path, "a.vcz")
    Path("a.sample").write_text("ID_1 ID_2\n0 0\nf0 p0\nf1 p1\n-1 -1\nf3 p3\n")
    assert import_genotypes(path, "a.vcz")["samples"] == 4


def test_a_bgens_people():
    write_bgen("a", DOSAGES)
    Path("a.sample").rename("other.sample")
    imported("a.bgen")
    assert open_genotypes("a.vcz").samples[1] == ("p1", "p1")
    imported("a.bgen", sample="other.sample")
    assert open_genotypes("a.vcz").samples[1] == ("f1", "p1")
    for old, new, message in [
        ("f0 p0 0\nf1 p1", "f1 p1 0\nf0 p0", "in another order"),
        ("f8 p8 0\n", "", "holds 9 samples, and .* lists 8"),
        ("0 0 0\n", "", "second line should give"),
    ]:
        edit("other.sample", old, new)
        with pytest.raises(DistgenError, match=message):
            imported("a.bgen", sample="other.sample")
    write_bgen("b", DOSAGES, named=False)
    Path("b.sample").unlink()
    with pytest.raises(DistgenError, match=r"does not name its samples.*--sample"):
        imported("b.bgen")
