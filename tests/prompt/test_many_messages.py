"""The work of a turn in a very long chat, measured in calls."""

from collections import Counter

import pytest

from localchat.messages import Message, ToolCall
from localchat.prompt import counting, history
from localchat.prompt.counting import TokenCounter
from localchat.prompt.fit import Policy, fit


class Sizer:
    def __init__(self):
        self.tokenized = Counter()
        self.count = TokenCounter(self._tokenize, 4096)

    def _tokenize(self, text):
        self.tokenized[text] += 1
        return len(text) // 4 + 1

    def size(self, messages):
        return sum(5 + len(message.content) // 4 for message in messages)


def chat(name, length):
    return [Message(("user", "assistant")[n % 2], f"{name} {n}") for n in range(length)]


def test_each_message_is_tokenized_once_while_long_chats_take_turns():
    sizer, chats = Sizer(), [chat("first", 52_000), chat("second", 10_000)]
    for turn in range(2):
        for messages in chats:
            messages.append(Message("user", f"What about {turn + 7}?"))
            assert fit(messages, sizer, Policy(4096)).context.dropped
            messages.append(Message("assistant", "Nothing."))
            for request in range(200):
                fit(chat(f"request {turn} {request}", 5), sizer, Policy(4096))
    assert set(sizer.tokenized.values()) == {1}


def test_a_full_cache_forgets_its_oldest_counts_and_stays_right(monkeypatch):
    monkeypatch.setattr(counting, "_BUCKETS", 4)
    sizer, texts = Sizer(), ["ab", "\u6261", *("x" * size for size in range(2000))]
    for text in [*texts, *texts[-100:], *texts[:100]]:
        assert sizer.count(text) == len(text) // 4 + 1
    assert {sizer.tokenized[text] for text in texts[-100:]} == {1}
    assert {sizer.tokenized[text] for text in texts[:100]} == {2}


@pytest.mark.parametrize(
    "step",
    [
        [Message("assistant", "Working.")],
        [Message("assistant", "", (ToolCall("1", "f", "{}"),)), Message("tool", "ok")],
    ],
)
def test_a_turn_of_very_many_steps_is_fitted_in_linear_work(step, monkeypatch):
    looks, cost = Counter(), history.MessageSize.cost.fget
    monkeypatch.setattr(history.MessageSize, "cost", property(lambda entry: looks.update(["cost"]) or cost(entry)))
    messages = [Message("user", "Go."), *step * 2000]
    assert fit(messages, Sizer(), Policy(8192)).context.dropped
    assert looks["cost"] < 20 * len(messages)
