"""The kernel neural network as an estimator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from distgen.data.cohort import Cohort
from distgen.data.folds import folds_of_relatives
from distgen.errors import DistgenError, blaming, require_choice, require_whole
from distgen.kernels.definitions import Definitions
from distgen.kernels.linear import LinearKernel
from distgen.kernels.operator import Array, Indices
from distgen.kernels.options import KernelOptions
from distgen.knn.components import liability_factor
from distgen.knn.effects import effects_table, has_usable_ids
from distgen.knn.fitting import FOLDS, Problem, Settings
from distgen.knn.holding import can_share, holding, people_for, sharing
from distgen.knn.kernel_part import KernelPart
from distgen.knn.minque import METHODS
from distgen.knn.planning import plan_fit
from distgen.knn.significance.components import P_VALUES
from distgen.knn.solver import FixedEffects
from distgen.knn.solving import Fit, Solution, solve_fits
from distgen.model.alignment import Aligned
from distgen.model.calibration import Calibration
from distgen.model.design import Design
from distgen.model.estimator import Estimator, Prediction
from distgen.model.metrics import evaluate
from distgen.model.saved import SavedModel
from distgen.ops.monomials import MAX_DEGREE
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location
from distgen.runtime.plan import Step

_PERSONAL_SHARE = 0.15
_ORDER_METRICS = {"correlation", "auc"}


class KNN(Estimator):
    """A kernel neural network (AIGen): a mixed model with covariance θ₁K + θ₂K∘K + … + θI.

    There is an input kernel for each kind and group, and for each GCTA file of the cohort. The terms are all their
    Hadamard products.

    Args:
        degree: The most kernels in a product, 1 to 3. Degree 1 is GBLUP, or GREML.
        method: "iterated" (REML), "minque0" or "minque1".
        constrained: Whether to keep every component at or above zero.
        batches: Estimate the components within this many random groups of samples. Prediction uses everybody.
        kernel: The kinds: one or several of "product", "polynomial", "gaussian", "ibs", "dominance" and "car".
        coding: "standardized", "centered" or "raw" genotypes.
        weights: A table of variant IDs and weights.
        groups: "chromosome", "maf", or a table of variant IDs and group names.
        offset, power: c and d of the polynomial kernel (c + K)^∘d.
        bandwidth: σ of the Gaussian kernel.
        gamma: γ of the car kernel. By default the mean correlation between variants.
        missing: "mean" or "pairwise": how the kernels treat missing calls.
        precision: "fast" (int8 kernel, random traces), "full" (float32 kernel, exact traces), or "auto".
        prevalence: For a binary trait, the share of cases in the population, for heritability of the liability.
        leave_one_out: Also predict each training person from the others.
        max_iterations: After this many steps an iterated fit is an error.
        p_values: "all", "none", or "auto", which tests single terms only where that is cheap.
        seed: For batches, folds and random probes.

    Attributes:
        components_: One row for each term: `variance`, `se`, `share`, `determined`, `p` and more.
        heritability_: The share of the terms of degree 1, as `estimate` and `se`.
        fixed_effects_: The coefficients of the intercept and covariates.
        effects_: Of a linear model, each variant's effect for each ALT allele. For a binary trait, on the log odds.

    Example:
        >>> import distgen as dg
        >>> train, test = dg.Cohort("cohort", pheno="traits.tsv").split(test=0.2)  # doctest: +SKIP
        >>> dg.KNN(degree=2).fit(train).predict(test)  # doctest: +SKIP
    """

    kind = "knn"
    title = "Kernel neural network"
    written_tables = ("effects", "leave_one_out")

    # The genetic values of the people whose kernel the fit held. Never saved.
    _known: tuple[Cohort, Array] | None = None
    # The variants that have a weight, where some have none.
    _weighted: Indices | None = None

    def __init__(
        self,
        degree: int = 2,
        *,
        method: str = "iterated",
        constrained: bool = True,
        batches: int = 1,
        kernel: str | Sequence[str] = "product",
        coding: str = "standardized",
        weights: Any = None,
        groups: Any = None,
        offset: float = 1.0,
        power: int = 2,
        bandwidth: float = 1.0,
        gamma: float | None = None,
        missing: str = "mean",
        precision: str = "auto",
        prevalence: float | None = None,
        leave_one_out: bool = False,
        max_iterations: int = 100,
        p_values: str = "auto",
        seed: int = 0,
    ) -> None:
        self.degree, self.method, self.constrained, self.batches = degree, method, constrained, batches
        self.kernel, self.coding, self.weights, self.groups = kernel, coding, weights, groups
        self.offset, self.power, self.bandwidth, self.gamma = offset, power, bandwidth, gamma
        self.missing, self.precision = missing, precision
        self.prevalence, self.leave_one_out = prevalence, leave_one_out
        self.max_iterations, self.p_values, self.seed = max_iterations, p_values, seed

    @property
    def components_(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary_["components"]).set_index("name")

    @property
    def heritability_(self) -> dict[str, float]:
        return self.summary_["heritability"]

    @property
    def fixed_effects_(self) -> pd.Series:
        return pd.Series(self._beta, self.inputs_.design.names[: len(self._beta)])

    @property
    def effects_(self) -> pd.DataFrame | None:
        if self._effects is None or self._kernel_part or self.inputs_.variants is None:
            return None
        slope = self._calibration.slope if self._calibration else 1
        table = effects_table(self.inputs_.variants, slope * self._effects)
        return table if self._weighted is None else table.iloc[self._weighted]

    def fit_each(self, cohorts: Mapping[str, Cohort]) -> dict[str, Self]:
        """Fit a copy of this model to each cohort of `Cohort.by_trait`, or to any subsets of them.

        They share the kernels and each pass over them, and get the results that they would get alone.
        """
        models, subjects = [clone(self) for _ in cohorts], [f"Trait {name}" for name in cohorts]
        self.check_several(cohorts)
        trainings = []
        for model, subject, cohort in zip(models, subjects, cohorts.values(), strict=True):
            with blaming(subject):
                trainings.append(model._begin(cohort))
        together = self._kernel_options().is_shareable and can_share(trainings)
        for part in [slice(None)] if together else [slice(i, i + 1) for i in range(len(models))]:
            self._fit_together(models[part], trainings[part], subjects[part])
        return dict(zip(cohorts, models, strict=True))

    @contextmanager
    def sharing(self, cohort: Cohort) -> Iterator[None]:
        with sharing(cohort):
            yield

    def check(self, training: Cohort) -> None:
        super().check(training)
        if not training.require_trait().measures:  # `Inputs.fit` says which models fit those
            self._check_options(training)

    def plan(self, training: Cohort, held_out: Cohort) -> list[Step]:
        return self._plan({None: training}, training, held_out)

    def plan_each(self, trainings: Mapping[str, Cohort], people: Cohort) -> list[Step]:
        """What `fit_each` of complete people would take, while it is `sharing` the kernels of `people`."""
        return self._plan({f"Trait {name}": training for name, training in trainings.items()}, people, None)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"effects": self.effects_} if self.degree == 1 and self.effects_ is not None else {}

    def options(self) -> dict[str, Any]:
        return super().options() | self._kernel_options().to_plain()

    def _kernel_options(self) -> KernelOptions:
        return KernelOptions(self.kernel, *(getattr(self, field.name) for field in fields(KernelOptions)[1:]))

    def _plan(self, trainings: Mapping[Any, Cohort], people: Cohort, held_out: Cohort | None) -> list[Step]:
        definitions, problems = Definitions.of(people, self._kernel_options(), sketch=True), []
        for subject, training in trainings.items():
            with blaming(subject):
                trait, design = training.require_trait(), Design.fit(training.covariates)
                problems.append(
                    self._problem(training, design.matrix(training.covariates), trait.values, definitions)
                )
        return plan_fit(definitions, problems, people, held_out)

    def _problem(self, training: Cohort, design: Array, trait: Array, definitions: Definitions) -> Problem:
        self._check_options(training)
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        binary = training.require_trait().kind == "binary"
        folds = folds_of_relatives(training, FOLDS, self.seed + 1)
        return Problem(
            design, trait, binary=binary, settings=settings, kernel_names=definitions.names, folds=folds
        )

    def _fit(self, training: Cohort) -> None:
        self._fit_together([self], [training], [None])

    def _fit_together(
        self, models: Sequence[Self], trainings: Sequence[Cohort], subjects: Sequence[Any]
    ) -> None:
        options, fits = self._kernel_options(), []
        definitions = Definitions.of(people_for(trainings) if options.is_shareable else trainings[0], options)
        for model, training, subject in zip(models, trainings, subjects, strict=True):
            with blaming(subject):
                trait, design = (
                    model.inputs_.observed(training),
                    model.inputs_.design.matrix(training.covariates),
                )
                factor = liability_factor(self.prevalence, trait.mean()) if self.prevalence else None
                fits.append(
                    Fit(subject, training, self._problem(training, design, trait, definitions), factor)
                )
        with holding(definitions, trainings, [fit.problem for fit in fits]) as held:
            solutions, counts = solve_fits(fits, held, definitions), held.kernel.facts
        facts = {"kernel": "matrix-free" if isinstance(held.kernel, LinearKernel) else "tiles", **counts}
        for model, fit, solution in zip(models, fits, solutions, strict=True):
            model._known = None if solution.values is None else (held.people, solution.values)
            model._adopt(fit, solution, definitions, facts)

    def _adopt(self, fit: Fit, solution: Solution, definitions: Definitions, facts: dict[str, Any]) -> None:
        training, problem, blup = fit.training, fit.problem, solution.blup
        self._effects: Array | None = solution.effects
        weights = definitions.weights
        self._weighted = None if weights is None or weights.all() else np.flatnonzero(weights)
        self._kernel_part: KernelPart | None = None
        self._calibration: Calibration | None = None
        self.refusal_ = self.cross_validated_ = self.leave_one_out_ = self.metrics_ = None
        self._beta = blup.beta if blup else np.empty(0)
        extra: dict[str, Any] = {}
        if blup is None:
            self.refusal_ = (
                f"The {self.method} components leave the covariance singular or indefinite, so they give no "
                "predictions. Fit again with --method iterated."
            )
        else:
            if solution.polynomial.any():
                self._kernel_part = KernelPart.of(definitions, training, blup.alpha, solution.polynomial)
            if self.inputs_.kind == "binary":
                self._calibration = Calibration.fit(blup.cross_validated, self.inputs_.observed(training))
            self.cross_validated_ = pd.Series(
                self._link(blup.cross_validated), training.samples, name="predicted"
            )
            extra["folds_keep_relatives"] = problem.has_given_folds
            if blup.left_out is not None and blup.levelled is not None:
                self.leave_one_out_ = pd.Series(self._link(blup.left_out), training.samples, name="predicted")
                folds = problem.n_left_out_folds
                extra["leave_one_out"] = {"exact": folds == len(training), "folds": folds}
                observed = self.inputs_.observed(training)
                # Rounded, so that scores which differ by rounding error alone are tied.
                levelled = ((blup.levelled - observed.mean()) / observed.std()).round(6)
                found = evaluate(self.inputs_.kind, observed, levelled)
                self.metrics_ = {"leave_one_out": {key: found[key] for key in found.keys() & _ORDER_METRICS}}
            if self.degree == 1 and self._effects is not None and not self._kernel_part:
                extra["effects"] = {"named_by": "id" if has_usable_ids(self.inputs_.variants) else "place"}
        # The coefficient of a level that one person has is that person's trait.
        shares = FixedEffects(self.inputs_.design.matrix(training.covariates)).largest_shares()
        personal = shares[: len(self._beta)] > _PERSONAL_SHARE
        self.summary_: dict[str, Any] = {
            **solution.described,
            "log_likelihood": blup.log_likelihood if blup else None,
            "fixed_effects": self.fixed_effects_.astype(object).mask(personal, None).to_dict(),
            "solver": {
                "traces": "exact" if problem.exact else "random probes",
                **solution.described["solver"],
                **facts,
            },
            "individual_level": self._kernel_part is not None or bool(personal.any()),
            **extra,
            **definitions.provenance(),
        }

    def _predict(self, cohort: Cohort, match: str) -> Prediction:
        inputs, part = self.inputs_, self._kernel_part
        scores = inputs.design.matrix(cohort.covariates) @ self._beta
        require_choice("--match", match, ("position", "id"))
        if self._known and (places := cohort.places_in(self._known[0])) is not None:
            counts = {"matched": inputs.size} if inputs.size else {}
            return Prediction(self._link(scores + self._known[1][places]), inputs.size or None, counts)
        if inputs.variants is None and cohort.grms:
            return Prediction(self._link(scores + (part.apply(cohort, None, None) if part else 0)))
        aligned = self._align(cohort, match)
        if self._effects is not None:
            with current_runtime().stage("scoring"):
                scores += aligned.genotypes.multiply(self._effects[aligned.present])
        if part:
            scores += part.apply(cohort, aligned, inputs.variants)
        return Prediction(self._link(scores), len(aligned.present), aligned.counts)

    def _align(self, cohort: Cohort, match: str) -> Aligned:
        """Variants without a weight are not needed, and must not make up for the lack of those that are."""
        inputs, rows = self.inputs_, self._weighted
        if rows is None or inputs.variants is None:
            return inputs.align(cohort, match)
        variants = inputs.variants.iloc[rows].reset_index(drop=True)
        home = inputs.home and (inputs.home[0], inputs.home[1][rows])
        aligned = replace(inputs, variants=variants, home=home).align(cohort, match)
        return replace(aligned, present=rows[aligned.present])

    def _link(self, scores: Array) -> Array:
        return self._calibration.apply(scores) if self._calibration else scores

    def _save(self, saved: SavedModel) -> None:
        saved.values["calibration"] = asdict(self._calibration) if self._calibration else None
        saved.arrays["beta"] = self._beta
        if self._weighted is not None:
            saved.arrays["weighted"] = self._weighted
        if self._effects is not None:
            saved.arrays["effects"] = self._effects
        if self._kernel_part:
            self._kernel_part.save(saved)

    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        calibration = saved.values["calibration"]
        self._calibration = Calibration(**calibration) if calibration else None
        self._beta, self._effects = saved.arrays["beta"], saved.arrays.get("effects")
        self._weighted = saved.arrays.get("weighted")
        has_part = "alpha" in saved.arrays
        self._kernel_part = KernelPart.restore(saved, self._kernel_options(), training) if has_part else None

    def check_several(self, cohorts: Mapping[str, Cohort]) -> None:
        """Refuse what cannot be done for these traits together."""
        if not isinstance(cohorts, Mapping) or not cohorts:
            raise DistgenError(
                "Several traits are given as Cohort.by_trait(...) gives them: a cohort for each name."
            )
        if self.prevalence is not None and len(cohorts) > 1:
            raise DistgenError(
                f"--prevalence belongs to one disease, and --trait names {len(cohorts)}. Fit that one on its own."
            )

    def _check_options(self, training: Cohort) -> None:
        require_choice("--degree", self.degree, range(1, MAX_DEGREE + 1))
        require_choice("--method", self.method, METHODS)
        require_choice("--p-values", self.p_values, P_VALUES)
        if "identity" in self._kernel_options().kinds:
            raise DistgenError(
                "The kernel identity is a duplicate of the residual, which every model has. Leave it out of --kind."
            )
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
