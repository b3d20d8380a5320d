"""Nodes cut into pieces, so that a gene of 30,000 variants holds the card up no longer than one of 200.

Each piece has a place for its sum. That of a node's only piece is the node itself. Other pieces have places beyond
the nodes, which are then added in order: atomic additions would make the result vary from run to run.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from distgen.ops.card import DEVICE, upload
from distgen.ops.card.compiling import kernel
from distgen.ops.lanes import LANES


class Pieces:
    """For nodes whose edges begin at `starts`, pieces of up to `most` edges. A node without edges has one too.

    Attributes:
        table: For each piece its first edge, the edge after its last, its node and its place.
    """

    def __init__(self, starts: np.ndarray, most: int) -> None:
        self.n_nodes = len(starts) - 1
        counts = np.maximum(-(-np.diff(starts) // most), 1)
        node = np.repeat(np.arange(self.n_nodes), counts)
        low = starts[node] + most * (np.arange(len(node)) - (np.cumsum(counts) - counts)[node])
        shared = counts[node] > 1
        place = np.where(shared, self.n_nodes + np.cumsum(shared) - 1, node)
        high = np.minimum(low + most, starts[node + 1])
        self.table = upload(np.stack([low, high, node, place], 1).astype(np.int32))
        cut = np.flatnonzero(counts > 1)
        ends = self.n_nodes + np.cumsum(counts[cut])
        self._cut = upload(np.stack([ends - counts[cut], ends, cut], 1).astype(np.int32))
        self._n_places = self.n_nodes + int(shared.sum())

    def __len__(self) -> int:
        return len(self.table)

    def places(self, n_models: int, width: int) -> Tensor:
        """Room for every piece's sums, in the rows that `row_of` gives."""
        return torch.empty((n_models * self._n_places, width), dtype=torch.float32, device=DEVICE)

    def add(self, places: Tensor) -> Tensor:
        """Models × nodes × samples, from filled `places`."""
        n_models, width = len(places) // self._n_places, places.shape[1]
        if len(self._cut):
            grid = len(self._cut), width // LANES, n_models
            _add[grid](places, self._cut, n_models, self.n_nodes, width, lanes=LANES, num_warps=2)
        return places[: n_models * self.n_nodes].view(n_models, self.n_nodes, width)


@triton.jit
def row_of(place: tl.tensor, model: tl.tensor, n_models: tl.tensor, n_nodes: tl.tensor) -> tl.tensor:
    return tl.where(place < n_nodes, model * n_nodes + place, place * n_models + model).to(tl.int64)


@kernel
def _add(
    places: tl.tensor, cut: tl.tensor, n_models: int, n_nodes: int, width: tl.tensor, lanes: tl.constexpr
) -> None:
    entry, model = cut + 3 * tl.program_id(0), tl.program_id(2)
    lane = tl.program_id(1) * lanes + tl.arange(0, lanes)
    end, total = tl.load(entry + 1), tl.zeros([16, lanes], tl.float32)
    for first in range(tl.load(entry), end, 16):
        place = (first + tl.arange(0, 16))[:, None]
        total += tl.load(
            places + row_of(place, model, n_models, n_nodes) * width + lane[None, :], place < end, 0.0
        )
    tl.store(places + row_of(tl.load(entry + 2), model, n_models, n_nodes) * width + lane, tl.sum(total, 0))
