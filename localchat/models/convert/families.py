"""The model families that can be converted, and how llama.cpp's layout of each differs from transformers'."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from localchat.errors import ModelError
from localchat.models.convert import granite, qwen35
from localchat.models.convert.checkpoint import Floats, StoredTensor

T = TypeVar("T")
Config = dict[str, Any]
Edit = Callable[[Floats, Config], Floats]

_MODEL_NAMES = {"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output"}
_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_TENSOR = re.compile(r"(?:model\.)?(?:(?:language|text)_model\.)?(?:layers\.(\d+)\.)?(.+?)(\.weight|\.bias)?")
# Vision towers, MTP heads that llama.cpp cannot run, and a table that old checkpoints stored but nothing reads.
_UNUSED = re.compile(r"(model\.)?(visual|vision_model|connector|mtp)\.|.*\.rotary_emb\.inv_freq")
_MTP_HEAD = re.compile(r"^(model\.)?mtp\.(layers\.0\.)?")


@dataclass(frozen=True)
class Family:
    architecture: str  # llama.cpp's name
    defaults: Config = field(default_factory=dict)  # what transformers assumes where config.json is silent
    names: Mapping[str, str] = field(default_factory=dict)  # of a layer's tensors, over _LAYER_NAMES
    edits: Mapping[str, Edit] = field(default_factory=dict)  # by GGUF name, without its layer and suffix
    metadata: Callable[[Config], Config] = lambda config: {}
    rearrange: Callable[[str, StoredTensor], dict[str, StoredTensor]] = lambda name, tensor: {name: tensor}

    def place(self, name: str) -> tuple[str, Edit | None] | None:
        """A checkpoint tensor's GGUF name and the edit that it needs, or None if a text model has no use for it."""
        match = _TENSOR.fullmatch(name)
        if match is None or _UNUSED.match(name):
            return None
        layer, stem, suffix = match.groups("")
        target = ({**_LAYER_NAMES, **self.names} if layer else _MODEL_NAMES).get(stem)
        if target is None:
            raise unsupported(f"a {self.architecture} model with the tensor {name}")
        return (f"blk.{layer}." if layer else "") + target + suffix, self.edits.get(target)


def _pair_rotary_halves(tensor: Floats, config: Config) -> Floats:
    """transformers rotates a head's dimension i with i + half; llama.cpp's Llama rotates neighbours."""
    halves = tensor.reshape(-1, 2, config["head_dim"] // 2, *tensor.shape[1:])
    return halves.swapaxes(1, 2).reshape(tensor.shape)


_PAIRED = {"attn_q": _pair_rotary_halves, "attn_k": _pair_rotary_halves}
_LLAMA = Family("llama", edits=_PAIRED)
_QWEN35 = Family("qwen35", qwen35.DEFAULTS, qwen35.NAMES, qwen35.EDITS, qwen35.metadata)
_GRANITE = Family(
    "granite", granite.DEFAULTS, granite.NAMES, _PAIRED | granite.EDITS, granite.metadata, granite.rearrange
)

FAMILIES = {
    "llama": _LLAMA,
    "mistral": Family("llama", {"sliding_window": 4096}, edits=_PAIRED),
    "smollm3": Family("smollm3", {"rope_theta": 2e6}, edits=_PAIRED),
    "idefics3": _LLAMA,
    "smolvlm": _LLAMA,
    "qwen2": Family("qwen2"),
    "qwen3": Family("qwen3", {"head_dim": 128}),
    "qwen3_5": _QWEN35,
    "qwen3_5_text": _QWEN35,
    "granite": _GRANITE,
    "granitemoehybrid": _GRANITE,
}
_REQUIRED = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "max_position_embeddings",
)


