"""`distgen simulate`: a synthetic cohort, or traits for a real one, with the truth beside them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from distgen import __version__
from distgen.data.genotypes import Genotypes, open_genotypes
from distgen.data.genotypes.plink import SUFFIXES, write_plink
from distgen.data.simulation import CohortDesign, Simulation, TraitDesign, simulate_cohort, simulate_traits
from distgen.data.tables import TableSource, write_table
from distgen.errors import DistgenError
from distgen.ops.packed import Packed
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_files

TRAIT_FILES = (".pheno.tsv", ".covar.tsv", ".genetic.tsv", ".causal.tsv", ".truth.json")
COHORT_FILES = (*SUFFIXES, ".genes.tsv")


def simulate(
    out: Location,
    *,
    samples: int | None = None,
    variants: int | None = None,
    cohort: CohortDesign | None = None,
    traits: TraitDesign | Sequence[TraitDesign] | None = None,
    genotypes: Genotypes | Location | None = None,
    genes: TableSource | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Simulation:
    """Write a simulated cohort and its traits, or only traits for existing `genotypes`.

    Args:
        out: The prefix of the files: `TRAIT_FILES`, and for a new cohort `COHORT_FILES`.
        samples: How many people in a new cohort.
        variants: How many variants in a new cohort.
        cohort: By default sibling pairs, with frequencies from 1% and 0.5% of calls missing.
        traits: One design, or one for each trait. By default one additive trait of heritability 0.5.
        genotypes: Existing genotypes, in place of `samples`, `variants` and `cohort`.
        genes: For existing genotypes, a gene file: GTF, GFF3, BED, a PLINK gene list or a table.
        seed: The same seed and settings give the same files, on any number of threads.
        overwrite: Whether to replace files that exist.
    """
    suffixes = (*COHORT_FILES, *TRAIT_FILES) if genotypes is None else TRAIT_FILES
    with staged_files(out, suffixes, overwrite=overwrite) as prefix:
        if genotypes is None:
            if samples is None or variants is None:
                raise DistgenError("Give --samples and --variants for a new cohort, or else --genotypes.")
            if genes is not None:
                raise DistgenError(
                    "--genes goes with --genotypes. For a new cohort's genes use --gene-count."
                )
            made = simulate_cohort(samples, variants, cohort=cohort, traits=traits, seed=seed)
            _write_cohort(prefix, made)
        else:
            if (samples, variants, cohort) != (None, None, None):
                raise DistgenError(
                    "--genotypes names an existing cohort, so --samples, --variants and the other cohort "
                    "options do not apply. Leave them out."
                )
            opened = genotypes if isinstance(genotypes, Genotypes) else open_genotypes(genotypes)
            made = simulate_traits(opened, traits, genes=genes, seed=seed)
        write_table(made.traits, f"{prefix}.pheno.tsv")
        write_table(made.covariates, f"{prefix}.covar.tsv")
        write_table(made.genetic_values, f"{prefix}.genetic.tsv")
        write_table(made.causal, f"{prefix}.causal.tsv")
        # Settings may be NumPy's numbers, which `item` turns into Python's.
        truth = json.dumps(
            {"version": __version__} | made.truth, indent=2, default=lambda value: value.item()
        )
        Path(f"{prefix}.truth.json").write_text(truth + "\n")
    return made


def _write_cohort(prefix: str, made: Simulation) -> None:
    assert made.genes is not None
    first = made.traits.iloc[:, :1]
    if first.dtypes.iloc[0].kind == "i":
        first = first + 1  # A .fam has 1 for a control and 2 for a case.
    write_plink(prefix, made.genotypes.samples, made.genotypes.variants, _blocks(made.genotypes), first)
    write_table(made.genes, f"{prefix}.genes.tsv")


def _blocks(genotypes: Genotypes) -> Iterator[Packed]:
    runtime, ranges = current_runtime(), genotypes.blocks()
    step = 4 * runtime.threads
    with runtime.stage("simulating genotypes", genotypes.n_variants) as advance:
        for first in range(0, len(ranges), step):
            for block in runtime.map(lambda span: genotypes.read(*span), ranges[first : first + step]):
                yield block
                advance(len(block))
