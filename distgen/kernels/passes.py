"""Several fits that share each pass over one kernel.

Each fit runs unchanged, on a thread of its own, and waits whenever it needs a product. Once all of them wait, their
vectors go through the kernel side by side. Which vectors meet does not depend on timing, and so no result does.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import Condition
from typing import Any, TypeVar

import numpy as np

from distgen.kernels.operator import Array, KernelOperator, Mask, Moments
from distgen.runtime import Runtime, current_runtime

Result = TypeVar("Result")

# Reading the tiles and forming their terms takes as long as multiplying this many more vectors.
_OVERHEAD_VECTORS = 48
_MOST_VECTORS = 256
_IDLE_SECONDS = 1.0


@dataclass(frozen=True)
class Product:
    """The arguments of one `KernelOperator.multiply`."""

    polynomials: Array
    vectors: Array


def shared_pass_bytes(n_samples: int, n_monomials: int) -> int:
    """What `multiply_together` holds beside its arguments and results."""
    return n_samples * _MOST_VECTORS * min(n_monomials, 3) * (4 * current_runtime().threads + 16)


def multiply_together(kernel: KernelOperator, products: Sequence[Product]) -> list[Callable[[], Array]]:
    """For each product, a function that finishes it. They share passes wherever that takes less work.

    In a shared pass each vector meets every monomial, and each polynomial is put together afterwards.
    """
    count = max((product.polynomials.shape[1] for product in products), default=1)
    passes: list[list[int]] = []
    shared: list[int] = []
    for number, product in enumerate(products):
        width = product.vectors.shape[1]
        if count * width > len(product.polynomials) * (width + _OVERHEAD_VECTORS):
            passes.append([number])
            continue
        if not shared or width + sum(products[other].vectors.shape[1] for other in shared) > _MOST_VECTORS:
            passes.append(shared := [])
        shared.append(number)

    finishers: dict[int, Callable[[], Array]] = {}
    for numbers in passes:
        chosen = [products[number] for number in numbers]
        if len(chosen) == 1:
            finishers[numbers[0]] = partial(
                np.asarray, kernel.multiply(chosen[0].polynomials, chosen[0].vectors)
            )
            continue
        each = kernel.multiply(np.eye(count), np.hstack([product.vectors for product in chosen]))
        ends = np.cumsum([product.vectors.shape[1] for product in chosen])
        for number, product, part in zip(numbers, chosen, np.split(each, ends[:-1], axis=2), strict=True):
            polynomials = product.polynomials
            finishers[number] = partial(np.einsum, "pr,rik->pik", polynomials, part[: polynomials.shape[1]])
    return [finishers[number] for number in range(len(products))]


def in_step(kernel: KernelOperator, fits: Sequence[Callable[[KernelOperator], Result]]) -> list[Result]:
    """Call each fit with an operator that stands for `kernel`. Only the calling thread touches the kernel itself."""
    if len(fits) == 1:
        return [fits[0](kernel)]
    runtime, counter = current_runtime(), _Counter(len(fits))

    def run(number: int) -> Result:
        has_failed = True
        try:
            with Runtime(threads=1, memory=runtime.memory, device="cpu"):
                result = fits[number](_Waiting(kernel, partial(counter.ask, number)))
            has_failed = False
            return result
        finally:
            counter.leave(has_failed)

    with (
        runtime.stage("components") as advance,
        runtime.blas_threads(1),
        ThreadPoolExecutor(len(fits), "distgen-trait") as pool,
    ):
        try:
            futures = [pool.submit(run, number) for number in range(len(fits))]
            while requests := counter.collect():
                counter.answer(_serve(requests))
                advance(1)
        finally:
            counter.close()
    return [future.result() for future in futures if not isinstance(future.exception(), _Closed)]


#: A product with some kernel, or any other call.
_Request = tuple[KernelOperator, Product] | Callable[[], Any]


def _serve(requests: dict[int, _Request]) -> dict[int, Any]:
    answers = {number: request() for number, request in requests.items() if callable(request)}
    by_kernel: dict[KernelOperator, dict[int, Product]] = {}
    for number, request in sorted(requests.items()):
        if not callable(request):
            by_kernel.setdefault(request[0], {})[number] = request[1]
    for kernel, products in by_kernel.items():
        answers |= zip(products, multiply_together(kernel, list(products.values())), strict=True)
    return answers


class _Closed(BaseException):
    """Ends a fit because another has failed, or the job was interrupted."""


class _Counter:
    """Where fits hand in their requests, and wait for the answers."""

    def __init__(self, n_fits: int) -> None:
        self._change, self._running, self._is_closed = Condition(), n_fits, False
        self._requests: dict[int, _Request] = {}
        self._answers: dict[int, Any] = {}

    def ask(self, number: int, request: _Request) -> Any:
        with self._change:
            self._requests[number] = request
            self._change.notify_all()
            self._change.wait_for(lambda: number in self._answers or self._is_closed)
            if number not in self._answers:
                raise _Closed
            return self._answers.pop(number)

    def leave(self, has_failed: bool) -> None:
        with self._change:
            self._running -= 1
            self._is_closed |= has_failed
            self._change.notify_all()

    def collect(self) -> dict[int, _Request]:
        """A request from each fit that still runs. There are none once one has failed."""
        with self._change:
            while True:
                before = time.process_time()
                if self._change.wait_for(
                    lambda: len(self._requests) == self._running or self._is_closed, _IDLE_SECONDS
                ):
                    break
                # Nothing computes, so the others wait for a lock that one of these holds. Before Python 3.12,
                # a cached_property takes one for all its objects.
                if self._requests and time.process_time() - before < 0.05 * _IDLE_SECONDS:
                    break
            requests, self._requests = self._requests, {}
            return {} if self._is_closed else requests

    def answer(self, answers: dict[int, Any]) -> None:
        with self._change:
            self._answers |= answers
            self._change.notify_all()

    def close(self) -> None:
        self.leave(has_failed=True)


class _Waiting:
    """One fit's `KernelOperator`."""

    def __init__(self, kernel: KernelOperator, ask: Callable[[_Request], Any]) -> None:
        self._kernel, self._ask = kernel, ask
        self.n_samples, self.n_kernels = kernel.n_samples, kernel.n_kernels

    def multiply(self, polynomials: Array, vectors: Array) -> Array:
        return self._ask((self._kernel, Product(polynomials, vectors)))()

    def moments(self, degree: int, kept: Mask | None = None) -> Moments:
        return self._ask(partial(self._kernel.moments, degree, kept))

    def subset(self, samples: slice) -> "_Waiting":
        return _Waiting(self._kernel.subset(samples), self._ask)

    def to_dense(self, kept: Mask | None = None) -> Array:
        return self._ask(partial(self._kernel.to_dense, kept))
