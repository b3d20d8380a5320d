"""Principal components as a model's covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from distgen.data.cohort import Cohort
from distgen.kernels.eigen import eigen_sizes
from distgen.kernels.linear_costs import calls_bytes, pass_cost
from distgen.model.pca import PCA
from distgen.runtime import current_runtime
from distgen.runtime.plan import INT8_MULTIPLY_ADDS, Step, worker_budget

# A comparison has two sets of training people, and a search one for each fold, if this share of memory holds them.
_FEWEST_KEPT, _MOST_KEPT, _KEPT_SHARE = 2, 12, 1 / 16
_USUAL_PASSES = 50


def components_of(training: Cohort) -> PCA | None:
    """The components of these people alone, if their cohort asks for any."""
    if not (ancestry := training.ancestry).count:
        return None
    key = xxh3_128_hexdigest(training.grm_rows.tobytes())
    if (found := ancestry.fitted.get(key)) is None:
        found = ancestry.fitted[key] = PCA(ancestry.count).fit(training)
        size = found.loadings_.memory_usage().sum() + 8 * len(training) * ancestry.count
        n_kept = int(np.clip(_KEPT_SHARE * current_runtime().memory / size, _FEWEST_KEPT, _MOST_KEPT))
        for earlier in list(ancestry.fitted)[:-n_kept]:
            ancestry.fitted.pop(earlier, None)
    return found


def with_scores(cohort: Cohort, scores: pd.DataFrame) -> Cohort:
    """The same people, with their scores as the last covariates."""
    people = cohort[...]
    people.covariates = cohort.covariates.assign(**{name: scores[name].to_numpy() for name in scores})
    return people


def with_settled_pcs(cohort: Cohort, training: NDArray[np.bool_]) -> Cohort:
    """The components of the `training` people as plain covariates of everybody, for fits that are not saved."""
    if (found := components_of(cohort[training])) is None:
        return cohort
    people = with_scores(cohort, found.transform(cohort))
    people.ancestry = replace(cohort.ancestry, count=0)
    return people


def plan_pcs(training: Cohort) -> list[Step]:
    """What `components_of` would take."""
    count, genotypes, runtime = training.ancestry.count, training.pc_genotypes, current_runtime()
    if not count or genotypes is None:
        return []
    shape = len(training), genotypes.n_variants
    block, _, basis = eigen_sizes(len(training), count)
    step = Step(
        "principal components",
        f"block Lanczos, about {_USUAL_PASSES} passes",
        memory=min(basis + calls_bytes(*shape) / runtime.n_workers, worker_budget()[1]),
        tasks=_USUAL_PASSES * runtime.n_workers,
        seconds=_USUAL_PASSES * pass_cost(*shape, block) / INT8_MULTIPLY_ADDS / runtime.total_threads,
    )
    return [step]
