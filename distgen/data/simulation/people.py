"""The families and populations of a simulated cohort."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from distgen.data.genotypes.source import Indices, sample_index
from distgen.data.simulation.design import CohortDesign
from distgen.data.simulation.genome import numbered
from distgen.errors import DistgenError
from distgen.ops.haplotypes import PEOPLE_PER_WORD, Words


@dataclass(frozen=True)
class Pedigree:
    """Who descends from whom, as `distgen.ops.haplotypes` describes it, and each person's labels.

    Each population lists the first child of every family, then the second and so on, then its unrelated
    people, so that siblings share a place in their words.
    """

    samples: pd.MultiIndex
    population: Indices
    population_words: Indices
    broods: Indices
    meiotic: Words

    @classmethod
    def plan(cls, n_samples: int, design: CohortDesign) -> "Pedigree":
        if design.populations > n_samples:
            raise DistgenError(
                f"--populations is {design.populations}, for {n_samples} people. Ask for fewer."
            )
        sizes = np.diff(np.arange(design.populations + 1) * n_samples // design.populations)
        population_words, broods, families = [0], [], []
        for size, first_person in zip(sizes, np.cumsum(sizes) - sizes, strict=True):
            couples = round(design.related * size) // design.family_size
            unrelated = size - couples * design.family_size
            mothers = population_words[-1]
            fathers = mothers + words_for(couples)
            others = fathers + words_for(couples)
            population_words.append(others + words_for(unrelated))
            if couples:
                broods += [(mothers, fathers, couples)] * design.family_size
                families += [first_person + np.arange(couples)] * design.family_size
            if unrelated:
                broods.append((others, others, unrelated))
                families.append(first_person + size - unrelated + np.arange(unrelated))
        table = np.array(broods, np.int64)
        is_family = table[:, 0] != table[:, 1]
        if design.related and not is_family.any():
            raise DistgenError(
                f"--related {design.related:g} of a population of {sizes.max()} is less than one family of "
                f"{design.family_size}. Ask for more people, smaller families, or --related 0."
            )
        family = pd.factorize(np.concatenate(families))[0]
        return cls(
            sample_index(numbered("F", family), numbered("I", np.arange(n_samples)), "The simulation"),
            np.repeat(np.arange(design.populations), sizes),
            np.array(population_words, np.int64),
            table,
            np.repeat(np.where(is_family, ~np.uint64(0), np.uint64(0)), [words_for(n) for n in table[:, 2]]),
        )


def words_for(people: int) -> int:
    return -(-people // PEOPLE_PER_WORD)


def draw_covariates(samples: pd.MultiIndex, rng: np.random.Generator) -> pd.DataFrame:
    """Age in years, and sex as PLINK codes it."""
    size = len(samples)
    return pd.DataFrame({"age": rng.integers(40, 70, size), "sex": rng.integers(1, 3, size)}, index=samples)
