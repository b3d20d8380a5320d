"""Which variants are causal, and which of them interact."""

import numpy as np
import pandas as pd

from distgen.data.genotypes.source import Indices
from distgen.data.simulation.design import TraitDesign
from distgen.errors import DistgenError

NO_GENE = -1


def genes_of_variants(variants: pd.DataFrame, genes: pd.DataFrame) -> Indices:
    """The row of each variant's gene: the shortest that holds it, or NO_GENE."""
    chromosomes, names = pd.factorize(variants["chromosome"])
    places = (chromosomes.astype(np.int64) << 40) + variants["position"].to_numpy()
    order = np.argsort(places, kind="stable")
    origins = names.get_indexer(genes["chromosome"]).astype(np.int64) << 40
    starts, ends = genes["start"].to_numpy(), genes["end"].to_numpy()
    firsts = np.searchsorted(places[order], origins + starts)
    stops = np.searchsorted(places[order], origins + ends, side="right")
    gene_of = np.full(len(variants), NO_GENE)
    for gene in np.argsort(starts - ends, kind="stable"):
        gene_of[order[firsts[gene] : stops[gene]]] = gene
    return gene_of


def choose_causal(
    usable: Indices, gene_of: Indices, design: TraitDesign, rng: np.random.Generator
) -> Indices:
    """The causal variants among `usable`, ascending."""
    pool, needed = usable, 1 + (design.epistatic > 0)
    if design.causal_genes:
        pool, needed = _pool_in_genes(usable, gene_of, design.causal_genes, 1 + design.within_genes, rng)
    fewest = max(needed, 1 + (design.epistatic > 0))
    count = design.causal_count or max(fewest, round(design.causal * len(pool)))
    if count < fewest:
        raise DistgenError(
            f"--causal-count is {count}, and the trait needs at least {fewest}: one in each causal gene, and "
            "two for an epistatic pair. Raise it."
        )
    if count > len(pool):
        where = "lie in the causal genes" if design.causal_genes else "vary and are autosomal"
        raise DistgenError(
            f"The trait needs {count:,} causal variants, and only {len(pool):,} {where}. Lower "
            "--causal-count, or allow more variants."
        )
    return np.sort(pool[:count] if design.causal_genes else rng.choice(pool, count, replace=False))


def pair_off(causal: Indices, gene_of: Indices, design: TraitDesign, rng: np.random.Generator) -> Indices:
    """Epistatic pairs (pairs × 2) of places in `causal`. No variant is in two."""
    if not design.epistatic:
        return np.empty((0, 2), np.int64)
    group = gene_of[causal] if design.within_genes else np.zeros(len(causal), np.int64)
    order = np.lexsort((rng.random(len(causal)), group))
    group = group[order]
    leads = (_rank_in_group(group) % 2 == 0) & (group != NO_GENE)
    first = np.flatnonzero(leads[:-1] & (group[:-1] == group[1:]))
    if not len(first):
        raise DistgenError(
            "No gene holds two causal variants, so --within-genes finds no pair. Raise --causal, or give "
            "--causal-genes."
        )
    return np.sort(np.column_stack([order[first], order[first + 1]]), axis=1)


def _pool_in_genes(
    usable: Indices, gene_of: Indices, n_genes: int, each: int, rng: np.random.Generator
) -> tuple[Indices, int]:
    """The variants of random genes, shuffled, and how many of the first give every gene `each`."""
    genes, sizes = np.unique(gene_of[usable], return_counts=True)
    genes = genes[(genes != NO_GENE) & (sizes >= each)]
    if len(genes) < n_genes:
        raise DistgenError(
            f"--causal-genes is {n_genes:,}, and only {len(genes):,} genes hold at least {each} of the "
            "variants. Lower it, or use more genes."
        )
    chosen = rng.choice(genes, n_genes, replace=False)
    pool = rng.permutation(usable[np.isin(gene_of[usable], chosen)])
    return pool[np.argsort(_rank_in_group(gene_of[pool]) >= each, kind="stable")], n_genes * each


def _rank_in_group(group: Indices) -> Indices:
    return pd.Series(group).groupby(group).cumcount().to_numpy()
