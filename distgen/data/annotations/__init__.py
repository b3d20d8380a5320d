"""Genes, gene sets and hierarchies, from the files that databases and annotators write."""
