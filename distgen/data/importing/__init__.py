"""Genotypes that must be converted before use: VCF, BCF, PLINK text, PLINK 2 and BGEN.

A `Reader` cuts one file into pieces. Tasks turn each piece into 2-bit blocks, beside the store that is being
written, and those blocks are then read as one `Source`.
"""
