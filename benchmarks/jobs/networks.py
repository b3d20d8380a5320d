"""Training the sparse network at batch 64, with one setting."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, Size, Timing
from benchmarks.table import Jobs, Row

EPOCHS = 10
ONE_SETTING = "--lr", 0.001, "--l1", 0.05


def gennet(bench: Bench, *, samples: int, variants: int, genes: int, ratio: float) -> Iterator[Row]:
    size, genes = bench.size(samples, variants), max(1, round(genes * bench.scale))
    plain = bench.run(
        [sys.executable, Path(__file__).parents[1] / "plain_torch.py", size.variants, genes], keep=True
    )
    rate = float((plain.folder / "log").read_text().split()[-1])
    # The default has two channels. With one it is the network that plain PyTorch steps.
    for channels in (2, 1):
        ours, trained = _train(bench, size, genes, *ONE_SETTING, "--channels", channels)
        stages = json.loads((ours.folder / "run" / "summary.json").read_text())["seconds"]
        seconds = stages["arranging genotypes"] + stages["training"]
        note = (
            f"--channels {channels}, {EPOCHS} epochs, with reading, shuffling, validation and checkpoints: "
            f"{trained / seconds:,.0f} samples/s ({trained / stages['training']:,.0f} without the reading, and "
            f"{ours.seconds:.1f} s for the whole command). Plain PyTorch's time is that of as many samples at "
            f"its {rate:,.0f}/s."
        )
        theirs = replace(plain, seconds=trained / rate)
        yield Row(size, replace(ours, seconds=seconds), "plain PyTorch", theirs, ratio=ratio, note=note)


def gennet_exome(bench: Bench) -> Iterator[Row]:
    size = bench.size(2000, 6_986_636)
    ours, _ = _train(bench, size, max(1, round(20_000 * bench.scale)), rare=0.99)
    yield Row(
        size, ours, peak_gb=4, note=f"the whole command, with the default settings, for {EPOCHS} epochs."
    )


def gennet_command(bench: Bench, size: Size, genes: int, *, rare: float) -> tuple[object, ...]:
    """On a cohort whose variants all lie in genes, of sizes like those of human ones."""
    design = "--gene-count", genes, "--genic", 1, "--related", 0, "--causal-count", 20, "--rare", rare
    cohort = bench.cohort(size, *design)
    topology = bench.prepare(f"{cohort.name}.csv", "", "topology", cohort, "--genes", f"{cohort}.genes.tsv")
    return "gennet", cohort, "--topology", topology


def _train(bench: Bench, size: Size, genes: int, *options: object, rare: float = 0) -> tuple[Timing, int]:
    """The command's time, and how many samples it took steps on."""
    command = *gennet_command(bench, size, genes, rare=rare), *options, "--out", "run"
    ours = bench.distgen(*command, "--epochs", EPOCHS, keep=True, warm_up=(*command, "--epochs", 1))
    summary = json.loads((ours.folder / "run" / "summary.json").read_text())
    return ours, summary["sets"]["train"] * len(summary["training"]["history"])


JOBS: Jobs = {
    "gennet": partial(gennet, samples=3200, variants=1_288_704, genes=21_390, ratio=20),
    "gennet-small": partial(gennet, samples=10_000, variants=113_240, genes=15_000, ratio=3),
    "gennet-exome": gennet_exome,
}
