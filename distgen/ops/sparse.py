"""Sparse sums over edges, and their gradients, for a batch of samples.

Values are rows × samples, with the samples padded to whole `LANES`. Edges are sorted by node, and `starts`
holds each node's first. A call works on the nodes from `first` to `last`, so that threads share no output.

Genotypes come as `words`: row w holds, for each sample, the counts on edges 16w to 16w + 15. Carriers come as
sorted `keys`, which `distgen.ops.carriers` describes.
"""

from itertools import pairwise

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.lanes import LANES, decode, load, spread, store, total, totals

Floats = NDArray[np.float32]
Words = NDArray[np.uint32]
Indices = NDArray[np.int64]


def groups_of(n_models: int) -> list[tuple[int, ...]]:
    """The models in fours, a two and a one. A group shares the decoding, and its sums fit in the registers.

    A tuple's length is part of its type, so each size of group is compiled with no branch left in it.
    """
    cuts = [*range(0, n_models - n_models % 4, 4), n_models - n_models % 4, n_models - n_models % 2, n_models]
    return [tuple(range(low, high)) for low, high in pairwise(cuts) if low < high]


@njit(nogil=True, cache=True)
def sum_calls(
    words: Words,
    starts: Indices,
    centres: Floats,
    scales: Floats,
    weights: Floats,
    sums: Floats,
    group: tuple[int, ...],
    first: int,
    last: int,
) -> None:
    """Set a group's `sums` (models × nodes × samples) from `weights` (models × edges) on standardised counts."""
    _, n_nodes, width = sums.shape
    size, w, stride = len(group), weights[group[0] :], n_nodes * width
    for node in range(first, last):
        for lane in range(0, width, LANES):
            a = b = c = d = spread(0)
            for e in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                counts, scale = decode(words, np.int64(e >> 4) * width + lane, e & 15, centres[e]), scales[e]
                a += counts * (scale * w[0, e])
                if size > 1:
                    b += counts * (scale * w[1, e])
                if size > 2:
                    c, d = c + counts * (scale * w[2, e]), d + counts * (scale * w[3, e])
            place = group[0] * stride + node * width + lane
            store(sums, place, a)
            if size > 1:
                store(sums, place + stride, b)
            if size > 2:
                store(sums, place + 2 * stride, c)
                store(sums, place + 3 * stride, d)


@njit(nogil=True, cache=True)
def slopes_of_calls(
    words: Words,
    starts: Indices,
    centres: Floats,
    scales: Floats,
    errors: Floats,
    slopes: Floats,
    group: tuple[int, ...],
    first: int,
    last: int,
) -> None:
    """Set a group's `slopes`, the gradient of `sum_calls`' weights, from `errors`, that of its sums."""
    _, n_nodes, width = errors.shape
    size, out, stride = len(group), slopes[group[0] :], n_nodes * width
    for node in range(first, last):
        for lane in range(0, width, LANES):
            place = group[0] * stride + node * width + lane
            a = b = c = d = load(errors, place)
            if size > 1:
                b = load(errors, place + stride)
            if size > 2:
                c, d = load(errors, place + 2 * stride), load(errors, place + 3 * stride)
            for e in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                counts, scale = decode(words, np.int64(e >> 4) * width + lane, e & 15, centres[e]), scales[e]
                found = totals(counts * a, counts * b) + totals(counts * c, counts * d)
                for model in range(size):
                    out[model, e] = out[model, e] + scale * found[model] if lane else scale * found[model]


@njit(nogil=True, cache=True)
def sum_values(
    values: Floats, starts: Indices, sources: Indices, weights: Floats, sums: Floats, first: int, last: int
) -> None:
    """Like `sum_calls`, on `values` (copies × inputs × samples). Consecutive models share a copy."""
    n_models, n_nodes, width = sums.shape
    n_copies, n_inputs, _ = values.shape
    for model in range(n_models):
        base = model // (n_models // n_copies) * n_inputs
        for lane in range(0, width, LANES):
            for node in range(first, last):
                value = spread(0)
                for e in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                    value += load(values, (base + sources[e]) * width + lane) * weights[model, e]
                store(sums, (model * n_nodes + node) * width + lane, value)


@njit(nogil=True, cache=True)
def slopes_of_values(
    values: Floats,
    starts: Indices,
    edges: Indices,
    targets: Indices,
    weights: Floats,
    errors: Floats,
    slopes: Floats,
    passed: Floats,
    first: int,
    last: int,
) -> None:
    """Set the gradients of `sum_values`' weights and, unless `passed` is empty, of its values.

    Here `starts`, `first` and `last` go by input, and `edges` lists the edges in that order.
    """
    n_models, n_nodes, width = errors.shape
    n_copies, n_inputs, _ = values.shape
    share = n_models // n_copies
    for copy in range(n_copies):
        for lane in range(0, width, LANES):
            for source in range(first, last):
                place = (copy * n_inputs + source) * width + lane
                value, back = load(values, place), spread(0)
                for model in range(copy * share, (copy + 1) * share):
                    for e in edges[starts[source] : starts[source + 1]]:
                        error = load(errors, (model * n_nodes + targets[e]) * width + lane)
                        slope = total(value * error)
                        slopes[model, e] = slopes[model, e] + slope if lane else slope
                        back += error * weights[model, e]
                if passed.size:
                    store(passed, place, back)
