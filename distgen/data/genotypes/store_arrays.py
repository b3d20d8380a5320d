"""Zarr arrays that refuse to read a lost or cut-off chunk, where Zarr itself would make up values."""

import asyncio
import math
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

import numpy as np
import zarr
from numcodecs.compat import ensure_ndarray
from numpy.typing import NDArray
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from distgen.data.limits import require_room
from distgen.errors import DistgenError, MissingFileError
from distgen.runtime.files import File

REMEDY = "Import or copy the store again."
# Where a Blosc header states the length of the whole chunk.
_BLOSC_LENGTH = slice(12, 16)
_SURELY_FITS = 64 << 20


def open_root(store: File) -> zarr.Group:
    try:
        # Consolidated metadata is a cache, which may describe arrays as they once were.
        keys = store.url if store.is_local else _RemoteKeys(store)
        return zarr.open_group(keys, mode="r", use_consolidated=False)
    except FileNotFoundError:
        raise DistgenError(
            f"{store} has no .zgroup: its import or its copying was cut off, or is still running. {REMEDY}"
        ) from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DistgenError(f"Cannot open {store} as a Zarr store: {error}. {REMEDY}") from None


class _RemoteKeys(MemoryStore):
    """Has Zarr read through `File`, with its credentials, retries and messages."""

    def __init__(self, folder: File) -> None:
        super().__init__(read_only=True)
        self._folder = folder

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        span: tuple[int, ...] = ()
        match byte_range:
            case RangeByteRequest():
                span = (byte_range.start, byte_range.end)
            case OffsetByteRequest():
                span = (byte_range.offset,)
            case SuffixByteRequest():
                span = (-byte_range.suffix,)
        try:
            content = await asyncio.to_thread((self._folder + f"/{key}").read, *span)
        except MissingFileError:
            return None
        return (prototype or default_buffer_prototype()).buffer.from_bytes(content)


class StoredArray:
    """One array of a store. With `sparse`, an absent chunk stands for the fill value."""

    def __init__(self, store: File, array: zarr.Array, *, sparse: bool = False) -> None:
        self.store, self.array, self._sparse = store, array, sparse
        self.shape = array.shape
        #: The shape of what one file holds.
        self.chunks = array.shards or array.chunks
        if 0 in self.chunks and 0 not in self.shape:
            raise DistgenError(f"{store}: {array.path} has chunks of the shape {self.chunks}. {REMEDY}")

    @property
    def n_chunks(self) -> int:
        return math.prod(map(len, self.grid()))

    def files(self, selection: Sequence[slice] = ()) -> list[File]:
        """The files that hold `selection`."""
        folder = self.store + f"/{self.array.path}/"
        return [folder + key for key in self._keys(selection)]

    def read(self, *selection: slice) -> NDArray[Any]:
        """All of the array, or slices of it that start and end where its chunks do."""
        # Metadata may claim any size. Chunks are decoded whole, also where they reach past the array's end.
        held = math.prod(
            len(span) * step for span, step in zip(self.grid(selection), self.chunks, strict=True)
        )
        if (size := held * self.array.dtype.itemsize) > _SURELY_FITS:
            require_room(size, f"{self.array.path} in {self.store}")
        direct = self.array.metadata.zarr_format == 2
        stored = self._fetch(self.files(selection), None if direct else _BLOSC_LENGTH.stop)
        try:
            return self._decode(stored, selection) if direct else np.asarray(self.array[selection or ...])
        except DistgenError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise DistgenError(f"Cannot read {self.array.path} in {self.store}: {error}. {REMEDY}") from None

    def listing(self) -> dict[str, dict[str, Any]]:
        """The array's `File.contents`. Web servers list no files."""
        return {} if self.store.on_web else (self.store + f"/{self.array.path}").contents()

    def first_absent(self, listing: Collection[str]) -> str | None:
        if self.store.on_web:
            return None
        # Not through `product`, which would first list every place that the metadata claims.
        shape = [len(span) for span in self.grid()]
        places = (np.unravel_index(number, shape) for number in range(self.n_chunks))
        keys = (self.array.metadata.encode_chunk_key(tuple(map(int, place))) for place in places)
        return next((key for key in keys if key not in listing), None)

    def _keys(self, selection: Sequence[slice] = ()) -> list[str]:
        return [self.array.metadata.encode_chunk_key(chunk) for chunk in product(*self.grid(selection))]

    def grid(self, selection: Sequence[slice] = ()) -> list[range]:
        spans = [*selection, *[slice(None)] * (len(self.shape) - len(selection))]
        bounds = [span.indices(size)[:2] for span, size in zip(spans, self.shape, strict=True)]
        return [
            range(a // max(step, 1), -(-b // max(step, 1)))
            for (a, b), step in zip(bounds, self.chunks, strict=True)
        ]

    def _fetch(self, files: list[File], length: int | None = None) -> list[bytes | None]:
        """The stored bytes of whole chunks, or the first `length` of them."""
        codecs = self.array.compressors
        is_blosc = codecs and "Blosc" in type(codecs[-1]).__name__ and not self.array.shards

        def fetch(file: File) -> bytes | None:
            try:
                chunk = file.read(0, length) if length else file.read()
            except MissingFileError:
                if self._sparse:
                    return None
                raise DistgenError(
                    f"{self.store} is incomplete: the chunk {file} does not exist. {REMEDY}"
                ) from None
            if is_blosc:
                # Blosc trusts its header, and would read past the end of a short chunk.
                expected = max(int.from_bytes(chunk[_BLOSC_LENGTH], "little"), _BLOSC_LENGTH.stop)
                size = file.size() if length else len(chunk)
                if size < expected:
                    raise DistgenError(
                        f"{file} is cut off: it should have {expected:,} bytes and has {size:,}. {REMEDY}"
                    )
            return chunk

        return list(self.store.each(fetch, files))

    def _decode(self, stored: list[bytes | None], selection: Sequence[slice]) -> NDArray[Any]:
        """Decode chunks of format 2 on this thread. Zarr's own pipeline takes several times as long."""
        array, grid = self.array, self.grid(selection)
        dtype = object if array.dtype.kind == "T" else array.dtype
        codecs: list[Any] = [*array.filters, *array.compressors]

        def decode(chunk: Any) -> NDArray[Any]:
            if chunk is None:
                return np.full(self.chunks, array.fill_value or 0, dtype)
            for codec in reversed(codecs):
                chunk = codec.decode(chunk)
            return ensure_ndarray(chunk).view(dtype).reshape(self.chunks, order=array.order)

        parts = [decode(chunk) for chunk in stored]
        for axis, span in reversed(list(enumerate(grid))):
            if len(span) > 1:
                starts = range(0, len(parts), len(span))
                parts = [np.concatenate(parts[start : start + len(span)], axis) for start in starts]
        sizes = [
            size - span.start * step for size, span, step in zip(self.shape, grid, self.chunks, strict=True)
        ]
        return parts[0][tuple(map(slice, sizes))]
