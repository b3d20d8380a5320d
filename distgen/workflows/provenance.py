"""Joining what a job says of its inputs to what its cohort says."""

from typing import Any

from distgen.data.cohort import Cohort


def with_provenance(own: dict[str, Any], cohort: Cohort) -> dict[str, Any]:
    """`own` and `Cohort.provenance`, with the `inputs` and the `variants_left_out` of both."""
    found = cohort.provenance()
    found["variants_left_out"] |= own.get("variants_left_out", {})
    found["inputs"] += own.get("inputs", [])
    return own | found
