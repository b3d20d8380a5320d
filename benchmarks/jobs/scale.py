"""Kernels past the memory budget and at the size of the AIGen paper, and fits on several workers."""

import json
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import DISTGEN, Bench, Size, Timing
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


def two_workers_training(bench: Bench) -> Iterator[Row]:
    """The training stage, with the start of Ray Train and the workers' reading. No candidate stops so early."""
    size = bench.size(60_000, 200_000)
    bench.run([*_gennet(bench, bench.size(500, 2000)), "--epochs", 1, "--out", "run"])
    fit = [*_gennet(bench, size), "--epochs", 3, "--cluster", "ray", "--threads", 1]
    stages, notes = [], []
    for workers in (1, 2):
        whole = bench.time([*fit, "--workers", workers, "--out", "run"], keep=True)
        summary = json.loads((whole.folder / "run/summary.json").read_text())
        stages.append(replace(whole, seconds=summary["seconds"]["training"]))
        notes.append(
            f"{whole.seconds:.0f} s and a test R² of {summary['metrics']['test']['r2']:.3f} on {workers}"
        )
    note = f"The whole command: {'; '.join(notes)}."
    yield Row(size, stages[1], "distgen, one worker", stages[0], ratio=1.5, note=note)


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


def _gennet(bench: Bench, size: Size) -> list[object]:
    cohort = bench.cohort(size)
    genes = ("--genes", f"{cohort}.genes.tsv")
    topology = bench.prepare(f"{cohort.name}.topology.csv", "", "topology", cohort, *genes)
    return [*DISTGEN, "gennet", cohort, "--topology", topology]


def _small_fit(bench: Bench) -> tuple[object, ...]:
    """Compiles all that a large fit runs."""
    cohort = bench.cohort(bench.size(10_000, 10_000))
    return "knn", cohort, "--test", 0.2, "--precision", "fast", "--out", "run"


JOBS: Jobs = {
    "out-of-core": out_of_core,
    "out-of-core-wide": out_of_core_wide,
    "two-workers": two_workers,
    "two-workers-training": two_workers_training,
    "pack-years": pack_years,
}
