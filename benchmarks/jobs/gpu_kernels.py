"""The AIGen paper's two unbatched fits, and a matrix-free one, on a GPU."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Bench
from benchmarks.table import Jobs, Row


def fit(bench: Bench, *, samples: int, variants: int, degree: int, seconds: float | None) -> Iterator[Row]:
    """At degree 2 the trait has an epistatic part, so that prediction needs the kernel too."""
    trait = ("--epistatic", 0.15) if degree > 1 else ()
    size = bench.size(samples, variants)
    cohort, small = bench.cohort(size, *trait), bench.cohort(bench.size(20_000, 2_000), *trait)
    options = ("--degree", degree, "--test", 0.2, "--device", "cuda", "--out", "run")
    warm_up = ("knn", small, *options, "--precision", "fast")
    ours = bench.distgen("knn", cohort, *options, keep=True, warm_up=warm_up)
    summary = json.loads((ours.folder / "run/summary.json").read_text())
    found = [f"{item['name']} {item['variance']:.3f} (SE {item['se']:.3f})" for item in summary["components"]]
    stages = [f"{name} {spent:.1f}" for name, spent in summary["seconds"].items()]
    yield Row(size, ours, seconds=seconds, note=f"{', '.join(found)}. Seconds: {', '.join(stages)}.")


JOBS: Jobs = {
    "pack-years": partial(fit, samples=97_318, variants=516_429, degree=2, seconds=45),
    "four-days": partial(fit, samples=239_938, variants=516_429, degree=2, seconds=300),
    "linear": partial(fit, samples=500_000, variants=100_000, degree=1, seconds=None),
}
