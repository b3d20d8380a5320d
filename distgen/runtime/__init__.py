"""Where work runs: threads, the memory budget, progress and outputs."""

from distgen.runtime.context import Runtime, current_runtime

__all__ = ["Runtime", "current_runtime"]
