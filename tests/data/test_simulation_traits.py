"""Simulated traits, rebuilt from their truth in plain NumPy."""

import json

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed

from distgen.data.genotypes import genotypes_from_array
from distgen.data.simulation import CohortDesign, TraitDesign, scoring, simulate_cohort, simulate_traits
from distgen.errors import DistgenError
from distgen.ops.packed import unpack
from distgen.runtime import Runtime
from distgen.workflows.simulating import COHORT_FILES, TRAIT_FILES, simulate

MIXED = TraitDesign(additive=0.3, dominance=0.1, epistatic=0.2, covariates=0.15)


def calls(genotypes):
    """Variants × samples, with NaN for a missing call."""
    dosages = unpack(genotypes.read(0, genotypes.n_variants), genotypes.n_samples)
    return np.where(dosages < 0, np.nan, dosages)


def rebuild(causal, dosages):
    """The additive, dominance and epistatic values that the effects of one trait give."""
    g, p = dosages[causal["row"]], causal[["frequency"]].to_numpy()
    assert p[:, 0] == pytest.approx(np.nanmean(g, axis=1) / 2)
    z = np.nan_to_num((g - 2 * p) / np.sqrt(2 * p * (1 - p)))
    deviation = np.select([g == 0, g == 1, g == 2], [-2 * p**2, 2 * p * (1 - p), -2 * (1 - p) ** 2])
    epistatic = np.zeros(dosages.shape[1])
    for _, pair in causal.reset_index().query("pair > 0").groupby("pair"):
        first, second = pair.index
        epistatic += pair["epistatic"][first] * z[first] * z[second]
    return {
        "additive": causal["additive"].to_numpy() @ z,
        "dominance": causal["dominance"].to_numpy() @ (deviation / (2 * p * (1 - p))),
        "epistatic": epistatic,
    }


def read(path):
    return pd.read_csv(path, sep="\t", dtype={"chromosome": str})


def test_the_files_reproduce_the_traits(tmp_path):
    designs = [MIXED, TraitDesign(additive=0.8, causal=1), TraitDesign(additive=0)]
    design = CohortDesign(missing=0, populations=2)
    simulate(tmp_path / "s", samples=2001, variants=1000, cohort=design, traits=designs, seed=3)
    assert sorted(path.name[1:] for path in tmp_path.iterdir()) == sorted(COHORT_FILES + TRAIT_FILES)
    bed = open_bed(tmp_path / "s.bed")
    dosages = bed.read(dtype="float64").T
    causal, genetic, traits, covariates = (
        read(tmp_path / f"s.{name}.tsv") for name in ("causal", "genetic", "pheno", "covar")
    )
    truth = json.loads((tmp_path / "s.truth.json").read_text())
    assert (truth["seed"], truth["samples"], truth["cohort"]["populations"]) == (3, 2001, 2)
    assert traits["IID"].tolist() == genetic["IID"].tolist() == covariates["IID"].tolist() == list(bed.iid)
    assert bed.pheno.astype(float) == pytest.approx(traits["trait1"])
    assert causal["id"].tolist() == list(bed.sid[causal["row"]])
    assert causal["alt"].tolist() == list(bed.allele_1[causal["row"]])
    assert causal["trait"].value_counts().to_dict() == {"trait1": 100, "trait2": 1000}

    predictors = pd.get_dummies(covariates.iloc[:, 2:]).astype(float)
    for (name, stated), wanted in zip(truth["traits"].items(), designs, strict=True):
        parts = rebuild(causal[causal["trait"] == name], dosages)
        assert sum(parts.values()) == pytest.approx(genetic[name], abs=1e-10)
        effects = pd.Series(stated["covariate_effects"], dtype=float)
        parts["covariates"] = (predictors[effects.index] @ effects).to_numpy()
        parts["residual"] = traits[name].to_numpy() - sum(parts.values())
        for part, values in parts.items():
            assert values.var() == pytest.approx(getattr(wanted, part), abs=1e-10)
            assert values.var() / traits[name].var(ddof=0) == pytest.approx(stated["shares"][part], abs=1e-10)
        assert traits[name].var() == pytest.approx(1, abs=0.1)
    assert np.abs(np.triu(traits.iloc[:, 2:].corr(), 1)).max() < 0.12


