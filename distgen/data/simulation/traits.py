"""Traits of a known architecture, on any genotypes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.source import Indices
from distgen.data.simulation.causes import NO_GENE, choose_causal, genes_of_variants, pair_off
from distgen.data.simulation.design import Stream, TraitDesign
from distgen.data.simulation.scoring import ADDITIVE, CONSTANT, DOMINANCE, Array, sum_terms
from distgen.errors import DistgenError

_CODINGS = {
    "additive": (ADDITIVE, CONSTANT),
    "dominance": (DOMINANCE, CONSTANT),
    "epistatic": (ADDITIVE, ADDITIVE),
}


@dataclass(frozen=True)
class Simulation:
    """A cohort, its traits and the truth about them. Tables of people are indexed by FID and IID.

    Attributes:
        genotypes: The calls as observed, some missing.
        true_genotypes: The calls from which the traits were computed.
        genes: The columns gene, chromosome, start and end, or None.
        covariates: Age, sex and, where there are several, population.
        traits: A column for each, named trait1 and so on. A case is 1 and a control 0.
        genetic_values: For each trait, the sum of its additive, dominance and epistatic effects.
        causal: A row for each causal variant of each trait, with its effects.
        truth: The settings and the realised shares of variance, ready for JSON.
    """

    genotypes: Genotypes
    true_genotypes: Genotypes
    genes: pd.DataFrame | None
    covariates: pd.DataFrame
    traits: pd.DataFrame
    genetic_values: pd.DataFrame
    causal: pd.DataFrame
    truth: dict[str, Any]


def add_traits(
    genotypes: Genotypes,
    usable: Indices,
    genes: pd.DataFrame | None,
    covariates: pd.DataFrame,
    designs: Sequence[TraitDesign],
    seed: int,
) -> Simulation:
    """Draw a trait for each design, with its causal variants among `usable`."""
    if genes is None and any(design.causal_genes or design.within_genes for design in designs):
        raise DistgenError("--causal-genes and --within-genes need genes. Give a gene table with --genes.")
    variants = genotypes.variants
    gene_of = np.full(len(variants), NO_GENE) if genes is None else genes_of_variants(variants, genes)
    traits = [_Trait(number, design, usable, gene_of, seed) for number, design in enumerate(designs)]
    parts = [(trait, component) for trait in traits for component in trait.effects]
    terms = [trait.terms(component, target) for target, (trait, component) in enumerate(parts)]
    frequencies = np.empty(0)
    if terms:
        sums, frequencies = sum_terms(genotypes, pd.concat(terms), len(parts))
        for (trait, component), values in zip(parts, sums, strict=True):
            trait.scale(component, values)
    predictors = pd.get_dummies(covariates, dtype=float).astype(float)
    for trait in traits:
        trait.add_environment(predictors)

    causal = pd.concat([trait.causal_table() for trait in traits], ignore_index=True)
    rows = causal["row"].to_numpy()
    labels = variants.take(rows)[["id", "chromosome", "position", "alt"]].reset_index(drop=True)
    labels["frequency"] = frequencies[rows]
    names = pd.Series(dtype="str") if genes is None else genes["gene"].reset_index(drop=True)
    labels["gene"] = names.reindex(gene_of[rows]).array
    return Simulation(
        genotypes=genotypes,
        true_genotypes=genotypes,
        genes=genes,
        covariates=covariates,
        traits=pd.DataFrame({trait.name: trait.observed() for trait in traits}, genotypes.samples),
        genetic_values=pd.DataFrame({trait.name: trait.genetic() for trait in traits}, genotypes.samples),
        causal=pd.concat([causal.iloc[:, :2], labels, causal.iloc[:, 2:]], axis=1),
        truth={
            "seed": int(seed),
            "samples": genotypes.n_samples,
            "variants": genotypes.n_variants,
            "traits": {trait.name: trait.truth(names, gene_of) for trait in traits},
        },
    )


class _Trait:
    """One trait as it is built: raw effects first, then each part scaled to its share."""

    def __init__(
        self, number: int, design: TraitDesign, usable: Indices, gene_of: Indices, seed: int
    ) -> None:
        self.name, self.design = f"trait{number + 1}", design
        rng, self._noise = Stream.EFFECTS.generator(seed, number), Stream.NOISE.generator(seed, number)
        components = [component for component in _CODINGS if getattr(design, component)]
        self.causal = choose_causal(usable, gene_of, design, rng) if components else np.empty(0, np.int64)
        self.pairs = pair_off(self.causal, gene_of, design, rng)
        self.effects = {
            component: rng.standard_normal(len(self.pairs if component == "epistatic" else self.causal))
            for component in components
        }
        self.covariate_effects: dict[str, float] = {}
        self.parts: dict[str, Array] = {}

    def terms(self, component: str, target: int) -> pd.DataFrame:
        first, second = self.causal[self.pairs].T if component == "epistatic" else (self.causal, self.causal)
        first_coding, second_coding = _CODINGS[component]
        table = pd.DataFrame({"first": first, "second": second, "effect": self.effects[component]})
        return table.assign(first_coding=first_coding, second_coding=second_coding, target=target)

    def scale(self, part: str, values: Array) -> float:
        """Keep `values` as a part of the trait, times the factor that gives it its share."""
        share, spread = getattr(self.design, part), values.std()
        if share and spread < 1e-9:
            raise DistgenError(
                f"The {part} part of {self.name} is the same for everybody, so it cannot have a share of the "
                "variance. Use more people or more causal variants."
            )
        factor = float(np.sqrt(share) / spread) if share else 0.0
        self.parts[part] = values * factor
        if part in self.effects:
            self.effects[part] *= factor
        return factor

    def add_environment(self, predictors: pd.DataFrame) -> None:
        self.scale("residual", self._noise.standard_normal(len(predictors)))
        if self.design.covariates:
            spread = predictors.std().replace(0, np.inf)
            effects = self._noise.standard_normal(len(spread)) / spread
            values = ((predictors - predictors.mean()) * effects).sum(axis=1).to_numpy()
            self.covariate_effects = (effects * self.scale("covariates", values)).to_dict()

    def genetic(self) -> Array:
        return sum(
            (self.parts[component] for component in self.effects), np.zeros_like(self.parts["residual"])
        )

    def liability(self) -> Array:
        return np.sum(list(self.parts.values()), axis=0)

    def threshold(self, prevalence: float) -> float:
        """The liability of the lowest case."""
        liability = self.liability()
        cases = round(prevalence * len(liability))
        if not 0 < cases < len(liability):
            raise DistgenError(
                f"--prevalence {prevalence:g} of {len(liability):,} people makes {cases:,} cases, and a "
                "trait needs both cases and controls. Change it, or use more people."
            )
        return float(np.partition(liability, -cases)[-cases])

    def observed(self) -> Array | Indices:
        if self.design.prevalence is None:
            return self.liability()
        return (self.liability() >= self.threshold(self.design.prevalence)).astype(np.int64)

    def causal_table(self) -> pd.DataFrame:
        pair, epistatic = np.zeros(len(self.causal), np.int64), np.zeros(len(self.causal))
        if len(self.pairs):
            pair[self.pairs.T], epistatic[self.pairs.T] = (
                1 + np.arange(len(self.pairs)),
                self.effects["epistatic"],
            )
        single = {component: self.effects.get(component, 0.0) for component in ("additive", "dominance")}
        return pd.DataFrame(
            {"trait": self.name, "row": self.causal, **single, "pair": pair, "epistatic": epistatic}
        )

    def truth(self, gene_names: pd.Series, gene_of: Indices) -> dict[str, Any]:
        variance = self.liability().var()
        shares = dict.fromkeys((*_CODINGS, "covariates", "residual"), 0.0)
        shares |= {part: float(values.var() / variance) for part, values in self.parts.items()}
        truth = {
            "design": asdict(self.design),
            "variance": float(variance),
            "shares": shares,
            "causal_variants": len(self.causal),
            "epistatic_pairs": len(self.pairs),
            "covariate_effects": self.covariate_effects,
        }
        if self.design.causal_genes:
            truth["causal_genes"] = gene_names[np.unique(gene_of[self.causal])].tolist()
        if self.design.prevalence is not None:
            truth |= {
                "threshold": self.threshold(self.design.prevalence),
                "cases": int(self.observed().sum()),
            }
        return truth
