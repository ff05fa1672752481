"""Chats as Markdown to read, and as JSON that `importing` reads back with nothing lost."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from localchat.chats.records import Chat, SavedMessage, image_label
from localchat.chats.store import ChatStore, database_path
from localchat.errors import StorageError, UsageError
from localchat.messages import Image
from localchat.server.state import owner_only
from localchat.text import fenced, tool_label

VERSION = 2  # added images. An export that has none is version 1, which every localchat reads
MAX_IMPORT_BYTES = 2**30  # an export holds many inputs
_ENTRY_BYTES = 100  # of an image's digest and punctuation


class ExportedChat(Chat, frozen=True):
    messages: tuple[SavedMessage, ...] = ()  # of every branch, parents first


class Export(Struct, frozen=True, omit_defaults=True):
    format: Literal["localchat"]
    version: int
    chats: list[ExportedChat]
    images: dict[str, bytes] = {}  # by digest


def exported(store: ChatStore, chat: Chat) -> ExportedChat:
    with store.transaction():
        return ExportedChat(**structs.asdict(store.get(chat.id)), messages=tuple(store.messages(chat.id)))


def as_export(store: ChatStore, chats: Iterable[Chat]) -> Export:
    """Refuses one that its images would make too large to import."""
    with store.transaction():
        export = Export("localchat", 1, [exported(store, chat) for chat in chats])
        used = [image.digest for chat in export.chats for message in chat.messages for image in message.images]
        if not used:
            return export
        images, size = {}, len(_formatted(export))
        for digest in dict.fromkeys(used):
            images[digest] = store.image_data(digest)
            if (size := size + len(images[digest]) * 4 // 3 + _ENTRY_BYTES) > MAX_IMPORT_BYTES:
                raise UsageError(
                    "With its images, this export would be over the import limit of 1 GiB.",
                    f"Export fewer chats at a time. To back up all of them, copy {database_path()}.",
                )
    return structs.replace(export, version=VERSION, images=images)


def as_json(store: ChatStore, chats: Iterable[Chat]) -> str:
    return _formatted(as_export(store, chats)).decode() + "\n"


def _formatted(export: Export) -> bytes:
    return msgspec.json.format(msgspec.json.encode(export))


def as_markdown(store: ChatStore, chat: Chat, attachments: bool = True) -> str:
    """The current branch. Images are only named, and without `attachments` so are files."""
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


def _image_line(image: Image) -> str:
    return f"*Image: {image_label(image)}*"


def _body(message: SavedMessage, attachments: bool) -> Iterable[str]:
    if message.role == "tool":
        run = message.run
        yield f"`{tool_label(run.server, run.name)}`: {run.status}" if run else ""
        yield from map(_image_line, message.images)
        yield fenced(message.content)
        return
    if message.reasoning:
        yield f"<details><summary>Reasoning</summary>\n\n{message.reasoning.strip()}\n\n</details>"
    if message.text_files:
        yield f"*Attached: {', '.join(message.text_files)}*"
    yield from map(_image_line, message.images)
    text = (message.shown if message.files and not attachments else message.content).strip("\n")
    # A reply that was cut inside a code block would swallow the rest of the page.
    open_fence = sum(line.startswith("```") for line in text.split("\n")) % 2
    yield text + "\n```" * open_fence
    for call in message.tool_calls:
        yield f"Tool call: `{call.name}`\n\n{fenced(call.arguments, 'json')}"
    if message.status != "done":
        yield f"*This reply is unfinished{': ' + message.error if message.error else '.'}*"
