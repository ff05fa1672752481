"""Moving cached keys to earlier positions, by undoing part of their rotary embedding."""

from typing import Any

import torch

from localchat.backends.torch.cache import GrowingLayer

# These rotate the two halves of each head, after any norm, by angles that do not depend on the length.
_FAMILIES = {"llama", "mistral", "qwen2", "qwen3", "smollm3"}
_FIXED_ROPES = {"default", "linear", "llama3", "yarn"}


def rope_frequencies(model: Any) -> list[torch.Tensor | None] | None:
    """Each layer's angles per position (None where it has no rotary embedding), or None if keys cannot be moved."""
    config = model.config
    if config.model_type not in _FAMILIES or config.rope_parameters.get("rope_type") not in _FIXED_ROPES:
        return None
    frequencies = model.get_decoder().rotary_emb.inv_freq.cpu().double()  # MPS cannot do both in one `to`
    uses_rope = getattr(config, "no_rope_layers", None) or [1] * config.num_hidden_layers  # 1 means that it does
    return [frequencies if used else None for used in uses_rope[: config.num_hidden_layers]]


def shift_layer(layer: GrowingLayer, start: int, end: int, distance: int, frequencies: torch.Tensor | None) -> None:
    """Remove the entries [start, end), and move the later ones `distance` positions back."""
    keys, values = layer.keys[:, :, end:].to(torch.float32, copy=True), layer.values[:, :, end:].clone()
    if frequencies is not None:
        angles = -distance * frequencies
        cos, sin = angles.cos().float().to(keys.device), angles.sin().float().to(keys.device)
        low, high = keys.chunk(2, dim=-1)
        keys = torch.cat((low * cos - high * sin, high * cos + low * sin), dim=-1)
    layer.truncate(start)
    layer.update(keys.to(layer.keys.dtype), values)
