"""The peers' commands. Each gives None if its program is not on PATH, and is timed once for all jobs."""

import csv
from dataclasses import dataclass
from functools import cache, reduce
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
    """From genotypes to components, its last step alone, and each kernel's variance and standard error."""

    pipeline: Timing
    fit: Timing
    variances: list[float]
    errors: list[float]


@cache
def mph(bench: Bench, cohort: Path) -> MphRun | None:
    """K, then K∘K, then REML of the first trait. MPH reads a missing call as a heterozygote."""
    if not bench.has("mph"):
        return None
    kernel = _mph_kernel(bench, cohort, [row[1] for row in _rows(f"{cohort}.bim")])
    one = _table(bench, "one.txt", kernel.folder / "out")
    square = _mph_step(bench, "fore.1x1.grm.bin", "--make_fore", "--grm_list", one)
    return _mph_reml(
        bench, cohort, kernel.then(square), [kernel.folder / "out", square.folder / "out.fore.1x1"]
    )


def mph_by_chromosome(bench: Bench, cohort: Path) -> MphRun | None:
    if not bench.has("mph"):
        return None
    variants: dict[str, list[str]] = {}
    for chromosome, name, *_ in _rows(f"{cohort}.bim"):
        variants.setdefault(chromosome, []).append(name)
    kernels = [_mph_kernel(bench, cohort, names) for names in variants.values()]
    return _mph_reml(bench, cohort, reduce(Timing.then, kernels), [each.folder / "out" for each in kernels])


def _mph_kernel(bench: Bench, cohort: Path, variants: list[str]) -> Timing:
    snps = _table(bench, "snps.csv", "id", *variants)
    return _mph_step(
        bench, "grm.bin", "--make_grm", "--binary_genotype_file", cohort, "--snp_info_file", snps
    )


def _mph_reml(bench: Bench, cohort: Path, before: Timing, kernels: list[Path]) -> MphRun:
    traits = _table(
        bench, "traits.csv", "id,trait", *(f"{row[1]},{row[5]}" for row in _rows(f"{cohort}.fam"))
    )
    inputs = (
        "--grm_list",
        _table(bench, "kernels.txt", *kernels),
        "--phenotype_file",
        traits,
        "--trait",
        "trait",
    )
    fit = _mph_step(bench, "mq.vc.csv", "--reml", *inputs)
    rows = list(csv.DictReader((fit.folder / "out.mq.vc.csv").read_text().splitlines()))[: len(kernels)]
    return MphRun(before.then(fit), fit, *([float(row[name]) for row in rows] for name in ("var", "seV")))


def _mph_step(bench: Bench, writes: str, *arguments: object) -> Timing:
    command = ["mph", *arguments, "--num_threads", bench.threads, "--output_file", "out"]
    return bench.time(command, writes=f"out.{writes}", keep=True)


def _table(bench: Bench, name: str, *lines: object) -> Path:
    (path := bench.outputs / name).write_text("".join(f"{line}\n" for line in lines))
    return path


def _rows(path: str) -> list[list[str]]:
    return [line.split() for line in Path(path).read_text().splitlines()]
