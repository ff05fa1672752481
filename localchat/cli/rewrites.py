"""What `ask` does with the finished reply: prints its code, or shows how it rewrites an attached file."""

import sys
from collections.abc import Sequence

import click

from localchat.chats.records import SavedMessage
from localchat.cli.streams import drop_typeahead, is_screen
from localchat.cli.terminal import say
from localchat.errors import LocalchatError
from localchat.session.applying import plan, rewrites_of
from localchat.session.code import fenced_blocks
from localchat.session.rewrites import attached_files, diff_size, find_rewrites
from localchat.text import printable

_COLORS = {"+": "green", "-": "red", "@": "cyan"}


def print_code(reply: SavedMessage, has_stops: bool) -> None:
    """A pipe gets one whole block or nothing, as it may well run what it gets."""
    block = next(iter(fenced_blocks(reply.content)), None)
    if block and (block.is_closed or not (reply.can_continue or has_stops)):
        print(printable(block.text), end="", flush=True)
        return
    say(reply.content.strip("\n"))
    if block:
        raise LocalchatError("The reply was cut inside its code block.", "Allow more tokens, or ask for less.")
    raise LocalchatError("The reply has no code block.", "Ask for one, or leave out -x.")


def show_rewrites(branch: Sequence[SavedMessage]) -> None:
    """It writes nothing, and asks nothing."""
    for rewrite in find_rewrites(branch[-1], attached_files(branch)):
        try:
            change = plan(branch, rewrite)
        except LocalchatError as error:
            say(error.cause)
            continue
        _show_diff(rewrite.file.name, change.diff)
        say("Nothing was written. To be asked, add --apply, or open the chat with `localchat -c` and type /apply.")


def apply_rewrites(branch: Sequence[SavedMessage]) -> None:
    for change in [plan(branch, rewrite) for rewrite in rewrites_of(branch)]:
        _show_diff(str(change.path), change.diff)
        drop_typeahead()
        if click.confirm(printable(f"Write {change.path}?"), default=False, err=True):
            change.write()
            say(f"Wrote {change.path}.")


def _show_diff(name: str, diff: list[str]) -> None:
    say(f"\nThe reply rewrites {name} ({diff_size(diff)}):")
    for line in map(printable, diff):
        click.secho(line, fg=_COLORS.get(line[0]), err=True, color=is_screen(sys.stderr))
