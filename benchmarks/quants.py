"""Size, memory, speed and quality of each variant of a model, and how close the memory estimate comes.

    python benchmarks/quants.py [--model MODEL] [--windows 512 2048] [QUANT ...]

Variants that are not installed are made, and kept. It stops a running service.
"""

import argparse
from pathlib import Path

from localchat import client
from localchat.cli.terminal import StatusLine
from localchat.config import load_settings
from localchat.jobs.bench.machine import PeakMemory
from localchat.messages import Done, LoadOptions, ModelSpec, Request, Sampling, Timings, Tokens
from localchat.models import quality
from localchat.models.memory import footprint
from localchat.models.pull import make

QUANTS = ["full", "int8", "int4", "q8_0", "q4_k_m", "q4_0"]
AT_EVERY_WINDOW = ("int8", "q8_0")  # one on each backend: what a window adds does not depend on the weights' type
REPLY_TOKENS = 48


def fill_window(model: ModelSpec, window: int) -> tuple[Timings, int]:
    """A fresh worker's timings for a prompt and a reply that fill its window, and its peak resident memory."""
    client.stop()
    options = LoadOptions(window=window, threads=load_settings().threads, speculate=False)
    text = Path(quality.__file__).with_name("quality.txt").read_text("utf-8") * (window // quality.TEXT_TOKENS + 1)
    *_, tokens = client.tokenize(model, options, Request(prompt=text))
    assert isinstance(tokens, Tokens)
    prompt = tuple(tokens.ids[: window - REPLY_TOKENS - 1])
    request = Request(prompt=prompt, max_tokens=REPLY_TOKENS, sampling=Sampling(temperature=0), truncation="disabled")
    status = client.status()
    assert status and status.models[0].pid
    with PeakMemory(status.models[0].pid) as peak:
        *_, done = client.generate(model, options, request)
    assert isinstance(done, Done)
    client.stop()
    return done.timings, peak.bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("quants", nargs="*", default=QUANTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--windows", type=int, nargs="+", default=[512, 2048])
    arguments = parser.parse_args()
    print("| Variant | Size | Window | Peak memory | Estimate | Prompt tok/s | Reply tok/s | KL | Same top token |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for quant in arguments.quants:
        with StatusLine() as status:
            model = make(arguments.model, quant, status.show)
        measured = model.record.quality
        loss = f"{measured.kl:.4f} | {measured.top1:.1%}" if measured else "- | -"
        for window in arguments.windows if quant in AT_EVERY_WINDOW else arguments.windows[:1]:
            timings, peak = fill_window(model.spec, window)
            estimate = footprint(model.spec).peak(window)
            print(
                f"| `{quant}` | {model.size / 1e9:.2f} GB | {window:,} | {peak / 1e9:.2f} GB "
                f"| {estimate / 1e9:.2f} GB ({estimate / peak - 1:+.0%}) "
                f"| {timings.prompt_tok_s:.0f} | {timings.reply_tok_s:.1f} | {loss} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
