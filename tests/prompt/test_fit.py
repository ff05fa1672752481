import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localchat.errors import ContextLengthError
from localchat.messages import Message, ToolCall
from localchat.prompt.excerpt import GAP
from localchat.prompt.fit import Policy, fit

QUESTION = "What is the door code of the boathouse?"
FACT = "The door code of the boathouse is 48213."
CALL = ToolCall("call_1", "read", '{"path": "a"}')


class Sizer:
    """Four characters a token, and four tokens around each message. An image takes as many as it is wide."""

    def count(self, text):
        return (len(text) + 3) // 4

    def image(self, image):
        return image.width

    def size(self, messages):
        text = sum(4 + self.count(m.content + "".join(c.arguments for c in m.tool_calls)) for m in messages)
        return 3 + text + sum(self.image(image) for m in messages for image in m.images)


def prose(seed, tokens):
    rng, sentences = random.Random(seed), []
    while len(sentences) * 42 < tokens * 4:
        sentences.append(" ".join("".join(rng.choices("bcdfghjklmn", k=6)) for _ in range(6)) + ".")
    return " ".join(sentences)[: tokens * 4]


def fitted(*messages, window=1024, **policy):
    return fit(messages, Sizer(), Policy(window, **policy))


def turns(count, start=0):
    return [
        Message(role, prose(f"{n}{role}", 40)) for n in range(start, start + count) for role in ("user", "assistant")
    ]


@st.composite
def chats(draw):
    sizes = st.one_of(st.integers(0, 60), st.integers(0, 400), st.integers(0, 4000))
    messages = [Message("system", prose(0, draw(st.integers(1, 20))))] * draw(st.integers(0, 1))
    count = draw(st.integers(1, 10))
    for turn in range(count):
        messages.append(Message("user", f"{prose(turn, draw(sizes))}\n\nQuestion {turn}?"))
        for step in range(draw(st.sampled_from([0, 0, 0, 1, 2]))):
            call = ToolCall(f"{turn}-{step}", "read", "{}")
            messages += [Message("assistant", "", (call,)), Message("tool", prose(step, draw(sizes)), (), call.id)]
        if turn < count - 1:
            messages.append(Message("assistant", prose(-turn, draw(sizes))))
    return messages, f"Question {count - 1}?"


@settings(max_examples=300)
@given(
    chats(),
    st.integers(128, 3000),
    st.sampled_from(["auto", "middle"]),
    st.none() | st.integers(1, 4000),
    st.booleans(),
    st.booleans(),
)
def test_any_chat_fits_whole_in_what_matters_and_the_report_is_true(chat, window, mode, max_tokens, can_shift, ours):
    messages, question = chat
    kept, context = fit(messages, Sizer(), Policy(window, mode, max_tokens, can_shift, runs_tools=ours))
    assert context.prompt_tokens == Sizer().size(kept) < window
    assert [m for m in kept if m.role == "system"] == [m for m in messages if m.role == "system"]
    assert [m for m in kept if m.role == "user"][-1].content.endswith(question)
    assert [c.id for m in kept for c in m.tool_calls] == [m.tool_call_id for m in kept if m.role == "tool"]
    indexes = [index for index in range(len(messages)) if index not in context.dropped]
    lost = sum(len(messages[i].content) + 2 * len(messages[i].tool_calls) for i in context.dropped)
    for index, message in zip(indexes, kept, strict=True):
        content = message.content
        if content.startswith("Quotes from"):
            content = content.partition('"\n\n')[2]
        assert (GAP in content) == (index in context.shortened) == (content != messages[index].content)
        lost += len(messages[index].content) - len(content.replace(GAP, ""))
    assert context.dropped_chars == lost
    assert set(context.recalled) <= {*context.dropped, *context.shortened}


@pytest.mark.parametrize("mode", ["auto", "middle"])
def test_system_prompt_and_question_survive_a_huge_message(mode):
    kept, context = fitted(Message("system", "Be brief."), Message("user", f"{prose(1, 50_000)} {QUESTION}"), mode=mode)
    assert kept[0].content == "Be brief."
    assert kept[1].content.endswith(QUESTION)
    assert context.shortened == (1,)


def test_a_message_just_over_loses_little():
    most = next(n for n in range(1024, 0, -1) if not fitted(Message("user", prose(1, n))).context.cut)
    assert 20 <= fitted(Message("user", prose(1, most + 5))).context.dropped_chars <= 20 + len(GAP) + 30


def test_a_huge_tool_result_is_shortened_around_the_question_and_never_orphaned():
    result = Message("tool", f"{prose(1, 9000)} {FACT} {prose(2, 9000)}", tool_call_id=CALL.id)
    kept, context = fitted(Message("user", QUESTION), Message("assistant", "", (CALL,)), result)
    assert [message.role for message in kept] == ["user", "assistant", "tool"]
    assert (kept[0].content, context.shortened) == (QUESTION, (2,))
    assert FACT in kept[2].content


def test_a_huge_token_limit_does_not_cost_the_prompt():
    assert not fitted(Message("user", prose(1, 800)), max_tokens=1024).context.cut


