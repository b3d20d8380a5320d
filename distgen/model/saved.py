"""The saved form of a model: JSON, safetensors and Parquet, and no pickle."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import fsspec
import numpy as np
import pandas as pd
import safetensors.numpy
from pyarrow import ArrowException

import distgen
from distgen.errors import DistgenError
from distgen.runtime.outputs import Location

FORMAT = "distgen model"
FORMAT_VERSION = 1
MANIFEST, ARRAYS = "model.json", "arrays.safetensors"
FILES = (MANIFEST, ARRAYS, "*.parquet")


@dataclass
class SavedModel:
    """All that one estimator needs to predict.

    Attributes:
        kind: Which estimator it is.
        values: Plain JSON.
        arrays: Its weights.
        tables: Its variants and the like.
    """

    kind: str
    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": f"distgen {distgen.__version__}",
            "kind": self.kind,
            "tables": list(self.tables),
            **self.values,
        }
        write_json(manifest, folder / MANIFEST)
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        (folder / ARRAYS).write_bytes(safetensors.numpy.save(arrays))
        for name, table in self.tables.items():
            table.to_parquet(folder / f"{name}.parquet", index=False)

    @classmethod
    def read(cls, location: Location) -> Self:
        """Read a model's folder, or the run folder that holds it."""
        system, root = fsspec.url_to_fs(str(location))
        folder = next((path for path in (root, f"{root}/model") if system.isfile(f"{path}/{MANIFEST}")), None)
        if folder is None:
            raise DistgenError(
                f"{location} holds no {MANIFEST}. Give a run folder, or a folder that save() wrote."
            )
        try:
            values = json.loads(system.cat_file(f"{folder}/{MANIFEST}"))
            if values["format_version"] > FORMAT_VERSION:
                raise DistgenError(
                    f"{location} is a model of format {values['format_version']}, from {values['written_by']}. "
                    f"This version reads up to format {FORMAT_VERSION}: upgrade distgen."
                )
            arrays = safetensors.numpy.load(system.cat_file(f"{folder}/{ARRAYS}"))
            tables = {
                name: pd.read_parquet(f"{folder}/{name}.parquet", filesystem=system)
                for name in values["tables"]
            }
            return cls(values["kind"], values, arrays, tables)
        except (
            OSError,
            ValueError,
            KeyError,
            TypeError,
            ArrowException,
            safetensors.SafetensorError,
        ) as error:
            raise DistgenError(
                f"The model in {location} is incomplete or damaged ({error}). Copy it again, or refit it."
            ) from None


def write_json(content: dict[str, Any], path: Path) -> None:
    """Write strict JSON, in which NumPy's scalars are plain numbers."""
    text = json.dumps(
        content, indent=2, ensure_ascii=False, allow_nan=False, default=lambda value: value.item()
    )
    path.write_text(text + "\n", encoding="utf-8")
