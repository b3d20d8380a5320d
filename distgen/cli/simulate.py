"""The command that makes synthetic cohorts."""

from dataclasses import dataclass
from typing import Annotated, Any

import distgen
from distgen.cli.options import Group, Overwrite, Seed, option
from distgen.cli.printing import print_section, say
from distgen.report.tables import Section


def _cohort(metavar: str, text: str) -> Any:
    return option("A new cohort", metavar, text)


def _trait(metavar: str | None, text: str, *names: str) -> Any:
    return option("Traits", metavar, text, *names)


# The two groups mirror CohortDesign and TraitDesign, whose import would slow down --help.
@dataclass
class CohortSettings(Group):
    related: Annotated[float, _cohort("SHARE", "People with siblings in the cohort.")] = 1.0
    family_size: Annotated[int, _cohort("N", "Siblings in each family.")] = 2
    populations: Annotated[int, _cohort("N", "Populations of equal size.")] = 1
    fst: Annotated[float, _cohort("FST", "How far they have drifted apart.")] = 0.01
    ld_kb: Annotated[float, _cohort("KB", "Correlation falls by e over this distance. 0 for no LD.")] = 50.0
    min_frequency: Annotated[float, _cohort("MAF", "The lowest frequency, but for --rare variants.")] = 0.01
    rare: Annotated[float, _cohort("SHARE", "Variants below that, down to singletons.")] = 0.0
    missing: Annotated[float, _cohort("SHARE", "Calls that are missing.")] = 0.005
    gene_count: Annotated[int | None, _cohort("N", "By default one for 20 variants, up to 20,000.")] = None
    genic: Annotated[float, _cohort("SHARE", "Variants that lie in genes.")] = 0.5


@dataclass
class TraitSettings(Group):
    additive: Annotated[float, _trait("SHARE", "Additive variance: the heritability.")] = 0.5
    dominance: Annotated[float, _trait("SHARE", "Dominance variance.")] = 0.0
    epistatic: Annotated[float, _trait("SHARE", "Variance of products of two causal variants.")] = 0.0
    covariates: Annotated[float, _trait("SHARE", "Variance of age, sex and population.")] = 0.0
    causal: Annotated[float, _trait("SHARE", "Variants that are causal.")] = 0.1
    causal_count: Annotated[int | None, _trait("N", "Their number, instead of --causal.")] = None
    causal_genes: Annotated[int | None, _trait("N", "Confine them to this many genes.")] = None
    within_genes: Annotated[bool, _trait(None, "Each epistatic pair lies in one gene.", "--within-genes")] = (
        False
    )
    prevalence: Annotated[float | None, _trait("SHARE", "Make traits binary, with these cases.")] = None


def simulate(
    *,
    out: Annotated[str, option(None, "PREFIX", "The prefix of the files to write.")],
    samples: Annotated[int | None, _cohort("N", "How many people.")] = None,
    variants: Annotated[int | None, _cohort("N", "How many variants.")] = None,
    cohort: CohortSettings,
    genotypes: Annotated[str | None, option("An existing cohort", "GENO", "Simulate only traits.")] = None,
    genes: Annotated[
        str | None,
        option("An existing cohort", "FILE", "Its genes: GTF, GFF3, BED, a PLINK list or a table."),
    ] = None,
    traits: Annotated[int, _trait("N", "How many, each with effects of its own.")] = 1,
    trait: TraitSettings,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make a synthetic cohort with traits, and write the truth beside it."""
    from distgen.data.simulation import CohortDesign, TraitDesign
    from distgen.data.simulation.design import require_count

    require_count("traits", traits, 1)
    made = distgen.simulate(
        out,
        samples=samples,
        variants=variants,
        cohort=None if cohort == CohortSettings() else CohortDesign(**vars(cohort)),
        traits=[TraitDesign(**vars(trait))] * traits,
        genotypes=genotypes,
        genes=genes,
        seed=seed,
        overwrite=overwrite,
    )
    truth = made.truth
    if genotypes is None:
        say(f"Wrote {truth['samples']:,} samples and {truth['variants']:,} variants to {out}.bed")
    say(f"Wrote the traits to {out}.pheno.tsv, and the truth to {out}.truth.json")
    rows = [
        [name, f"{found['causal_variants']:,}", *(f"{share:.3f}" for share in found["shares"].values())]
        for name, found in truth["traits"].items()
    ]
    header = ["trait", "causal variants", *truth["traits"]["trait1"]["shares"]]
    print_section(Section("Realised shares of variance", header, rows))
