"""Qwen3.5's linear-attention layers, as llama.cpp lays them out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from localchat.models.convert.checkpoint import Floats

DEFAULTS = {
    "head_dim": 256,
    "partial_rotary_factor": 0.25,
    "mrope_section": [11, 11, 10],
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
NAMES = {
    "post_attention_layernorm": "post_attention_norm",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    # The MTP head's own tensors.
    "fc": "nextn.eh_proj",
    "pre_fc_norm_embedding": "nextn.enorm",
    "pre_fc_norm_hidden": "nextn.hnorm",
    "norm": "nextn.shared_head_norm",
}


def metadata(config: dict[str, Any]) -> dict[str, Any]:
    interval = config["full_attention_interval"]
    recurrent = [kind == "linear_attention" for kind in config.get("layer_types") or ()]
    recurrent = recurrent or [bool((i + 1) % interval) for i in range(config["num_hidden_layers"])]
    return {
        "rope.dimension_sections": [*config["mrope_section"], 0][:4],
        "full_attention_interval": interval,
        "attention.recurrent_layers": recurrent + [False] * config.get("mtp_layers", 0),
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.state_size": config["linear_key_head_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.time_step_rank": config["linear_num_value_heads"],
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
    }


def _interleave_value_heads(tensor: Floats, config: dict[str, Any]) -> Floats:
    """transformers keeps the value heads of one key head together; llama.cpp interleaves them."""
    keys = config["linear_num_key_heads"]
    return tensor.reshape(keys, config["linear_num_value_heads"] // keys, -1).swapaxes(0, 1).reshape(tensor.shape)


def _interleave_qkv_values(tensor: Floats, config: dict[str, Any]) -> Floats:
    start = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
    return np.concatenate([tensor[:start], _interleave_value_heads(tensor[start:], config)])


def _add_one(tensor: Floats, config: dict[str, Any]) -> Floats:
    """These norms are stored as offsets from 1."""
    return tensor + 1


EDITS: dict[str, Callable[[Floats, dict[str, Any]], Floats]] = {
    **dict.fromkeys(("attn_norm", "post_attention_norm", "attn_q_norm", "attn_k_norm", "output_norm"), _add_one),
    **dict.fromkeys(("nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"), _add_one),
    **dict.fromkeys(("attn_gate", "ssm_alpha", "ssm_beta", "ssm_dt.bias"), _interleave_value_heads),
    "attn_qkv": _interleave_qkv_values,
    "ssm_conv1d": _interleave_qkv_values,
    "ssm_a": lambda tensor, config: -np.exp(_interleave_value_heads(tensor, config)),
    "ssm_out": lambda tensor, config: _interleave_value_heads(tensor.T, config).T,
}
