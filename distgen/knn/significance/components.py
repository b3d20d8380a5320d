"""The p-values of one fit: for all its genetic terms together, and for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distgen.errors import DistgenError, TransientError
from distgen.kernels.operator import Array
from distgen.knn.minque import estimate_without, safe_residual, trait_variance
from distgen.knn.significance.score import ScoreTest
from distgen.knn.solver import NotPositiveDefinite, Solver
from distgen.runtime import current_runtime

P_VALUES = ("auto", "all", "none")

# Each term's test is a fit of its own, with passes over all terms. "auto" makes them up to these people × terms².
_MOST_AUTO_WORK = 8000
_MOST_EIGENVALUES = {"auto": 1500, "full": 5000}


@dataclass
class Significance:
    """What the tests found.

    Attributes:
        together: The p-value of all genetic terms.
        each: That of each term that has one, by its number.
        untested: Why each other term has none: "binary", "cost" or "null fit".
    """

    distribution: str
    together: float
    each: dict[int, float] = field(default_factory=dict)
    untested: dict[int, str] = field(default_factory=dict)

    def added_to(self, described: dict[str, Any]) -> dict[str, Any]:
        """A summary's entries on the components, with a `p` for each and the entry `tests`."""
        components = [item | {"p": self.each.get(term)} for term, item in enumerate(described["components"])]
        untested = {components[term]["name"]: why for term, why in self.untested.items()}
        tests = {"p": self.together, "distribution": self.distribution, "untested": untested}
        return described | {"components": components, "tests": tests}


def eigenvalue_bytes(sizes: Sequence[int], precision: str) -> int:
    """What testing groups of these sizes with exact solvers takes, or 0 if they are too large for that."""
    is_small = sum(size**3 for size in sizes) <= _MOST_EIGENVALUES.get(precision, 0) ** 3
    return 40 * max(sizes) ** 2 * is_small


def find_significance(
    solvers: Sequence[Solver], testable: NDArray[np.bool_], *, p_values: str, seed: int
) -> Significance:
    """Test the solvers' trait. Their components are changed.

    Args:
        solvers: One for each batch. Exact ones give eigenvalues, and others estimated cumulants.
        testable: For each term, whether it may be tested. The residual may not.
        p_values: "all", or "auto", which tests single terms only where that is cheap.
    """
    # Each test has probes of its own, so that none depends on which others are made.
    randoms = np.random.default_rng([seed, 1]).spawn(len(testable))
    traits, n_genetic = [solver.trait[:, None] for solver in solvers], len(testable) - 1
    affordable = p_values == "all" or sum(map(len, traits)) * n_genetic**2 <= _MOST_AUTO_WORK
    with current_runtime().stage("tests", n_genetic) as advance:
        found = Significance(
            "eigenvalues" if solvers[0].exact else "estimated cumulants",
            float(ScoreTest.together(solvers, testable, randoms[-1]).p_values(traits)[0]),
        )
        for term in range(n_genetic):
            if n_genetic == 1:
                found.each[term] = found.together
            elif not (testable[term] and affordable):
                found.untested[term] = "cost" if testable[term] else "binary"
            else:
                try:
                    test = ScoreTest.alone(solvers, term, null_components(solvers, term), randoms[term])
                    found.each[term] = float(test.p_values(traits)[0])
                except TransientError:
                    raise
                except (DistgenError, NotPositiveDefinite):
                    # The fit itself stands, though the model without this term cannot be fitted.
                    found.untested[term] = "null fit"
            advance(1)
    return found


def null_components(solvers: Sequence[Solver], term: int) -> Array:
    """The REML estimate without one term, at which V can be solved."""
    theta = estimate_without(solvers, term)
    theta[-1] = max(theta[-1], safe_residual(solvers[0].terms, theta, trait_variance(solvers)))
    return theta
