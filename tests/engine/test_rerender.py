"""A reply is prefilled as the next prompt will spell it, while no request runs."""

import pytest

from localchat.engine.protocol import Shutdown
from localchat.messages import Done, SavedChat, Tool
from tests.engines import chat, words
from tests.scripted import TEMPLATE

NO_THOUGHT = "<no thought>\n"
FORGETFUL = TEMPLATE.replace("assistant\n{% endif %}", f"assistant\n{NO_THOUGHT}{{% endif %}}")
SAVED = {"chat": SavedChat("abc", 0, 10**8)}
ANSWER = words(1, 50)
HISTORY = (words(2, 30), words(3, 30))
TURN = (*HISTORY, "question", ANSWER)
A_QUESTION = 50  # tokens, with the template's frame

pytestmark = pytest.mark.usefixtures("no_quiet_time")


@pytest.fixture(params=[True, False], ids=["rewinds", "checkpoints"])
def forgetful(scripted_engine, request):
    """Makes an Engine whose template opens only the live reply with an empty thought."""
    script = {"template": FORGETFUL, "preamble": NO_THOUGHT, "can_rewind": request.param}
    return lambda **more: scripted_engine(**script | {"replies": {"question": ANSWER}} | more)


def answered(engine, **fields):
    assert engine.ask(*TURN[:-1], **fields).text == ANSWER
    return engine


@pytest.mark.parametrize("fields", [SAVED, {"origin": "api"}], ids=["user", "api"])
def test_the_next_question_does_not_wait_for_the_reply(forgetful, fields):
    assert answered(forgetful(), **fields).ask(*TURN, "more", **fields).read > len(ANSWER)
    engine = answered(forgetful(), **fields)
    engine.rest()
    other = {"origin": "api"} if fields is SAVED else {}
    assert engine.ask(*TURN, "more", **other).done.usage.cached_tokens == 0
    assert engine.ask(*TURN, "more", **fields).read < A_QUESTION


def test_reasoning_is_left_out(forgetful):
    replies = {"question": f"<think>\n{words(4, 20)}\n</think>\n\n{ANSWER}"}
    engine = answered(forgetful(template=TEMPLATE, preamble="", replies=replies), **SAVED)
    engine.rest()
    assert engine.ask(*TURN, "more", **SAVED).read < A_QUESTION


def test_a_question_that_comes_half_way_goes_first_and_keeps_what_was_done(forgetful):
    engine = answered(forgetful(), **SAVED)
    steps = engine.watch()
    engine.run_until(lambda: len(steps) == 10)
    done = sum(len(step.tokens) for step in steps)
    assert len(steps) == 10 and done < len(ANSWER)
    reply = engine.ask(*TURN, "say:yes", **SAVED)
    assert reply.done.usage.cached_tokens == steps[0].position + done
    engine.rest()
    assert engine.ask(*TURN, "say:yes", "yes", "more", **SAVED).read < A_QUESTION


def test_another_chat_goes_first_and_then_it_goes_on(forgetful):
    engine = answered(forgetful(), **SAVED)
    steps = engine.watch()
    engine.run_until(lambda: len(steps) == 3)
    engine.ask("say:now")
    assert {step.sequence for step in steps[3:]} == {1}
    engine.rest()
    assert engine.ask(*TURN, "more", **SAVED).read < A_QUESTION


@pytest.mark.parametrize("question", ["question", "edited"], ids=["retry", "edit"])
def test_the_last_turn_can_still_be_asked_again(forgetful, question):
    engine = forgetful()
    for texts in (HISTORY[:1], TURN[:-1]):
        engine.ask(*texts, system=words(5, 9), **SAVED)
        engine.rest()
    assert engine.ask(*HISTORY, question, system=words(5, 9), **SAVED).read < A_QUESTION


def test_the_chat_apps_own_prefill_does_not_repeat_it(forgetful):
    engine = answered(forgetful(), **SAVED)
    engine.rest()
    assert engine.ask(*TURN, prefill_only=True, **SAVED).read <= 1


@pytest.mark.parametrize("unhurried", [True, False])
def test_a_stop_saves_it_unless_a_request_waits_for_the_memory(forgetful, scripted_engine, unhurried):
    engine = answered(forgetful(), **SAVED)
    engine.engine.inbox.put(Shutdown(unhurried))
    engine.engine.run(lambda: None)
    assert (scripted_engine().ask(*TURN, "more", **SAVED).read < A_QUESTION) == unhurried


def test_a_cut_that_is_due_is_made_too_but_not_on_battery(forgetful, monkeypatch):
    def most_read(on_battery):
        monkeypatch.setattr("localchat.hardware.on_battery", lambda: on_battery)
        engine, texts, reads = forgetful(window=1024, options={"shift": False}), [], []
        for turn in range(10):
            reply = engine.ask(*texts, words(turn, 10), truncation="middle", **SAVED)
            texts += [words(turn, 10), reply.text]
            reads.append(reply.read)
            engine.rest()
        assert reply.done.context.dropped
        assert sum(read > 60 + A_QUESTION for read in reads) <= 2
        return max(reads)

    assert most_read(on_battery=False) < 60 + A_QUESTION < most_read(on_battery=True)


CALL = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'


@pytest.mark.parametrize(
    ("script", "request_"),
    [
        ({"template": TEMPLATE, "preamble": ""}, chat("question", **SAVED)),
        ({}, chat("question", origin="batch")),
        ({}, chat("question")),
        ({}, chat(f"say:{CALL}", origin="api", tools=(Tool("now"),))),
        ({"window": 1024}, chat(f"{words(6, 400)} question", **SAVED)),
    ],
    ids=["a template that needs none", "a batch", "an unsaved chat", "a tool call", "a question that was cut"],
)
def test_nothing_runs_where_it_would_be_of_no_use(forgetful, script, request_):
    engine = forgetful(**script)
    assert engine.together(request_)[0].of(Done)
    steps = engine.watch()
    engine.rest()
    assert not steps
