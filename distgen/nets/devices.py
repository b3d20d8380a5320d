"""A network goes to the card while it trains or predicts there. At all other times it is in host memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from distgen.ops import card
from distgen.runtime import current_runtime
from distgen.runtime.devices import explaining_a_full_card, has_card

_placed: ContextVar[bool] = ContextVar("placed", default=False)


def asked_device() -> str:
    """Networks take the card only by `--device cuda`. This process may lack the one that a cluster's workers have."""
    return "cuda" if current_runtime().device == "cuda" and (card.INTERPRETED or has_card()) else "cpu"


@contextmanager
def starting(device: str) -> Iterator[None]:
    """Start CUDA and Triton, which takes a second or two, while the block does other work."""
    if device == "cpu" or card.INTERPRETED:
        yield
        return
    from distgen.ops.card.shards import gather_words

    def launch() -> None:
        gather_words(torch.zeros((1, 16), dtype=torch.int32, device="cuda"), torch.arange(1, device="cuda"))

    with explaining_a_full_card(), ThreadPoolExecutor(1) as pool:
        started = pool.submit(launch)
        yield
        started.result()


@contextmanager
def placed(network: nn.Module, device: str) -> Iterator[torch.device]:
    """Have the network on "cpu" or "cuda". Yields where its tensors are."""
    if device == "cpu":
        yield torch.device("cpu")
        return
    token = _placed.set(True)
    # PyTorch would hand each backward pass to another thread.
    with explaining_a_full_card(), card.true_float32(), torch.autograd.set_multithreading_enabled(False):
        try:
            network.to(card.DEVICE)
            yield card.DEVICE
        finally:
            _placed.reset(token)
            network.cpu()


def is_on_card(tensor: Tensor) -> bool:
    """Under Triton's interpreter, the tensor itself cannot tell."""
    return tensor.is_cuda or (card.INTERPRETED and _placed.get())
