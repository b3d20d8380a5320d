"""Quality control in sgkit: python quality_control.py RAW.vcz CLEAN.vcz

Run it in sgkit's own environment, which `make sgkit` builds.
"""

import sys

import sgkit as sg

raw, clean = sys.argv[1:]
dataset = sg.load_dataset(raw)

# Variants first, so that a failed probe is not held against the people.
variants = sg.variant_stats(dataset, merge=False).compute()
common = variants.variant_allele_frequency.min("alleles") >= 0.01
good_variants = (common & (variants.variant_call_rate >= 0.95)).to_numpy()
dataset = dataset.isel(variants=good_variants)

good_samples = (sg.sample_stats(dataset).sample_call_rate >= 0.95).to_numpy()
dataset = dataset.isel(samples=good_samples)

# The index describes the old chunks, and the last chunk of what is left may have any size.
dataset = dataset.drop_vars("region_index", errors="ignore").chunk(variants=10_000, samples=1_000)
sg.save_dataset(dataset, clean)
print(f"Kept {good_samples.sum():,} samples and {good_variants.sum():,} variants.")
