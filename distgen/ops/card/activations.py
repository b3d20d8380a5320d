"""`distgen.ops.activations` on the card. Activations are computed again wherever they are needed, and never stored."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from distgen.ops import activations
from distgen.ops.card.compiling import kernel
from distgen.ops.lanes import LANES

_RUNNING, _BATCH = tl.constexpr(activations.RUNNING), tl.constexpr(activations.BATCH)
_NODES = 16


def activate(
    sums: Tensor,
    n_samples: int,
    biases: Tensor,
    leaks: Tensor,
    tanh: bool,
    mode: int,
    restraint: float,
    floor: float,
    momentum: float,
    means: Tensor,
    variances: Tensor,
) -> tuple[Tensor, Tensor]:
    """The outputs for `sums` (nodes × padded samples), and the mean and inverse SD that each was normalised by."""
    outputs, used = torch.empty_like(sums), sums.new_empty((len(sums), 2))
    arrays = sums, biases, leaks, means, variances, outputs, used
    settings = mode, float(restraint), float(floor), float(momentum), tanh
    _activate[triton.cdiv(len(sums), _NODES),](*arrays, n_samples, *sums.shape, *settings, LANES, _NODES)
    return outputs, used


def pass_back(
    sums: Tensor,
    n_samples: int,
    biases: Tensor,
    leaks: Tensor,
    tanh: bool,
    mode: int,
    restraint: float,
    used: Tensor,
    errors: Tensor,
) -> tuple[Tensor, Tensor]:
    """From `errors`, the gradient of the outputs: that of the sums, and (2 × nodes) of biases and leaks."""
    passed, slopes = torch.empty_like(sums), sums.new_empty((2, len(sums)))
    arrays = sums, biases, leaks, used, errors, passed, slopes
    settings = mode, float(restraint), tanh
    _pass_back[triton.cdiv(len(sums), _NODES),](*arrays, n_samples, *sums.shape, *settings, LANES, _NODES)
    return passed, slopes


@triton.jit
def _active(x: tl.tensor, leak: tl.tensor, tanh: tl.constexpr) -> tl.tensor:
    return 1 - 2 / (tl.exp(2 * tl.where(x > 10, 10.0, x)) + 1) if tanh else tl.where(x > 0, x, x * leak)


@kernel
def _activate(
    sums: tl.tensor,
    biases: tl.tensor,
    leaks: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    outputs: tl.tensor,
    used: tl.tensor,
    n_samples: int,
    n_nodes: int,
    width: tl.tensor,
    mode: int,
    restraint: float,
    floor: float,
    momentum: float,
    tanh: tl.constexpr,
    lanes: tl.constexpr,
    nodes: tl.constexpr,
) -> None:
    node = (tl.program_id(0) * nodes + tl.arange(0, nodes))[:, None].to(tl.int64)
    lane, real, count = tl.arange(0, lanes)[None, :], node < n_nodes, tl.cast(n_samples, tl.float32)
    row, bias, leak = node * width + lane, tl.load(biases + node, real, 0.0), tl.load(leaks + node, real, 0.0)
    mean, inverse = tl.zeros([nodes, 1], tl.float32), tl.full([nodes, 1], 1.0, tl.float32)
    if mode == _BATCH:
        for start in range(0, width, lanes):
            value = _active(tl.load(sums + row + start, real, 0.0) + bias, leak, tanh)
            mean += tl.sum(tl.where(start + lane < n_samples, value, 0.0), 1, keep_dims=True)
        mean, squares = mean / count, tl.zeros([nodes, 1], tl.float32)
        for start in range(0, width, lanes):
            value = _active(tl.load(sums + row + start, real, 0.0) + bias, leak, tanh) - mean
            squares += tl.sum(tl.where(start + lane < n_samples, value * value, 0.0), 1, keep_dims=True)
        inverse = tl.rsqrt(squares / count + floor)
        variance = squares / tl.maximum(count - 1, 1.0)
        tl.store(means + node, tl.load(means + node, real, 0.0) * (1 - momentum) + mean * momentum, real)
        variance = tl.load(variances + node, real, 0.0) * (1 - momentum) + variance * momentum
        tl.store(variances + node, variance, real)
    if mode == _RUNNING:
        mean = tl.load(means + node, real, 0.0)
        inverse = tl.rsqrt(tl.load(variances + node, real, 1.0) + floor)
    tl.store(used + 2 * node, mean, real)
    tl.store(used + 2 * node + 1, inverse, real)
    for start in range(0, width, lanes):
        z = (_active(tl.load(sums + row + start, real, 0.0) + bias, leak, tanh) - mean) * inverse
        if restraint > 0:
            z *= tl.rsqrt(1 + z * z * restraint)
        tl.store(outputs + row + start, tl.where(start + lane < n_samples, z, 0.0), real)


@kernel
def _pass_back(
    sums: tl.tensor,
    biases: tl.tensor,
    leaks: tl.tensor,
    used: tl.tensor,
    errors: tl.tensor,
    passed: tl.tensor,
    slopes: tl.tensor,
    n_samples: int,
    n_nodes: int,
    width: tl.tensor,
    mode: int,
    restraint: float,
    tanh: tl.constexpr,
    lanes: tl.constexpr,
    nodes: tl.constexpr,
) -> None:
    node = (tl.program_id(0) * nodes + tl.arange(0, nodes))[:, None].to(tl.int64)
    lane, real, count = tl.arange(0, lanes)[None, :], node < n_nodes, tl.cast(n_samples, tl.float32)
    row, bias, leak = node * width + lane, tl.load(biases + node, real, 0.0), tl.load(leaks + node, real, 0.0)
    mean, inverse = tl.load(used + 2 * node, real, 0.0), tl.load(used + 2 * node + 1, real, 1.0)
    level, along = tl.zeros([nodes, 1], tl.float32), tl.zeros([nodes, 1], tl.float32)
    if mode == _BATCH:
        for start in range(0, width, lanes):
            error = tl.where(start + lane < n_samples, tl.load(errors + row + start, real, 0.0), 0.0)
            z = (_active(tl.load(sums + row + start, real, 0.0) + bias, leak, tanh) - mean) * inverse
            level += tl.sum(error, 1, keep_dims=True) / count
            along += tl.sum(error * z, 1, keep_dims=True) / count
    for_bias, for_leak = tl.zeros([nodes, 1], tl.float32), tl.zeros([nodes, 1], tl.float32)
    for start in range(0, width, lanes):
        x = tl.load(sums + row + start, real, 0.0) + bias
        value = _active(x, leak, tanh)
        z = (value - mean) * inverse
        error = (tl.load(errors + row + start, real, 0.0) - level - z * along) * inverse
        if restraint > 0:
            held = tl.rsqrt(1 + z * z * restraint)
            error *= held * held * held
        error = tl.where(start + lane < n_samples, error, 0.0)
        if tanh:
            error *= 1 - value * value
        else:
            for_leak += tl.sum(tl.where(x > 0, 0.0, error * x), 1, keep_dims=True)
            error = tl.where(x > 0, error, error * leak)
        for_bias += tl.sum(error, 1, keep_dims=True)
        tl.store(passed + row + start, error, real)
    tl.store(slopes + node, for_bias, real)
    tl.store(slopes + n_nodes + node, for_leak, real)
