"""Joining a Ray cluster, or starting a private one on this machine."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from distgen.errors import ClusterError

# Where this file exists, Ray does not ask cloud metadata addresses where it runs.
_BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def ray_session(address: str, *, cpus: int) -> Iterator[None]:
    """Have Ray connected. A session that the program opened itself is used, and left open.

    Args:
        address: "ray://HOST:PORT", or "ray" for the running cluster or else a new one.
        cpus: The size of a new one.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with ExitStack() as exits:
        joining = address != "ray" or _cluster_is_running()
        if not joining:
            home = exits.enter_context(tempfile.TemporaryDirectory(prefix="distgen-ray-"))
            exits.enter_context(patch.dict(os.environ, private_environment(Path(home))))
        import ray

        try:
            if joining:
                ray.init("auto" if address == "ray" else address, **_QUIET)
            else:
                # Ray reads its choice of address when it is imported, which may have been earlier.
                exits.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
                # Only vectors pass through the object store, which by default takes a third of the memory.
                ray.init(
                    "local", num_cpus=cpus, object_store_memory=1 << 30, include_dashboard=False, **_QUIET
                )
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise ClusterError(
                f"Cannot reach the Ray cluster at {address}: {' '.join(str(error).split())[:300]} Check that it "
                "is running and that you hold its token, or clear what is left of it with `ray stop`."
            ) from None
        exits.callback(ray.shutdown)
        yield


def private_environment(home: Path) -> dict[str, str]:
    """Variables under which Ray stays on loopback and asks nobody anything, with the empty `home` as HOME.

    All that the user's own home holds is linked into it, so that workers find credentials and packages.
    """
    for entry in Path.home().glob(".*"):
        if entry.name != ".ray":
            (home / entry.name).symlink_to(entry)
    (home / _BOOTSTRAP_FILE).write_text("{}")
    return {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def _cluster_is_running() -> bool:
    # As Ray itself decides, but before it is imported.
    folder = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    return "RAY_ADDRESS" in os.environ or Path(folder, "ray", "ray_current_cluster").exists()
