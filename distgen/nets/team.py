"""How workers that each hold a share of the samples train one network.

Each takes steps of its own, and every so often they average their weights. Averaging the gradients of each step
would move as many bytes as the network has weights, which takes longer than a step of 64 samples does.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from distgen.errors import DistgenError
from distgen.nets.batches import batch_slices
from distgen.nets.network import Network, SparseParameter
from distgen.nets.optimizer import Optimizer

Batch = TypeVar("Batch")

# A worker's samples from one average to the next. A step's cost and an average's both grow with the weights, so
# this holds the averages to about a tenth of the time. It is not measured as the job runs, so that results repeat.
_ROUND = 1024
# The weight of a rare variant costs a step this much less than another does, and an average just as much.
_RARE_SHARE = 0.02
# Smaller tensors are joined into one message. For larger ones the copy would cost more than a message does.
_SENT_ALONE = 1 << 16

_active: ContextVar["Team | None"] = ContextVar("team", default=None)


class Team:
    """The workers of one fit, as one of them sees them. All call the same methods in the same order.

    A team of one changes nothing. A larger one talks through PyTorch's process group.

    Args:
        n_samples: The training samples of all. Worker `rank` has every `size`-th, from its rank on.

    Attributes:
        met: Whether this worker has called `gather`.
        refusal: The error that another worker brought there.
    """

    def __init__(self, rank: int = 0, size: int = 1, n_samples: int = 0) -> None:
        self.rank, self.size, self._n_samples = rank, size, n_samples
        self.met = False
        self.refusal: DistgenError | None = None

    @contextmanager
    def joined(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.size)

    @property
    def boost(self) -> float:
        """What multiplies the learning rate, since an epoch has `size` times fewer steps.

        To make up for all of that would send the workers of a large team too far apart between averages.
        """
        return min(self.size, math.sqrt(2 * self.size))

    def n_training(self, n_own: int) -> int:
        """How many training samples there are in all."""
        return self._n_samples or n_own

    def gather(self, value: Any) -> list[Any]:
        """Each worker's value. If one brings an error, all raise it, and so none waits for one that gave up."""
        self.met, values = True, self._gather(value) if self.size > 1 else [value]
        for found in values:
            if isinstance(found, DistgenError):
                self.refusal = found
                raise found
        return values

    def mean(self, totals: np.ndarray, count: int) -> list[float]:
        """Means over everybody's samples, from sums over this worker's. All get the same bits, and decide alike."""
        sums = np.append(totals, count)
        if self.size > 1:
            self._sum(torch.from_numpy(sums))
        return (sums[:-1] / sums[-1]).tolist()

    def in_step(
        self, batches: Iterable[Batch], size: int, network: Network, optimizer: Optimizer
    ) -> Iterator[Batch]:
        """An epoch's batches of `size`, after which all workers have the same weights and optimiser."""
        if self.size == 1:
            yield from batches
            return
        # Shares differ by one sample at most, and so by one batch. The averages follow the smaller.
        smaller, larger = self._n_samples // self.size, -(-self._n_samples // self.size)
        fewest, most = (len(batch_slices(n_samples, size)) for n_samples in (smaller, larger))
        n_rounds, first = min(fewest, rounds_in(smaller, *_count_weights(network))), optimizer.count
        ends = {fewest * number // n_rounds for number in range(1, n_rounds)}
        weights = [parameter.detach() for parameter in network.parameters()]
        for step, batch in enumerate(batches, 1):
            yield batch
            if step in ends:
                self._average(weights)
        optimizer.count = first + most
        self._average(weights + self._share_rare_state(optimizer, first))

    def share_statistics(self, network: Network) -> None:
        """Average the normalising statistics. In float64, a buffer that all have alike stays as it is."""
        if self.size > 1:
            parameters = dict(network.named_parameters())
            buffers = [value for name, value in network.state_dict().items() if name not in parameters]
            self._average(buffers, torch.float64)

    def _share_rare_state(self, optimizer: Optimizer, first: int) -> list[Tensor]:
        """Merge the optimiser's state of rare variants over the workers that have a carrier. Returns the rest."""
        # Sorted, because a checkpoint gives each worker its tensors in another order.
        others, n_steps = dict(sorted(optimizer.state.items())), optimizer.count - first
        for name in [key.removesuffix(".visited") for key in others if key.endswith(".visited")]:
            visited = others.pop(f"{name}.visited")
            carried = visited > first
            sums = torch.stack([carried, carried * (optimizer.count - visited)])
            self._sum(sums)
            holders, found = sums[0].clamp(1), sums[0] > 0
            # A worker without a carrier never shrinks the weight, so the others pay its share of the penalty.
            owed = (sums[1] + n_steps * (self.size - holders)) // holders
            visited.copy_(torch.where(found, optimizer.count - owed, visited))
            for average in (others.pop(f"{name}.first"), others.pop(f"{name}.second")):
                self._sum(average.mul_(carried))
                average /= holders
        return list(others.values())

    def _average(self, tensors: list[Tensor], dtype: torch.dtype = torch.float32) -> None:
        small = []
        for tensor in tensors:
            if tensor.dtype == dtype and tensor.numel() >= _SENT_ALONE:
                self._sum(tensor)
                tensor /= self.size
            elif tensor.numel():
                small.append(tensor)
        if small:
            joined = torch.cat([tensor.reshape(-1) for tensor in small]).to(dtype)
            self._sum(joined)
            for tensor, part in zip(small, joined.split([tensor.numel() for tensor in small]), strict=True):
                torch.div(part.view(tensor.shape), self.size, out=tensor)

    def _sum(self, tensor: Tensor) -> None:
        torch.distributed.all_reduce(tensor)

    def _gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        torch.distributed.all_gather_object(values, value)
        return values


def current_team() -> Team:
    """The team that this worker has joined, or a team of one."""
    return _active.get() or Team()


def rounds_in(n_samples: int, n_weights: int, n_rare: int = 0) -> int:
    """How often workers with this many samples each average in an epoch. `n_rare` of the weights are rare."""
    return max(1, round(n_samples / _ROUND * (1 - (1 - _RARE_SHARE) * n_rare / n_weights)))


def _count_weights(network: Network) -> tuple[int, int]:
    parameters = list(network.parameters())
    rare = [parameter for parameter in parameters if isinstance(parameter, SparseParameter)]
    return sum(map(Tensor.numel, parameters)), sum(map(Tensor.numel, rare))
