"""What test_formats.py has sgkit do, in sgkit's own environment: python in_sgkit.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import sgkit as sg
from sgkit.io.plink import plink_to_zarr, read_plink

import distgen


def frequencies(dataset):
    return sg.variant_stats(dataset).variant_allele_frequency[:, 1].to_numpy()


def relationships(dataset):
    """VanRaden's matrix divides once, by Σp(1 − p). Scaling each variant first makes it GCTA's and distgen's."""
    p = frequencies(dataset)[:, None]
    counts = sg.count_call_alleles(dataset).call_allele_count[:, :, 1].to_numpy().astype(float)
    counts = np.where(dataset.call_genotype_mask.any("ploidy"), 2 * p, counts)
    # Calls of the frequency ½, whose variance is ½.
    scaled = 1 + (counts - 2 * p) / np.sqrt(4 * p * (1 - p))
    dataset = dataset.assign(
        call_dosage=(("variants", "samples"), scaled), half=("variants", 0 * p[:, 0] + 0.5)
    )
    return sg.genomic_relationship(dataset, ancestral_frequency="half").stat_genomic_relationship.to_numpy()


folder = Path(sys.argv[1])
layout = {"path": str(folder / "g"), "fam_sep": "\t"}
plink_to_zarr(**layout, output=str(folder / "sgkit.vcz"), chunks=(700, 90, 2))

ours = sg.load_dataset(folder / "bed.vcz")
handed_out = distgen.Cohort(folder / "g").to_dataset()
sg.save_dataset(handed_out, folder / "handed_out.vcz")
taken = distgen.Cohort(read_plink(**layout, chunks=(700, 90, 2)))
np.savez(
    folder / "found.npz",
    calls=ours.call_genotype,
    people=ours.sample_id.astype(str),
    alleles=ours.variant_allele.astype(str),
    frequencies=frequencies(ours),
    kernel=relationships(ours),
    handed_out_frequencies=frequencies(handed_out),
    taken_frequencies=taken.frequencies,
)
