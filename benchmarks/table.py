"""Results beside their targets, as Markdown."""

import platform
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

import distgen
from benchmarks.harness import Bench, Size, Timing

_HEADER = ["Job", "Size", "distgen", "Peak", "Peer", "Its time", "Its peak", "Ratio", "Target", "Met"]


@dataclass(frozen=True)
class Row:
    """One comparison. Its targets are the least `ratio` of times, and the most `seconds` and `peak_gb`."""

    size: Size | None
    ours: Timing
    peer: str = ""
    theirs: Timing | None = None
    ratio: float | None = None
    seconds: float | None = None
    peak_gb: float | None = None
    note: str = ""


Jobs = dict[str, Callable[[Bench], Iterator[Row]]]


def markdown(rows: Sequence[tuple[str, Row]], bench: Bench) -> str:
    """The table of each job's rows, then their notes, the skipped peers and the machine."""
    table = [_HEADER, ["---"] * len(_HEADER), *([job, *_cells(row, bench.scale)] for job, row in rows)]
    paragraphs = ["\n".join(f"| {' | '.join(cells)} |" for cells in table)]
    paragraphs += [f"{job}: {row.note}" for job, row in rows if row.note]
    if bench.absent_peers:
        paragraphs.append(f"Skipped, as they are not on PATH: {', '.join(sorted(bench.absent_peers))}.")
    if bench.scale != 1:
        paragraphs.append(f"Sizes are scaled by {bench.scale:g}. The targets are for the full sizes.")
    return "\n\n".join([*paragraphs, _conditions(bench)])


def _cells(row: Row, scale: float) -> list[str]:
    ratio = None if row.theirs is None else row.theirs.seconds / row.ours.seconds
    # None where the peer was skipped.
    met: dict[str, bool | None] = {}
    if row.ratio:
        met[f"{row.ratio:g}×"] = None if ratio is None else ratio >= row.ratio
    if row.seconds:
        met[f"under {row.seconds:g} s"] = row.ours.seconds < row.seconds
    if row.peak_gb:
        met[f"under {row.peak_gb:g} GB"] = row.ours.peak_bytes < row.peak_gb * 1e9
    verdicts = [{True: "yes", False: "**no**", None: "unknown"}[each] for each in met.values()]
    return [
        str(row.size or ""),
        *_time_and_peak(row.ours),
        row.peer,
        *(_time_and_peak(row.theirs) if row.theirs else ("skipped" if row.peer else "", "")),
        "" if ratio is None else f"{ratio:.1f}×",
        ", ".join(met),
        ", ".join(verdicts) if scale == 1 or row.size is None else "",
    ]


def _time_and_peak(timing: Timing) -> tuple[str, str]:
    return f"{timing.seconds:.{2 if timing.seconds < 10 else 1}f} s", f"{timing.peak_bytes / 1e9:.2f} GB"


def _conditions(bench: Bench) -> str:
    details = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = re.search(r"model name\s*: (.*)", details)
    int8 = sorted(set(re.findall(r"\b(?:avx512_vnni|avx_vnni|amx_int8|asimddp|i8mm)\b", details)))
    processor = (name[1] if name else platform.machine()) + (f" ({', '.join(int8)})" if int8 else "")
    runs = "single runs" if bench.repeats == 1 else f"medians of {bench.repeats} runs"
    return (
        f"{processor}, {bench.threads} threads, {psutil.virtual_memory().total / 1e9:.0f} GB, "
        f"{platform.system()}, Python {platform.python_version()}, distgen {distgen.__version__}. Sizes are "
        f"samples × variants. Times are of whole processes, {runs}. A peak is that of the largest process."
    )
