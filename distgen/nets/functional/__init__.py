"""Functional neural networks on genomic regions, and the plain network that they are compared with."""
