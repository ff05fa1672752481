"""With images, the torch backend gives the tokens and logits that transformers' whole models do."""

import ast
import importlib
import json
import math
import shutil
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from safetensors.torch import load, save_file

from localchat.backends.base import BackendSetup, Step
from localchat.backends.folder_text import read_text
from localchat.backends.kernels.library import UnavailableError, find_kernels
from localchat.backends.limits import MAX_STEP_TOKENS
from localchat.backends.offload import Offload
from localchat.backends.torch import batch
from localchat.backends.torch.backend import TorchBackend
from localchat.backends.torch.vision import encoder as encoders
from localchat.backends.vision import Positions, Tile, TileRows, max_image_tokens
from localchat.errors import ModelError
from localchat.models.torch.quantizer import write_quantized
from localchat.models.torch.vision_folder import write_vision_folder
from tests.fake_cuda import FakeCuda
from tests.tiny_vision import FAMILIES, tiny_vision_model

CPU = BackendSetup("cpu", "float32")
EXACT = 1e-3
PLACEHOLDER = 10**6
_random = np.random.default_rng(0)
PICTURES = [PIL.Image.fromarray(_random.integers(0, 256, (*size, 3), np.uint8)) for size in ((90, 200), (170, 60))]
TEXTS = [_random.integers(3, 300, count).tolist() for count in (21, 9, 12)]  # before, between and after them
OTHER_TEXT = _random.integers(3, 300, 300).tolist()
# Heads that our attention kernel takes, and angles at which all three axes of M-RoPE show.
_QWEN = {"head_dim": 64, "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [3, 3, 2]}}
MODELS = {family: (family, _QWEN if "qwen" in family else {"head_dim": 64}) for family in FAMILIES}
MODELS["small gemma4"] = "gemma4", {"use_bidirectional_attention": None}


class Case(NamedTuple):
    path: Path
    ids: list[int]
    image_id: int
    logits: np.ndarray


def _unified_inputs(inputs):
    """Gemma 4 12B's image processor cannot be imported without torchvision, but its merging of patches can be run."""
    source = Path(transformers.__file__).parent / "models/gemma4_unified/image_processing_gemma4_unified.py"
    merging = [node for node in ast.parse(source.read_bytes()).body if getattr(node, "name", "") == "patches_merge"]
    exec(compile(ast.Module(merging, []), source, "exec"), found := {"torch": torch, "math": math})
    pixels, places = torch.zeros(len(PICTURES), 70, 3 * 12 * 12), torch.full((len(PICTURES), 70, 2), -1)
    for n, count in enumerate(inputs["num_soft_tokens_per_image"].tolist()):
        patches = (inputs[name][n, : 9 * count] for name in ("pixel_values", "image_position_ids"))
        pixels[n, :count], places[n, :count] = found["patches_merge"](*patches, count)
    return {"pixel_values": pixels, "image_position_ids": places}


def _processed(family, path):
    """What stands for each picture, and the tower's inputs. A stand-in holds what the full processor would."""
    module, name, images = {
        "smolvlm": ("smolvlm", "SmolVLM", "SmolVLM"),
        "idefics3": ("idefics3", "Idefics3", "Idefics3"),
        "gemma3": ("gemma3", "Gemma3", "Gemma3"),
        "gemma4": ("gemma4", "Gemma4", "Gemma4"),
        "gemma4_unified": ("gemma4_unified", "Gemma4Unified", "Gemma4"),
    }.get(family, ("qwen3_vl", "Qwen3VL", "Qwen2VL"))
    full = getattr(importlib.import_module(f"transformers.models.{module}.processing_{module}"), f"{name}Processor")
    image_processor = getattr(transformers, f"{images}ImageProcessorPil").from_pretrained(path)
    mark = FAMILIES[family].mark
    held = SimpleNamespace(
        image_processor=image_processor,
        image_token="<|image_pad|>" if module == "qwen3_vl" else mark,
        image_seq_len=16,
        fake_image_token="<fake_token_around_image>",
        global_image_tag="<global-img>",
        global_image_token="<global-img>",
        boi_token="<|image>",
        eoi_token="<image|>",
        full_image_sequence=f"\n\n<start_of_image>{'<image_soft_token>' * 36}<end_of_image>\n\n",
    )
    options = {"return_row_col_info": True} if mark == "<image>" else {}
    inputs = image_processor([PICTURES], return_tensors="pt", **options)
    texts = [mark.replace(held.image_token, full.replace_image_token(held, inputs, n)) for n in range(len(PICTURES))]
    if family == "gemma4_unified":
        return texts, _unified_inputs(inputs)
    return texts, {key: value for key, value in inputs.items() if key.startswith(("pixel_", "image_"))}


@torch.inference_mode()
def _case(family, path):
    model = transformers.AutoModelForImageTextToText.from_pretrained(path)
    texts, inputs = _processed(family, path)
    first, second = map(read_text(path).tokenizer.encode_prompt, texts)
    ids = torch.tensor([[*TEXTS[0], *first, *TEXTS[1], *second, *TEXTS[2]]])
    is_image = (ids == model.config.image_token_id).long()
    if family == "gemma4_unified":
        # The masks of its `generate`, as llama.cpp has them too. Its `forward` alone would open the full layers.
        shape = torch.empty(*ids.shape, 1)
        inputs["attention_mask"] = model.create_masks_for_generate(model.config, shape, None, None, None, is_image)
    elif family.startswith(("qwen", "gemma")):
        inputs["token_type_ids" if family == "gemma3" else "mm_token_type_ids"] = is_image
    logits = model(input_ids=ids, **inputs).logits[0].numpy()
    return Case(path, ids[0].tolist(), model.config.image_token_id, logits)


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    @cache
    def made(name):
        family, changes = MODELS[name]
        return _case(family, tiny_vision_model(family, tmp_path_factory.mktemp("vision"), **changes))

    return made


def own_kernels():
    try:
        return find_kernels()
    except UnavailableError as error:
        pytest.skip(error.reason)


def steps_of(encoder, cut):
    """The whole prompt as sequence 0, in steps of `cut` tokens where it may be cut."""
    steps = []

    def add(tokens, tile=None, embeddings=None):
        size = len(tokens) if tile and not tile.is_causal else cut
        for start in range(0, len(tokens), size):
            part, image = tokens[start : start + size], tile and TileRows(tile, start, embeddings[start : start + size])
            steps.append(Step(0, part, sum(len(step.tokens) for step in steps), len(part), image))

    for text, picture in zip(TEXTS, PICTURES, strict=False):
        encode, number, text = encoder.prepare(picture), 0, list(text)
        for part in encoder.layout(*picture.size):
            if isinstance(part, Tile):
                add(text)
                add([PLACEHOLDER] * part.tokens, part, encode(number))
                text, number = [], number + 1
            else:
                text.append(part)
        add(text)
    add(TEXTS[-1])
    return steps


def opened(case, setup=CPU, cut=7):
    backend = TorchBackend(case.path, setup, 512, 1)
    return backend, steps_of(backend.open_encoder(case.path), cut)


def logits_of(backend, steps, sequence=0):
    return np.concatenate([backend.run([step._replace(sequence=sequence)])[0] for step in steps])


def error(found, case):
    """Of the prompt's last logits."""
    return np.abs(found - case.logits[-len(found) :]).max() / case.logits.std()


def test_every_family_is_tested():
    assert FAMILIES.keys() == encoders.PROCESSORS.keys()


@pytest.mark.parametrize(
    ("name", "own"), [*((name, False) for name in MODELS), ("qwen3_5", True), ("gemma3", True), ("gemma4", True)]
)
def test_two_images_beside_another_sequence_equal_transformers(case_of, name, own):
    case = case_of(name)
    backend, steps = opened(case, CPU._replace(kernels=own_kernels() if own else None))
    assert [case.image_id if token == PLACEHOLDER else token for step in steps for token in step.tokens] == case.ids
    found, beside = [], []
    for n, step in enumerate(steps):
        order = -1 if n % 2 else 1
        rows = backend.run([step, Step(1, OTHER_TEXT[3 * n : 3 * n + 3], 3 * n, 3)][::order])[::order]
        found.append(rows[0])
        beside.append(rows[1])
    assert error(np.concatenate(found), case) < EXACT
    alone = backend.run([Step(2, OTHER_TEXT[: 3 * len(steps)], 0, 3)])[0]
    assert np.abs(beside[-1] - alone).max() < EXACT


def _with_tiles(steps, **changes):
    return [
        step._replace(image=step.image._replace(tile=step.image.tile._replace(**changes))) if step.image else step
        for step in steps
    ]


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "gemma4_unified"])
def test_another_mask_would_show(case_of, name, monkeypatch):
    backend, steps = opened(case := case_of(name))
    assert error(logits_of(backend, _with_tiles(steps, is_causal=True)), case) > 100 * EXACT
    others = {"gemma3_text", "gemma4_text", "gemma4_unified_text"} - batch._BIDIRECTIONAL_IN_FULL_LAYERS
    monkeypatch.setattr(batch, "_BIDIRECTIONAL_IN_FULL_LAYERS", others)
    assert error(logits_of(backend, steps, 1), case) > 100 * EXACT


