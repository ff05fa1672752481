"""The kinds of work that are timed. The text is Python's own manual, which every install has."""

import random
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from statistics import mean, median
from time import perf_counter

from localchat.jobs.bench.targets import Target, timed
from localchat.messages import Message

Figures = dict[str, float]
_CHARS_PER_TOKEN = 4.3  # sizes the inputs; rates use the server's own counts
_CROWD = 16
_HEROES = ("a beekeeper", "an old ferry", "a night train", "a mapmaker", "two rival bakers", "a mountain village")


@cache
def _manual() -> list[str]:
    from pydoc_data.topics import topics

    blocks = {" ".join(block.split()) for text in topics.values() for block in re.split(r"\n\s*\n", text)}
    return sorted(block for block in blocks if 200 <= len(block) <= 600 and re.fullmatch(r"[^|*=>]*", block))


def _paragraphs(rng: random.Random) -> Iterator[str]:
    while True:
        yield from rng.sample(_manual(), len(_manual()))


def manual_text(rng: random.Random, tokens: int) -> list[str]:
    chosen, chars, source = [], 0, _paragraphs(rng)
    while chars < tokens * _CHARS_PER_TOKEN:
        chosen.append(next(source))
        chars += len(chosen[-1])
    return chosen


def _asked(text: str) -> list[Message]:
    return [Message("user", text)]


def _story(rng: random.Random) -> list[Message]:
    return _asked(f"In {rng.randrange(1200, 2100)} there was {rng.choice(_HEROES)}. Tell the whole story, at length.")


def speed(target: Target, rng: random.Random, window: int) -> Figures:
    """An unseen prompt of 500 tokens; then 128 tokens of prose, in which there is nothing to guess from."""
    read = timed(target, _asked("\n\n".join([*manual_text(rng, min(500, window // 2)), "Summarize this."])), 1)
    story = timed(target, _story(rng), 128)
    return {
        "prompt_tok_s": read.usage.prompt_tokens / read.total_s,
        "reply_tok_s": story.reply_rate,
        "first_token_s": story.first_s,
    }


def edit(target: Target, rng: random.Random, window: int) -> Figures:
    """A reply that mostly repeats its prompt, as in proofreading."""
    text = " ".join(manual_text(rng, 150))
    return {
        "edit_tok_s": timed(target, _asked(f"Repeat this text exactly, changing nothing:\n\n{text}"), 128).reply_rate
    }


def crowd(target: Target, rng: random.Random, window: int) -> Figures:
    chats, started = [_story(rng) for _ in range(_CROWD)], perf_counter()
    with ThreadPoolExecutor(_CROWD) as pool:
        tokens = sum(reply.usage.completion_tokens for reply in pool.map(lambda chat: timed(target, chat, 48), chats))
    return {"crowd_tok_s": tokens / (perf_counter() - started)}


def longchat(target: Target, rng: random.Random, window: int) -> Figures:
    """The wait for the first token, before and after a chat passes 70% of the window, up to two and a half windows."""
    chat, source = [Message("system", "You are a patient teacher.")], _paragraphs(rng)
    early: list[float] = []
    late: list[float] = []
    while (tokens := sum(len(message.content) / _CHARS_PER_TOKEN + 5 for message in chat)) < 2.5 * window:
        chat.append(Message("user", f"{next(source)}\nPut that in one plain sentence."))
        reply = timed(target, chat, 32)
        chat.append(Message("assistant", reply.text))
        (early if tokens < 0.7 * window else late).append(reply.first_s)
    return {"early_median_s": median(early), "late_mean_s": mean(late), "late_max_s": max(late)}


def needle(target: Target, rng: random.Random, window: int) -> Figures:
    """The share of five facts that are found, each in a message ten windows long."""
    found = []
    for tenth in (1, 3, 5, 7, 9):
        text, number = manual_text(rng, 10 * window), rng.randrange(10_000, 100_000)
        text.insert(len(text) * tenth // 10, f"The number of the harbour locker is {number}.")
        reply = timed(target, _asked("\n\n".join([*text, "What is the number of the harbour locker?"])), 24)
        found.append(str(number) in reply.text)
    return {"needles_found": mean(found)}


WORK: dict[str, Callable[[Target, random.Random, int], Figures]] = {
    work.__name__: work for work in (speed, edit, crowd, longchat, needle)
}
