"""Kernels past the memory budget, on several workers, and at the size of the AIGen paper."""

import json
from collections.abc import Iterator

from benchmarks.harness import DISTGEN, Bench, Timing
from benchmarks.table import Jobs, Row

# What torch._int_mm reaches on one thread, in a process of its own so that this one stays small.
_CEILING = """
import time, torch
torch.set_num_threads(1)
a = torch.ones(2048, 4096, dtype=torch.int8)
b = a.T.contiguous()
def once():
    start = time.perf_counter()
    torch._int_mm(a, b)
    return time.perf_counter() - start
print(2048 * 2048 * 4096 / min(once() for _ in range(10)))
"""


def out_of_core(bench: Bench) -> Iterator[Row]:
    size = bench.size(60_000, 20_000)
    fit = ("knn", bench.cohort(size), "--out", "run")
    in_memory = bench.distgen(*fit, warm_up=_small_fit(bench))
    spilled = bench.distgen(*fit, "--memory", "2GB", warm_up=_small_fit(bench))
    yield Row(size, spilled, "distgen, in memory", in_memory, ratio=0.5, peak_gb=2.5)


def out_of_core_wide(bench: Bench) -> Iterator[Row]:
    size = bench.size(60_000, 200_000)
    fit = ("knn", bench.cohort(size), "--memory", "2GB", "--out", "run")
    yield Row(size, bench.distgen(*fit, warm_up=_small_fit(bench)), peak_gb=2.5)


def two_workers(bench: Bench) -> Iterator[Row]:
    size = bench.size(20_000, 400_000)
    fit = [*DISTGEN, "knn", bench.cohort(size), "--cluster", "ray", "--threads", 1, "--out", "run"]
    bench.run([*DISTGEN, *_small_fit(bench)])
    one, two = (bench.time([*fit, "--workers", workers]) for workers in (1, 2))
    yield Row(size, two, "distgen, one worker", one, ratio=1.7)


def pack_years(bench: Bench) -> Iterator[Row]:
    """The paper's job. The trait has an epistatic part, so that prediction needs the kernel too."""
    size = bench.size(97_318, 516_429)
    cohort = bench.cohort(size, "--epistatic", 0.15)
    fit = ("knn", cohort, "--test", 0.2, "--memory", "19GB", "--out", "run")
    ours = bench.distgen(*fit, keep=True, warm_up=_small_fit(bench))
    summary = json.loads((ours.folder / "run/summary.json").read_text())
    probe = bench.run([DISTGEN[0], "-c", _CEILING], keep=True)
    ceiling = bench.threads * float((probe.folder / "log").read_text().split()[-1])
    train, test = summary["sets"]["train"], summary["sets"]["test"]
    floor = Timing((train / 2 + test) * train * summary["variants"] / ceiling, 0, probe.folder)
    found = ", ".join(
        f"{item['name']} {item['variance']:.3f} (SE {item['se']:.3f})" for item in summary["components"]
    )
    yield Row(size, ours, "its int8 products at the ceiling", floor, ratio=0.5, peak_gb=20, note=found + ".")


def _small_fit(bench: Bench) -> tuple[object, ...]:
    """Compiles all that a large fit runs."""
    cohort = bench.cohort(bench.size(10_000, 10_000))
    return "knn", cohort, "--test", 0.2, "--precision", "fast", "--out", "run"


JOBS: Jobs = {
    "out-of-core": out_of_core,
    "out-of-core-wide": out_of_core_wide,
    "two-workers": two_workers,
    "pack-years": pack_years,
}
