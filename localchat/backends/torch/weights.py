"""Loads the text model in a folder of safetensors. Never reads a pickle, and never runs a repo's own code."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from localchat.backends.base import ModelText
from localchat.backends.folder_text import read_text
from localchat.backends.kernels.library import Kernels
from localchat.backends.offload import Offload
from localchat.backends.torch.offload import device_map, dispatch
from localchat.backends.torch.quantized import load_quantized
from localchat.errors import ModelError, first_line

LOCAL_ONLY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# Where checkpoints with a vision or audio tower keep their text model.
_TEXT_PART = {r"^model\.(?:language|text)_model\.": "model.", r"^language_model\.(model|lm_head)\.": r"\1."}


def load_model(path: Path, device: str, dtype: torch.dtype, kernels: Kernels | None = None) -> Any:
    """A causal language model in eval mode, computing in `dtype`, from a full-size or a quantized folder."""
    config = _generator_config(path)
    if hasattr(config, "localchat_quant"):
        return load_quantized(path, config, device, dtype, kernels)
    return load_full(path, dtype).to(device)


def load_split(path: Path, gpu: str, dtype: torch.dtype, offload: Offload) -> Any:
    """The same, with only part of it on the `gpu`. It takes its inputs on the CPU."""
    config = _generator_config(path)
    with torch.device("meta"):
        devices = device_map(AutoModelForCausalLM.from_config(config), offload, gpu)
    if hasattr(config, "localchat_quant"):
        model = load_quantized(path, config, "cpu", dtype, None, devices)
    else:
        model = load_full(path, dtype)
    dispatch(model, devices)
    return model


def load_full(path: Path, dtype: torch.dtype | str) -> Any:
    """On the CPU. Weights that are stored in `dtype` stay mapped from their files."""
    hint = "Check that it is a chat model, and download it again."
    return load_weights(AutoModelForCausalLM, path, _generator_config(path), dtype, _TEXT_PART, hint)


def load_weights(
    kind: Any, path: Path, config: Any, dtype: torch.dtype | str, renames: dict[str, str], hint: str
) -> Any:
    """A model of the class `kind`, with every tensor that it needs. `hint` is for when the folder lacks one."""
    try:
        model, found = kind.from_pretrained(
            path,
            config=config,
            dtype=dtype,
            key_mapping=renames,
            use_safetensors=True,
            ignore_mismatched_sizes=True,  # so that they are named below
            output_loading_info=True,
            **LOCAL_ONLY,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise ModelError(f"Cannot load the weights in {path}: {first_line(error)}.", "Download them again.") from error
    # transformers fills these with random numbers and carries on.
    if wrong := sorted([*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])]):
        raise ModelError(f"{path} lacks {wrong[0]}, or has it in another shape.", hint)
    return model.requires_grad_(False)


def load_text(path: Path) -> ModelText:
    """transformers converts the tokenizer of an older folder, which has no tokenizer.json."""
    if (path / "tokenizer.json").exists():
        return read_text(path)
    return read_text(path, AutoTokenizer.from_pretrained(path, **LOCAL_ONLY).backend_tokenizer)


def read_config(path: Path) -> Any:
    """The configuration of the folder's text model."""
    config = read_whole_config(path).get_text_config(decoder=True)
    config.transformers_weights = None
    return config


def read_whole_config(path: Path) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        # A config may name an attention kernel to fetch from the hub; None leaves the choice to transformers.
        whole = AutoConfig.from_pretrained(path, attn_implementation=None, experts_implementation=None, **LOCAL_ONLY)
    except Exception as error:  # its validators raise errors of their own
        raise ModelError(
            f"transformers cannot use {path / 'config.json'}: {first_line(error)}.", "Try a GGUF of this model."
        ) from error
    if getattr(whole, "quantization_config", None):
        raise ModelError(f"{path} was quantized for another library.", "Use the full-size model, or a GGUF of it.")
    whole.transformers_weights = None  # it may name a pickle
    return whole


def _generator_config(path: Path) -> Any:
    config = read_config(path)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ModelError(
            f"{path} holds a {config.model_type} model, which does not generate text.", "Pick a chat model."
        )
    return config
