"""A torch model through localchat, beside stock transformers `generate` at float32 and bfloat16.

python benchmarks/stock.py FULL_FOLDER MODEL [ROUNDS]
"""

import json
import multiprocessing
import os
import random
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from statistics import median
from threading import Thread
from typing import Any

from localchat import client, hardware
from localchat.jobs.bench.machine import PeakMemory
from localchat.jobs.bench.targets import LocalTarget, Target, timed
from localchat.jobs.bench.work import Figures, edit, speed
from localchat.messages import LoadOptions, Message, Usage
from localchat.models.resolve import resolve

WINDOW = 2048
REPLY_TOKENS = 48  # stock transformers is slow, and its rate does not depend on the length


@cache
class Stock:
    def __init__(self, folder: str, dtype: str) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        torch.set_num_threads(hardware.default_threads())
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))

    def stream(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str | Usage]:
        from transformers import TextIteratorStreamer

        chat = [{"role": message.role, "content": message.content} for message in messages]
        inputs = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        streamer = TextIteratorStreamer(self._tokenizer, skip_prompt=True)
        options = {"max_new_tokens": min(max_tokens, REPLY_TOKENS), "do_sample": False, "streamer": streamer}
        Thread(target=lambda: self._model.generate(**inputs, **options)).start()
        pieces = 0
        for piece in streamer:
            pieces += 1
            yield piece
        yield Usage(inputs["input_ids"].shape[1], pieces - 1)  # the last piece only flushes


def one_round(target: Target, seed: float) -> Figures:
    timed(target, [Message("user", "Hello")], 2)
    return speed(target, random.Random(seed), WINDOW) | edit(target, random.Random(seed + 1), WINDOW)


def stock_round(folder: str, dtype: str, seed: float) -> Figures:
    with PeakMemory(os.getpid()) as memory:
        figures = one_round(Stock(folder, dtype), seed)
    return figures | {"peak_memory_mb": memory.bytes / 1e6}


def our_round(name: str, seed: float) -> Figures:
    figures = one_round(LocalTarget(resolve(name), LoadOptions(window=WINDOW), 0), seed)
    status = client.status()
    assert status
    with PeakMemory(status.models[-1].pid or 0) as memory:
        pass
    return figures | {"peak_memory_mb": memory.bytes / 1e6}


def main(folder: str, name: str, rounds: str = "3") -> None:
    client.stop()
    context = multiprocessing.get_context("spawn")
    pools = {dtype: ProcessPoolExecutor(1, context) for dtype in ("float32", "bfloat16")}
    results: list[dict[str, Any]] = []
    for _ in range(int(rounds)):
        seed = random.random()
        stock = {dtype: pool.submit(stock_round, folder, dtype, seed).result() for dtype, pool in pools.items()}
        results.append({"localchat": our_round(name, seed), **stock})
    for figure in results[0]["localchat"]:
        best = min if figure.endswith(("_mb", "token_s")) else max
        ratio = median(one["localchat"][figure] / best(one[dtype][figure] for dtype in pools) for one in results)
        medians = {side: round(median(one[side][figure] for one in results), 2) for side in results[0]}
        print(figure, json.dumps(medians), f"{ratio:.2f}x the better stock figure")
    client.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
