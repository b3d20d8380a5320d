"""Without a hidden layer the penalised loss has one minimum, which is found outright."""

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from distgen.errors import ConvergenceError
from distgen.kernels.operator import Array
from distgen.nets.batches import Examples
from distgen.nets.network import Network, keep_models
from distgen.nets.search import Candidate, Record, leaders
from distgen.nets.threads import torch_threads
from distgen.nets.trainer import Loss, Training
from distgen.runtime import current_runtime


def solve(
    network: Network, candidates: list[Candidate], training: Examples, validation: Examples, loss: Loss
) -> Training:
    """`train` for a linear network with a model for each candidate, by L-BFGS on all the training people."""
    from scipy.optimize import minimize

    parameters = [parameter for parameter in network.double().parameters() if parameter.numel()]
    strengths = torch.tensor([candidate.penalty for candidate in candidates], dtype=torch.float64)

    def mean_loss(examples: Examples) -> torch.Tensor:
        total = torch.zeros(len(candidates), dtype=torch.float64)
        for inputs, covariates, targets in examples.epoch(examples.inputs.reading_size, [0]):
            outputs = network(inputs.double(), covariates.double())
            part = (
                loss(outputs, targets.double().expand(len(outputs), -1, -1))
                * len(inputs)
                / len(examples.inputs)
            )
            if part.requires_grad:
                part.sum().backward()
            total += part.detach()
        return total

    def objective(vector: Array) -> tuple[float, Array]:
        vector_to_parameters(torch.tensor(vector), parameters)
        network.zero_grad()
        (penalty := strengths @ network.penalty()).backward()  # type: ignore[operator]
        value = mean_loss(training).sum() + penalty.detach()
        return float(value), parameters_to_vector([parameter.grad for parameter in parameters]).numpy()  # type: ignore[misc]

    runtime, limits = current_runtime(), {"maxiter": 5000, "maxcor": 30, "ftol": 1e-12, "gtol": 1e-6}
    with torch_threads(1), runtime.blas_threads(1), runtime.stage("training"):
        start = parameters_to_vector(parameters).detach().numpy()
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=limits)
        if not np.abs(found.jac).max() < 1e-3:
            raise ConvergenceError("The linear model did not converge. Raise its penalty.")
        vector_to_parameters(torch.tensor(found.x), parameters)
        with torch.no_grad():
            losses = zip(mean_loss(training).tolist(), mean_loss(validation).tolist(), strict=True)
    records = [Record([fitted], [held_out], stopped="converged") for fitted, held_out in losses]
    winners = list(leaders(candidates, records).values())
    keep_models(network.float().eval(), winners)
    return Training(candidates, records, winners, 0)
