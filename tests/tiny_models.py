"""Tiny random models of each family, as folders of safetensors and as GGUF files.

Their logits depend visibly on the context, so a wrong cache or a misplaced tensor shows.
"""

import json
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM

from localchat.models.convert.vocabulary import SPLITS, byte_level_splitter, text_metadata
from localchat.models.files import read_json

VOCAB_SIZE = 320  # the last few ids are padding, as in many real models
WINDOW = 4096
SLIDING_WINDOW = 16
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = ["the quick brown fox jumps over the lazy dog, and then the other dogs rest in the shade 2024 12345"] * 2

_SHARED = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": WINDOW,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
FAMILIES = {
    "llama": {"model_type": "llama"},
    "mistral": {"model_type": "mistral", "sliding_window": None},
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 4, "tie_word_embeddings": True},
    "qwen2": {"model_type": "qwen2", "head_dim": 16},
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": True},
    "qwen3_5": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]},
    },
    "gemma": {
        "model_type": "gemma3_text",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": SLIDING_WINDOW,
        "query_pre_attn_scalar": 32,
        "tie_word_embeddings": True,
    },
    "granite_hybrid": {
        "model_type": "granitemoehybrid",
        "num_hidden_layers": 3,
        "layer_types": ["mamba", "attention", "mamba"],
        "head_dim": 16,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 128,
        "position_embedding_type": "nope",
        "mamba_n_heads": 8,
        "mamba_d_state": 16,
        "attention_multiplier": 0.3,
        "tie_word_embeddings": True,
    },
    # These run on torch only.
    "granite": {"model_type": "granite", "attention_multiplier": 0.3},
    "qwen3_moe": {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "gemma4": {
        "model_type": "gemma4_text",
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": SLIDING_WINDOW,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": VOCAB_SIZE,
        "hidden_size_per_layer_input": 16,
        "global_head_dim": 64,
    },
    "gemma4_unified": {
        "model_type": "gemma4_unified_text",
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": SLIDING_WINDOW,
        "attention_k_eq_v": True,
        "global_head_dim": 64,
    },
}


def tiny_config(family, **changes):
    return AutoConfig.for_model(**json.loads(json.dumps(_SHARED | FAMILIES[family] | changes)))


def tiny_model(family, folder, **changes) -> Path:
    """Write a float32 model to `folder`/`family`. `changes` go into its config."""
    return save_random(AutoModelForCausalLM.from_config(tiny_config(family, **changes)), Path(folder) / family)


def tiny_gguf(family, folder, quant="f32", **changes) -> Path:
    """Write `folder`/`family`.gguf, with the weights of the `tiny_model` that it leaves beside it."""
    from localchat.models.convert.writer import convert

    source, target = tiny_model(family, folder, **changes), Path(folder) / f"{family}.gguf"
    if family == "gemma":
        _write_gemma(source, target, quant)
    else:
        convert(source, quant, target, lambda progress: None)
    return target


def tiny_moe_gguf(folder, layers) -> Path:
    """A Llama with four experts in each layer, as Mixtral is stored. The converter offers no mixture of experts."""
    from localchat.models.convert.checkpoint import read_tensors
    from localchat.models.convert.families import describe, model_metadata
    from localchat.models.convert.writer import Tensor, write_gguf

    source, target = tiny_model("llama", folder, num_hidden_layers=layers), Path(folder) / "moe.gguf"
    family, config = describe(read_json(source / "config.json"))
    keys = model_metadata(family, config) | {"expert_count": 4, "expert_used_count": 2}
    metadata = {f"llama.{key}": value for key, value in keys.items()} | text_metadata(source, VOCAB_SIZE)
    tensors = {}
    for stored_name, stored in read_tensors(source).items():
        name, values = family.place(stored_name)[0], stored.rows(0, stored.shape[0])
        if "ffn_gate" in name:
            tensors[name.replace("ffn_gate", "ffn_gate_inp")] = Tensor.of(values[:4])
        if ".mlp." in stored_name:
            name, values = name.replace(".weight", "_exps.weight"), np.stack([np.roll(values, n) for n in range(4)])
        tensors[name] = Tensor.of(values)
    write_gguf(target, "llama", metadata, tensors, "f32", lambda progress: None)
    return target


@torch.no_grad()
def save_random(model, path) -> Path:
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if name.endswith("A_log"):
            parameter.copy_(0.3 * noise - 2.5)  # slow decay, so that the recurrent state remembers
        elif parameter.ndim == 1:
            parameter.add_(0.2 * noise) if "norm" in name else parameter.copy_(0.2 * noise)
        else:
            parameter.copy_(noise * parameter.shape[-1] ** -0.5)
    model.save_pretrained(path)
    write_tokenizer(path)
    return path


def write_tokenizer(path, splits="smollm", corpus=CORPUS, size=VOCAB_SIZE):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level_splitter(SPLITS[splits]), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size - 12, special_tokens=CONTROLS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.save(str(path / "tokenizer.json"))
    settings = {"bos_token": CONTROLS[1], "eos_token": CONTROLS[2], "chat_template": TEMPLATE}
    (path / "tokenizer_config.json").write_text(json.dumps(settings))


def _write_gemma(source, target, quant):
    """The converter does not offer Gemma, but its parts can write this one."""
    from localchat.models.convert.checkpoint import read_tensors
    from localchat.models.convert.families import Family, describe, model_metadata
    from localchat.models.convert.writer import Tensor, write_gguf

    norms = {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }
    family = Family("gemma3", names=norms)
    _, config = describe(read_json(source / "config.json") | {"model_type": "llama", "sliding_window": None})
    keys = model_metadata(family, config) | {"rope.freq_base": 1e6, "rope.freq_base_swa": 1e4}
    keys |= {"attention.sliding_window": SLIDING_WINDOW, "attention.sliding_window_pattern": 2}
    metadata = {f"gemma3.{key}": value for key, value in keys.items()} | text_metadata(source, VOCAB_SIZE)
    tensors = {
        family.place(name)[0]: Tensor.of(stored.rows(0, stored.shape[0]) + ("norm" in name))
        for name, stored in read_tensors(source).items()
    }
    write_gguf(target, "gemma3", metadata, tensors, quant, lambda progress: None)
