"""Granite's multipliers, and Granite 4's Mamba layers, as llama.cpp lays them out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from localchat.models.convert.checkpoint import Floats, StoredTensor

DEFAULTS = dict.fromkeys(("attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling"), 1)
NAMES = {
    "shared_mlp.gate": "ffn_gate",
    "shared_mlp.up": "ffn_up",
    "shared_mlp.output_linear": "ffn_down",
    "mamba.in_proj": "ssm_in",
    "mamba.conv1d": "ssm_conv1d",
    "mamba.dt_bias": "ssm_dt.bias",
    "mamba.A_log": "ssm_a",
    "mamba.D": "ssm_d",
    "mamba.norm": "ssm_norm",
    "mamba.out_proj": "ssm_out",
}
EDITS: dict[str, Callable[[Floats, dict[str, Any]], Floats]] = {"ssm_a": lambda tensor, config: -np.exp(tensor)}


def mamba_layers(config: dict[str, Any]) -> list[bool]:
    return [kind in ("mamba", "linear_attention") for kind in config.get("layer_types") or ()]


def metadata(config: dict[str, Any]) -> dict[str, Any]:
    keys = {
        "feed_forward_length": config.get("shared_intermediate_size") or config["intermediate_size"],
        "attention.scale": float(config["attention_multiplier"]),
        "embedding_scale": float(config["embedding_multiplier"]),
        "residual_scale": float(config["residual_multiplier"]),
        "logit_scale": float(config["logits_scaling"]),
        # llama.cpp takes this key as the switch for Granite's rotary positions.
        "rope.scaling.finetuned": config["model_type"] == "granite" or config.get("position_embedding_type") == "rope",
    }
    if not any(recurrent := mamba_layers(config)):
        return keys
    return keys | {
        "attention.head_count_kv": [0 if mamba else config["num_key_value_heads"] for mamba in recurrent],
        "ssm.conv_kernel": config["mamba_d_conv"],
        "ssm.state_size": config["mamba_d_state"],
        "ssm.group_count": config["mamba_n_groups"],
        "ssm.time_step_rank": config["mamba_n_heads"],
        "ssm.inner_size": config["mamba_expand"] * config["hidden_size"],
    }


def rearrange(name: str, tensor: StoredTensor) -> dict[str, StoredTensor]:
    """The gate and up projections are stored as one. llama.cpp wants two, and a column for each Mamba head's scalar."""
    if name.endswith("shared_mlp.input_linear.weight"):
        return dict(zip((name.replace("input_linear", part) for part in ("gate", "up")), tensor.halves(), strict=True))
    return {name: replace(tensor, shape=(*tensor.shape, 1)) if name.endswith((".A_log", ".D")) else tensor}
