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


def gguf_bytes(quant="q8_0", values=2**16, architecture="llama", seed=0, tensors=(), tokens="abc", **keys):
    """`tensors` names further, small ones. `keys` are GGUF keys, with __ for each dot."""
    sizes = {"block_count": 2, "context_length": 32768, "embedding_length": 256, "attention.head_count": 4}
    with tempfile.TemporaryDirectory() as folder:
        writer = GGUFWriter(Path(folder) / "file", architecture)
        writer.add_file_type(LlamaFileType[f"MOSTLY_{quant.upper()}"])
        sizes = {f"{architecture}.{key}": value for key, value in sizes.items()}
        for key, value in (sizes | {key.replace("__", "."): value for key, value in keys.items()}).items():
            (writer.add_array if isinstance(value, list) else writer.add_uint32)(key, value)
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


def folder_files(values=2**16, seed=0, **config):
    return {
        "config.json": json.dumps(CONFIG | config).encode(),
        "tokenizer.json": b"{}",
        "tokenizer_config.json": b'{"chat_template": "{{ messages }}"}',
        "model.safetensors": save({"weight": np.random.default_rng(seed).random(values).astype(np.float16)}),
    }


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
