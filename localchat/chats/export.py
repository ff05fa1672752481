"""Chats as Markdown to read, and as JSON that `importing` reads back with nothing lost."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from localchat.chats.records import Chat, SavedMessage
from localchat.chats.store import ChatStore
from localchat.errors import StorageError, UsageError
from localchat.server.state import owner_only
from localchat.text import fenced, tool_label

VERSION = 1


class ExportedChat(Chat, frozen=True):
    messages: tuple[SavedMessage, ...] = ()  # of every branch, parents first


class Export(Struct, frozen=True):
    format: Literal["localchat"]
    version: int
    chats: list[ExportedChat]


def exported(store: ChatStore, chat: Chat) -> ExportedChat:
    with store.transaction():
        return ExportedChat(**structs.asdict(store.get(chat.id)), messages=tuple(store.messages(chat.id)))


def as_export(store: ChatStore, chats: Iterable[Chat]) -> Export:
    return Export("localchat", VERSION, [exported(store, chat) for chat in chats])


def as_json(store: ChatStore, chats: Iterable[Chat]) -> str:
    return msgspec.json.format(msgspec.json.encode(as_export(store, chats))).decode() + "\n"


def as_markdown(store: ChatStore, chat: Chat, attachments: bool = True) -> str:
    """The current branch. Without `attachments`, files are only named."""
    about = [f"Chat {chat.id}", local_time(chat.created), chat.settings.model]
    blocks = [f"# {chat.title or 'Untitled'}", " · ".join(filter(None, about))]
    if chat.settings.system:
        blocks += ["## System", chat.settings.system]
    for message in store.branch(chat.id):
        blocks += [f"## {message.role.capitalize()}{' (pinned)' * message.pinned}", *_body(message, attachments)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def write_new(path: Path, text: str) -> None:
    """Create a file that only the user can read. It never replaces another, and is not left half written."""
    try:
        file = open(path, "xb", opener=owner_only)  # noqa: SIM115
    except FileExistsError:
        raise UsageError(f"{path} already exists.", "Remove it, or choose another name.") from None
    try:
        with file:
            file.write(text.encode())
    except OSError as error:
        path.unlink()
        raise StorageError(f"Cannot write {path}: {error.strerror}.", "Free some space there, and try again.") from None


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _body(message: SavedMessage, attachments: bool) -> Iterable[str]:
    if message.role == "tool":
        run = message.run
        yield f"`{tool_label(run.server, run.name)}`: {run.status}" if run else ""
        yield fenced(message.content)
        return
    if message.reasoning:
        yield f"<details><summary>Reasoning</summary>\n\n{message.reasoning.strip()}\n\n</details>"
    if message.files:
        yield f"*Attached: {', '.join(message.files)}*"
    text = (message.shown if message.files and not attachments else message.content).strip("\n")
    # A reply that was cut inside a code block would swallow the rest of the page.
    open_fence = sum(line.startswith("```") for line in text.split("\n")) % 2
    yield text + "\n```" * open_fence
    for call in message.tool_calls:
        yield f"Tool call: `{call.name}`\n\n{fenced(call.arguments, 'json')}"
    if message.status != "done":
        yield f"*This reply is unfinished{': ' + message.error if message.error else '.'}*"
