"""What every summary says of how it was made. Nothing slow is imported here."""

import platform
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import distgen
from distgen.data.filters import location_of
from distgen.data.genotypes import Genotypes
from distgen.errors import without_credentials
from distgen.model.saved import write_json
from distgen.runtime import current_runtime

_LIBRARIES = ("numpy", "scipy", "numba", "torch", "dask", "pandas", "zarr", "scikit-learn")


class Record:
    """Of a job that starts now, and whose stages' times gather in `seconds`."""

    def __init__(self, seconds: dict[str, float], command: str | None) -> None:
        self._seconds, self._command, self._start = seconds, command, time.perf_counter()

    @staticmethod
    def source(genotypes: Genotypes) -> dict[str, Any]:
        return {"role": "genotypes", "path": location_of(genotypes), "fingerprint": genotypes.fingerprint()}

    def software(self) -> dict[str, Any]:
        return describe_software(self._command)

    def close(self, summary: dict[str, Any], folder: Path | None) -> None:
        """Add the times and the peak of memory, and write `summary.json`."""
        seconds = self._seconds | {"total": time.perf_counter() - self._start}
        summary["seconds"] = {name: round(value, 3) for name, value in seconds.items()}
        summary["threads"], summary["peak_memory_bytes"] = current_runtime().threads, peak_memory()
        if folder:
            write_json(summary, folder / "summary.json")


def describe_software(command: str | None) -> dict[str, Any]:
    """A summary's `command` and `versions`."""
    return {
        "command": command and without_credentials(command),
        "versions": {
            "distgen": distgen.__version__,
            "python": platform.python_version(),
            **{library: version(library) for library in _LIBRARIES},
        },
    }


def peak_memory() -> int:
    # Linux counts in kibibytes, and macOS in bytes.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
