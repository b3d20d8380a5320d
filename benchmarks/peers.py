"""The peers' commands. Each gives None if its program is not on PATH, and is timed once for all jobs."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.harness import Bench, Timing


@cache
def plink2_grm(bench: Bench, cohort: Path) -> Timing | None:
    if not bench.has("plink2"):
        return None
    command = ["plink2", "--bfile", cohort, "--make-grm-bin", "--threads", bench.threads, "--out", "K"]
    return bench.time(command, writes="K.grm.bin")


@cache
def plink2zarr(bench: Bench, cohort: Path) -> Timing | None:
    if not bench.has("plink2zarr"):
        return None
    command = ["plink2zarr", "convert", cohort, "store.vcz", "--worker-processes", bench.threads]
    return bench.time([*command, "--no-progress"], writes="store.vcz")


@dataclass(frozen=True)
class MphRun:
    """From genotypes to components, its last step alone, and the variance of K that it found."""

    pipeline: Timing
    fit: Timing
    variance: float
    se: float


@cache
def mph(bench: Bench, cohort: Path) -> MphRun | None:
    """K, then K∘K, then REML of the first trait. MPH reads a missing call as a heterozygote."""
    if not bench.has("mph"):
        return None

    def table(name: str, *lines: object) -> Path:
        path = bench.outputs / f"{cohort.name}.{name}"
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def step(writes: str, *arguments: object) -> Timing:
        command = ["mph", *arguments, "--num_threads", bench.threads, "--output_file", "out"]
        return bench.time(command, writes=f"out.{writes}", keep=True)

    snps = table("snps.csv", "id", *(row[1] for row in _rows(f"{cohort}.bim")))
    traits = table("traits.csv", "id,trait", *(f"{row[1]},{row[5]}" for row in _rows(f"{cohort}.fam")))
    kernel = step("grm.bin", "--make_grm", "--binary_genotype_file", cohort, "--snp_info_file", snps)
    square = step("fore.1x1.grm.bin", "--make_fore", "--grm_list", table("one.txt", kernel.folder / "out"))
    both = table("both.txt", kernel.folder / "out", square.folder / "out.fore.1x1")
    fit = step("mq.vc.csv", "--reml", "--grm_list", both, "--phenotype_file", traits, "--trait", "trait")
    first = next(csv.DictReader((fit.folder / "out.mq.vc.csv").read_text().splitlines()))
    return MphRun(kernel.then(square).then(fit), fit, float(first["var"]), float(first["seV"]))


def _rows(path: str) -> list[list[str]]:
    return [line.split() for line in Path(path).read_text().splitlines()]
