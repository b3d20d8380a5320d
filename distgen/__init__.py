"""Predict traits from genotypes at biobank scale, and explain the prediction."""

from importlib import import_module
from typing import Any

from distgen.caches import redirect_unwritable_caches

__version__ = "0.1.0"

redirect_unwritable_caches()

# Loaded on first use, so that `distgen --help` does not wait for NumPy or PyTorch.
_PUBLIC = {
    "Cohort": "distgen.data.cohort",
    "CohortDesign": "distgen.data.simulation",
    "CovariatesOnly": "distgen.model.covariates",
    "DistgenError": "distgen.errors",
    "FNN": "distgen.nets.functional.fnn",
    "NN": "distgen.nets.functional.plain",
    "GenNet": "distgen.nets.gennet",
    "KNN": "distgen.knn.estimator",
    "Lasso": "distgen.nets.lasso",
    "PCA": "distgen.model.pca",
    "SparseLayer": "distgen.nets.layer",
    "Runtime": "distgen.runtime",
    "TraitDesign": "distgen.data.simulation",
    "build_topology": "distgen.workflows.wiring",
    "cohort_for": "distgen.workflows.predicting",
    "compare": "distgen.workflows.comparing",
    "import_genotypes": "distgen.workflows.importing",
    "info": "distgen.workflows.describing",
    "load": "distgen.workflows.loading",
    "read_topology": "distgen.data.topology",
    "plan_kernel": "distgen.workflows.kernel",
    "plan_run": "distgen.workflows.fitting",
    "plan_scan": "distgen.workflows.scanning",
    "plan_traits": "distgen.workflows.traits",
    "qc": "distgen.workflows.quality",
    "run": "distgen.workflows.fitting",
    "run_prediction": "distgen.workflows.predicting",
    "run_traits": "distgen.workflows.traits",
    "scan": "distgen.workflows.scanning",
    "set_test": "distgen.workflows.set_tests",
    "simulate": "distgen.workflows.simulating",
    "tune": "distgen.workflows.tuning",
    "write_kernel": "distgen.workflows.kernel",
    "write_pca": "distgen.workflows.ancestry",
    "write_projection": "distgen.workflows.ancestry",
    "write_split": "distgen.workflows.splitting",
    "write_topology": "distgen.workflows.wiring",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'distgen' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
