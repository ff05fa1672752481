import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM

from localchat.backends import loading
from localchat.backends.base import BackendSetup, Step
from localchat.errors import ModelError
from localchat.models import quality
from localchat.models.convert import families
from localchat.models.convert.vocabulary import SPLITS
from localchat.models.convert.writer import convert
from localchat.models.gguf_header import read_header
from localchat.models.quantize import quantize
from localchat.models.weights import examine
from tests.tiny_models import CONTROLS, VOCAB_SIZE, tiny_gguf, tiny_model, write_tokenizer

TOKENS = np.random.default_rng(0).integers(3, VOCAB_SIZE - 20, 48).tolist()
ROPE = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 32}


def quiet(_progress):
    pass


def converted(source, quant="f32"):
    convert(source, quant, source.with_suffix(".gguf"), quiet)
    return examine(source.with_suffix(".gguf")).spec("tiny")


def error_against_transformers(source, model):
    with torch.no_grad():
        wanted = AutoModelForCausalLM.from_pretrained(source)(torch.tensor([TOKENS])).logits[0].numpy()
    backend = loading.open_backend(model, BackendSetup("cpu"), 128, 1)
    error = np.abs(backend.run([Step(0, TOKENS, 0, len(TOKENS))])[0] - wanted).max() / wanted.std()
    backend.close()
    return error


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in ("llama", "mistral", "smollm3", "qwen2", "qwen3", "qwen3_5")),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("llama", {"rope_parameters": ROPE | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}}),
        ("qwen3", {"rope_parameters": ROPE | {"rope_type": "yarn", "original_max_position_embeddings": 1024}}),
    ],
)
def test_each_family_matches_transformers(tmp_path, family, changes):
    source = tiny_model(family, tmp_path, **changes)
    assert error_against_transformers(source, converted(source)) < 0.03  # llama.cpp keeps its cache in 16 bits


GRANITE = {"attention_multiplier": 0.3, "embedding_multiplier": 3, "residual_multiplier": 0.5, "logits_scaling": 4}
GRANITE_4 = GRANITE | {
    "model_type": "granitemoehybrid",
    "head_dim": 16,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 96,
    "mamba_n_heads": 8,
    "mamba_d_head": 16,
    "mamba_d_state": 16,
}


@pytest.mark.parametrize(
    "changes",
    [
        GRANITE,
        GRANITE_4 | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"},
        GRANITE_4 | {"layer_types": ["mamba", "attention"], "position_embedding_type": "nope"},
    ],
)
def test_granite_matches_transformers(tmp_path, changes):
    source = tiny_model("granite", tmp_path, **changes)
    assert error_against_transformers(source, converted(source)) < 0.03


def test_qwen3_5_is_converted_from_a_checkpoint_that_has_a_vision_tower(tmp_path):
    source = tiny_model("qwen3_5", tmp_path)
    whole = tiny_model("qwen3_5", tmp_path / "whole")
    tensors = {
        n.replace("model.", "model.language_model."): t for n, t in load_file(source / "model.safetensors").items()
    }
    save_file(tensors | {"model.visual.patch.weight": np.zeros((2, 2), np.float32)}, whole / "model.safetensors")
    text = json.loads((source / "config.json").read_text())
    (whole / "config.json").write_text(json.dumps({"model_type": "qwen3_5", "text_config": text}))
    assert error_against_transformers(source, converted(whole)) < 0.03


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "gemma"])
def test_the_config_and_the_gguf_header_give_the_same_shape(tmp_path, family):
    from_header = examine(tiny_gguf(family, tmp_path)).shape
    assert from_header == examine(tmp_path / family).shape


@pytest.mark.parametrize("splits", SPLITS)
def test_each_way_of_splitting_text_passes_the_probes_and_a_wrong_one_fails(tmp_path, monkeypatch, splits):
    source = tiny_model("llama", tmp_path, vocab_size=512)
    write_tokenizer(source, splits, quality.PROBES, 512)  # each piece of the probes becomes one token
    quality.probe_tokenizer(source, converted(source), quiet)
    wrong = "gpt-2" if splits == "qwen2" else "qwen2"
    monkeypatch.setattr("localchat.models.convert.vocabulary._pre_tokenizer_name", lambda tokenizer: wrong)
    with pytest.raises(ModelError, match=r"splits .* differently"):
        quality.probe_tokenizer(source, converted(source), quiet)


def test_a_sentencepiece_tokenizer_passes_the_probes(tmp_path):
    source = tiny_model("mistral", tmp_path)
    merges = [("▁", "t"), ("h", "r"), ("e", "e"), ("▁t", "hr"), ("▁thr", "ee"), ("▁", "▁"), ("l", "l")]
    pieces = [*CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁therla", *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.save(str(source / "tokenizer.json"))
    model = converted(source)
    quality.probe_tokenizer(source, model, quiet)
    assert pieces.index("▁three") in loading.open_text(model).tokenizer.encode_text("a three")


def test_a_mixed_type_is_made_by_llama_cpp_and_leaves_nothing_else(tmp_path, told):
    source = tiny_model("llama", tmp_path, hidden_size=256, intermediate_size=256, head_dim=64)
    quantize(source, "q4_k_m", target := tmp_path / "out" / "m.gguf", told)
    last = [event for event in told if event.phase == "quantizing to q4_k_m"][-1]
    assert last.unit == "bytes" and last.done == pytest.approx(last.total, rel=0.05)
    weights = examine(target)
    assert weights.quant == "q4_k_m" and {"q4_k", "q6_k"} <= set(read_header(target.read_bytes()).bytes_by_type)
    assert list(target.parent.iterdir()) == [target]
    assert 0.03 < error_against_transformers(source, weights.spec("tiny")) < 1.5


def test_weights_that_are_not_numbers_are_refused_and_nothing_is_written(tmp_path):
    source = tiny_model("llama", tmp_path)
    tensors = load_file(source / "model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"] = np.full((128, 64), np.nan, np.float32)
    save_file(tensors, source / "model.safetensors")
    with pytest.raises(ModelError, match=r"blk\.1\.ffn_up\.weight holds values that are not numbers"):
        quantize(source, "q8_0", tmp_path / "out" / "m.gguf", quiet)
    assert list((tmp_path / "out").iterdir()) == []


def test_an_unknown_tensor_is_refused_rather_than_dropped():
    with pytest.raises(ModelError, match="experts"):
        families.FAMILIES["llama"].place("model.layers.0.mlp.experts.0.up_proj.weight")
