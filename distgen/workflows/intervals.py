"""What a comparison resamples, and the intervals that it gives for each model and each pair."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from distgen.errors import DistgenError
from distgen.kernels.operator import Array
from distgen.model.bootstrap import interval

# Fewer FIDs than this are more likely populations or centres, and too few to resample.
_FEWEST_FAMILIES = 20


def resampling_units(fids: pd.Index, sets: np.ndarray, resample: str) -> tuple[np.ndarray, dict[str, Any]]:
    """The unit with which each test person is resampled, and what the summary says of that."""
    tested = fids[sets == "test"]
    # PLINK gives the FID 0 to people without a family.
    alone, people = np.asarray(tested.isin(["0", ""])), np.arange(len(tested))
    families = pd.factorize(np.where(alone, -1 - people, pd.factorize(tested)[0]))[0]
    count = int(families.max()) + 1
    if resample == "families" and count < _FEWEST_FAMILIES:
        raise DistgenError(
            f"The test set has {count} FIDs, and --resample families needs at least {_FEWEST_FAMILIES}. Raise "
            "--test, or keep relatives out of the test set with --relatives."
        )
    by_family = resample != "people" and _FEWEST_FAMILIES <= count < len(people)
    return families if by_family else people, {
        "unit": "families" if by_family else "people",
        "families": count,
        "sharing_fid_with_training": int((tested.isin(fids[~np.isin(sets, ["test", ""])]) & ~alone).sum()),
    }


def with_intervals(
    rows: list[dict[str, Any]], scores: list[dict[str, Any]], draws: dict[str, Array]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The rows with their test metrics and their differences from the first, and the differences of every pair."""

    def estimate(name: str, value: float | None, values: Array) -> dict[str, float | None]:
        low, high = (None, None) if value is None else interval(values)
        return {name: value, f"{name}_low": low, f"{name}_high": high}

    def difference(name: str, metric: str, one: int, other: int) -> dict[str, float | None]:
        first, second = scores[one][metric], scores[other][metric]
        value = None if first is None or second is None else first - second
        return estimate(name, value, draws[metric][one] - draws[metric][other])

    judged = [row | {"test_n": score["n"]} for row, score in zip(rows, scores, strict=True)]
    for place, row in enumerate(judged):
        for metric in draws:
            row |= estimate(f"test_{metric}", scores[place][metric], draws[metric][place])
        for metric in draws:
            row |= difference(f"delta_{metric}", metric, place, 0)
    return judged, [
        {"model": rows[one]["model"], "against": rows[other]["model"], "metric": metric}
        | difference("delta", metric, one, other)
        for other, one in combinations(range(len(rows)), 2)
        for metric in draws
    ]
