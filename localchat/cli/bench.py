"""`bench`."""

from typing import Any

import click

from localchat.cli.first_model import model_to_use
from localchat.cli.options import json_option, load_options, model_option
from localchat.cli.terminal import StatusLine, print_json, print_table, say
from localchat.config import load_settings

_USUAL_WORK = ("speed", "edit", "crowd")
_LABELS = {
    "load_s": "load, s",
    "first_token_s": "first token, s",
    "prompt_tok_s": "prompt, tokens/s",
    "reply_tok_s": "reply, tokens/s",
    "deep_prompt_tok_s": "window three quarters full: prompt, tokens/s",
    "deep_reply_tok_s": "window three quarters full: reply, tokens/s",
    "chats_tok_s": "whole answers in ordinary chats, tokens/s",
    "busy_share": "share of the reply rate kept beside a busy core",
    "edit_tok_s": "reply that repeats the prompt, tokens/s",
    "crowd_tok_s": "16 clients together, tokens/s",
    "early_median_s": "long chat: early wait, median, s",
    "late_mean_s": "long chat: late wait, mean, s",
    "late_max_s": "long chat: late wait, longest, s",
    "needles_found": "facts found in ten windows, share",
    "peak_memory_mb": "peak memory, MB",
    "bandwidth_gb_s": "memory bandwidth, GB/s",
    "bandwidth_share": "share of it that a reply uses",
}


@click.command()
@model_option
@click.option(
    "--work",
    type=click.Choice([*_USUAL_WORK, "deep", "chats", "busy", "longchat", "needle"]),
    multiple=True,
    help="What to time. Repeatable. Without it: speed, edit and crowd.",
)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Each figure is their median.")
@click.option("--temperature", type=float, default=0.0, show_default=True)
@click.option("--url", help="Measure this OpenAI-compatible server too. Give it the same weights and window.")
@click.option("--url-model", metavar="NAME", help="The model's name there. Without it, the first that it lists.")
@load_options
@json_option
def bench(
    work: tuple[str, ...], rounds: int, url: str | None, url_model: str | None, as_json: bool, **flags: Any
) -> None:
    """Measure a model's speed and memory on this machine."""
    from localchat.jobs.bench.run import run_bench
    from localchat.jobs.bench.targets import HttpTarget, LocalTarget
    from localchat.models.drafts import options_for

    settings = load_settings().updated(**flags)
    other = HttpTarget(url, url_model, flags["temperature"]) if url else None
    model = model_to_use(settings.model)
    ours = LocalTarget(model, options_for(model, settings), flags["temperature"])
    with StatusLine() as status:
        result = run_bench(ours, other, work or _USUAL_WORK, rounds, status.show)
    if as_json:
        print_json(result)
        return
    engine = result["engine"]
    setup = f"window {result['window']:,}, threads {result['threads']}, kernels {engine.kernels}"
    say(f"{engine.model} on {engine.device}, {setup}, draft model {engine.draft_model or 'none'}")
    columns = [name for name in ("localchat", "other", "ratio") if name in result]
    figures = [figure for figure in _LABELS if figure in result["localchat"]]
    print_table([("", *columns), *((_LABELS[f], *(_cell(result[c].get(f)) for c in columns)) for f in figures)])


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
