"""The saved form of a model: JSON, safetensors and Parquet, and no pickle."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
import xxhash
from pyarrow import ArrowException

import distgen
from distgen.data.limits import require_at_most, require_room
from distgen.data.tables import read_parquet
from distgen.errors import DistgenError, MissingFileError
from distgen.runtime.files import File
from distgen.runtime.outputs import Location

FORMAT = "distgen model"
FORMAT_VERSION = 1
MANIFEST, ARRAYS = "model.json", "model.safetensors"
FILES = (MANIFEST, ARRAYS, "model.*.parquet")
# The parameters that decide how much is allocated before any weight is read, and their limits.
_SIZES = {"channels": "channels", "knots": "knots", "output_knots": "knots"}
_DAMAGE = (
    *(MissingFileError, OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError),
    *(RuntimeError, MemoryError, OverflowError, ArrowException, safetensors.SafetensorError),
)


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
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        contents = {ARRAYS: safetensors.numpy.save(arrays)}
        contents |= {_file_of(name): table.to_parquet(index=False) for name, table in self.tables.items()}
        for name, content in contents.items():
            (folder / name).write_bytes(content)
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": f"distgen {distgen.__version__}",
            "kind": self.kind,
            "tables": list(self.tables),
            "checksums": {name: xxhash.xxh3_64_hexdigest(content) for name, content in contents.items()},
            **self.values,
        }
        write_json(manifest, folder / MANIFEST)

    @classmethod
    def read(cls, location: Location) -> Self:
        """Read a model's folder, or the run folder that holds it."""
        root = File.at(location)
        folder = next((path for path in (root, root + "/model") if (path + f"/{MANIFEST}").exists()), None)
        if folder is None:
            raise DistgenError(
                f"{location} holds no {MANIFEST}. Give a run folder, or a folder that save() wrote."
            )

        def content(name: str, checksum: str | None = None) -> bytes:
            file = folder + f"/{name}"
            require_room(file.size(), file)
            found = file.read()
            if checksum not in (None, xxhash.xxh3_64_hexdigest(found)):
                raise ValueError(f"{name} is not the file that {MANIFEST} was written with")
            return found

        with damage_reported(location):
            values = json.loads(content(MANIFEST))
            if values["format_version"] > FORMAT_VERSION:
                raise DistgenError(
                    f"{location} is a model of format {values['format_version']}, from {values['written_by']}. "
                    f"This version reads up to format {FORMAT_VERSION}: upgrade distgen."
                )
            for name, what in _SIZES.items():
                require_at_most(what, values.get("parameters", {}).get(name) or 0, folder + f"/{MANIFEST}")
            # The first models of format 1 have no checksums.
            checksums = values.get("checksums", {})
            arrays = safetensors.numpy.load(content(ARRAYS, checksums.get(ARRAYS)))
            tables = {}
            for name in values["tables"]:
                stream = io.BytesIO(content(file := _file_of(name), checksums.get(file)))
                tables[name] = read_parquet(stream, f"{folder}/{file}").to_pandas()
            return cls(str(values["kind"]), values, arrays, tables)


@contextmanager
def damage_reported(location: Location) -> Iterator[None]:
    """Whatever fails while a model is read or rebuilt becomes a message."""
    try:
        yield
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise DistgenError(
            f"The model in {location} is incomplete or damaged ({cause}). Copy it again, or refit it."
        ) from None


def _file_of(table: str) -> str:
    return f"model.{table}.parquet"


def write_json(content: dict[str, Any], path: Path) -> None:
    """Write strict JSON, in which NumPy's scalars are plain numbers."""
    text = json.dumps(
        content, indent=2, ensure_ascii=False, allow_nan=False, default=lambda value: value.item()
    )
    path.write_text(text + "\n", encoding="utf-8")
