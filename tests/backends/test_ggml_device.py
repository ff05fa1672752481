"""llama.cpp on our device gives what it gives on its own CPU kernels."""

from contextlib import closing

import numpy as np
import pytest

from localchat.backends.base import BackendSetup, Step
from localchat.backends.gguf.backend import GgufBackend
from localchat.engine.selftest import divergence
from tests.tiny_models import tiny_gguf

TEXTS = np.random.default_rng(0).integers(3, 300, (3, 400)).tolist()
CASES = [
    ("llama", "q8_0", 64),
    ("llama", "q4_0", 128),
    ("qwen3", "q4_k_m", 128),  # with Q6_K, and a tied embedding that is read after it has been packed
    ("qwen3", "q5_k_m", 256),
    ("gemma", "q8_0", 256),  # a sliding window
    ("qwen3_5", "q8_0", 64),  # recurrent layers, on ggml's kernels
    ("llama", "q5_0", 96),  # neither its weights nor its heads are ours
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join(map(str, case)))
def model(request, tmp_path_factory):
    family, quant, head = request.param
    sizes = {"hidden_size": 256, "intermediate_size": 512, "head_dim": head}
    sizes |= {"query_pre_attn_scalar": head} if family == "gemma" else {"vocab_size": 330}  # no whole number of panels
    path = tiny_gguf(family, tmp_path_factory.mktemp("quantized"), quant, **sizes)
    return path, quant, logits_of(path, quant, None)


def logits_of(path, quant, kernels):
    """A long prompt, then three sequences side by side, then a cut."""
    with closing(GgufBackend(path, quant, BackendSetup("cpu", kernels=kernels), 1024, 2)) as backend:
        calls = [[Step(0, TEXTS[0][:300], 0, 16)], [Step(1, TEXTS[1][:9], 0, 2), Step(2, TEXTS[2][:30], 0, 2)]]
        calls += [[Step(n, [TEXTS[n][at + i]], at + i, 1) for n, at in enumerate((300, 9, 30))] for i in range(3)]
        rows = [np.concatenate(backend.run(steps)) for steps in calls]
        if backend.can_shift:
            backend.shift(0, 10, 200)
            rows.append(np.concatenate(backend.run([Step(0, TEXTS[0][303:308], 113, 5)])))
    return np.concatenate(rows)


def test_our_device_agrees_with_the_stock_one(kernels, model):
    path, quant, wanted = model
    found = logits_of(path, quant, kernels)
    assert 0 < divergence(wanted, found).max() < 0.01
    assert divergence(wanted, np.roll(found, 1, axis=0)).min() > 0.05  # so the logits do depend on the text


@pytest.mark.real
def test_on_our_kernels_a_token_gets_the_same_logits_in_any_size_of_step(kernels, gguf_model):
    with closing(GgufBackend(gguf_model.path, "q8_0", BackendSetup("cpu", kernels=kernels), 512, 2)) as backend:
        backend.run([Step(0, TEXTS[0][:250], 0, 0)])
        together = np.array(backend.run([Step(0, TEXTS[0][250:270], 250, 20)])[0])
        backend.rewind(0, 250)
        for start, end in [(250, 251), (251, 255), (255, 270)]:
            [rows] = backend.run([Step(0, TEXTS[0][start:end], start, end - start)])
            assert np.array_equal(rows, together[start - 250 : end - 250])
