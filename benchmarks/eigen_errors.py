"""Print how far principal components are from the truth: COHORT, then a file of vectors and one of values for each.

The truth is the best that all the programs' vectors span together, after a step of the power method. Its products
are plain float64, with none of distgen's arithmetic.
"""

import json
import sys

import numpy as np
import pandas as pd
from bed_reader import open_bed

_VARIANTS = 128


def multiply(cohort: str, vectors: np.ndarray) -> np.ndarray:
    """K @ `vectors`."""
    total = np.zeros_like(vectors)
    with open_bed(f"{cohort}.bed") as bed:
        for start in range(0, bed.sid_count, _VARIANTS):
            z = bed.read(np.s_[:, start : start + _VARIANTS], dtype="float64")
            missing = np.isnan(z)
            z[missing] = 0
            mean = z.sum(axis=0) / (len(z) - missing.sum(axis=0))
            z -= mean
            z[missing] = 0
            total += z @ (z.T @ vectors / (mean * (1 - mean / 2)).clip(1e-300)[:, None])
        return total / bed.sid_count


def main(cohort: str, *files: str) -> None:
    tables = [pd.read_csv(file, sep="\t").filter(like="PC").to_numpy() for file in files[::2]]
    vectors = [table / np.linalg.norm(table, axis=0) for table in tables]
    values = [
        pd.read_csv(file, sep="\t")["eigenvalue"].to_numpy() if file.endswith(".tsv") else np.loadtxt(file)
        for file in files[1::2]
    ]
    products = multiply(cohort, np.hstack(vectors))
    basis = np.linalg.qr(np.hstack([*vectors, products]))[0]
    true_values, rotation = np.linalg.eigh(basis.T @ multiply(cohort, basis))
    count = len(values[0])
    true_values, truth = true_values[::-1][:count], basis @ rotation[:, -count:]
    errors = [
        {
            "residual": (np.linalg.norm(product - vector * value, axis=0) / value).max(),
            "eigenvalue": np.abs(value / true_values - 1).max(),
            "outside": np.square(vector - truth @ (truth.T @ vector)).sum(axis=0).max(),
        }
        for vector, value, product in zip(vectors, values, np.hsplit(products, len(vectors)), strict=True)
    ]
    print(json.dumps(errors))


if __name__ == "__main__":
    main(*sys.argv[1:])
