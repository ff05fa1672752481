"""A draft model saves steps, changes no reply, and is dropped where it does not pay."""

import itertools
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest

from localchat.backends.base import DraftContext, Step
from localchat.engine.drafting.draft_model import DraftModel
from localchat.engine.drafting.drafter import Drafter, DraftEstimate, DraftToken
from localchat.engine.sampler import log_softmax
from localchat.errors import ModelError
from localchat.messages import Request, Sampling
from localchat.models.weights import examine
from tests.engines import Engine, chat, words
from tests.scripted import ScriptedBackend, scripted_model
from tests.tiny_models import CORPUS, tiny_model, write_tokenizer

NO_END = {0: -100, 1: -100, 2: -100}
FREE = {"costs": [1.0] * 32, "draft_cost": 0.01}


def drafted(steps):
    return sum(max(step.logits - 1, 0) for step in steps)


@pytest.fixture
def with_draft(scripted_engine, tmp_path):
    """An engine that says `said`, whose draft model says `guessed`."""

    def make(said, guessed, draft_rewinds=True, can_rewind=True, **options):
        draft = scripted_model(tmp_path / "draft", replies={"go": guessed}, can_rewind=draft_rewinds)
        return scripted_engine({"draft": draft} | options, replies={"go": said}, can_rewind=can_rewind)

    return make


@pytest.mark.parametrize(("can_rewind", "draft_rewinds"), list(itertools.product([True, False], repeat=2)))
def test_a_good_draft_saves_steps(with_draft, can_rewind, draft_rewinds):
    said = words(1, 40)
    engine = with_draft(said, said[:100] + "XYZ" + said[103:], draft_rewinds, can_rewind)
    steps = engine.watch()
    reply = engine.ask("go")
    assert reply.text == said
    assert reply.done.engine.draft_model.endswith("draft:full")
    assert len(steps) < len(said) / 4


def test_a_bad_draft_is_dropped_and_taken_up_again_when_it_improves(with_draft):
    said = words(1, 100)
    engine = with_draft(said, said[:300].upper().replace(" ", "_") + said[300:])
    steps = engine.watch()
    assert engine.ask("go").text == said
    late_in_the_bad_part = [step for step in steps if 130 < step.position < 300]
    assert sum(step.logits > 1 for step in late_in_the_bad_part) < len(late_in_the_bad_part) / 4
    assert sum(step.position > 430 for step in steps) < 30


def test_a_draft_that_costs_as_much_as_the_model_never_runs(with_draft):
    engine = with_draft(words(1, 20), words(1, 20), draft_cost=1)
    draft = engine.loaded.predictor.predictor._backend
    draft.steps.clear()
    assert engine.ask("go").text == words(1, 20)
    assert not draft.steps


def test_a_draft_model_that_does_not_load_is_done_without(scripted_engine, tmp_path):
    engine = scripted_engine({"draft": scripted_model(tmp_path / "draft", fault="load")})
    assert "without its draft model" in engine.notices[-1].text
    assert engine.ask("say:fine").done.engine.draft_model is None


def test_speculate_false_loads_no_draft(with_draft):
    assert with_draft("a", "a", speculate=False).ask("go").done.engine.draft_model is None


class Source:
    def __init__(self, chances, estimate=None):
        self.chances, self.drawn, self.estimate = chances, 0, lambda context: estimate

    def draft(self, context):
        for chance in self.chances:
            self.drawn += 1
            yield DraftToken(self.drawn, chance)


def test_drafting_stops_at_a_doubtful_token_and_goes_further_where_steps_are_cheap():
    def count(chances, step_cost, limit=31):
        source = Source(chances, DraftEstimate(0.75, 0.1))
        return len(Drafter([source], [1 + step_cost * n for n in range(32)], None).draft(None, limit)), source.drawn

    assert count([0.98, 0.98, 0.05, 0.98], 0.05) == (2, 3)
    assert count([0.8] * 31, 0.02)[0] > count([0.8] * 31, 0.2)[0] > count([0.8] * 31, 0.8)[0] == 0
    assert count([0.98] * 31, 0.02, limit=3) == (3, 3)


def test_a_sure_lookup_spares_the_draft_model():
    lookup, model = Source([0.99] * 20), Source([0.9] * 20, DraftEstimate(0.75, 0.1))
    assert len(Drafter([lookup, model], [1 + n / 20 for n in range(32)], None).draft(None, 31)) == 20
    assert not model.drawn


