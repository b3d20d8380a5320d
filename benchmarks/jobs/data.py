"""Making and importing genotypes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import Bench, Size
from benchmarks.table import Jobs, Row

# Each format's suffix, and how PLINK 2 writes and reads it.
_FORMATS = {
    "vcf": (".vcf.gz", "--export vcf bgz", "--vcf {}.vcf.gz --make-pgen"),
    "bcf": (".bcf", "--export bcf", "--bcf {}.bcf --make-pgen"),
    "bgen": (".bgen", "--export bgen-1.2 bits=8", "--bgen {0}.bgen ref-last --sample {0}.sample --make-pgen"),
    "pgen": (".pgen", "--make-pgen", "--pfile {} --make-bed"),
    "ped": (".ped", "--export ped", "--pedmap {} --make-pgen"),
}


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


def import_other(name: str, bench: Bench) -> Iterator[Row]:
    """PLINK 2 writes the input. It converts to its own 2-bit file alone, and bio2zarr to a store."""
    size, (suffix, writing, reading) = bench.size(20_000, 20_000), _FORMATS[name]
    if not bench.has("plink2"):
        return
    prefix = Path(f"{bench.cohort(size)}_{name}")
    source, threads = Path(f"{prefix}{suffix}"), ("--threads", bench.threads)
    if not source.exists():
        bench.run(["plink2", "--bfile", bench.cohort(size), *writing.split(), "--out", prefix])
    indexed = name in ("vcf", "bcf") and bench.has("bcftools")
    if indexed and not Path(f"{source}.csi").exists():
        bench.run(["bcftools", "index", source])
    ours = bench.distgen("import", source, "--out", "store.vcz")
    theirs = bench.time(
        ["plink2", *(word.format(prefix) for word in reading.split()), *threads, "--out", "p"]
    )
    yield Row(size, ours, "plink2", theirs)
    if indexed and bench.has("vcf2zarr"):
        command = ["vcf2zarr", "convert", source, "store.vcz", "--worker-processes", bench.threads]
        yield Row(
            size, ours, "vcf2zarr", bench.time([*command, "--no-progress"], writes="store.vcz"), ratio=2
        )


JOBS: Jobs = {"simulate": simulate, "import": import_plink}
JOBS |= {f"import-{name}": partial(import_other, name) for name in _FORMATS}
