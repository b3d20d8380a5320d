import gzip

import numpy as np
import pandas as pd
import pytest

from distgen import DistgenError, build_topology
from distgen.data.annotations import read_gene_file, read_genes
from distgen.data.annotations.sets import read_relations, read_sets
from distgen.data.builds import spell_build
from tests.data.annotations import FORMATS, GENES, PAIRS, VARIANTS, edges, genotypes, write


def wired(path, variants=VARIANTS, **options):
    return edges(build_topology(genotypes(variants), genes=path, unassigned="drop", **options))


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_genes(tmp_path, name):
    assert wired(write(tmp_path, name, FORMATS[name])) == PAIRS
    from_windows = ("\ufeff" + FORMATS[name].replace("\r", "").replace("\n", "\r\n") + "\r\n").encode()
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(from_windows))
    assert wired(tmp_path / f"{name}.gz") == PAIRS


@pytest.mark.parametrize("name", ["genes.gtf", "exons_only.gtf", "genes.gff3", "genes.bed", "ucsc.txt"])
def test_regions_count_from_one(tmp_path, name):
    assert list(read_genes(write(tmp_path, name, FORMATS[name])).itertuples(index=False, name=None)) == GENES


def test_one_name_in_two_places_does_not_span_the_gap(tmp_path):
    path = write(tmp_path, "glist", "1 90 99 Y_RNA\n1 95 100 Y_RNA\n1 400 400 Y_RNA\n")
    assert read_genes(path)[["start", "end"]].to_numpy().tolist() == [[90, 100], [400, 400]]
    assert wired(path) == {("rs0", "Y_RNA"), ("rs1", "Y_RNA"), ("rs4", "Y_RNA")}


def test_positions_as_spreadsheets_and_r_write_them(tmp_path):
    path = write(tmp_path, "glist", "1\t1e+05\t1,250,000\tA\n1\t7.0\t9.9883667E+07\tB\n")
    assert read_genes(path)[["start", "end"]].to_numpy().tolist() == [[100_000, 1_250_000], [7, 99_883_667]]


def test_names_and_biotypes(tmp_path):
    gtf = write(
        tmp_path,
        "g.gtf",
        FORMATS["genes.gtf"].replace('"B"; gene_biotype "coding"', '"B"; gene_biotype "lnc"'),
    )
    assert read_genes(gtf, column="gene_id", biotypes=("lnc",))["name"].tolist() == ["ENSGB"]
    with pytest.raises(DistgenError, match=r"no gene of biotype 'protein'.*'coding'"):
        read_genes(gtf, biotypes=("protein",))
    table = write(
        tmp_path,
        "g.tsv",
        "ensgene\tsymbol\tchr\tstart\tend\nENSG1\t\t1\t5\t9\nENSG2\tNAT1\tNC_000023.11\t5\t9\n",
    )
    assert read_genes(table)[["name", "chromosome"]].to_numpy().tolist() == [["ENSG1", "1"], ["NAT1", "X"]]


ANNOVAR = """upstream\tRBFOX1(dist=346)\t1\t99\t99\tG\tA
intronic\tA,B\t1\t100\t100\tG\tA
UTR3\tFHIT(NM_002012:c.*624T>C,NM_001320900:c.*3265T>C)\t1\t150\t150\tG\tA
upstream;downstream\tC(dist=5);D(dist=700)\t1\t200\t200\tG\tA
intergenic\tNONE(dist=NONE),E(dist=90000)\t1\t400\t400\tG\tA
exonic\tF\t1\t402\t403\tTT\t-
"""


def test_annovar_names_distances_and_deletions(tmp_path):
    path, variants = write(tmp_path, "a.txt", ANNOVAR), VARIANTS.assign(ref=["G"] * 5 + ["ATT"] + ["G"] * 3)
    near = {("rs0", "RBFOX1"), ("rs1", "A"), ("rs1", "B"), ("rs2", "FHIT"), ("rs3", "C"), ("rs5", "F")}
    assert wired(path, variants) == near | {("rs3", "D"), ("rs4", "E")}
    assert wired(path, variants, flank=500) == near
    assert ("rs5", "F") not in wired(path)
    with pytest.raises(DistgenError, match="ANNOVAR's output, which does not say where"):
        read_genes(path)


