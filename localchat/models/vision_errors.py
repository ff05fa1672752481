"""What to tell someone who gave an image to a model that cannot see it."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from localchat.backends.builds import has_mtmd
from localchat.backends.signature import VISION_FOLDER
from localchat.errors import InputError, LocalchatError, ModelError
from localchat.messages import ModelSpec
from localchat.models import catalog, hub_cache
from localchat.models.files import read_json
from localchat.models.names import is_hub_id, parse
from localchat.models.ollama import identify_repo
from localchat.models.projectors import projectors_near
from localchat.models.quantize import can_add_vision
from localchat.models.records import Record, read_record, record_folder
from localchat.models.store import installed
from localchat.models.vision import PROCESSOR_FILES, gguf_neighbours, has_processor, has_vision_tower
from localchat.models.weights import SINGLE, Weights, gguf_header, safetensors_header

# GGUF architectures, and the model types of text weights that were taken from a model that sees.
_SEEING_FAMILY = re.compile(r"qwen\dvl.*|qwen3_?5.*|gemma4.*|gemma3(_text)?|mistral3|llama4")
_SMALLEST_GEMMA_3 = 2560  # the width of the 4B. Those below it are text models
_SEEING_NAME = re.compile(r"vlm|vl(?![a-z])|vision|llava|pixtral|minicpm-v")


def why_no_vision(model: ModelSpec, weights: Weights) -> InputError:
    record = None
    with suppress(LocalchatError):
        record = read_record(record_folder(model.id))
    damage = _damage(weights)
    if not damage and not _should_see(model, weights, record):
        return InputError(f"{model.id} cannot see images.", _offer_another())
    part = "projector" if model.backend == "gguf" else "vision weights"
    if weights.quant == "full":
        part = "image settings"
    cause = f"{model.id} is installed without its {part}, so it cannot see images."
    return InputError(f"{model.id} cannot see images: {damage}" if damage else cause, _how_to_add(model, record, part))


def _damage(weights: Weights) -> str:
    """What is wrong with a file that may be the model's own."""
    path = Path(weights.path)
    try:
        if not path.is_dir():
            root, names, is_repo = gguf_neighbours(path)
            for name in projectors_near(path.relative_to(root).as_posix(), names):
                if is_repo or name == f"mmproj-{path.name}":
                    gguf_header(root / name)
        elif (place := path / VISION_FOLDER).is_dir():
            safetensors_header(place / SINGLE)
    except ModelError as error:
        return error.cause
    return ""


def _should_see(model: ModelSpec, weights: Weights, record: Record | None) -> bool:
    if record and isinstance(record.vision, bool):
        return record.vision
    if weights.kind != "chat":
        return False
    if weights.quant == "full":
        return has_vision_tower(read_json(Path(model.path, "config.json"))) and weights.vision_size > 0
    if record and record.source == "quantized" and (original := _original(record)):
        return can_add_vision(read_json(original / "config.json"), model.quant)
    if entry := catalog.entry_of(model.id):
        return entry.vision
    if weights.family.startswith("gemma3") and weights.shape.hidden < _SMALLEST_GEMMA_3:
        return False
    return bool(_SEEING_FAMILY.fullmatch(weights.family) or _SEEING_NAME.search(Path(model.id).name.lower()))


def _original(record: Record) -> Path | None:
    """The folder that a model was quantized from, if it is still here."""
    name = parse(record.id)
    places = [Path(name.base)] if name.is_path else hub_cache.snapshots(name.base, name.revision)
    return next((place for place in places if (place / "config.json").is_file()), None)


def _how_to_add(model: ModelSpec, record: Record | None, part: str) -> str:
    name, path = parse(model.id), Path(model.path)
    pull, settings = f"`localchat pull {shlex.quote(model.id)}`", " or ".join(PROCESSOR_FILES)
    if not name.is_path:
        if record or hub_cache.snapshot_of(path):
            return f"Add the {part} with {pull}."
        if not is_hub_id(name.base):  # Ollama's
            same = (
                entry for entry in catalog.entries() if identify_repo(entry.repo)[:3] == identify_repo(model.id)[:3]
            )
            if not (entry := next(same, None)):
                return _offer_another()
            pull = f"`localchat pull {entry.name}`"
        return f"Get a copy that has the {part} with {pull}."
    if record and (original := _original(record)):
        if has_processor(original):
            return f"Add the {part} with {pull}."
        return f"Copy {settings} from the model's repo into {original}, and run {pull}."
    if model.backend == "gguf" and not record:
        return f"Download the mmproj file from the model's repo, and save it as {path.with_name(f'mmproj-{path.name}')}"
    if model.quant == "full":
        return f"Copy {settings} from the model's repo into {path}"
    return f"Make it again from the full-size model, with `localchat quantize MODEL {model.quant}`."


def _offer_another() -> str:
    seeing = [
        model
        for model in installed()
        if (model.spec.backend == "torch" or has_mtmd()) and model.vision and not model.broken
    ]
    if seeing:
        best = max(seeing, key=lambda model: (model.record.is_own, model.weights.parameters))
        return f"Use an installed model that can, such as `{best.record.id}`."
    variants = [variant for variant in catalog.variants(gguf=has_mtmd()) if variant.entry.vision]
    pick = next((variant for variant in variants if variant.is_comfortable), variants[-1])
    return f"Get one that can with `localchat pull {pick.model}`."
