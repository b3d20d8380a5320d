"""Time distgen beside the peers on PATH (plink2, mph, plink2zarr), and print a Markdown table."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Bench, CommandError
from benchmarks.jobs import GPU_JOBS, JOBS
from benchmarks.table import Row, markdown


def parse_arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"by default all of: {', '.join(JOBS)}")
    parser.add_argument(
        "--gpu", action="store_true", help=f"the jobs on a GPU instead: {', '.join(GPU_JOBS)}"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiply samples and variants by this")
    parser.add_argument("--threads", type=int, default=cores, help="for both sides; by default every core")
    parser.add_argument(
        "--repeats", type=int, default=1, help="time each command so often; the median counts"
    )
    parser.add_argument(
        "--scratch", type=Path, default="build/bench", help="where inputs are kept (default: %(default)s)"
    )
    arguments = parser.parse_args()
    known = GPU_JOBS if arguments.gpu else JOBS
    if unknown := [job for job in arguments.jobs if job not in known]:
        parser.error(f"there is no job {unknown[0]}. Choose from: {', '.join(known)}.")
    if not min(arguments.scale, arguments.threads, arguments.repeats) > 0:
        parser.error("--scale, --threads and --repeats must be above 0.")
    arguments.jobs = {job: known[job] for job in arguments.jobs or known}
    return arguments


def main() -> None:
    arguments = parse_arguments()
    scratch = arguments.scratch.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    rows: list[tuple[str, Row]] = []
    failed = []
    with tempfile.TemporaryDirectory(prefix="outputs-", dir=scratch) as outputs:
        bench = Bench(
            scratch,
            Path(outputs),
            threads=arguments.threads,
            scale=arguments.scale,
            repeats=arguments.repeats,
        )
        for job, rows_of in arguments.jobs.items():
            try:
                rows.extend((job, row) for row in rows_of(bench))
            except CommandError as error:
                print(error, file=sys.stderr)
                failed.append(job)
    print(markdown(rows, bench))
    if failed:
        sys.exit(f"\nThese jobs failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
