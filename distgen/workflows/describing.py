"""`distgen info`: what a set of genotypes holds."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from distgen.data.cohort import Cohort, Tables
from distgen.data.filters import alt_frequencies
from distgen.data.genotypes import Genotypes, open_genotypes
from distgen.data.phenotypes import fam_trait
from distgen.errors import DistgenError
from distgen.ops.packed import MISSING
from distgen.runtime.outputs import Location

_MAF_EDGES = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)


def info(
    genotypes: Location | Sequence[Location] | Genotypes,
    *,
    keep: Tables = (),
    remove: Tables = (),
    extract: Tables = (),
    exclude: Tables = (),
    build: str | None = None,
) -> dict[str, Any]:
    """Describe the genotypes that the filters leave, as plain JSON with no IDs.

    Returns:
        samples, variants, usable_variants: How many there are, and how many a model can use.
        chromosomes: The count of variants on each.
        missing_rate: The share of calls that are missing.
        maf_spectrum: The count of variants with a minor allele frequency above `from` and up to `to`.
        traits: The name, kind and count of values of each trait in the .fam. The kind is None, and
            `problem` says why, for a column that cannot be used as it is.
        build: The genome build, if it is recorded or given.
        notes: How the files were read.
        samples_left_out, variants_left_out, inputs: As in `Cohort.provenance`.
    """
    source = genotypes if isinstance(genotypes, Genotypes) else open_genotypes(genotypes)
    cohort = Cohort(source, keep=keep, remove=remove, extract=extract, exclude=exclude, build=build)
    provenance = cohort.provenance()
    listed = cohort.listed_genotypes
    assert listed is not None
    counts = listed.counts
    frequencies = alt_frequencies(counts[counts[:, MISSING] < len(cohort)])
    # Rounded, so that a frequency on an edge falls on the same side whichever allele is ALT.
    bins = np.searchsorted(_MAF_EDGES, np.minimum(frequencies, 1 - frequencies).round(12))
    spectrum = np.bincount(bins, minlength=len(_MAF_EDGES))[1:].tolist()
    kept = source.samples.get_indexer(cohort.samples)
    return {
        "samples": len(cohort),
        "variants": listed.n_variants,
        "usable_variants": source.n_variants - sum(provenance["variants_left_out"].values()),
        "chromosomes": listed.variants["chromosome"].value_counts(sort=False).to_dict(),
        "missing_rate": float(counts[:, MISSING].sum() / counts.sum()),
        "maf_spectrum": [
            {"from": low, "to": high, "variants": count}
            for (low, high), count in zip(pairwise(_MAF_EDGES), spectrum, strict=True)
        ],
        "traits": [_describe_trait(source, name, kept) for name in source.source_traits().columns],
        "build": cohort.build,
        "notes": list(source.notes),
        **provenance,
    }


def _describe_trait(source: Genotypes, name: str, kept: np.ndarray) -> dict[str, Any]:
    try:
        trait = fam_trait(source, name, []).take(kept)
    except DistgenError as error:
        return {"name": name, "kind": None, "n": 0, "problem": str(error)}
    described = {"name": name, "kind": trait.kind, "n": int(np.count_nonzero(~np.isnan(trait.values)))}
    return described | ({"cases": int(np.nansum(trait.values))} if trait.kind == "binary" else {})
