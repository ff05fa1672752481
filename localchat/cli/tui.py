"""`localchat` with no command: the chat app."""

import sys
from typing import Any

import click

from localchat.chats.store import ChatStore
from localchat.cli.streams import is_screen
from localchat.config import load_settings
from localchat.errors import UsageError


def require_terminal() -> None:
    if not (sys.stdin.isatty() and is_screen(sys.stdout)):
        raise UsageError("The chat app needs a terminal.", 'In a pipe or a script, use `localchat ask "QUESTION"`.')


def open_tui(
    resume: bool,
    chat: str | None,
    flags: dict[str, Any],
    indexes: tuple[str, ...] | None = None,
    tools: tuple[str, ...] | None = None,
) -> None:
    """What is wrong with the settings or the database is reported before the screen is taken over."""
    if resume and chat is not None:
        raise UsageError("-c and --chat cannot be used together.", "Leave one of them out.")
    settings = load_settings().updated(**flags)
    require_terminal()
    from localchat.tui.app import ChatApp

    with ChatStore() as store:
        opened = store.get(chat) if chat is not None else store.latest() if resume else None
        app = ChatApp(store, settings, opened, flags, indexes, tools)
        app.run()
    if app.return_code:
        raise click.exceptions.Exit(app.return_code)
