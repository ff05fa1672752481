"""`localchat bench`: measure a model's speed and memory."""

from typing import Any

import click

from localchat.cli.first_model import model_to_use
from localchat.cli.options import json_option, load_options, model_option
from localchat.cli.terminal import StatusLine, print_json, print_table, say
from localchat.config import load_settings

_DEFAULT_WORK = ("speed", "edit", "crowd")
_LABELS = {
    "load_s": "load time, s",
    "first_token_s": "time to first token, s",
    "prompt_tok_s": "prompt processing, tokens/s",
    "reply_tok_s": "reply, tokens/s",
    "deep_prompt_tok_s": "context window 3/4 full: prompt processing, tokens/s",
    "deep_reply_tok_s": "context window 3/4 full: reply, tokens/s",
    "chats_tok_s": "whole answers in ordinary chats, tokens/s",
    "busy_share": "share of reply speed kept while a core is busy",
    "edit_tok_s": "reply that repeats the prompt, tokens/s",
    "crowd_tok_s": "16 clients at once, total tokens/s",
    "early_median_s": "long chat, early turns: median time to first token, s",
    "late_mean_s": "long chat, late turns: mean time to first token, s",
    "late_max_s": "long chat, late turns: longest time to first token, s",
    "needles_found": "share of facts found in a very long message",
    "peak_memory_mb": "peak memory, MB",
    "bandwidth_gb_s": "memory bandwidth, GB/s",
    "bandwidth_share": "share of that bandwidth used by a reply",
}


@click.command()
@model_option
@click.option(
    "--work",
    type=click.Choice([*_DEFAULT_WORK, "deep", "chats", "busy", "longchat", "needle"]),
    multiple=True,
    help="A workload to measure. Repeatable. The default is speed, edit and crowd.",
)
@click.option(
    "--rounds", type=click.IntRange(1), default=3, show_default=True, help="Report the median of this many runs."
)
@click.option("--temperature", type=float, default=0.0, show_default=True, help="The sampling temperature.")
@click.option("--url", help="Also measure this OpenAI-compatible server. Give it the same weights and context window.")
@click.option("--url-model", metavar="NAME", help="The model's name on that server. The default is its first.")
@load_options
@json_option
def bench(
    work: tuple[str, ...], rounds: int, url: str | None, url_model: str | None, as_json: bool, **flags: Any
) -> None:
    """Measure a model's speed and memory on this machine.

    \b
    Workloads:
      speed     a new prompt of 500 tokens, then a reply of 128
      edit      a reply that repeats its prompt, as in proofreading
      crowd     16 clients at once
      deep      like speed, with the context window three quarters full
      chats     whole answers to ordinary questions
      busy      a reply while another program keeps one core busy
      longchat  the time to first token as a chat outgrows the context window
      needle    finding a fact in a message ten context windows long

    \b
    Example:
      localchat bench -m smollm2-360m --work speed --work deep
    """
    from localchat.jobs.bench.run import run_bench
    from localchat.jobs.bench.targets import HttpTarget, LocalTarget
    from localchat.models.drafts import options_for

    settings = load_settings().updated(**flags)
    other = HttpTarget(url, url_model, flags["temperature"]) if url else None
    model = model_to_use(settings.model)
    ours = LocalTarget(model, options_for(model, settings), flags["temperature"])
    with StatusLine() as status:
        result = run_bench(ours, other, work or _DEFAULT_WORK, rounds, status.show)
    if as_json:
        print_json(result)
        return
    engine = result["engine"]
    setup = f"context window {result['window']:,}, threads {result['threads']}, kernels {engine.kernels}"
    say(f"{engine.model} on {engine.device}, {setup}, draft model {engine.draft_model or 'none'}")
    columns = [name for name in ("localchat", "other", "ratio") if name in result]
    figures = [figure for figure in _LABELS if figure in result["localchat"]]
    print_table([("", *columns), *((_LABELS[f], *(_cell(result[c].get(f)) for c in columns)) for f in figures)])


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
