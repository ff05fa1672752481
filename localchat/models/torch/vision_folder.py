"""Copies a model's image encoder, unchanged, into the `vision` folder of its int8 or int4 weights. Imports no torch."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from localchat.errors import ModelError
from localchat.messages import Progress
from localchat.models.convert.projectors import VISION_PHASE, image_processor_settings
from localchat.models.files import read_json
from localchat.models.vision import PROCESSOR_FILES, TORCH_FAMILIES
from localchat.models.weights import SINGLE, examine, safetensors_header

_BLOCK_BYTES = 16 * 2**20


class _Span(NamedTuple):
    """Where a tensor's bytes are."""

    name: str
    dtype: str
    shape: list[int]
    path: Path
    offset: int
    size: int


def write_vision_folder(source: Path, target: Path, report: Callable[[Progress], None]) -> None:
    image_processor_settings(source)  # refuses a source that has none
    modules = TORCH_FAMILIES[read_json(source / "config.json")["model_type"]]
    tensors = []
    for path in map(Path, examine(source).files):
        data_start, entries = safetensors_header(path)
        for name, entry in entries.items():
            if name.removeprefix("model.").startswith(modules):
                start, end = entry.data_offsets
                tensors.append(_Span(name, entry.dtype, entry.shape, path, data_start + start, end - start))
    if not tensors:
        raise ModelError(f"{source} holds no weights for an image encoder.", "Use the model's original repo.")
    target.mkdir()
    for name in ("config.json", *PROCESSOR_FILES):
        if (source / name).exists():
            shutil.copyfile(source / name, target / name)
    # A 16-bit scalar would put any wider tensor after it out of alignment.
    _write_safetensors(target / SINGLE, sorted(tensors, key=lambda tensor: tensor.size % 4), report)


def _write_safetensors(target: Path, tensors: list[_Span], report: Callable[[Progress], None]) -> None:
    """The safetensors package would hold all the tensors at once."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    done = total = 0
    for tensor in tensors:
        header[tensor.name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": [total, total + tensor.size],
        }
        total += tensor.size
    encoded = msgspec.json.encode(header)
    encoded += b" " * (-len(encoded) % 8)
    with target.open("wb") as out:
        out.write(len(encoded).to_bytes(8, "little") + encoded)
        for tensor in tensors:
            with tensor.path.open("rb") as file:
                file.seek(tensor.offset)
                for start in range(0, tensor.size, _BLOCK_BYTES):
                    done += out.write(file.read(min(_BLOCK_BYTES, tensor.size - start)))
                    report(Progress(VISION_PHASE, done, total, "bytes"))
