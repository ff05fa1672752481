"""`mcp add`, `mcp list` and `mcp rm`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from localchat.cli.options import json_option
from localchat.cli.terminal import print_json, print_table, say
from localchat.errors import UsageError
from localchat.tools import config
from localchat.tools.entries import address_fault, describe, parse_entry


@click.group()
def mcp() -> None:
    """Set up MCP servers, whose tools a model may then call."""


@mcp.command()
@click.argument("name")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--url", help="The address of a streamable HTTP server, instead of a command.")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command. Repeatable.")
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL. Repeatable.")
def add(name: str, command: tuple[str, ...], url: str | None, env: tuple[str, ...], header: tuple[str, ...]) -> None:
    """Add a server. Nothing is started yet. ${NAME} in a value is read from the environment at each start.

    \b
    Examples:
      localchat mcp add time -- uvx mcp-server-time
      localchat mcp add docs --url https://example.com/mcp \\
        --header 'Authorization: Bearer ${DOCS_KEY}'
    """
    if bool(command and command[0]) == bool(url):
        raise UsageError("A server needs either a command or --url.", f"Try: localchat mcp add {name} -- COMMAND")
    if (url and env) or (command and header):
        raise UsageError("--env is for a command, and --header for a URL.", "Leave out the one that does not apply.")
    entry: dict[str, Any]
    if url:
        entry = {"url": url, "headers": _pairs(header, ":", "--header")}
        if "${" not in url and (fault := address_fault(url, entry["headers"])):
            raise UsageError(f"{name} cannot be added: {fault}.", "Correct that, and try again.")
    else:
        program, *args = command
        program = _anchored(program) if os.path.dirname(program) else program  # noqa: PTH120 - Path drops "./"
        entry = {"command": program, "args": list(map(_anchored, args)), "env": _pairs(env, "=", "--env")}
    with _telling_of_comments():
        config.add_server(name, {key: value for key, value in entry.items() if value})
    say(f"Added {name}: {parse_entry(name, entry).target}")
    say(f'Use it with /tools in the chat app, or: localchat ask --tools {name} "QUESTION"')


@mcp.command("list")
@json_option
def list_command(as_json: bool) -> None:
    """List the servers. Nothing is started, and no variable or header is shown."""
    entries = config.read_entries()
    rows = [(name, *describe(name, entries)) for name in config.server_names(entries)]
    if as_json:
        print_json([dict(zip(("name", "type", "target"), row, strict=True)) for row in rows])
        return
    print_table([("NAME", "TYPE", "TARGET"), *rows])
    say(f"Add servers with `localchat mcp add`, or in {config.mcp_path()}.")


@mcp.command()
@click.argument("name")
def rm(name: str) -> None:
    """Remove a server."""
    with _telling_of_comments():
        say(f"Removed {config.remove_server(name)}.")


def _pairs(given: tuple[str, ...], separator: str, flag: str) -> dict[str, str]:
    parts = [each.partition(separator) for each in given]
    if not all(key.strip() and found for key, found, _ in parts):  # it may be a secret, so it is not shown
        raise UsageError(f"{flag} takes a name and a value.", f"Write it as {flag} 'NAME{separator}VALUE'.")
    return {key.strip(): value.strip() if separator == ":" else value for key, _, value in parts}


def _anchored(word: str) -> str:
    """A script is named by its full path, or a file of that name in another working folder would be run."""
    is_path = os.path.isfile(word) and ("." in word or os.sep in word)  # noqa: PTH113 - Path raises for a long word
    return str(Path(word).absolute()) if is_path else word


@contextmanager
def _telling_of_comments() -> Iterator[None]:
    had_comments = config.has_comments()
    yield
    if had_comments:
        say(f"The comments of mcp.json were not kept in it. The file as it was is {config.backup_path()}.")
