"""What `quantize` does with an image encoder. tests/backends/test_gguf_vision.py runs the projectors."""

import json
import shutil

import pytest
import torch
from gguf import GGUFReader
from safetensors.torch import load, load_file, save_file

from localchat.backends import loading
from localchat.errors import ModelError
from localchat.messages import Notice
from localchat.models.convert import families
from localchat.models.convert.projectors import VISION_PHASE
from localchat.models.files import files_under, read_json
from localchat.models.quantize import add_vision, can_add_vision, quantize
from localchat.models.torch.vision_folder import write_vision_folder
from localchat.models.weights import examine
from tests.tiny_models import tiny_model
from tests.tiny_vision import FAMILIES, tiny_vision_model

pytestmark = pytest.mark.usefixtures("inline")
TARGETS = {"q8_0": "m.gguf", "int8": "m"}


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    return tiny_vision_model("idefics3", tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture
def source(smolvlm, tmp_path):
    return shutil.copytree(smolvlm, tmp_path / "source")


def edit_json(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def edit_tensors(folder, edit):
    save_file(edit(load((folder / "model.safetensors").read_bytes())), folder / "model.safetensors", {"format": "pt"})


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_under(folder)}


def vision_files(folder):
    return sorted(name for name in files_under(folder) if name.startswith(("mmproj-", "m/vision/")))


@pytest.mark.parametrize(("quant", "matrices"), [("f32", "F32"), ("bf16", "F16"), ("q4_0", "Q8_0")])
def test_a_projector_is_written_beside_the_model_and_only_its_matrices_are_narrow(source, told, quant, matrices):
    quantize(source, quant, source.parent / "out" / "m.gguf", told)
    assert sorted(files_under(source.parent / "out")) == ["m.gguf", "mmproj-m.gguf"]
    for tensor in GGUFReader(source.parent / "out" / "mmproj-m.gguf").tensors:
        is_matrix = tensor.name.endswith(".weight") and any(word in tensor.name for word in ("attn", "ffn", "mm."))
        assert tensor.tensor_type.name == (matrices if is_matrix else "F32"), tensor.name


@pytest.mark.parametrize("quant", TARGETS)
def test_smolvlm_keeps_its_template_its_end_token_and_its_image_tokens(source, told, quant):
    settings = read_json(source / "tokenizer_config.json")
    template = settings.pop("chat_template")
    (source / "tokenizer_config.json").write_text(json.dumps(settings | {"eos_token": "<end_of_utterance>"}))
    (source / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    quantize(source, quant, target := source.parent / TARGETS[quant], told)
    text = loading.open_text(examine(target).spec("tiny"))
    assert text.template == template
    assert FAMILIES["idefics3"].controls.keys() <= text.tokenizer.controls.keys()
    assert text.tokenizer.controls["<end_of_utterance>"] in text.tokenizer.end_tokens


@pytest.mark.parametrize("family", FAMILIES)
def test_the_vision_folder_holds_the_encoder_unchanged_and_nothing_else(tmp_path, told, monkeypatch, family):
    monkeypatch.setattr("localchat.models.torch.vision_folder._BLOCK_BYTES", 10_000)
    source = tiny_vision_model(family, tmp_path)
    whole = {name: tensor.bfloat16() for name, tensor in load((source / "model.safetensors").read_bytes()).items()}
    audio = {"model.audio_tower.proj.weight": torch.ones(2), "model.embed_audio.proj.weight": torch.ones(2)}
    edit_tensors(source, lambda _: whole | audio)
    assert can_add_vision(read_json(source / "config.json"), "int4")
    write_vision_folder(source, target := tmp_path / "vision", told)
    copied = load_file(target / "model.safetensors")
    assert copied.keys() == {n for n in whole if not any(w in n for w in ("language_model", "text_model", "lm_head"))}
    assert all(tensor.dtype == torch.bfloat16 and tensor.equal(whole[name]) for name, tensor in copied.items())
    names = [f"{name}.json" for name in ("config", *FAMILIES[family].files)]
    assert sorted(files_under(target)) == sorted([*names, "model.safetensors"])
    assert all((target / name).read_bytes() == (source / name).read_bytes() for name in names)
    assert told[-1].done == told[-1].total == sum(tensor.nbytes for tensor in copied.values())


@pytest.mark.parametrize("quant", TARGETS)
def test_vision_that_is_added_later_is_the_same_and_a_cancel_changes_nothing(source, told, quant):
    out = source.parent / "out"
    quantize(source, quant, target := out / TARGETS[quant], told)
    whole = contents(out)
    assert vision_files(out)

    def cancel(event):
        if event.phase == VISION_PHASE:
            raise KeyboardInterrupt

    for action in (lambda: quantize(source, quant, target, cancel), lambda: add_vision(source, target, cancel)):
        with pytest.raises(KeyboardInterrupt):
            action()
        assert contents(out) == whole
    for name in vision_files(out):
        (out / name).unlink()
    add_vision(source, target, told)
    assert contents(out) == whole


def without_settings(source):
    (source / "preprocessor_config.json").unlink()


def with_a_strange_tensor(source):
    edit_tensors(source, lambda tensors: tensors | {"model.connector.perceiver.latents": torch.ones(2)})


def with_infinite_weights(source):
    edit_tensors(source, lambda tensors: {n: t / 0 if "connector" in n else t for n, t in tensors.items()})


@pytest.mark.parametrize(
    ("quant", "damage", "cause"),
    [
        ("int8", without_settings, "no settings for its image processor"),
        ("q8_0", without_settings, "no settings for its image processor"),
        ("q8_0", lambda source: edit_json(source / "preprocessor_config.json", size=None), "incomplete or unusable"),
        ("q8_0", with_a_strange_tensor, "perceiver.latents"),
        ("q8_0", with_infinite_weights, "not numbers"),
    ],
)
def test_an_encoder_that_cannot_be_converted_leaves_the_text_model_and_says_why(source, told, quant, damage, cause):
    out = source.parent / "out"
    quantize(source, quant, target := out / TARGETS[quant], told)
    damage(source)
    quantize(source, quant, target, told)
    assert "will not see images" in told.text and cause in told.text
    with pytest.raises(ModelError, match=cause):
        add_vision(source, target, told)
    assert examine(target).quant == quant
    assert list(out.iterdir()) == [target] and not vision_files(out)


def test_a_text_model_gets_no_projector_and_no_notice(tmp_path, told):
    source = tiny_model("llama", tmp_path)
    quantize(source, "q8_0", target := tmp_path / "out" / "m.gguf", told)
    assert list(target.parent.iterdir()) == [target] and not any(isinstance(event, Notice) for event in told)
    with pytest.raises(ModelError, match="cannot add an image encoder"):
        add_vision(source, target, told)


def test_nothing_is_added_to_full_size_weights(source, told):
    with pytest.raises(ModelError, match="to full weights"):
        add_vision(source, source, told)


def test_the_whole_model_says_whether_its_output_layer_is_tied(smolvlm):
    config = read_json(smolvlm / "config.json")
    config["text_config"]["tie_word_embeddings"] = True
    assert not families.describe(config)[1]["tie_word_embeddings"]


def test_idefics3_around_another_text_model_is_refused(smolvlm):
    config = read_json(smolvlm / "config.json")
    config["text_config"]["model_type"] = "gemma"
    with pytest.raises(ModelError, match="idefics3 around a gemma text model"):
        families.describe(config)
