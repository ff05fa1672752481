"""What our kernels change besides speed: the time to load, the peak memory, and the results.

    python benchmarks/stock_kernels.py [--model MODEL] [--rounds 5] [QUANT ...]

Each load is a fresh worker's, in turn with the stock kernels and ours. The model's full-size weights must be installed.
It stops a running service.
"""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np

from localchat import client, hardware
from localchat.backends import loading
from localchat.backends.base import Logits, Step
from localchat.backends.kernels.verdicts import verdicts_folder
from localchat.engine.selftest import divergence
from localchat.jobs.bench.machine import PeakMemory
from localchat.messages import LoadOptions, ModelSpec, Request
from localchat.models import quality
from localchat.models.resolve import resolve
from localchat.models.torch.reference import write_logprobs

QUANTS = ["q8_0", "q4_0", "q4_k_m", "int8", "int4"]
WINDOW = 2048


def load(model: ModelSpec, kernels: bool, prompt: tuple[int, ...] = ()) -> tuple[float, float]:
    """The seconds to a first token, and the peak GB once `prompt` has been processed too."""
    client.stop()
    options, started = LoadOptions(window=WINDOW, kernels=kernels, draft="none"), time.perf_counter()
    list(client.generate(model, options, Request(prompt="Hello", max_tokens=1)))
    seconds, status = time.perf_counter() - started, client.status()
    assert status and status.models[0].pid and (status.models[0].ready.engine.kernels != "stock") == kernels
    with PeakMemory(status.models[0].pid) as peak:
        if prompt:
            list(client.generate(model, options, Request(prompt=prompt, max_tokens=8)))
    client.stop()
    return seconds, peak.bytes / 1e9


def predict(model: ModelSpec, kernels: bool, tokens: list[int], size: int) -> Logits:
    setup = loading.setups(model, "cpu")[0]._replace(kernels=loading.own_kernels(model.backend) if kernels else None)
    backend = loading.open_backend(model, setup, len(tokens), hardware.default_threads())
    steps = (Step(0, tokens[at : at + size], at, size) for at in range(0, len(tokens), size))
    return np.concatenate([np.array(backend.run([step])[0]) for step in steps])


def original(name: str) -> tuple[list[int], Logits]:
    text = Path(quality.__file__).with_name("quality.txt").read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "logprobs.npy")
        tokens = write_logprobs(Path(resolve(f"{name}:full").path), text, quality.TEXT_TOKENS, file, lambda _: None)
        return tokens, np.load(file).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("quants", nargs="*", default=QUANTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as isolated:
        tokens, exact = isolated.submit(original, arguments.model).result()
        for quant in arguments.quants:
            model = resolve(f"{arguments.model}:{quant}")
            shutil.rmtree(verdicts_folder(), ignore_errors=True)
            stock_gb = load(model, False, tuple(tokens))[1]
            (first_s, first_gb), our_gb = load(model, True, tuple(tokens)), load(model, True, tuple(tokens))[1]
            rounds = [[load(model, kernels)[0] for kernels in (False, True)] for _ in range(arguments.rounds)]
            stock_s, our_s = map(median, zip(*rounds, strict=True))
            runs = (False, tokens, 64), (False, tokens, 3), (True, tokens, 64)
            stock, stepped, ours = (isolated.submit(predict, model, *run).result() for run in runs)
            print(
                f"{quant}, stock then ours (and ours on the first load):\n"
                f"  load {stock_s:.1f} s, {our_s:.1f} s ({first_s:.1f} s)\n"
                f"  peak {stock_gb:.2f} GB, {our_gb:.2f} GB ({first_gb:.2f} GB)\n"
                f"  KL from float32 {divergence(exact, stock).mean():.4f}, {divergence(exact, ours).mean():.4f}\n"
                f"  KL from stock in steps of 64 tokens: stock in steps of 3 {divergence(stock, stepped).mean():.4f}, "
                f"ours {divergence(stock, ours).mean():.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
