"""`remote add`, `remote list` and `remote rm`."""

import click
from msgspec import structs

from localchat.cli.options import json_option
from localchat.cli.terminal import print_json, print_table, say
from localchat.messages import MIN_WINDOW
from localchat.models.remotes import add_remote, list_remotes, remove_remote


@click.group()
def remote() -> None:
    """Use models on other machines. The server may be vLLM, llama-server, Ollama or the like."""


@remote.command()
@click.argument("name")
@click.argument("url")
@click.option("--key-env", metavar="VARIABLE", default="", help="The environment variable that holds its API key.")
@click.option("--model", default="", help="The model that @NAME uses, if the server has several.")
@click.option(
    "--window",
    type=click.IntRange(MIN_WINDOW, 2**24),
    metavar="N",
    help="Its context window, if the server does not report one.",
)
def add(name: str, url: str, key_env: str, model: str, window: int | None) -> None:
    """Add an OpenAI-compatible server, to be used as the model @NAME.

    \b
    Example:
      localchat remote add gpu http://gpu-box:8000 --key-env GPU_KEY
      localchat ask -m @gpu "Why is the sky blue?"
    """
    added = add_remote(name, url, key_env, model, window)
    say(f"Added {added.id}, at {added.url}. Try it: localchat ask -m {added.id} Hello")


@remote.command("list")
@json_option
def list_command(as_json: bool) -> None:
    """List the remotes."""
    remotes = list_remotes()
    if as_json:
        print_json([{name: value or None for name, value in structs.asdict(each).items()} for each in remotes])
    elif remotes:
        rows = [(r.id, r.url, r.model or "-", f"{r.window:,}" if r.window else "-", r.key_env or "-") for r in remotes]
        print_table([("NAME", "URL", "MODEL", "WINDOW", "KEY FROM"), *rows])
    else:
        say("There are no remotes. Add one with `localchat remote add NAME URL`.")


@remote.command()
@click.argument("name")
def rm(name: str) -> None:
    """Remove a remote."""
    say(f"Removed {remove_remote(name).id}.")
