"""Wiring on real annotations, and from there to a report."""

import json

import numpy as np
import pandas as pd
import pytest

from distgen import build_topology
from distgen.data.genotypes import open_genotypes
from distgen.data.relatives import related_pairs
from tests.data.annotations import edges
from tests.studies import run


@pytest.fixture
def annotations(third_party):
    files = {
        "--genes": "genes_GRCh37.tsv.gz",
        "--sets": "Reactome_2025-01_lowest_level_human.gmt",
        "--hierarchy": "ReactomePathwaysRelation_2025-01_HSA_MMU.txt",
        "--names": "ReactomePathways_names_2025-01_HSA_MMU.txt",
    }
    return {option: third_party(f"annotation/{name}") for option, name in files.items()}


def test_the_planted_gene_comes_first(eur_subset, annotations, tmp_path):
    options = [item for pair in annotations.items() for item in pair]
    run("topology", eur_subset, *options, "--build", "GRCh37", "--out", tmp_path / "topology.csv")
    # Only a gene that shares no variant with another can be told from it.
    paths = pd.read_csv(tmp_path / "topology.csv", low_memory=False)
    alone = paths.groupby("layer0_node")["layer1_node"].transform("nunique") == 1
    fit = (alone & ~paths["layer2_name"].str.startswith("(no ")).groupby(paths["layer1_name"]).all()
    sizes = paths.groupby("layer1_name")["layer0_node"].nunique()
    genes = pd.read_csv(annotations["--genes"], sep="\t", dtype=str)
    genes[genes["symbol"].isin(fit.index[fit & (sizes >= 5)])].to_csv(tmp_path / "plantable.csv", index=False)

    trait = ["--causal-genes", 1, "--causal-count", 3, "--additive", 0.5]
    run(
        "simulate",
        "--genotypes",
        eur_subset,
        "--genes",
        tmp_path / "plantable.csv",
        *trait,
        "--out",
        tmp_path / "s",
    )
    (planted,) = pd.read_csv(tmp_path / "s.causal.tsv", sep="\t")["gene"].unique()
    wiring = ["--topology", tmp_path / "topology.csv"]
    run("gennet", eur_subset, *wiring, "--pheno", tmp_path / "s.pheno.tsv", "--out", tmp_path / "run")

    importance = pd.read_csv(tmp_path / "run/importance.tsv", sep="\t", low_memory=False).query(
        "layer == 'gene'"
    )
    assert importance.nlargest(1, "importance")["name"].item() == planted
    assert json.loads((tmp_path / "run/summary.json").read_text())["metrics"]["test"]["correlation"] > 0.3
    page = (tmp_path / "run/report.html").read_text()
    assert f"<td>{planted}</td>" in page
    for caption in ("each gene, along the genome", "each variant, along the genome", "layer, in the centre"):
        assert caption in page


def test_plink_puts_the_same_variants_in_the_same_genes(peer, eur_subset, third_party, tmp_path):
    genes = third_party("annotation/glist-hg19")
    peer(
        "plink1.9",
        "--bfile",
        eur_subset,
        "--make-set",
        genes,
        "--make-set-border",
        10,
        "--write-set",
        "--out",
        tmp_path / "p",
    )
    sets = [block.split() for block in (tmp_path / "p.set").read_text().split("\nEND\n")]
    expected = {(variant, names[0]) for names in sets for variant in names[1:]}
    assert len(expected) > 30_000
    assert edges(build_topology(eur_subset, genes=genes, flank="10kb", unassigned="drop")) == expected


def test_annovars_own_output(third_party):
    prefix = third_party("gennet/tutorial") / "GenNet_simulation"
    annotated = edges(build_topology(prefix, genes=f"{prefix}_RefGene.variant_function"))
    assert (len(annotated), len({gene for _, gene in annotated})) == (100, 10)
    assert ("16:6068679_C_A", "RBFOX1") in annotated


@pytest.mark.parametrize(("cohort", "threshold"), [("mice", 0.0625), ("eur_subset", 0.01)])
def test_plink2_finds_the_same_relatives(peer, request, tmp_path, cohort, threshold):
    prefix = request.getfixturevalue(cohort)
    peer("plink2", "--bfile", prefix, "--make-king", "triangle", "bin", "--out", tmp_path / "p")
    genotypes = open_genotypes(prefix)
    found = related_pairs(genotypes.select(variants=genotypes.variants["position"] >= 0), threshold)
    theirs = np.zeros((genotypes.n_samples,) * 2)
    theirs[np.tril_indices(len(theirs), -1)] = np.fromfile(tmp_path / "p.king.bin")
    assert len(found) > 10
    assert np.array_equal(found[["first", "second"]], np.argwhere(threshold < theirs.T))
    assert found["kinship"].to_numpy() == pytest.approx(theirs.T[threshold < theirs.T], abs=1e-12)
