"""Reading the largest tables that a biobank brings."""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Size
from benchmarks.table import Jobs, Row

_LOAD_TABLE = """
import sys, distgen
with distgen.Runtime(threads=int(sys.argv[1])):
    cohort = distgen.Cohort(sys.argv[2], pheno=sys.argv[3], trait="f999", covar_name=sys.argv[4:])
    assert cohort.require_trait().kind == "quantitative" and len(cohort.covariates.columns) == len(sys.argv[4:])
"""
_LOAD_VARIANTS = """
import sys, distgen
from distgen.data.genotypes import open_genotypes
with distgen.Runtime(threads=int(sys.argv[1])):
    assert len(open_genotypes(sys.argv[2]).variants) == int(sys.argv[3])
"""


def wide_table(bench: Bench) -> Iterator[Row]:
    """The last of 1,000 columns, alone and with twenty covariates. The table takes 2.6 GB."""
    size = Size(bench.size(500_000, 0).samples, 8)
    prefix = _fileset(bench, size)
    table = _written(Path(f"{prefix}.traits.tsv"), _table_lines(size.samples))
    command = [sys.executable, "-c", _LOAD_TABLE, bench.threads, prefix, table]
    bench.run(command)
    for covariates in ([], [f"f{number}" for number in range(0, 1000, 50)]):
        timing = bench.time([*command, *covariates])
        note = f"one trait and {len(covariates)} covariates, of {table.stat().st_size / 1e9:.1f} GB of text."
        yield Row(Size(size.samples, 1000), timing, seconds=10, peak_gb=1.5, note=note)


def long_bim(bench: Bench) -> Iterator[Row]:
    size = Size(4, bench.size(0, 10_000_000).variants)
    command = [sys.executable, "-c", _LOAD_VARIANTS, bench.threads, _fileset(bench, size), size.variants]
    yield Row(size, bench.time(command, repeats=3), seconds=10, peak_gb=1.5)


def _fileset(bench: Bench, size: Size) -> Path:
    """Its calls mean nothing, so it is written far sooner than a simulated one."""
    prefix = bench.inputs / f"plain_{size.samples}x{size.variants}"
    people = range(1_000_000, 1_000_000 + size.samples)
    _written(Path(f"{prefix}.fam"), (f"{person} {person} 0 0 1 -9\n" for person in people))
    step = size.variants // 22 + 1
    variants = (
        f"{1 + i // step}\trs{1_000_000 + 97 * i}\t0\t{10_000 + 500 * (i % step)}\tA\tG\n"
        for i in range(size.variants)
    )
    _written(Path(f"{prefix}.bim"), variants)
    Path(f"{prefix}.bed").write_bytes(b"\x6c\x1b\x01" + b"\xb8" * (size.variants * -(-size.samples // 4)))
    return prefix


def _table_lines(n_samples: int) -> Iterator[str]:
    """Shuffled people, whose values are drawn from a thousand rows. A fifth of the cells are missing."""
    rng = random.Random(0)
    rows = [
        "\t".join("NA" if rng.random() < 0.2 else f"{rng.uniform(0, 100):.2f}" for _ in range(1000))
        for _ in range(1000)
    ]
    yield "\t".join(["eid", *(f"f{number}" for number in range(1000))]) + "\n"
    for person in rng.sample(range(1_000_000, 1_000_000 + n_samples), n_samples):
        yield f"{person}\t{rng.choice(rows)}\n"


def _written(path: Path, lines: Iterator[str]) -> Path:
    if not path.exists():
        with (partial := path.with_suffix(".partial")).open("w") as file:
            file.writelines(lines)
        partial.rename(path)
    return path


JOBS: Jobs = {"wide-table": wide_table, "long-bim": long_bim}
