"""How much memory this process may use, and does."""

from pathlib import Path

import psutil
from dask.utils import parse_bytes

from distgen.errors import DistgenError

# The rest is left to the system, and to whatever else runs.
_DEFAULT_SHARE = 0.9
_CGROUPS = Path("/sys/fs/cgroup")


def default_memory() -> int:
    """Most of the machine's memory, or of the container's or batch job's limit where that is lower."""
    return int(_DEFAULT_SHARE * min([psutil.virtual_memory().total, *cgroup_limits()]))


def cgroup_limits(root: Path = _CGROUPS, membership: Path = Path("/proc/self/cgroup")) -> list[int]:
    """The memory limits of this process's control group and of those above it, in either version."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                file = (
                    root / controllers / folder / ("memory.limit_in_bytes" if controllers else "memory.max")
                )
                if file.is_file() and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return limits


def used_memory() -> int:
    return psutil.Process().memory_info().rss


def free_memory() -> int:
    return psutil.virtual_memory().available


def parse_memory(memory: str | int) -> int:
    try:
        return parse_bytes(memory)
    except ValueError:
        raise DistgenError(f"--memory cannot be {memory!r}. Give a size such as 8GB.") from None
