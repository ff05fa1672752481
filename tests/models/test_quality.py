"""Quantizing as `pull` does it: made, checked, and only then listed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from localchat import hardware
from localchat.errors import ModelError, ModelNotFoundError
from localchat.messages import Progress
from localchat.models import hub_cache, quality
from localchat.models.convert import families
from localchat.models.files import files_under
from localchat.models.pull import make, pull
from localchat.models.remove import plan_removal, remove
from localchat.models.resolve import resolve
from localchat.models.store import installed, own_records
from localchat.models.torch.reference import write_logprobs
from localchat.models.weights import examine
from tests.mock_hub import files_of
from tests.tiny_models import tiny_model, write_tokenizer

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def source(tmp_path, hub):
    folder = tiny_model("llama", tmp_path)
    hub.add("acme/tiny", files_of(folder))
    return folder


@pytest.mark.parametrize("quant", ["int8", "int4", "q8_0"])
def test_a_pull_quantizes_measures_and_outlives_its_download(source, hub, told, quant):
    model = pull(f"acme/tiny:{quant}", told)
    assert model.weights.quant == quant and model.size < model.record.original_size / 3
    assert 0 < model.record.quality.kl < (0.1 if quant == "int4" else 0.002) and model.record.quality.top1 > 0.6
    assert "rm acme/tiny:full" in plan_removal(model.record.id).describe()
    remove(plan_removal("acme/tiny:full"))
    assert pull("acme/tiny", told) == model and installed() == [model]
    assert len(hub.fetched("model.safetensors")) == 1


def test_removing_without_a_tag_undoes_the_pull(source, told, home):
    pull("acme/tiny", told)
    remove(plan_removal("acme/tiny"))
    assert files_under(home / "data") == [] and not hub_cache.repo_folder("acme/tiny").exists()


def test_weights_on_this_machine_are_quantized_with_no_network(source, hub, told):
    pull("acme/tiny:full", told)
    hub.down, hub.requests = True, []
    assert make("acme/tiny", "Q8_0", told).record.id == "acme/tiny:q8_0"
    assert hub.requests == []
    assert pull("acme/tiny:int8", told).record.id == "acme/tiny:int8"


def test_a_folder_that_changes_is_quantized_again(source, told, tmp_path):
    before = files_of(source)
    first = make(str(source), "q8_0", told)
    assert resolve(f"{source}:q8_0") == first.spec and files_of(source) == before
    tiny_model("llama", tmp_path, num_hidden_layers=1)
    with pytest.raises(ModelNotFoundError):
        resolve(f"{source}:q8_0")
    assert make(str(source), "q8_0", told).size < first.size
    assert not Path(first.weights.path).exists()


def test_a_conversion_with_a_misplaced_tensor_is_refused(source, told, monkeypatch, home):
    monkeypatch.setitem(families.FAMILIES, "llama", replace(families.FAMILIES["llama"], edits={}))
    with pytest.raises(ModelError, match=r"too far from the original \(KL"):
        make(str(source), "q8_0", told)
    assert files_under(home / "data") == []


def test_a_conversion_with_the_wrong_tokenizer_is_refused(source, told, monkeypatch):
    write_tokenizer(source, "gpt-2", ["2024 1234567"])
    monkeypatch.setattr("localchat.models.convert.vocabulary._pre_tokenizer_name", lambda tokenizer: "qwen2")
    with pytest.raises(ModelError, match=r"splits .* differently"):
        make(str(source), "q8_0", told)
    assert own_records() == []


def test_cancelling_the_check_leaves_nothing(source, home):
    def cancel(event):
        if isinstance(event, Progress) and event.phase == "checking quality: the quantized model":
            raise KeyError

    with pytest.raises(KeyError):
        make(str(source), "q8_0", cancel)
    assert files_under(home / "data") == []


def test_without_the_memory_to_measure_the_user_is_told(source, told, monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda: 10**8)
    assert make(str(source), "q8_0", told).record.quality is None
    assert "its loss is unknown" in told.text


@pytest.mark.parametrize("family", ["qwen2", "qwen3_5", "gemma"])
def test_the_reference_is_float32_arithmetic_on_16_bit_weights(tmp_path, told, family):
    source = tiny_model(family, tmp_path)
    AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16).save_pretrained(source)
    tokens = write_logprobs(source, "the quick brown fox jumps " * 9, 32, tmp_path / "out.npy", told)
    with torch.no_grad():
        wanted = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)(torch.tensor([tokens])).logits[0]
    assert np.load(tmp_path / "out.npy") == pytest.approx((wanted - wanted.amax(-1, True)).numpy(), abs=0.005)


@pytest.mark.real
def test_a_real_model_loses_little_at_8_bits(full_model, gguf_model, tmp_path, told):
    quality.probe_tokenizer(Path(full_model.path), gguf_model, told)
    measured = quality.measure(examine(Path(full_model.path)), gguf_model, tmp_path, told)
    assert 0.0005 < measured.kl < 0.01 and measured.top1 > 0.93
