"""localchat's own JSON export, and lists of OpenAI messages."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import structs

from localchat.chats.export import VERSION, Export, ExportedChat
from localchat.chats.importing.fields import as_object, first_text
from localchat.chats.importing.node import left_out_mark
from localchat.chats.importing.report import ImportReport
from localchat.chats.records import SavedMessage, new_id
from localchat.config import Preset
from localchat.errors import InputError
from localchat.messages import Image
from localchat.wire.content import ROLES_WITH_IMAGES, Part
from localchat.wire.fields import Json
from localchat.wire.images import IMAGE_PARTS, read_data_url
from localchat.wire.openai.messages import ChatMessage

_READERS = 4  # each waits for a process that decodes an image


def read_chats(value: Any, report: ImportReport) -> list[ExportedChat]:
    if isinstance(value, dict) and "format" in value and "messages" not in value:
        if isinstance(version := value.get("version"), int) and version > VERSION:
            raise ValueError(f"it is in format {version}, which needs a newer localchat")
        # The images are read apart, so that a damaged one costs no chat.
        chats = [_validated(chat) for chat in msgspec.convert(value | {"images": {}}, Export).chats]
        images = _read_images(chats, as_object(value.get("images")))
        return [
            structs.replace(chat, messages=tuple(_with_images(message, images, report) for message in chat.messages))
            for chat in chats
        ]
    messages = value.get("messages") if isinstance(value, dict) else value
    if not messages:
        raise ValueError("it has no messages")
    return [_from_openai(msgspec.convert(messages, list[ChatMessage]), report)]


def _validated(chat: ExportedChat) -> ExportedChat:
    seen: set[int | None] = {None}
    for message in chat.messages:
        if message.id in seen or message.parent not in seen:
            raise ValueError(f"message {message.id} of chat {chat.id!r} is repeated, or comes before its parent")
        seen.add(message.id)
    if chat.leaf not in seen:
        raise ValueError(f"the `leaf` of chat {chat.id!r} is not the id of one of its messages")
    return structs.replace(
        chat,
        id=chat.id if re.fullmatch("[0-9a-f]{10}", chat.id) else new_id(),
        leaf=chat.messages[-1].id if chat.leaf is None and chat.messages else chat.leaf,
        messages=tuple(structs.replace(message, tools=()) for message in chat.messages),  # no file turns tools on
    )


def _read_images(chats: list[ExportedChat], given: Json) -> dict[str, Image | None]:
    """By the digest that the export claims for each."""

    def read(digest: str) -> Image | None:
        with suppress(InputError):
            return read_data_url(f"data:;base64,{first_text(given, digest)}")
        return None

    digests = {image.digest for chat in chats for message in chat.messages for image in message.images}
    with ThreadPoolExecutor(_READERS) as pool:
        return dict(zip(digests, pool.map(read, digests), strict=True))


def _with_images(message: SavedMessage, images: dict[str, Image | None], report: ImportReport) -> SavedMessage:
    """Of what the export says about an image, only its name and its place are kept. A lost one leaves a mark."""
    kept, lost, at = [], [], 0
    for claimed in message.images:
        at = min(max(claimed.at, at), len(message.content))
        if (image := images[claimed.digest]) and message.role in ROLES_WITH_IMAGES:
            kept.append(structs.replace(image, name=claimed.name, at=at))
        else:
            lost.append(claimed.name)
    report.left_out["image"] += len(lost)
    marks = [left_out_mark("image", name) for name in lost]
    # At the end, so that the others keep their places, and what was typed stays the end of the content.
    return structs.replace(
        message,
        content="\n\n".join(filter(None, [message.content, *marks])),
        typed=None if message.typed is None else "\n\n".join(filter(None, [message.typed, *marks])),
        files=tuple(name for name in message.files if name not in lost),
        images=tuple(kept),
    )


def _from_openai(given: list[ChatMessage], report: ImportReport) -> ExportedChat:
    system: list[str] = []
    saved: list[SavedMessage] = []
    for original in given:
        message = original.as_message()
        parts = () if isinstance(original.content, str) else original.content or ()
        pictures = sum(isinstance(part, Part) and part.type in IMAGE_PARTS for part in parts)
        report.left_out["image"] += pictures - len(message.images)
        if message.role == "system" and not saved:
            system.append(message.content)
        else:
            fields = structs.asdict(structs.replace(message, reasoning=original.reasoning_content or ""))
            saved.append(SavedMessage(**fields, id=len(saved) + 1, parent=len(saved) or None))
    now, settings = time.time(), Preset(system="\n\n".join(system) or None)
    return ExportedChat(new_id(), "", now, now, settings, len(saved) or None, tuple(saved))
