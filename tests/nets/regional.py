"""A small region in LD, for the tests of the functional and the plain network."""

import numpy as np
import pandas as pd

from distgen import Cohort
from distgen.data.genotypes import genotypes_from_array
from distgen.data.genotypes.plink import write_plink

N, M = 600, 24
IDS = np.array([f"person{number}" for number in range(N)])
#: Options that make a fit quick.
SMALL = {"layers": (12,), "epochs": 25, "lr": 0.02, "batch_size": 60}
QUICK = ("--layers", 12, "--epochs", 25, "--lr", 0.02, "--batch-size", 60)

_random = np.random.default_rng(0)
_drift = _random.normal(size=(2, M + 5, N))
_liability = sum(_drift[:, lag : lag + M] for lag in range(6)) / np.sqrt(6)
CALLS = (_liability > _random.uniform(0.2, 0.9, (M, 1))).sum(axis=0)
POSITIONS = 1000 + np.cumsum(_random.integers(20, 200, M))
VARIANTS = pd.DataFrame({"position": POSITIONS, "id": [f"rs{number}" for number in range(M)]})
T = (POSITIONS - POSITIONS[0]) / np.ptp(POSITIONS)
AGE = _random.normal(50, 8, N).round(1)


def score(wave):
    values = np.trapezoid(CALLS * wave[:, None], T, axis=0)
    return (values - values.mean()) / values.std()


FIRST, SECOND = score(np.sin(2 * np.pi * T)), score(np.ones(M))


def noise(sd, *shape):
    return np.random.default_rng(1).normal(0, sd, shape or N)


def table(**columns):
    return pd.DataFrame({"IID": IDS, **columns})


def cohort(pheno=None, calls=CALLS, variants=VARIANTS, **options):
    return Cohort(genotypes_from_array(calls, samples=IDS, variants=variants), pheno=pheno, **options)


def fileset(prefix, calls=CALLS, variants=VARIANTS):
    genotypes = genotypes_from_array(calls, samples=IDS, variants=variants)
    write_plink(prefix, genotypes.samples, genotypes.variants, [genotypes.read(0, len(calls))], None)
    return prefix


def true_curves(person, age):
    t = (age - 40) / 30
    return 20 + 8 * t**2 + FIRST[person] * np.sin(np.pi * t) + SECOND[person] * t


def long_table():
    """One to six visits a person, at ages of their own."""
    random = np.random.default_rng(2)
    person = random.permutation(np.repeat(np.arange(N), random.integers(1, 7, N)))
    age = random.uniform(40.2, 69.9, len(person)).round(2)
    bmi = (true_curves(person, age) + random.normal(0, 0.4, len(age))).round(3)
    return pd.DataFrame({"IID": IDS[person], "age": age, "bmi": bmi, "sex": person % 2})
