"""What p-values and tests of genes cost, and what batches lose."""

import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import Bench, Size, Timing
from benchmarks.table import Jobs, Row


def p_values(bench: Bench) -> Iterator[Row]:
    large, linear = bench.size(20_000, 50_000), ("--degree", 1)
    for size, options in (
        (large, ()),
        (large, linear),
        (large, (*linear, "--method", "minque0")),
        (bench.size(8000, 20_000), ("--p-values", "all")),
    ):
        ours, seconds = _run(bench, size, "knn", *options)
        yield Row(size, ours, note=f"with the options {options}, the tests took {seconds['tests']:.2f} s.")


def set_test(bench: Bench) -> Iterator[Row]:
    size = bench.size(20_000, 50_000)
    for options in ((), ("--unrelated",)):
        ours, seconds = _run(bench, size, "set-test", *options)
        yield Row(
            size, ours, note=f"with the options {options}, the genes took {seconds['testing sets']:.1f} s."
        )


def batches(bench: Bench) -> Iterator[Row]:
    size, script = bench.size(30_000, 50_000), Path(__file__).parents[1] / "batched_fits.py"
    ours = bench.run([sys.executable, script, size.samples, size.variants, "found.json"], keep=True)
    found = json.loads((ours.folder / "found.json").read_text())
    met = all(row["loss"] < 0.005 for row in found) and all(a["se"] < b["se"] for a, b in pairwise(found))
    lines = [
        "- {batches} batches: r {r:.4f}, loss {loss:.4f} (at worst {worst_loss:.4f}), heritability "
        "{heritability:.3f} (SD {sd:.3f}, reported SE {se:.3f})".format(**row)
        for row in found
    ]
    verdict = f"median losses under 0.005, and errors that grow with the batches: {'met' if met else '**not met**'}."
    yield Row(size, ours, note="\n".join([verdict, *lines]))


def _run(bench: Bench, size: Size, command: str, *options: object) -> tuple[Timing, dict[str, float]]:
    def arguments(cohort: Path) -> tuple[object, ...]:
        genes = ("--genes", f"{cohort}.genes.tsv") if command == "set-test" else ()
        return command, cohort, *genes, *options, "--out", "run"

    ours = bench.distgen(
        *arguments(bench.cohort(size)), keep=True, warm_up=arguments(bench.cohort(Size(4000, 500)))
    )
    return ours, json.loads((ours.folder / "run" / "summary.json").read_text())["seconds"]


JOBS: Jobs = {"p-values": p_values, "set-test": set_test, "batches": batches}
