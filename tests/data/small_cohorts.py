"""Small genotypes and tables for the tests of tables and the Cohort."""

import numpy as np
import pandas as pd
import pytest

from distgen.data.genotypes import genotypes_from_array
from distgen.data.genotypes.plink import write_plink
from distgen.errors import DistgenError

NAN = np.nan


def people(ids, n_variants=6):
    """Genotypes for IDs written "FID IID", or "IID" for both, or for that many people p0, p1 and so on."""
    ids = [f"p{i}" for i in range(ids)] if isinstance(ids, int) else ids
    samples = pd.MultiIndex.from_tuples([(each.split()[0], each.split()[-1]) for each in ids])
    calls = np.random.default_rng(0).integers(0, 3, (n_variants, len(ids)))
    return genotypes_from_array(calls, samples=samples)


def table(**columns):
    """A DataFrame for the people p0, p1 and so on."""
    frame = pd.DataFrame(columns)
    return frame.assign(IID=[f"p{i}" for i in range(len(frame))])


def write(folder, text, name="table.txt"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_column(folder, cells, name="y"):
    """A text table with these cells for the people p0, p1 and so on."""
    return write(folder, f"IID\t{name}\n" + "".join(f"p{i}\t{cell}\n" for i, cell in enumerate(cells)))


def fileset(folder, **traits):
    """A PLINK fileset whose .fam holds these traits."""
    traits = pd.DataFrame(traits)
    genotypes = people(len(traits))
    write_plink(folder / "set", genotypes.samples, genotypes.variants, [genotypes.read(0, 6)], traits)
    return folder / "set"


def refusal(function, *arguments, **options):
    with pytest.raises(DistgenError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def iids(cohort):
    return cohort.samples.get_level_values("IID").tolist()
