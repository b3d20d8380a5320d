"""Linear fits without a kernel matrix, beside RHE-mc and BOLT-REML."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import DISTGEN, Bench, Size, Timing
from benchmarks.table import Jobs, Row


def moments(bench: Bench) -> Iterator[Row]:
    """RHE-mc's Gaussian probes are each noisier than distgen's, so with as many its error is no smaller."""
    size = bench.size(200_000, 50_000)
    ours, summary = _fit(bench, size, "--method", "minque0")
    for probes, ratio in ((max(summary["solver"]["probes"], 10), 2), (10, None)):
        theirs, found = _rhe(bench, size, probes)
        yield Row(size, ours, f"RHE-mc, {probes} probes", theirs, ratio=ratio, note=_answer(summary) + found)


def reml(bench: Bench) -> Iterator[Row]:
    size = bench.size(100_000, 50_000)
    ours, summary = _fit(bench, size)
    yield Row(size, ours, peak_gb=3, note=_answer(summary))


def reml_beside_bolt(bench: Bench) -> Iterator[Row]:
    size = bench.size(5000, 20_000)
    ours, summary = _fit(bench, size)
    theirs, found = _bolt(bench, size)
    yield Row(size, ours, "BOLT-REML", theirs, ratio=10, note=_answer(summary) + found)


def _fit(bench: Bench, size: Size, *options: object) -> tuple[Timing, dict]:
    cohort, command = bench.cohort(size), ("knn", "--degree", 1, "--out", "run")
    # The smallest cohort that is fitted matrix-free compiles the code, and `info` reads the large one.
    bench.run([*DISTGEN, "info", cohort])
    ours = bench.distgen(
        *command, cohort, *options, keep=True, warm_up=(*command, bench.cohort(Size(4000, 500)))
    )
    return ours, json.loads((ours.folder / "run" / "summary.json").read_text())


def _answer(summary: dict) -> str:
    first = summary["components"][0]
    return (
        f"for the variance of K, simulated as 0.5, distgen found {first['variance']:.3f} (SE {first['se']:.3f}, "
        f"Monte Carlo error {first['monte_carlo_error']:.4f}), a share of {first['share']:.3f}."
    )


def _rhe(bench: Bench, size: Size, probes: int) -> tuple[Timing | None, str]:
    """It has one thread. Ten jackknife blocks are faster than the hundred that it recommends."""
    if not bench.has("RHEmc"):
        return None, ""
    cohort, annotation, traits = bench.cohort(size), bench.outputs / "annotation", bench.outputs / "traits"
    annotation.write_text("1\n" * size.variants)
    traits.write_text(Path(f"{cohort}.pheno.tsv").read_text().replace("\t", " "))
    command = [
        "RHEmc",
        "-g",
        cohort,
        "-p",
        traits,
        "-annot",
        annotation,
        "-k",
        probes,
        "-jn",
        10,
        "-o",
        "out",
    ]
    timing = bench.time(command, writes="out", keep=True)
    return timing, _found(r"Sigma\^2_0: (\S+) SE: (\S+)", timing.folder / "out", "RHE-mc found")


def _bolt(bench: Bench, size: Size) -> tuple[Timing | None, str]:
    if not bench.has("bolt"):
        return None, ""
    cohort = bench.cohort(size)
    command = ["bolt", "--reml", "--bfile", cohort, "--phenoUseFam", "--numThreads", bench.threads]
    timing = bench.time(command, keep=True)
    return timing, _found(
        r"h2g \(1,1\): (\S+) \((\S+)\)", timing.folder / "log", "BOLT-REML found a share of"
    )


def _found(pattern: str, file: Path, words: str) -> str:
    estimate, error = map(float, re.findall(pattern, file.read_text())[-1])
    return f" {words} {estimate:.3f} (SE {error:.3f})."


JOBS: Jobs = {"linear-moments": moments, "linear-reml": reml, "linear-bolt": reml_beside_bolt}
