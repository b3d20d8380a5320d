"""Solving for one trait or several on held kernels, and turning the solutions into what prediction needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distgen.data.cohort import Cohort
from distgen.errors import blaming
from distgen.kernels.definitions import Definitions
from distgen.kernels.linear import LinearKernel, hold_linear
from distgen.kernels.operator import Array, Indices, KernelOperator
from distgen.kernels.passes import Product, in_step, multiply_together
from distgen.kernels.selected import select
from distgen.kernels.standardized import Standardized
from distgen.knn.components import describe_components
from distgen.knn.fitting import Blup, Problem
from distgen.knn.holding import Held
from distgen.knn.terms import Terms
from distgen.runtime import current_runtime

_SCORED_AT_ONCE = 48


@dataclass(frozen=True)
class Fit:
    """One trait's fit.

    Attributes:
        subject: What an error is about, where there are several.
        liability_factor: For a binary trait with a prevalence.
    """

    subject: str | None
    training: Cohort
    problem: Problem
    liability_factor: float | None


@dataclass
class Solution:
    """What a `Fit` found.

    Attributes:
        described: The summary's entries on the components, and under `solver` on the iteration.
        polynomial: The genetic part of V, for `KernelOperator.multiply`. `effects` stand for what is left out.
        alpha: That of `blup`, for each sample of the held kernel.
        effects: Of each standardised variant, if any kernel is additive.
        values: The genetic value of each of the held people.
    """

    described: dict[str, Any]
    blup: Blup | None
    polynomial: Array
    alpha: Array
    effects: Array | None = None
    values: Array | None = None


def solve_fits(fits: Sequence[Fit], held: Held, definitions: Definitions) -> list[Solution]:
    solutions = []
    for first in range(0, len(fits), held.in_step):
        group = fits[first : first + held.in_step]
        solve = partial(_solve, held, definitions, len(group) > 1)
        solutions += in_step(held.kernel, [partial(solve, fit) for fit in group])
    solved = [solution for solution in solutions if solution.blup]
    for first in range(0, len(solved), _SCORED_AT_ONCE):
        _add_values(solved[first : first + _SCORED_AT_ONCE], held, definitions)
    return solutions


def _solve(
    held: Held, definitions: Definitions, is_in_step: bool, fit: Fit, kernel: KernelOperator
) -> Solution:
    problem = fit.problem
    places = (
        np.arange(len(held.people)) if held.people is fit.training else fit.training.places_in(held.people)
    )
    assert places is not None
    rows: Indices = np.argsort(held.order)[places]
    chosen = select(kernel, rows[problem.order], has_entries=not isinstance(held.kernel, LinearKernel))
    terms = Terms(chosen, problem.settings.degree, definitions.names, definitions.shifts)
    with blaming(fit.subject):
        estimate, blup = problem.solve(terms, in_step=is_in_step)
    fractions = list(map(definitions.heritable_fraction, definitions.kernels))
    described = describe_components(estimate, terms, fit.liability_factor, fractions)
    if problem.significance:
        described = problem.significance.added_to(described)
    described["solver"] = {"probes": estimate.probes, "iterations": estimate.iterations}
    alpha = np.zeros(kernel.n_samples)
    alpha[rows] = blup.alpha if blup else 0
    return Solution(described, blup, estimate.theta[:-1] @ terms.expansion, alpha)


def _add_values(solutions: Sequence[Solution], held: Held, definitions: Definitions) -> None:
    """An additive kernel's part of a prediction is a score over variants: exact, and about no one person."""
    kernel, places, runtime = held.kernel, np.argsort(held.order), current_runtime()
    additive = np.flatnonzero(definitions.additive)
    alphas = np.column_stack([solution.alpha for solution in solutions])
    values = np.zeros(alphas.shape)
    if len(additive):
        weights = np.zeros((len(definitions.frequencies), len(solutions)))
        for number in additive:
            one, thetas = definitions.kernels[number], [solution.polynomial[number] for solution in solutions]
            weights[definitions.variants_of(one)] += np.outer(definitions.scales(one), thetas)
        with runtime.stage("effects"):
            effects, values = _score(held, definitions, alphas, weights)
        for solution, column in zip(solutions, effects.T, strict=True):
            solution.effects, solution.polynomial[additive] = column.copy(), 0
    others = [number for number, solution in enumerate(solutions) if solution.polynomial.any()]
    products = [Product(solutions[number].polynomial[None], alphas[:, [number]]) for number in others]
    for place, finish in zip(others, multiply_together(kernel, products), strict=True):
        values[:, place] += finish()[0, places, 0]
    for solution, column in zip(solutions, values.T, strict=True):
        solution.values = column.copy()


def _score(held: Held, definitions: Definitions, alphas: Array, weights: Array) -> tuple[Array, Array]:
    """The effects `weights` ∘ Z'α, and the scores that they give `held.people`."""
    kernel, places = held.kernel, np.argsort(held.order)
    if isinstance(kernel, LinearKernel):
        variants = np.concatenate(list(map(definitions.variants_of, definitions.kernels)))
        sums = np.zeros(weights.shape)
        sums[variants] = kernel.to_variants(alphas)
        # A variant that is in several groups is held once for each.
        once = (weights * sums)[variants] / np.bincount(variants)[variants, None]
        return weights * sums, kernel.to_samples(once)[places]
    genotypes = Standardized.of(held.people)
    if alphas.shape[1] == 1:
        effects = weights[:, 0] * genotypes.multiply_transposed(alphas[places, 0])
        return effects[:, None], genotypes.multiply(effects)[:, None]
    with hold_linear(genotypes) as linear:
        effects = weights * linear.to_variants(alphas[places])
        return effects, linear.to_samples(effects)
