"""The vision weights that a variant will have, found before anything is downloaded."""

import math
from functools import cache
from pathlib import Path

from localchat.models import gguf_header, hub
from localchat.models.files import MAX_JSON_BYTES
from localchat.models.gguf_files import START_BYTES
from localchat.models.gguf_header import FormatError, Header
from localchat.models.hub import Repo
from localchat.models.layout import part_of
from localchat.models.manifest import ModelManifest
from localchat.models.names import backend_for
from localchat.models.projectors import choose_projector
from localchat.models.quantize import can_add_vision
from localchat.models.quants import UNIFORM_TYPES, quantized_size
from localchat.models.shape import encoder_from_config, encoder_from_gguf
from localchat.models.vision import PROCESSOR_FILES, VisionWeights, has_processor, has_vision_tower
from localchat.models.weights import examine, parse_tensors


def planned_vision(manifest: ModelManifest, quant: str) -> VisionWeights | None:
    """Its `path` is a ready projector's in the repo, and otherwise empty."""
    is_ready, config = quant in manifest.sizes, manifest.config or {}
    if manifest.repo and is_ready and backend_for(quant) == "gguf":
        return _ready_projector(manifest.repo, manifest.paths[quant][0])
    is_kept = has_vision_tower(config) if is_ready else can_add_vision(config, quant)
    size, parameters = _tower(manifest) if is_kept and manifest.kind == "chat" else (0, 0)
    if backend_for(quant) == "gguf":
        size = quantized_size(parameters, quant if quant in UNIFORM_TYPES else "q8_0")
    return VisionWeights(Path(), size, parameters, encoder_from_config(config)) if size else None


def _ready_projector(repo: Repo, model: str) -> VisionWeights | None:
    @cache
    def header_of(name: str) -> Header | None:
        try:
            return gguf_header.read_start(hub.read_start(repo, name, START_BYTES)) if name in repo.files else None
        except FormatError:
            return None

    name = choose_projector(model, repo.files, header_of, is_repo=True)
    header = header_of(name) if name else None
    return VisionWeights(Path(name), repo.files[name].size, 0, encoder_from_gguf(header)) if name and header else None


def _tower(manifest: ModelManifest) -> tuple[int, int]:
    """The size and the parameters of the vision tensors. Without an image processor's settings they are of no use."""
    if manifest.folder and has_processor(manifest.folder):
        weights = examine(manifest.folder)
        return weights.vision_size, weights.vision_parameters
    size = parameters = 0
    if (repo := manifest.repo) and repo.files.keys() & PROCESSOR_FILES:
        for shard in (file.path for file in manifest.files("full") if file.path.endswith(".safetensors")):
            length = min(int.from_bytes(hub.read_start(repo, shard, 8), "little"), MAX_JSON_BYTES)
            try:
                tensors = parse_tensors(hub.read_start(repo, shard, 8 + length)[8:])
            except FormatError as error:
                raise error.for_file(f"{shard} in {repo.id}", "Choose another copy of the model.") from None
            for tensor in (tensor for name, tensor in tensors.items() if part_of(name) == "vision"):
                size += tensor.data_offsets[1] - tensor.data_offsets[0]
                parameters += math.prod(tensor.shape)
    return size, parameters
