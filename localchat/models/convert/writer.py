"""Writes a GGUF file from a folder of safetensors, holding one tensor at a time."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGML_QUANT_VERSION, GGMLQuantizationType, GGUFValueType, GGUFWriter
from msgspec.structs import replace
from numpy.typing import NDArray

from localchat.errors import ModelError
from localchat.messages import Progress
from localchat.models.convert import ggml
from localchat.models.convert.checkpoint import Floats, StoredTensor, read_tensors
from localchat.models.convert.families import (
    Config,
    Edit,
    Family,
    describe,
    llama3_rope_divisors,
    model_metadata,
    with_mtp_head,
)
from localchat.models.convert.projectors import VISION_PHASE, describe_projector
from localchat.models.convert.vocabulary import text_metadata
from localchat.models.files import read_json
from localchat.models.isolated import work_threads
from localchat.models.quants import UNIFORM_TYPES

_BLOCK_VALUES = 2**19  # small enough to stay in a core's cache between decoding and encoding
_KEPT_WIDE = ("conv1d", "v.patch_embd.", "v.position_embd.")


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    rows: Callable[[int, int], Floats]
    edit: Callable[[Floats], Floats] | None = None  # of the whole tensor

    @classmethod
    def of(cls, values: Floats) -> "Tensor":
        return cls(values.shape, lambda start, stop: values[start:stop])


def convert(source: Path, quant: str, target: Path, report: Callable[[Progress], None]) -> None:
    """For a type that mixes encodings, this leaves a full-size file beside `target`, for the caller to remove."""
    family, config = describe(read_json(source / "config.json"))
    stored, config = with_mtp_head(read_tensors(source), family, config)
    tensors = _tensors(stored, family, config)
    metadata = {f"{family.architecture}.{key}": value for key, value in model_metadata(family, config).items()}
    metadata |= text_metadata(source, config["vocab_size"])
    if quant in UNIFORM_TYPES:
        write_gguf(target, family.architecture, metadata, tensors, quant, report)
    else:
        full = target.with_suffix(".full")
        exact = "bf16" if any(tensor.dtype == "BF16" for tensor in stored.values()) else "f16"
        write_gguf(full, family.architecture, metadata, tensors, exact, report)
        ggml.requantize(full, quant, target, report)


def write_projector(source: Path, quant: str, target: Path, report: Callable[[Progress], None]) -> None:
    """The image encoder for a text model of this type."""
    family, metadata = describe_projector(source)
    tensors: dict[str, Tensor] = {}
    for stored_name, stored in read_tensors(source).items():
        if (name := family.place(stored_name)) and len(stored.shape) == 5:
            tensors |= {name: _frame(stored, 0), f"{name}.1": _frame(stored, 1)}
        elif name:
            tensors[name] = Tensor(stored.shape, stored.rows)
    if not tensors:
        raise ModelError(f"{source} holds no weights for an image encoder.", "Use the model's original repo.")
    encoding = {"f32": "f32", "f16": "f16", "bf16": "f16"}.get(quant, "q8_0")
    write_gguf(target, "clip", metadata, tensors, encoding, lambda step: report(replace(step, phase=VISION_PHASE)))


def write_gguf(
    target: Path,
    architecture: str,
    metadata: Config,
    tensors: Mapping[str, Tensor],
    quant: str,
    report: Callable[[Progress], None],
) -> None:
    encodings = {name: _encoding(name, tensor.shape, quant) for name, tensor in tensors.items()}
    sizes = {name: _row_bytes(math.prod(tensor.shape), encodings[name]) for name, tensor in tensors.items()}
    with closing(GGUFWriter(target, architecture)) as writer, ThreadPoolExecutor(work_threads()) as pool:
        writer.add_file_type(ggml.file_type(quant))
        writer.add_quantization_version(GGML_QUANT_VERSION)
        for key, value in metadata.items():
            unsigned = type(value) is int and key != "general.sampling.top_k"
            writer.add_key_value(key, value, GGUFValueType.UINT32 if unsigned else GGUFValueType.get_type(value))
        for name, tensor in tensors.items():
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), sizes[name], encodings[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(sizes.values())
        for name, tensor in tensors.items():
            writer.write_tensor_data(_encode(name, tensor, encodings[name], pool))
            done += sizes[name]
            report(Progress(f"converting to {quant}", done, total, "bytes"))


def _tensors(checkpoint: Mapping[str, StoredTensor], family: Family, config: Config) -> dict[str, Tensor]:
    tensors = {}
    for entry in checkpoint.items():
        for name, stored in family.rearrange(*entry).items():
            if placed := family.place(name):
                tensors[placed[0]] = _tensor(stored, placed[1], config)
    if config.get("tie_word_embeddings") and "token_embd.weight" in tensors:
        tensors.pop("output.weight", None)
    if config["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = Tensor.of(llama3_rope_divisors(config))
    return tensors


def _tensor(stored: StoredTensor, edit: Edit | None, config: Config) -> Tensor:
    # A depthwise convolution is stored as (channels, 1, width).
    shape = stored.shape[::2] if len(stored.shape) == 3 else stored.shape
    return Tensor(shape, stored.rows, edit and (lambda values: edit(values, config)))


def _frame(kernel: StoredTensor, frame: int) -> Tensor:
    """A convolution over two video frames is (out, in, frame, height, width). mtmd wants a kernel for each."""
    return Tensor(kernel.shape[:2] + kernel.shape[3:], lambda start, stop: kernel.rows(start, stop)[:, :, frame])


def _encoding(name: str, shape: tuple[int, ...], quant: str) -> GGMLQuantizationType:
    if len(shape) < 2 or shape[-1] == 1 or any(part in name for part in _KEPT_WIDE):
        return GGMLQuantizationType.F32
    wanted = GGMLQuantizationType[quant.upper()]
    return GGMLQuantizationType.F16 if shape[-1] % GGML_QUANT_SIZES[wanted][0] else wanted


def _row_bytes(values: int, encoding: GGMLQuantizationType) -> int:
    block_values, block_bytes = GGML_QUANT_SIZES[encoding]
    return values // block_values * block_bytes


def _encode(name: str, tensor: Tensor, encoding: GGMLQuantizationType, pool: ThreadPoolExecutor) -> NDArray[np.uint8]:
    count, width = tensor.shape[0], math.prod(tensor.shape[1:])
    if tensor.edit:
        tensor = Tensor.of(tensor.edit(tensor.rows(0, count)))
    encoded = np.empty((count, _row_bytes(width, encoding)), np.uint8)
    step = max(1, _BLOCK_VALUES // width)

    def encode_block(start: int) -> None:
        values = tensor.rows(start, min(start + step, count)).reshape(-1, width)
        if not np.isfinite(values).all():
            raise ModelError(f"The model's {name} holds values that are not numbers.", "Download the model again.")
        ggml.encode_rows(values, encoding, encoded[start : start + step])

    list(pool.map(encode_block, range(0, count, step)))
    return encoded