def test_other_positions_would_show(case_of, monkeypatch):
    backend, steps = opened(case := case_of("qwen3_5"))
    assert error(logits_of(backend, _with_tiles(steps, grid=None)), case) > 100 * EXACT
    logits_of(backend, steps[:-1], 1)
    monkeypatch.setattr(Positions, "at", lambda _, length: length)
    assert error(logits_of(backend, steps[-1:], 1), case) > 10 * EXACT


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_5", "qwen3_5_moe", "gemma4"])
def test_a_sequence_goes_on_from_a_file_and_from_a_checkpoint(case_of, name, tmp_path):
    backend, steps = opened(case := case_of(name))
    between = next(n for n, step in enumerate(steps) if step.tokens == TEXTS[1][:7])
    logits_of(backend, steps[:between])
    checkpoint = backend.checkpoint(0)
    saved = next(n for n in range(between, len(steps)) if steps[n].image) + 1  # inside the tile, if it may be cut
    logits_of(backend, steps[between:saved])
    backend.save(0, tmp_path / "cache")
    assert backend.load(1, tmp_path / "cache")
    assert error(logits_of(backend, steps[saved:], 1), case) < EXACT
    backend.restore(1, checkpoint, steps[between].position)
    assert error(logits_of(backend, steps[between:], 1), case) < EXACT
    backend.restore(1, checkpoint, steps[between].position)  # and text where the second image was
    text = Step(0, OTHER_TEXT[:120], steps[between].position, 1), Step(0, [5], steps[between].position + 120, 1)
    backend.rewind(0, 0)
    assert np.abs(logits_of(backend, text, 1) - logits_of(backend, [*steps[:between], *text])[-2:]).max() < EXACT


