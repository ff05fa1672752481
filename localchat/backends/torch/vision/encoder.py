"""A folder's vision weights behind the image encoder interface."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from localchat import hardware
from localchat.backends.base import BackendSetup
from localchat.backends.torch.vision.gemma import Gemma3Processor, Gemma4Processor, Gemma4UnifiedProcessor
from localchat.backends.torch.vision.processor import FamilyProcessor, TowerInputs
from localchat.backends.torch.vision.qwen import QwenProcessor
from localchat.backends.torch.vision.smolvlm import SmolVlmProcessor
from localchat.backends.torch.vision.tower import load_tower, quantize_tower
from localchat.backends.torch.weights import read_whole_config
from localchat.backends.vision import Embeddings, ImageEncoder, Tile
from localchat.errors import ModelError, ran_out_of_memory
from localchat.prompt.tokenizer import Tokenizer

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

PROCESSORS: dict[str, type[FamilyProcessor]] = {
    "idefics3": SmolVlmProcessor,
    "smolvlm": SmolVlmProcessor,
    "qwen3_5": QwenProcessor,
    "qwen3_5_moe": QwenProcessor,
    "gemma3": Gemma3Processor,
    "gemma4": Gemma4Processor,
    "gemma4_unified": Gemma4UnifiedProcessor,
}


class TorchImageEncoder(ImageEncoder):
    """The tower is loaded for the first tile, so a chat whose images are all cached never waits for it."""

    def __init__(
        self, path: Path, tokenizer: Tokenizer, width: int, window: int, setup: BackendSetup, threads: int
    ) -> None:
        """`tokenizer` and `width` are the text model's. With kernels in `setup`, the tower may be rounded to int8."""
        config = read_whole_config(path)
        if config.model_type not in PROCESSORS or config.vision_config is None:
            raise ModelError(
                f"The torch backend cannot show images to a {config.model_type} model.", "Try a GGUF of it."
            )
        if config.text_config.hidden_size != width:
            raise ModelError(f"{path} has another model's vision weights.", "Remove the model, and pull it again.")
        self._processor = PROCESSORS[config.model_type](path, config, tokenizer, window)
        self._path, self._threads, self._setups = path, threads, _setups(setup)
        self._tower: Any = None

    def layout(self, width: int, height: int) -> list[int | Tile]:
        return self._processor.layout(width, height)

    def prepare(self, picture: "Picture") -> Callable[[int], Embeddings]:
        tiles = self._processor.tiles(picture)
        return lambda number: self._encode(tiles[number])

    def close(self) -> None:
        self._tower = None

    def _encode(self, inputs: TowerInputs) -> Embeddings:
        """A setup that overflows, or that the GPU has no room for, gives way to the next for good."""
        torch.set_num_threads(self._threads)  # the text model may leave torch only some
        while True:
            setup = self._setups[0]
            try:
                if (embeddings := self._run(inputs, setup)).isfinite().all():
                    return embeddings.numpy()
            except RuntimeError as error:
                if setup.device == "cpu" or not ran_out_of_memory(error):
                    raise
            if len(self._setups) == 1:
                raise ModelError(
                    f"The vision weights in {self._path} gave values that are not numbers.",
                    "Remove the model, and pull it again.",
                )
            self._tower, self._setups = None, self._setups[1:]

    @torch.inference_mode()
    def _run(self, inputs: TowerInputs, setup: BackendSetup) -> torch.Tensor:
        if self._tower is None:
            self._tower = load_tower(self._path, getattr(torch, setup.dtype)).to(setup.device)
            if setup.kernels:
                quantize_tower(self._tower, setup.kernels)
        features = self._tower.get_image_features(**{name: value.to(setup.device) for name, value in inputs.items()})
        embeddings: torch.Tensor = features.pooler_output[0]
        return embeddings.float().cpu()


def _setups(model: BackendSetup) -> list[BackendSetup]:
    """Fastest first. A CPU is quick in no 16-bit type but a native bfloat16."""
    dtype = model.dtype
    if model.device == "cpu" and dtype != "float32":
        dtype = "bfloat16" if hardware.cpu_has_bfloat16() else "float32"
    kernels = model.kernels if (model.device, dtype) == ("cpu", "float32") else None  # native bfloat16 beats int8
    tried = (model.device, dtype, kernels), (model.device, "float32", None), ("cpu", "float32", None)
    return [BackendSetup(*fields) for fields in dict.fromkeys(tried)]
