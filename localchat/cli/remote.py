"""`remote add`, `remote list` and `remote rm`."""

import click
from msgspec import structs

from localchat.cli.options import json_option
from localchat.cli.terminal import print_json, print_table, say
from localchat.messages import MIN_WINDOW
from localchat.models.remotes import add_remote, list_remotes, remove_remote


@click.group()
def remote() -> None:
    """Use engines on other machines, such as vLLM, llama-server or Ollama."""


@remote.command()
@click.argument("name")
@click.argument("url")
@click.option("--key-env", metavar="VARIABLE", default="", help="The environment variable that holds its key.")
@click.option("--model", default="", help="What @NAME means, if the server has several models.")
@click.option(
    "--window", type=click.IntRange(MIN_WINDOW, 2**24), metavar="N", help="Its window, if the server does not tell it."
)
def add(name: str, url: str, key_env: str, model: str, window: int | None) -> None:
    """Make @NAME a model that runs on the OpenAI-compatible server at URL."""
    added = add_remote(name, url, key_env, model, window)
    say(f"Added {added.id}, at {added.url}. Try it: localchat ask -m {added.id} Hello")


@remote.command("list")
@json_option
def list_command(as_json: bool) -> None:
    """Show the remotes."""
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
    """Forget a remote."""
    say(f"Removed {remove_remote(name).id}.")