def test_a_cache_file_with_no_positions_loads(case_of, tmp_path):
    backend, steps = opened(case := case_of("qwen3_5"))
    logits_of(backend, steps[:2])
    backend.save(0, tmp_path / "cache")
    states = torch.load(tmp_path / "cache")
    del states[0]["lags"]
    torch.save(states, tmp_path / "cache")
    assert backend.load(1, tmp_path / "cache")
    assert error(logits_of(backend, steps[2:], 1), case) < EXACT


def test_an_image_is_forked_and_shifted(tmp_path):
    """With one layer, a key depends on no earlier token, so a shift is exact."""
    case = _case("smolvlm", tiny_vision_model("smolvlm", tmp_path, num_hidden_layers=1))
    backend, steps = opened(case)
    logits_of(backend, [Step(0, OTHER_TEXT[:5], 0, 1), *(s._replace(position=s.position + 5) for s in steps[:-1])])
    backend.shift(0, 0, 5)
    backend.fork(0, 1, steps[-1].position)
    assert error(logits_of(backend, steps[-1:]), case) < EXACT
    assert error(logits_of(backend, steps[-1:], 1), case) < EXACT


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_5", "gemma4"])
def test_int8_weights_with_their_vision_folder_are_close(case_of, name, tmp_path):
    case, path = case_of(name), tmp_path / "int8"
    write_quantized(case.path, "int8", path, lambda _: None)
    write_vision_folder(case.path, path / "vision", lambda _: None)
    backend = TorchBackend(path, CPU._replace(kernels=own_kernels()), 512, 1)
    found = logits_of(backend, steps_of(encoder := backend.open_encoder(path / "vision"), 64))
    rounded = encoder.prepare(PICTURES[0])(0)
    exact = TorchBackend(path, CPU, 512, 1).open_encoder(path / "vision").prepare(PICTURES[0])(0)
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)  # the tower is int8 too
    assert np.median(np.linalg.norm(found - case.logits, axis=1) / np.linalg.norm(case.logits, axis=1)) < 0.1


