"""Converting pieces, in tasks that run anywhere and that a rerun need not repeat."""

import json
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from distgen.data.importing.reader import Block, Converted, Piece
from distgen.data.importing.sifting import Rules, Sifter
from distgen.errors import TransientError
from distgen.ops.packed import Packed
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Unfinished

_FILE_BYTES = 16 << 20
_MOST_TASKS = 2000
_FOLDER = "/pieces"


def piece_bytes(total: int) -> int:
    """Small enough to share out and to resume by, and the same on every machine."""
    return max(1 << 20, min(total // 32, 256 << 20), total // 4096)


def convert(
    pieces: Sequence[Piece], rules: Rules, work: Unfinished, at_once: int, *, processes: bool
) -> tuple[list[Converted], int]:
    """Convert what is missing. Returns every piece, and how many were there already.

    With `processes`, each task of this machine runs in a process of its own.
    """
    runtime = current_runtime()
    done = _finished(work, len(pieces))
    missing = [(number, piece) for number, piece in enumerate(pieces) if done[number] is None]
    n_tasks = min(len(missing), _MOST_TASKS if at_once == runtime.total_threads or processes else at_once)
    shares, task = [missing[first::n_tasks] for first in range(n_tasks)], partial(_convert, rules, work)
    with runtime.stage("converting genotypes", n_tasks) as advance:
        if processes and n_tasks > 1:
            from joblib import Parallel, delayed

            pool = Parallel(
                min(at_once, n_tasks), return_as="generator_unordered", max_nbytes=None, batch_size=1
            )
            try:
                for _ in pool(map(delayed(task), shares)):
                    advance(1)
            except BrokenExecutor:
                raise TransientError(
                    "A process died while converting genotypes. If memory ran out, lower --threads and run the "
                    "same command again. If not, check that the files are undamaged."
                ) from None
        else:
            runtime.distribute(task, shares, advance)
    found = [piece for piece in (_finished(work, len(pieces)) if missing else done) if piece is not None]
    if len(found) < len(pieces):
        raise TransientError(f"Converted genotypes were lost from {work.folder}. Run the same command again.")
    return found, len(pieces) - len(missing)


def _convert(rules: Rules, work: Unfinished, share: list[tuple[int, Piece]]) -> None:
    for number, piece in share:
        work.require_claim()
        _convert_piece(piece, Sifter(rules), work, number)


def _convert_piece(piece: Piece, sifter: Sifter, work: Unfinished, number: int) -> None:
    """Write the calls in files of some megabytes, and last the table that describes them."""
    prefix, tables = work.notes + f"{_FOLDER}/{number}", []
    shapes: list[tuple[int, ...]] = []
    held: list[Packed] = []

    def flush() -> None:
        block = np.concatenate(held) if len(held) > 1 else held[0]
        (prefix + f"-{len(shapes)}").write(block.reshape(-1).data)
        shapes.append(block.shape)
        held.clear()

    for table, block in piece.batches(sifter):
        if len(table):
            tables.append(table)
            held.append(block)
        if sum(each.nbytes for each in held) >= _FILE_BYTES:
            flush()
    if held:
        flush()
    record = json.dumps([shapes, sifter.left_out, sifter.counts, sifter.details])
    table = pa.concat_tables(tables).combine_chunks() if tables else pa.table({})
    table, sink = table.replace_schema_metadata({"record": record}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    (prefix + ".arrow").write(memoryview(sink.getvalue()))


def _finished(work: Unfinished, count: int) -> list[Converted | None]:
    """Each piece whose table is whole, and whose calls have the size that it states."""
    folder = work.notes + _FOLDER
    sizes = {name: details["size"] for name, details in folder.contents().items()}

    def load(number: int) -> Converted | None:
        if f"{number}.arrow" not in sizes:
            return None
        try:
            table = pa.ipc.open_file((folder + f"/{number}.arrow").read()).read_all()
        except (pa.ArrowInvalid, OSError):
            return None
        shapes, *counts = json.loads(table.schema.metadata[b"record"])
        named = {f"{number}-{part}": shape for part, shape in enumerate(shapes)}
        if any(sizes.get(name) != rows * width for name, (rows, width) in named.items()):
            return None
        blocks = [Block(folder + f"/{name}", *shape) for name, shape in named.items()]
        return Converted(table.replace_schema_metadata(), blocks, *counts)

    return list(folder.each(load, range(count)))
