"""What the commands for long jobs share: their options, and how a job is run and shown."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from localchat.cli.main import Interrupted
from localchat.cli.options import json_option, load_options, model_option, reply_options, together
from localchat.cli.terminal import StatusLine, say
from localchat.errors import LocalchatError
from localchat.text import plural, well_formed

if TYPE_CHECKING:
    from localchat.jobs.journal import Journal
    from localchat.jobs.runner import Job, Runner

OUT = click.Path(path_type=Path, allow_dash=True, readable=False)
model_job_options = together(
    model_option,
    reply_options,
    click.option(
        "--concurrency", type=click.IntRange(1, 256), default=8, metavar="N", help="Rows to run at once. Default: 8."
    ),
    load_options,
    json_option,
)


@contextmanager
def run_job(job: "Job", out: Path, inputs: list[Path], status: StatusLine) -> Iterator[tuple["Runner", "Journal"]]:
    """Run a job, let the caller show its results, and then fail if any row did."""
    from localchat.jobs.journal import Journal
    from localchat.jobs.runner import Runner

    with Journal(out, inputs) as journal:
        runner = Runner(job, journal, status.show)
        try:
            with status:
                runner.run()
        except Interrupted:
            say(f"Stopped. {runner.resume_hint()}")
            raise
        yield runner, journal
    if runner.failed:
        raise LocalchatError(
            f"{runner.failed:,} of {plural(runner.total, 'row')} failed: see {journal.errors}.",
            "Run the same command to try them again.",
        )
    say(f"{plural(runner.total, 'row')} {'already ' * (runner.resumed == runner.total)}done, in {out}.")


def row_counts(runner: "Runner", out: Path) -> dict[str, Any]:
    return {"rows": runner.total, "done": runner.done, "failed": runner.failed, "out": well_formed(str(out))}
