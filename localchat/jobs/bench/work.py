"""The kinds of work that are timed. The text is Python's own manual, which every install has."""

import random
import re
import subprocess
import sys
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
_CHATS = (
    ("Why does bread go stale?", "What is the best way to store it, then?"),
    ("How do I start running if I have never done any sport?", "Turn that into a plan for the first month."),
    ("What is the difference between a virus and a bacterium?", "Why do antibiotics only work on one of them?"),
    ("Write a Python function that counts the words in a file.", "Now make it print the ten most common ones."),
    ("What should I see in Lisbon in two days?", "And what is there to do if it rains?"),
    ("Explain compound interest to someone who dislikes maths.", "How does that change the way I should save?"),
    ("Draft a short email asking my landlord to repair the heating.", "Make it firmer, and mention the baby."),
    ("What caused the fall of the Roman Republic?", "Could anyone have prevented it?"),
    ("What can I cook with eggs, rice and a leek?", "Give me the steps for the quickest of those."),
    ("How does a fridge make things cold?", "Is a heat pump the same thing?"),
    ("When should I use git rebase rather than merge?", "What do I do if it stops with a conflict?"),
    ("My houseplant's leaves are turning yellow. What could be wrong?", "How can I tell which of those it is?"),
)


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


def _user(text: str) -> list[Message]:
    return [Message("user", text)]


def _story(rng: random.Random) -> list[Message]:
    return _user(f"In {rng.randrange(1200, 2100)} there was {rng.choice(_HEROES)}. Tell the whole story, at length.")


def speed(target: Target, rng: random.Random, window: int) -> Figures:
    """An unseen prompt of 500 tokens; then 128 tokens of prose, in which there is nothing to draft tokens from."""
    read = timed(target, _user("\n\n".join([*manual_text(rng, min(500, window // 2)), "Summarize this."])), 1)
    story = timed(target, _story(rng), 128)
    return {
        "prompt_tok_s": read.usage.prompt_tokens / read.total_s,
        "reply_tok_s": story.reply_rate,
        "first_token_s": story.first_s,
    }


def deep(target: Target, rng: random.Random, window: int) -> Figures:
    """The same two rates, with the window three quarters full."""
    text = [*manual_text(rng, window * 72 // 100), f"Set all that aside. {_story(rng)[0].content}"]
    reply = timed(target, _user("\n\n".join(text)), 96)
    return {"deep_prompt_tok_s": reply.usage.prompt_tokens / reply.first_s, "deep_reply_tok_s": reply.reply_rate}


def chats(target: Target, rng: random.Random, window: int) -> Figures:
    """Whole answers to three ordinary questions and their follow-ups, with the time for the prompts counted in."""
    replies = []
    for questions in rng.sample(_CHATS, 3):
        chat: list[Message] = []
        for question in questions:
            replies.append(timed(target, [*chat, *_user(question)], 256))
            chat += [*_user(question), Message("assistant", replies[-1].text)]
    return {"chats_tok_s": sum(r.usage.completion_tokens for r in replies) / sum(r.total_s for r in replies)}


def busy(target: Target, rng: random.Random, window: int) -> Figures:
    """The share of the reply rate that is kept beside a program that keeps one core busy."""
    story = _story(rng)
    alone = timed(target, story, 128).reply_rate
    # It spins until its stdin closes, so it cannot outlive this process.
    spin = "import sys, threading\nt = threading.Thread(target=sys.stdin.read)\nt.start()\nwhile t.is_alive(): pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdin=subprocess.PIPE):
        beside = timed(target, story, 128).reply_rate
    return {"busy_share": beside / alone} if alone else {}


def edit(target: Target, rng: random.Random, window: int) -> Figures:
    """A reply that mostly repeats its prompt, as in proofreading."""
    text = " ".join(manual_text(rng, 150))
    return {
        "edit_tok_s": timed(target, _user(f"Repeat this text exactly, changing nothing:\n\n{text}"), 128).reply_rate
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
        reply = timed(target, _user("\n\n".join([*text, "What is the number of the harbour locker?"])), 24)
        found.append(str(number) in reply.text)
    return {"needles_found": mean(found)}


WORK: dict[str, Callable[[Target, random.Random, int], Figures]] = {
    work.__name__: work for work in (speed, deep, chats, busy, edit, crowd, longchat, needle)
}
