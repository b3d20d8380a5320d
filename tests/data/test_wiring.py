import numpy as np
import pandas as pd
import pytest

import distgen
from distgen import Cohort, DistgenError, build_topology, read_topology, write_topology
from distgen.data.genotypes.plink import write_plink
from tests.data.annotations import FORMATS, PAIRS, TABLE, VARIANTS, edges, genotypes, write
from tests.studies import refused, run

GMT = "Deep\tR3\tA\tB\tZ\nShallow\tR4\tB\nAlone\tR9\tC\nUnused\tR8\tD\n"
LINKS = "R0\tR1\nR1\tR2\nR2\tR3\nR0\tR4\nR5\tR2\nR5\tR8\n"


@pytest.fixture
def pathways(tmp_path):
    return {
        "genes": TABLE,
        "sets": write(tmp_path, "s.gmt", GMT),
        "hierarchy": write(tmp_path, "h.txt", LINKS),
    }


def fileset(prefix, variants=VARIANTS):
    calls = genotypes(variants, 40)
    trait = pd.DataFrame({"y": np.random.default_rng(0).normal(size=40)})
    write_plink(prefix, calls.samples, calls.variants, [calls.read(0, len(variants))], trait)
    return prefix


@pytest.mark.parametrize("seed", range(5))
def test_overlaps_equal_a_plain_search(seed):
    random = np.random.default_rng(seed)
    variants = pd.DataFrame(
        {"chromosome": random.choice(["1", "2", "3"], 300), "position": random.integers(-2, 500, 300)}
    )
    starts, flank = random.integers(1, 500, 40), 3 * seed
    genes = pd.DataFrame(
        {
            "gene": [f"G{i % 35}" for i in range(40)],
            "chromosome": random.choice(["1", "2", "9"], 40),
            "start": starts,
            "end": starts + random.integers(0, 40, 40),
        }
    )
    calls = genotypes(variants)
    pairs = calls.variants.merge(genes).query(
        f"position > 0 and start - {flank} <= position <= end + {flank}"
    )
    assert edges(build_topology(calls, genes=genes, flank=flank, unassigned="drop")) == set(
        zip(pairs["id"], pairs["gene"], strict=True)
    )
    assert len(build_topology(calls, genes=genes).inputs) == 300


def test_what_has_no_parent_passes_through(pathways):
    topology = build_topology(genotypes(), **pathways)
    first, second = "(no gene) chr1:1-250000", "(no gene) chr2:250001-500000"
    assert edges(topology) == PAIRS | {("rs0", first), ("rs5", first), ("rs7", second)}
    carried = {(first, "(no pathway) chr1"), (second, "(no pathway) chr2"), ("E", "(no pathway) chrX")}
    assert edges(topology, 1) == {("A", "Deep"), ("B", "Deep"), ("B", "Shallow"), ("C", "Alone")} | carried
    assert {(name, name) for _, name in carried} < edges(topology, 3)
    assert topology.summary["layers"][:2] == [
        {
            "layer": "gene",
            "offered": 5,
            "children": 9,
            "children_without_parent": 3,
            "nodes": 4,
            "pass_through": 2,
            "edges": 10,
        },
        {
            "layer": "pathway",
            "offered": 4,
            "children": 4,
            "children_without_parent": 1,
            "nodes": 3,
            "pass_through": 3,
            "edges": 7,
        },
    ]
    assert topology.layers[0].nodes.iloc[1].tolist() == ["B", "1", 200, 400]


def test_uneven_depth(pathways, tmp_path):
    names = write(tmp_path, "names.txt", "R0\tRoot\tHomo sapiens\n")
    topology = build_topology(genotypes(), **pathways, names=names, unassigned="drop")
    assert topology.inputs["name"].tolist() == ["rs1", "rs2", "rs3", "rs4", "rs6"]
    assert edges(topology, 2) == {("Deep", "R1"), ("Deep", "R5"), ("Shallow", "Shallow"), ("Alone", "Alone")}
    assert edges(topology, 3) == {("R1", "Root"), ("R5", "R5"), ("Shallow", "Root"), ("Alone", "Alone")}
    whole = build_topology(genotypes(), **pathways, levels=99, unassigned="drop")
    assert [layer.name for layer in whole.layers] == ["gene", "pathway", "pathway2", "pathway3", "pathway4"]
    assert ("Deep", "R2") in edges(whole, 2)