def test_regression_finds_the_heritability_and_no_more():
    design = TraitDesign(additive=0.3, dominance=0.25, epistatic=0.25, causal_count=20)
    made = simulate_cohort(
        20_000, 200, cohort=CohortDesign(related=0, ld_kb=0, min_frequency=0.1), traits=design
    )
    g, y = calls(made.true_genotypes)[made.causal["row"]], made.traits["trait1"].to_numpy()

    def explained(*predictors):
        columns = np.vstack([np.ones(len(y)), *predictors]).T
        return 1 - np.linalg.lstsq(columns, y)[1][0] / (len(y) * y.var())

    assert explained(g) == pytest.approx(0.3, abs=0.02)
    assert explained(g, g == 1) == pytest.approx(0.55, abs=0.02)


def test_traits_come_from_the_calls_before_any_went_missing():
    complete, patchy = (
        simulate_cohort(300, 400, cohort=CohortDesign(missing=missing), traits=MIXED) for missing in (0, 0.2)
    )
    assert patchy.traits.equals(complete.traits)


def test_a_binary_trait_is_its_liability_cut_at_the_prevalence(tmp_path):
    made = simulate(tmp_path / "s", samples=1000, variants=300, traits=TraitDesign(prevalence=0.07))
    liability, cases = simulate_cohort(1000, 300).traits["trait1"], made.traits["trait1"]
    truth = made.truth["traits"]["trait1"]
    assert cases.sum() == truth["cases"] == 70
    assert liability[cases == 0].max() < truth["threshold"] == liability[cases == 1].min()
    assert read(tmp_path / "s.pheno.tsv")["trait1"].tolist() == cases.tolist()
    assert list(open_bed(tmp_path / "s.bed").pheno) == cases.map({0: "1", 1: "2"}).tolist()


@pytest.mark.parametrize("causal_genes", [None, 6])
def test_pairs_within_genes(causal_genes):
    design = TraitDesign(epistatic=0.3, within_genes=True, causal_genes=causal_genes, causal=0.3)
    made = simulate_cohort(300, 2000, traits=design)
    paired = made.causal.query("pair > 0").merge(made.genes, on=["gene", "chromosome"], how="left")
    assert paired["position"].between(paired["start"], paired["end"]).all()
    assert (paired.groupby("pair")["gene"].agg(["size", "nunique"]) == [2, 1]).all(axis=None)
    parts = rebuild(made.causal, calls(made.true_genotypes))
    assert sum(parts.values()) == pytest.approx(made.genetic_values["trait1"])
    if causal_genes:
        listed = made.truth["traits"]["trait1"]["causal_genes"]
        assert len(listed) == 6
        assert set(listed) == set(paired["gene"]) == set(made.causal["gene"])


def test_every_causal_gene_has_a_causal_variant():
    made = simulate_cohort(50, 2000, traits=TraitDesign(causal_genes=40, causal_count=40))
    assert len(made.causal) == made.causal["gene"].nunique() == 40


def test_threads_and_batches_change_no_byte(tmp_path, monkeypatch):
    options = {"samples": 40_003, "variants": 900, "traits": [MIXED, TraitDesign(prevalence=0.2)]}
    with Runtime(threads=1):
        made = simulate(tmp_path / "one", **options)
    assert len(made.genotypes.blocks()) > 2
    monkeypatch.setattr(scoring, "_BATCH_BYTES", 500_000)
    with Runtime(threads=3):
        simulate(tmp_path / "three", **options)
    for suffix in COHORT_FILES + TRAIT_FILES:
        assert (tmp_path / f"one{suffix}").read_bytes() == (tmp_path / f"three{suffix}").read_bytes()


@pytest.fixture
def real():
    """40 variants with missing calls. The first is constant, the next two never called and ignored."""
    rng = np.random.default_rng(0)
    dosages = np.where(rng.random((40, 203)) < 0.1, -1, rng.binomial(2, 0.3, (40, 203)))
    dosages[0], dosages[1] = 2, -1
    positions = np.tile(np.arange(100, 1100, 100), 4)
    positions[2] = -9
    variants = pd.DataFrame({"chromosome": np.repeat(["1", "2", "3", "X"], 10), "position": positions})
    return genotypes_from_array(dosages, variants=variants)


def test_traits_on_existing_genotypes(real):
    made = simulate_traits(real, TraitDesign(dominance=0.1, epistatic=0.1, causal=1))
    assert made.causal["row"].tolist() == list(range(3, 30))
    assert made.traits.index.equals(real.samples)
    assert sum(rebuild(made.causal, calls(real)).values()) == pytest.approx(made.genetic_values["trait1"])


