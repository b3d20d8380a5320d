"""Sources of minibatches, and the labels that go with them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

Rows = NDArray[np.int64]


class Batches(ABC):
    """The inputs of some samples, in the form that one kind of network reads."""

    #: How many samples to take at once where the size does not affect the result, as in validation.
    reading_size = 4096

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def epoch(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Rows, Any]]:
        """The rows and inputs of each batch, shuffled by `random` or else in order. See `batch_slices`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, which tells whether a checkpoint was made from it."""


class ArrayBatches(Batches):
    """Arrays in memory, with samples on the first axis. A batch is a tensor, or for several arrays a tuple."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self.arrays = [np.asarray(array, np.float32 if array.dtype.kind == "f" else None) for array in arrays]

    def __len__(self) -> int:
        return len(self.arrays[0])

    def epoch(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Rows, Any]]:
        order = random.permutation(len(self)) if random else np.arange(len(self))
        for part in batch_slices(len(self), size):
            tensors = tuple(torch.from_numpy(array.take(order[part], axis=0)) for array in self.arrays)
            yield order[part], tensors if len(tensors) > 1 else tensors[0]

    def fingerprint(self) -> str:
        return hash_arrays(self.arrays)


@dataclass(frozen=True)
class Examples:
    """Samples to train or validate on.

    Attributes:
        inputs: Their inputs.
        covariates: Samples × terms, float32. There may be no terms.
        targets: Label sets × samples × whatever the loss reads. Each candidate names its label set.
    """

    inputs: Batches
    covariates: np.ndarray
    targets: np.ndarray

    def epoch(
        self, size: int, labels: list[int], random: np.random.Generator | None = None
    ) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """The inputs, covariates and targets of each batch. The targets have a row for each of `labels`."""
        for rows, inputs in self.inputs.epoch(size, random):
            targets = self.targets.take(rows, axis=1).take(labels, axis=0)
            yield inputs, torch.from_numpy(self.covariates.take(rows, axis=0)), torch.from_numpy(targets)

    def fingerprint(self) -> str:
        return self.inputs.fingerprint() + hash_arrays([self.covariates, self.targets])


def batch_slices(n_samples: int, size: int) -> list[slice]:
    """Consecutive batches. A last batch of one, which cannot be normalised, joins the one before."""
    starts = list(range(0, n_samples, size))
    if len(starts) > 1 and n_samples - starts[-1] == 1:
        starts.pop()
    return list(map(slice, starts, [*starts[1:], n_samples]))


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    total = xxhash.xxh3_128()
    for array in arrays:
        total.update(f"{array.dtype} {array.shape}".encode())
        total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()
