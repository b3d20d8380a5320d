"""The sparse biological network as an estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.limits import require_at_most
from distgen.data.tables import TableSource, without_credentials
from distgen.data.topology import Topology, read_topology
from distgen.errors import DistgenError, require_choice, require_whole
from distgen.model.inputs import Inputs, folder_defaults
from distgen.model.saved import SavedModel
from distgen.nets.batches import Examples, hash_arrays
from distgen.nets.devices import placed
from distgen.nets.importance import edge_table, layer_table, mean_gains, path_sums
from distgen.nets.layer import ACTIVATIONS
from distgen.nets.models import SparseNetwork
from distgen.nets.outcomes import Baseline
from distgen.nets.planning import Sketch
from distgen.nets.scratch import release_memory
from distgen.nets.sparse_estimator import SparseEstimator
from distgen.runtime.outputs import Location

_TOPOLOGY = "topology_"


class GenNet(SparseEstimator):
    """A sparse network that is wired as biology is: variants to genes to pathways (van Hilten et al. 2021).

    Args:
        topology: A `Topology`, or a file or DataFrame that `read_topology` takes. A GenNet folder has its own.
        lr: The learning rate. By default it is chosen on the validation people.
        l1: The strength of the L1 penalty on the inputs' weights. By default it is chosen too.
        channels: How many outputs each node has. With two it can multiply variants. The paper has one.
        activation: "tanh", "relu" or "prelu".
        one_hot: Give each genotype of a common variant its own weight.
        rewire: Shuffle the wiring, as a control.
        epochs: The most passes over the training people.
        batch_size: The people in each step.
        patience: Stop after this many epochs without a gain in validation loss.
        optimizer: "adam" or "adadelta".
        class_weights: Let every class weigh the same in the loss. Probabilities have that undone.
        prevalence: With `twin_concordance`, for the report's ceiling on the accuracy of a binary trait.
        twin_concordance: The share of a case's identical twins who are cases.
        seed: For the first weights, the order of the people, rewiring, and a validation set of its own.

    Attributes:
        topology_: The wiring that was trained, without the inputs that could not be used.
        importance_: A row for each input and node.

    Example:
        >>> import distgen as dg
        >>> train, test = dg.Cohort("cohort", pheno="traits.tsv").split(test=0.2)  # doctest: +SKIP
        >>> dg.GenNet("topology.csv").fit(train).predict(test)  # doctest: +SKIP
    """

    kind = "gennet"
    title = "Sparse biological network"

    network_: SparseNetwork

    def __init__(
        self,
        topology: Topology | TableSource | None = None,
        *,
        lr: float | None = None,
        l1: float | None = None,
        channels: int = 2,
        activation: str = "tanh",
        one_hot: bool = False,
        rewire: bool = False,
        epochs: int = 300,
        batch_size: int = 64,
        patience: int = 10,
        optimizer: str = "adam",
        class_weights: bool = True,
        prevalence: float | None = None,
        twin_concordance: float | None = None,
        seed: int = 0,
    ) -> None:
        self.topology = topology
        self.lr = lr
        self.l1 = l1
        self.channels = channels
        self.activation = activation
        self.one_hot = one_hot
        self.rewire = rewire
        self.epochs = epochs
        self.batch_size = batch_size
        self.patience = patience
        self.optimizer = optimizer
        self.class_weights = class_weights
        self.prevalence = prevalence
        self.twin_concordance = twin_concordance
        self.seed = seed

    def options(self) -> dict[str, Any]:
        named = not isinstance(self.topology, Topology | pd.DataFrame | None)
        return super().options() | {"topology": without_credentials(str(self.topology)) if named else None}

    def tables(self) -> dict[str, pd.DataFrame]:
        self._require_fitted()
        layers = list(self.network_.layers)
        release_memory(self.inputs_.size)
        nodes, edges, effects = path_sums(layers, self._gains, self._input_spreads())
        parts = [self._input_table(nodes[0], effects)]
        for layer, sums in zip(self.topology_.layers, nodes[1:], strict=True):
            sizes = pd.array(np.bincount(layer.target, minlength=len(layer.nodes)), "Int32")
            parts.append(
                layer_table(layer.name, layer.nodes, sums.reshape(self.channels, -1).sum(0), inputs=sizes)
            )
        del nodes, effects
        release_memory(self.inputs_.size)
        importance = pd.concat(parts[::-1], ignore_index=True)
        del parts
        release_memory(self.inputs_.size)
        return {"importance": importance, "edges": edge_table(self.topology_, layers, edges)}

    def _read_topology(self, training: Cohort) -> Topology:
        topology = folder_defaults(training).topology if self.topology is None else self.topology
        if topology is None:
            raise DistgenError("gennet needs --topology. Make one from a gene file with `distgen topology`.")
        return read_topology(topology)

    def _sketch(self, training: Cohort) -> Sketch:
        topology, listed = self._read_topology(training), training.listed_genotypes
        if listed is None:
            training.locate(topology)
            kept = np.ones(len(topology.inputs), bool)
        else:
            kept = np.isin(topology.locate(listed.source.variants), listed.source_rows)
        first, *others = topology.layers
        n_edges = np.count_nonzero(kept[first.source]) * (3 if self.one_hot else 1)
        n_nodes = self.channels * sum(len(layer.nodes) for layer in topology.layers)
        n_weights = self.channels * (n_edges + self.channels * sum(len(layer.source) for layer in others))
        return self._sketch_of(training, int(n_edges), int(n_weights + n_nodes), n_nodes)

    def _prepare(self, training: Cohort) -> Inputs:
        topology = self._read_topology(training)
        rows = training.locate(topology)
        kept = (rows >= 0) & (np.bincount(topology.layers[0].source, minlength=len(rows)) > 0)
        topology = topology if kept.all() else topology.keep_inputs(kept)
        topology = topology.rewire(self.seed) if self.rewire else topology
        self._unwired = training.shape[1] - int(kept.sum())
        # The inputs are the model's variants, of which there may be millions, so they are held once.
        topology = replace(topology, inputs=pd.DataFrame())
        inputs = self._code_inputs(training, rows[kept])
        self.topology_ = replace(topology, inputs=inputs.named)
        release_memory(inputs.size)
        return inputs

    def _build(self, baseline: Baseline) -> SparseNetwork:
        options = {name: getattr(self, name) for name in ("channels", "activation", "batch_size")}
        return SparseNetwork(self.topology_, self._coding(), baseline, **options)

    def _settings(self, gentle: float, n_samples: int) -> list[tuple[float, float]]:
        # Gentle steps suit many small effects, and bold ones interactions.
        bold = max(gentle, 0.03 * min(1, (3000 / n_samples) ** 0.5))
        middle = (gentle * bold) ** 0.5
        return [
            *((middle, 5.5), (gentle, 1.5), (bold, 0.5), (gentle, 0.5), (middle, 3)),
            *((bold / 3, 0.5), (gentle, 3), (bold / 3, 1.5), (bold, 0.15), (middle, 1.5)),
        ]

    def _fingerprint(self) -> str:
        ends = (end for layer in self.topology_.layers for end in (layer.source, layer.target))
        return hash_arrays(ends) + super()._fingerprint()

    def _describe(self, training: Examples) -> dict[str, Any]:
        with placed(self.network_, training.inputs.device):
            self._gains = mean_gains(list(self.network_.layers)[:-1], training.inputs, self.seed)
        layers = [
            {"name": layer.name, "nodes": len(layer.nodes), "edges": len(layer.source)}
            for layer in self.topology_.layers
        ]
        return super()._describe(training) | {
            "variants_left_out": {"not in the topology": self._unwired} if self._unwired else {},
            "layers": layers,
            "topology_fingerprint": self._fingerprint()[:16],
        }

    def _save(self, saved: SavedModel) -> None:
        tables = self.topology_.to_tables()
        saved.tables |= {_TOPOLOGY + name: table for name, table in tables.items() if name != "inputs"}
        saved.arrays |= {f"gains{number}": gains for number, gains in enumerate(self._gains)}
        super()._save(saved)

    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        self.topology_ = Topology.from_tables(
            {name.removeprefix(_TOPOLOGY): table for name, table in saved.tables.items()}
            | {"inputs": self.inputs_.named}
        )
        self._gains = [saved.arrays[f"gains{number}"] for number in range(len(self.topology_.layers))]
        super()._restore(saved, training)

    def _check_options(self) -> None:
        super()._check_options()
        require_choice("--activation", self.activation, ACTIVATIONS)
        require_whole("channels", self.channels, 1)
        require_at_most("channels", self.channels, "--channels")