@pytest.mark.parametrize(("name", "offload"), [("qwen3_5", Offload(4, 2)), ("gemma4", Offload(4, 3)), ("gemma3", None)])
@pytest.mark.parametrize("real", [False, True], ids=["fake", "real"])
def test_a_gpu_gives_the_same(case_of, name, offload, real):
    if real and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    case = case_of(name)
    with nullcontext() if real else FakeCuda():
        found = logits_of(*opened(case, BackendSetup("cuda", "float32", offload=offload), 64))
    batch._causal_mask.cache_clear()
    assert error(found, case) < (20 if real else 1) * EXACT


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_5", "gemma3", "gemma4", "gemma4_unified"])
def test_any_shape_is_encoded_as_it_was_laid_out(case_of, name):
    path, window = case_of(name).path, 200
    encoder = TorchBackend(path, CPU, window, 1).open_encoder(path)
    for size in ((1, 1), (3, 1), (2, 3), (9000, 1), (3, 9000), (1200, 900)):
        counts = [part.tokens for part in encoder.layout(*size) if isinstance(part, Tile)]
        encode = encoder.prepare(PIL.Image.new("RGB", size, "red"))
        assert [encode(number).shape for number in range(len(counts))] == [(count, 64) for count in counts]
        assert 0 < max(counts) <= max_image_tokens(window)


def _copied(case, tmp_path):
    return Path(shutil.copytree(case.path, tmp_path / "copy"))


def _edit(file, change):
    if file.suffix == ".json":
        change(values := json.loads(file.read_text()))
        file.write_text(json.dumps(values))
    else:
        change(values := load(file.read_bytes()))
        save_file(values, file, {"format": "pt"})


def test_a_tile_that_is_not_causal_fits_one_step(case_of, tmp_path):
    path = _copied(case_of("gemma4"), tmp_path)
    _edit(path / "processor_config.json", lambda settings: settings["image_processor"].update(max_soft_tokens=1120))
    _, tile, _ = TorchBackend(path, CPU, 8192, 1).open_encoder(path).layout(1000, 1000)
    assert not tile.is_causal and 0.9 * MAX_STEP_TOKENS < tile.tokens <= MAX_STEP_TOKENS


_CONNECTOR = "model.connector.modality_projection.proj.weight"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors: tensors.pop(_CONNECTOR), "lacks connector"),
        (lambda tensors: tensors.update({_CONNECTOR: torch.ones(2, 2)}), "lacks connector"),
        (lambda tensors: tensors[_CONNECTOR].fill_(math.nan), "not numbers"),
    ],
)
def test_damaged_vision_weights_fail_only_when_a_tile_is_encoded(case_of, tmp_path, change, cause):
    _edit((path := _copied(case_of("smolvlm"), tmp_path)) / "model.safetensors", change)
    encoder = TorchBackend(path, CPU, 512, 1).open_encoder(path)
    assert encoder.layout(10, 10)
    with pytest.raises(ModelError, match=cause) as raised:
        encoder.prepare(PICTURES[0])(0)
    assert raised.value.hint


def test_a_folder_that_does_not_fit_is_refused(case_of, tmp_path):
    backend, path = TorchBackend(case_of("smolvlm").path, CPU, 512, 1), _copied(case_of("smolvlm"), tmp_path)
    (path / "preprocessor_config.json").unlink()
    with pytest.raises(ModelError, match="image processor's settings"):
        backend.open_encoder(path)
    _edit(path / "config.json", lambda config: config["text_config"].update(hidden_size=128))
    with pytest.raises(ModelError, match="another model's"):
        backend.open_encoder(path)
    (path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(ModelError, match="cannot show images to a llama"):
        backend.open_encoder(path)


def test_a_tower_that_overflows_float16_runs_in_float32(case_of, tmp_path):
    path, connector = _copied(case_of("gemma3"), tmp_path), "multi_modal_projector.mm_input_projection_weight"
    _edit(path / "model.safetensors", lambda tensors: tensors[connector].mul_(1e5))
    wanted = TorchBackend(path, CPU, 512, 1).open_encoder(path).prepare(PICTURES[0])(0)
    with FakeCuda():
        found = TorchBackend(path, BackendSetup("cuda", "float16"), 512, 1).open_encoder(path).prepare(PICTURES[0])(0)
    assert np.abs(wanted).max() > torch.finfo(torch.float16).max
    assert np.allclose(found, wanted, atol=10)
