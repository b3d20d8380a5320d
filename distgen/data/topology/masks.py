"""GenNet's .npz masks: one SciPy sparse matrix for each layer, with the layer below in its rows."""

from collections.abc import Sequence
from glob import has_magic

import numpy as np
import pandas as pd

from distgen.data.arrays import DAMAGED, open_arrays
from distgen.data.limits import require_at_most, require_shape
from distgen.data.tables import InputFile
from distgen.data.topology.graph import Layer, Topology
from distgen.data.topology.locating import column_names
from distgen.errors import DistgenError
from distgen.runtime.files import File
from distgen.runtime.outputs import Location


def read_masks(locations: Sequence[Location]) -> Topology:
    """Stack masks in the order given or, for a glob, from the largest to the smallest, as GenNet does."""
    import scipy.sparse

    masks = []
    for pattern in map(File.at, locations):
        matches = []
        for file in (has_magic(pattern.url) and not pattern.exists() and pattern.glob()) or [pattern]:
            try:
                mask = scipy.sparse.load_npz(open_arrays(InputFile(file, "--topology")))
            except DAMAGED:
                raise DistgenError(
                    f"{file} is no mask. Write it with scipy.sparse.save_npz, or move it away."
                ) from None
            if mask.ndim != 2 or not mask.nnz:
                raise DistgenError(f"{file} is a mask without an edge. Give a matrix of inputs × nodes.")
            require_shape(file, variants=mask.shape[0])
            require_at_most("nodes in a layer", mask.shape[1], file)
            matches.append((file, mask.tocoo()))
        masks += sorted(matches, key=lambda match: match[1].shape, reverse=True)
    layers: list[Layer] = []
    for level, (file, mask) in enumerate(masks, 1):
        if layers and mask.shape[0] != len(layers[-1].nodes):
            raise DistgenError(
                f"{file} has {mask.shape[0]:,} rows, and the mask below it, {masks[level - 2][0]}, has "
                f"{len(layers[-1].nodes):,} columns. Give only the masks of one network."
            )
        if layers and mask.shape[1] == 1 and level == len(masks) and mask.count_nonzero() == mask.shape[0]:
            break  # This one is the output, which every network has.
        name = "gene" if level == 1 else f"layer{level}"
        nodes = pd.DataFrame({"name": [f"{name}_{node}" for node in range(mask.shape[1])]})
        layers.append(Layer.of(name, nodes, *mask.nonzero()))
    columns = np.arange(masks[0][1].shape[0])
    inputs = pd.DataFrame({"name": column_names(columns), "column": columns})
    wired = np.bincount(layers[0].source, minlength=len(columns)) > 0
    return Topology(inputs, layers, origin=str(masks[0][0])).keep_inputs(wired)
