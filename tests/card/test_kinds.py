"""Every kind of kernel, stacks of them and shared passes on the card, or in Triton's interpreter."""

import numpy as np
import pandas as pd
import pytest

from distgen import KNN, Cohort, Runtime, load, write_kernel
from distgen.kernels.assembly import linear_parts, recipe_of
from distgen.kernels.definitions import Definitions, Side
from distgen.kernels.linear import hold_linear
from distgen.kernels.options import KernelOptions
from distgen.kernels.recipe import Room
from distgen.kernels.selected import select
from distgen.kernels.tiled import hold_kernel
from tests import reference, reference_kernels
from tests.studies import study

pytestmark = pytest.mark.usefixtures("on_card")


def usable(data):
    return data.dosages[:, reference_kernels.usable(data.dosages)]


@pytest.mark.parametrize("precision", ["fast", "full"])
@pytest.mark.parametrize(
    "options",
    [
        {"coding": "raw"},
        {"kind": "polynomial", "power": 3},
        {"kind": "gaussian", "missing": "pairwise"},
        {"kind": "ibs"},
        {"kind": "dominance"},
        {"kind": "car"},
        {"kind": "identity"},
    ],
    ids=str,
)
def test_each_kernel_equals_its_definition(tmp_path, options, precision):
    data = study(120, 600)
    facts = write_kernel(Cohort(data.genotypes), tmp_path / "k", precision=precision, **options)
    assert facts["tiles_on_card"] == 1
    exact = reference_kernels.kernel(usable(data), **options)
    largest, rms = reference.relative_errors(reference.read_triangle(tmp_path / "k.grm.bin"), exact)
    assert largest <= (5e-4 if precision == "fast" else 5e-6)
    assert rms <= 2e-5


@pytest.mark.parametrize("mixed", [False, True], ids=["one", "stack"])
def test_any_samples_of_a_stack_wherever_its_tiles_lie(monkeypatch, tmp_path, mixed):
    monkeypatch.setattr(Room, "of", lambda *_, **__: Room(computed=1, kept=2, on_card=1))
    data, random = study(301, 700, missing=0.1), np.random.default_rng(0)
    kernels = [data.kernel]
    if mixed:
        kernels += [reference_kernels.kernel(usable(data), kind) for kind in ("dominance", "ibs")]
        reference.write_grm(tmp_path / "ibs", kernels[2], data.genotypes.samples)
    cohort = Cohort(data.genotypes, grm=[tmp_path / "ibs"] * mixed)
    definitions = Definitions.of(cohort, KernelOptions("product,dominance" if mixed else "product"))
    rows = random.permutation(301)[:200]
    held = reference_kernels.blocks(
        [one - shift for one, shift in zip(kernels, definitions.shifts, strict=True)], rows
    )
    h = np.array(reference_kernels.terms(held, 3)[:-1])
    polynomials, vectors = (
        np.vstack([np.eye(len(h))[0], random.normal(size=len(h))]),
        random.normal(size=(200, 5)),
    )
    with Runtime(scratch=tmp_path), hold_kernel(recipe_of(definitions, Side.of(cohort))) as whole:
        assert (whole.facts["tiles_on_card"], whole.facts["tiles_spilled"]) == (1, 1)
        kernel = select(whole, rows, has_entries=True)
        np.testing.assert_allclose(kernel.to_dense(), np.squeeze(held), atol=1e-5)
        found, moments = kernel.multiply(polynomials, vectors), kernel.moments(3)
    np.testing.assert_allclose(found, np.tensordot(polynomials, h @ vectors, 1), rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(moments.diagonals, [one.diagonal() for one in held], rtol=1e-5)
    np.testing.assert_allclose(moments.totals, h.sum(axis=(1, 2)), rtol=1e-4, atol=1e-2)
    np.testing.assert_allclose(moments.products, np.einsum("rik,sik->rs", h, h), rtol=1e-4, atol=1e-3)


def test_groups_without_a_matrix():
    data = study(301, 700, missing=0.1)
    cohort, vectors = Cohort(data.genotypes), np.random.default_rng(0).normal(size=(301, 3))
    definitions = Definitions.of(cohort, KernelOptions(groups="maf"))
    expected = [
        reference_kernels.kernel(usable(data)[:, one.variants]) @ vectors for one in definitions.kernels
    ]
    # The interpreter keeps its state in globals.
    with Runtime(threads=1), hold_linear(*linear_parts(definitions, Side.of(cohort))) as kernel:
        np.testing.assert_allclose(kernel.multiply(np.eye(len(expected)), vectors), expected, atol=2e-4)


def test_several_traits_of_several_kernels_are_fitted_and_predicted(tmp_path):
    data = study(120, 600)
    h = reference_kernels.terms(
        [reference_kernels.kernel(usable(data), kind) for kind in ("gaussian", "dominance")], 1
    )
    traits = pd.DataFrame(
        {f"y{seed}": reference_kernels.draw([2, 1, 0.5], h, seed) for seed in range(2)},
        data.genotypes.samples,
    )
    traits.iloc[20:30, 1] = np.nan
    cohorts = Cohort.by_trait(data.write(tmp_path / "g"), pheno=traits.reset_index(), trait="y*")
    models = KNN(1, kernel="gaussian,dominance", precision="fast").fit_each(
        {name: each[20:] for name, each in cohorts.items()}
    )
    for (name, model), first in zip(models.items(), (20, 30), strict=True):
        assert model.summary_["solver"]["tiles_on_card"] == 1
        model.save(tmp_path / name)
        theta, rows = model.components_["variance"].to_numpy(), np.arange(120)
        expected = reference_kernels.blup(
            theta, h, np.ones((120, 1)), traits[name].to_numpy(), rows[first:], rows[:20]
        )
        np.testing.assert_allclose(load(tmp_path / name).predict(cohorts[name][:20]), expected, atol=5e-3)
