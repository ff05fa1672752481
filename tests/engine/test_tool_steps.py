"""The steps of a tool loop: what their prompts hold, and what is processed again."""

import pytest
from msgspec import structs

from localchat.errors import ContextLengthError
from localchat.messages import Message, Notice, Request, Source, Tool, ToolCall
from tests.engine.test_rerender import SAVED
from tests.engine.test_strict_tools import TAGGED, call
from tests.engines import GREEDY, chat, words
from tests.prompt.templates import CALL_FORMS, THINKS, template_with, text_of

WINDOW = 4096
QUESTION, FACT = "What is the door code of the boathouse?", "The door code of the boathouse is 48213."
TOOLS = (Tool("read"),)
A_FRAME = 120  # tokens that the template adds to a step
CACHES = {"shifts": ({}, {}), "no shift": ({"shift": False}, {}), "checkpoints": ({}, {"can_rewind": False})}

pytestmark = pytest.mark.usefixtures("no_quiet_time")


def result(seed, tokens):
    sentences = [words((seed * 10**4 + n), 8) + "." for n in range(tokens // 49)]
    return " ".join([*sentences[: len(sentences) // 3], FACT, *sentences[len(sentences) // 3 :], "RESULT"])


class Loop:
    """A chat that is sent whole with each step."""

    def __init__(self, scripted_engine, cache="shifts", template=TAGGED, **fields):
        options, script = CACHES[cache]
        replies = {"RESULT": "It is 48213.", QUESTION: call("read")}
        self.engine = scripted_engine(options, template=template, window=WINDOW, replies=replies, **script)
        self.request = Request(tools=TOOLS, sampling=GREEDY, strict_tools=True, **SAVED | fields)

    def send(self, *messages):
        self.request = structs.replace(self.request, messages=(*self.request.messages, *messages))
        [reply] = self.engine.together(self.request)
        self.engine.rest()
        return reply

    def step(self, *results, reasoning=""):
        calls = tuple(ToolCall(f"{len(self.request.messages)}-{n}", "read", "{}") for n in range(len(results)))
        answers = (Message("tool", text, (), each.id) for each, text in zip(calls, results, strict=True))
        return self.send(Message("assistant", "", calls, reasoning=reasoning), *answers)

    def follow_up(self):
        return self.send(Message("assistant", "It is 48213."), Message("user", "Thanks!"))

    @property
    def prompt(self):
        return text_of(self.engine.backend.text.tokenizer, self.engine.engine._builder.build(self.request))


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize(
    "steps",
    [
        [[3200], [400]],
        [[3700], [50]],
        [[40_000], [50]],
        [[40_000], [9000]],
        [[40_000, 9000], [50]],
        [[200], [40_000], [1500]],
    ],
    ids=["just fits", "slightly over", "far over", "one after the other", "two at once", "among short ones"],
)
def test_a_long_result_is_excerpted_and_processed_once(scripted_engine, cache, steps):
    loop = Loop(scripted_engine, cache)
    last = loop.send(Message("user", QUESTION))
    for number, sizes in enumerate(steps):
        reply = loop.step(*(result(number * 10 + n, size) for n, size in enumerate(sizes)))
        assert reply.done.usage.cached_tokens >= last.done.usage.prompt_tokens - A_FRAME // 4
        last = reply
    assert loop.prompt.count(FACT) == sum(map(len, steps)) and last.done.context.shortened
    reply = loop.follow_up()
    assert reply.read < A_FRAME and not reply.done.context.dropped


def test_an_api_clients_result_is_whole_if_it_fits(scripted_engine):
    loop = Loop(scripted_engine, origin="api")
    loop.send(Message("user", QUESTION))
    assert not loop.step(result(1, 3200)).done.context.cut


def test_when_results_keep_coming_the_oldest_go(scripted_engine):
    loop = Loop(scripted_engine)
    loop.send(Message("user", QUESTION))
    for number in range(8):
        reply = loop.step(result(number, 9000))
        newest = loop.prompt.rpartition("<|im_start|>tool")[2]
        assert FACT in newest and reply.read < len(newest) + A_FRAME
    assert reply.done.context.dropped[0] == 1


@pytest.mark.parametrize("source", ["an index", "the chat"])
def test_quotes_stay_as_they_were_for_the_question(scripted_engine, source):
    passages = tuple(Source("notes.md", f"lines {n}", words(n, 30)) for n in range(8))
    loop = Loop(scripted_engine, "no shift", passages=passages * (source == "an index"))
    texts = [FACT, "Noted.", *(words(n, 60) for n in range(12))] * (source == "the chat")
    first = loop.send(*chat(*texts, QUESTION).messages)
    assert first.done.context.sources
    for text in (result(1, 100), result(2, 40_000), result(3, 100)):
        assert loop.step(text).done.context.sources == first.done.context.sources


def test_reasoning_is_passed_back_between_steps_and_left_out_later(scripted_engine):
    loop = Loop(scripted_engine)
    loop.send(Message("user", QUESTION))
    loop.step("one RESULT", "two RESULT", reasoning="First thought.")
    loop.step(result(1, 1000), reasoning="Second thought.")
    assert "<think>\nFirst thought.\n</think>" in loop.prompt and "Second thought." in loop.prompt
    assert loop.follow_up().read < A_FRAME and "thought" not in loop.prompt


def test_reasoning_that_does_not_fit_goes_before_any_result(scripted_engine):
    loop = Loop(scripted_engine)
    loop.send(Message("user", QUESTION))
    assert not loop.step(result(1, 1500), reasoning=words(2, 500)).done.context.cut
    assert "<think>" not in loop.prompt


REFUSES_BOTH = "{{ raise_exception('not both') if m.content and m.tool_calls }}" + THINKS


@pytest.mark.parametrize("thought", ["", REFUSES_BOTH], ids=["ignores it", "refuses it beside text"])
def test_a_template_gets_only_the_reasoning_that_it_takes(scripted_engine, thought):
    loop = Loop(scripted_engine, template=template_with(CALL_FORMS["json in tags"], thought=thought))
    calling = Message("assistant", "Wait.", (ToolCall("1", "read", "{}"),), reasoning="A thought.")
    assert loop.send(Message("user", QUESTION), calling, Message("tool", "RESULT", (), "1")).text
    assert "A thought." not in loop.prompt


def test_tools_that_take_much_of_the_window_are_reported(scripted_engine):
    engine = scripted_engine(template=TAGGED, window=1024)

    def notices(description_words, **fields):
        return engine.ask("hi", tools=(Tool("a"), Tool("b", words(1, description_words))), **fields).of(Notice)

    assert not notices(1) and not notices(60, origin="api")
    [notice] = notices(60)
    assert notice.once and "2 tools take 599 tokens" in notice.text and "1,024" in notice.text
    with pytest.raises(ContextLengthError, match=r"The tools do not fit.* 1,439 tokens") as raised:
        notices(200)
    assert "fewer tools" in raised.value.hint