@pytest.mark.parametrize("name", ["genes.gtf", "genes.gff3"])
def test_exons(tmp_path, name):
    path = write(tmp_path, name, FORMATS[name])
    exonic = {("rs1", "A:100-120"), ("rs3", "A:190-200"), ("rs4", "B:390-400"), ("rs6", "C:100-150")}
    assert edges(build_topology(genotypes(), genes=path, exons=path, unassigned="drop")) == exonic
    topology = build_topology(genotypes(), genes=path, exons=path)
    assert {("rs2", "(no exon) A"), ("rs3", "(no exon) B")} | exonic < edges(topology)
    gene_of = dict(edges(topology, 1))
    assert {(variant, gene_of[exon]) for variant, exon in edges(topology)} == edges(
        build_topology(genotypes(), genes=path)
    )


def test_other_stacks(pathways, tmp_path):
    def top(**options):
        return edges(build_topology(genotypes(), unassigned="drop", **options), -1)

    assert top(genes=TABLE, layers="gene,chromosome") == {
        ("A", "chr1"),
        ("B", "chr1"),
        ("C", "chr2"),
        ("E", "chrX"),
    }
    direct = build_topology(genotypes(), layers="chromosome")
    assert edges(direct) == set(zip(VARIANTS["id"], "chr" + VARIANTS["chromosome"], strict=True))
    tissues = write(tmp_path, "t.gmt", "liver\tx\tE\n")
    assert {("E", "liver"), ("C", "Alone")} < top(genes=TABLE, sets=pathways["sets"], tissues=tissues)
    bridged = build_topology(genotypes(), genes=TABLE, tissues=tissues, layers="tissue", unassigned="drop")
    assert (len(bridged.layers), edges(bridged)) == (1, {("rs8", "liver")})
    with pytest.raises(DistgenError, match="do not stack"):
        top(genes=TABLE, tissues=tissues, layers="tissue,gene")


def test_features_by_name_and_by_position(pathways):
    features = pd.DataFrame({"IID": ["p", "q"], "B": [1.0, 2.0], "C": [0.0, 1.0], "Q": [3.0, 1.0]})
    named = build_topology(features=features, sets=pathways["sets"])
    assert edges(named, 1) == {("B", "Deep"), ("B", "Shallow"), ("C", "Alone"), ("Q", "(no pathway)")}
    assert edges(build_topology(features=features, genes=TABLE)) == {
        ("B", "B"),
        ("C", "C"),
        ("Q", "(no gene) Q"),
    }
    positions = pd.DataFrame({"name": ["Q", "C"], "chr": ["chr2", "1"], "pos": [120, 200]})
    placed = build_topology(features=features, positions=positions, genes=TABLE, unassigned="drop")
    assert edges(placed) == {("C", "A"), ("C", "B"), ("Q", "C")}
    assert Cohort(features=features).locate(placed).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("sets", "links", "message"),
    [
        ("P\tx\tENSG1\tENSG2\n", None, "name genes differently.*'ENSG1'.*'A'"),
        ("P\tx\tD\n", None, "layer would be empty.*'D'.*'A'"),
        ("P\tA\tB\nQ\tC\tA\n", None, "genes in its second column"),
        (GMT, LINKS + "R3\tR1\n", "has a cycle: R[123] → R[123] → R[123] → R[123]"),
        (GMT, "X1\tX2\n", "none of the wired sets a parent.*'X2'.*'Deep'"),
        (GMT, "R3\tR0\nR4\tR0\n", "upside down"),
        (GMT, "R0\tR3\nR0\tR4\tR9\n", "line 2, is no link"),
    ],
)
def test_sets_and_links_that_cannot_be_wired(tmp_path, sets, links, message):
    options = {"sets": write(tmp_path, "s.gmt", sets), "hierarchy": links and write(tmp_path, "h.txt", links)}
    with pytest.raises(DistgenError, match=message):
        write_topology(genotypes(), tmp_path / "t.csv", genes=TABLE, **options)
    assert not (tmp_path / "t.csv").exists()


