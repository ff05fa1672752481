"""A shifted KV cache gives the logits that an exact reference gives.

A deeper layer's keys and values remember the tokens that were dropped, so only the first layer equals a fresh run of
what is left. So tokens are dropped from one-layer models, and deeper models are only moved.
"""

from contextlib import closing

import numpy as np
import pytest

from localchat.backends import loading
from localchat.backends.base import BackendSetup, Step
from localchat.backends.kernels.build import is_x86
from localchat.backends.torch import shift
from localchat.messages import Notice
from localchat.models.convert import writer
from localchat.models.convert.families import model_metadata
from localchat.models.torch.quantizer import write_quantized
from localchat.models.weights import examine
from tests.engines import Engine
from tests.tiny_models import tiny_gguf, tiny_model

TEXT = np.random.default_rng(0).integers(3, 300, 170).tolist()
PROMPT, NEXT = TEXT[:162], TEXT[162:]
_SCALED = {"factor": 4.0, "original_max_position_embeddings": 64}
ROPES = {
    "default": {},
    "linear": {"factor": 4.0},
    "llama3": _SCALED | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": _SCALED,
}
FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")  # SmolLM3's fourth layer has no rotary embedding
CASES = [*((family, "default") for family in FAMILIES), *(("llama", rope) for rope in ROPES if rope != "default")]
# The error that rounding may cause, in standard deviations of the logits. Scaling the keys by 1.14 causes 0.2.
# llama.cpp keeps its cache in float16, and quantized weights round their inputs to bytes.
TOLERANCE = {"full": 1e-4, "f32": 0.01, "int8": 0.08, "q8_0": 0.08}
ENGINES = {"torch": ("full", False), "torch-own": ("int8", True), "gguf": ("f32", False), "gguf-own": ("q8_0", True)}
every_shift = pytest.mark.parametrize(
    ("family", "rope", "quant", "own"),
    [
        pytest.param(family, rope, quant, own, id=f"{family}-{rope}-{engine}")
        for family, rope in CASES
        for engine, (quant, own) in ENGINES.items()
        if (is_x86() or not own) and not (rope == "yarn" and "gguf" in engine)
    ],
)


def make_model(folder, family, rope, quant, layers):
    changes = {"num_hidden_layers": layers, "hidden_size": 256, "head_dim": 64, "max_position_embeddings": 256}
    changes["rope_parameters"] = {"rope_type": rope, "rope_theta": 1e4, **ROPES.get(rope, _SCALED)}
    if quant in ("f32", "q8_0"):
        return examine(tiny_gguf(family, folder, quant, **changes)).spec("tiny")
    path = tiny_model(family, folder, **changes)
    if quant == "int8":
        write_quantized(path, quant, path := folder / quant, lambda progress: None)
    return examine(path).spec("tiny")


def opened(model, own):
    setup = BackendSetup("cpu", "float32", loading.own_kernels(model.backend) if own else None)
    return closing(loading.open_backend(model, setup, 512, 1))


def next_logits(backend, sequence, position):
    return np.array(backend.run([Step(sequence, NEXT, position, len(NEXT))])[0])


def error(found, wanted):
    return (found - wanted).std() / wanted.std()


def test_all_that_torch_shifts_is_tested():
    assert (set(FAMILIES), set(ROPES)) == (shift._FAMILIES, shift._FIXED_ROPES)


@every_shift
def test_dropping_tokens_equals_never_having_had_them(tmp_path, family, rope, quant, own):
    kept = list(PROMPT)
    with opened(make_model(tmp_path, family, rope, quant, layers=1), own) as backend:
        assert backend.can_shift
        backend.run([Step(0, PROMPT, 0, 0)])
        for gaps in [[(5, 60)], [(70, 90), (10, 47)]]:  # a later cut moves keys again, and may leave several gaps
            for start, end in gaps:
                backend.shift(0, start, end)
                del kept[start:end]
            backend.run([Step(1, kept, 0, 0)])
            found, wanted = (next_logits(backend, sequence, len(kept)) for sequence in (0, 1))
            assert error(found, wanted) < TOLERANCE[quant]
            backend.rewind(0, len(kept))
            backend.rewind(1, 0)


@every_shift
def test_every_layer_is_moved_and_no_other_sequence(tmp_path, family, rope, quant, own):
    with opened(make_model(tmp_path, family, rope, quant, layers=4), own) as backend:
        backend.run([Step(1, PROMPT[:40], 0, 0)])
        wanted = next_logits(backend, 1, 40)
        backend.rewind(1, 40)
        backend.run([Step(0, PROMPT[:40], 150, 0)])
        backend.shift(0, 0, 150)
        assert error(next_logits(backend, 0, 40), wanted) < TOLERANCE[quant]
        assert error(next_logits(backend, 1, 40), wanted) < 1e-3


def test_a_rope_that_depends_on_the_length_is_not_shifted(tmp_path):
    with opened(make_model(tmp_path, "llama", "dynamic", "full", layers=1), own=False) as backend:
        assert not backend.can_shift


@pytest.mark.parametrize(("rope", "keys"), [("yarn", {}), ("default", {"rope.scaling.attn_factor": 1.19})])
def test_llama_cpp_does_not_shift_a_rope_that_scales_its_keys(tmp_path, monkeypatch, rope, keys):
    monkeypatch.setattr(writer, "model_metadata", lambda *given: model_metadata(*given) | keys)
    with opened(make_model(tmp_path, "llama", rope, "f32", layers=1), own=False) as backend:
        assert not backend.can_shift
        backend.run([Step(0, PROMPT[:40], 150, 0), Step(1, PROMPT[:40], 0, 0)])
        wanted = next_logits(backend, 1, 40)  # first, as the shift scales every sequence's keys
        backend.shift(0, 0, 150)
        assert error(next_logits(backend, 0, 40), wanted) > 0.1, "llama.cpp can shift these now"


@every_shift
def test_the_self_test_leaves_shifting_on(tmp_path, monkeypatch, family, rope, quant, own):
    monkeypatch.setattr("localchat.engine.kernel_check._MOST_SLOWER", float("inf"))
    loaded = Engine(make_model(tmp_path, family, rope, quant, layers=4), device="cpu", kernels=own).loaded
    with closing(loaded.backend):
        assert (loaded.can_shift, loaded.ready.engine.kernels != "stock") == (True, own)


@pytest.mark.parametrize("factor", [0, -1], ids=["no rotation", "wrong sign"])
def test_the_self_test_turns_a_wrong_shift_off_and_says_so(tiny, monkeypatch, factor):
    def wrong(layer, start, end, distance, frequencies):
        shift.shift_layer(layer, start, end, factor * distance, frequencies)

    monkeypatch.setattr("localchat.backends.torch.backend.shift_layer", wrong)
    engine = Engine(tiny("llama", "torch"), device="cpu")
    assert not engine.loaded.can_shift
    assert any("failed its shift test" in event.text for event in engine.notices if isinstance(event, Notice))


@pytest.mark.real
def test_the_self_test_leaves_shifting_on_for_a_real_model(real_model):
    assert Engine(real_model, window=512).loaded.can_shift
