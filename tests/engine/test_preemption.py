"""A person goes before the API server, and slow work for one request holds up no other."""

import random
import threading

import pytest

from localchat.backends.limits import MAX_CHECKPOINTS, MAX_STEP_TOKENS
from localchat.engine.protocol import Cancel
from localchat.messages import Context, Done, Failure, SavedChat
from localchat.prompt.builder import PromptBuilder
from tests.engines import chat, words


def streaming(engine, count, size):
    replies = [engine.submit(chat(f"say:{words(n, size)}", origin="api")) for n in range(count)]
    engine.run_until(lambda: len(replies[1].text) > 20)
    return replies


@pytest.mark.parametrize("can_rewind", [True, False])
@pytest.mark.parametrize("window", [16384, 1024], ids=["no free sequence", "no room"])
def test_a_person_preempts_the_api_server_whose_replies_still_end_whole(scripted_engine, window, can_rewind):
    engine = scripted_engine({"speculate": False, "window": window}, window=window, can_rewind=can_rewind)
    replies = streaming(engine, 20, 25)
    assert engine.ask(f"{words(99, 100)} say:now").text == "now"
    assert not any(reply.of(Done) for reply in replies)
    engine.run_until(lambda: all(reply.of(Done) for reply in replies))
    assert [reply.text for reply in replies] == [words(n, 25) for n in range(20)]


def test_a_person_gets_half_of_the_tokens_and_the_api_server_goes_on(scripted_engine):
    engine = scripted_engine({"speculate": False, "window": 16384}, window=16384)
    replies = streaming(engine, 8, 40)
    engine.submit(chat(words(98, 600), origin="api"))
    before, steps = len(replies[0].text), engine.watch()
    usage = engine.ask(f"say:{words(99, 40)}").done.usage
    assert sum(len(step.tokens) for step in steps) <= 2 * (usage.prompt_tokens + usage.completion_tokens) + 40
    assert len(replies[0].text) > before + 5


@pytest.fixture
def held_refit(scripted_engine, monkeypatch):
    """An engine, a reply that has filled the context window, and the event that lets its refit end."""
    engine, build = scripted_engine(window=1024, replies={"story": words(99, 80)}), PromptBuilder.build
    started, go_on = threading.Event(), threading.Event()

    def held(builder, request, generated=0, compare=None):
        if generated:
            started.set()
            assert go_on.wait(20)
        return build(builder, request, generated, compare)

    monkeypatch.setattr(PromptBuilder, "build", held)
    story = engine.submit(chat(*(words(n, 11) for n in range(8)), "story"))
    engine.run_until(started.is_set)
    yield engine, story, go_on
    go_on.set()


def test_others_go_on_during_a_refit(held_refit):
    engine, story, go_on = held_refit
    assert engine.ask("say:meanwhile", origin="api").text == "meanwhile"
    assert not story.of(Done | Failure)
    go_on.set()
    steps = engine.watch()
    engine.run_until(lambda: story.of(Done | Failure))
    assert max(len(step.tokens) for step in steps) < 100, "it kept most of its KV cache"
    assert (story.text, story.done.finish_reason) == (words(99, 80), "stop")
    assert [context.cut for context in story.of(Context)] == [False, True]


def test_a_reply_can_be_cancelled_during_its_refit(held_refit):
    engine, story, go_on = held_refit
    events, [refit] = len(story), engine.engine._scheduler._blocked.values()
    engine.engine.inbox.put(Cancel(story.id))
    assert engine.ask("say:one").text == "one"
    go_on.set()
    refit.result()
    assert engine.ask("say:two").text == "two"
    assert len(story) == events


def check_invariants(engine):
    """The numbers are those of prefix_cache's docstring."""
    backend, slots = engine.backend, engine.engine._cache._slots
    running = engine.engine._scheduler._running
    assert len({slot.sequence for slot in slots}) == len(slots) <= backend.sequences  # 1
    assert {n: held for n, held in backend.held.items() if held} == {s.sequence: s.tokens for s in slots if s.tokens}
    assert sorted(req.slot.sequence for req in running) == sorted(s.sequence for s in slots if s.busy)  # 2
    for req in running:
        assert req.tokens[: len(req.slot.tokens)] == req.slot.tokens
        assert req.slot.from_api == (req.request.origin == "api")  # 4
        contents = req.slot.contents
        assert not contents.trace or contents.trace in req.prompt.message_hashes  # 6
    assert all(end <= len(slot.tokens) for slot in slots for end in slot.contents.checkpoints)  # 7
    assert sum(len(slot.contents.checkpoints) for slot in slots) <= MAX_CHECKPOINTS
    assert not any(slot.busy and slot.next_turn for slot in slots)
    chats = [slot.chat for slot in slots if slot.chat]
    assert len(chats) == len(set(chats)) and not any(slot.chat and slot.from_api for slot in slots)  # 8


@pytest.mark.parametrize("can_rewind", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_the_caches_invariants_hold_over_random_requests_cancels_and_preemptions(scripted_engine, seed, can_rewind):
    """The scripted backend itself checks that no step overfills the context window."""
    engine, rng = scripted_engine(window=640, can_rewind=can_rewind), random.Random(seed)
    histories, expected, live = [[] for _ in range(5)], [], []

    def submit():
        number, answer = rng.randrange(5), words(rng.random(), rng.randint(1, 20))
        origin, ahead = ["user", "user", "api", "api", "batch"][number], rng.random() < 0.15
        saved = SavedChat(f"c{number}", 0, 10**7) if number % 2 == 0 else None
        fields = {"origin": origin, "chat": saved, "prefill_only": ahead, "truncation": "middle"}
        live.append(engine.submit(chat(*histories[number], f"say:{answer}", system=words(0, 5), **fields)))
        expected.append((live[-1], "" if ahead else answer))
        if rng.random() < 0.7:
            histories[number] += [f"say:{answer}", answer]

    def after_step():
        check_invariants(engine)
        live[:] = [reply for reply in live if not reply.of(Done)]
        if len(expected) < 60 and (rng.random() < 0.15 or not live):
            submit()
        if len(live) > 1 and rng.random() < 0.03:
            engine.engine.inbox.put(Cancel(live.pop(rng.randrange(len(live))).id))
        return not live

    engine.run_until(after_step)
    assert all(reply.text == text if reply.of(Done) else text.startswith(reply.text) for reply, text in expected)
    assert sum(bool(reply.of(Done)) for reply, _ in expected) > 20
    assert all(sum(len(step.tokens) for step in steps) <= MAX_STEP_TOKENS for steps in engine.backend.steps)
