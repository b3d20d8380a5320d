"""Over many simulated traits, estimates are unbiased and their intervals cover."""

import numpy as np
import pytest

from distgen import KNN, Cohort
from distgen.data.simulation import CohortDesign, TraitDesign, simulate_cohort
from distgen.kernels.dense import DenseKernel
from distgen.knn.components import describe_components
from distgen.knn.fitting import Problem, Settings
from distgen.knn.terms import Terms
from tests.studies import study

TRAITS = 500


@pytest.mark.parametrize(
    ("method", "precision", "batches"),
    [
        ("iterated", "full", 1),
        ("iterated", "fast", 1),
        ("iterated", "full", 2),
        ("minque0", "fast", 1),
        ("minque1", "fast", 1),
    ],
)
def test_estimates_on_relatives(method, precision, batches):
    """800 people in families of 20, where each component is about three standard errors above zero."""
    data, truth = study(800, 400, family_size=20), np.array([0.35, 0.35, 0.3])
    found = []
    for seed, trait in enumerate(data.draw(truth, count=TRAITS)):
        settings = Settings(2, method, True, batches, precision, 100, seed)
        problem = Problem(data.design, trait + data.design @ [1, 0.1, -1], binary=False, settings=settings)
        terms = Terms(DenseKernel(data.kernel[np.ix_(problem.order, problem.order)]), 2)
        summary = describe_components(problem.solve(terms)[0], terms, None)
        found.append(
            [
                *((item["variance"], item["se"]) for item in summary["components"]),
                summary["heritability"].values(),
            ]
        )
    estimates, errors = np.array([[list(pair) for pair in row] for row in found]).transpose(2, 0, 1)
    truth = np.append(truth, truth[0] * terms.spreads()[0] / (truth @ terms.spreads()))
    bias, coverage = estimates.mean(axis=0) - truth, (np.abs(estimates - truth) <= 1.96 * errors).mean(axis=0)
    print(
        f"K, K∘K, residual, h²: bias {bias.round(4)}, SD {estimates.std(axis=0).round(3)}, coverage {coverage}"
    )
    assert (np.abs(bias) <= 3.3 * estimates.std(axis=0) / np.sqrt(TRAITS)).all()
    assert ((coverage >= 0.91) & (coverage <= 0.99)).all()


def test_the_default_fit_on_unrelated_people():
    """5,000 unrelated people and additive traits of heritability 0.5."""
    made = simulate_cohort(
        5000, 5000, cohort=CohortDesign(related=0), traits=[TraitDesign(additive=0.5)] * 12
    )
    heritabilities, losses = [], []
    for name in made.traits:
        train, test = Cohort(made.genotypes, pheno=made.traits.reset_index(), trait=name).split(test=0.2)
        default, linear = KNN().fit(train), KNN(1).fit(train)
        assert not default.components_["determined"]["K∘K"]
        heritabilities.append(default.heritability_["estimate"])
        correlations = [
            np.corrcoef(model.predict(test), test.trait.values)[0, 1] for model in (linear, default)
        ]
        losses.append(correlations[0] - correlations[1])
    error = np.std(heritabilities, ddof=1) / np.sqrt(len(heritabilities))
    print(f"h² {np.mean(heritabilities):.3f} ± {error:.3f}; worst loss of correlation {max(losses):.4f}")
    assert abs(np.mean(heritabilities) - 0.5) <= 3 * error
    assert max(losses) <= 0.005
