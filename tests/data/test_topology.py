import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from distgen import DistgenError, read_topology
from distgen.data.topology import Topology
from tests.data.annotations import VARIANTS, edges, write

HEADER = "chr,layer0_node,layer0_name,layer1_node,layer1_name\n"


def paths(folder, text):
    return read_topology(write(folder, "t.csv", text))


def random_topology(seed):
    random = np.random.default_rng(seed)
    layers = {
        "gene": (random.integers(0, 50, 120), np.arange(120) % 12),
        "pathway": (np.arange(20) % 12, np.arange(20) % 5),
    }
    return Topology.from_edges([f"v{i}" for i in range(50)], layers)


def test_gennet_topology_with_padding_repeats_and_gaps(tmp_path):
    topology = paths(
        tmp_path, "," + HEADER + "0,1,3,rs3  ,7,B \n1,1,1,rs1  ,2,A \n2,1,3,rs3  ,2,A \n3,1,3,rs3  ,2,A \n"
    )
    assert edges(topology) == {("rs1", "A"), ("rs3", "A"), ("rs3", "B")}
    assert len(topology.layers[0].source) == 3
    assert topology.locate(VARIANTS).tolist() == [1, 3]
    # Names win over numbers.
    assert topology.locate(VARIANTS[::-1]).tolist() == [7, 5]


def test_numbers_count_only_where_nothing_contradicts_them(tmp_path):
    by_place = paths(tmp_path, HEADER + "1,2,chr1:150,0,A\n23,8,chr23:15,1,E\n")
    assert by_place.locate(VARIANTS).tolist() == [2, 8]
    assert by_place.locate(VARIANTS[1:]).tolist() == [1, 7]
    assert paths(tmp_path, "layer0_node,layer1_node\n4,0\n").locate(VARIANTS).tolist() == [4]
    with pytest.raises(DistgenError, match=r"t\.csv names 'SNP4'.*delete the column layer0_name"):
        paths(tmp_path, HEADER + "1,4,SNP4,0,A\n").locate(VARIANTS)


def test_absent_ambiguous_and_moved_variants_are_refused_by_name(tmp_path):
    listed = paths(tmp_path, "source,target\nrs1,A\nrs2,A\n")
    with pytest.raises(DistgenError, match="names 'rs2', which is not among"):
        listed.locate(VARIANTS.drop(2))
    with pytest.raises(DistgenError, match="names 'rs1', which the genotypes hold 2 times"):
        listed.locate(pd.concat([VARIANTS, VARIANTS]))
    placed = Topology.from_edges(VARIANTS, {"gene": (range(9), [0] * 9)})
    with pytest.raises(
        DistgenError, match=r"'rs0' at 1:99, which the genotypes have at 1:1099.*genome build"
    ):
        placed.locate(VARIANTS.assign(position=VARIANTS["position"] + 1000))


def test_variants_at_one_site_are_told_apart_by_alleles():
    variants = pd.DataFrame(
        {"chromosome": "1", "position": 5, "id": ".", "ref": "A", "alt": ["C", "G", "T", "T"]}
    )
    topology = Topology.from_edges(variants, {"gene": (range(4), [0] * 4)})
    assert topology.locate(variants.take([2, 1, 3, 0])).tolist() == [3, 1, 0, 2]


def test_edge_lists(tmp_path):
    topology = paths(tmp_path, "child parent\nG1 P\nrs1 G1\nrs2 G2\nP Top\nG2 Top\n")
    assert [edges(topology, level) for level in (1, 2)] == [
        {("G1", "P"), ("G2", "G2")},
        {("P", "Top"), ("G2", "Top")},
    ]
    layered = paths(tmp_path, "layer,source,target\ngene,rs1,G\ntissue,G,liver\n")
    assert ([layer.name for layer in layered.layers], edges(layered, 1)) == (
        ["gene", "tissue"],
        {("G", "liver")},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "is no topology"),
        (HEADER, "has no rows"),
        (
            HEADER + "1,0,rs0,0,A\n1,1,rs1,0,B\n",
            "line 3, column 'layer1_name', holds 'B', and an earlier line",
        ),
        (HEADER + "1,0,rs0,0,A\n1,-1,rs1,0,A\n", "line 3, column 'layer0_node'.*below 0"),
        (HEADER + "1,0,rs0,,A\n", "line 2, column 'layer1_node', holds nothing"),
        ("layer0_node,layer2_node\n0,0\n", "no column layer1_node"),
        ("source,target\nrs1,G\nG,P\nP,Q\nQ,P\n", "cycle: [PQ] → [PQ] → [PQ]"),
        ("layer,source,target\n1,rs1,G\n2,H,P\n", "line 3.*'H', which is no node of the layer below"),
    ],
)
def test_faulty_topologies(tmp_path, text, message):
    with pytest.raises(DistgenError, match=f"t.csv.*{message}"):
        paths(tmp_path, text)


def test_masks_stack_by_size(tmp_path):
    masks = {
        "b": [[1, 0, 0], [0, 0, 0], [1, 0, 1], [0, 0, 1]],
        "a": [[1, 0], [0, 1], [1, 1]],
        "out": [[1], [1]],
    }
    for name, mask in masks.items():
        scipy.sparse.save_npz(tmp_path / name, scipy.sparse.coo_matrix(mask))
    topology = read_topology(tmp_path / "*.npz")
    assert (len(topology.layers), topology.locate(VARIANTS).tolist()) == (2, [0, 2, 3])
    assert edges(topology, 1) == {("gene_0", "layer2_0"), ("gene_2", "layer2_0"), ("gene_2", "layer2_1")}
    with pytest.raises(DistgenError, match=r"b\.npz has 4 rows"):
        read_topology([tmp_path / "a.npz", tmp_path / "b.npz"])


@pytest.mark.parametrize("seed", range(3))
def test_keeping_inputs_drops_the_nodes_left_empty(seed):
    topology = random_topology(seed)
    kept = topology.keep_inputs(np.arange(50) < 3)
    assert edges(kept) == {edge for edge in edges(topology) if edge[0] in ("v0", "v1", "v2")}
    genes = {gene for _, gene in edges(kept)}
    assert set(kept.layers[0].nodes["name"]) == genes
    assert edges(kept, 1) == {edge for edge in edges(topology, 1) if edge[0] in genes}
    assert edges(Topology.from_tables(kept.to_tables()), 1) == edges(kept, 1)


@pytest.mark.parametrize("seed", range(3))
def test_rewiring_keeps_the_degrees(seed):
    topology = random_topology(seed)
    rewired = topology.rewire(seed)
    for level, (before, after) in enumerate(zip(topology.layers, rewired.layers, strict=True)):
        assert np.array_equal(before.target, after.target)
        assert set(before.source) == set(after.source)
        assert len(edges(rewired, level)) == len(before.source)
        assert len(edges(rewired, level) & edges(topology, level)) < 0.7 * len(before.source)
    assert edges(rewired) == edges(topology.rewire(seed)) != edges(topology.rewire(seed + 1))
