"""Small simulated studies, each with its float64 kernel, and a way to run the command line."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from distgen import Cohort
from distgen.cli import app
from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.plink import write_plink
from distgen.data.simulation import CohortDesign, simulate_cohort
from distgen.kernels.tiles import Tiles
from tests import reference


@dataclass(frozen=True)
class Study:
    genotypes: Genotypes
    dosages: np.ndarray
    kernel: np.ndarray
    covariates: pd.DataFrame

    @property
    def design(self):
        return np.column_stack([np.ones(len(self.kernel)), self.covariates])

    def draw(self, theta, seed=0, count=None):
        """A Gaussian trait with these components, or `count` of them."""
        v = reference.covariance(theta, reference.terms(self.kernel, len(theta) - 1))
        noise = np.random.default_rng(seed).standard_normal((len(v), count or 1))
        traits = (np.linalg.cholesky(v + 1e-10 * np.eye(len(v))) @ noise).T
        return traits if count else traits[0]

    def table(self, trait):
        return pd.DataFrame({"y": trait}, index=self.genotypes.samples).reset_index()

    def cohort(self, trait, *, covariates=False, **options):
        covar = self.covariates.reset_index() if covariates else None
        return Cohort(self.genotypes, pheno=self.table(trait), covar=covar, **options)

    def write(self, prefix, trait=None):
        calls = self.genotypes
        traits = None if trait is None else pd.DataFrame({"y": trait})
        write_plink(prefix, calls.samples, calls.variants, [calls.read(0, calls.n_variants)], traits)
        return prefix


@cache
def study(samples=400, variants=1500, seed=0, **design):
    """By default, families of eight siblings, in which K∘K is well determined."""
    cohort = CohortDesign(**{"family_size": 8, "missing": 0.02} | design)
    genotypes = simulate_cohort(samples, variants, cohort=cohort, seed=seed).genotypes
    dosages, random = reference.dosages_of(genotypes), np.random.default_rng(seed)
    covariates = {
        "born": random.integers(1940, 1970, samples).astype(float),
        "dose": random.normal(size=samples),
    }
    return Study(
        genotypes, dosages, reference.kernel(dosages)[0], pd.DataFrame(covariates, genotypes.samples)
    )


def assert_contract(found, exact):
    largest, rms = reference.relative_errors(found, exact)
    assert largest <= 5e-4, largest
    assert rms <= 2e-5, rms


def entries(recipe):
    """The matrix of a recipe that is not symmetric."""
    tiles = Tiles(recipe.grid, recipe.grid.panels(1)[0], recipe.filled_on)
    recipe.fill(tiles, lambda steps: None)
    return np.block([[tiles.arithmetic.to_host(tiles[i, k]) for k in tiles.columns] for i in tiles.rows])


def run(*arguments):
    """Run a command that must succeed, and return what it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def refused(*arguments):
    """Run a command that must fail with one message, and return that."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1), result.output
    return result.stderr
