"""Refusing, by name, models whose components no trait could tell apart."""

from collections.abc import Sequence

import numpy as np

from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.knn.terms import Terms
from distgen.ops.monomials import count_monomials

#: The most Hadamard products in a model. Each is formed anew in every pass.
MOST_PRODUCTS = 120
#: With several kernels, the fewest people for each term.
PEOPLE_PER_TERM = 10

# A term is collinear if others leave less than this share of its squared length. The fast product's rounding
# alone can leave 2e-4 between two copies of one kernel.
_KERNEL_SHARE, _PRODUCT_SHARE = 1e-3, 1e-4
# What float32 can leave of nothing.
_NOTHING = 1e-9


def require_few_terms(names: Sequence[str], degree: int, freedom: int) -> None:
    """Refuse more terms than `freedom` people, beside the fixed effects, can carry."""
    count = count_monomials(len(names), degree)
    if len(names) == 1 or (count - len(names) <= MOST_PRODUCTS and count * PEOPLE_PER_TERM <= freedom):
        return
    limit = (
        f"{freedom:,} training people, beside the fixed effects, carry at most {freedom // PEOPLE_PER_TERM:,}"
        if count * PEOPLE_PER_TERM > freedom
        else f"a model takes at most {MOST_PRODUCTS} products of kernels"
    )
    raise DistgenError(
        f"The {len(names):,} kernels {_listed(names)} give {count:,} terms at --degree {degree}, and {limit}. "
        f"Use {'--degree 1, or ' * (degree > 1)}fewer kernels."
    )


def require_distinct(terms: Terms, gram: Array) -> None:
    """Refuse a term that others make up, given tr(H_r H_s) within the space that the fixed effects leave."""
    names, n_kernels = terms.names, terms.kernel.n_kernels
    # What each term has beside a multiple of I.
    own = gram[:-1, :-1] - np.outer(gram[-1, :-1], gram[-1, :-1]) / gram[-1, -1]
    sizes = np.maximum(gram.diagonal(), terms.n_samples * terms.mean_diagonals**2)
    for term in range(len(own)):
        remedy = "Leave out one of them." if term < n_kernels else "Lower --degree."
        if own[term, term] <= _NOTHING * sizes[term] and (term < n_kernels or n_kernels > 1):
            raise DistgenError(
                f"{names[term]} cannot be told apart from the residual and the covariates: on these people it "
                f"adds nothing to them. {'Use another kernel.' if term < n_kernels else remedy}"
            )
        rivals = [(min(term, n_kernels), _KERNEL_SHARE if term < n_kernels else _PRODUCT_SHARE)]
        # Powers of one centred kernel may all be close to I. Such are reported as not determined.
        for count, share in [*rivals, (term, _NOTHING)] if n_kernels > 1 else rivals * terms.is_shifted:
            if others := _makers(own, term, count, share):
                how = "a duplicate of" if len(others) == 1 else "collinear with"
                raise DistgenError(
                    f"On these people {names[term]} is {how} {_listed([names[other] for other in others])}, "
                    f"apart from scale and the residual, so their variances cannot be told apart. {remedy}"
                )


def _makers(gram: Array, term: int, count: int, share: float) -> list[int]:
    """Those of the first `count` terms that make up all but `share` of this one, if they do."""
    if not count or gram[term, term] <= 0:
        return []
    chosen = [*range(count), term]
    lengths = np.sqrt(gram.diagonal()[chosen])
    cosines = gram[np.ix_(chosen, chosen)] / np.outer(lengths, lengths)
    weights = np.linalg.lstsq(cosines[:-1, :-1], cosines[:-1, -1])[0]
    if 1 - weights @ cosines[:-1, -1] > share:
        return []
    return np.flatnonzero(np.abs(weights) > 0.05 * np.abs(weights).max()).tolist()


def _listed(names: Sequence[str]) -> str:
    if len(names) > 6:
        return f"{', '.join(names[:3])}, … and {names[-1]}"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
