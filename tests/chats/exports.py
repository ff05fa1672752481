"""Small exports in the forms of other apps, and a way to import them."""

import json

from localchat.chats.importing.parsing import parse_chats
from localchat.chats.importing.report import ImportReport
from localchat.chats.importing.saving import save_chats
from tests.conftest import ROOT

SAMPLES = ROOT / "tests/fixtures/exports"
NOON = 1735732800  # 2025-01-01 12:00 UTC


def sample(app):
    return json.loads(next(SAMPLES.glob(f"{app}-*.json")).read_text("utf-8"))


def bring(store, export):
    """What was imported, and the notices as one text."""
    report = ImportReport()
    return save_chats(store, parse_chats(json.dumps(export), "in.json", report)), " ".join(report.notices())


def current(store, export):
    """The current branch of an export's one chat, and the notices."""
    [imported], notices = bring(store, export)
    return store.branch(imported.chat.id), notices


def texts(messages):
    return [message.content for message in messages]


def gpt(role, content, tool=None, **fields):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    return {"author": {"role": role, "name": tool}, "content": content} | fields


def chatgpt(*messages, parents=None, **fields):
    """Nodes are numbered from 0. Each follows the one before, unless `parents` says otherwise."""
    mapping = {
        str(place): {"parent": str((parents or {}).get(place, place - 1)), "message": message}
        for place, message in enumerate(messages)
    }
    return [{"id": "c", "title": "T", "create_time": NOON, "mapping": mapping} | fields]


def claude(*messages, **fields):
    return [{"uuid": "c", "name": "T", "chat_messages": messages} | fields]


def open_webui(*messages, **fields):
    tree = {str(place): {"parentId": str(place - 1)} | message for place, message in enumerate(messages)}
    return [{"id": "c", "chat": {"title": "T", "history": {"messages": tree}} | fields}]
