"""What a user waits for before any work starts."""

from collections.abc import Iterator

from benchmarks.harness import DISTGEN, Bench
from benchmarks.table import Jobs, Row


def help_text(bench: Bench) -> Iterator[Row]:
    # So short a time is noisy, and the median also passes over a cold first run.
    yield Row(None, bench.time([*DISTGEN, "--help"], repeats=9), seconds=0.3)


JOBS: Jobs = {"help": help_text}
