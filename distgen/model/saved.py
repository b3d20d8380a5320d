"""The saved form of a model: JSON, safetensors and Parquet, and no pickle."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from pyarrow import ArrowException

import distgen
from distgen.errors import DistgenError, MissingFileError
from distgen.runtime.files import File
from distgen.runtime.outputs import Location

FORMAT = "distgen model"
FORMAT_VERSION = 1
MANIFEST, ARRAYS = "model.json", "model.safetensors"
FILES = (MANIFEST, ARRAYS, "model.*.parquet")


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
            table.to_parquet(folder / f"model.{name}.parquet", index=False)

    @classmethod
    def read(cls, location: Location) -> Self:
        """Read a model's folder, or the run folder that holds it."""
        root = File.at(location)
        folder = next((path for path in (root, root + "/model") if (path + f"/{MANIFEST}").exists()), None)
        if folder is None:
            raise DistgenError(
                f"{location} holds no {MANIFEST}. Give a run folder, or a folder that save() wrote."
            )
        try:
            values = json.loads((folder + f"/{MANIFEST}").read())
            if values["format_version"] > FORMAT_VERSION:
                raise DistgenError(
                    f"{location} is a model of format {values['format_version']}, from {values['written_by']}. "
                    f"This version reads up to format {FORMAT_VERSION}: upgrade distgen."
                )
            arrays = safetensors.numpy.load((folder + f"/{ARRAYS}").read())
            tables = {
                name: pd.read_parquet(io.BytesIO((folder + f"/model.{name}.parquet").read()))
                for name in values["tables"]
            }
            return cls(values["kind"], values, arrays, tables)
        except (
            MissingFileError,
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
