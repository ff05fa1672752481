"""Times the first token of a follow-up question: asked at once, and after a pause in which the reply is re-rendered.

python benchmarks/next_turn.py MODEL [--think]

The two differ only for a model whose template renders a past reply differently from the live one.
"""

import sys
import time
from statistics import median

from localchat import client
from localchat.chats.records import new_id
from localchat.messages import Done, LoadOptions, Message, Reasoning, Request, Sampling, SavedChat, Text
from localchat.models.resolve import resolve

ROUNDS = 3
READING_SECONDS = 10
QUESTION = "Explain in detail how bread is made, step by step."


def follow_up(name: str, think: bool, pause: float) -> tuple[float, int]:
    """Seconds to the first token, and the prompt tokens that were processed for it."""
    model, chat = resolve(name), SavedChat(new_id(), time.time(), 0)

    def request(max_tokens: int, *messages: Message) -> Request:
        return Request(messages, sampling=Sampling(temperature=0), max_tokens=max_tokens, think=think, chat=chat)

    question = Message("user", f"{chat.id}. {QUESTION}")  # so that no round finds another's reply in the cache
    events = client.generate(model, LoadOptions(), request(400, question))
    reply = Message("assistant", "".join(event.text for event in events if isinstance(event, Text)))
    time.sleep(pause)
    started, seconds, processed = time.perf_counter(), 0.0, 0
    for event in client.generate(model, LoadOptions(), request(8, question, reply, Message("user", "And cake?"))):
        if isinstance(event, Text | Reasoning):
            seconds = seconds or time.perf_counter() - started
        elif isinstance(event, Done):
            processed = event.usage.prompt_tokens - event.usage.cached_tokens
    return seconds, processed


if __name__ == "__main__":
    for label, pause in (("at once", 0), (f"after {READING_SECONDS} s", READING_SECONDS)):
        seconds, tokens = zip(
            *(follow_up(sys.argv[1], "--think" in sys.argv, pause) for _ in range(ROUNDS)), strict=True
        )
        print(f"{label}: first token in {median(seconds):.3f} s, {median(tokens)} prompt tokens processed")
