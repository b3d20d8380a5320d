"""The state of a training run on disk, from which the same run goes on after it was killed."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from distgen.model.estimator import CHECKPOINT_SUFFIX
from distgen.runtime.outputs import Location


class Checkpoint:
    """One file in `folder`, named by a hash of all that decides the run, so that no other run finds it."""

    def __init__(self, folder: Location, key: str) -> None:
        self.path = Path(folder) / f"{key}{CHECKPOINT_SUFFIX}"

    def read(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """What was last written, or None if there is nothing whole."""
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                names = file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
                return tensors, json.loads(file.metadata()["values"])
        except (FileNotFoundError, safetensors.SafetensorError):
            return None

    def write(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f"partial-{os.getpid()}-{self.path.name}")
        try:
            safetensors.torch.save_file(tensors, partial, {"values": json.dumps(values)})
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write a checkpoint in {self.path.parent}: {error}") from None
        partial.replace(self.path)
