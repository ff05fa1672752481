"""Several sequences in one forward pass on torch give what transformers gives each alone."""

import numpy as np
import pytest
import torch

from localchat.backends.base import BackendSetup, Step
from localchat.backends.kernels.build import is_x86
from localchat.backends.kernels.library import UnavailableError, find_kernels
from localchat.backends.torch import batch
from localchat.backends.torch.backend import TorchBackend
from localchat.backends.torch.weights import load_model
from tests.tiny_models import FAMILIES, tiny_model

TEXTS = np.random.default_rng(0).integers(3, 300, (3, 48)).tolist()
# For each step, where each sequence's tokens end: prompts beside single tokens, and past the sliding window.
ENDS = [(20, 1, 5), (21, 30, 6), (22, 31, 40), (48, 32, 41)]


def error_in_batches(path, kernels=None):
    backend, worst = TorchBackend(path, BackendSetup("cpu", "float32", kernels), 512, 1), 0
    with torch.inference_mode():
        wanted = load_model(path, "cpu", torch.float32)(torch.tensor(TEXTS)).logits.numpy()
    for starts, ends in zip([(0, 0, 0), *ENDS], ENDS, strict=False):
        spans = enumerate(zip(starts, ends, strict=True))
        steps = [Step(n, TEXTS[n][start:end], start, min(n, end - start)) for n, (start, end) in spans]
        for step, end, rows in zip(steps, ends, backend.run(steps), strict=True):
            assert len(rows) == step.logits
            worst = max(worst, np.abs(rows - wanted[step.sequence, end - step.logits : end]).max(initial=0))
    return backend, worst / wanted.std()


def test_every_family_that_is_batched_is_tested():
    assert {config["model_type"] for config in FAMILIES.values()} == batch.FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("own", [False, True], ids=["stock attention", "own attention"])
def test_a_batch_equals_each_sequence_alone(tmp_path, family, own):
    try:
        kernels = find_kernels() if own else None
    except UnavailableError as error:
        pytest.skip(error.reason)
    backend, error = error_in_batches(tiny_model(family, tmp_path, head_dim=64), kernels)
    assert backend.can_batch
    assert error < 1e-3


@pytest.mark.skipif(not is_x86(), reason="the kernels are for x86-64")
@pytest.mark.parametrize(
    ("changes", "threads"), [({"head_dim": 64}, 1), ({"head_dim": 96}, 2), ({"head_dim": 64, "model_type": "olmo2"}, 2)]
)
def test_torch_keeps_its_threads_where_attention_is_left_to_it(tmp_path, changes, threads):
    backend = TorchBackend(
        tiny_model("llama", tmp_path, **changes), BackendSetup("cpu", "float32", find_kernels()), 512, 2
    )
    backend.run([Step(0, [5], 0, 1)])
    assert torch.get_num_threads() == threads


def test_a_sliding_window_that_only_the_cache_knows_of_is_kept(tmp_path):
    assert error_in_batches(tiny_model("mistral", tmp_path, sliding_window=16))[1] < 1e-3


def test_another_family_runs_its_sequences_in_turn(tmp_path):
    backend, error = error_in_batches(tiny_model("llama", tmp_path, model_type="olmo2"))
    assert not backend.can_batch
    assert error < 1e-3
