"""Genotypes from PLINK filesets, VCF Zarr stores or memory, handed out as 2-bit blocks."""

from distgen.data.genotypes.memory import genotypes_from_array
from distgen.data.genotypes.opening import open_genotypes
from distgen.data.genotypes.view import Genotypes

__all__ = ["Genotypes", "genotypes_from_array", "open_genotypes"]
