"""Genes, gene sets and hierarchies, from the files that databases and annotators write."""

from distgen.data.annotations.genes import read_gene_file, read_genes

__all__ = ["read_gene_file", "read_genes"]
