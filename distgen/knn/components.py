"""From estimated components to what is reported: shares, heritability, and what the data determine."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.knn.equations import invert
from distgen.knn.minque import Estimate
from distgen.knn.terms import Terms

# An estimate that correlates with the residual's below this cannot be told from noise.
_UNDETERMINED_CORRELATION = -0.95
_UNINFORMED_CORRELATION = -0.99


def describe_components(
    estimate: Estimate, terms: Terms, liability_factor: float | None, fractions: Sequence[float] = ()
) -> dict[str, Any]:
    """The entries of a summary: `components`, `heritability` and, where it applies, `residual_and_undetermined`.

    `fractions` says how much of each input kernel counts as heritable, if not all.
    """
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
        {"name": name, "degree": int(power), **describe(chosen), "determined": bool(known)}
        for name, power, chosen, known in zip(
            terms.names, terms.powers, np.eye(n_terms), determined, strict=True
        )
    ]
    heritable = 1.0 * (terms.powers == 1)
    heritable[: len(fractions)] = fractions
    kernels = describe(heritable)
    for component, fraction in zip(components, fractions, strict=False):
        if fraction < 1:
            component["additive_fraction"] = fraction
    heritability = {"estimate": kernels["share"], "se": kernels["share_se"]}
    result: dict[str, Any] = {"components": components, "heritability": heritability}
    if liability_factor is not None:
        result["liability_heritability"] = {
            key: value * liability_factor for key, value in heritability.items()
        }
    if not determined.all():
        names = [component["name"] for component in components if not component["determined"]]
        name = " + ".join(names if len(names) <= 4 else [f"{len(names) - 1} products", names[-1]])
        result["residual_and_undetermined"] = {"name": name, **describe(1.0 - determined)}
    return result


def determined_terms(covariance: Array, terms: Terms) -> Array:
    """Which components the data can tell from the residual. The residual is determined if all others are.

    Each product is judged beside the determined terms of lower degree alone: beside another product, which is
    as close to I, its correlation with the residual would say nothing. The kernels themselves are always kept,
    and their standard errors say how well they are known.

    An estimate can also look sharp for poor reasons: one pair of twins, or a few outlying people who
    carry many rare variants. So the kernel's pairs of people must tell something too, whatever the trait.
    """
    determined, powers = np.ones(len(covariance), bool), terms.powers
    if terms.degree == 1:
        return determined
    informations = {
        _UNDETERMINED_CORRELATION: invert(covariance),
        _UNINFORMED_CORRELATION: terms.gram_between_people(),
    }
    for term in np.flatnonzero(powers > 1):
        lower = np.flatnonzero(determined & (powers > 0) & (powers < powers[term]))
        factors, model = terms.factors[term], np.ix_(*[[*lower, term, -1]] * 2)
        determined[term] = all(
            terms.factors.index(factors[:place] + factors[place + 1 :]) in lower
            for place in range(len(factors))
        ) and all(
            _correlation_with_residual(matrix[model]) >= least for least, matrix in informations.items()
        )
    determined[-1] = determined.all()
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
