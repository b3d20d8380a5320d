"""One module for each family of jobs.

A job is a function that takes a `Bench` and yields rows. Each module lists its own in `JOBS`, by name.
"""

from benchmarks.jobs import data, functional, kernels, scale, startup

JOBS = startup.JOBS | data.JOBS | kernels.JOBS | functional.JOBS | scale.JOBS
