"""Fit the store that sgkit cleaned: python fit.py CLEAN.vcz TRAITS.tsv TRAIT RUN_FOLDER"""

import sys

import distgen as dg

store, traits, trait, out = sys.argv[1:]
cohort = dg.Cohort(store, pheno=traits, trait=trait)
summary = dg.run(dg.KNN(degree=1), cohort, out, test=0.2)
heritability = summary["heritability"]
print(f"Heritability {heritability['estimate']:.2f} ± {heritability['se']:.2f}. Report: {out}/report.html")
