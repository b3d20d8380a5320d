"""From a graph of children and parents, of uneven depth, to layers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from distgen.data.limits import require_at_most
from distgen.data.topology.graph import Layer
from distgen.errors import DistgenError


class Hierarchy:
    """The parents of each node, and its depth: the longest way up to a node without a parent."""

    def __init__(self, children: Iterable[str], parents: Iterable[str], origin: str) -> None:
        self.parents: dict[str, list[str]] = defaultdict(list)
        for child, parent in dict.fromkeys(zip(children, parents, strict=True)):
            self.parents[child].append(parent)
        self.depths: dict[str, int] = {}
        try:
            for node in TopologicalSorter(self.parents).static_order():
                self.depths[node] = 1 + max(
                    (self.depths[up] for up in self.parents.get(node, ())), default=-1
                )
        except CycleError as error:
            raise DistgenError(
                f"{origin} has a cycle: {' → '.join(error.args[1])}. No node can be its own ancestor, so "
                "delete one of these links."
            ) from None
        require_at_most("layers", max(self.depths.values(), default=0), origin)

    def layers(self, bottom: Sequence[str], name: str, *, levels: int | None = None) -> list[Layer]:
        """Layers above the nodes `bottom`, one for each of the top `levels` of the hierarchy.

        They are named `name` 2, `name` 3 and so on. A node that is as high as a layer already is carried
        through it under its own name.
        """
        height = max(self.depths.get(node, 0) for node in bottom)
        layers: list[Layer] = []
        for depth in reversed(range(height if levels is None else min(height, levels))):
            edges = [(row, up) for row, node in enumerate(bottom) for up in self._ancestors(node, depth)]
            source, ups = zip(*edges, strict=True)
            target, names = pd.factorize(pd.Series(ups))
            layers.append(Layer.of(f"{name}{len(layers) + 2}", pd.DataFrame({"name": names}), source, target))
            bottom = list(names)
        return layers

    def _ancestors(self, node: str, depth: int) -> list[str]:
        """The nearest nodes no deeper than `depth`, which may be the node itself."""
        seen = [node]
        for each in seen:
            if self.depths.get(each, 0) > depth:
                seen += [up for up in self.parents[each] if up not in seen]
        return [each for each in seen if self.depths.get(each, 0) <= depth]
