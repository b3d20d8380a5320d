"""How a trained network's prediction moves with its inputs."""

import numpy as np
import torch

from distgen.kernels.operator import Array
from distgen.model.inputs import Inputs
from distgen.nets.batches import Examples
from distgen.nets.devices import placed
from distgen.nets.functional.outputs import VectorOutcome
from distgen.nets.network import Network
from distgen.nets.outcomes import Outcome
from distgen.nets.threads import torch_threads

_PEOPLE = 2048


def readouts(inputs: Inputs, outcome: Outcome) -> tuple[list[str], Array]:
    """What effects are given on: names, and for each the weights of the outputs that make it, in its own units."""
    if isinstance(outcome, VectorOutcome):
        return outcome.readouts()
    if inputs.kind == "multiclass":
        return list(inputs.levels), np.eye(outcome.n_outputs) - 1 / outcome.n_outputs
    return ["log odds" if inputs.levels else inputs.trait], np.full((1, 1), outcome.sd)


def slopes_of(network: Network, examples: Examples, directions: Array) -> Array:
    """The slopes of a random sample of people: readouts × people × inputs."""
    inputs, covariates, _ = next(examples.epoch(_PEOPLE, [0], np.random.default_rng(0)))
    with torch_threads(1), placed(network, examples.inputs.device) as device:
        outputs = network(inputs.requires_grad_(), covariates)[0].sum(0)
        totals = torch.tensor(directions, dtype=torch.float32, device=device) @ outputs
        slopes = torch.stack([torch.autograd.grad(total, inputs, retain_graph=True)[0] for total in totals])
    return slopes.cpu().numpy()
