"""Makes smaller weights from a folder of full-size safetensors."""

import glob
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from localchat.backends.builds import require_gguf
from localchat.backends.signature import VISION_FOLDER
from localchat.errors import ModelError, StorageError
from localchat.messages import Notice, Progress, Report
from localchat.models.convert.families import describe
from localchat.models.convert.projectors import VISION_PHASE, can_write_projector
from localchat.models.convert.vocabulary import text_metadata
from localchat.models.files import delete_tree, read_json
from localchat.models.isolated import run_isolated
from localchat.models.names import backend_for
from localchat.models.quants import UNIFORM_TYPES
from localchat.models.torch.vision_folder import write_vision_folder
from localchat.models.vision import has_vision_tower
from localchat.models.weights import examine

TORCH_TYPES = ("int8", "int4")
# All that llama.cpp can make of a dense model without calibration data.
GGUF_TYPES = (
    *("f32", "f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0"),
    *("q4_k_m", "q4_k_s", "q4_1", "q4_0", "iq4_nl", "iq4_xs"),
    *("q3_k_l", "q3_k_m", "q3_k_s", "iq3_m", "iq3_s", "q2_k", "q2_0", "q1_0", "tq2_0", "tq1_0"),
)
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


def check_supported(config: dict[str, Any], quant: str) -> None:
    """Refuse what `quantize` would, from the model's config.json alone."""
    if quant not in TORCH_TYPES + GGUF_TYPES:
        raise ModelError(
            f"localchat cannot make {quant}.",
            f"Choose from: {', '.join(TORCH_TYPES + GGUF_TYPES)}. For llama.cpp's other types, which need calibration "
            "data, look for a ready GGUF with `localchat search`.",
        )
    if config.get("quantization_config") or config.get("localchat_quant"):
        raise ModelError("This model is quantized already.", "Start from the full-size one.")
    if quant in GGUF_TYPES:
        require_gguf()
        describe(config)
    elif any((config.get("text_config") or config).get(key) for key in _EXPERT_COUNTS):
        raise ModelError(f"{quant} cannot shrink a mixture of experts.", "Use :full, or a ready GGUF of this model.")


def check_tokenizer(source: Path, quant: str) -> None:
    """Refuse what `quantize` would, from a folder that has everything but the weights."""
    if quant in GGUF_TYPES:
        text_metadata(source, describe(read_json(source / "config.json"))[1]["vocab_size"])


def can_add_vision(config: dict[str, Any], quant: str) -> bool:
    """Whether `quantize` keeps this model's image encoder, from its config.json alone."""
    if backend_for(quant) == "gguf":
        return can_write_projector(config)
    return quant in TORCH_TYPES and has_vision_tower(config)


def scratch_bytes(parameters: int, quant: str) -> int:
    """The disk that is taken only while quantizing: llama.cpp makes its mixed types from a 16-bit GGUF file."""
    return 0 if quant in TORCH_TYPES + UNIFORM_TYPES else 2 * parameters


def quantize(source: Path, quant: str, target: Path, report: Report) -> None:
    """Write `target`, a .gguf file or a folder, whole or not at all. `report` may raise to cancel.

    The image encoder goes with it where it can, as `add_vision` says.
    """
    config = read_json(source / "config.json")
    check_supported(config, quant)
    writer = "convert.writer:convert" if quant in GGUF_TYPES else "torch.quantizer:write_quantized"
    with _workspace(target) as folder:
        made, vision = folder / "weights", folder / "vision"
        function, phase = f"localchat.models.{writer}", f"making {quant}"
        run_isolated(function, source, quant, made, phase=phase, report=report, backend=backend_for(quant))
        if can_add_vision(config, quant):
            try:
                _write_vision(source, quant, vision, report)
            except ModelError as error:
                delete_tree(vision)
                report(Notice(f"This copy will not see images. {error}"))
        if vision.exists():
            vision.replace(_vision_path(made if made.is_dir() else target))
        elif made.is_file():
            _vision_path(target).unlink(missing_ok=True)  # it was made for the weights that these replace
        _replace(made, target)


def add_vision(source: Path, target: Path, report: Report) -> None:
    """Give weights that exist their source's image encoder: a `vision` folder inside, or a projector beside a file."""
    config, quant = read_json(source / "config.json"), examine(target).quant
    if not can_add_vision(config, quant):
        raise ModelError(
            f"localchat cannot add an image encoder from {source} to {quant} weights.",
            "Use the tag :full, or a ready GGUF that comes with a projector.",
        )
    if target.is_file():
        require_gguf()
    with _workspace(target) as folder:
        _write_vision(source, quant, folder / "vision", report)
        _replace(folder / "vision", _vision_path(target))


def _write_vision(source: Path, quant: str, target: Path, report: Callable[[Progress], None]) -> None:
    if quant in TORCH_TYPES:
        write_vision_folder(source, target, report)
    else:
        function = "localchat.models.convert.writer:write_projector"
        run_isolated(function, source, quant, target, phase=VISION_PHASE, report=report)


def _vision_path(weights: Path) -> Path:
    return weights / VISION_FOLDER if weights.is_dir() else weights.with_name(f"mmproj-{weights.name}")


def _replace(made: Path, target: Path) -> None:
    """A folder in the way goes to the workspace, and is deleted with it."""
    if target.is_dir():
        target.rename(made.with_name("replaced"))
    made.replace(target)


@contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, named for this process so that a later run can clear up after a killed one."""
    prefix = f".{target.name}.partial-"
    for old in target.parent.glob(f"{glob.escape(prefix)}*"):
        owner = old.name.removeprefix(prefix).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(old, ignore_errors=True)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Windows may hold a killed process's files a moment longer.
        with TemporaryDirectory(None, f"{prefix}{os.getpid()}-", target.parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise StorageError(
            f"Cannot write {target}: {error}.", "Check the folder's free space and permissions."
        ) from error
