"""`batch` and `tokenize`, and how any job is shown."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from localchat.cli.main import Interrupted
from localchat.cli.options import (
    F,
    json_option,
    load_options,
    model_option,
    threads_option,
    truncation_option,
    window_option,
)
from localchat.cli.terminal import StatusLine, print_json, print_table, say
from localchat.config import load_settings
from localchat.errors import LocalchatError
from localchat.text import plural, well_formed

if TYPE_CHECKING:
    from localchat.jobs.encoder import Encoder
    from localchat.jobs.journal import Journal
    from localchat.jobs.runner import Job, Runner

OUT = click.Path(path_type=Path, allow_dash=True, readable=False)


def model_job_options(command: F) -> F:
    """Each but --concurrency and --preset is named as its setting is."""
    options = [
        model_option,
        click.option("-s", "--system", help="The system text."),
        click.option("-p", "--preset", help="A preset from config.toml."),
        click.option("--max-tokens", type=int, metavar="N", help="The longest reply."),
        click.option("--temperature", type=float, help="0 always takes the likeliest token."),
        click.option("--seed", type=int, help="Makes sampling repeatable."),
        click.option("--think/--no-think", default=None, help="Let a reasoning model think first."),
        click.option(
            "--concurrency", type=click.IntRange(1, 256), default=8, metavar="N", help="Rows at once. Default: 8."
        ),
        load_options,
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def finished(job: "Job", out: Path, inputs: list[Path], status: StatusLine) -> Iterator[tuple["Runner", "Journal"]]:
    """Run a job, let the caller show its results, and then fail if any row did."""
    from localchat.jobs.journal import Journal
    from localchat.jobs.runner import Runner

    with Journal(out, inputs) as journal:
        runner = Runner(job, journal, status.show)
        try:
            with status:
                runner.run()
        except Interrupted:
            say(runner.how_to_go_on())
            raise
        yield runner, journal
    if runner.failed:
        raise LocalchatError(
            f"{runner.failed:,} of {plural(runner.total, 'row')} failed: see {journal.errors}. "
            "Run the same command to try them again."
        )
    say(f"{plural(runner.total, 'row')} {'already ' * (runner.resumed == runner.total)}done, in {out}.")


def tally(runner: "Runner", out: Path) -> dict[str, Any]:
    return {"rows": runner.total, "done": runner.done, "failed": runner.failed, "out": well_formed(str(out))}


@click.command()
@click.argument("source", metavar="IN")
@click.option("-o", "--out", type=OUT, required=True, metavar="OUT", help="The JSONL file for the answers.")
@truncation_option
@model_job_options
def batch(source: str, out: Path, preset: str | None, concurrency: int, as_json: bool, **flags: Any) -> None:
    """Answer every line of a JSONL file.

    A line is {"prompt": "..."}, or a request in OpenAI's batch format. The same command resumes a stopped job.
    """
    from localchat.cli.first_model import model_to_use
    from localchat.jobs.batch import Batch, model_named_in
    from localchat.jobs.rows import Source

    settings, status = load_settings().with_preset(preset).updated(**flags), StatusLine()
    with Source([source]) as rows:
        named = model_named_in(rows)
        model = named if named and not flags["model"] else model_to_use(settings.model)
        job = Batch(rows, model, settings, concurrency, status.show)
        with finished(job, out, rows.paths, status) as (runner, _):
            if job.cut:
                say(f"{plural(job.cut, 'prompt')} had to be cut to fit the window. Each row's `context` says how.")
            if as_json:
                print_json(tally(runner, out))


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-o", "--out", type=OUT, metavar="OUT", help="Take the files as a JSONL data set, and write its ids here."
)
@click.option("--field", metavar="NAME", help="With -o: the field that holds each document, if not `text`.")
@model_option
@window_option
@threads_option
@json_option
def tokenize(files: tuple[str, ...], out: Path | None, field: str | None, as_json: bool, **flags: Any) -> None:
    """Count tokens, or tokenize a data set.

    It needs only the model's tokenizer, and uses every core. A FILE of - is stdin.
    """
    from localchat import hardware
    from localchat.jobs.encoder import find_encoder
    from localchat.jobs.rows import Source
    from localchat.jobs.tokenize import Tokenize

    if field is not None and out is None:
        raise click.UsageError("--field is for a data set. Give -o OUT too.")
    settings = load_settings().updated(**flags)
    workers = settings.threads or hardware.usable_cpus()
    with StatusLine() as status:
        encoder = find_encoder(settings, status.show)
    if out is None:
        _count(files, encoder, workers, as_json)
        return
    with Source(files) as rows:
        job = Tokenize(rows, encoder, field or "text", workers)
        with finished(job, out, rows.paths, status) as (runner, journal):
            totals = job.totals(journal)
            if as_json:
                print_json(tally(runner, out) | totals)
            else:
                over = f"{totals['too_long']:,} too long for the {encoder.window:,}-token window"
                print(f"{plural(runner.done, 'document')}, {plural(totals['tokens'], 'token')}, {over}")


def _count(files: tuple[str, ...], encoder: "Encoder", workers: int, as_json: bool) -> None:
    from localchat.documents.read import read_path, read_stream
    from localchat.jobs.tokenize import count_tokens
    from localchat.messages import Notice, Progress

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
