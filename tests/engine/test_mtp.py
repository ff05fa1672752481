"""A tiny Qwen3.5 with a random MTP head, against the same head built from transformers' layers."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from localchat.backends.base import DraftContext, Step
from localchat.errors import EngineError
from localchat.messages import Notice
from localchat.models.convert.writer import convert
from localchat.models.weights import examine
from tests.engines import Engine, chat, words
from tests.tiny_models import tiny_model

TOKENS = np.random.default_rng(0).integers(3, 300, 1200).tolist()


class Headed:
    def __init__(self, folder):
        source = tiny_model("qwen3_5", folder)
        self.model = AutoModelForCausalLM.from_pretrained(source)
        one_layer = tiny_model("qwen3_5", folder / "head", num_hidden_layers=1, layer_types=["full_attention"])
        self.head = AutoModelForCausalLM.from_pretrained(one_layer).model
        generator = torch.Generator().manual_seed(1)
        self.fc = torch.randn(64, 128, generator=generator) / 11
        self.norms = 0.2 * torch.randn(2, 64, generator=generator)
        own = {name: tensor for name, tensor in self.head.state_dict().items() if "embed_tokens" not in name}
        own |= {"fc.weight": self.fc, "pre_fc_norm_embedding.weight": self.norms[0].clone()}
        own |= {"pre_fc_norm_hidden.weight": self.norms[1].clone()}
        file = source / "model.safetensors"
        save_file(load_file(file) | {f"mtp.{name}": tensor for name, tensor in own.items()}, folder / "both")
        (folder / "both").replace(file)
        convert(source, "f32", folder / "headed.gguf", lambda progress: None)
        self.spec = examine(folder / "headed.gguf").spec("headed")

    @torch.inference_mode()
    def predict(self, tokens, drafts, first=0):
        """The head's logits after `tokens` and each of `drafts`, when it sees the tokens from `first` on."""
        states, rows = self.model.model(torch.tensor([tokens[:-1]])).last_hidden_state[:, first:], []
        for count in range(len(drafts) + 1):
            embedded = self.model.model.embed_tokens(torch.tensor([tokens[first + 1 :] + drafts[:count]]))
            pair = [torch.rms_norm(x, [64], 1 + w, 1e-6) for x, w in zip((embedded, states), self.norms, strict=True)]
            state = self.head(inputs_embeds=torch.cat(pair, -1) @ self.fc.T).last_hidden_state[:, -1:]
            states = torch.cat([states, state], 1)
            rows.append(self.model.lm_head(state)[0, 0].numpy())
        return np.array(rows)


@pytest.fixture(scope="module")
def headed(tmp_path_factory):
    return Headed(tmp_path_factory.mktemp("mtp"))


def test_the_head_predicts_what_plain_arithmetic_does(headed):
    backend = Engine(headed.spec, window=2048).backend
    head, held = backend.mtp_head, 0

    def error_at(length, first=0):
        nonlocal held
        for at in range(held, length - 1, 500):
            backend.run([Step(1, TOKENS[at : min(at + 500, length - 1)], at, 1)])
        held = length - 1
        found = [head.start(DraftContext(1, TOKENS[:length], False, True, 9)).copy()]
        found += [head.extend(token).copy() for token in (7, 8)]
        wanted = headed.predict(TOKENS[:length], [7, 8], first)
        return np.abs(found - wanted).max() / wanted.std()

    assert max(error_at(20), error_at(21), error_at(21), error_at(25)) < 0.03
    checkpoint = backend.checkpoint(1)
    backend.run([Step(1, [TOKENS[24], 9, 9], 24, 3)])  # drafts that were wrong
    backend.restore(1, checkpoint, 24)
    assert error_at(27) < 0.03
    assert error_at(1200, first=1026 - 512) < 0.03
    assert head.start(DraftContext(2, TOKENS, False, True, 9)) is None


def test_the_head_drafts_unless_it_is_turned_off_and_changes_no_reply(headed):
    request = chat(words(1, 9), max_tokens=20, logprobs=0, logit_bias={0: -100, 1: -100, 2: -100})
    engine = Engine(headed.spec, costs=[1.0] * 32, draft_cost=0.01)
    started, start = [], engine.backend.mtp_head.start
    engine.backend.mtp_head.start = lambda context: started.append(start(context)) or started[-1]
    [reply], [plain] = engine.together(request), Engine(headed.spec, draft="none").together(request)
    assert reply.tokens == plain.tokens
    assert (reply.done.engine.draft_model, plain.done.engine.draft_model) == ("mtp", None)
    assert started
    assert all(logits is not None for logits in started)


@pytest.mark.parametrize("method", ["__init__", "start"])
def test_the_model_runs_without_a_head_that_fails(headed, monkeypatch, method):
    monkeypatch.setattr(
        f"localchat.backends.gguf.mtp.MtpHead.{method}", Mock(side_effect=EngineError("no such layer."))
    )
    engine = Engine(headed.spec)
    assert engine.ask("hello", max_tokens=2).done.engine.draft_model is None
    assert Notice("headed runs without its MTP head, which failed: no such layer.", detail=True) in engine.notices


def test_a_file_that_names_a_head_and_lacks_its_tensors_has_none(headed, tmp_path):
    whole, bare = Path(headed.spec.path), tmp_path / "bare.gguf"
    bare.write_bytes(whole.read_bytes().replace(b"nextn.eh_proj", b"nextn.no_proj"))
    assert (examine(whole).has_mtp_head, examine(bare).has_mtp_head) == (True, False)
