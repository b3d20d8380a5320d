"""The state of a training run on a disk or in a bucket, from which the same run goes on after it was killed."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from distgen.errors import MissingFileError
from distgen.model.estimator import CHECKPOINT_SUFFIX
from distgen.runtime.files import File
from distgen.runtime.outputs import Location

_VALUES = "values"


class Checkpoint:
    """One file in `folder`, named by a hash of all that decides the run, so that no other run finds it."""

    def __init__(self, folder: Location, key: str) -> None:
        self.file = File.at(folder) + f"/{key}{CHECKPOINT_SUFFIX}"

    def read(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """What was last written, or None if there is nothing whole."""
        try:
            tensors = safetensors.torch.load(self.file.read())
            values = json.loads(tensors.pop(_VALUES).numpy().tobytes())
            return {name: tensor.clone() for name, tensor in tensors.items()}, values
        except (MissingFileError, KeyError, safetensors.SafetensorError):
            return None

    def write(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        text = bytearray(json.dumps(values).encode())
        tensors = {name: tensor.cpu() for name, tensor in tensors.items()}
        tensors[_VALUES] = torch.frombuffer(text, dtype=torch.uint8)
        if not self.file.is_local:
            self.file.write(safetensors.torch.save(tensors))
            return
        (path := Path(self.file)).parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
        try:
            safetensors.torch.save_file(tensors, partial)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write a checkpoint in {path.parent}: {error}") from None
        partial.replace(path)
