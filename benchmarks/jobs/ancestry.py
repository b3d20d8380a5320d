"""Quality control and principal components, beside PLINK 2."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, Size, Timing
from benchmarks.table import Jobs, Row

_STATISTICS = (
    "--mind 0.05 --geno 0.05 --hwe 1e-6 --maf 0.01 --freq --missing --hardy --write-snplist --write-samples"
)


def qc(bench: Bench, *, samples: int, variants: int) -> Iterator[Row]:
    """Both sides write each statistic, and the lists of the people and variants that pass."""
    size = bench.size(samples, variants)
    cohort = bench.cohort(size, "--related", 0)
    ours = bench.distgen("qc", cohort, "--out", "qc")
    yield Row(size, ours, "PLINK 2", _plink(bench, cohort, "snplist", *_STATISTICS.split()), ratio=0.334)


def qc_further(bench: Bench) -> Iterator[Row]:
    size = bench.size(10_000, 50_000)
    cohort = bench.cohort(size)
    for ours, theirs, writes in (
        ("--prune", "--indep-pairwise 500kb 0.2", "prune.in"),
        ("--relatives", "--make-king-table --king-table-filter 0.0625", "kin0"),
    ):
        timing = bench.distgen("qc", cohort, ours, "--out", "qc")
        peer = _plink(bench, cohort, writes, *f"{_STATISTICS} {theirs}".split())
        yield Row(size, timing, f"PLINK 2, `{theirs}`", peer)


def pca(bench: Bench, *, options: tuple[object, ...]) -> Iterator[Row]:
    """Without populations and LD the components lie at the edge of the noise, where they converge most slowly."""
    size, command = bench.size(50_000, 50_000), ("pca", "--maf", 0, "--out", "pca")
    cohort = bench.cohort(size, "--related", 0, *options)
    ours = bench.distgen(*command, cohort, keep=True, warm_up=(*command, bench.cohort(Size(4000, 500))))
    theirs = _plink(bench, cohort, "eigenvec", "--pca", 10, "approx", "--seed", 1)
    results = [ours.folder / "pca" / "scores.tsv", ours.folder / "pca" / "eigenvalues.tsv"]
    results += [theirs.folder / "out.eigenvec", theirs.folder / "out.eigenval"] if theirs else []
    judge = [sys.executable, "-m", "benchmarks.eigen_errors", cohort, *results]
    errors = json.loads(subprocess.run(judge, check=True, capture_output=True).stdout)
    passes = json.loads((ours.folder / "pca" / "summary.json").read_text())["pcs"]["solver"]["passes"]
    note = f"distgen took {passes} passes. In float64, at the worst of the ten components: " + "; ".join(
        f"{name} has a residual of {found['residual']:.1e} and an eigenvalue off by {found['eigenvalue']:.1e}, and "
        f"{found['outside']:.1e} of the component lies outside the converged ten"
        for name, found in zip(("distgen", "PLINK"), errors, strict=False)
    )
    yield Row(size, ours, "PLINK 2, `--pca approx`", theirs, ratio=3, note=f"{note}.")


def _plink(bench: Bench, cohort: Path, writes: str, *options: object) -> Timing | None:
    if not bench.has("plink2"):
        return None
    command = ["plink2", "--bfile", cohort, *options, "--threads", bench.threads, "--out", "out"]
    return bench.time(command, writes=f"out.{writes}", keep=True)


JOBS: Jobs = {
    "qc": partial(qc, samples=50_000, variants=50_000),
    "qc-large": partial(qc, samples=100_000, variants=200_000),
    "qc-further": qc_further,
    "pca": partial(pca, options=("--ld-kb", 0)),
    "pca-populations": partial(pca, options=("--populations", 6)),
}
