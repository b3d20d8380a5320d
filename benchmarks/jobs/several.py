"""Several kernels, and several traits, in one fit."""

import csv
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import sqrt
from pathlib import Path
from random import Random

from benchmarks import peers
from benchmarks.harness import Bench, Size
from benchmarks.table import Jobs, Row

_TRAITS = 20
# The smallest cohort that is fitted as the large ones are, which compiles their code.
_SMALL = Size(4000, 2200)


def chromosomes(bench: Bench) -> Iterator[Row]:
    """So few variants are causal that the chromosomes' shares differ widely."""
    size, command = (
        bench.size(10_000, 50_000),
        ("knn", "--groups", "chromosome", "--degree", 1, "--out", "run"),
    )
    cohort = bench.cohort(size, "--causal-count", 200)
    ours = bench.distgen(*command, cohort, keep=True)
    *found, _ = json.loads((ours.folder / "run" / "summary.json").read_text())["components"]
    truth: Counter[str] = Counter()
    for row in csv.DictReader(Path(f"{cohort}.causal.tsv").read_text().splitlines(), delimiter="\t"):
        truth[f"K[chr{row['chromosome']}]"] += float(row["additive"]) ** 2
    errors = [
        (item["share"] - 0.5 * truth[item["name"]] / truth.total()) / item["share_se"] for item in found
    ]
    note = (
        f"the {len(found)} shares, simulated to sum to 0.5, sum to {sum(item['share'] for item in found):.3f}. In "
        f"standard errors, their rms error is {_rms(errors):.2f} and the largest {max(map(abs, errors)):.2f}."
    )
    if mph := peers.mph_by_chromosome(bench, cohort):
        apart = [
            (item["variance"] - theirs) / item["se"]
            for item, theirs in zip(found, mph.variances, strict=True)
        ]
        note += (
            f" MPH's differ from them by {_rms(apart):.2f}, and its last step took {mph.fit.seconds:.0f} s."
        )
    yield Row(size, ours, "MPH, from genotypes", mph and mph.pipeline, ratio=3, note=note)


def traits(bench: Bench, *, degree: int) -> Iterator[Row]:
    """Each trait lacks another tenth of the people. The trait that is timed alone lacks its tenth too."""
    size, command = bench.size(10_000, 50_000), ("knn", "--degree", degree, "--out", "run")
    options = {}
    for each in (size, _SMALL):
        cohort, table = bench.cohort(each, "--traits", _TRAITS), bench.outputs / f"gaps{each.samples}.tsv"
        header, *rows = (line.split("\t") for line in Path(f"{cohort}.pheno.tsv").read_text().splitlines())
        gaps = Random(0)
        rows = [[*row[:2], *("NA" if gaps.random() < 0.1 else cell for cell in row[2:])] for row in rows]
        table.write_text("".join("\t".join(row) + "\n" for row in [header, *rows]))
        options[each] = *command, cohort, "--pheno", table, "--trait"
    one = bench.distgen(*options[size], "trait1", keep=True)
    ours = bench.distgen(*options[size], "trait*", keep=True, warm_up=(*options[_SMALL], "1,2,3"))
    found = [
        json.loads(path.read_text())["components"][0]
        for path in (ours.folder / "run/traits/trait1/summary.json", one.folder / "run/summary.json")
    ]
    note = (
        f"{_TRAITS} traits took {ours.seconds / one.seconds:.2f} times the {one.seconds:.1f} s of one. For the first "
        f"one's K they found {found[0]['variance']:.4f} and {found[1]['variance']:.4f} (SE {found[1]['se']:.4f})."
    )
    in_turn = replace(one, seconds=_TRAITS * one.seconds)
    yield Row(size, ours, f"{_TRAITS} times one trait", in_turn, ratio=_TRAITS / 4, note=note)


def _rms(values: list[float]) -> float:
    return sqrt(sum(value**2 for value in values) / len(values))


JOBS: Jobs = {
    "chromosomes": chromosomes,
    "traits": partial(traits, degree=2),
    "traits-linear": partial(traits, degree=1),
}
