"""What several files must have in common to be one cohort."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from distgen.data.genotypes.source import Indices
from distgen.errors import DistgenError
from distgen.runtime.files import File


def require_same_samples(
    one: tuple[File, pd.MultiIndex], other: tuple[File, pd.MultiIndex], remedy: str
) -> None:
    (first, samples), (second, others) = one, other
    if len(others) != len(samples):
        cause = f"they list {len(samples):,} and {len(others):,}"
    elif not others.equals(samples):
        row = int((others != samples).argmax())
        cause = (
            f"sample {row + 1:,} is {' '.join(samples[row])} in one and {' '.join(others[row])} in the other"
        )
    else:
        return
    raise DistgenError(
        f"{first} and {second} hold different samples: {cause}. The files of one cohort need the same samples "
        f"in the same order. {remedy}"
    )


def refuse_overlap(files: Sequence[File], variants: pd.DataFrame, parts: Indices) -> None:
    """A glob easily catches a merged or filtered copy as well, whose variants would count twice."""
    if len(files) == 1:
        return
    chromosomes = pd.factorize(variants["chromosome"])[0]
    files_of_chromosome = np.bincount(pd.unique(chromosomes * len(files) + parts) // len(files))
    shared = variants.assign(part=parts)[files_of_chromosome[chromosomes] > 1]
    shared = shared[shared["position"].duplicated(keep=False)].drop_duplicates()
    columns = list(variants.columns)
    again = shared[shared.duplicated(columns)]
    if len(again):
        variant = again.iloc[0]
        one, other = shared["part"][(shared[columns] == variant[columns]).all(axis=1)].iloc[:2]
        raise DistgenError(
            f"{files[one]} and {files[other]} both hold the variant {variant['id']} at "
            f"{variant['chromosome']}:{variant['position']}, so it would count twice. Name only files "
            "that hold different variants, such as one per chromosome."
        )
