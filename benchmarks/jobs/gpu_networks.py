"""Training the sparse network on a GPU, at batch 64 and at the sizes of the GenNet paper's two exomes."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.harness import Bench
from benchmarks.jobs.networks import EPOCHS, ONE_SETTING, gennet_command
from benchmarks.table import Jobs, Row


def gennet(
    bench: Bench,
    *,
    samples: int,
    variants: int,
    rate: float,
    rare: float = 0,
    options: tuple[object, ...] = (),
) -> Iterator[Row]:
    size, last = bench.size(samples, variants), (*options, "--device", "cuda", "--out", "run")
    command = gennet_command(bench, size, max(1, round(21_390 * bench.scale)), rare=rare)
    warm_up = *gennet_command(bench, bench.size(2000, 20_000), 10, rare=rare), *last, "--epochs", 1
    ours = bench.distgen(*command, *last, "--epochs", EPOCHS, keep=True, warm_up=warm_up)
    summary = json.loads((ours.folder / "run/summary.json").read_text())
    epochs = [candidate["epochs"] for candidate in summary["training"]["candidates"]]
    trained, stages = summary["sets"]["train"] * max(epochs), summary["seconds"]
    seconds = stages["arranging genotypes"] + stages["training"]
    note = (
        f"{max(epochs)} epochs of {sum(epochs) / max(epochs):.1f} settings on average, with reading, shuffling, "
        f"validation and checkpoints: {trained / seconds:,.0f} samples/s ({trained / stages['training']:,.0f} "
        f"without the reading, and {ours.seconds:.1f} s for the whole command). "
        f"Seconds: {', '.join(f'{name} {spent:.1f}' for name, spent in stages.items())}."
    )
    yield Row(size, replace(ours, seconds=seconds), seconds=trained / rate, note=note)


_smaller = partial(gennet, samples=50_000, variants=1_288_704, rate=60_000)
_larger = partial(gennet, samples=20_000, variants=6_986_636, rate=30_000)

JOBS: Jobs = {
    "gennet": partial(_smaller, options=ONE_SETTING),
    "gennet-search": _smaller,
    "gennet-exome": partial(_larger, rare=0.99, options=ONE_SETTING),
    "gennet-exome-search": partial(_larger, rare=0.99),
    "gennet-common": partial(_larger, options=ONE_SETTING),
}
