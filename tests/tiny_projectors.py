"""The models of tiny_vision as float32 GGUF files. The converter offers no Gemma, but its parts can write these."""

import re
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save_file

from localchat.models.convert.families import Family
from localchat.models.convert.vocabulary import text_metadata
from localchat.models.convert.writer import Tensor, convert, write_gguf, write_projector
from localchat.models.files import read_json
from tests.tiny_vision import tiny_vision_model

_TEXT = Family(
    "gemma4",
    names={
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
        "layer_scalar": "layer_output_scale.weight",
        "per_layer_input_gate": "inp_gate",
        "per_layer_projection": "proj",
        "post_per_layer_input_norm": "post_norm",
    },
)
_PER_LAYER_INPUTS = {
    "model.language_model.embed_tokens_per_layer.weight": "per_layer_token_embd.weight",
    "model.language_model.per_layer_model_projection.weight": "per_layer_model_proj.weight",
    "model.language_model.per_layer_projection_norm.weight": "per_layer_proj_norm.weight",
}
# Applied in turn to the name of each tensor of the image encoder.
_RENAMES = {
    r"model\.embed_vision\.embedding_projection": "mm.input_projection",
    r"model\.vision_(tower|embedder)(\.patch_embedder)?": "v",
    r"encoder\.layers": "blk",
    r"\.linear\.": ".",
    r"input_proj\b|patch_dense": "patch_embd",
    r"position_embedding_table|pos_embedding": "position_embd.weight",
    r"patch_ln(\d)": r"patch_norm.\1",
    r"pos_norm": "patch_norm.3",
    r"self_attn\.o_proj": "attn_out",
    r"self_attn\.(\w)_proj": r"attn_\1",
    r"self_attn\.(\w)_norm": r"attn_\1_norm",
    r"mlp\.(\w+)_proj": r"ffn_\1",
    r"input_layernorm": "ln1",
    r"pre_feedforward_layernorm": "ln2",
    r"post_attention_layernorm": "attn_post_norm",
    r"post_feedforward_layernorm": "ffn_post_norm",
}


def tiny_vision_gguf(family, folder, **changes) -> Path:
    """Write `folder`/`family`.gguf and its projector, and leave the `tiny_vision_model` beside them."""
    source, target = tiny_vision_model(family, folder, **changes), Path(folder) / f"{family}.gguf"
    projector = target.with_name(f"mmproj-{target.name}")
    if family.startswith("gemma4"):
        config, tensors = read_json(source / "config.json"), _soften_attention(source / "model.safetensors")
        text = {name: tensors.pop(name) for name in list(tensors) if "language_model" in name}
        _write(target, "gemma4", *_gemma4_text(source, config["text_config"], text))
        _write(projector, "clip", *_gemma4_projector(config, tensors))
    else:
        convert(source, "f32", target, lambda progress: None)
        write_projector(source, "f32", projector, lambda progress: None)
    return target


def _soften_attention(file):
    """Gemma 4 leaves the scaling of its scores to its norms. Random ones would make every rounding decide a winner."""
    tensors = {n: t * len(t) ** -0.5 if "q_norm" in n else t for n, t in load(file.read_bytes()).items()}
    save_file(tensors, file, {"format": "pt"})
    return tensors


def _write(target, architecture, metadata, arrays):
    tensors = {name: Tensor.of(np.atleast_1d(values)) for name, values in arrays.items()}
    write_gguf(target, architecture, metadata, tensors, "f32", lambda progress: None)


def _gemma4_text(source, config, stored):
    wide, narrow = config["per_layer_config"]["1"]["head_dim"], config["head_dim"]
    full, sliding = (config["rope_parameters"][f"{kind}_attention"] for kind in ("full", "sliding"))
    keys = {
        "context_length": config["max_position_embeddings"],
        "block_count": config["num_hidden_layers"],
        "embedding_length": config["hidden_size"],
        "embedding_length_per_layer_input": config.get("hidden_size_per_layer_input", 0),
        "feed_forward_length": config["intermediate_size"],
        "final_logit_softcapping": 0.0,
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.shared_kv_layers": config["num_kv_shared_layers"],
        "attention.sliding_window": config["sliding_window"],
        "attention.sliding_window_pattern": [kind == "sliding_attention" for kind in config["layer_types"]],
        "rope.freq_base": full["rope_theta"],
        "rope.freq_base_swa": sliding["rope_theta"],
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: wide, f"{key}_swa": narrow}
    tensors = {_PER_LAYER_INPUTS.get(name) or _TEXT.place(name)[0]: values for name, values in stored.items()}
    # The full layers rotate only their fastest pairs. The others are slowed to a halt.
    rotated = np.arange(wide // 2) < full["partial_rotary_factor"] * wide // 2
    tensors["rope_freqs.weight"] = np.where(rotated, 1, 1e30).astype(np.float32)
    metadata = {f"gemma4.{key}": value for key, value in keys.items()}
    return metadata | text_metadata(source, config["vocab_size"]), tensors


def _gemma4_projector(whole, stored):
    config, is_unified = whole["vision_config"], whole["model_type"] == "gemma4_unified"
    keys = {
        "image_size": 224,  # required, and not used
        "patch_size": config["patch_size"],
        "embedding_length": config.get("hidden_size") or config["mm_embed_dim"],
        "feed_forward_length": config.get("intermediate_size", 0),
        "block_count": config.get("num_hidden_layers", 0),
        "projection_dim": whole["text_config"]["hidden_size"],
        "attention.head_count": config.get("num_attention_heads", 0),
        "attention.layer_norm_epsilon": config["rms_norm_eps"],
        "image_mean": [0.0] * 3,
        "image_std": [1.0] * 3,
        "projector_type": "gemma4uv" if is_unified else "gemma4v",
    }
    tensors = {}
    for name, values in stored.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if name == "v.patch_embd.weight" or "patch_norm.1" in name:  # mtmd holds a patch colour by colour
            values = values.reshape(*values.shape[:-1], -1, 3).swapaxes(-1, -2).reshape(values.shape)
        tensors[name] = values
    if is_unified:
        tensors["v.position_embd.weight"] = tensors["v.position_embd.weight"].swapaxes(0, 1)
    else:
        tensors["v.patch_embd.weight"] = tensors["v.patch_embd.weight"].reshape(-1, 3, *[config["patch_size"]] * 2)
    metadata = {f"clip.vision.{key}": value for key, value in keys.items()}
    return metadata | {"general.type": "mmproj", "clip.has_vision_encoder": True}, tensors
