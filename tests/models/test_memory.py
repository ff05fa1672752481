from contextlib import closing

import pytest

from localchat.backends import loading
from localchat.backends.base import BackendSetup, Step
from localchat.hardware import Gpu
from localchat.models import catalog
from localchat.models.memory import check_fit, estimate, footprint
from localchat.models.shape import shape_from_config
from tests.fake_weights import CONFIG, GEMMA4_12B, QWEN35_4B

PLAIN = CONFIG | {"num_hidden_layers": 12, "num_attention_heads": 8, "head_dim": 64}
LAYER = 2 * 8 * 64 * 2  # bytes of 16-bit keys and values for one token


def growth(config, start, end):
    needs = estimate(shape_from_config(config), "q8_0", 10**9, 10**9)
    return (needs.cache(end) - needs.cache(start)) / (end - start)


@pytest.mark.parametrize(
    ("changes", "layers"),
    [
        ({}, 12),
        ({"num_key_value_heads": 2}, 3),
        ({"sliding_window": 512}, 0),
        ({"sliding_window": 512, "use_sliding_window": False}, 12),
        ({"sliding_window": 512, "model_type": "gemma3_text"}, 2),
        ({"layer_types": ["linear_attention", "full_attention"] * 6, "linear_num_value_heads": 4}, 6),
        ({"linear_num_value_heads": 4}, 3),
    ],
)
def test_a_long_window_costs_only_what_full_attention_layers_keep(changes, layers):
    assert growth(PLAIN | changes, 8192, 16384) == layers * LAYER
    assert growth({"text_config": PLAIN | changes}, 8192, 16384) == layers * LAYER


def test_sliding_layers_count_until_they_are_full():
    assert growth(PLAIN | {"sliding_window": 512}, 128, 512) == 12 * LAYER


@pytest.mark.parametrize(("config", "each", "counted"), [(QWEN35_4B, 53, 481), (GEMMA4_12B, 336, 1409), (PLAIN, 0, 0)])
def test_checkpoints_are_counted_up_to_their_bound(config, each, counted):
    needs = estimate(shape_from_config(config), "q4_k_m", 10**9, 10**9)
    rest = needs.libraries + needs.weights + needs.buffers + needs.cache(8192)
    assert (round(needs.checkpoint(8192) / 1e6), round((needs.total(8192) - rest) / 1e6)) == (each, counted)


@pytest.mark.parametrize("backend", ["torch", "gguf"])
@pytest.mark.parametrize("family", ["qwen3_5", "granite_hybrid", "gemma"])
def test_a_checkpoint_is_as_large_as_estimated(tiny, family, backend):
    model = tiny(family, backend)
    with closing(loading.open_backend(model, BackendSetup("cpu", "float32"), 512, 1)) as opened:
        opened.run([Step(0, list(range(3, 103)), 0, 1)])
        found = len(opened.checkpoint(0))
    framing = 4000 * (backend == "torch")  # of `torch.save`
    assert footprint(model, dtype="float32").checkpoint(512) == pytest.approx(found, rel=0.1, abs=framing)


def test_with_no_window_given_a_shorter_one_is_accepted(machine):
    small = machine(2)
    needs = estimate(shape_from_config(PLAIN | {"num_hidden_layers": 48}), "q8_0", 10**9, 10**9)
    assert (check_fit(needs, None, small).window, check_fit(needs, None, small).fits) == (4096, True)
    assert check_fit(needs, 8192, small).verdict == "too large"


def mac(gb):
    return Gpu("mps", "Apple M2", gb * 2**30 * 2 // 3, gb * 2**29, shared=True)


@pytest.mark.parametrize(
    ("gb", "threads", "gpu", "gguf", "name"),
    [
        (16, 8, mac(16), True, "qwen3.5-9b"),
        (64, 8, mac(64), True, "qwen3.5-9b"),  # the next one up is over 6 GB
        (8, 4, mac(8), True, "qwen3.5-4b"),
        (16, 8, None, True, "qwen3.5-4b"),
        (8, 4, None, True, "minicpm5-2b"),
        (32, 2, None, True, "minicpm5-2b"),
        (2, 1, None, True, "smollm2-360m"),
        (16, 8, mac(16), False, "minicpm5-2b"),
        (0.25, 1, None, False, "smollm2-135m"),
    ],
)
def test_the_recommendation_follows_the_machine_and_the_install(machine, gb, threads, gpu, gguf, name):
    best = catalog.recommend(machine(gb, threads, gpu), gguf)[0]
    assert best.entry.name == name and best.download <= 6e9
    assert best.model.rpartition(":")[2].startswith("q" if gguf else "int")


def test_a_gpu_that_the_build_cannot_use_earns_no_larger_model(machine, monkeypatch):
    laptop = machine(8, 4, Gpu("cuda", "RTX 4080", 12 * 10**9, 12 * 10**9))
    assert catalog.recommend(laptop, True)[0].entry.name == "qwen3.5-9b"
    monkeypatch.setattr("localchat.backends.installed.can_use", lambda *_: False)
    assert catalog.recommend(laptop, True)[0].entry.name == "minicpm5-2b"
