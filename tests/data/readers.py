"""A small clean file for each reader, with what it means."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from distgen import Cohort, build_topology, read_topology
from distgen.data.annotations.sets import read_relations, read_sets
from tests.data.annotations import VARIANTS, edges, genotypes
from tests.data.small_cohorts import iids, people

IDS = ["007", "1-2", "1000001", "Zoë", "e5", "f6"]
PEOPLE = people([f"F{place // 2} {each}" for place, each in enumerate(IDS)])
GENES = {("rs1", "MARCH1"), ("rs2", "MARCH1"), ("rs3", "MARCH1"), ("rs3", "B"), ("rs4", "B"), ("rs6", "C")}
SETS = [["Growth, early", "MARCH1"], ["Growth, early", "B"], ["P2", "B"], ["P2", "C"], ["P2", "D"]]


@dataclass(frozen=True)
class Reader:
    """`text` has a bar between cells. `read` takes a path, and for the clean file gives `meaning`."""

    name: str
    text: str
    read: Callable
    meaning: object
    #: Whether the format allows tabs alone.
    tabs_only: bool = False

    @property
    def rows(self):
        return [line.split("|") for line in self.text.splitlines()]


def _plain(values):
    return [None if pd.isna(value) else value for value in values]


def _trait(path):
    return _plain(Cohort(PEOPLE, pheno=path, trait=1).trait.values)


def _classes(path):
    trait = Cohort(PEOPLE, pheno=path, trait=1).trait
    return trait.kind, _plain(trait.values)


def _covariates(path):
    return [_plain(column) for _, column in Cohort(PEOPLE, covar=path).covariates.items()]


def _features(path):
    features = Cohort(features=path).features
    return features.samples.get_level_values("IID").tolist(), features.values.tolist()


def _related(path):
    return (Cohort(PEOPLE).assign(test=0.5, relatives=path) == "train").tolist()


def _genes(path):
    return edges(build_topology(genotypes(), genes=path, unassigned="drop"))


def _wiring(path):
    topology = read_topology(path)
    return edges(topology), topology.locate(VARIANTS).tolist()


def _sets(path):
    return read_sets(path, top=0.5).members[["set", "gene"]].to_numpy().tolist()


def _lines(template):
    places = [("MARCH1", 1, 100, 200), ("B", 1, 200, 400), ("C", 2, 100, 150), ("D", 2, 900_000, 1_250_000)]
    return "".join(template.format(n=n, c=c, s=s, e=e, z=s - 1) + "\n" for n, c, s, e in places)


_VALUES = "F2|e5|-0.25\nF0|007|1234.5\nF0|1-2|2\nF1|1000001|NA\nF1|Zoë|4.75\nF9|other|6\n"
_TRAIT = [1234.5, 2, None, 4.75, -0.25, None]
_EDGES = sorted(GENES)
_PATHS = "".join(f"1|{rs[2]}|{rs}|{'MBC'.index(gene[0])}|{gene}\n" for rs, gene in _EDGES)
READERS = {
    "trait": Reader("traits.txt", "FID|IID|height\n" + _VALUES, _trait, _TRAIT),
    "trait without a header": Reader("traits.phen", _VALUES, _trait, _TRAIT),
    "trait in words": Reader(
        "status.txt",
        "eid|status\n007|case\n1-2|control\n1000001|case\nZoë|control\ne5|NA\nf6|case\n",
        _classes,
        ("binary", [1, 0, 1, 0, None, 1]),
    ),
    "covariates": Reader(
        "covariates.txt",
        "IID|age|centre\n007|41.5|Leeds\n1-2|52|St Ives\n1000001|63|Leeds\nZoë|NA|York\ne5|45|York\nf6|-1|Leeds\n",
        _covariates,
        [[41.5, 52, 63, None, 45, -1], ["Leeds", "St Ives", "Leeds", "York", "York", "Leeds"]],
    ),
    "split": Reader(
        "split.txt",
        "FID|IID|set\nF0|007|train\nF0|1-2|test\nF1|1000001|train\nF1|Zoë|validation\nF2|e5|test\n",
        lambda path: Cohort(PEOPLE).assign(split=path).tolist(),
        ["train", "test", "train", "validation", "test", ""],
    ),
    "keep": Reader(
        "keep.txt",
        "F0|007\nF0|1-2\nF1|1000001\nF1|Zoë\n",
        lambda path: iids(Cohort(PEOPLE, keep=path)),
        IDS[:4],
    ),
    "remove": Reader(
        "withdrawn.txt", "007\n1-2\n1000001\nZoë\n", lambda path: iids(Cohort(PEOPLE, remove=path)), IDS[4:]
    ),
    "exclude": Reader(
        "variants.txt",
        "rs0\nrs2\nrs3\nrs4\nrs7\n",
        lambda path: Cohort(genotypes(), exclude=path).listed_genotypes.variants["id"].tolist(),
        ["rs1", "rs5", "rs6", "rs8"],
    ),
    "features": Reader(
        "features.txt",
        "IID|A|B\na|0.5|-1\nb|1234.5|2\nc|3|0.25\n",
        _features,
        (["a", "b", "c"], [[0.5, -1], [1234.5, 2], [3, 0.25]]),
    ),
    "relatives": Reader(
        "pairs.kin0",
        "ID1|ID2|Kinship\n007|1-2|0.25\n1-2|Zoë|0.125\ne5|f6|0.01\n",
        _related,
        [True, True, False, True, False, False],
    ),
    "topology": Reader(
        "topology.csv",
        "chr|layer0_node|layer0_name|layer1_node|layer1_name\n" + _PATHS,
        _wiring,
        (GENES, [1, 2, 3, 4, 6]),
    ),
    "edge list": Reader(
        "edges.csv",
        "source|target\n" + "".join(f"{rs}|{gene}\n" for rs, gene in _EDGES),
        _wiring,
        (GENES, [1, 2, 3, 4, 6]),
    ),
    "gene table": Reader(
        "genes.txt", "gene|chromosome|start|end\n" + _lines("{n}|{c}|{s}|{e}"), _genes, GENES
    ),
    "gene list": Reader("glist", _lines("{c}|{s}|{e}|{n}"), _genes, GENES),
    "BED": Reader("genes.bed.txt", _lines("chr{c}|{z}|{e}|{n}"), _genes, GENES),
    "GTF": Reader(
        "genes.gtf",
        "##description: by hand, for tests\n"
        + _lines('{c}|x|gene|{s}|{e}|.|+|.|gene_id "G{s}"; gene_name "{n}";'),
        _genes,
        GENES,
        tabs_only=True,
    ),
    "GFF3": Reader(
        "genes.gff3",
        "##gff-version 3\n" + _lines("{c}|x|gene|{s}|{e}|.|+|.|ID=G{c}{s};Name={n}"),
        _genes,
        GENES,
        tabs_only=True,
    ),
    "GMT": Reader("sets.gmt", "Growth, early|R1|MARCH1|B\nP2|R2|B|C|D\n", _sets, SETS),
    "sets": Reader("sets.txt", "set|gene\n" + "".join(f"{a}|{b}\n" for a, b in SETS), _sets, SETS),
    "tissues": Reader(
        "tissues.txt",
        "gene|liver|T cell\nMARCH1|3.5|-1.5\nB|2.25|0.5\nC|-0.5|4.5\nD|0.75|-2\n",
        _sets,
        [["liver", "MARCH1"], ["liver", "B"], ["T cell", "C"], ["T cell", "B"]],
    ),
    "hierarchy": Reader(
        "links.txt",
        "Top 1|Growth, early\nTop 1|P2\nTop 2|P2\n",
        lambda path: read_relations(path)[1].to_numpy().tolist(),
        [["Top 1", "Growth, early"], ["Top 1", "P2"], ["Top 2", "P2"]],
    ),
}
