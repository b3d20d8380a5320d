"""Elementwise arithmetic on float32 kernel tiles."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Tile = NDArray[np.float32]


@njit(nogil=True, cache=True)
def add_centred(
    tile: Tile,
    product: NDArray[np.int32],
    scale: np.float32,
    row_offsets: NDArray[np.int32],
    column_offsets: NDArray[np.int32],
) -> None:
    """Add `scale · (product − row_offsets − column_offsets)`. Subtracting integers loses nothing."""
    for i in range(len(tile)):
        target, source, offset = tile[i], product[i], row_offsets[i]
        for k in range(len(target)):
            target[k] += scale * np.float32(np.int32(source[k] - offset - column_offsets[k]))


def as_cubic(polynomial: NDArray[np.float64]) -> NDArray[np.float32]:
    """The three coefficients that `cubic` takes, from those of K and of as many higher powers as there are."""
    return np.pad(polynomial, (0, 3 - len(polynomial))).astype(np.float32)


@njit(nogil=True, cache=True, fastmath={"contract"})
def cubic(tile: Tile, coefficients: NDArray[np.float32], out: Tile) -> None:
    """Write c₁·K + c₂·K∘K + c₃·K∘K∘K into `out`."""
    first, second, third = coefficients[0], coefficients[1], coefficients[2]
    source, target = tile.ravel(), out.ravel()
    for i in range(len(source)):
        target[i] = source[i] * (first + source[i] * (second + source[i] * third))


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def power_sums(tile: Tile) -> NDArray[np.float64]:
    """The sums of the entries' first to sixth powers."""
    first = second = third = fourth = fifth = sixth = 0.0
    entries = tile.ravel()
    for i in range(len(entries)):
        entry = np.float64(entries[i])
        square = entry * entry
        cube = square * entry
        first += entry
        second += square
        third += cube
        fourth += square * square
        fifth += square * cube
        sixth += cube * cube
    return np.array([first, second, third, fourth, fifth, sixth])


@njit(nogil=True, cache=True)
def gather_triangle(
    flat: NDArray[np.float32],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    columns: NDArray[np.int64],
    out: Tile,
) -> None:
    """Copy `columns` of ragged rows, which lie in `flat`, into `out`. Entries past a row's end are skipped."""
    for i in range(len(out)):
        source, target = flat[starts[i] :], out[i]
        for k in range(len(columns)):
            if columns[k] < lengths[i]:
                target[k] = source[np.uint64(columns[k])]
