"""Write a store and a model of each kind into a new folder: python tests/stored/make.py tests/stored/format2

Run it when a format's version rises. The folders of earlier versions are never written again.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd

import distgen as dg

# A kernel model records where its training genotypes were, and this is no path on anybody's machine.
STORE = "memory://stored/cohort.vcz"


def write_inputs():
    with tempfile.TemporaryDirectory() as folder:
        made = dg.simulate(
            f"{folder}/cohort",
            samples=121,
            variants=120,
            cohort=dg.CohortDesign(family_size=8, missing=0.02, min_frequency=0.1, gene_count=6),
            traits=dg.TraitDesign(additive=0.4, epistatic=0.4, covariates=0.1, causal_count=8),
        )
        for suffix in (".bed", ".bim", ".fam", ".genes.tsv"):
            Path(f"cohort{suffix}").write_bytes(Path(folder, f"cohort{suffix}").read_bytes())
    dg.import_genotypes("cohort", STORE, build="GRCh37")
    fsspec.filesystem("memory").get(STORE, "cohort.vcz", recursive=True)
    dg.write_kernel(dg.Cohort(STORE), "cohort")
    Path("cohort.grm.N.bin").unlink()

    y, random = made.traits["trait1"], np.random.default_rng(0)
    people = made.covariates.assign(
        centre=random.choice([11, 12, 13], len(y)),
        y=y.round(3),
        ill=np.where(y > y.median(), "case", "control"),
        grade=pd.qcut(y, 3, labels=["low", "middle", "high"]),
    )
    people.to_csv("people.tsv", sep="\t")
    visits = pd.concat(pd.DataFrame({"year": year, "size": y * year + year**2}) for year in range(4))
    visits.round(3).to_csv("visits.tsv", sep="\t")
    features = pd.DataFrame(random.normal(y.to_numpy()[:, None], 2, (len(y), 4)), y.index, list("ABCD"))
    features.round(2).to_csv("features.tsv", sep="\t")
    Path("sets.gmt").write_text("P1\tfirst\tGENE1\tGENE2\tGENE3\nP2\tsecond\tGENE3\tGENE4\n")


def models():
    """Each model's name, estimator and the options of its `Cohort`."""
    covariates = {"pheno": "people.tsv", "covar_name": "age,sex,centre", "categorical": "centre"}
    y, ill, grade = ({"genotypes": STORE, **covariates, "trait": trait} for trait in ("y", "ill", "grade"))
    curve = {"genotypes": STORE, "pheno": "visits.tsv", "trait": "size", "time": "year"}
    wiring = dg.build_topology(STORE, genes="cohort.genes.tsv", sets="sets.gmt")
    brief, region = {"epochs": 30, "lr": 0.02}, {"region": ["1", "2"], "layers": (6, 5)}
    return [
        ("knn_linear", dg.KNN(1), y | {"transform": "rank-normal"}),
        ("knn_square", dg.KNN(2), y),
        ("knn_pairwise_binary", dg.KNN(2, missing="pairwise"), ill),
        ("knn_grm", dg.KNN(2), y | {"genotypes": None, "grm": "cohort"}),
        ("gennet_binary", dg.GenNet(wiring, l1=1e-4, **brief), ill),
        ("gennet_one_hot", dg.GenNet(wiring, l1=1e-4, one_hot=True, activation="prelu", **brief), y),
        ("lasso_classes", dg.Lasso(l1=1e-3, **brief), grade),
        ("lasso_features", dg.Lasso(l1=1e-3, **brief), y | {"genotypes": None, "features": "features.tsv"}),
        ("fnn", dg.FNN(knots=8, penalty=1e-6, **region, **brief), y),
        ("fnn_curve", dg.FNN(knots=8, penalty=1e-6, output_knots=5, **region, **brief), curve),
        ("nn_binary", dg.NN(weight_decay=1e-3, **region, **brief), ill),
        ("covariates_binary", dg.CovariatesOnly(), ill),
    ]


def main(folder):
    folder.mkdir()
    with contextlib.chdir(folder):
        write_inputs()
        for name, model, options in models():
            cohort = dg.Cohort(**options)
            model.fit(cohort[17:]).save(f"models/{name}")
            # From the model as it was fitted, so that reading it back has no part in what is expected.
            np.savetxt(f"models/{name}.predictions.txt", model.apply(cohort[:30]).values, fmt="%.7g")
        for used in ("cohort.genes.tsv", "sets.gmt"):
            Path(used).unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
