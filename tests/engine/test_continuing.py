"""With `continue_final_message`, a reply goes on from its last character."""

import pytest
from msgspec import structs

from localchat.errors import ContextLengthError, UsageError
from localchat.messages import Message, ToolCall
from tests.engine.test_grammar import TOOLS
from tests.engine.test_rerender import A_QUESTION, FORGETFUL, NO_THOUGHT, SAVED
from tests.engine.test_strict_tools import TAGGED, call, calls_of
from tests.engines import Engine, chat, words
from tests.scripted import TEMPLATE

ANSWER = "Hello  world,\n\n a < b. "
THOUGHTFUL = f"<think>\nOne  two < 3\n</think>\n\n{ANSWER}"
OPENS = TEMPLATE.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")
SCRIPTS = {
    "plain": ({}, ANSWER),
    "a template that strips": ({"template": TEMPLATE.replace("message.content", "message.content | trim")}, ANSWER),
    "a past turn differs": ({"template": FORGETFUL, "preamble": NO_THOUGHT}, ANSWER),
    "no rewinding": ({"template": FORGETFUL, "preamble": NO_THOUGHT, "can_rewind": False}, ANSWER),
    "reasoning": ({"added": ["<think>", "</think>"]}, THOUGHTFUL),
    "the prompt opens reasoning": ({"template": OPENS, "preamble": "<think>\n", "added": ["</think>"]}, THOUGHTFUL[8:]),
}


def continuing(request, *replies, **fields):
    text, reasoning = "".join(each.text for each in replies), "".join(each.reasoning for each in replies)
    messages = (*request.messages, Message("assistant", text, reasoning=reasoning))
    return structs.replace(request, messages=messages, continue_final_message=True, **fields)


def in_two(engine, request, cut):
    [first] = engine.together(structs.replace(request, max_tokens=cut))
    engine.rest()
    return first, engine.together(continuing(request, first))[0]


@pytest.mark.usefixtures("no_quiet_time")
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_reply_cut_anywhere_goes_on_as_if_it_had_not_been(scripted_engine, name):
    script, said = SCRIPTS[name]
    engine = scripted_engine({"speculate": False}, replies={"go": said}, **script)
    request = chat(words(1, 20), "ok", "go", think_budget=999, **SAVED)
    [whole] = engine.together(request)
    assert whole.text == ANSWER
    for cut in range(1, whole.done.usage.completion_tokens):
        first, rest = in_two(engine, request, cut)
        assert (first.reasoning + rest.reasoning, first.text + rest.text) == (whole.reasoning, ANSWER), cut
        assert rest.read <= 1 or not first.text, cut


@pytest.mark.parametrize("strict", [False, True])
def test_a_reply_cut_before_or_inside_a_call_still_makes_it(scripted_engine, strict):
    engine = scripted_engine(template=TAGGED, replies={"go": f"Wait. {call('order', size='X')}"})
    for cut in (3, 10, 40):
        first, rest = in_two(engine, chat("go", tools=TOOLS, strict_tools=strict), cut)
        assert rest.text == "Wait. "[len(first.text) :]
        assert calls_of(rest) == [("order", {"size": "L" if strict else "X"})]


def test_the_reply_keeps_the_tokens_that_the_model_chose(scripted_engine):
    engine = scripted_engine(added=["ab"], replies={"go": f"ab {words(1, 20)}"})
    request = chat("go")
    [first] = engine.together(structs.replace(request, max_tokens=50, logit_bias={259: -100, 64: 1}))  # "a" for "ab"
    [rest] = engine.together(continuing(request, first))
    assert rest.read == 1 and first.text + rest.text == f"ab {words(1, 20)}"


@pytest.mark.usefixtures("no_quiet_time")
def test_the_whole_reply_is_rendered_again_for_the_next_question(scripted_engine):
    answer = words(2, 50)
    engine = scripted_engine(template=FORGETFUL, preamble=NO_THOUGHT, replies={"go": answer})
    in_two(engine, chat("go", **SAVED), 100)
    engine.rest()
    assert engine.ask("go", answer, "more", **SAVED).read < A_QUESTION


def test_a_reply_that_fills_the_window_keeps_its_end_and_goes_on(scripted_engine):
    engine = scripted_engine(window=512, replies={"go": words(3, 300)})
    request = chat(words(4, 10), "ok", "go")
    [first] = engine.together(request)
    assert first.done.finish_reason == "length"
    [rest] = engine.together(continuing(request, first, max_tokens=100))
    context = rest.done.context
    assert (context.dropped, context.shortened, len(rest.text)) == ((0, 1), (3,), 100) and rest.read < 20
    prompt = engine.engine._builder.build(continuing(request, first)).tokens
    text = b"".join(map(engine.backend.text.tokenizer.piece, prompt)).decode()
    assert "user\ngo" in text and text.endswith(first.text[-200:])
    with pytest.raises(ContextLengthError, match="the reply so far"):
        engine.submit(continuing(request, first, truncation="disabled"))


def test_old_turns_make_room_before_the_reply_is_shortened(scripted_engine):
    engine = scripted_engine(window=512, replies={"go": words(3, 65)})
    first, rest = in_two(engine, chat(words(4, 25), "ok", "go", truncation="middle"), 270)
    assert first.text + rest.text == words(3, 65)
    assert (rest.done.context.dropped, rest.done.context.shortened) == ((0, 1), ())


@pytest.mark.parametrize(
    ("last", "fields", "cause"),
    [
        (Message("user", "more"), {}, "not the assistant's"),
        (Message("assistant", "", (ToolCall("1", "ping", "{}"),)), {}, "called tools"),
        (Message("assistant", "{"), {"schema": {}}, "schema"),
    ],
)
def test_what_cannot_be_continued_is_refused(scripted_engine, last, fields, cause):
    request = structs.replace(chat(continue_final_message=True, **fields), messages=(Message("user", "go"), last))
    with pytest.raises(UsageError, match=cause):
        scripted_engine().submit(request)


@pytest.mark.real
def test_a_real_reply_goes_on_as_if_it_had_not_been_cut(real_model):
    engine, request = Engine(real_model, window=512, speculate=False), chat("List the planets, numbered.")
    [whole] = engine.together(structs.replace(request, max_tokens=24))
    [first] = engine.together(structs.replace(request, max_tokens=9))
    [rest] = engine.together(continuing(request, first, max_tokens=15))
    assert first.text + rest.text == whole.text and rest.read == 1
