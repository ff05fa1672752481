"""Loads the vision tower and the connector of a model, without the rest of it."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers

from localchat.backends.kernels.library import Kernels
from localchat.backends.torch.matrix import GROUP, rotate, round_8
from localchat.backends.torch.own_kernels import own_linear
from localchat.backends.torch.quantized import QuantizedLinear
from localchat.backends.torch.weights import load_weights, read_whole_config

_OTHER_PARTS = ("language_model", "text_model", "audio_tower", "embed_audio")
# transformers knows these names of Gemma 4 12B's files, but uses them only for its own classes.
_RENAMES = {
    "gemma4_unified": {
        r"vision_embedder\.": "embed_vision.",
        r"embed_vision\.embedding_projection": "embed_vision.multimodal_embedder.embedding_projection",
    }
}


def load_tower(path: Path, dtype: torch.dtype) -> Any:
    """On the CPU. Of the model's methods, only `get_image_features` works."""
    config = read_whole_config(path)
    whole: Any = transformers.MODEL_MAPPING[type(config)]

    class Tower(whole):  # type: ignore[misc]
        def post_init(self) -> None:
            """Its parts have no memory yet."""
            for name in _OTHER_PARTS:
                setattr(self, name, None)
            super().post_init()

    renames = _RENAMES.get(config.model_type, {})
    return load_weights(Tower, path, config, dtype, renames, "Remove the model, and pull it again.")


def quantize_tower(tower: Any, kernels: Kernels) -> None:
    """Round the matrices of its repeated layers to int8, for our kernels. The way in and the connector stay exact."""
    for name in [name for name, module in tower.named_modules() if type(module) is torch.nn.Linear]:
        old = tower.get_submodule(name)
        if re.search(r"\.\d+\.", name) and old.in_features % GROUP == 0:
            multiply = own_linear(kernels, round_8(rotate(old.weight)))
            tower.set_submodule(name, QuantizedLinear(multiply, old, old.weight.new_empty(0), {}))
