"""Large text, plain or gzipped, cut into spans that are read apart."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distgen.data.importing.reader import AGAIN
from distgen.data.limits import LIMITS, require_at_most
from distgen.errors import DistgenError, require_extra
from distgen.ops.genotype_text import find_newlines
from distgen.runtime.files import File

BLOCK_BYTES = 8 << 20
_LINE = "bytes on one line"
# bgzip writes gzip in blocks of at most 64 kB that each start like this, and ends with an empty one.
_BGZF_BLOCK = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\x00BC\x02\x00", re.DOTALL)
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


class Text:
    """A span of bytes owns each line that follows one of its newlines. The first span owns the first line too."""

    def __init__(self, file: File) -> None:
        self.file, self.size = file, file.size()
        head = file.read(0, min(self.size, 16)) if self.size else b""
        self.zipped, self._in_blocks = head.startswith(b"\x1f\x8b"), bool(_BGZF_BLOCK.match(head))
        if self._in_blocks and file.read(max(self.size - len(_BGZF_END), 0), self.size) != _BGZF_END:
            raise DistgenError(
                f"{file} is cut off: it ends after {self.size:,} bytes, without bgzip's closing block. {AGAIN}"
            )

    def spans(self, size: int) -> list[tuple[int, int]]:
        """Of about `size` bytes. Plain gzip cannot be cut."""
        cuts = list(range(size, self.size - size // 2, size))
        if self.zipped:
            cuts = list(self.file.each(self._next_block, cuts)) if self._in_blocks else []
        return list(pairwise(sorted({0, *cuts, self.size})))

    @contextmanager
    def open(self, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """These stored bytes, unzipped."""
        span = _Span(self.file, start, self.size if stop is None else stop)
        stream = io.BufferedReader(span, 1 << 16 if self.file.is_local else 1 << 22)
        if not self.zipped:
            yield stream
            return
        isal = require_extra("isal.igzip", "vcf", f"Reading {self.file}")
        try:
            yield isal.IGzipFile(fileobj=stream)
        except (OSError, EOFError, isal.isal_zlib.error) as error:
            raise DistgenError(f"{self.file} is cut off or damaged: {error}. {AGAIN}") from None

    def read_line(self, stream: Any) -> bytes:
        line = stream.readline(LIMITS[_LINE] + 1)
        require_at_most(_LINE, len(line), self.file)
        return line

    def blocks(self, start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        """The span's lines, some megabytes at a time. A block ends with a newline, and the next overwrites it."""
        buffer, held = bytearray(BLOCK_BYTES), 0
        with self.open(start, stop) as stream:
            if start and not self.read_line(stream).endswith(b"\n"):
                return
            while count := stream.readinto(memoryview(buffer)[held:]):
                end, held = buffer.rfind(b"\n", held, held + count) + 1, held + count
                if end:
                    yield np.frombuffer(buffer, np.uint8, end)
                    buffer[: held - end], held = buffer[end:held], held - end
                elif held == len(buffer):
                    require_at_most(_LINE, held, self.file)
                    buffer = buffer + bytes(held)
        with self.open(stop) as stream:
            yield np.frombuffer(buffer[:held] + self.read_line(stream) + b"\n", np.uint8)

    def _next_block(self, offset: int) -> int:
        found = _BGZF_BLOCK.search(self.file.read(offset, min(offset + (1 << 16) + 16, self.size)))
        return offset + found.start() if found else self.size


class _Span(io.RawIOBase):
    def __init__(self, file: File, start: int, stop: int) -> None:
        self._file, self._place, self._stop = file, start, stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target = np.frombuffer(buffer, np.uint8)[: self._stop - self._place]
        self._file.read_into([(self._place, target)])
        self._place += len(target)
        return len(target)


def line_edges(block: NDArray[np.uint8]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each line that is not empty starts, and where its newline is."""
    ends = np.empty(len(block), np.int64)  # Only the pages that are written take memory.
    ends = ends[: find_newlines(block, ends)]
    starts = np.append(0, ends[:-1] + 1)
    filled = ends - starts > (block[starts] == ord("\r"))
    return starts[filled], ends[filled]


def fields(block: NDArray[np.uint8], edges: NDArray[np.int64], field: int) -> pa.Array:
    """One field of every line. A row of `edges` holds the start and the end of each field in turn."""
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(block)]
    everything = pa.Array.from_buffers(pa.large_binary(), edges.size - 1, buffers)
    return everything.take(np.arange(2 * field, edges.size, edges.shape[1]))
