"""What a real model finds in long inputs, and what they cost.

python benchmarks/long_inputs.py MODEL [shapes] [follow_ups] [huge] [linear] [resume]

The recall model is used if it is installed. LOCALCHAT_RECALL_MODEL=none measures without it.
"""

import json
import random
import subprocess
import sys
import time
import tracemalloc
from statistics import median
from typing import Any

from localchat import client
from localchat.backends.loading import open_text
from localchat.config import load_settings
from localchat.jobs.bench.work import manual_text
from localchat.messages import Done, LoadOptions, Message, ModelSpec, Request, Sampling, Text
from localchat.models.recall import recall_model
from localchat.models.resolve import resolve
from localchat.prompt.builder import PromptBuilder

WINDOW = 2048
RNG = random.Random(0)


def prose(tokens: int) -> list[str]:
    return [f"{paragraph}\n\n" for paragraph in manual_text(RNG, tokens)]


def answer(model: ModelSpec, *texts: str, max_tokens: int = 40) -> tuple[str, Done]:
    messages = tuple(Message("assistant" if at % 2 else "user", text) for at, text in enumerate(texts))
    recall = recall_model(load_settings())
    request = Request(messages, sampling=Sampling(temperature=0), max_tokens=max_tokens, recall_model=recall)
    events = list(client.generate(model, LoadOptions(window=WINDOW), request))
    assert isinstance(events[-1], Done)
    return "".join(event.text for event in events if isinstance(event, Text)), events[-1]


def builder(model: ModelSpec) -> PromptBuilder:
    text = open_text(model)
    return PromptBuilder(text.tokenizer, text.template, WINDOW)


def shapes(model: ModelSpec) -> None:
    """Each case: the filler, a fact to hide in it, the question, and what the answer must hold."""
    log = [f"2031-03-{n % 28 + 1:02} INFO worker-{n % 9} finished job {n} in {n % 97} ms\n" for n in range(900)]
    code = [f"def step_{n}(value):\n    return value + {n % 50}\n\n" for n in range(1300)]
    chinese = [f"第{n}号仓库今天收到了一批普通货物。" for n in range(900)]
    locker = "The number of the harbour locker is 70412. "
    cases = {
        "prose": (prose(10 * WINDOW), locker, "What is the number of the harbour locker?", "70412"),
        "log": (log, "2031-03-09 ERROR volume vol731 is full\n", "Which volume had an error?", "vol731"),
        "code": (code, "def retryLimit():\n    return 8342\n\n", "What does retry_limit return?", "8342"),
        "one line": ([f"k{n}={n % 7};" for n in range(3500)], "timeout=4711;", "What is the timeout?", "4711"),
        "no spaces": (chinese, "船屋的门锁密码是48213。", "船屋的门锁密码是多少？", "48213"),
        "other words": (prose(10 * WINDOW), locker, "Which digits open the box at the docks?", "70412"),
        "other language": (prose(10 * WINDOW), locker, "Welche Nummer hat das Schließfach am Hafen?", "70412"),
    }
    for name, (filler, fact, question, wanted) in cases.items():
        kept, seconds = [], []
        for tenth in range(1, 11):
            at = int(len(filler) * (tenth - RNG.random()) / 10)
            text = "".join([*filler[:at], fact, *filler[at:]])
            for message in (f"{question}\n\n{text}", f"{text}\n\n{question}"):
                client.stop()  # else the service would still have the filler's vectors from the last prompt
                started = time.perf_counter()
                sources = answer(model, message, max_tokens=1)[1].context.sources
                seconds.append(time.perf_counter() - started)
                kept.append(any(wanted in source.text for source in sources))
        reply, _ = answer(model, message)
        print(
            f"{name}: fact quoted in {sum(kept)} of {len(kept)} prompts, in {median(seconds):.1f} s; "
            f"answered {wanted in reply}: {reply[:60]!r}"
        )


def follow_ups(model: ModelSpec) -> None:
    facts = {"harbour locker": "70412", "garden shed": "31985", "attic trunk": "56207"}
    text = prose(10 * WINDOW)
    for sixth, (place, number) in zip((1, 3, 5), facts.items(), strict=True):
        text.insert(len(text) * sixth // 6, f"The number of the {place} is {number}.\n\n")
    chat = ["".join(text) + "Summarize this."]
    chat.append(answer(model, *chat)[0])
    for place, number in facts.items():
        chat.append(f"What is the number of the {place}?")
        reply, done = answer(model, *chat)
        chat.append(reply)
        processed = done.usage.prompt_tokens - done.usage.cached_tokens
        print(f"{place}: answered {number in reply}, processed {processed} tokens")


def huge(model: ModelSpec) -> None:
    answer(model, "Hello")
    for tokens in (WINDOW * 7 // 8, 1_250_000):
        text = prose(tokens)
        text.insert(len(text) // 3, "The number of the harbour locker is 70412.\n\n")
        message, started = "".join(text) + "What is the number of the harbour locker?", time.perf_counter()
        reply, done = answer(model, message, max_tokens=16)
        seconds, whole = time.perf_counter() - started, len(open_text(model).tokenizer.encode_text(message))
        print(f"{whole:,} tokens: {seconds:.1f} s, processed {done.usage.prompt_tokens}, answered {'70412' in reply}")


def linear(model: ModelSpec) -> None:
    for tokens in (1_250_000, 12_500_000):
        request = Request((Message("user", "".join(prose(tokens)) + "Where is the harbour locker?"),))
        follow_up = Request((*request.messages, Message("assistant", "No idea."), Message("user", "What is a lambda?")))
        fitter, started = builder(model), time.perf_counter()
        fitter.build(request)
        seconds = time.perf_counter() - started
        fitter.build(follow_up)
        again, fitter = time.perf_counter() - started - seconds, builder(model)
        tracemalloc.start()
        fitter.build(request)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size = len(request.messages[0].content) / 1e6
        print(f"{size:.1f} MB: fitted in {seconds:.2f} s and {peak / 1e6:.1f} MB, and a follow-up in {again:.2f} s")


def resume(model: ModelSpec) -> None:
    def ask(*arguments: str) -> Any:
        command = [sys.executable, "-m", "localchat", "ask", "--json", "--max-tokens", "16", *arguments]
        return json.loads(subprocess.run(command, input=b"", capture_output=True, check=True).stdout)

    first = ask("-m", model.id, "--window", str(WINDOW), "".join(prose(1200)) + "Summarize this.")
    client.stop()
    second = ask("-c", "Now in five words.")
    print(json.dumps([{**result["usage"], "prompt_s": result["timings"]["prompt_s"]} for result in (first, second)]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shapes, follow_ups, huge, linear, resume)}
    for chosen in sys.argv[2:] or parts:
        parts[chosen](resolve(sys.argv[1]))
