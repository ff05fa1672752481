"""Reads chats from localchat's JSON export, or from a list of OpenAI messages."""

import json
import re
import time
from typing import Any

import msgspec
from msgspec import structs

from localchat.chats.export import VERSION, Export, ExportedChat, exported
from localchat.chats.records import Chat, SavedMessage, new_id
from localchat.chats.store import ChatNotFoundError, ChatStore
from localchat.config import Preset
from localchat.errors import InputError
from localchat.wire.openai.messages import ChatMessage

MAX_IMPORT_BYTES = 2**30  # an export holds many inputs
_FORMAT_HINT = "Give a file from `localchat chats export --format json`, or a JSON list of OpenAI messages."


def parse_chats(text: str, name: str) -> list[ExportedChat]:
    """Parse and validate every chat, so that a bad file is refused before anything is saved."""
    try:
        values = _json_values(text)
        if values and all(isinstance(value, dict) and "role" in value for value in values):
            values = [values]  # one message a line
        chats = [chat for value in values for chat in _chats(value)]
        if not values:
            raise ValueError("it is empty")
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).", _FORMAT_HINT) from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot import {name}: {error}.", _FORMAT_HINT) from None
    return chats


def save_chats(store: ChatStore, chats: list[ExportedChat]) -> list[tuple[Chat, bool]]:
    """Each chat, and whether it is new. One that is already saved is skipped; one that differs gets a new id."""
    with store.transaction(write=True):
        return [_save(store, chat) for chat in chats]


def _save(store: ChatStore, chat: ExportedChat) -> tuple[Chat, bool]:
    try:
        present = store.get(chat.id)
    except ChatNotFoundError:
        return store.restore(chat, chat.messages), True
    if _contents(exported(store, present)) == _contents(chat):
        return present, False
    return store.restore(structs.replace(chat, id=new_id()), chat.messages), True


def _contents(chat: ExportedChat) -> list[tuple[str, str]]:
    return [(message.role, message.content) for message in chat.messages]


def _json_values(text: str) -> list[Any]:
    """One value, or several in a row as in JSONL."""
    decoder, content = json.JSONDecoder(), re.compile(r"\S")
    values, position = [], 0
    while found := content.search(text, position):
        value, position = decoder.raw_decode(text, found.start())
        values.append(value)
    return values


def _chats(value: Any) -> list[ExportedChat]:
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
    )


def _from_openai(given: list[ChatMessage]) -> ExportedChat:
    system: list[str] = []
    saved: list[SavedMessage] = []
    for original in given:
        message = original.as_message()
        if message.role == "system" and not saved:
            system.append(message.content)
        else:
            fields, reasoning = structs.asdict(message), original.reasoning_content or ""
            saved.append(SavedMessage(**fields, reasoning=reasoning, id=len(saved) + 1, parent=len(saved) or None))
    now, settings = time.time(), Preset(system="\n\n".join(system) or None)
    return ExportedChat(new_id(), "", now, now, settings, len(saved) or None, tuple(saved))
