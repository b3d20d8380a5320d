"""Simulations that need no file."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.chromosomes import is_sex_or_mitochondrial
from distgen.data.simulation.design import CohortDesign, Stream, TraitDesign, require_count
from distgen.data.simulation.genes import read_genes
from distgen.data.simulation.genome import lay_out_genome, numbered
from distgen.data.simulation.people import Pedigree, draw_covariates
from distgen.data.simulation.source import SimulatedSource
from distgen.data.simulation.traits import Simulation, add_traits
from distgen.data.tables import TableSource
from distgen.ops.packed import NO_ALT, ONE_ALT, TWO_ALT
from distgen.runtime import current_runtime

Traits = TraitDesign | Sequence[TraitDesign] | None


def simulate_cohort(
    samples: int, variants: int, *, cohort: CohortDesign | None = None, traits: Traits = None, seed: int = 0
) -> Simulation:
    """Simulate people, genes, genotypes and traits. The genotypes are made whenever they are read.

    Args:
        samples: How many people.
        variants: How many variants, over 22 chromosomes.
        cohort: By default sibling pairs, with frequencies from 1% and 0.5% of calls missing.
        traits: One design, or one for each trait. By default one additive trait of heritability 0.5.
        seed: The same seed and settings give the same result, on any number of threads.

    Example:
        >>> made = simulate_cohort(200, 500, cohort=CohortDesign(related=0), traits=TraitDesign(additive=0.3))
        >>> made.genotypes.n_variants, made.traits.shape
        (500, (200, 1))
    """
    require_count("samples", samples, 2)
    require_count("variants", variants, 1)
    cohort, designs = cohort or CohortDesign(), _as_list(traits)
    _require_memory(samples, variants, cohort.populations, designs)
    pedigree = Pedigree.plan(samples, cohort)
    table, genes = lay_out_genome(variants, cohort, Stream.GENOME.generator(seed))
    source = SimulatedSource(pedigree, table, cohort, seed)
    covariates = draw_covariates(pedigree.samples, Stream.COVARIATES.generator(seed))
    if cohort.populations > 1:
        covariates["population"] = numbered("pop", pedigree.population).array
    made = add_traits(Genotypes(source), np.arange(variants), genes, covariates, designs, seed)
    observed = source.with_missing_calls(cohort.missing, Stream.MISSING.generator(seed))
    return replace(made, genotypes=Genotypes(observed), truth={"cohort": asdict(cohort)} | made.truth)


def simulate_traits(
    genotypes: Genotypes, traits: Traits = None, *, genes: TableSource | None = None, seed: int = 0
) -> Simulation:
    """Simulate covariates and traits for existing genotypes. A missing call has no effect.

    Causal variants are drawn from those that vary, are autosomal and have no negative position.

    Args:
        genotypes: The people and their calls.
        traits: One design, or one for each trait. By default one additive trait of heritability 0.5.
        genes: A file or DataFrame with the columns gene, chromosome, start and end (from 1, inclusive).
        seed: The same seed and settings give the same result, on any number of threads.
    """
    designs, variants = _as_list(traits), genotypes.variants
    _require_memory(genotypes.n_samples, genotypes.n_variants, 0, designs)
    table = None if genes is None else read_genes(genes, variants)
    varies = np.count_nonzero(genotypes.counts[:, [NO_ALT, ONE_ALT, TWO_ALT]], axis=1) > 1
    usable = varies & ~is_sex_or_mitochondrial(variants["chromosome"]) & (variants["position"] >= 0)
    covariates = draw_covariates(genotypes.samples, Stream.COVARIATES.generator(seed))
    return add_traits(genotypes, np.flatnonzero(usable), table, covariates, designs, seed)


def _as_list(traits: Traits) -> list[TraitDesign]:
    designs = list(traits) if isinstance(traits, Sequence) else [traits or TraitDesign()]
    require_count("traits", len(designs), 1)
    return designs


def _require_memory(samples: int, variants: int, populations: int, designs: Sequence[TraitDesign]) -> None:
    causal = sum(min(design.causal_count or design.causal * variants, variants) for design in designs)
    size = samples * (400 + 100 * len(designs)) + variants * (200 + 4 * populations) + causal * 400
    current_runtime().require_memory(size, "The simulation", "Ask for fewer samples, variants or traits.")
