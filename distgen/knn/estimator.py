"""The kernel neural network as an estimator."""

from contextlib import AbstractContextManager
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from distgen.data.cohort import Cohort
from distgen.errors import DistgenError, require_choice, require_whole
from distgen.kernels.gcta import GctaKernel
from distgen.kernels.linear import LinearKernel, hold_linear
from distgen.kernels.operator import MAX_DEGREE, Array
from distgen.kernels.precision import PRECISIONS
from distgen.kernels.product import MISSING_RULES, ProductKernel
from distgen.kernels.recipe import Recipe
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import TiledKernel, hold_kernel
from distgen.knn.components import describe_components, liability_factor
from distgen.knn.fitting import Problem, Settings
from distgen.knn.kernel_part import KernelPart
from distgen.knn.minque import METHODS
from distgen.knn.planning import plan_fit
from distgen.knn.solver import FixedEffects
from distgen.knn.terms import Terms
from distgen.model.calibration import Calibration
from distgen.model.design import Design
from distgen.model.estimator import Estimator, Prediction
from distgen.model.saved import SavedModel
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location
from distgen.runtime.plan import Step

_PERSONAL_SHARE = 0.15


class KNN(Estimator):
    """A kernel neural network (AIGen): a mixed model with covariance θ₁K + θ₂K∘K + … + θI.

    Args:
        degree: The highest Hadamard power of the kernel, 1 to 3. Degree 1 is GBLUP, or GREML.
        method: "iterated" (REML), "minque0" or "minque1".
        constrained: Whether to keep every component at or above zero.
        batches: Estimate the components within this many random groups of samples. Prediction uses everybody.
        missing: "mean" or "pairwise": how the kernel treats missing calls.
        precision: "fast" (int8 kernel, random traces), "full" (float32 kernel, exact traces), or "auto".
        prevalence: For a binary trait, the share of cases in the population, for heritability of the liability.
        max_iterations: After this many steps an iterated fit is an error.
        seed: For batches, folds and random probes.

    Attributes:
        components_: One row for each term: `variance`, `se`, `share`, `determined` and more.
        heritability_: The share of K, as `estimate` and `se`.
        fixed_effects_: The coefficients of the intercept and covariates.

    Example:
        >>> import distgen as dg
        >>> train, test = dg.Cohort("cohort", pheno="traits.tsv").split(test=0.2)  # doctest: +SKIP
        >>> dg.KNN(degree=2).fit(train).predict(test)  # doctest: +SKIP
    """

    kind = "knn"
    title = "Kernel neural network"

    def __init__(
        self,
        degree: int = 2,
        *,
        method: str = "iterated",
        constrained: bool = True,
        batches: int = 1,
        missing: str = "mean",
        precision: str = "auto",
        prevalence: float | None = None,
        max_iterations: int = 100,
        seed: int = 0,
    ) -> None:
        self.degree = degree
        self.method = method
        self.constrained = constrained
        self.batches = batches
        self.missing = missing
        self.precision = precision
        self.prevalence = prevalence
        self.max_iterations = max_iterations
        self.seed = seed

    @property
    def components_(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary_["components"]).set_index("name")

    @property
    def heritability_(self) -> dict[str, float]:
        return self.summary_["heritability"]

    @property
    def fixed_effects_(self) -> pd.Series:
        return pd.Series(self._beta, self.inputs_.design.names[: len(self._beta)])

    def check(self, training: Cohort) -> None:
        super().check(training)
        if not training.require_trait().measures:  # `Inputs.fit` says which models fit those
            self._check_options(training)

    def plan(self, training: Cohort, held_out: Cohort) -> list[Step]:
        trait, design = training.require_trait(), Design.fit(training.covariates).matrix(training.covariates)
        problem = self._problem(training, design, trait.values)
        return plan_fit(problem, training, held_out, missing=self.missing)

    def _problem(self, training: Cohort, design: Array, trait: Array) -> Problem:
        self._check_options(training)
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        return Problem(design, trait, binary=training.require_trait().kind == "binary", settings=settings)

    def _fit(self, training: Cohort) -> None:
        inputs, binary = self.inputs_, self.inputs_.kind == "binary"
        trait, design = inputs.observed(training), inputs.design.matrix(training.covariates)
        problem = self._problem(training, design, trait)
        genotypes = None if training.grm is not None else Standardized.of(training)
        # Jobs that share a kernel differ in these, and so do not share a scratch folder.
        purpose = repr(
            (problem.settings, xxhash.xxh3_128_hexdigest(np.column_stack([trait, design]).tobytes()))
        )
        with self._hold(training, genotypes, problem, purpose) as kernel:
            terms = Terms(kernel, self.degree)
            estimate, blup = problem.solve(terms)
            factor = liability_factor(self.prevalence, trait.mean()) if self.prevalence else None
            components, facts = describe_components(estimate, terms, factor), kernel.facts
            # K = ZZ'/m, so its part of a prediction is a score over variants: exact, and about no one person.
            has_effects = genotypes is not None and self.missing == "mean"
            polynomial = estimate.theta[:-1] * ((terms.powers[:-1] > 1) | (not has_effects))
            own_values, sums = np.zeros(len(training)), None
            if blup and isinstance(kernel, LinearKernel):
                sums = kernel.to_variants(blup.alpha[problem.order, None])[:, 0]
            if blup and polynomial.any():
                own_values[problem.order] = kernel.multiply(
                    polynomial[None], blup.alpha[problem.order, None]
                ).ravel()

        self._effects: Array | None = None
        self._kernel_part: KernelPart | None = None
        self._calibration: Calibration | None = None
        self.refusal_ = self.cross_validated_ = None
        if blup is None:
            self.refusal_ = (
                f"The {self.method} components leave the covariance singular or indefinite, so they give no "
                "predictions. Fit again with --method iterated."
            )
        else:
            if genotypes and has_effects:
                if sums is None:
                    with current_runtime().stage("effects"):
                        sums = genotypes.multiply_transposed(blup.alpha)
                self._effects = sums * estimate.theta[0] / genotypes.n_variants
            if polynomial.any():
                self._kernel_part = KernelPart.of(training, blup.alpha, polynomial, own_values)
            self._calibration = Calibration.fit(blup.cross_validated, trait) if binary else None
            self.cross_validated_ = pd.Series(
                self._link(blup.cross_validated), training.samples, name="predicted"
            )
        self._beta = blup.beta if blup else np.empty(0)
        # The coefficient of a level that one person has is that person's trait.
        personal = FixedEffects(design).largest_shares()[: len(self._beta)] > _PERSONAL_SHARE
        self.summary_: dict[str, Any] = {
            **components,
            "log_likelihood": blup.log_likelihood if blup else None,
            "fixed_effects": self.fixed_effects_.astype(object).mask(personal, None).to_dict(),
            "solver": {
                "traces": "exact" if problem.exact else "random probes",
                "kernel": "matrix-free" if isinstance(kernel, LinearKernel) else "tiles",
                "probes": estimate.probes,
                "iterations": estimate.iterations,
                **facts,
            },
            "individual_level": self._kernel_part is not None or bool(personal.any()),
        }

    def _hold(
        self, training: Cohort, genotypes: Standardized | None, problem: Problem, purpose: str
    ) -> AbstractContextManager[TiledKernel | LinearKernel]:
        recipe: Recipe
        if training.grm is not None:
            recipe = GctaKernel(training.grm, training.grm_rows[problem.order])
        else:
            if genotypes is None or self.batches > 1:
                genotypes = Standardized.of(training[problem.order])
            if problem.is_matrix_free(genotypes.n_variants, self.missing):
                return hold_linear(genotypes, reserved=problem.nbytes)
            recipe = ProductKernel(genotypes, missing=self.missing, precision=self.precision)
        return hold_kernel(recipe, purpose=purpose, reserved=problem.nbytes)

    def _predict(self, cohort: Cohort, match: str) -> Prediction:
        inputs, part = self.inputs_, self._kernel_part
        scores = inputs.design.matrix(cohort.covariates) @ self._beta
        if inputs.variants is None and cohort.grm is not None:
            return Prediction(self._link(scores + (part.from_gcta(cohort.grm, cohort) if part else 0)))
        aligned = inputs.align(cohort, match)
        if self._effects is not None:
            with current_runtime().stage("scoring"):
                scores += aligned.genotypes.multiply(self._effects[aligned.present])
        if part:
            scores += part.from_genotypes(
                aligned, inputs.variants, missing=self.missing, precision=self.precision
            )
        return Prediction(self._link(scores), len(aligned.present), aligned.counts)

    def _link(self, scores: Array) -> Array:
        return self._calibration.apply(scores) if self._calibration else scores

    def _save(self, saved: SavedModel) -> None:
        saved.values["calibration"] = asdict(self._calibration) if self._calibration else None
        saved.arrays["beta"] = self._beta
        if self._effects is not None:
            saved.arrays["effects"] = self._effects
        if self._kernel_part:
            self._kernel_part.save(saved)

    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        calibration = saved.values["calibration"]
        self._calibration = Calibration(**calibration) if calibration else None
        self._beta, self._effects = saved.arrays["beta"], saved.arrays.get("effects")
        self._kernel_part = KernelPart.restore(saved, training) if "alpha" in saved.arrays else None

    def _check_options(self, training: Cohort) -> None:
        require_choice("--degree", self.degree, range(1, MAX_DEGREE + 1))
        require_choice("--method", self.method, METHODS)
        require_choice("--missing", self.missing, MISSING_RULES)
        require_choice("--precision", self.precision, PRECISIONS)
        for name, least in {"degree": 1, "batches": 1, "max_iterations": 1, "seed": 0}.items():
            require_whole(name, getattr(self, name), least)
        trait, kind = training.require_trait().name, training.require_trait().kind
        if kind not in ("quantitative", "binary"):
            raise DistgenError(f"knn fits quantitative and binary traits, and {trait} is {kind}. Recode it.")
        if self.prevalence is not None and kind != "binary":
            raise DistgenError(f"--prevalence is for a binary trait, and {trait} is {kind}. Drop the option.")
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise DistgenError(
                f"--prevalence must lie between 0 and 1, not {self.prevalence}. For 1%, give 0.01."
            )
        if training.grm is not None and self.missing != "mean":
            raise DistgenError(
                "--missing decides how a kernel is computed, and --grm gives a finished one. Drop it."
            )
