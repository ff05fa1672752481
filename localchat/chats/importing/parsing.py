"""Tells the formats apart. Every chat is read before any is saved, so a bad file changes nothing."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from localchat.chats.export import ExportedChat
from localchat.chats.importing import chatgpt, claude, native, open_webui
from localchat.chats.importing.fields import as_object, first_text
from localchat.chats.importing.files import FORMAT_HINT, sources
from localchat.chats.importing.pictures import Pictures
from localchat.chats.importing.report import ImportReport
from localchat.chats.importing.tree import Conversation, build_chat
from localchat.errors import InputError, cause_of
from localchat.text import well_formed
from localchat.wire.fields import Json

_NO_CHATS = re.compile(r"\s*\[\s*\]\s*")


def read_export(path: str, report: ImportReport) -> list[ExportedChat]:
    """The chats in a file, a zip or a folder."""
    chats, is_export = [], False
    for source in sources(path, report):
        if source.found == "named" and _NO_CHATS.fullmatch(source.text):
            continue
        try:
            chats += parse_chats(source.text, source.name, report, source.pictures)
            is_export = True
        except InputError:
            if source.found != "guessed":
                raise
            report.other_files.append(Path(source.name).name)
    if not is_export:
        raise InputError(
            f"Cannot import {well_formed(path)}: none of its files has chats that can be read.", FORMAT_HINT
        )
    return chats


def parse_chats(
    text: str, name: str, report: ImportReport | None = None, pictures: Pictures | None = None
) -> list[ExportedChat]:
    report = report or ImportReport()
    try:
        values = _json_values(text)
        if not values:
            raise ValueError("it is empty")
        if all(isinstance(value, dict) and "role" in value for value in values):
            values = [values]  # one message a line
        return [chat for value in values for chat in _chats(value, report, pictures)]
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).", FORMAT_HINT) from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot import {name}: {error}.", FORMAT_HINT) from None


def _json_values(text: str) -> list[Any]:
    """One value, or several in a row as in JSONL."""
    decoder, content = json.JSONDecoder(), re.compile(r"\S")
    values, position = [], 0
    while found := content.search(text, position):
        value, position = decoder.raw_decode(text, found.start())
        values.append(value)
    return values


def _chats(value: Any, report: ImportReport, pictures: Pictures | None) -> list[ExportedChat]:
    if isinstance(value, dict):
        if ("messages" in value or "format" in value) and not open_webui.has_history(value):
            return native.read_chats(value, report)
        items = value.get("conversations", [value])
    else:
        items = value
    if not isinstance(items, list) or not any(map(_reader, items)):
        return native.read_chats(value, report)
    return _foreign_chats(items, report, pictures)


def _reader(item: Any, pictures: Pictures | None = None) -> Callable[[Json], Conversation] | None:
    if not isinstance(item, dict) or "role" in item:
        return None
    if chatgpt.is_chat(item):
        return partial(chatgpt.read_chat, pictures=pictures)
    return next((app.read_chat for app in (claude, open_webui) if app.is_chat(item)), None)


def _foreign_chats(items: list[Any], report: ImportReport, pictures: Pictures | None) -> list[ExportedChat]:
    """The user cannot fix another app's export, so a chat that is wrong does not stop the others."""
    chats: list[ExportedChat] = []
    unreadable = []
    for place, item in enumerate(items, 1):
        try:
            if not (read_chat := _reader(item, pictures)):
                raise ValueError("it has no messages")
            if chat := build_chat(read_chat(item), report):
                chats.append(chat)
        except (ValueError, InputError) as error:
            title = first_text(as_object(item), "title", "name")[:60]
            unreadable.append(f"{repr(title) if title else f'number {place}'} ({cause_of(error).rstrip('.')})")
    if len(unreadable) == len(items):
        raise ValueError(f"no chat in it can be read, such as {unreadable[0]}")
    report.unreadable_chats += unreadable
    return chats
