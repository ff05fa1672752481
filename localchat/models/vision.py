"""Whether a model can see, and where its vision weights are."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from localchat.backends.builds import require_mtmd
from localchat.backends.signature import PROJECTOR_NAME, VISION_FOLDER
from localchat.errors import ModelError
from localchat.messages import ModelSpec
from localchat.models import external
from localchat.models.files import children, files_under, read_json
from localchat.models.gguf_header import Header
from localchat.models.names import quant_in
from localchat.models.projectors import choose_projector, fits
from localchat.models.shape import EncoderShape, encoder_from_config, encoder_from_gguf
from localchat.models.weights import SINGLE, Weights, examine, gguf_header, safetensors_header

# The model types whose images the torch backend can encode, each with its checkpoints' names for the tower and for
# what connects it to the text model.
TORCH_FAMILIES = {
    **dict.fromkeys(("idefics3", "smolvlm"), ("vision_model.", "connector.")),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), ("visual.",)),
    "gemma3": ("vision_tower.", "multi_modal_projector."),
    "gemma4": ("vision_tower.", "embed_vision."),
    "gemma4_unified": ("vision_embedder.", "embed_vision."),
}
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


class VisionWeights(Struct, frozen=True):
    path: Path  # a projector, or a folder
    size: int
    parameters: int
    shape: EncoderShape


def can_see(model: ModelSpec) -> bool:
    """Whether a local model has its vision weights."""
    with suppress(ModelError):
        return model.backend != "remote" and find_vision(examine(Path(model.path))) is not None
    return False


def require_vision(model: ModelSpec) -> Path:
    """A local model's projector, or the folder with its vision weights. The error says what to do without them."""
    weights = examine(Path(model.path))
    if (found := find_vision(weights)) is None:
        from localchat.models.vision_errors import why_no_vision  # it looks at every installed model

        raise why_no_vision(model, weights)
    if model.backend == "gguf":
        require_mtmd()
    return found.path


def find_vision(weights: Weights) -> VisionWeights | None:
    """None too where they are damaged, which never stops text."""
    path = Path(weights.path)
    with suppress(ModelError, OSError):
        if weights.kind == "chat" and path.is_dir():
            return _in_folder(path, weights)
        if weights.kind == "chat" and (projector := projector_of(path)):
            return _in_projector(projector)
    return None


def projector_of(model: Path) -> Path | None:
    if layers := external.ollama_projectors(model):
        own, headers = _readable_header(model), {layer: _readable_header(layer) for layer in layers}
        return next((layer for layer, header in headers.items() if own and header and fits(header, own)), None)
    root, names, is_repo = gguf_neighbours(model)
    header_of = cache(lambda name: _readable_header(root / name))
    found = choose_projector(model.relative_to(root).as_posix(), names, header_of, is_repo=is_repo)
    return root / found if found else None


def is_projector(path: Path) -> bool:
    """Of any model. A damaged one is known by its name."""
    if not PROJECTOR_NAME.fullmatch(path.name):
        return False
    header = _readable_header(path)
    return header.values.get("general.architecture") == "clip" if header else "mmproj" in path.name.lower()


def has_vision_tower(config: Mapping[str, Any]) -> bool:
    """Of a config.json: one that the torch backend can run."""
    return str(config.get("model_type")) in TORCH_FAMILIES and isinstance(config.get("vision_config"), dict)


def has_processor(folder: Path) -> bool:
    """Whether it has an image processor's settings: in a file of their own, or inside those of the whole processor."""
    alone, nested = (folder / name for name in PROCESSOR_FILES)
    with suppress(ModelError):
        settings = read_json(alone) if alone.exists() else read_json(nested).get("image_processor")
        return isinstance(settings, dict)
    return False


def gguf_neighbours(path: Path) -> tuple[Path, list[str], bool]:
    """The folder in which to look for a GGUF model's projector, the files in it, and whether it is a repo."""
    if repo := external.repo_folder_of(path):
        return repo, files_under(repo), True
    root = path.parent.parent if quant_in(path.parent.name) == path.parent.name.lower() else path.parent
    return root, [file.relative_to(root).as_posix() for place in {root, path.parent} for file in children(place)], False


def _in_folder(path: Path, weights: Weights) -> VisionWeights | None:
    place = path if weights.quant == "full" else path / VISION_FOLDER
    if not has_processor(place) or not has_vision_tower(config := read_json(place / "config.json")):
        return None
    size, parameters = weights.vision_size, weights.vision_parameters
    if place != path:
        size = (place / SINGLE).stat().st_size
        parameters = sum(math.prod(tensor.shape) for tensor in safetensors_header(place / SINGLE)[1].values())
    return VisionWeights(place, size, parameters, encoder_from_config(config)) if size else None


def _in_projector(path: Path) -> VisionWeights:
    header = gguf_header(path)
    return VisionWeights(path, path.stat().st_size, header.parameters, encoder_from_gguf(header))


def _readable_header(path: Path) -> Header | None:
    with suppress(ModelError):
        return gguf_header(path)
    return None
