"""What `--batches` costs in accuracy: python benchmarks/batched_fits.py SAMPLES VARIANTS RESULT.json

These are the steps of `knn --test 0.2 --batches B`, without its ten-fold scores, and on one kernel for all 60 fits.
Simulated people are in random order, so a run of them is a random batch.
"""

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

import distgen as dg
from distgen.data.simulation import simulate_cohort
from distgen.kernels.product import ProductKernel
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import hold_kernel
from distgen.knn.cholesky import CholeskySolver
from distgen.knn.components import describe_components
from distgen.knn.conjugate import ConjugateSolver
from distgen.knn.fitting import Problem, Settings
from distgen.knn.minque import Estimate, estimate_components, safe_residual
from distgen.knn.terms import Terms
from distgen.runtime import current_runtime

BATCHES, TRAITS = (1, 10, 20, 25, 50, 100), 10


def estimate(terms: Terms, trait: np.ndarray, batches: int, seed: int) -> Estimate:
    design, settings = np.ones((len(trait), 1)), Settings(2, "iterated", True, batches, "auto", 100, seed)
    exact, solvers = Problem(design, trait, binary=False, settings=settings).exact, []
    ends = pairwise(len(trait) * batch // batches for batch in range(batches + 1))
    for (start, stop), own in zip(ends, np.random.SeedSequence(seed).spawn(batches), strict=True):
        parts = terms.subset(slice(start, stop)), design[start:stop], trait[start:stop]
        solvers.append(CholeskySolver(*parts) if exact else ConjugateSolver(*parts, seed=own))
    return estimate_components(
        solvers, method="iterated", constrained=True, max_iterations=100, advance=lambda steps: None
    )


def main(n_samples: int, n_variants: int, out: Path) -> None:
    designs = [dg.TraitDesign(additive=0.5)] * TRAITS
    made = simulate_cohort(n_samples, n_variants, cohort=dg.CohortDesign(related=0), traits=designs)
    recipe = ProductKernel(Standardized.of(dg.Cohort(made.genotypes)), missing="mean", precision="auto")
    n, rows = round(0.8 * n_samples), []
    with hold_kernel(recipe) as kernel, current_runtime().blas_threads(1):
        everybody = Terms(kernel, 2)
        training = everybody.subset(slice(0, n))
        for number, trait in enumerate(made.traits.to_numpy(float).T):
            solver = ConjugateSolver(
                training, np.ones((n, 1)), trait[:n], seed=np.random.SeedSequence(number)
            )
            for batches in BATCHES:
                found = estimate(training, trait[:n], batches, number)
                theta = found.theta.copy()
                theta[-1] = max(theta[-1], safe_residual(training, theta, trait[:n].var()))
                solver.set_components(theta)
                alpha = np.pad(
                    solver.solve(solver.trait[:, None], memory="trait"), ((0, n_samples - n), (0, 0))
                )
                r = np.corrcoef(everybody.combined(theta, alpha)[n:, 0], trait[n:])[0, 1]
                heritability = describe_components(found, training, None)["heritability"]
                rows.append({"trait": number, "batches": batches, "r": r, **heritability})
                print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    table["loss"] = table.groupby("trait")["r"].transform("first") - table["r"]
    found = table.groupby("batches").agg(
        r=("r", "median"),
        loss=("loss", "median"),
        worst_loss=("loss", "max"),
        heritability=("estimate", "mean"),
        sd=("estimate", "std"),
        se=("se", "median"),
    )
    out.write_text(json.dumps(found.reset_index().to_dict("records")))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
