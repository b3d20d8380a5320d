"""Between a network's outputs and a vector, a curve or a matrix."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from distgen.kernels.operator import Array
from distgen.model.layout import GRID, Layout
from distgen.nets.functional.bases import Basis, midpoints, modes_of
from distgen.nets.functional.network import Side
from distgen.nets.outcomes import Outcome

_copies = WeakTensorKeyDictionary()


class VectorOutcome(Outcome):
    """Outputs are departures from the training mean, in units of its SD. A missing value adds no loss.

    Attributes:
        side: What the network's last layer writes.
    """

    def __init__(self, layout: Layout, knots: int) -> None:
        super().__init__()
        self.layout, self.side = layout, Side.of_units(len(layout.mean))

    @property
    def n_outputs(self) -> int:
        return len(self.side.roughness)

    def targets(self, observed: Array, times: Array | None = None) -> np.ndarray:
        return ((observed - self.layout.expected(times)) / self.layout.sd).astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Every model has the same labels.
        truth = targets[0]
        return ((self._cells(outputs) - truth.nan_to_num()) * ~truth.isnan()).square().mean((1, 2))

    def predictions(self, outputs: Tensor, times: Array | None = None) -> Array:
        return self._cells(outputs.double().mean(0)).numpy() * self.layout.sd + self.layout.expected(times)

    def baseline(self, covariates: np.ndarray, targets: np.ndarray) -> Array:
        start = np.zeros((1 + covariates.shape[1], self.n_outputs))
        if self.layout.kind == "vector":
            start[1:] = covariates.T @ np.nan_to_num(targets) / np.count_nonzero(~np.isnan(targets), axis=0)
        return start

    def readouts(self) -> tuple[list[str], Array]:
        """See `effects.readouts`."""
        return self.layout.names, np.diag(self.layout.sd)

    def _cells(self, outputs: Tensor) -> Tensor:
        return outputs


class MatrixOutcome(VectorOutcome):
    """Outputs are a surface's coefficients on a tensor basis."""

    def __init__(self, layout: Layout, knots: int) -> None:
        super().__init__(layout, knots)
        modes = [modes_of(Basis("bspline", min(knots, size))) for size in layout.shape]
        self.side = Side(np.add.outer(*(side.roughness for side in modes)).ravel(), 1)
        self._down, self._across = (
            torch.tensor(side.at(midpoints(size))) for side, size in zip(modes, layout.shape, strict=True)
        )

    def readouts(self) -> tuple[list[str], Array]:
        weights = torch.kron(self._down.mean(0), self._across.mean(0)).numpy()
        return ["the matrix's mean"], weights[None] * self.layout.sd

    def _cells(self, outputs: Tensor) -> Tensor:
        coefficients = outputs.unflatten(-1, (self._down.shape[1], -1))
        down, across = (_like(side, outputs.device, outputs.dtype) for side in (self._down, self._across))
        return (down @ coefficients @ across.T).flatten(-2)


def _like(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A step on the card cannot copy from the host, so the copy is kept for as long as the tensor lives."""
    copies = _copies.setdefault(tensor, {})
    if (device, dtype) not in copies:
        copies[device, dtype] = tensor.to(device, dtype, copy=True)
    return copies[device, dtype]


class CurveOutcome(VectorOutcome):
    """Outputs are a curve's coefficients, a.

    With Ψ the basis at a person's own times, their squared error is a'Ψ'Ψa − 2a'Ψ'y + y'y. The targets are those
    three terms, so a step costs the same however often people were measured.
    """

    def __init__(self, layout: Layout, knots: int) -> None:
        super().__init__(layout, knots)
        self._modes = modes_of(Basis("bspline", knots))
        self.side = Side(self._modes.roughness, 1)

    def targets(self, observed: Array, times: Array | None = None) -> np.ndarray:
        assert times is not None
        values, parts = super().targets(observed, times), []
        known = ~np.isnan(values) & self.layout.reaches(times)
        for rows in self._parts(times):
            terms = np.dstack([self._basis(times[rows]), np.nan_to_num(values[rows])]) * known[rows, :, None]
            parts.append(np.float32(terms.mT @ terms))
        # Over the people, the loss is then the mean over measurements.
        return np.concatenate(parts).reshape(len(values), -1) * np.float32(len(values) / (known.sum() or 1))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = torch.nn.functional.pad(outputs, (0, 1), value=-1.0).transpose(0, 1)
        return ((errors @ targets[0].unflatten(1, (self.n_outputs + 1, -1))) * errors).sum(2).mean(0)

    def predictions(self, outputs: Tensor, times: Array | None = None) -> Array:
        assert times is not None
        coefficients = outputs.double().mean(0).numpy()[..., None]
        curves = np.concatenate(
            [self._basis(times[rows]) @ coefficients[rows] for rows in self._parts(times)]
        )
        values = curves[..., 0] * self.layout.sd + self.layout.expected(times)
        return np.where(self.layout.reaches(times), values, np.nan)

    def readouts(self) -> tuple[list[str], Array]:
        t, (first, last) = np.array([0.1, 0.5, 0.9]), self.layout.span
        names = [f"{self.layout.names[0]}={time:.14g}" for time in first + t * (last - first)]
        return names, self._modes.at(t) * self.layout.sd

    def _basis(self, times: Array) -> Array:
        return self._modes.at(self.layout.on_unit_interval(times))

    def _parts(self, times: Array) -> list[slice]:
        step = max(1, (1 << 22) // (max(times.shape[1], self.n_outputs) * self.n_outputs))
        return [slice(start, start + step) for start in range(0, len(times), step)]


OUTCOMES = {"vector": VectorOutcome, "matrix": MatrixOutcome, "curve": CurveOutcome}


def mean_curve(t: Array, values: Array) -> Array:
    """A penalised spline through all measurements, on `GRID`, as smooth as generalised cross-validation asks."""
    from scipy.interpolate import BSpline

    modes, centre = modes_of(Basis("bspline", 30)), values.mean()
    design = BSpline.design_matrix(t.clip(0, 1), modes.basis.spline_knots, 3)
    gram = modes.rotation.T @ (design.T @ design).toarray() @ modes.rotation
    products, total = modes.rotation.T @ (design.T @ (values - centre)), np.sum((values - centre) ** 2)
    best = np.inf, np.zeros(len(gram))
    for strength in np.geomspace(1e-10, 1, 21):
        inverse = np.linalg.inv(gram + np.diag(len(t) * strength * modes.roughness))
        fitted = inverse @ products
        # A person's measurements are not independent, so each degree of freedom counts double.
        free = max(len(t) - 2 * np.sum(inverse * gram), 1e-3)
        score = (total - fitted @ (2 * products - gram @ fitted)) / free**2
        best = min(best, (score, fitted), key=lambda pair: pair[0])
    return centre + modes.at(GRID) @ best[1]
