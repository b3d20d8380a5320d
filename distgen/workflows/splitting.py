"""`distgen split`: write who trains and who is held out."""

import numpy as np

from distgen.data.cohort import Cohort, Tables
from distgen.data.relatives import THRESHOLD
from distgen.data.splits import SETS
from distgen.data.tables import write_table
from distgen.runtime.outputs import Location, staged_files


def write_split(
    cohort: Cohort,
    out: Location,
    *,
    test: float = 0.2,
    validation: float = 0.0,
    relatives: bool | Tables = None,
    kinship: float = THRESHOLD,
    balance: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write FID, IID and set for each person whom `cohort.assign` puts in one, as `--split` reads them.

    Returns:
        How many are in "train", "validation" and "test", and how many are "unassigned".
    """
    with staged_files(out, [""], overwrite=overwrite) as path:
        sets = cohort.assign(
            test=test, validation=validation, relatives=relatives, kinship=kinship, balance=balance, seed=seed
        )
        write_table(cohort.samples.to_frame(index=False).assign(set=sets)[sets != ""], path)
    return {name or "unassigned": int(np.count_nonzero(sets == name)) for name in (*SETS, "")}
