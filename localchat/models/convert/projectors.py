"""The image encoders that can be converted, and how llama.cpp's mtmd names their settings and tensors."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from localchat.errors import ModelError
from localchat.models.convert.families import Config, unsupported
from localchat.models.files import read_json
from localchat.models.vision import PROCESSOR_FILES

VISION_PHASE = "adding the image encoder"
_TENSOR = re.compile(r"(?:.*\.(?:layers|blocks)\.(\d+)\.)?(?:model\.)?(.+)\.(weight|bias)")


@dataclass(frozen=True)
class ProjectorFamily:
    kind: str  # mtmd's name
    modules: tuple[str, ...]  # of the whole model: the tower, and what connects it to the text model
    names: Mapping[str, str]  # a layer's tensors are listed without their layer
    defaults: Config  # what transformers assumes where vision_config is silent
    metadata: Callable[[Config, Config], Config]  # from those settings and the image processor's

    def place(self, name: str) -> str | None:
        """A checkpoint tensor's GGUF name, or None if it is not the image encoder's."""
        if not name.removeprefix("model.").startswith(self.modules):
            return None
        match = _TENSOR.fullmatch(name)
        if match is None or match[2] not in self.names:
            raise unsupported(f"an image encoder with the tensor {name}")
        return (f"v.blk.{match[1]}." if match[1] else "") + f"{self.names[match[2]]}.{match[3]}"


def _smolvlm_metadata(config: Config, processor: Config) -> Config:
    return {
        "image_size": config["image_size"],
        "block_count": config["num_hidden_layers"],
        "attention.head_count": config["num_attention_heads"],
        "projector.scale_factor": config["scale_factor"],
        "preproc_image_size": processor["size"]["longest_edge"],
    }


def _qwen35_metadata(config: Config, processor: Config) -> Config:
    if (config["spatial_merge_size"], config["temporal_patch_size"]) != (2, 2):
        raise unsupported("an image encoder that merges patches in this way")
    return {
        "image_size": math.isqrt(config["num_position_embeddings"]) * config["patch_size"],
        "block_count": config["depth"],
        "attention.head_count": config["num_heads"],
        "spatial_merge_size": config["spatial_merge_size"],
        "image_min_pixels": processor.get("min_pixels") or processor["size"]["shortest_edge"],
    }


_SHARED_DEFAULTS = {"hidden_size": 1152, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_SMOLVLM = ProjectorFamily(
    "idefics3",
    ("vision_model.", "connector."),
    {
        "vision_model.embeddings.patch_embedding": "v.patch_embd",
        "vision_model.embeddings.position_embedding": "v.position_embd",
        "layer_norm1": "ln1",
        "self_attn.q_proj": "attn_q",
        "self_attn.k_proj": "attn_k",
        "self_attn.v_proj": "attn_v",
        "self_attn.out_proj": "attn_out",
        "layer_norm2": "ln2",
        "mlp.fc1": "ffn_up",
        "mlp.fc2": "ffn_down",
        "vision_model.post_layernorm": "v.post_ln",
        "connector.modality_projection.proj": "mm.model.fc",
    },
    {
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 16,
        "image_size": 224,
        "patch_size": 32,
    },
    _smolvlm_metadata,
)
_QWEN35 = ProjectorFamily(
    "qwen3vl_merger",
    ("visual.",),
    {
        "visual.patch_embed.proj": "v.patch_embd",
        "visual.pos_embed": "v.position_embd",
        "norm1": "ln1",
        "attn.qkv": "attn_qkv",
        "attn.proj": "attn_out",
        "norm2": "ln2",
        "mlp.linear_fc1": "ffn_up",
        "mlp.linear_fc2": "ffn_down",
        "visual.merger.norm": "v.post_ln",
        "visual.merger.linear_fc1": "mm.0",
        "visual.merger.linear_fc2": "mm.2",
    },
    {
        "intermediate_size": 4304,
        "depth": 27,
        "num_heads": 16,
        "num_position_embeddings": 2304,
        "patch_size": 16,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
    },
    _qwen35_metadata,
)
PROJECTOR_FAMILIES = {"idefics3": _SMOLVLM, "smolvlm": _SMOLVLM, "qwen3_5": _QWEN35}


def can_write_projector(config: Config) -> bool:
    """From a model's config.json alone."""
    return str(config.get("model_type")) in PROJECTOR_FAMILIES and isinstance(config.get("vision_config"), dict)


def describe_projector(source: Path) -> tuple[ProjectorFamily, Config]:
    """A folder's image encoder, and its projector's GGUF keys."""
    whole = read_json(source / "config.json")
    if not can_write_projector(whole):
        raise unsupported(f"the image encoder of {whole.get('model_type')} models")
    family = PROJECTOR_FAMILIES[whole["model_type"]]
    config = (
        _SHARED_DEFAULTS | family.defaults | {"scale_factor": whole.get("scale_factor", 2)} | whole["vision_config"]
    )
    if config["hidden_act"] != _SHARED_DEFAULTS["hidden_act"]:
        raise unsupported(f"an image encoder with the activation {config['hidden_act']}")
    processor = image_processor_settings(source)
    try:
        keys = family.metadata(config, processor) | {
            "patch_size": config["patch_size"],
            "embedding_length": config["hidden_size"],
            "feed_forward_length": config["intermediate_size"],
            "projection_dim": whole["text_config"]["hidden_size"],
            "attention.layer_norm_epsilon": float(config["layer_norm_eps"]),
            "image_mean": [float(value) for value in processor["image_mean"]],
            "image_std": [float(value) for value in processor["image_std"]],
        }
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"The image settings in {source} are incomplete or unusable ({error}).", "Download the model again."
        ) from None
    return family, {
        "general.type": "mmproj",
        "clip.has_vision_encoder": True,
        "clip.projector_type": family.kind,
        "clip.use_gelu": True,
        **{f"clip.vision.{key}": value for key, value in keys.items()},
    }


def image_processor_settings(source: Path) -> Config:
    """Newer checkpoints nest these settings in processor_config.json."""
    alone, nested = (read_json(path) if (path := source / name).exists() else {} for name in PROCESSOR_FILES)
    settings = nested.get("image_processor") or alone
    if not settings or not isinstance(settings, dict):
        raise ModelError(
            f"{source} has no settings for its image processor.",
            f"Copy {' and '.join(PROCESSOR_FILES)} into it from the model's repo.",
        )
    return settings
