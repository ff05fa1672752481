"""Makes llama.cpp compute, with a tiny random model. A build that loads can still crash, or be wrong on a GPU."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, quant_shape_to_byte_shape

from localchat.backends.base import Logits
from localchat.backends.gguf.library import lib, take_errors
from localchat.backends.gguf.text import load_weights
from localchat.errors import ModelError
from localchat.models.convert.ggml import encode_rows

_SIZE = 256  # of every dimension: one block of a K-quant
_STEPS = (64, 1)  # tokens. A prompt and a reply take different kernels
_MOST_ERROR = 0.1  # rounding gives about 0.01
_NORMS = ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm")
# Each of the usual types has kernels of its own.
_MATRICES = {
    "token_embd": "Q8_0",
    "blk.0.attn_q": "Q4_0",
    "blk.0.attn_k": "Q8_0",
    "blk.0.attn_v": "Q6_K",
    "blk.0.attn_output": "Q4_K",
    "blk.0.ffn_gate": "F16",
    "blk.0.ffn_up": "Q5_K",
    "blk.0.ffn_down": "Q4_K",
    "output": "Q6_K",
}


def compute_on(devices: Sequence[str]) -> None:
    """Raises a ModelError unless each of them agrees with the CPU. Its cause is a clause."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "trial.gguf")
        _write_model(path)
        found = {device: _logits(path, device) for device in devices}
    for device, logits in reversed(found.items()):
        if not np.linalg.norm(logits - found["cpu"]) < _MOST_ERROR * np.linalg.norm(found["cpu"]):
            raise ModelError(f"its results on the {'CPU' if device == 'cpu' else 'GPU'} are wrong.")


def _write_model(path: Path) -> None:
    writer, random = GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(_SIZE)
    writer.add_context_length(_SIZE)
    writer.add_embedding_length(_SIZE)
    writer.add_feed_forward_length(_SIZE)
    writer.add_block_count(1)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    for name in _NORMS:
        writer.add_tensor(f"{name}.weight", np.ones(_SIZE, np.float32))
    for name, type_name in _MATRICES.items():
        encoding = GGMLQuantizationType[type_name]
        encoded = np.empty(quant_shape_to_byte_shape((_SIZE, _SIZE), encoding), np.uint8)
        encode_rows(random.standard_normal((_SIZE, _SIZE), np.float32) * _SIZE**-0.5, encoding, encoded)
        writer.add_tensor(f"{name}.weight", encoded, raw_dtype=encoding)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _logits(path: Path, device: str) -> Logits:
    params, no_devices = lib.llama_model_default_params(), (ctypes.c_void_p * 1)()
    params.n_gpu_layers = -1
    if device == "cpu":
        params.n_gpu_layers, params.devices = 0, ctypes.addressof(no_devices)
    context_params = lib.llama_context_default_params()
    context_params.n_ctx, context_params.n_threads, context_params.n_threads_batch = _SIZE, 1, 1
    rows = []
    with ExitStack() as stack:
        stack.callback(lib.llama_model_free, model := load_weights(path, params))
        stack.callback(lib.llama_free, context := lib.llama_init_from_model(model, context_params))
        for count in _STEPS:
            tokens = (ctypes.c_int32 * count)(*range(count))
            if not context or lib.llama_decode(context, lib.llama_batch_get_one(tokens, count)):
                raise ModelError(f"it cannot run a model: {take_errors()}.")
            rows.append(np.ctypeslib.as_array(lib.llama_get_logits(context), (_SIZE,)).copy())
    return np.stack(rows)
