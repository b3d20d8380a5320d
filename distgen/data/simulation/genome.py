"""Where simulated genes and variants lie, and how common their alleles are."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.simulation.design import CohortDesign
from distgen.errors import DistgenError

# The human autosomes of GRCh37, in megabases.
CHROMOSOME_LENGTHS = 1e6 * np.array(
    [249, 243, 198, 191, 180, 171, 159, 146, 141, 135, 135, 133, 115, 107, 102, 90, 81, 78, 59, 63, 48, 51]
)
_CHROMOSOMES = pd.array([str(number) for number in range(1, 23)], dtype="str")
# In this order a transition flips the lowest bit of the index.
_BASES = pd.array(list("AGCT"), dtype="str")


def lay_out_genome(
    n_variants: int, design: CohortDesign, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables of variants and of genes, in genome order. Genes do not overlap."""
    n_genes = design.gene_count or int(np.clip(n_variants // 20, 1, 20_000))
    if n_genes > n_variants:
        raise DistgenError(
            f"--gene-count is {n_genes}, and every gene needs one of the {n_variants} variants. "
            "Ask for fewer genes or more variants."
        )
    chromosome, span, is_gene = _segments(n_genes, rng)
    in_genes = max(n_genes, round(design.genic * n_variants))
    count = np.zeros(len(span), np.int64)
    count[is_gene] = 1 + rng.multinomial(in_genes - n_genes, span[is_gene] / span[is_gene].sum())
    count[~is_gene] = rng.multinomial(n_variants - in_genes, span[~is_gene] / span[~is_gene].sum())
    length = np.maximum(np.ceil(span).astype(np.int64), count)
    start = np.cumsum(length) - length
    origin = start[np.searchsorted(chromosome, chromosome)] - 1

    # Sorted draws, each then moved up by its rank in its segment, so that no two coincide.
    segment = np.repeat(np.arange(len(length)), count)
    drawn = np.sort(start[segment] + rng.integers((length - count + 1)[segment]))
    rank = np.arange(n_variants) - (np.cumsum(count) - count)[segment]
    ref = rng.integers(4, size=n_variants)
    change = rng.choice([1, 2, 3], p=[4 / 6, 1 / 6, 1 / 6], size=n_variants)
    variants = pd.DataFrame(
        {
            "chromosome": _CHROMOSOMES[chromosome[segment]],
            "position": drawn + rank - origin[segment],
            "id": numbered("snp", np.arange(n_variants)),
            "ref": _BASES[ref],
            "alt": _BASES[ref ^ change],
        }
    )
    genes = pd.DataFrame(
        {
            "gene": numbered("GENE", np.arange(n_genes)),
            "chromosome": _CHROMOSOMES[chromosome[is_gene]],
            "start": (start - origin)[is_gene],
            "end": (start + length - 1 - origin)[is_gene],
        }
    )
    return variants, genes


def draw_frequencies(
    n_variants: int, n_samples: int, design: CohortDesign, rng: np.random.Generator
) -> NDArray[np.float32]:
    """The expected ALT frequency of each variant in each population."""
    low, quantile = design.min_frequency, rng.random(n_variants)
    # The density is 1/p, as in a population of constant size; for rare variants 1/p², as after growth.
    common = low * ((1 - low) / low) ** quantile
    singleton = min(1 / (2 * n_samples), low)
    rare = 1 / (1 / singleton - quantile * (1 / singleton - 1 / low))
    ancestral = np.where(rng.random(n_variants) < design.rare, rare, common)
    frequencies = np.empty((n_variants, design.populations), np.float32)
    for column in frequencies.T:
        if design.populations == 1 or design.fst == 0:
            column[:] = ancestral
        else:  # Balding and Nichols's model.
            spread = (1 - design.fst) / design.fst
            column[:] = rng.beta(ancestral * spread, (1 - ancestral) * spread)
    return frequencies


def numbered(prefix: str, indices: NDArray[np.integer]) -> pd.Series:
    """Names that count from 1."""
    return prefix + pd.Series(indices + 1, dtype="int64[pyarrow]").astype("string[pyarrow]").astype("str")


def _segments(
    n_genes: int, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]]:
    """The genome as gaps and genes in turn: each one's chromosome and length, and which are genes."""
    bounds = np.round(n_genes * np.cumsum([0, *CHROMOSOME_LENGTHS]) / CHROMOSOME_LENGTHS.sum()).astype(int)
    lengths, is_gene = [], []
    for total, n_here in zip(CHROMOSOME_LENGTHS, np.diff(bounds), strict=True):
        # Like human genes: a median of 25 kb, and a few of a megabase or two.
        genes = np.clip(rng.lognormal(np.log(25_000), 1.3, n_here), 500, 2_500_000)
        both = np.empty(2 * n_here + 1)
        both[1::2] = genes
        both[::2] = rng.dirichlet(np.ones(n_here + 1)) * max(total - genes.sum(), total / 10)
        lengths.append(both)
        is_gene.append(np.arange(len(both)) % 2 == 1)
    chromosome = np.repeat(np.arange(len(lengths)), [len(both) for both in lengths])
    return chromosome, np.concatenate(lengths), np.concatenate(is_gene)