def test_a_gene_table_for_existing_genotypes(real, tmp_path):
    genes = tmp_path / "genes.csv"
    genes.write_text(
        "Chromosome,Start,End,Gene\r\nchr2,200,600,OUTER\r\nchr2,300,400,INNER\r\n"
        "chr1,1,200,CONSTANT\r\nchrX,1,900,ON_X\r\nchr9,1,900,EMPTY\r\n"
    )
    design = TraitDesign(causal_genes=2, causal=1)
    made = simulate(tmp_path / "s", genotypes=real, genes=genes, traits=design)
    found = made.causal.set_index("row")["gene"].to_dict()
    assert found == {11: "OUTER", 12: "INNER", 13: "INNER", 14: "OUTER", 15: "OUTER"}
    assert sorted(path.name[1:] for path in tmp_path.glob("s.*")) == sorted(TRAIT_FILES)


def test_a_written_cohort_takes_new_traits(tmp_path):
    design = TraitDesign(causal_genes=3)
    first = simulate(tmp_path / "a", samples=100, variants=400, cohort=CohortDesign(missing=0), traits=design)
    again = simulate(tmp_path / "b", genotypes=tmp_path / "a", genes=tmp_path / "a.genes.tsv", traits=design)
    assert again.traits.equals(first.traits)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("100 200 A\n", "is no gene file"),
        (
            "gene chromosome start end\nA 1 1 500\nB 1 900 800\n",
            "line 3, column 'end', holds '800', which is before",
        ),
        ("gene chromosome start end\nA 1 one 500\n", "line 2"),
        ("gene chromosome start end\nA scaffold_1 1 500\n", "no gene on a chromosome of the genotypes"),
        ("gene chromosome start end\n", "has no rows"),
    ],
)
def test_bad_gene_tables_are_refused(real, tmp_path, text, message):
    (tmp_path / "genes.txt").write_text(text)
    with pytest.raises(DistgenError, match=f"genes.txt.*{message}"):
        simulate_traits(real, genes=tmp_path / "genes.txt")


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"epistatic": 0.6}, "add up to 1.1"),
        ({"additive": -0.1}, "--additive must lie"),
        ({"causal": 20}, "use --causal-count"),
        ({"causal_count": 201}, "needs 201 causal variants, and only 200"),
        ({"causal_count": 1, "epistatic": 0.1}, "at least 2"),
        ({"causal_genes": 11}, "only 10 genes"),
        ({"causal_genes": 5, "causal_count": 4}, "at least 5"),
        ({"within_genes": True}, "Give --epistatic"),
        ({"within_genes": True, "epistatic": 0.1, "causal_count": 2}, "finds no pair"),
        ({"prevalence": 1}, "strictly between"),
        ({"prevalence": 0.001}, "makes 0 cases"),
    ],
)
def test_impossible_traits_are_refused_and_leave_nothing(tmp_path, design, message):
    with pytest.raises(DistgenError, match=message):
        simulate(tmp_path / "s", samples=100, variants=200, traits=TraitDesign(**design))
    assert not list(tmp_path.iterdir())


def test_options_that_do_not_go_together_are_refused(real, tmp_path):
    for options, message in [
        ({"samples": 10}, "Give --samples and --variants"),
        ({"samples": 10, "variants": 10, "genes": "genes.tsv"}, "--genes goes with --genotypes"),
        ({"samples": 10, "variants": 10, "seed": -1}, "--seed"),
        ({"genotypes": real, "cohort": CohortDesign()}, "do not apply"),
        ({"genotypes": real, "traits": TraitDesign(causal_genes=1)}, "need genes"),
    ]:
        with pytest.raises(DistgenError, match=message):
            simulate(tmp_path / "s", **options)


def test_files_are_replaced_only_on_request(tmp_path):
    (tmp_path / "s.bed").write_text("mine")
    with pytest.raises(DistgenError, match="--overwrite"):
        simulate(tmp_path / "s", samples=10, variants=10)
    assert (tmp_path / "s.bed").read_text() == "mine"
    simulate(tmp_path / "s", samples=10, variants=10, overwrite=True)
    assert open_bed(tmp_path / "s.bed").shape == (10, 10)
