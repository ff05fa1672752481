"""`eval needle` and `eval longbench`."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
import msgspec

from localchat import __version__
from localchat.cli.first_model import model_to_use
from localchat.cli.heat_map import print_heat_map
from localchat.cli.jobs import OUT, model_job_options, row_counts, run_job
from localchat.cli.options import truncation_option
from localchat.cli.terminal import StatusLine, print_json, print_table, say
from localchat.config import folder, load_settings
from localchat.messages import Truncation

if TYPE_CHECKING:
    from localchat.jobs.longbench import Score
    from localchat.jobs.model_job import ModelJob

_MAX_NUMBERS = 32
out_option = click.option("-o", "--out", type=OUT, metavar="OUT", help="Keep each row's result in this JSONL file.")


def _numbers(low: int, high: int) -> Callable[[str], list[int]]:
    def convert(text: str) -> list[int]:
        numbers = sorted({click.IntRange(low, high)(part.strip()) for part in text.split(",")})
        if len(numbers) > _MAX_NUMBERS:
            raise ValueError(f"Give at most {_MAX_NUMBERS} numbers.")
        return numbers

    return convert


@click.group("eval")
def evaluate() -> None:
    """Measure how well a model handles long texts."""


@evaluate.command()
@click.option(
    "--lengths",
    type=_numbers(64, 4_000_000),
    metavar="N,...",
    help="Text lengths in tokens. Default: 0.5, 2, 4 and 10 times the context window.",
)
@click.option(
    "--depths",
    type=_numbers(0, 100),
    metavar="N,...",
    default="0,25,50,75,100",
    help="Where to hide the fact, in percent of the text. Default: 0,25,50,75,100.",
)
@click.option("--trials", type=click.IntRange(1, 100), default=1, metavar="N", help="Texts for each cell. Default: 1.")
@click.option(
    "--truncation", "mode", type=click.Choice(get_args(Truncation)), help="Test one mode. Default: all three."
)
@out_option
@model_job_options
def needle(
    lengths: list[int] | None,
    depths: list[int],
    trials: int,
    mode: Truncation | None,
    out: Path | None,
    preset: str | None,
    concurrency: int,
    as_json: bool,
    **flags: Any,
) -> None:
    """Test whether a model finds a fact hidden in a long text.

    It prints a grid of results, by the text's length and the fact's depth in it.

    \b
    Example:
      localchat eval needle -m smollm2-360m --window 512 --lengths 256,1024
    """
    from localchat.jobs.needle import Needle

    settings = load_settings().with_preset(preset).updated(**flags)
    with StatusLine() as status:
        job = Needle(model_to_use(settings.model), settings, concurrency, status.show)
        window = job.ready.window
    job.plan([mode] if mode else get_args(Truncation), lengths or [], depths, trials)
    out = out or _default_out("needle", job, trials, job.start())
    with run_job(job, out, [], status) as (runner, journal):
        cells = job.score(journal)
        if as_json:
            print_json({"model": job.model.id, "window": window, **row_counts(runner, out), "cells": cells})
        else:
            print_heat_map(cells, window)


@evaluate.command()
@click.argument("file")
@click.option("--cot", is_flag=True, help="Have the model reason step by step before it answers.")
@click.option("--no-context", is_flag=True, help="Leave out the text, to score the questions alone.")
@out_option
@truncation_option
@model_job_options
def longbench(
    file: str,
    cot: bool,
    no_context: bool,
    out: Path | None,
    preset: str | None,
    concurrency: int,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a model on a JSON or JSONL file in LongBench v2's format."""
    from localchat.jobs.longbench import LongBench
    from localchat.jobs.rows import InputFiles

    settings, status = load_settings().with_preset(preset).updated(**flags), StatusLine()
    with InputFiles([file]) as rows:
        first = next(iter(rows), None)
        job = LongBench(
            rows, model_to_use(settings.model), settings, concurrency, status.show, cot=cot, with_context=not no_context
        )
        out = out or _default_out("longbench", job, os.path.realpath(file) if rows.paths else first and first.digest())
        with run_job(job, out, rows.paths, status) as (runner, journal):
            overall, groups = job.score(journal)
            if as_json:
                scores = {group: {name: _as_json(s) for name, s in named.items()} for group, named in groups.items()}
                print_json({"model": job.model.id, **row_counts(runner, out), "overall": _as_json(overall), **scores})
            else:
                parts = [(f"{group}: {name}", s) for group, named in groups.items() for name, s in named.items()]
                header = ("", "ACCURACY", "CORRECT", "NO LETTER", "FAILED")
                print_table([header, *(_as_row(name, score) for name, score in [("overall", overall), *parts])])
            say("The prompts are localchat's own, so these scores do not compare exactly with published ones.")


def _default_out(name: str, job: "ModelJob", *more: object) -> Path:
    """Its name hashes all that the results depend on, so that the same command finds it again."""
    digest = hashlib.sha256(ascii((__version__, job.settings, job.user_settings.window, more)).encode()).hexdigest()
    path = folder("data") / "evals" / f"{name}-{digest[:12]}.jsonl"
    folder("data").mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    return path


def _as_json(score: "Score") -> dict[str, Any]:
    return {"accuracy": round(score.correct / score.total, 4), **msgspec.structs.asdict(score)}


def _as_row(name: str, score: "Score") -> tuple[str, ...]:
    accuracy, correct = f"{score.correct / score.total:.1%}", f"{score.correct:,} of {score.total:,}"
    return name, accuracy, correct, f"{score.unanswered:,}", f"{score.failed:,}"
