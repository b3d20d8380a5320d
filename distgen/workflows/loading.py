"""Opening a saved model of any kind."""

import distgen
from distgen.errors import DistgenError
from distgen.model.estimator import Estimator
from distgen.model.saved import SavedModel, damage_reported
from distgen.runtime.outputs import Location

# Each kind's public name, so that loading one imports no other.
_ESTIMATORS = {
    "knn": "KNN",
    "gennet": "GenNet",
    "lasso": "Lasso",
    "fnn": "FNN",
    "nn": "NN",
    "covariates": "CovariatesOnly",
}


def load(path: Location, *, training: Location | None = None) -> Estimator:
    """Open a run folder's model, or a folder that `save` wrote.

    Args:
        path: The folder, local or at a URL.
        training: Where the training genotypes are now, for a non-linear kernel model whose genotypes moved.
    """
    saved = SavedModel.read(path)
    if saved.kind == "pca":
        raise DistgenError(
            f"{path} holds principal components, and no model of a trait. Project people onto them with "
            "`distgen pca --onto`, or PCA.load."
        )
    if saved.kind not in _ESTIMATORS:
        raise DistgenError(f"{path} holds a {saved.kind!r} model, which this version lacks. Upgrade distgen.")
    estimator: type[Estimator] = getattr(distgen, _ESTIMATORS[saved.kind])
    with damage_reported(path):
        model = estimator.from_saved(saved, training=training)
    if model.inputs_.pca:
        model.inputs_.pca.recall(path)
    return model
