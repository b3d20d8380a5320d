"""How well predictions match a trait."""

import numpy as np
from sklearn.metrics import mean_squared_error, r2_score, roc_auc_score, zero_one_loss

from distgen.kernels.operator import Array


def evaluate(kind: str, observed: Array, predicted: Array) -> dict[str, float | None]:
    """The metrics over people who have both values. One that these people cannot define is None.

    `r2` is 1 − MSE / variance, so it is negative for predictions that are worse than the mean. `error`
    is the share misclassified at a probability of one half. For a multi-class trait, `predicted` has a
    probability for each class, and `auc` is the mean over classes of each against the rest.
    """
    if kind == "multiclass":
        return _evaluate_classes(observed, predicted)
    known = ~(np.isnan(observed) | np.isnan(predicted))
    observed, predicted = observed[known], predicted[known]
    # One person's error would give away their value.
    enough = len(observed) > 1
    varies = enough and np.ptp(observed) > 0
    if kind == "binary":
        return {
            "n": len(observed),
            "auc": float(roc_auc_score(observed, predicted)) if varies else None,
            "error": float(zero_one_loss(observed, predicted > 0.5)) if enough else None,
        }
    both_vary = varies and np.ptp(predicted) > 1e-12 * np.abs(predicted).max()
    return {
        "n": len(observed),
        "mse": float(mean_squared_error(observed, predicted)) if enough else None,
        "correlation": float(np.corrcoef(observed, predicted)[0, 1]) if both_vary else None,
        "r2": float(r2_score(observed, predicted)) if varies else None,
    }


def _evaluate_classes(observed: Array, probabilities: Array) -> dict[str, float | None]:
    known = ~(np.isnan(observed) | np.isnan(probabilities).any(axis=1))
    classes, probabilities = observed[known].astype(int), probabilities[known]
    seen = np.unique(classes)
    areas = [roc_auc_score(classes == one, probabilities[:, one]) for one in seen if len(seen) > 1]
    return {
        "n": len(classes),
        "auc": float(np.mean(areas)) if areas else None,
        "error": float(zero_one_loss(classes, probabilities.argmax(axis=1))) if len(classes) > 1 else None,
    }
