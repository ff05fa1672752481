"""`tokenize`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from localchat.cli.jobs import OUT, row_counts, run_job
from localchat.cli.options import json_option, model_option, threads_option, window_option
from localchat.cli.terminal import StatusLine, print_json, print_table, say
from localchat.config import load_settings
from localchat.errors import UsageError
from localchat.messages import Notice, Progress
from localchat.text import plural, well_formed

if TYPE_CHECKING:
    from localchat.jobs.encoder import Encoder


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-o", "--out", type=OUT, metavar="OUT", help="Read the files as a JSONL data set, and write its token ids to OUT."
)
@click.option("--field", metavar="NAME", help="With -o, the field that holds each document. Default: text.")
@model_option
@window_option
@threads_option
@json_option
def tokenize(files: tuple[str, ...], out: Path | None, field: str | None, as_json: bool, **flags: Any) -> None:
    """Count tokens, or tokenize a data set.

    It needs only the model's tokenizer, and uses every core. Give - to read stdin.

    \b
    Examples:
      localchat tokenize notes.md -m smollm2-360m
      localchat tokenize data.jsonl -o ids.jsonl -m smollm2-360m
    """
    from localchat import hardware
    from localchat.jobs.encoder import find_encoder
    from localchat.jobs.rows import InputFiles
    from localchat.jobs.tokenize import TokenizeJob

    if field is not None and out is None:
        raise UsageError("--field only applies to a data set.", "Give -o OUT too.")
    settings = load_settings().updated(**flags)
    workers = settings.threads or hardware.usable_cpus()
    with StatusLine() as status:
        encoder = find_encoder(settings, status.show)
    if out is None:
        _count(files, encoder, workers, as_json)
        return
    with InputFiles(files) as rows:
        job = TokenizeJob(rows, encoder, field or "text", workers)
        with run_job(job, out, rows.paths, status) as (runner, journal):
            totals = job.totals(journal)
            if job.has_images:
                say("Only text is tokenized, so the rows' images are not counted.")
            if as_json:
                print_json(row_counts(runner, out) | totals)
            else:
                over = f"{totals['too_long']:,} too long for the {encoder.window:,}-token context window"
                print(f"{plural(runner.done, 'document')}, {plural(totals['tokens'], 'token')}, {over}")


def _count(files: tuple[str, ...], encoder: "Encoder", workers: int, as_json: bool) -> None:
    from localchat.documents.read import read_path, read_stream
    from localchat.jobs.tokenize import count_tokens

    def texts() -> Iterator[str]:
        for index, file in enumerate(files):
            status.show(Progress("counting", index, len(files) * (len(files) > 1)))
            document = read_stream(sys.stdin.buffer) if file == "-" else read_path(file)
            for note in document.notes:
                status.show(Notice(note))
            yield document.text

    with StatusLine() as status:
        counts = count_tokens(texts(), encoder.encode, workers)
    window, exact = encoder.window, encoder.encode is not None
    rows = [(well_formed(file), count, count < window) for file, count in zip(files, counts, strict=True)]
    if as_json:
        listed = [{"file": file, "tokens": count, "fits": fits} for file, count, fits in rows]
        print_json({"model": encoder.identity["model"], "window": window, "exact": exact, "files": listed})
        return
    cells = [(file, f"{'' if exact else 'about '}{count:,}", "yes" if fits else "no") for file, count, fits in rows]
    print_table([("FILE", "TOKENS", f"FITS {window:,}"), *cells])