@pytest.mark.parametrize("format", ["paths", "edges"])
@pytest.mark.parametrize("ids", [VARIANTS["id"], "."])
def test_what_is_written_reads_back(pathways, tmp_path, format, ids):
    write(tmp_path, "s.gmt", GMT.replace("Deep", '=1+1, "deep"').replace("Alone", "NA"))
    variants = VARIANTS.assign(id=ids)
    topology = build_topology(genotypes(variants), **pathways, build="hg19")
    write_topology(topology, tmp_path / "t.csv", format=format)
    again = read_topology(tmp_path / "t.csv")
    assert ",=1" not in (tmp_path / "t.csv").read_text().replace('"', "")
    assert (again.build, [layer.name for layer in again.layers]) == (
        "GRCh37",
        [layer.name for layer in topology.layers],
    )
    assert all(edges(again, level) == edges(topology, level) for level in range(4))
    swapped = variants.rename(columns={"ref": "alt", "alt": "ref"})[::-1]
    assert again.locate(swapped).tolist() == list(range(8, -1, -1))


def test_paths_that_multiply_become_an_edge_list(tmp_path):
    sets = pd.DataFrame([(f"P{i}", gene) for i in range(30) for gene in "AB"], columns=["set", "gene"])
    assert write_topology(genotypes(), tmp_path / "a.csv", genes=TABLE, sets=sets)["format"] == "edges"
    assert (
        write_topology(genotypes(), tmp_path / "b.csv", genes=TABLE, unassigned="drop")["format"] == "paths"
    )
    # As GenNet reads it.
    numbers = pd.read_csv(tmp_path / "b.csv").filter(like="node")
    assert numbers.to_numpy().tolist() == [[1, 0], [2, 0], [3, 0], [3, 1], [4, 1], [6, 2], [8, 3]]


def test_the_command_and_genome_builds(tmp_path):
    prefix, gtf = fileset(tmp_path / "c"), write(tmp_path, "g.gtf", FORMATS["genes.gtf"])
    printed = run("topology", prefix, "--genes", gtf, "--out", tmp_path / "t.csv")
    assert "is unknown, so a mismatch cannot be ruled out: 66.7% of the inputs lie in genes" in printed
    assert ["gene", "4", "5", "2", "10", "3", "9"] in [line.split() for line in printed.splitlines()]

    run("import", prefix, "--out", tmp_path / "37.vcz", "--build", "hg19")
    message = refused("topology", tmp_path / "37.vcz", "--genes", gtf, "--out", tmp_path / "u.csv")
    assert "GRCh37 for" in message and "GRCh38 for" in message
    with pytest.raises(DistgenError, match=r"builds differ.*t\.csv"):
        Cohort(tmp_path / "37.vcz").locate(read_topology(tmp_path / "t.csv"))

    distgen.KNN(degree=1).fit(Cohort(tmp_path / "37.vcz")).save(tmp_path / "model")
    model, new = distgen.load(tmp_path / "model"), Cohort(prefix, build="GRCh38")
    with pytest.raises(DistgenError, match=r"builds differ.*--match id"):
        model.predict(new)
    assert model.predict(new, match="id").equals(model.predict(Cohort(prefix)))


def test_a_cohort_marks_the_inputs_that_it_leaves_out():
    cohort = Cohort(genotypes(), exclude=pd.Series(["rs2"], name="id"))
    assert cohort.locate(build_topology(genotypes(), genes=TABLE)).tolist() == [0, 1, -1, 2, 3, 4, 5, 6, -1]
