"""Sources of minibatches, and the labels that go with them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from distgen.ops import card

Rows = NDArray[np.int64]


class Batches(ABC):
    """The inputs of some samples, in the form that one kind of network reads."""

    #: How many samples to take at once where the size does not affect the result, as in validation.
    reading_size = 4096
    #: Where the batches are, and so where a network reads them: on "cpu" or "cuda".
    device = "cpu"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def epoch(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Rows, Any]]:
        """The rows and inputs of each batch, shuffled by `random` or else in order. See `batch_slices`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, which tells whether a checkpoint was made from it."""

    def deal(self, size: int, random: np.random.Generator | None = None) -> list[Rows]:
        """The rows of each batch of an `epoch`."""
        order = random.permutation(len(self)) if random else np.arange(len(self))
        return [order[part] for part in batch_slices(len(self), size)]

    def parts(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Any, ...]]:
        """An `epoch` as the arguments of `assemble`, which on the card is recorded with the step that follows."""
        return ((torch.from_numpy(rows), inputs) for rows, inputs in self.epoch(size, random))

    def assemble(self, rows: Tensor, *parts: Any) -> Any:
        """A batch's inputs."""
        return parts[0]

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array, where the batches are."""
        return (
            card.upload(array)
            if self.device == "cuda"
            else torch.from_numpy(np.require(array, None, ["C", "W"]))
        )


class ArrayBatches(Batches):
    """Arrays in memory, with samples on the first axis. A batch is a tensor, or for several arrays a tuple."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self.arrays = [np.asarray(array, np.float32 if array.dtype.kind == "f" else None) for array in arrays]

    def __len__(self) -> int:
        return len(self.arrays[0])

    def epoch(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Rows, Any]]:
        for rows in self.deal(size, random):
            tensors = tuple(torch.from_numpy(array.take(rows, axis=0)) for array in self.arrays)
            yield rows, tensors if len(tensors) > 1 else tensors[0]

    def to(self, device: str, reserved: float = 0) -> Batches:
        """The same batches on "cpu" or "cuda", where `reserved` bytes must stay free."""
        if device == "cpu":
            return self
        from distgen.nets.card_batches import CardArrays

        return CardArrays(self, reserved)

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
        chosen = self.inputs.tensor(np.array(labels, np.int64))
        return (self.batch(chosen, *parts) for parts in self.inputs.parts(size, random))

    def batch(self, labels: Tensor, rows: Tensor, *parts: Any) -> tuple[Any, Tensor, Tensor]:
        """One batch of `epoch`, from the inputs' `parts`."""
        covariates, targets = self._tensors
        targets = targets.index_select(1, rows).index_select(0, labels)
        return self.inputs.assemble(rows, *parts), covariates.index_select(0, rows), targets

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor]:
        return self.inputs.tensor(self.covariates), self.inputs.tensor(self.targets)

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
