"""Reads a folder of safetensors a few rows at a time. The safetensors package needs torch for bfloat16."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from localchat.errors import ModelError
from localchat.models.weights import examine, safetensors_header

Floats = NDArray[np.float32]

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def rows(self, start: int, stop: int) -> Floats:
        return self._read([start], stop - start)

    def gather(self, rows: Sequence[int]) -> Floats:
        return self._read(rows, 1)

    def _read(self, starts: Sequence[int], count: int) -> Floats:
        stored = np.dtype(_STORED_AS[self.dtype])
        row_bytes, parts = math.prod(self.shape[1:]) * stored.itemsize, []
        with self.path.open("rb") as file:
            for start in starts:
                file.seek(self.offset + start * row_bytes)
                parts.append(file.read(count * row_bytes))
        raw = np.frombuffer(b"".join(parts), stored)
        if self.dtype == "BF16":  # the upper half of a float32
            raw = np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
        return raw.astype(np.float32, copy=False).reshape(len(starts) * count, *self.shape[1:])

    def halves(self) -> tuple["StoredTensor", "StoredTensor"]:
        first = replace(self, shape=(self.shape[0] // 2, *self.shape[1:]))
        return first, replace(first, offset=self.offset + first.size)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(_STORED_AS[self.dtype]).itemsize


def read_tensors(folder: Path) -> dict[str, StoredTensor]:
    tensors = {}
    for path in map(Path, examine(folder).files):
        data_start, entries = safetensors_header(path)
        for name, entry in entries.items():
            if entry.dtype not in _STORED_AS:
                raise ModelError(f"{path} holds {name} as {entry.dtype}.", "Start from the full-size model instead.")
            start, end = entry.data_offsets
            tensors[name] = StoredTensor(path, data_start + start, entry.dtype, tuple(entry.shape))
            if end - start != tensors[name].size:
                raise ModelError(f"{path} is damaged: {name} is not the size of its shape.", "Download it again.")
    return tensors
