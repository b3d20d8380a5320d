"""The functional neural network at the size of the AIGen paper's pack-years job."""

import csv
import json
import math
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Size
from benchmarks.table import Jobs, Row

_VARIANTS = 22
#: The paper's FNN reached a test correlation of 0.35.
_HERITABILITY = 0.12


def fnn(bench: Bench) -> Iterator[Row]:
    """The target is 500 epochs of AIGen, at 0.235 s each. The paper ran 10,000 for each λ."""
    size = Size(bench.size(97_318, 0).samples, _VARIANTS)
    prefix = bench.inputs / f"gene_{size.samples}"
    truth = _write_gene(prefix, size.samples)
    ours = bench.distgen(
        "fnn", prefix, "--out", "run", keep=True, warm_up=("fnn", prefix, "--epochs", 1, "--out", "run")
    )
    with (ours.folder / "run" / "predictions.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["set"] == "test"]
    observed = [float(row["observed"]) for row in rows]
    errors = statistics.fmean(
        (y - truth[int(row["IID"])]) ** 2 for y, row in zip(observed, rows, strict=True)
    )
    best = 1 - errors / statistics.pvariance(observed)
    found = json.loads((ours.folder / "run" / "summary.json").read_text())["metrics"]["test"]["r2"]
    note = f"test R² is {found:.4f}, which is {found / best:.1%} of the true function's {best:.4f}. The target is 90%."
    yield Row(size, ours, seconds=117, note=note)


def _write_gene(prefix: Path, n: int) -> list[float]:
    """A fileset in LD, with a trait that is smooth and non-linear in it. Returns each person's genetic value."""
    chance = random.Random(0)
    positions = sorted(chance.sample(range(78_857_862, 78_887_611), _VARIANTS))
    cuts = [chance.uniform(0.1, 1.3) for _ in positions]

    def haplotype() -> list[bool]:
        level = chance.gauss()
        return [(level := 0.9 * level + 0.436 * chance.gauss()) > cut for cut in cuts]

    def standardized(values: list[float]) -> list[float]:
        mean = statistics.fmean(values)
        sd = math.sqrt(statistics.fmean((value - mean) ** 2 for value in values))
        return [(value - mean) / sd for value in values]

    def score(cycles: float, phase: float) -> list[float]:
        t = [(position - positions[0]) / (positions[-1] - positions[0]) for position in positions]
        widths = [after - before for before, after in zip([0, *t[:-1]], [*t[1:], 1], strict=True)]
        weights = [
            width * math.sin(2 * math.pi * cycles * at + phase) for width, at in zip(widths, t, strict=True)
        ]
        return standardized([sum(map(float.__mul__, weights, counts)) for counts in people])

    people = [[a + b for a, b in zip(haplotype(), haplotype(), strict=True)] for _ in range(n)]
    scores = zip(score(1, 0), score(0.6, 1), strict=True)
    bent = standardized([math.sin(1.5 * a) + 0.7 * abs(b) + 0.4 * a * math.tanh(b) for a, b in scores])
    truth = [math.sqrt(_HERITABILITY) * value for value in bent]
    traits = [value + chance.gauss(0, math.sqrt(1 - _HERITABILITY)) for value in truth]
    prefix.with_suffix(".fam").write_text("".join(f"{i} {i} 0 0 0 {y:.5f}\n" for i, y in enumerate(traits)))
    prefix.with_suffix(".bim").write_text("".join(f"15 v{at} 0 {at} A G\n" for at in positions))
    with prefix.with_suffix(".bed").open("wb") as file:
        file.write(b"\x6c\x1b\x01")
        for counts in zip(*people, strict=True):
            codes = [1 if chance.random() < 0.005 else (3, 2, 0)[count] for count in counts] + [0] * (-n % 4)
            file.write(
                bytes(a | b << 2 | c << 4 | d << 6 for a, b, c, d in zip(*[iter(codes)] * 4, strict=True))
            )
    return truth


JOBS: Jobs = {"fnn": fnn}
