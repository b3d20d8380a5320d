"""One module for each family of jobs.

A job is a function that takes a `Bench` and yields rows. Each module lists its own in `JOBS`, by name.
"""

from benchmarks.jobs import (
    ancestry,
    data,
    functional,
    gpu_kernels,
    gpu_networks,
    kernels,
    linear,
    loading,
    networks,
    scale,
    several,
    significance,
    startup,
)

JOBS = (
    startup.JOBS
    | data.JOBS
    | loading.JOBS
    | ancestry.JOBS
    | kernels.JOBS
    | several.JOBS
    | linear.JOBS
    | networks.JOBS
    | functional.JOBS
    | scale.JOBS
    | significance.JOBS
)
GPU_JOBS = gpu_kernels.JOBS | gpu_networks.JOBS
