"""Genotypes, tables, splits, the Cohort and simulation."""
