"""A linear model as a table of per-variant effects, which `plink2 --score` applies."""

import numpy as np
import pandas as pd

from distgen.data.variant_names import place_names
from distgen.kernels.operator import Array


def effects_table(variants: pd.DataFrame, effects: Array) -> pd.DataFrame:
    """From the effects of standardised genotypes. PLINK 2 reads the same file with --read-freq."""
    frequencies = variants["frequency"].to_numpy()
    return pd.DataFrame(
        {
            "#ID": variants["id"]
            if has_usable_ids(variants)
            else pd.Series(place_names(variants), dtype=str),
            "ALT": variants["alt"],
            "EFFECT": effects / np.sqrt(2 * frequencies * (1 - frequencies)),
            "REF": variants["ref"],
            "ALT_FREQS": frequencies,
            "CHROM": variants["chromosome"],
            "POS": variants["position"],
        }
    )


def has_usable_ids(variants: pd.DataFrame) -> bool:
    """Whether PLINK can tell every variant by its ID."""
    return variants["id"].is_unique and not variants["id"].str.contains(r'^\.?$|^[#=@+-]|[\s"]').any()
