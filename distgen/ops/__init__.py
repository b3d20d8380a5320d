"""Arithmetic on 2-bit genotype blocks and kernel tiles. Knows no file and no scheduler."""
