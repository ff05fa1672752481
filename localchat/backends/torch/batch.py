"""Several sequences in one forward pass.

Their tokens are laid end to end as a single row, so the weights are read once for them all. Only the layers that look
at earlier tokens take the row apart again, each sequence with its own cache. transformers is not patched: it is given
a cache and an attention function.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from localchat.backends.base import Step
from localchat.backends.kernels.library import Kernels
from localchat.backends.torch.own_kernels import can_attend, own_attention

# Their attention to text is causal or sliding and nothing more, and they hand it what the cache returns untouched.
FAMILIES = {
    *("llama", "mistral", "smollm3", "granite", "qwen2", "qwen3", "qwen3_moe", "qwen3_5_text"),
    *("gemma3_text", "gemma4_text", "gemma4_unified_text", "granitemoehybrid"),
}
# A tile's tokens see each other in all of these models' layers. In Gemma 4 they do so only in the sliding ones.
_BIDIRECTIONAL_IN_FULL_LAYERS = {"gemma3_text"}
_LENGTH_DEPENDENT_ROPES = ("dynamic", "longrope")
_ATTENTION = "localchat"
# A Mamba layer pads each step to whole chunks. The usual 256 suits a fused GPU kernel, and is slow in plain torch.
_MAMBA_CHUNK = 32


class _Keys(NamedTuple):
    """What the model takes for a layer's keys."""

    each: list[torch.Tensor]  # (1, kv_heads, length, size) for each sequence, its new tokens last
    window: int  # 0 for all of them
    batch: "BatchCache"


class BatchCache:
    """The cache of one forward pass."""

    def __init__(self, caches: Sequence[Any], steps: Sequence[Step], kernels: Kernels | None) -> None:
        self.caches, self.kernels = caches, kernels
        self.counts = [len(step.tokens) for step in steps]
        self.are_causal = [step.image is None or step.image.tile.is_causal for step in steps]

    def split(self, states: torch.Tensor, axis: int) -> Sequence[torch.Tensor]:
        return states.split_with_sizes(self.counts, axis) if len(self.counts) > 1 else (states,)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, index: int, **_: Any
    ) -> tuple[_Keys, list[torch.Tensor]]:
        layers = [cache.layers[index] for cache in self.caches]
        new = zip(layers, self.split(keys, 2), self.split(values, 2), strict=True)
        held = [layer.update(*own) for layer, *own in new]
        window = layers[0].sliding_window if layers[0].is_sliding else 0
        return _Keys([pair[0] for pair in held], window, self), [pair[1] for pair in held]


class _PerSequence(nn.Module):
    """A recurrent layer, run for each sequence with its own state."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, hidden_states: torch.Tensor, cache: BatchCache, **_: Any) -> torch.Tensor:
        parts = zip(cache.split(hidden_states, 1), cache.caches, strict=True)
        return _joined([self.layer(hidden_states=states, cache=own) for states, own in parts])


def prepare(model: Any) -> bool:
    """If True, the model from now on takes a BatchCache as its cache, and no other."""
    config = model.config
    if config.model_type not in FAMILIES or config.rope_parameters.get("rope_type") in _LENGTH_DEPENDENT_ROPES:
        return False
    model.set_attn_implementation(_ATTENTION)
    for layer in model.get_decoder().layers:
        if hasattr(layer, "linear_attn"):
            layer.linear_attn = _PerSequence(layer.linear_attn)
        elif getattr(layer, "mamba", None):
            layer.mamba.chunk_size = _MAMBA_CHUNK
            layer.mamba = _PerSequence(layer.mamba)
    return True


def _attention(
    module: Any,
    query: torch.Tensor,
    keys: _Keys,
    values: list[torch.Tensor],
    _mask: None,
    scaling: float,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    kernels, parts = keys.batch.kernels, []
    sequences = zip(keys.batch.split(query, 2), keys.each, values, strict=True)
    for one, is_causal in zip(sequences, keys.batch.are_causal, strict=True):
        mask = None
        if not is_causal and (keys.window or module.config.model_type in _BIDIRECTIONAL_IN_FULL_LAYERS):
            mask = _tile_mask(one[0].shape[2], one[1].shape[2], keys.window, query.device)
        if kernels and can_attend(*one):
            parts.append(own_attention(kernels, *one, scaling, keys.window, mask))
        else:
            if mask is None:
                mask = _causal_mask(one[0].shape[2], one[1].shape[2], keys.window, query.device)
            parts.append(sdpa_attention_forward(module, *one, mask, scaling=scaling, is_causal=True)[0])
    return _joined(parts), None


@lru_cache(maxsize=8)  # the layers of a step share it
def _causal_mask(tokens: int, length: int, window: int, device: torch.device) -> torch.Tensor | None:
    """None where torch needs none, which lets it use its fastest kernels."""
    if tokens in (1, length) and not 0 < window < length:
        return None
    seen = torch.ones(tokens, length, dtype=torch.bool, device=device).tril(length - tokens)
    return (seen.triu(length - tokens - window + 1) if window else seen)[None, None]


def _tile_mask(tokens: int, length: int, window: int, device: torch.device) -> torch.Tensor:
    """A token sees all later ones in its tile, but no further back than the window, even within the tile."""
    seen = torch.ones(tokens, length, dtype=torch.bool, device=device)
    return (seen.triu(length - tokens - window + 1) if window else seen)[None, None]


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


AttentionInterface.register(_ATTENTION, _attention)
