"""From the definitions of kernels to the recipe, or the matrix-free operator, for some people."""

from dataclasses import replace

import numpy as np

from distgen.kernels.car import CarKernel
from distgen.kernels.coding import Coded, Dominance
from distgen.kernels.definitions import FILE, Definitions, InputKernel, Side
from distgen.kernels.derived import Gaussian, Identity, Polynomial, Stack
from distgen.kernels.gcta import GctaKernel
from distgen.kernels.linear import Parts
from distgen.kernels.operator import Indices
from distgen.kernels.precision import float32_is_cheap
from distgen.kernels.product import ProductKernel, SharedCalls
from distgen.kernels.recipe import Recipe
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiles import TileGrid


def recipe_of(definitions: Definitions, rows: Side, columns: Side | None = None) -> Recipe:
    """All the kernels, each less its shift, among the people of `rows` or between them and `columns`."""
    made = [kernel for kernel in definitions.kernels if kernel.kind != FILE]
    if len(made) > 1 and definitions.options.precision == "auto":
        assert rows.genotypes is not None
        grid = TileGrid.of(
            rows.genotypes.n_samples, columns.genotypes.n_samples if columns and columns.genotypes else None
        )
        cheap = float32_is_cheap(grid.n_entries, definitions.size)
        definitions = replace(
            definitions, options=replace(definitions.options, precision="full" if cheap else "fast")
        )
    layers = [one_recipe(definitions, kernel, rows, columns) for kernel in made]
    for number, kernel in enumerate(definitions.kernels[len(made) :]):
        recipe = GctaKernel(*rows.files[number], columns.files[number][1] if columns else None)
        layers.append(Polynomial(recipe, shift=kernel.shift) if kernel.shift else recipe)
    return layers[0] if len(layers) == 1 else Stack(layers)


def one_recipe(
    definitions: Definitions, kernel: InputKernel, rows: Side, columns: Side | None = None
) -> Recipe:
    """One kernel of genotypes, less its shift."""
    options, shift = definitions.options, kernel.shift
    if kernel.kind == "identity":
        assert rows.genotypes is not None
        return Identity(rows.genotypes.n_samples)
    if kernel.kind == "car":
        ibs = replace(kernel, kind="ibs")
        between = one_recipe(definitions, ibs, rows, columns) if columns else None
        return CarKernel(one_recipe(definitions, ibs, columns or rows), between, kernel.gamma)
    product = _product(definitions, kernel, rows, columns)
    if kernel.kind == "gaussian":
        whole = _coded(definitions, kernel, columns, None) if columns else product.rows
        return Gaussian(product, whole, bandwidth=options.bandwidth, shift=shift)
    if kernel.kind == "polynomial":
        return Polynomial(product, constant=options.offset, power=options.power, shift=shift)
    if kernel.kind == "ibs":
        return Polynomial(product, scale=0.5, constant=0.5 - shift)
    return Polynomial(product, shift=shift) if shift else product


def divisors_of(definitions: Definitions, kernel: InputKernel, rows: Side) -> Recipe | int:
    """How many variants each entry is a mean over."""
    if definitions.options.missing == "mean" or kernel.kind == "identity":
        return len(definitions.variants_of(kernel))
    return SharedCalls(ProductKernel(definitions.calls(kernel, rows)[0], missing="pairwise"))


def linear_parts(definitions: Definitions, rows: Side) -> tuple[Standardized, Parts]:
    """For `hold_linear`, where all kernels are additive: each one's variants in turn."""
    variants = [definitions.variants_of(kernel) for kernel in definitions.kernels]
    labels = np.repeat(np.arange(len(variants)), list(map(len, variants)))
    parts = Parts(labels, np.concatenate(list(map(definitions.scales, definitions.kernels))))
    together = InputKernel("", "product", variants=np.concatenate(variants))
    return definitions.calls(together, rows)[0], parts


def _product(
    definitions: Definitions, kernel: InputKernel, rows: Side, columns: Side | None
) -> ProductKernel:
    """The product of coded genotypes that the kernel is a function of."""
    options, variants = definitions.options, definitions.variants_of(kernel)
    is_centred = kernel.kind != "ibs" and options.coding != "raw"
    chosen = None
    if rows.present is not None and (is_centred or options.missing == "pairwise"):
        # A variant that the rows lack adds nothing, but a product needs at least one.
        had = np.flatnonzero(np.isin(variants, rows.present))
        chosen = had if len(had) else np.arange(1)
    return ProductKernel(
        _coded(definitions, kernel, rows, chosen),
        _coded(definitions, kernel, columns, chosen) if columns else None,
        missing=options.missing,
        precision=options.precision,
        divisor=len(variants) * (2 if kernel.kind == "ibs" else 1),
    )


def _coded(definitions: Definitions, kernel: InputKernel, side: Side, chosen: Indices | None) -> Standardized:
    options, weights = definitions.options, definitions.weights_of(kernel)
    chosen = np.arange(len(weights)) if chosen is None else chosen
    if kernel.kind == "ibs":
        chosen = np.repeat(chosen, 2)
    (calls, absent), weights = definitions.calls(kernel, side, chosen), weights[chosen]
    unit = calls.weights if options.coding == "standardized" else 1
    if kernel.kind == "ibs":
        coded = Coded.thresholds(calls, weights)
    elif kernel.kind == "dominance":
        coded = Dominance.deviations(calls, weights * unit**2)
    elif options.coding == "raw":
        coded = Coded.raw(calls, weights)
    elif options.coding == "centered" or definitions.weights is not None or absent.any():
        coded = Coded.additive(calls, weights * unit)
    else:
        return calls
    return (coded.without_missing() if options.missing == "pairwise" else coded).all_missing_at(absent)
