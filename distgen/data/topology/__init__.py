"""The wiring of a sparse network: which inputs feed which genes, and which genes which pathways."""

from distgen.data.topology.graph import Layer, Topology, is_pass_through
from distgen.data.topology.reading import read_topology

__all__ = ["Layer", "Topology", "is_pass_through", "read_topology"]
