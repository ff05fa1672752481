"""localchat's own JSON export, and lists of OpenAI messages."""

import re
import time
from typing import Any

import msgspec
from msgspec import structs

from localchat.chats.export import VERSION, Export, ExportedChat
from localchat.chats.records import SavedMessage, new_id
from localchat.config import Preset
from localchat.wire.openai.messages import ChatMessage


def read_chats(value: Any) -> list[ExportedChat]:
    if isinstance(value, dict) and "format" in value and "messages" not in value:
        if isinstance(version := value.get("version"), int) and version > VERSION:
            raise ValueError(f"it is in format {version}, which needs a newer localchat")
        return [_validated(chat) for chat in msgspec.convert(value, Export).chats]
    messages = value.get("messages") if isinstance(value, dict) else value
    if not messages:
        raise ValueError("it has no messages")
    return [_from_openai(msgspec.convert(messages, list[ChatMessage]))]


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


def _from_openai(given: list[ChatMessage]) -> ExportedChat:
    system: list[str] = []
    saved: list[SavedMessage] = []
    for original in given:
        message = original.as_message()
        if message.role == "system" and not saved:
            system.append(message.content)
        else:
            fields = structs.asdict(structs.replace(message, reasoning=original.reasoning_content or ""))
            saved.append(SavedMessage(**fields, id=len(saved) + 1, parent=len(saved) or None))
    now, settings = time.time(), Preset(system="\n\n".join(system) or None)
    return ExportedChat(new_id(), "", now, now, settings, len(saved) or None, tuple(saved))
