"""The product kernel, and the kernel neural network with K and K∘K."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks import peers
from benchmarks.harness import Bench, Timing
from benchmarks.table import Jobs, Row


def kernel(bench: Bench, *, missing: str) -> Iterator[Row]:
    size = bench.size(10_000, 50_000)
    cohort = bench.cohort(size)
    ours = bench.distgen("kernel", cohort, "--missing", missing, "--out", "K")
    yield Row(size, ours, "PLINK 2", peers.plink2_grm(bench, cohort), ratio=5)


def knn(bench: Bench) -> Iterator[Row]:
    size = bench.size(20_000, 50_000)
    cohort = bench.cohort(size)
    ours = bench.distgen("knn", cohort, "--out", "run", keep=True)
    yield Row(size, ours, "PLINK 2, the GRM alone", peers.plink2_grm(bench, cohort), ratio=4, peak_gb=2.5)
    mph = peers.mph(bench, cohort)
    theirs = mph.pipeline if mph else None
    yield Row(size, ours, "MPH, from genotypes", theirs, ratio=6, note=_answers(ours, mph))


def knn_from_grm(bench: Bench) -> Iterator[Row]:
    size = bench.size(20_000, 50_000)
    cohort = bench.cohort(size)
    grm = bench.prepare(cohort.name, ".grm.id", "kernel", cohort)
    ours = bench.distgen("knn", "--grm", grm, "--pheno", f"{cohort}.pheno.tsv", "--out", "run", keep=True)
    mph = peers.mph(bench, cohort)
    theirs = mph.fit if mph else None
    yield Row(size, ours, "MPH, from both GRMs", theirs, ratio=2, note=_answers(ours, mph))


def _answers(ours: Timing, mph: peers.MphRun | None) -> str:
    """What each side found, so that a fast wrong answer shows."""
    first = json.loads((ours.folder / "run" / "summary.json").read_text())["components"][0]
    theirs = f", and MPH {mph.variances[0]:.3f} (SE {mph.errors[0]:.3f})" if mph else ""
    found = f"{first['variance']:.3f} (SE {first['se']:.3f})"
    return f"for the variance of K, simulated as 0.5, distgen found {found}{theirs}."


JOBS: Jobs = {
    "kernel": partial(kernel, missing="mean"),
    "kernel-pairwise": partial(kernel, missing="pairwise"),
    "knn": knn,
    "knn-grm": knn_from_grm,
}
