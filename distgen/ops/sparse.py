"""Sparse sums over edges, and their gradients, for a batch of samples.

Values are rows × samples, with the samples padded to whole `LANES`. Edges are sorted by node, and `starts`
holds each node's first. A call works on the nodes from `first` to `last`, so that threads share no output.

Genotypes come as `words`: row w holds, for each sample, the counts on edges 16w to 16w + 15. Carriers come as
sorted `keys`, which `distgen.ops.carriers` describes.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from distgen.ops.lanes import LANES, decode, load, spread, store, total

Floats = NDArray[np.float32]
Words = NDArray[np.uint32]
Indices = NDArray[np.int64]

#: The edges that are decoded at once for all models: few enough to stay in the fastest cache.
TILE = 64


@njit(nogil=True, cache=True)
def sum_calls(
    words: Words,
    starts: Indices,
    centres: Floats,
    scales: Floats,
    weights: Floats,
    sums: Floats,
    tile: Floats,
    first: int,
    last: int,
) -> None:
    """Set `sums` (models × nodes × samples) from `weights` (models × edges) on standardised counts."""
    n_models, n_nodes, width = sums.shape
    for lane in range(0, width, LANES):
        for node in range(first, last):
            begin, end = starts[node], starts[node + 1]
            if n_models == 1:
                value = spread(0)
                for e in range(np.uint64(begin), np.uint64(end)):
                    counts = decode(words, np.int64(e >> 4) * width + lane, e & 15, centres[e])
                    value += counts * (scales[e] * weights[0, e])
                store(sums, node * width + lane, value)
                continue
            for low in range(begin, max(end, begin + 1), TILE):
                edges = range(np.uint64(low), np.uint64(min(low + TILE, end)))
                for i, e in enumerate(edges):
                    counts = decode(words, np.int64(e >> 4) * width + lane, e & 15, centres[e])
                    store(tile, i * LANES, counts * scales[e])
                for model in range(n_models):
                    place = (model * n_nodes + node) * width + lane
                    value = spread(0) if low == begin else load(sums, place)
                    for i, e in enumerate(edges):
                        value += load(tile, i * LANES) * weights[model, e]
                    store(sums, place, value)


@njit(nogil=True, cache=True)
def slopes_of_calls(
    words: Words,
    starts: Indices,
    centres: Floats,
    scales: Floats,
    errors: Floats,
    slopes: Floats,
    first: int,
    last: int,
) -> None:
    """Set `slopes`, the gradient of `sum_calls`' weights, from `errors`, that of its sums."""
    n_models, n_nodes, width = errors.shape
    for lane in range(0, width, LANES):
        for node in range(first, last):
            for e in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                counts, scale = decode(words, np.int64(e >> 4) * width + lane, e & 15, centres[e]), scales[e]
                for model in range(n_models):
                    slope = scale * total(counts * load(errors, (model * n_nodes + node) * width + lane))
                    slopes[model, e] = slopes[model, e] + slope if lane else slope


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