def test_multianno_distances(tmp_path):
    header = FORMATS["multianno.txt"].splitlines()[0]
    path = write(tmp_path, "m.txt", f"{header}\n1\t99\t99\tG\tA\tintergenic\tA;B\tdist=9000;dist=20\n")
    assert wired(path, flank="1kb") == {("rs0", "B")}


def test_annotations_of_other_variants(tmp_path):
    moved = VARIANTS.assign(position=VARIANTS["position"] + 7)
    with pytest.raises(DistgenError, match=r"annotates only 0 of the 9 variants.*genome build"):
        wired(write(tmp_path, "a.txt", FORMATS["x.variant_function"]), moved)
    assert wired(write(tmp_path, "vep.txt", FORMATS["vep.txt"]), moved) == PAIRS


def test_builds(tmp_path):
    assert [spell_build(name) for name in ("hg19", 38, "GRCm38.p6", "ARS-UCD1.2", None)] == [
        "GRCh37",
        "GRCh38",
        "GRCm38",
        "ARS-UCD1.2",
        None,
    ]
    assert read_gene_file(write(tmp_path, "g_hg19.gtf", FORMATS["genes.gtf"])).build == "GRCh38"
    assert read_gene_file(write(tmp_path, "glist-hg19", FORMATS["glist"])).build == "GRCh37"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("chr1\t5\t9\n", "is no gene file"),
        ("1 5 9 A\n1 1.23E+08 2 B\n", "line 2, column 'start', holds '1.23E\\+08', which is no whole number"),
        ("1 5 9 A\n1 9 5 B\n", "line 2, column 'end'.*before the start"),
        ("1 5 9 A\n1 5 9 2-Sep\n", "line 2.*made a date"),
        ("gene,chr,start,end\nA,1,5,9\n,1,5,9\n", "line 3, column 'gene', holds nothing"),
        (FORMATS["genes.gtf"] + "1\tx\tgene\t5", "line 11, has fewer than the 9"),
        ("scaffold 5 9 A\n", "nothing on the chromosomes"),
    ],
)
def test_faulty_gene_files(tmp_path, text, message):
    with pytest.raises(DistgenError, match=f"g.txt.*{message}"):
        wired(write(tmp_path, "g.txt", text))


@pytest.mark.parametrize(
    "text",
    [
        "Growth, early\tR1\tA\tB\nP2\tR2\tC\n",
        '\ufeff"Growth, early",R1,A,B\r\n,,,\r\nP2,R2,C,\r\n',
        "Growth, early;R1;A;B\nP2;R2;C;\n",
        "Growth, early\t\tA,1.0\t B \t\nempty\t\t\nP2\t\tC\n",
        "Gene\tPathway\nA\tGrowth, early\nB\tGrowth, early\nC\tP2\n",
    ],
)
def test_sets_as_they_are_saved(tmp_path, text):
    members = read_sets(write(tmp_path, "s.txt", text)).members
    assert members[["set", "gene"]].to_numpy().tolist() == [
        ["Growth, early", "A"],
        ["Growth, early", "B"],
        ["P2", "C"],
    ]


def test_a_matrix_is_cut_at_its_top_tenth(tmp_path):
    statistics = pd.DataFrame(5 * np.random.default_rng(0).normal(size=(50, 2)), columns=["liver", "T cell"])
    statistics.iloc[:10, 1] = np.nan
    statistics = statistics.rename(index="G{}".format)
    statistics.to_csv(tmp_path / "t.csv")
    found = read_sets(tmp_path / "t.csv", top=0.1).members.groupby("set")["gene"].agg(set).to_dict()
    assert found == {
        name: set(statistics[name].nlargest(n).index) for name, n in (("liver", 5), ("T cell", 4))
    }
    with pytest.raises(DistgenError, match="Give it to --tissues"):
        read_sets(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text", ["Top 1\tSet 1\nTop 1\tSet 2\n", "Child,note,Parent\nSet 1,,Top 1\nSet 2,x,Top 1\nTop 1,,\n"]
)
def test_relations(tmp_path, text):
    assert read_relations(write(tmp_path, "h.txt", text))[1].to_numpy().tolist() == [
        ["Top 1", "Set 1"],
        ["Top 1", "Set 2"],
    ]
