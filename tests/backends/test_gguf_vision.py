"""Images through mtmd and llama.cpp, against transformers' own whole model."""

from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import pytest
import torch
import transformers

from localchat.backends import loading
from localchat.backends.base import BackendSetup, Step
from localchat.backends.vision import Tile, TileRows
from localchat.models.weights import examine
from tests.tiny_projectors import tiny_vision_gguf

# In units of the logits' spread. llama.cpp keeps its cache in 16 bits, and looks its GELU up in 16 bits.
CLOSE, FAR = 0.03, 0.3
TEXTS = np.random.default_rng(0).integers(3, 300, (3, 12)).tolist()
# Every axis turns fast enough to matter within a small image, and they are shared out as in the real [11, 11, 10].
M_ROPE = {"rope_type": "default", "rope_theta": 20.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}
GEMMA_SIZES = [(120, 84), (60, 168)]  # 70 tokens each, the fewest that mtmd gives
# The family, changes to it, and the sizes of two pictures. Neither side resizes them, but for SmolVLM's overview.
CASES = {
    "smolvlm": ("smolvlm", {}, [(128, 64), (128, 128)]),
    "qwen3_5": (
        "qwen3_5",
        {"rope_parameters": M_ROPE, "layer_types": ["linear_attention", "full_attention"] * 2},
        [(192, 96), (64, 160)],
    ),
    "gemma4": ("gemma4", {"sliding_window": 128}, GEMMA_SIZES),
    "gemma4 past its sliding window": ("gemma4", {}, GEMMA_SIZES),
    "gemma4_unified": ("gemma4_unified", {}, GEMMA_SIZES),
}
GEMMAS = [name for name in CASES if name.startswith("gemma4")]


class Example(NamedTuple):
    """Text, an image, text, another image and text, with what transformers makes of them."""

    path: Path
    pictures: list
    embeddings: np.ndarray  # of all the tiles
    logits: np.ndarray  # after each token


def noise(size):
    return PIL.Image.fromarray(np.random.default_rng(size).integers(0, 256, (*size[::-1], 3), np.uint8))


@contextmanager
def opened(path, kernels=None):
    setup = BackendSetup("cpu", kernels=kernels)
    with closing(loading.open_backend(examine(path).spec("tiny"), setup, 1024, 1)) as backend:
        yield backend, backend.open_encoder(path.with_name(f"mmproj-{path.name}"))


def steps_of(encoder, pictures, most=1024):
    """For sequence 0. A causal tile is cut into steps of at `most` tokens."""
    steps, length = [], 0

    def add(tokens, rows=None):
        nonlocal length
        steps.append(Step(0, tokens, length, min(len(tokens), 12), rows))
        length += len(tokens)

    add(TEXTS[0])
    for picture, text in zip(pictures, TEXTS[1:], strict=True):
        encode, number = encoder.prepare(picture), 0
        for part in encoder.layout(*picture.size):
            if not isinstance(part, Tile):
                add([part])
                continue
            embeddings, number, size = encode(number), number + 1, most if part.is_causal else part.tokens
            for start in range(0, part.tokens, size):
                rows = embeddings[start : start + size]
                add([0] * len(rows), TileRows(part, start, rows))
        add(text)
    return steps


def pixel_inputs(family, source, pictures):
    if family == "smolvlm":
        return transformers.SmolVLMImageProcessorPil.from_pretrained(source)([pictures], return_tensors="pt")
    if family == "qwen3_5":
        return transformers.Qwen2VLImageProcessorPil.from_pretrained(source)(pictures, return_tensors="pt")
    # The unified model has no PIL processor. Its patches are the other's, three by three.
    patch, pooling = (12, 1) if family == "gemma4_unified" else (4, 3)
    processor = transformers.Gemma4ImageProcessorPil(
        patch_size=patch, pooling_kernel_size=pooling, max_soft_tokens=70, do_resize=False
    )
    inputs = processor(pictures, return_tensors="pt")
    return {key: inputs[key] for key in ("pixel_values", "image_position_ids")}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    @cache
    @torch.no_grad()
    def make(name):
        family, changes, sizes = CASES[name]
        path, pictures = tiny_vision_gguf(family, tmp_path_factory.mktemp(family), **changes), list(map(noise, sizes))
        source = path.with_suffix("")
        model = transformers.AutoModelForImageTextToText.from_pretrained(source)
        with opened(path) as (_, encoder):
            steps = steps_of(encoder, pictures)
        image = model.config.image_token_id
        ids = torch.tensor([[image if step.image else token for step in steps for token in step.tokens]])
        pixels = pixel_inputs(family, source, pictures)
        kinds = {} if family == "smolvlm" else {"mm_token_type_ids": (ids == image).long()}
        if family == "gemma4_unified":
            # Its `forward` alone lets an image see ahead in the full layers too. These masks, like Gemma 4's and
            # llama.cpp's, do so only in the sliding ones.
            text = model.get_input_embeddings()(ids)
            kinds["attention_mask"] = model.create_masks_for_generate(model.config, text, None, None, None, **kinds)
        embeddings = torch.cat(list(model.get_image_features(**pixels).pooler_output))
        return Example(path, pictures, embeddings.numpy(), model(ids, **pixels, **kinds).logits[0].numpy())

    return make


def step_error(step, logits, wanted):
    end = step.position + len(step.tokens)
    return np.abs(logits - wanted.logits[end - step.logits : end]).max() / wanted.logits.std()