def describe(raw: Config) -> tuple[Family, Config]:
    """A config.json's family, and its text model's settings, flat and with the defaults filled in."""
    family = FAMILIES.get(str(raw.get("model_type")))
    if family is None:
        raise unsupported(f"{raw.get('model_type') or 'untyped'} models, only {', '.join(FAMILIES)}")
    config = {"rope_theta": 1e4, "rms_norm_eps": 1e-6, **family.defaults, **raw, **(raw.get("text_config") or {})}
    if family is _LLAMA and config["model_type"] not in ("llama", raw["model_type"]):
        raise unsupported(f"{raw['model_type']} around a {config['model_type']} text model")
    # In a vision model, the output layer is the whole model's.
    config["tie_word_embeddings"] = raw.get("tie_word_embeddings", config.get("tie_word_embeddings"))
    config |= config.get("rope_scaling") or config.get("rope_parameters") or {}
    for key in _REQUIRED:
        if not isinstance(config.get(key), int) or config[key] < 1:
            raise ModelError(f"The model's config.json has no usable {key}.", "Download the model again.")
    config["rope_type"] = config.get("rope_type") or config.get("type") or "default"
    config["num_key_value_heads"] = config.get("num_key_value_heads") or config["num_attention_heads"]
    config["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    if config["rope_type"] not in ("default", "linear", "yarn", "llama3"):
        raise unsupported(f"a model with {config['rope_type']} rope scaling")
    if config.get("hidden_act", "silu") != "silu":
        raise unsupported(f"a model with the activation {config['hidden_act']}")
    if config.get("num_local_experts"):
        raise unsupported("a mixture of experts")
    if family is _GRANITE and any(granite.mamba_layers(config)):
        if (config.get("mamba_expand"), config.get("mamba_n_groups")) != (2, 1):
            raise unsupported("Mamba layers of this shape")
        family = replace(family, architecture="granitehybrid")
    return family, config


def with_mtp_head(tensors: dict[str, T], family: Family, config: Config) -> tuple[dict[str, T], Config]:
    """An MTP head of one layer becomes the layer after the model's last, which is where llama.cpp looks for it."""
    head = [name for name in tensors if _MTP_HEAD.match(name)]
    if "fc" not in family.names or not head or any("mtp.layers.1." in name for name in head):
        return tensors, config | {"mtp_layers": 0}
    layer = f"layers.{config['num_hidden_layers']}."
    return {_MTP_HEAD.sub(layer, name): tensor for name, tensor in tensors.items()}, config | {"mtp_layers": 1}


def model_metadata(family: Family, config: Config) -> Config:
    """GGUF keys, without the architecture's prefix."""
    context = config["max_position_embeddings"]
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        # llama.cpp gives these families full attention, which is the same thing only this far.
        context = min(context, config["sliding_window"])
    metadata = {
        "vocab_size": config["vocab_size"],
        "context_length": context,
        "block_count": config["num_hidden_layers"] + config.get("mtp_layers", 0),
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "rope.dimension_count": int(config["head_dim"] * (config.get("partial_rotary_factor") or 1)),
        "rope.freq_base": float(config["rope_theta"]),
    }
    if config.get("mtp_layers"):
        metadata["nextn_predict_layers"] = config["mtp_layers"]
    if config["rope_type"] in ("linear", "yarn"):
        metadata["rope.scaling.type"] = config["rope_type"]
        metadata["rope.scaling.factor"] = float(config["factor"])
    if config["rope_type"] == "yarn":
        metadata["rope.scaling.original_context_length"] = config.get("original_max_position_embeddings", context)
    return metadata | family.metadata(config)


def llama3_rope_divisors(config: Config) -> Floats:
    """Llama 3 slows its slow rotations by `factor`, leaves the fast ones alone, and blends those between."""
    frequencies = config["rope_theta"] ** -(np.arange(0, config["head_dim"], 2) / config["head_dim"])
    turns = config["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    kept = np.interp(turns, [config["low_freq_factor"], config["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / config["factor"]), np.float32)


def unsupported(what: str) -> ModelError:
    return ModelError(
        f"The GGUF converter cannot convert {what}.",
        "Use the tag :int8 or :int4, which run on torch, or find a ready GGUF with `localchat search`.",
    )
