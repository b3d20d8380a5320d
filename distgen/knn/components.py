"""From estimated components to what is reported: shares, heritability, and what the data determine."""

from statistics import NormalDist
from typing import Any

import numpy as np

from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.knn.equations import invert
from distgen.knn.minque import Estimate
from distgen.knn.terms import Terms, term_names

# An estimate that correlates with the residual's below this cannot be told from noise.
_UNDETERMINED_CORRELATION = -0.95
_UNINFORMED_CORRELATION = -0.99


def describe_components(estimate: Estimate, terms: Terms, liability_factor: float | None) -> dict[str, Any]:
    """The entries of a summary: `components`, `heritability` and, where it applies, `residual_and_undetermined`."""
    theta, n_terms = estimate.theta, len(estimate.theta)
    spreads = terms.spreads()
    total = theta @ spreads

    def describe(chosen: Array) -> dict[str, float]:
        share = (chosen * spreads) @ theta / total
        slope = (chosen - share) * spreads / total
        return {
            "variance": float(chosen @ theta),
            "se": _spread(chosen, estimate.covariance),
            "share": float(share),
            "share_se": _spread(slope, estimate.covariance),
            "monte_carlo_error": _spread(chosen, estimate.noise),
        }

    determined = determined_terms(estimate.covariance, terms)
    components: list[dict[str, Any]] = [
        {"name": name, **describe(chosen), "determined": bool(known)}
        for name, chosen, known in zip(term_names(n_terms - 1), np.eye(n_terms), determined, strict=True)
    ]
    heritability = {"estimate": components[0]["share"], "se": components[0]["share_se"]}
    result: dict[str, Any] = {"components": components, "heritability": heritability}
    if liability_factor is not None:
        result["liability_heritability"] = {
            key: value * liability_factor for key, value in heritability.items()
        }
    if not determined.all():
        names = [component["name"] for component in components if not component["determined"]]
        result["residual_and_undetermined"] = {"name": " + ".join(names), **describe(1.0 - determined)}
    return result


def determined_terms(covariance: Array, terms: Terms) -> Array:
    """Which components the data can tell from the residual. The residual is determined if all others are.

    Each power is judged in the model that ends with it: beside a still higher power, which is closer to
    I again, its correlation with the residual would say nothing. K is always kept, and its standard
    error says how well it is known.

    An estimate can also look sharp for poor reasons: one pair of twins, or a few outlying people who
    carry many rare variants. So the kernel's pairs of people must tell something too, whatever the trait.
    """
    determined = np.ones(len(covariance), bool)
    for term in range(1, len(covariance) - 1):
        model = np.ix_(*[[*range(term + 1), -1]] * 2)
        if (
            _correlation_with_residual(invert(covariance)[model]) < _UNDETERMINED_CORRELATION
            or _correlation_with_residual(terms.gram_between_people()[model]) < _UNINFORMED_CORRELATION
        ):
            determined[term:] = False
    return determined


def liability_factor(prevalence: float, case_fraction: float) -> float:
    """What turns heritability on the 0/1 scale into that of the liability (Lee et al. 2011)."""
    density = NormalDist().pdf(NormalDist().inv_cdf(prevalence))
    return (prevalence * (1 - prevalence) / density) ** 2 / (case_fraction * (1 - case_fraction))


def _correlation_with_residual(information: Array) -> float:
    """Of the last term before the residual."""
    try:
        covariance = invert(information)
    except DistgenError:  # the terms are collinear
        return -1.0
    return covariance[-2, -1] / np.sqrt(covariance[-2, -2] * covariance[-1, -1])


def _spread(weights: Array, covariance: Array) -> float:
    return max(float(weights @ covariance @ weights), 0.0) ** 0.5
