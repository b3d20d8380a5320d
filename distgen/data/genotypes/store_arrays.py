"""Zarr arrays that refuse to read a lost or cut-off chunk, where Zarr itself would make up values."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import zarr
from numpy.typing import NDArray

from distgen.data.genotypes.files import File
from distgen.errors import DistgenError

REMEDY = "Import or copy the store again."
# Where a Blosc header states the length of the whole chunk.
_BLOSC_LENGTH = slice(12, 16)


def open_root(store: File) -> zarr.Group:
    try:
        # Consolidated metadata is a cache, which may describe arrays as they once were.
        return zarr.open_group(store.url, mode="r", use_consolidated=False)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DistgenError(f"Cannot open {store} as a Zarr store: {error}. {REMEDY}") from None


class StoredArray:
    """One array of a store. With `sparse`, an absent chunk stands for the fill value."""

    def __init__(self, store: File, array: zarr.Array, *, sparse: bool = False) -> None:
        self.store, self.array, self._sparse = store, array, sparse
        self.shape = array.shape
        #: The shape of what one file holds.
        self.chunks = array.shards or array.chunks

    def files(self, selection: Sequence[slice] = ()) -> list[File]:
        """The files that hold `selection`."""
        spans = [*selection, *[slice(None)] * (len(self.shape) - len(selection))]
        bounds = [span.indices(size)[:2] for span, size in zip(spans, self.shape, strict=True)]
        grid = [range(a // step, -(-b // step)) for (a, b), step in zip(bounds, self.chunks, strict=True)]
        folder = self.store + f"/{self.array.path}/"
        return [folder + self.array.metadata.encode_chunk_key(chunk) for chunk in product(*grid)]

    def read(self, *selection: slice) -> NDArray[Any]:
        self._check(self.files(selection))
        try:
            return self.array[selection or ...]  # type: ignore[return-value]
        except Exception as error:  # Each codec has errors of its own.
            raise DistgenError(f"Cannot read {self.array.path} in {self.store}: {error}. {REMEDY}") from None

    def require_every_chunk(self) -> None:
        """Refuse an unfinished array now, and not hours into a job."""
        system, path = (self.store + f"/{self.array.path}").locate()
        if "http" in system.protocol:  # Web servers list no files.
            return
        found = {name.removeprefix(path) for name in system.find(path)}
        expected = self.files()
        prefix = len(f"{self.store}/{self.array.path}")
        lost = [file for file in expected if file.url[prefix:] not in found]
        if lost:
            raise DistgenError(
                f"{self.store} is incomplete: {self.array.path} should have {len(expected):,} chunks and has "
                f"{len(expected) - len(lost):,}. The first that it lacks is {lost[0]}. {REMEDY} If other "
                "software left out chunks of zeros, have it write them (Zarr's write_empty_chunks)."
            )

    def _check(self, files: list[File]) -> None:
        system, root = self.store.locate()
        paths = [root + file.url.removeprefix(self.store.url) for file in files]
        headers = system.cat_ranges(paths, 0, _BLOSC_LENGTH.stop, on_error="return")
        present = {}
        for file, path, header in zip(files, paths, headers, strict=True):
            if not isinstance(header, Exception):
                present[path] = file, header
            elif not isinstance(header, FileNotFoundError):
                raise DistgenError(f"Cannot read {file}: {header}. Check the path and its permissions.")
            elif not self._sparse:
                raise DistgenError(f"{self.store} is incomplete: the chunk {file} does not exist. {REMEDY}")
        # Blosc trusts its header, and would read past the end of a short chunk.
        codecs = self.array.compressors
        if codecs and "Blosc" in type(codecs[-1]).__name__ and not self.array.shards:
            for (file, header), size in zip(present.values(), system.sizes(list(present)), strict=True):
                expected = max(int.from_bytes(header[_BLOSC_LENGTH], "little"), _BLOSC_LENGTH.stop)
                if size < expected:
                    raise DistgenError(
                        f"{file} is cut off: it should have {expected:,} bytes and has {size:,}. {REMEDY}"
                    )