def error(backend, steps, wanted, sequence=0):
    """Runs the steps, and gives the worst of their logits."""
    return np.max([step_error(step, backend.run([step._replace(sequence=sequence)])[0], wanted) for step in steps])


def with_tiles(steps, edit):
    return [
        step._replace(image=step.image._replace(tile=edit(step.image.tile))) if step.image else step for step in steps
    ]


def after_first_image(steps):
    return next(at for at, step in enumerate(steps) if step.tokens == TEXTS[1])


@pytest.mark.parametrize("name", CASES)
def test_embeddings_and_logits_match_transformers(example, name):
    wanted = example(name)
    with opened(wanted.path) as (backend, encoder):
        steps = steps_of(encoder, wanted.pictures)
        embeddings = np.concatenate([step.image.embeddings for step in steps if step.image])
        assert np.abs(embeddings - wanted.embeddings).max() / wanted.embeddings.std() < CLOSE
        assert error(backend, steps, wanted) < CLOSE


@pytest.mark.parametrize("name", ["qwen3_5", "gemma4 past its sliding window"])
def test_our_kernels_match_too(example, kernels, name):
    wanted = example(name)
    with opened(wanted.path, kernels) as (backend, encoder):
        assert error(backend, steps_of(encoder, wanted.pictures), wanted) < CLOSE


def test_a_small_picture_is_scaled_up_as_far_as_qwens_processor_says(example):
    path = example("qwen3_5").path
    patches = pixel_inputs("qwen3_5", path.with_suffix(""), [noise((20, 20))])["image_grid_thw"].prod()
    with opened(path) as (_, encoder):
        assert [part.tokens for part in encoder.layout(20, 20) if isinstance(part, Tile)] == [patches // 4]


@pytest.mark.parametrize("size", [(2000, 1500), (70_000, 1)])
def test_a_large_or_thin_picture_is_brought_within_a_quarter_of_the_window(example, size):
    with opened(example("qwen3_5").path) as (_, encoder):
        [tile] = [part for part in encoder.layout(*size) if isinstance(part, Tile)]
        assert 128 < tile.tokens <= 256
        assert len(encoder.prepare(PIL.Image.new("RGB", size))(0)) == tile.tokens


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_5"])
@pytest.mark.parametrize("most", [1, 7])
def test_an_image_may_be_split_over_steps(example, name, most):
    wanted = example(name)
    with opened(wanted.path) as (backend, encoder):
        assert error(backend, steps_of(encoder, wanted.pictures, most), wanted) < CLOSE


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda tile: tile._replace(span=tile.tokens), id="a position for each token"),
        pytest.param(lambda tile: tile._replace(span=tile.span + 1), id="text one position late"),
        pytest.param(lambda tile: tile._replace(grid=lambda at: tile.grid(at)[[0, 2, 1, 3]]), id="rows for columns"),
    ],
)
def test_wrong_positions_would_show(example, edit):
    wanted = example("qwen3_5")
    with opened(wanted.path) as (backend, encoder):
        assert error(backend, with_tiles(steps_of(encoder, wanted.pictures), edit), wanted) > FAR


@pytest.mark.parametrize("name", GEMMAS)
def test_a_causal_mask_would_show(example, name):
    wanted = example(name)
    with opened(wanted.path) as (backend, encoder):
        steps = with_tiles(steps_of(encoder, wanted.pictures), lambda tile: tile._replace(is_causal=True))
        assert error(backend, steps, wanted) > FAR


@pytest.mark.parametrize("name", ["qwen3_5", "gemma4 past its sliding window"])
def test_a_checkpoint_after_an_image_is_restored_past_another(example, name):
    wanted = example(name)
    with opened(wanted.path) as (backend, encoder):
        steps = steps_of(encoder, wanted.pictures)
        cut = after_first_image(steps)
        error(backend, steps[:cut], wanted)
        checkpoint = backend.checkpoint(0)
        error(backend, steps[cut:], wanted)
        backend.restore(0, checkpoint, steps[cut].position)
        assert error(backend, steps[cut:], wanted) < CLOSE
        backend.rewind(0, 0)
        assert error(backend, steps, wanted) < CLOSE


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_5", "gemma4 past its sliding window"])
def test_a_sequence_that_is_saved_after_an_image_goes_on_in_a_new_backend(example, tmp_path, name):
    wanted = example(name)
    with opened(wanted.path) as (backend, encoder):
        steps = steps_of(encoder, wanted.pictures)
        cut = after_first_image(steps)
        error(backend, steps[:cut], wanted)
        backend.save(0, tmp_path / "state")
    with opened(wanted.path) as (backend, encoder):
        assert backend.load(1, tmp_path / "state")
        assert error(backend, steps_of(encoder, wanted.pictures)[cut:], wanted, sequence=1) < CLOSE


@pytest.mark.parametrize("name", ["qwen3_5", "gemma4"])
def test_another_sequence_in_the_same_call_keeps_its_own_positions_and_mask(example, name):
    wanted = example(name)
    with opened(wanted.path) as (backend, encoder):
        steps = steps_of(encoder, wanted.pictures)
        error(backend, steps[:2], wanted, sequence=1)
        for behind, ahead in zip(steps, steps[2:], strict=False):
            for step, logits in zip((behind, ahead), backend.run([behind, ahead._replace(sequence=1)]), strict=True):
                assert step_error(step, logits, wanted) < CLOSE
