"""Tiny random vision models, whole, in the files and under the tensor names of each family's real repos."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.tiny_models import CORPUS, save_random, tiny_config, write_tokenizer

VOCAB_SIZE = 384
_FIRST_CONTROL = 308  # the size of `write_tokenizer`'s vocabulary
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}MARK{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class VisionFamily(NamedTuple):
    text: str  # its family in tiny_models
    text_changes: dict
    config: dict
    controls: dict[str, str]  # each with the key of its id in the config, if it has one
    mark: str  # what the template writes for an image
    files: dict[str, dict]


_TOWER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
_NORMALIZED = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def _smolvlm(model_type, name):
    places = {f"<row_{row}_col_{column}>": "" for row in range(1, 7) for column in range(1, 7)}
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}, "do_image_splitting": True}
    return VisionFamily(
        "llama",
        {},
        {"model_type": model_type, "scale_factor": 2, "vision_config": _TOWER | {"image_size": 64, "patch_size": 8}},
        {"<global-img>": "", **places, "<fake_token_around_image>": "", "<image>": "image_token_id"}
        | {"<end_of_utterance>": ""},
        "<image>",
        {
            "preprocessor_config": {"image_processor_type": f"{name}ImageProcessor", "resample": 1}
            | sizes
            | _NORMALIZED,
            "processor_config": {"processor_class": f"{name}Processor", "image_seq_len": 16},
        },
    )


def _qwen(model_type, **text_changes):
    patches = {"patch_size": 16, "temporal_patch_size": 2}
    tower = {"depth": 2, "hidden_size": 64, "intermediate_size": 128, "num_heads": 2, "num_position_embeddings": 64}
    return VisionFamily(
        "qwen3_5",
        {"model_type": f"{model_type}_text"} | text_changes,
        {"model_type": model_type, "vision_config": tower | patches | {"out_hidden_size": 64}},
        {"<|vision_start|>": "vision_start_token_id", "<|vision_end|>": "vision_end_token_id"}
        | {"<|image_pad|>": "image_token_id", "<|video_pad|>": "video_token_id"},
        "<|vision_start|><|image_pad|><|vision_end|>",
        {
            "preprocessor_config": {"image_processor_type": "Qwen2VLImageProcessorFast", "merge_size": 2}
            | {"processor_class": "Qwen3VLProcessor", "size": {"shortest_edge": 2**12, "longest_edge": 2**24}}
            | patches
            | _NORMALIZED
        },
    )


def _gemma4(model_type, name, tower, **text_changes):
    patches = {"patch_size": 4, "pooling_kernel_size": 3}
    images = {"image_processor_type": f"{name}ImageProcessor", "max_soft_tokens": 70} | patches
    return VisionFamily(
        model_type,
        {"use_bidirectional_attention": "vision", "tie_word_embeddings": True} | text_changes,
        {"model_type": model_type, "vision_config": tower | patches},
        {"<|image>": "boi_token_id", "<image|>": "eoi_token_id", "<|image|>": "image_token_id"}
        | {"<|video|>": "video_token_id", "<|audio|>": "audio_token_id"},
        "<|image|>",
        {"processor_config": {"processor_class": f"{name}Processor", "image_processor": images}},
    )


FAMILIES = {
    "smolvlm": _smolvlm("smolvlm", "SmolVLM"),
    "idefics3": _smolvlm("idefics3", "Idefics3"),  # as SmolVLM's first release is stored
    "qwen3_5": _qwen("qwen3_5"),
    "qwen3_5_moe": _qwen(
        "qwen3_5_moe",
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        shared_expert_intermediate_size=32,
    ),
    "gemma4": _gemma4(
        "gemma4",
        "Gemma4",
        _TOWER
        | {"num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 256}
        | {"standardize": True, "use_clipped_linears": True},
        vocab_size_per_layer_input=VOCAB_SIZE,
    ),
    "gemma4_unified": _gemma4(
        "gemma4_unified",
        "Gemma4Unified",
        {"mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 70},
    ),
    "gemma3": VisionFamily(
        "gemma",
        {},
        {"model_type": "gemma3", "mm_tokens_per_image": 36}
        | {"vision_config": _TOWER | {"image_size": 48, "patch_size": 4, "vision_use_head": False}},
        {"<start_of_image>": "boi_token_index", "<end_of_image>": "eoi_token_index"}
        | {"<image_soft_token>": "image_token_index"},
        "<start_of_image>",
        {
            "preprocessor_config": {"image_processor_type": "Gemma3ImageProcessor", "resample": 2}
            | {"size": {"height": 48, "width": 48}, "do_pan_and_scan": None}
            | _NORMALIZED,
            "processor_config": {"processor_class": "Gemma3Processor", "image_seq_length": 36},
        },
    ),
}
_BUFFERS = {"_min": -2.0, "_max": 2.0, "std_bias": 0.5, "std_scale": 1.5}  # Gemma 4's, which start with no effect


def tiny_vision_model(family, folder, **changes) -> Path:
    """Write a float32 model to `folder`/`family`.

    `changes` go into the text model's config, but for `vision_config`, which goes into the tower's.
    """
    made, path = FAMILIES[family], Path(folder) / family
    tower = made.config["vision_config"] | changes.pop("vision_config", {})
    ids = {key: _FIRST_CONTROL + index for index, key in enumerate(made.controls.values()) if key}
    text = tiny_config(made.text, **{"vocab_size": VOCAB_SIZE} | made.text_changes | changes)
    parts = {"text_config": text, "vision_config": tower, "tie_word_embeddings": text.tie_word_embeddings}
    with torch.random.fork_rng():
        torch.manual_seed(0)  # for the norms' weights, which `save_random` only moves
        model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(**made.config | ids | parts))
    for name, buffer in model.named_buffers():
        for value in (value for ending, value in _BUFFERS.items() if name.endswith(ending)):
            buffer.fill_(value)
    for name, parameter in model.named_parameters():
        if family.startswith("gemma4") and "q_norm" in name:  # its scores have no other scale, and would be chaotic
            parameter.data.mul_(0.15)
    save_random(model, path)
    if family == "gemma3":  # its repos are older than transformers' present names
        file = path / "model.safetensors"
        named = {
            re.sub(r"^vision_tower\.", r"\g<0>vision_model.", name): t for name, t in load(file.read_bytes()).items()
        }
        save_file(named, file, {"format": "pt"})
    _write_text(path, made)
    for name, settings in made.files.items():
        (path / f"{name}.json").write_text(json.dumps(settings))
    return path


def _write_text(path, made):
    write_tokenizer(path, corpus=[*CORPUS, *["\n\n"] * 9])  # two line ends are one token, as in the real ones
    tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
    assert tokenizer.get_vocab_size() == _FIRST_CONTROL
    tokenizer.add_special_tokens(list(made.controls))
    tokenizer.save(str(path / "tokenizer.json"))
    settings = json.loads((path / "tokenizer_config.json").read_text())
    settings["chat_template"] = _TEMPLATE.replace("MARK", made.mark)
    (path / "tokenizer_config.json").write_text(json.dumps(settings))
