"""The files that every run folder holds, and the record of how they were made."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.cohort import Cohort
from distgen.data.tables import without_credentials, write_table
from distgen.kernels.gcta import fingerprint
from distgen.kernels.operator import Array
from distgen.model.estimator import Estimator
from distgen.model.inputs import Inputs
from distgen.model.metrics import evaluate
from distgen.report.networks import top_nodes
from distgen.report.page import write_report
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_folder
from distgen.workflows.measured import ARRAYS, judge_measured, measured_columns, write_measured
from distgen.workflows.records import Record

#: What every run folder holds. A fit adds its model.
FILES = ("summary.json", "predictions.tsv", "excluded.tsv", "report.html")
_MARKERS = ("model/model.json", "summary.json")


def prediction_table(
    model: Estimator, people: Cohort, name: str, observed: Any, values: Array
) -> pd.DataFrame:
    """The rows of predictions.tsv for one set. A multi-class trait adds a probability for each class."""
    columns = {"set": name, "observed": observed, "predicted": values}
    if model.inputs_.kind == "multiclass":
        columns |= {"predicted": values.argmax(axis=1)} | dict(
            zip(class_columns(model), values.T, strict=True)
        )
    elif model.inputs_.layout:
        columns |= measured_columns(model.inputs_.layout, people, observed, values)
    return pd.DataFrame(columns, people.samples)


class Results:
    """A run folder in the making."""

    def __init__(self, folder: Path, seconds: dict[str, float], command: str | None) -> None:
        self.folder, self._record = folder, Record(seconds, command)

    def write(
        self,
        model: Estimator,
        cohort: Cohort,
        *,
        predictions: pd.DataFrame | None,
        excluded: pd.DataFrame,
        details: dict[str, Any],
        out_of_sample: Sequence[pd.DataFrame] = (),
        tables: dict[str, pd.DataFrame] | None = None,
    ) -> dict[str, Any]:
        """Write the tables, the report and the summary, and return the summary.

        Args:
            model: The fitted model.
            cohort: Everybody that the run started from.
            predictions: From `prediction_table`, unless the model cannot predict.
            excluded: FID, IID and reason of the samples of `cohort` that the run did not use.
            details: What the summary holds beside the entries that are made here.
            out_of_sample: Like `predictions`, for training people, each predicted without their own trait.
            tables: The model's `tables`, if this run fitted it.
        """
        excluded = pd.concat([cohort.excluded, excluded], ignore_index=True)
        write_table(excluded, self.folder / "excluded.tsv")
        sets: dict[str, pd.DataFrame] = {}
        if predictions is not None:
            if model.inputs_.layout:
                write_measured(model.inputs_.layout, predictions, self.folder)
            else:
                write_table(_with_class_names(model, predictions), self.folder / "predictions.tsv")
            sets = dict(iter(pd.concat([predictions, *out_of_sample]).groupby("set")))
        inputs, order = (
            model.inputs_,
            ("train", "cross_validated", "leave_one_out", "validation", "test", "new"),
        )
        pairs = {name: sets[name][["observed", "predicted"]].to_numpy().T for name in order if name in sets}
        scored: dict[str, Any] = pairs
        if inputs.kind == "multiclass":
            scored = {name: (pairs[name][0], sets[name][class_columns(model)].to_numpy()) for name in pairs}
            pairs = {name: np.vstack([observed, chances.T]) for name, (observed, chances) in scored.items()}
        for name, table in (tables or {}).items():
            if name in model.written_tables:
                write_table(table, self.folder / f"{name}.tsv")
        judged: dict[str, Any] = {}
        if inputs.layout and sets:
            judged, groups = judge_measured(inputs.layout, {name: sets[name] for name in pairs})
            pairs, scored, tables = {}, {}, (tables or {}) | groups
        summary = {
            "model": model.kind,
            "trait": describe_trait(inputs),
            **details,
            "samples_left_out": excluded["reason"].value_counts(sort=False).to_dict(),
            "inputs": [*describe_sources(cohort), *details["inputs"]],
            "metrics": {
                name: evaluate(inputs.kind, *pair) | (model.metrics_ or {}).get(name, {})
                for name, pair in scored.items()
            },
            **judged,
            **self._record.software(),
        }
        with current_runtime().stage("report"):
            if tables and "importance" in tables:
                summary["top_nodes"] = top_nodes(tables["importance"])
            write_report(self.folder / "report.html", model.title, summary, pairs, tables)
        self._record.close(summary, self.folder)
        return summary


@contextmanager
def run_folder(
    out: Location, *, extra: tuple[str, ...], overwrite: bool, command: str | None
) -> Iterator[Results]:
    """A folder for `FILES` and `extra`, which appears whole or not at all."""
    with (
        staged_folder(out, owns=(*FILES, ARRAYS, *extra), markers=_MARKERS, overwrite=overwrite) as folder,
        current_runtime().timing() as seconds,
        current_runtime().job(),
    ):
        yield Results(folder, seconds, command)


def class_columns(model: Estimator) -> list[str]:
    return [f"probability_{level}" for level in model.inputs_.levels]


def _with_class_names(model: Estimator, predictions: pd.DataFrame) -> pd.DataFrame:
    if model.inputs_.kind != "multiclass":
        return predictions
    names = dict(enumerate(model.inputs_.levels))
    return predictions.assign(
        **{column: predictions[column].map(names) for column in ("observed", "predicted")}
    )


def describe_trait(inputs: Inputs) -> dict[str, Any]:
    """A summary's `trait`."""
    trait: dict[str, Any] = {"name": inputs.trait, "kind": inputs.kind}
    if inputs.kind == "multiclass":
        trait["classes"] = list(inputs.levels)
    if inputs.kind == "binary":
        trait |= dict(zip(("control", "case"), inputs.levels, strict=True))
    return trait | {"transform": "rank-normal" if inputs.transform else None}


def describe_sources(cohort: Cohort) -> list[dict[str, Any]]:
    files = [
        {"role": "grm", "path": without_credentials(file.prefix), "fingerprint": fingerprint(file)}
        for file, _ in cohort.grms
    ]
    return files if cohort.grm is not None else [describe_source(cohort), *files]


def describe_source(cohort: Cohort) -> dict[str, Any]:
    if (features := cohort.features) is not None:
        path = features.path and without_credentials(features.path)
        return {"role": "features", "path": path, "fingerprint": features.fingerprint()}
    genotypes = cohort.listed_genotypes
    assert genotypes is not None
    return Record.source(genotypes)