def test_refusals_give_the_counts():
    with pytest.raises(ContextLengthError, match=r"1,507 tokens, the context window holds 1,024"):
        fitted(Message("user", prose(1, 1500)), mode="disabled")
    with pytest.raises(ContextLengthError, match=r"system prompt and tools alone take 1,500 tokens.* 1,024"):
        fitted(Message("system", prose(1, 1500)), Message("user", "Hi"))


def test_the_start_of_the_prompt_moves_seldom():
    chat = turns(80)
    starts = [len(fitted(*chat[: 2 * n + 1], window=2048).context.dropped) for n in range(80)]
    assert starts == sorted(starts)
    assert 3 <= len(set(starts)) <= 14


def test_a_pinned_turn_is_never_dropped():
    kept, context = fitted(Message("user", FACT, pinned=True), Message("assistant", "Noted."), *turns(40)[:-1])
    assert [message.content for message in kept[:2]] == [FACT, "Noted."]
    assert context.dropped[0] == 2


@pytest.mark.parametrize(
    ("mode", "question", "recalled"), [("auto", QUESTION, (10, 11)), ("auto", "Thanks!", ()), ("middle", QUESTION, ())]
)
def test_a_dropped_turn_comes_back_when_asked_about(mode, question, recalled):
    chat = [*turns(5), Message("user", FACT), Message("assistant", "Noted."), *turns(40, 5), Message("user", question)]
    kept, context = fitted(*chat, mode=mode)
    assert context.recalled == recalled
    assert (FACT in kept[-1].content) == bool(recalled)


@pytest.mark.parametrize("window", [256, 384])
def test_the_models_echo_does_not_crowd_out_what_the_user_said(window):
    told = "My landlady is called Dona Filipa, she lives upstairs, and the code of the safe is 7314."
    echo = "As a language model I am not able to keep personal details, such as the code of a safe."
    chat = [Message("user", told), Message("assistant", echo), *turns(40), Message("user", "What is the safe's code?")]
    kept, context = fitted(*chat, window=window)
    assert 0 in context.recalled and "7314" in kept[-1].content


def test_a_question_that_is_asked_again_still_finds_its_answer():
    question = "What is the door code of the boathouse by the lake?"
    again = [
        Message("user", question),
        Message("assistant", "I do not know the door code of the boathouse by the lake."),
    ]
    kept, _ = fitted(Message("user", FACT), Message("assistant", "Noted."), *turns(40), *again * 2, again[0])
    assert FACT in kept[-1].content


def _log(seed, lines):
    return "".join(
        f"2024-05-01 10:{n % 60:02} INFO worker-{n % 7} finished job {seed * 9000 + n}\n" for n in range(lines)
    )


def _code(seed, count):
    return "".join(f"def step_{seed}_{n}(value):\n    return value + {n}\n\n" for n in range(count))


def _chinese(seed, count):
    return "".join(f"第{seed * 9000 + n}号仓库今天收到了一批普通货物。" for n in range(count))


SHAPES = {
    "prose": (prose(1, 6000), f" {FACT} ", prose(2, 6000), QUESTION),
    "log": (_log(1, 500), "2024-05-01 ERROR disk quota exceeded on vol9\n", _log(2, 500), "Which error is there?"),
    "code": (_code(1, 600), "def parseInvoice(text):\n    return 17\n", _code(2, 600), "What does parse_invoice give?"),
    "one line": ("k=v;" * 6000, "timeout=4711;", "k=v;" * 6000, "What is the timeout?"),
    "no spaces": (_chinese(1, 1200), "船屋的门锁密码是48213。", _chinese(2, 1200), "船屋的门锁密码是多少？"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("place", ["first", "last", "follow-up"])
def test_the_passage_that_answers_is_kept(shape, place):
    before, fact, after, question = SHAPES[shape]
    text = before + fact + after[: len(after) * 7 // 11]
    messages = {
        "first": [Message("user", f"{question}\n\n{text}")],
        "last": [Message("user", f"{text}\n\n{question}")],
        "follow-up": [
            Message("user", f"{text}\n\nSummarize this."),
            Message("assistant", "Ok."),
            Message("user", question),
        ],
    }[place]
    prompt = "".join(message.content for message in fitted(*messages, window=2048).messages)
    assert fact.strip() in prompt
    assert question in prompt


def test_an_excerpt_stays_fixed_once_it_is_history():
    first = Message("user", f"{prose(1, 20_000)}\n\n{QUESTION}")
    later = fitted(first, Message("assistant", "No idea."), Message("user", "And the shed?"))
    assert later.messages[0] == fitted(first).messages[0]


@pytest.mark.parametrize("form", ["{}\n\nSummarize this.", "TL;DR please:\n{}", "{}\n\nWhat is this about?"])
def test_a_question_about_nothing_in_particular_keeps_an_even_spread(form):
    text = " ".join(f"Part{n // 100}x has sentence number {n}." for n in range(1000))
    content = fitted(Message("user", form.format(text)), window=4096).messages[0].content
    assert all(f"Part{tenth}x" in content for tenth in range(10))
