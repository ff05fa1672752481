"""Model files that are well formed but cannot run, and so cost nothing to make."""

import json
import tempfile
from pathlib import Path

import numpy as np
from gguf import GGUFWriter, LlamaFileType
from safetensors.numpy import save

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 1000,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 32768,
}
# What decides the memory of three of the catalog's models.
QWEN35_4B = {
    "vocab_size": 248_320,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 262_144,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
QWEN35_9B = QWEN35_4B | {"hidden_size": 4096, "intermediate_size": 12_288}
GEMMA4_12B = {
    "vocab_size": 262_144,
    "hidden_size": 3840,
    "intermediate_size": 15_360,
    "num_hidden_layers": 48,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "max_position_embeddings": 262_144,
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 8,
    "sliding_window": 1024,
    "global_head_dim": 512,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
}


def gguf_bytes(quant="q8_0", values=2**16, architecture="llama", seed=0, tensors=(), tokens="abc", **keys):
    """`tensors` names further, small ones. `keys` are GGUF keys, with __ for each dot."""
    sizes = {"block_count": 2, "context_length": 32768, "embedding_length": 256, "attention.head_count": 4}
    with tempfile.TemporaryDirectory() as folder:
        writer = GGUFWriter(Path(folder) / "file", architecture)
        writer.add_file_type(LlamaFileType[f"MOSTLY_{quant.upper()}"])
        sizes = {f"{architecture}.{key}": value for key, value in sizes.items()}
        for key, value in (sizes | {key.replace("__", "."): value for key, value in keys.items()}).items():
            adders = {list: writer.add_array, str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}
            adders[type(value)](key, value)
        writer.add_token_list(list(tokens))
        writer.add_chat_template("{{ messages }}")
        writer.add_tensor("token_embd.weight", np.random.default_rng(seed).random(values, np.float32))
        for name in tensors:
            writer.add_tensor(name, np.zeros(32, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return (Path(folder) / "file").read_bytes()


def projector_bytes(width=256, seed=0, **keys):
    sizes = {"projection_dim": width, "embedding_length": 64, "feed_forward_length": 128}
    own = {"clip__has_vision_encoder": True} | {f"clip__vision__{key}": value for key, value in sizes.items()}
    return gguf_bytes("f16", 2**10, "clip", seed, **own | keys)


def folder_files(values=2**16, seed=0, **config):
    return {
        "config.json": json.dumps(CONFIG | config).encode(),
        "tokenizer.json": b"{}",
        "tokenizer_config.json": b'{"chat_template": "{{ messages }}"}',
        "model.safetensors": save({"weight": np.random.default_rng(seed).random(values).astype(np.float16)}),
    }


def seeing_files(model_type="idefics3"):
    config = {"model_type": model_type, "text_config": CONFIG, "vision_config": {"hidden_size": 64}}
    tensors = {name: np.zeros(2**10, np.float16) for name in ("model.text_model.weight", "model.vision_model.weight")}
    own = {"config.json": json.dumps(config).encode(), "model.safetensors": save(tensors)}
    return folder_files() | own | {"preprocessor_config.json": b'{"do_resize": true}'}


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
