"""Making and importing genotypes."""

from collections.abc import Iterator

from benchmarks import peers
from benchmarks.harness import Bench, Size
from benchmarks.table import Jobs, Row


def simulate(bench: Bench) -> Iterator[Row]:
    """At full size it writes 12.5 GB, which are removed at once."""
    size, command = bench.size(100_000, 500_000), ("simulate", "--out", "cohort")
    ours = bench.distgen(*command, *size.options, warm_up=(*command, *Size(100, 100).options))
    yield Row(size, ours, seconds=300)


def import_plink(bench: Bench) -> Iterator[Row]:
    size = bench.size(20_000, 50_000)
    cohort = bench.cohort(size)
    ours = bench.distgen("import", cohort, "--out", "store.vcz")
    yield Row(size, ours, "plink2zarr", peers.plink2zarr(bench, cohort), ratio=3)


JOBS: Jobs = {"simulate": simulate, "import": import_plink}
