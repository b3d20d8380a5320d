"""Bases, their integrals and the network's penalty, against SciPy's quadrature."""

import numpy as np
import pytest
import torch
from scipy.integrate import quad_vec

from distgen.nets.functional.bases import Basis, midpoints, modes_of
from distgen.nets.functional.imputation import REACH, Neighbours
from distgen.nets.functional.network import DenseNetwork, Penalty, Side
from distgen.nets.outcomes import Baseline

BASES = [
    Basis("bspline", 9),
    Basis("bspline", 5, 3),
    Basis("bspline", 6, 5),
    Basis("haar", 7),
    Basis("fourier", 6),
]
BREAKS = np.unique(np.concatenate([np.linspace(0, 1, count) for count in (9, 6)]))


def cox_de_boor(knots, number, order, t, derivative=0):
    if order == 1:
        return float(knots[number] <= t < knots[number + 1])
    total = 0.0
    for place, sign, rise in ((number, 1, t - knots[number]), (number + 1, -1, knots[number + order] - t)):
        if width := knots[place + order - 1] - knots[place]:
            factor = sign * (order - 1) if derivative else rise
            total += factor / width * cox_de_boor(knots, place, order - 1, t, max(derivative - 1, 0))
    return total


def by_definition(basis, t, derivative=0):
    if basis.kind == "bspline":
        knots = [0] * (basis.order - 1) + list(np.linspace(0, 1, basis.knots)) + [1] * (basis.order - 1)
        return np.array([cox_de_boor(knots, k, basis.order, t, derivative) for k in range(basis.size)])
    if basis.kind == "haar":
        steps = [(2**level, 2**level * t - shift) for level in range(3) for shift in range(2**level)]
        return np.array(
            [1, *(np.sqrt(scale) * ((0 <= x < 0.5) - 1.0 * (0.5 <= x < 1)) for scale, x in steps)]
        )
    speeds = 2 * np.pi * np.arange(1, 4)
    waves = [np.sqrt(2) * (-(w**2) if derivative else 1) * f(w * t) for w in speeds for f in (np.sin, np.cos)]
    return np.array([not derivative, *waves])


def integral(function, more=()):
    return quad_vec(function, 0, 1, points=np.union1d(BREAKS, more)[1:-1], epsrel=1e-11)[0]


@pytest.mark.parametrize("basis", BASES, ids=str)
def test_values_gram_matrix_and_roughness(basis):
    t = np.random.default_rng(0).random(20)
    np.testing.assert_allclose(basis.at(t), [by_definition(basis, one) for one in t], atol=1e-12)
    gram = integral(lambda t: np.outer(*[by_definition(basis, t)] * 2))
    np.testing.assert_allclose(basis.gram(), gram, atol=1e-11)
    if basis.kind == "haar":
        jumps = [by_definition(basis, t + 1e-9) - by_definition(basis, t - 1e-9) for t in np.arange(1, 8) / 8]
        roughness = np.transpose(jumps) @ jumps
    else:
        roughness = integral(lambda t: np.outer(*[by_definition(basis, t, 2)] * 2))
    np.testing.assert_allclose(basis.roughness(), roughness, atol=1e-11 * roughness.max())
    modes = modes_of(basis)
    np.testing.assert_allclose(modes.rotation.T @ gram @ modes.rotation, np.eye(basis.size), atol=1e-10)
    diagonal = modes.rotation.T @ roughness @ modes.rotation
    np.testing.assert_allclose(diagonal, np.diag(modes.roughness), atol=1e-10 * diagonal.max())


@pytest.mark.parametrize("basis", BASES, ids=str)
def test_integrals_of_the_interpolant_with_two_variants_at_one_place(basis):
    places, counts = np.array([0, 0.03, 0.4, 0.4, 0.77, 1]), np.array([1.0, -0.5, 2, 0, -1, 0.3])
    through = np.unique(places), [1, -0.5, 1, -1, 0.3]
    expected = integral(lambda t: np.interp(t, *through) * by_definition(basis, t), places)
    np.testing.assert_allclose(counts @ basis.integrals(places), expected, atol=1e-11)


def test_the_roughness_of_splines_is_that_of_a_free_beam():
    roughness = modes_of(Basis("bspline", 100)).roughness
    np.testing.assert_allclose(roughness[:4], [0, 0, 4.7300407**4, 7.8532046**4], rtol=1e-5)
    assert 6e10 < roughness.max() < 8e10


@pytest.mark.parametrize("people", [3, 200])
def test_a_network_computes_and_penalises_the_functions_that_its_weights_stand_for(people):
    first, second, third = (modes_of(Basis("bspline", knots)) for knots in (9, 100, 50))
    sides = [Side(first.roughness, 1), Side.of_function(second), Side.of_function(third), Side.of_units(1)]
    strength, ridge = 1e-5, 1e-3
    network = DenseNetwork(
        sides,
        np.full(11, 1 / 11),
        Baseline(np.zeros((1, 1))),
        [Penalty(strength, ridge, strength)],
        activation="tanh",
        seed=0,
    )
    random = np.random.default_rng(0)
    network.layers[2].weight.data = torch.tensor(random.normal(0, 0.1, (1, 52, 1)), dtype=torch.float32)
    inputs, penalty = random.normal(0, 0.3, (people, 11)), 0

    # On the B-splines themselves, as in the method's description.
    coefficients, reads = np.linalg.solve(first.rotation.T, inputs.T), first
    for layer, writes in zip(network.layers, [second, third, None], strict=True):
        weights = (layer.scale * layer.weight)[0].detach().double().numpy().T @ reads.rotation.T
        gram, rough = reads.basis.gram(), reads.basis.roughness()
        if writes is None:
            penalty += (weights @ (strength * rough + ridge * gram) @ weights.T).item()
            break
        weights, basis = writes.rotation @ weights, writes.basis
        bias = writes.rotation @ (layer.bias_scale * layer.bias).detach().double().numpy().ravel()
        out = strength * basis.roughness() + ridge * basis.gram()
        penalty += np.trace(gram @ weights.T @ out @ weights) + bias @ out @ bias
        penalty += strength * np.trace(basis.gram() @ weights @ rough @ weights.T)
        hidden, fine = weights @ coefficients + bias[:, None], basis.at(midpoints(5000))
        coefficients, reads = fine.T @ np.tanh(fine @ hidden) / 5000, writes

    assert strength * network.penalty().item() == pytest.approx(penalty, rel=1e-5)
    outputs = network(torch.tensor(inputs, dtype=torch.float32), torch.zeros(people, 0)).detach()
    np.testing.assert_allclose(outputs.ravel(), (weights @ coefficients).ravel(), atol=2e-3)


def test_imputation_is_a_ridge_regression_on_the_neighbours():
    random, n = np.random.default_rng(0), 500
    centred = np.float32(0.05 * random.normal(size=(30, n)).cumsum(axis=0))
    neighbours = Neighbours.fit(centred)
    for variant in (0, 14, 27):
        others = [j for j in range(30) if 0 < abs(j - variant) <= REACH]
        gram = centred[others].astype(float) @ centred[others].T
        ridge = np.diag(np.diag(gram) * (0.02 + 2 * REACH / n) + 1)
        slopes = np.linalg.solve(gram + ridge, centred[others] @ centred[variant])
        holed = centred.copy()
        holed[variant, :50] = np.nan
        filled = neighbours.fill(holed, np.ones(30))
        np.testing.assert_allclose(filled[variant, :50], slopes @ centred[others, :50], atol=1e-4)
        np.testing.assert_array_equal(filled[:, 50:], centred[:, 50:])
