"""Reads a folder of safetensors a few rows at a time. The safetensors package needs torch for bfloat16."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from localchat.errors import ModelError

Floats = NDArray[np.float32]

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def rows(self, start: int, stop: int) -> Floats:
        stored = np.dtype(_STORED_AS[self.dtype])
        width = math.prod(self.shape[1:])
        with self.path.open("rb") as file:
            file.seek(self.offset + start * width * stored.itemsize)
            raw = np.frombuffer(file.read((stop - start) * width * stored.itemsize), stored)
        if self.dtype == "BF16":  # the upper half of a float32
            raw = np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
        return raw.astype(np.float32, copy=False).reshape(stop - start, *self.shape[1:])


def read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {error}. Download the model again.") from error


def read_tensors(folder: Path) -> dict[str, StoredTensor]:
    index = folder / "model.safetensors.index.json"
    files = set(read_json(index).get("weight_map", {}).values()) if index.exists() else {"model.safetensors"}
    return {name: tensor for file in sorted(files) for name, tensor in _read_header(folder / file).items()}


def _read_header(path: Path) -> dict[str, StoredTensor]:
    try:
        safe_open(path, "numpy")  # checks every offset against the shapes and the file's size
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = msgspec.json.decode(file.read(size))
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path} is missing, cut off or not safetensors ({error}). Download it again.") from error
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in _STORED_AS:
            raise ModelError(f"{path} holds {name} as {entry['dtype']}. Start from the full-size model instead.")
    return {
        name: StoredTensor(path, 8 + size + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
        for name, entry in header.items()
    }
