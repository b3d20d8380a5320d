"""The commands that look at and prepare data."""

import json
from typing import Annotated

import typer

import distgen
from distgen.cli.options import (
    Balance,
    DesignOptions,
    DryRun,
    Filters,
    Geno,
    KernelChoices,
    Kinship,
    Overwrite,
    Relatives,
    Seed,
    TraitOptions,
    option,
)
from distgen.cli.printing import print_plan, print_section, say
from distgen.report.tables import Section, left_out_section, number


def import_(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SRC...", help="VCF, BCF, BGEN or PLINK (.bed, .ped, .pgen) files, or a glob."
        ),
    ],
    out: Annotated[str, option(None, "STORE", "The store to write.")],
    filters: Filters,
    allow_filter: Annotated[
        list[str] | None, option("Filters", "NAMES", "Values of FILTER to keep beside PASS. '*' keeps all.")
    ] = None,
    min_info: Annotated[
        float | None, option("Filters", "NUMBER", "Leave out variants of lower imputation quality.")
    ] = None,
    hard_call_threshold: Annotated[
        float | None,
        option(
            None, "NUMBER", "Call dosages this near a whole number. By default the file's own calls, or 0.1."
        ),
    ] = None,
    sample: Annotated[
        str | None, option(None, "FILE", "The .sample of BGEN files, if it has another name.")
    ] = None,
    autosomes: Annotated[
        int | None, option(None, "N", "How many the species has. The next four numbers are X, Y, XY and MT.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Copy genotypes into one VCF Zarr store."""
    counts = distgen.import_genotypes(
        sources,
        out,
        **vars(filters),
        allow_filter=allow_filter,
        min_info=min_info,
        hard_call_threshold=hard_call_threshold,
        sample=sample,
        autosomes=autosomes,
        overwrite=overwrite,
    )
    say(f"Wrote {counts['samples']:,} samples and {counts['variants']:,} variants to {out}")
    if counts["resumed_chunks"]:
        typer.echo(f"{counts['resumed_chunks']:,} chunks were kept from an interrupted import.")
    if counts["build"]:
        typer.echo(f"Genome build: {counts['build']}.")
    for note in left_out_section(counts).notes:
        say(note)


def info(
    geno: Geno,
    filters: Filters,
    as_json: Annotated[bool, option(None, None, "Print JSON instead.", "--json")] = False,
) -> None:
    """Describe genotypes: their size, missing calls, frequencies and traits."""
    found = distgen.info(geno, **vars(filters))
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    typer.echo(
        f"{found['samples']:,} samples and {found['variants']:,} variants, of which {found['usable_variants']:,} "
        f"are usable. {found['missing_rate']:.2%} of calls are missing."
    )
    if found["build"]:
        typer.echo(f"Genome build: {found['build']}.")
    chromosomes = [[name, number(count)] for name, count in found["chromosomes"].items()]
    print_section(Section("Chromosomes", ["chromosome", "variants"], chromosomes))
    spectrum = [
        [f"{row['from']:g} to {row['to']:g}", number(row["variants"])] for row in found["maf_spectrum"]
    ]
    print_section(Section("Minor allele frequency", ["range", "variants"], spectrum))
    traits = [[trait["name"], trait["kind"] or "unusable", number(trait["n"])] for trait in found["traits"]]
    print_section(Section("Traits in the .fam", ["trait", "kind", "people"], traits))
    print_section(left_out_section(found))


def split(
    geno: Geno,
    out: Annotated[str, option(None, "FILE", "The table to write, as --split reads it.")],
    trait: TraitOptions,
    design: DesignOptions,
    filters: Filters,
    test: Annotated[float, option(None, "FRACTION", "The share of people in the test set.")] = 0.2,
    validation: Annotated[float, option(None, "FRACTION", "The share in the validation set.")] = 0.0,
    relatives: Relatives = None,
    kinship: Kinship = 0.0625,
    balance: Balance = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Deal people into training, validation and test sets, stratified by the trait."""
    cohort = distgen.Cohort(geno, **vars(trait), **vars(design), **vars(filters))
    counts = distgen.write_split(
        cohort,
        out,
        test=test,
        validation=validation,
        relatives=relatives,
        kinship=kinship,
        balance=balance,
        seed=seed,
        overwrite=overwrite,
    )
    say(f"Wrote {out}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items() if count))
    print_section(left_out_section(cohort.provenance(listed=True)))


def kernel(
    geno: Geno,
    out: Annotated[str, option(None, "PREFIX", "Writes PREFIX.grm.bin, .grm.N.bin and .grm.id.")],
    filters: Filters,
    kernel: KernelChoices,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
) -> None:
    """Compute a kernel, or one for each kind and group, and write them in GCTA's format."""
    cohort = distgen.Cohort(geno, **vars(filters))
    if dry_run:
        print_plan(distgen.plan_kernel(cohort, **kernel.keywords()))
        return
    done = distgen.write_kernel(cohort, out, overwrite=overwrite, **kernel.keywords())
    what = "the kernel" if done["kernels"] == 1 else f"{done['kernels']} kernels"
    say(f"Wrote {what} of {done['samples']:,} samples and {done['variants']:,} variants to {done['files']}")
    print_section(left_out_section(done))
