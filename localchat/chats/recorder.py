"""Collects a reply as it streams, and saves it."""

import threading
from contextlib import suppress
from typing import Any

from msgspec import structs

from localchat.chats.records import SavedMessage, Stats
from localchat.chats.store import ChatStore
from localchat.errors import LocalchatError
from localchat.messages import Context, Done, Event, Reasoning, Text, ToolCall

SAVE_SECONDS = 0.5


class ReplyRecorder:
    """Feed it a reply's events, then close it. It saves from a thread of its own, so `feed` never waits for the
    disk, and text is saved even if the stream then stalls. With no store, it only collects.
    """

    def __init__(
        self,
        store: ChatStore | None,
        chat_id: str,
        parent: int | None,
        system_messages: int = 0,
        continued: SavedMessage | None = None,
    ) -> None:
        """`continued` is a saved reply that the events add to."""
        self.reply = structs.replace(continued or SavedMessage("assistant"), status="partial", error="")
        self.from_notes = False
        self._store, self._chat_id, self._parent = store, chat_id, parent
        self._system_messages = system_messages
        self._saved = self._continued = continued
        self._closed = threading.Event()
        self._saver = threading.Thread(target=self._keep_saving, name="reply-recorder", daemon=True)
        self._saver.start()

    def feed(self, event: Event) -> None:
        match event:
            case Text(text):
                self._change(content=self.reply.content + text)
            case Reasoning(text):
                self._change(reasoning=self.reply.reasoning + text)
            case ToolCall():
                self._change(tool_calls=(*self.reply.tool_calls, event))
            case Context() | Done():
                status = "done" if isinstance(event, Done) else "partial"
                stats = structs.replace(Stats.of(event, self._system_messages), from_notes=self.from_notes)
                self._change(stats=stats, status=status)

    def close(self, error: str = "") -> SavedMessage | None:
        """Save the reply as finished, failed or stopped, and return it. None if it ended before it said anything."""
        self._closed.set()
        self._saver.join()
        if self.reply.status == "partial":
            self._change(status="failed" if error else "stopped", error=error)
        self._save()
        return self._saved

    def _change(self, **changes: Any) -> None:
        self.reply = structs.replace(self.reply, **changes)

    def _keep_saving(self) -> None:
        while not self._closed.wait(SAVE_SECONDS):
            with suppress(LocalchatError):  # the next save may work, and `close` reports it if the last does not
                self._save()

    def _save(self) -> None:
        reply, saved = self.reply, self._saved
        if _said(reply) == _said(self._continued or SavedMessage("assistant")) and reply.status != "done":
            return
        if self._store and saved:
            reply = structs.replace(reply, id=saved.id, parent=saved.parent, created=saved.created)
            if reply != saved:
                self._store.update(reply)
        elif self._store:
            reply = self._store.add(self._chat_id, self._parent, reply)
        self._saved = reply


def _said(reply: SavedMessage) -> tuple[object, ...]:
    return reply.content, reply.reasoning, reply.tool_calls