def test_a_draft_model_processes_a_long_chat_about_twice_and_keeps_the_api_servers_text_apart(tmp_path):
    backend = ScriptedBackend(scripted_model(tmp_path).path, None, 64 + 200)
    draft, tokens = DraftModel(backend, backend.vocab_size), [n % 250 for n in range(1000)]
    for length in range(1, 1000, 7):
        context = DraftContext(0, tokens[:length], public=False, alone=True, room=99)
        draft.start(context)
        assert backend.held[0] == tokens[length - len(backend.held[0]) : length]
        assert len(backend.held[0]) > min(length - 1, 100)
        draft.extend(251)
    assert sum(len(steps[0].tokens) for steps in backend.steps) < 2100
    assert (draft.pending_tokens(context), draft.pending_tokens(context._replace(public=True))) == (
        1,
        len(backend.held[0]) - 1,
    )


@pytest.mark.parametrize("backend", ["torch", "gguf"])
@pytest.mark.parametrize(("family", "other"), [("llama", "mistral"), ("gemma", "gemma"), ("qwen3_5", "qwen3_5")])
def test_drafts_change_no_reply(tiny, float32, monkeypatch, backend, family, other):
    monkeypatch.setattr("localchat.engine.drafting.prediction._PRIOR_CALIBRATION", 100)  # a random model is never sure
    model = tiny(family, backend)
    plain, engine = Engine(model, speculate=False), Engine(model, draft=tiny(other, "gguf"), **FREE)
    steps = engine.watch()
    for sampling in (Sampling(temperature=0), Sampling(temperature=0.3, seed=5)):
        request = chat(words(2, 9), max_tokens=30, logprobs=0, logit_bias=NO_END, sampling=sampling)
        assert engine.together(request)[0].tokens == plain.together(request)[0].tokens
    assert drafted(steps)


def test_sampling_keeps_the_models_distribution(tiny):
    """The draft is the model's own favourite, so a rule that leant towards drafts would show at once."""
    model, prompt, length, draws = tiny("llama", "gguf"), (40, 41, 42), 4, 1500
    plain, engine = Engine(model, speculate=False).backend, Engine(model, draft=model, **FREE)
    chances = {prompt: 1.0}
    for _ in range(length):
        shorter, chances = chances, {}
        for text, chance in shorter.items():
            plain.rewind(0, 0)
            logits = plain.run([Step(0, text, 0, 1)])[0][0].copy()
            logits[list(NO_END)] = -100
            top = np.argsort(logits)[-2:]
            chances |= {
                (*text, t): chance * p for t, p in zip(top.tolist(), np.exp(log_softmax(logits[top])), strict=True)
            }
    piece = plain.text.tokenizer.piece
    wanted = Counter()
    for text, chance in chances.items():
        wanted[tuple(map(piece, text[len(prompt) :]))] += chance * draws
    steps, found = engine.watch(), Counter()
    for seed in range(draws):
        sampling = Sampling(temperature=1, top_k=2, seed=seed)
        request = Request(prompt=prompt, max_tokens=length, logprobs=0, logit_bias=NO_END, sampling=sampling)
        found[tuple(engine.together(request)[0].tokens)] += 1
    assert drafted(steps) > draws
    assert set(found) <= set(wanted)
    assert sum((found[text] - count) ** 2 / count for text, count in wanted.items()) < 37.7  # chi-square, 15, 0.1%


def test_a_draft_that_fails_its_first_guess_is_left_out(with_draft, monkeypatch):
    monkeypatch.setattr(DraftModel, "extend", Mock(side_effect=RuntimeError("out of memory")))
    reply = with_draft("all is well", "all is well").ask("go")
    assert (reply.text, reply.done.engine.draft_model) == ("all is well", None)


@pytest.mark.parametrize("changes", [{"corpus": [CORPUS[0][::-1]] * 2}, {"corpus": [words(0, 900)], "size": 1000}])
def test_a_draft_with_another_tokenizer_is_refused(tiny, tmp_path, changes):
    folder = tiny_model("llama", tmp_path, vocab_size=1000)
    write_tokenizer(folder, **changes)
    with pytest.raises(ModelError, match=r"other cannot draft for .* tokenizers differ: (one has|their token)"):
        Engine(tiny("llama", "gguf"), draft=examine(folder).spec("other"))


@pytest.mark.real
def test_a_real_model_is_drafted_for_from_either_backend(real_model, gguf_model, int8_model):
    other = int8_model if real_model.backend == "gguf" else gguf_model
    engine = Engine(real_model, window=512, draft=other)
    steps = engine.watch()
    reply = engine.ask("Name the capital of France, and describe it.", max_tokens=30)
    assert "Paris" in reply.text
    assert len(steps) < reply.done.usage.completion_tokens * 0.7
