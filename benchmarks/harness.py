"""Simulated inputs, and the timing of whole processes.

Nothing large is imported here: a child's peak memory starts from that of its parent.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DISTGEN = (sys.executable, "-m", "distgen")
# These pin OpenBLAS to slower code than it would choose.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class CommandError(Exception):
    """A command failed, so its time means nothing."""


@dataclass(frozen=True)
class Timing:
    """Wall time, the peak resident memory of the largest process, and the folder that it ran in."""

    seconds: float
    peak_bytes: int
    folder: Path

    def then(self, following: "Timing") -> "Timing":
        """The two as steps of one pipeline."""
        peak = max(self.peak_bytes, following.peak_bytes)
        return Timing(self.seconds + following.seconds, peak, following.folder)


@dataclass(frozen=True)
class Size:
    samples: int
    variants: int

    def __str__(self) -> str:
        return f"{self.samples:,} × {self.variants:,}"

    @property
    def options(self) -> tuple[object, ...]:
        return "--samples", self.samples, "--variants", self.variants


class Bench:
    """What every job is given.

    Args:
        inputs: Where simulated inputs are kept from one run to the next.
        outputs: Where commands run. The caller removes it.
        threads: For distgen and its peers alike.
        scale: Multiplies the samples and the variants of every job.
        repeats: How often each command is timed. The median counts.
    """

    def __init__(self, inputs: Path, outputs: Path, *, threads: int, scale: float, repeats: int) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.threads, self.scale, self.repeats = threads, scale, repeats
        self.absent_peers: set[str] = set()
        self._environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
        self._environment |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
        self._environment["DISTGEN_DEVICE"] = "cpu"  # unless a job gives --device

    def size(self, samples: int, variants: int) -> Size:
        return Size(round(samples * self.scale), round(variants * self.scale))

    def cohort(self, size: Size, *options: object) -> Path:
        """The prefix of a simulated cohort. With no `options` for `distgen simulate`, it has sibling pairs,
        LD, frequencies from 1%, 0.5% missing calls and a trait of heritability 0.5."""
        name = "_".join([f"sim_{size.samples}x{size.variants}", *(str(word).lstrip("-") for word in options)])
        return self.prepare(name, ".truth.json", "simulate", *size.options, *options)

    def prepare(self, name: str, suffix: str, *arguments: object) -> Path:
        """The prefix of an input that distgen writes, unless its last file, `suffix`, is there."""
        prefix = self.inputs / name
        if not Path(f"{prefix}{suffix}").exists():
            self.run([*DISTGEN, *arguments, "--out", prefix, "--overwrite"])
        return prefix

    def has(self, peer: str) -> bool:
        """Whether a program is on PATH. Those that are not are named under the table."""
        if shutil.which(peer) is None:
            self.absent_peers.add(peer)
        return peer not in self.absent_peers

    def distgen(self, *arguments: object, keep: bool = False, warm_up: Sequence[object] = ()) -> Timing:
        """Time a distgen command, once it or `warm_up` has compiled its code and read its inputs."""
        threads = "--threads", self.threads
        self.run([*DISTGEN, *(warm_up or arguments), *threads])
        return self.time([*DISTGEN, *arguments, *threads], keep=keep)

    def time(
        self, command: Sequence[object], *, writes: str | None = None, keep: bool = False, repeats: int = 1
    ) -> Timing:
        """The median of at least `repeats` runs."""
        runs = [self.run(command, writes=writes, keep=keep) for _ in range(max(repeats, self.repeats))]
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    def run(self, command: Sequence[object], *, writes: str | None = None, keep: bool = False) -> Timing:
        """Run a command in a new folder, which is then removed unless `keep`.

        `writes` names a file that must appear there, for programs that exit with 0 when they fail.
        """
        words = [str(word) for word in command]
        folder = Path(tempfile.mkdtemp(dir=self.outputs))
        print(shlex.join(words), file=sys.stderr)
        os.sync()  # Or this command would pay for what the last one wrote.
        with (folder / "log").open("wb") as log:
            start = time.perf_counter()
            process = subprocess.Popen(words, cwd=folder, env=self._environment, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode or (writes and not (folder / writes).exists()):
            ending = (folder / "log").read_text(errors="replace")[-1500:]
            raise CommandError(f"{shlex.join(words)} failed, with exit code {process.returncode}:\n{ending}")
        if not keep:
            shutil.rmtree(folder)
        return Timing(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), folder)
