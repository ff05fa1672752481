"""Whether a model can see, and where its vision weights are."""

from pathlib import Path

from localchat.errors import InputError
from localchat.messages import ModelSpec

VISION_FOLDER = "vision"  # in an int8 or int4 folder


def can_see(model: ModelSpec) -> bool:
    """Whether a local model has its vision weights."""
    return _vision_weights(Path(model.path)) is not None


def require_vision(model: ModelSpec) -> Path:
    """A local model's projector, or the folder with its vision weights. The error says what to do without them."""
    if path := _vision_weights(Path(model.path)):
        return path
    raise InputError(f"{model.id} cannot see images.", "Choose a model that can.")


def _vision_weights(path: Path) -> Path | None:
    if path.is_file():
        return next(path.parent.glob("mmproj*.gguf"), None)
    return next((one for one in (path / VISION_FOLDER, path) if (one / "preprocessor_config.json").exists()), None)
