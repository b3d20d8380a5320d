"""A run folder's predictions of a vector, a curve or a matrix."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.tables import write_table
from distgen.kernels.operator import Array
from distgen.model.layout import Layout
from distgen.model.metrics import evaluate
from distgen.report.functional import group_means

ARRAYS = "predictions.npz"


def measured_columns(layout: Layout, people: Cohort, observed: Any, values: Array) -> dict[str, Any]:
    """Columns of `prediction_table` that hold an array for each person."""
    arrays = {
        "observed": np.broadcast_to(observed, values.shape),
        "predicted": values,
        "time": layout.times_of(people),
    }
    return {name: list(array) for name, array in arrays.items() if array is not None}


def write_measured(layout: Layout, predictions: pd.DataFrame, folder: Path) -> None:
    """predictions.tsv has a row for each measurement. Of matrices it has each one's mean, and `ARRAYS` has all."""
    observed, predicted, times = _arrays(predictions)
    table = predictions[["set"]]
    if layout.kind == "matrix":
        samples, shape = np.array(table.index.tolist(), str), (-1, *layout.shape)
        matrices = np.float32(predicted).reshape(shape)
        np.savez(folder / ARRAYS, values=matrices, samples=samples, sets=table["set"].to_numpy(str))
        # Both means are over the same cells.
        counted = np.isnan(observed).all(axis=1, keepdims=True) | ~np.isnan(observed)
        table = table.assign(
            observed=observed.mean(1, where=counted), predicted=predicted.mean(1, where=counted)
        )
    else:
        person, slot = np.nonzero(~np.isnan(predicted if times is None else times))
        which = (
            {"trait": np.array(layout.names, object)[slot]}
            if times is None
            else {"time": times[person, slot]}
        )
        table = table.take(person).assign(
            **which, observed=observed[person, slot], predicted=predicted[person, slot]
        )
    write_table(table, folder / "predictions.tsv")


def judge_measured(
    layout: Layout, sets: dict[str, pd.DataFrame]
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Entries for the summary, and the table that the report plots, from the set that is listed last."""
    arrays = {name: _arrays(rows) for name, rows in sets.items()}
    found: dict[str, Any] = {"metrics": {name: layout.evaluate(*values) for name, values in arrays.items()}}
    last, (observed, predicted, times) = list(arrays.items())[-1]
    found["measured"] = {"set": last, "names": layout.names, "shape": layout.shape, "span": layout.span}
    if layout.kind == "curve":
        found["measured"]["beyond_span"] = sum(
            int(np.sum(~np.isnan(truth) & np.isnan(guess))) for truth, guess, _ in arrays.values()
        )
    if layout.kind == "vector":
        found["measured"]["metrics"] = {
            name: evaluate("quantitative", observed[:, cell], predicted[:, cell])
            for cell, name in enumerate(layout.names)
        }
    return found, {"groups": group_means(layout, observed, predicted, times)}


def _arrays(rows: pd.DataFrame) -> tuple[Array, Array, Array | None]:
    times = np.array(rows["time"].tolist()) if "time" in rows else None
    return np.array(rows["observed"].tolist()), np.array(rows["predicted"].tolist()), times
