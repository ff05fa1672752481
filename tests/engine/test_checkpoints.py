"""What the checkpoints of a model that cannot rewind may take, in memory, on disk and in time."""

import numpy as np
import pytest

from localchat.backends.base import Step
from localchat.backends.limits import MAX_CHECKPOINT_BYTES, MAX_CHECKPOINTS, checkpoint_memory
from localchat.config import disk_cache_folder
from localchat.engine import checkpoints
from localchat.engine.drafting.drafter import CheckpointCost, Drafter
from localchat.engine.drafting.lookup import NgramLookup
from localchat.messages import Done, Message, Request, SavedChat
from tests.engines import GREEDY, Engine, chat, words
from tests.scripted import ScriptedBackend
from tests.tiny_models import SLIDING_WINDOW

SIZE = 20_000
SAVED = SavedChat("abc", 0, 10**8)


@pytest.fixture
def hybrid(scripted_engine, monkeypatch):
    """Makes an Engine whose checkpoints take SIZE bytes, with room for so many in memory and on disk."""
    checkpoint = ScriptedBackend.checkpoint
    monkeypatch.setattr(ScriptedBackend, "checkpoint", lambda *given: checkpoint(*given).ljust(SIZE))
    scripted_engine(can_rewind=False)

    def make(in_memory=100, on_disk=100):
        monkeypatch.setattr(checkpoints, "MAX_CHECKPOINT_BYTES", in_memory * SIZE)
        monkeypatch.setattr(checkpoints, "_MAX_BYTES_ON_DISK", on_disk * SIZE)
        return scripted_engine()

    return make


def kept(engine):
    return sum(len(slot.contents.checkpoints) for slot in engine.engine._cache.slots)


@pytest.mark.parametrize(("room", "most"), [(0, 1), (3, 3), (100, MAX_CHECKPOINTS)])
def test_the_bound_holds_over_all_slots(hybrid, room, most):
    engine, counts = hybrid(room), []
    replies = [engine.submit(chat(words(n, 5), "yes", f"say:{n}", system=words(n, 6))) for n in range(6)]
    engine.run_until(lambda: counts.append(kept(engine)) or all(reply.of(Done) for reply in replies))
    assert [reply.text for reply in replies] == list("012345")
    assert max(counts) == most


def test_each_chat_keeps_the_checkpoint_before_its_reply_the_longest(hybrid):
    engine = hybrid(3)
    requests = [chat(words(n, 20), "yes", "more", system=words(n, 6)) for n in range(3)]
    for request in requests:
        engine.together(request)
    assert all(engine.together(request)[0].read < 15 for request in requests)


def test_a_long_tool_loop_keeps_the_checkpoint_before_its_question(hybrid):
    engine, history = hybrid(), (words(1, 50), "yes")
    messages = chat(*history, "go", system="Be brief.").messages
    for step in range(6):
        [reply] = engine.together(Request(messages, sampling=GREEDY, chat=SAVED))
        messages += (Message("assistant", reply.text), Message("tool", f"say:{step}"))
    assert engine.ask(*history, "stop", system="Be brief.", chat=SAVED).read < 30


@pytest.mark.parametrize(("room", "written"), [(0, 1), (2, 2)])
def test_the_disk_gets_only_the_best(hybrid, room, written):
    texts, fields = (words(1, 20), "yes", "more"), {"system": "Be brief.", "chat": SAVED}
    hybrid(on_disk=room).ask(*texts, **fields)
    [index] = disk_cache_folder().glob("*/*.index")
    assert index.stat().st_size // SIZE == written
    assert hybrid().ask(*texts, **fields).read < 15


@pytest.mark.parametrize(
    ("size", "memory"), [(0, 0), (53 * 10**6, 477 * 10**6), (336 * 10**6, MAX_CHECKPOINT_BYTES + 336 * 10**6)]
)
def test_the_memory_that_they_take(size, memory):
    assert checkpoint_memory(size) == memory


def drafted(checkpoint, token_cost=0.05):
    drafter = Drafter([NgramLookup(range(100))], [1 + n * token_cost for n in range(32)], checkpoint)
    for token in range(3):
        drafter.add(token)
    return len(drafter.draft(None, 31))


def test_taking_restoring_and_running_again_all_count_against_drafting():
    assert drafted(None, token_cost=0.22) > drafted(CheckpointCost(0, 0), token_cost=0.22) == 0
    assert drafted(CheckpointCost(0.05, 0.05)) > 0
    assert drafted(CheckpointCost(8, 0)) == drafted(CheckpointCost(0, 16)) == 0


@pytest.mark.parametrize("backend_name", ["torch", "gguf"])
def test_a_sliding_window_takes_back_draft_tokens_without_a_checkpoint(tiny, float32, backend_name):
    """For long enough that llama.cpp has to reuse its cells."""
    loaded = Engine(tiny("gemma", backend_name)).loaded
    backend, rng = loaded.backend, np.random.default_rng(0)
    assert loaded.profile.checkpoint is None
    tokens, seen = rng.integers(3, 300, 1200).tolist(), {}
    at = 0
    while at < len(tokens):
        right = tokens[at : at + rng.integers(1, 2 * SLIDING_WINDOW)]
        wrong = rng.integers(3, 300, rng.integers(1, 2 * SLIDING_WINDOW)).tolist()
        seen[at] = backend.run([Step(0, right + wrong, at, len(right + wrong))])[0][0].copy()
        at += len(right)
        backend.rewind(0, at)
    backend.rewind(0, 0)
    for start, end in zip([-1, *seen], seen, strict=False):
        [[wanted]] = backend.run([Step(0, tokens[start + 1 : end + 1], start + 1, 1)])
        assert np.abs(seen[end] - wanted).max() < 0.05 * wanted.std()
