"""`batch`."""

from pathlib import Path
from typing import Any

import click

from localchat.cli.jobs import OUT, model_job_options, row_counts, run_job
from localchat.cli.options import truncation_option
from localchat.cli.terminal import StatusLine, print_json, say
from localchat.config import load_settings
from localchat.text import plural


@click.command()
@click.argument("source", metavar="IN")
@click.option("-o", "--out", type=OUT, required=True, metavar="OUT", help="The JSONL file for the answers.")
@truncation_option
@model_job_options
def batch(source: str, out: Path, preset: str | None, concurrency: int, as_json: bool, **flags: Any) -> None:
    """Answer every line of a JSONL file.

    A line is {"prompt": "..."}, or a request in OpenAI's batch format. "images": ["photo.jpg"] adds images, by paths
    from IN's folder. To resume a stopped job, run the same command.

    \b
    Example:
      localchat batch prompts.jsonl -o answers.jsonl --max-tokens 50
    """
    from localchat.cli.first_model import model_to_use
    from localchat.jobs.batch import BatchJob, model_named_in
    from localchat.jobs.rows import InputFiles

    settings, status = load_settings().with_preset(preset).updated(**flags), StatusLine()
    with InputFiles([source]) as rows:
        named = model_named_in(rows)
        model = named if named and not flags["model"] else model_to_use(settings.model)
        job = BatchJob(rows, model, settings, concurrency, status.show, rows.folder)
        with run_job(job, out, rows.paths, status) as (runner, _):
            if job.cut:
                say(f"{plural(job.cut, 'prompt')} had to be cut to fit the context window. See each row's `context`.")
            if as_json:
                print_json(row_counts(runner, out))
